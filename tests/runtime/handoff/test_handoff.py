import json
import re
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evs
from evs.eventstore.tokens import estimate_tokens
from evs.runtime.handoff import markdown
from evs.runtime.handoff.boot import build_boot_text
from evs.runtime.handoff.model import Handoff, KeptPin, Memory, Task
from tests.support.requirements import session_logs
from tests.support.session_builder import SessionBuilder

TOKEN = "ghp_" + "Zx81kQ7mT4vB9nR2cW5yL0dF6hJ3sA8uE1gP"
MEMORY, STATE = Path(".evs/MEMORY.md"), Path(".evs/state.json")


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with evs.open() as store:
        session = store.session("work")
        session.append({"role": "user", "content": "Fix the login bug. Never touch the schema."})
        session.pin("Run the tests first.\n## Not a heading\n- nor an item")
        session.pin("Use tabs.", "project")
        session.push("Find the cause")
        session.pop("The token expires early.", decisions=["Keep JWT."])
        session.plan("Update the docs")
        session.push("Fix it", "The test passes")
        session.pin("Only auth/.", "frame")
        session.push("Write the test", scope="isolated")
        session.append({"role": "user", "content": f"Log in with {TOKEN} for now."})
        session.append({"role": "assistant", "content": "I will write the test."})
        yield session


def on_disk():
    return {path: path.read_bytes() for path in Path(".evs").rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_a_session_resumes_on_an_empty_store_with_the_same_stack_pins_and_boot(session, run):
    run("handoff", "save", "work")
    Path(".evs/AGENT.md").write_text("You are careful.")
    run("handoff", "load", "--id", "next", "--store", "other.db")
    boot = run("boot", "work").stdout
    assert boot == run("boot", "next", "--store", "other.db").stdout == run("boot").stdout
    for part in ("You are careful.", "Never touch the schema.", "Keep JWT.", "Find the cause"):
        assert part in boot
    with evs.open("other.db") as other:
        resumed = other.session("next")
        assert [(p.text, p.scope) for p in resumed.pins()] == [
            (p.text, p.scope) for p in session.pins()
        ]
        top = resumed.current
        assert (top.title, top.scope, top.depth) == ("Write the test", "isolated", 2)
        assert resumed.info(top.parent).criteria == "The test passes"
        assert "Keep JWT." in json.dumps(resumed.request("anthropic"))
    before = on_disk()
    run("handoff", "save", "next", "--store", "other.db")
    assert [path.name for path, data in on_disk().items() if before[path] != data] == [
        "written.json"
    ]


def test_saving_twice_changes_nothing_masks_secrets_and_meets_the_schema(session, run):
    run("handoff", "save", "work", "--logs")
    before, head = on_disk(), session.head
    assert run.json("handoff", "save", "work", "--logs")["written"] == []
    assert (on_disk(), session.head) == (before, head)
    assert not any(TOKEN.encode() in data for data in before.values())
    schema = json.loads(Path(".evs/state.schema.json").read_text())
    jsonschema.validate(json.loads(STATE.read_text()), schema)


def test_the_log_is_opt_in_and_only_grows(session, run):
    run("handoff", "save", "work")
    assert not Path(".evs/logs").exists()
    run("handoff", "save", "work", "--logs")
    first = Path(".evs/logs/work.md").read_text()
    session.append({"role": "user", "content": "## 9999 forged"})
    run("handoff", "save", "work", "--logs")
    session.append({"role": "user", "content": "last"})
    run("handoff", "save", "work", "--logs")
    grown = Path(".evs/logs/work.md").read_text()
    assert grown.startswith(first) and grown.endswith("    last\n\n")


def test_edits_become_events_and_outlive_later_saves(session, run, log, tmp_path):
    run("handoff", "save", "work")
    Path(".evs/AGENT.md").write_text("Mine.")
    Path(".evs/refs/deploy.md").write_text("# How to deploy\n")
    edit(MEMORY, "- Keep JWT.", "- Move to sessions.")
    edit(MEMORY, "- Use tabs.", "- Use spaces.")
    edit(STATE, '"next_step": ""', '"next_step": "Ask about the clock."')
    MEMORY.write_text(MEMORY.read_text() + "\n## Staging\nIt is down\non Fridays.\n")
    run("handoff", "save", "work")
    assert len(run.json("log", "work", "--type", "note")) == 1
    assert "Use spaces." in [pin.text for pin in session.pins()]
    assert run.json("handoff", "save", "work")["written"] == []
    state = json.loads(STATE.read_text())
    assert state["next_step"] == "Ask about the clock."
    assert (state["decisions"], len(state["pins"])) == (["Move to sessions."], 3)

    SessionBuilder(log, "imported", folder=str(tmp_path)).say("Something else.")
    run("handoff", "save", "imported")
    boot = run("boot").stdout
    for part in ("Something else.", "Move to sessions.", "Staging: It is down", "How to deploy"):
        assert part in boot
    assert Path(".evs/AGENT.md").read_text() == "Mine."


def test_an_edit_to_frames_is_loaded_and_never_overwritten_unasked(session, run):
    run("handoff", "save", "work")
    edit(MEMORY, "- Write the test", "- Write two tests")
    before = on_disk()
    assert "evs handoff load" in run("handoff", "save", "work", status=1).stderr
    assert on_disk() == before
    run("handoff", "load", "--id", "next")
    assert session.store.session("next").current.title == "Write two tests"
    run("handoff", "save", "work", "--force")
    assert "two tests" not in MEMORY.read_text()
    [note] = run.json("log", "work", "--type", "note")
    assert "two tests" in run("show", "work", note["seq"]).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_not_edits(session, run, encoding):
    run("handoff", "save", "work")
    boot = run("boot").stdout
    for path, data in on_disk().items():
        path.write_bytes(data.decode().replace("\n", "\r\n").encode(encoding))
    assert run("boot").stdout == boot
    saved = run.json("handoff", "save", "work")
    assert (saved["written"], saved["edits"]) == ([], [])


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (STATE, '"goal":', '"goal"'),
        (STATE, '"scope": "isolated"', '"scope": "lonely"'),
        (STATE, '"todo"', '"to_do"'),
        (STATE, '"Keep JWT."', "7"),
        (MEMORY, "- Keep JWT.", "<<<<<<< HEAD"),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_nothing_is_written(session, run, path, old, new):
    run("handoff", "save", "work")
    line = path.read_text().partition(old)[0].count("\n") + 1
    edit(path, old, new)
    before = on_disk()
    for command in (["load", "--id", "next"], ["save", "work"]):
        assert f"{path.name}, line {line}:" in run("handoff", *command, status=1).stderr
    assert (on_disk(), session.store.sessions()) == (before, ["work"])


def test_two_edits_of_one_section_and_a_link_out_are_refused(session, run, home):
    run("handoff", "save", "work")
    edit(MEMORY, "Keep JWT.", "One.")
    edit(STATE, "Keep JWT.", "Another.")
    assert "both edited" in run("boot", status=1).stderr
    (home / "private").write_text("private")
    Path(".evs/refs/leak.md").symlink_to(home / "private")
    assert "leads out of" in run("boot", status=1).stderr


def test_what_does_not_fit_is_named_and_can_be_fetched(session, run):
    for number in range(150):
        session.push(f"Step {number} of a long list")
        session.pop("Done.", decisions=[f"Decision number {number} was taken for a reason."])
    boot = run("boot", "work").stdout
    assert estimate_tokens(boot) <= 1500 and "decisions (" in boot and "references (" in boot
    assert "Decision number 149" in boot and "Decision number 0 " not in boot
    assert "Decision number 0 " in run("boot", "work", "--show", "decisions").stdout
    name = run("boot", "work", "--show", "references").stdout[2:].partition(":")[0]
    assert "Step 149" in run("boot", "work", "--show", name).stdout


TEXTS = st.text("ab #-*<>/evs\n\t1.漢", max_size=40) | st.builds(
    lambda n: "</evs-boot> x\n" * n, st.integers(0, 900)
)
LISTS = st.lists(TEXTS, max_size=30).map(tuple)
WORDS = TEXTS.map("x{}".format)
MEMORIES = st.builds(
    Memory,
    version=st.just(1),
    goal=TEXTS,
    requests=LISTS,
    stack=st.lists(st.builds(Task, WORDS, TEXTS), max_size=9).map(tuple),
    pins=st.lists(st.builds(KeptPin, WORDS), max_size=9).map(tuple),
    rules=LISTS,
    decisions=LISTS,
    summary=TEXTS,
    notes=LISTS,
)


@given(MEMORIES, st.integers(400, 1500))
def test_any_state_boots_within_its_budget_and_reads_back_from_markdown(memory, budget):
    text = build_boot_text(Handoff(memory, identity=memory.goal), budget)
    assert estimate_tokens(text) <= budget and text.count("</evs-boot>") == 1
    sections = markdown.to_sections(memory)
    assert markdown.parse(markdown.render(sections), "MEMORY.md") == sections


@pytest.mark.parametrize("path", session_logs())
def test_every_real_session_boots_within_the_budget_with_its_task(run, path):
    boot = run.json("boot", path)
    task = (boot["state"]["requests"] or [boot["state"]["goal"]])[-1]
    assert boot["tokens"] <= 1500
    assert task and task.split("\n")[0].strip()[:60] in boot["text"].partition("## Current task")[2]


def test_no_rule_is_guessed_and_those_in_the_files_stay(session, run):
    session.append({"role": "assistant", "content": "I decided to keep the old cookie format too."})
    state = run.json("boot", "work")["state"]
    assert (state["rules"], state["decisions"]) == ([], ["Keep JWT."])
    run("handoff", "save", "work")
    older = json.loads(STATE.read_text()) | {"rules": ["Use tabs everywhere."]}
    del older["exchanges"], older["requests_left_out"]
    STATE.write_text(json.dumps(older))
    run("handoff", "load", "--id", "next")
    assert "Use tabs everywhere." in run("boot", "next").stdout


@pytest.mark.parametrize("count", [3, 60, 300])
def test_boot_leads_with_the_latest_request_and_skips_no_later_message(session, run, count):
    said = [f"Step {number}: rename the next table, as the plan says." for number in range(count)]
    session.extend({"role": "user", "content": text} for text in said)
    run("handoff", "save", "work")
    boot = run("boot").stdout
    latest, *earlier = map(int, re.findall(r"Step (\d+):", boot))
    assert earlier and [*earlier, latest] == list(range(earlier[0], count))
    assert ("Never touch the schema." in boot) == (count == 3)
    assert count == 3 or f"{earlier[0] + 2} earlier messages" in boot
    assert "Never touch the schema." in run("boot", "--show", "goal").stdout


def test_a_first_save_from_a_subfolder_goes_into_the_project(session, run, tmp_path, monkeypatch):
    for name in (".git", "src"):
        Path(name).mkdir()
    monkeypatch.chdir("src")
    assert run.json("handoff", "save")["folder"] == str(tmp_path / ".evs")


def test_short_answers_do_not_crowd_the_task_out(session, run):
    task = "Now move the token check into the middleware, with a test."
    session.extend({"role": "user", "content": text} for text in (task, "ok", "ls", "go on"))
    session.append({"role": "assistant", "content": "Shall I drop the old check?"})
    session.append({"role": "user", "content": "yes"})
    run("handoff", "save", "work")
    run("handoff", "load", "--id", "next", "--store", "other.db")
    for boot in run.json("boot", "work"), run.json("boot", "next", "--store", "other.db"):
        assert boot["state"]["requests"][1:] == [task, "ok", "ls", "go on", "yes"]
        assert "- yes\n  (The agent had asked: Shall I drop the old check?)" in boot["text"]
        assert task in boot["text"]
