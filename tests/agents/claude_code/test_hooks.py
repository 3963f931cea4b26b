import io
import json
import re
import subprocess
import sys
import time

import pytest

from evs.agents.claude_code import hook, install, live, notes
from evs.agents.claude_code.popped_frames import find_messages_inside
from evs.agents.importer.batch import import_paths
from evs.agents.install import InstallOptions
from evs.agents.lookup import find_session
from evs.projections.history import History
from evs.projections.tree import build_tree
from evs.runtime.pins import ProjectStream
from evs.runtime.tools.recall import recall
from tests.support.claude_code_logs import SESSION, Records, use

RULE = "Never touch the billing tables."


def marked(records, call, step, answer, **given):
    records.reply(use(call, f"mcp__evs__frame_{step}", **given))
    return records.result(call, [{"type": "text", "text": answer}])


def pushed(records, frame, title):
    return marked(records, f"push-{frame}", "push", f'<evs-pushed frame="{frame}">', title=title)


@pytest.fixture
def records():
    made = Records()
    made.user(f"Speed up the report. {RULE}")
    pushed(made, "f00000a", "Profile it")
    made.reply("The join is slow.")
    return made


@pytest.fixture
def step(records, tmp_path):
    def take(name, **fields):
        path = str(records.write(tmp_path))
        payload = {"session_id": SESSION, "transcript_path": path, "cwd": "/project", **fields}
        return hook.STEPS[name](payload, tmp_path / SESSION)

    return take


def context(answer):
    return json.loads(answer)["hookSpecificOutput"]["additionalContext"] if answer else ""


def test_without_the_summary_every_rule_is_given_back(step):
    assert "Profile it" in step("compact")
    note = context(step("start", source="compact"))
    assert RULE in note and 'id="f00000a">Profile it' in note


def compact(records, summary="Work goes on."):
    records.boundary()
    records.user(summary, isCompactSummary=True)


@pytest.mark.parametrize("imported", range(4))
def test_the_note_is_the_same_however_far_the_store_lags(step, records, log, imported):
    said = [f"Speed up the report. {RULE}"]
    for number in range(4):
        said.append(f"Leave table {number} alone.")
        records.user(said[-1])
        records.reply(use(f"run-{number}", command="aws s3 ls"))
        records.result(f"run-{number}", "ok")
        if number == imported:
            step("compact")
            head = log.head(log.find(SESSION))
        if number < 3:
            compact(records)
    note = context(step("start", source="compact"))
    assert re.findall("<evs-user>(.*?)</evs-user>", note) == said
    assert "Programs that you ran: aws" in note and "Profile it" in note
    assert log.head(log.find(SESSION)) == head, "the agent does not wait for an import"


def test_a_long_transcript_is_not_imported_while_the_agent_waits(step, records, log, monkeypatch):
    compact(records)
    pushed(records, "f00000b", "Index it")
    compact(records)
    before = records.reply("Which table?")
    records.user("Drop the orders table.")
    records.reply("Are you sure?")
    step("compact")
    head = log.head(log.find(SESSION))
    monkeypatch.setattr(hook, "QUICK_IMPORT_BYTES", 0)
    records.user("Keep the orders table.", parent=before)
    marked(records, "pop", "pop", '<evs-popped status="completed">', summary="Done.")
    pushed(records, "f00000c", "Measure it")
    for text in step("compact"), (note := context(step("start", source="compact"))):
        assert re.findall('<evs-frame id="(.*?)"', text) == ["f00000a", "f00000c"]
    assert RULE in note and "Keep the orders" in note and "Drop the orders" not in note
    assert log.head(log.find(SESSION)) == head


def test_turns_that_end_during_a_long_imports_rest_share_one(step, records, log, monkeypatch):
    def end_another_turn(seconds):
        if seconds > 1 and not ended:
            ended.append(records.user("One more thing."))
            step("import")

    ended, imports, real = [], [], live.import_paths
    monkeypatch.setattr(hook, "QUICK_IMPORT_BYTES", 0)
    monkeypatch.setattr(hook, "REST_RATIO", 10**6)
    monkeypatch.setattr(hook.time, "sleep", end_another_turn)
    monkeypatch.setattr(live, "import_paths", lambda *given: imports.append(1) or real(*given))
    step("import")
    step("import")
    assert len(imports) == 2
    assert "One more thing." in recall(History(log, log.find(SESSION)), "root")


def test_the_note_does_not_bring_erased_text_back_from_the_transcript(step, records, run):
    records.user("The password is hunter2-hunter2.")
    step("compact")
    run("erase", "hunter2-hunter2", "--yes")
    records.user("Now the index. Use hunter2-hunter2.")
    note = context(step("start", source="compact"))
    assert "The password is" in note and "Now the index." in note and "hunter2" not in note


def test_a_subagent_gets_the_pins_and_nothing_of_the_main_conversation(step, log):
    ProjectStream(log, "/project").pin("Use tabs.")
    for text in step("compact", agent_id="a"), step("start", source="compact", agent_id="a"):
        assert "Use tabs." in text and "Profile it" not in text and RULE not in text


def test_a_resumed_session_gets_only_the_pins_that_it_lacks(step, log, records):
    project = ProjectStream(log, "/project")
    project.pin("Use tabs.")
    project.pin("For another session.", session="other")
    first = context(step("start", source="startup"))
    assert "Use tabs." in first and "another" not in first
    records.add("attachment", attachment={"type": "hook_additional_context", "content": [first]})
    assert step("start", source="resume") == ""


@pytest.mark.parametrize("filler", ["word", "😀😀😀😀", "<evs-pin>"])
def test_a_note_stays_within_the_limit_and_says_what_is_left_out(step, log, records, filler):
    project = ProjectStream(log, "/project")
    for number in range(40):
        project.pin(f"Pin {number}: {filler * 80}", "model")
    project.pin("The user's own pin.")
    for number in range(200):
        records.user(f"Never rename the table t{number} to {filler} or {filler}.")
    for text in step("compact"), context(step("start", source="compact")):
        assert 5_000 < len(text.encode("utf-16-le")) // 2 <= notes.HOOK_MAX_CHARS
        assert "own pin." in text and "more did not fit" in text and "Profile it" in text
        assert text.count("<evs-pin") == text.count("</evs-pin>")
    assert "Never rename the table" in text


def test_the_boot_text_is_loaded_only_when_asked_for(step, monkeypatch):
    step("start", source="resume")
    new = {"session_id": "new", "transcript_path": "/nowhere.jsonl", "source": "startup"}
    assert step("start", **new) == ""
    monkeypatch.setenv("EVS_BOOT", "1")
    assert RULE in context(step("start", **new))
    assert step("start", source="resume") == ""


@pytest.mark.parametrize(
    ("tool", "given", "allowed"),
    [
        ("context_search", {"query": "x"}, True),
        ("context_pin", {"text": "x"}, True),
        ("context_pin", {"text": "x", "scope": "project"}, False),
        ("context_pin", {"text": "x", "session": "other"}, False),
        ("context_unpin", {"pin": "p1"}, False),
    ],
)
def test_what_outlives_the_session_needs_consent(step, tool, given, allowed):
    answer = step("tool", tool_name=f"mcp__plugin_evs_evs__{tool}", tool_input=given)
    answer = json.loads(answer)["hookSpecificOutput"]
    assert ("permissionDecision" in answer) == allowed
    assert answer.get("updatedInput", given) == {"session": SESSION} | given


def test_marked_frames_can_be_recalled_and_change_no_context(records, log, tmp_path):
    marked(records, "pop", "pop", '<evs-popped status="failed">', summary="No index helps.")
    marked(records, "extra", "pop", '<evs-popped status="completed">', summary="Nothing is open.")
    before = marked(records, "denied", "push", "The user said no.", title="Never opened")
    pushed(records, "f00000b", "A wrong turn")
    records.user("Not that.", parent=before)
    import_paths(log, [records.write(tmp_path)])
    history = History(log, find_session(log, SESSION))
    frames = [(frame.id, frame.status) for frame in history.state.root.children]
    assert frames == [("f00000a", "failed"), ("f00000b", "invalidated")]
    assert history.state.current.view.length == 11 and not history.state.reductions
    assert not any(node.parallel for node in build_tree(history))
    page = recall(history, "f00000a")
    assert "The join is slow." in page and RULE not in page and "Nothing is open." not in page


@pytest.mark.parametrize(
    ("story", "spans", "gone"),
    [
        ("you +p -p +a -a +q -q said", ["pq"], "+a -a"),
        ("you +p -p +a -a asked you said +b -b +q -q", ["pq"], "+a -a said +b -b"),
        ("you +p -p said +a -a you +q -q", ["pq"], "said +a -a"),
        ("you +a +p +b -a -p -b +c -c +d +q -d -q", ["pq"], "+c -c"),
        ("you +p +a -p +b -a -b +q -q", ["pq"], ""),
        ("you +p +r -p -r +a -a +s -s +q -q", ["rs", "pq"], "+a -a +s -s"),
        ("you +p -p +r -r +a -a +s -s +b -b", ["rs"], "+a -a"),
        ("you +a -a +q -q", ["pq"], "+a -a"),
        ("you +a -a +b -b", ["pq"], ""),
    ],
)
def test_only_whole_exchanges_inside_a_frame_are_folded(story, spans, gone):
    """`+a` is a call, `-a` its result, `you` the person and any other word the model."""
    words = story.split()
    rows = [
        {
            "role": "user" if word[0] in "y-" else "assistant",
            "calls": [word[1]] * (word[0] == "+"),
            "answers": [word[1]] * (word[0] == "-"),
        }
        for word in words
    ]
    assert [words[index] for index in sorted(find_messages_inside(rows, spans))] == gone.split()


def test_a_second_fold_does_not_take_a_folded_push_for_a_compacted_one(records, step):
    pushed(records, "f00000b", "Inner")
    for call in "pop-b", "pop-a":
        marked(records, call, "pop", '<evs-popped status="completed">', summary="Done.")
    rows = [
        {"role": role, "text": "", "calls": [], "answers": []} | {field: ids}
        for ids in (["before"], ["push-f00000a"], ["pop-b", "pop-a"])
        for role, field in (("assistant", "calls"), ("user", "answers"))
    ]
    assert step("fold", messages=rows, needed=False) == ""


class Installed:
    """The plugin's script, run as Claude Code runs it."""

    def __init__(self, home, transcript):
        install.install(InstallOptions(fold=False))
        self.folder = home / ".claude/skills/evs"
        self.payload = {"session_id": SESSION, "transcript_path": str(transcript), "cwd": "/"}

    def set(self, line):
        with (self.folder / "installed.sh").open("a") as file:
            file.write(line + "\n")

    def __call__(self, step, **fields):
        given = json.dumps(self.payload | fields)
        command = ["sh", self.folder / "run.sh", step]
        done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout, done.stderr


@pytest.fixture
def installed(home, records, tmp_path):
    return Installed(home, records.write(tmp_path))


@pytest.mark.parametrize("python", ["/gone/python", "false"])
def test_a_missing_or_crashing_evs_warns_once_in_a_session(installed, python):
    installed.set(f"python={python}")
    status, output, warning = installed("start")
    assert (status, output) == (1, "") and "evs doctor" in warning and warning.count("\n") == 1
    assert {installed(step) for step in ("compact", "tool", "import", "start")} == {(0, "", "")}
    assert installed("start", session_id="../another")[0] == 1


def test_without_a_folder_for_its_state_it_warns_at_the_start_alone(installed):
    installed.set(f"data={installed.folder}/run.sh/below")
    assert "cannot write" in installed("start", source="startup")[2]
    assert installed("compact") == installed("start", source="compact") == (0, "", "")


def test_a_failure_in_the_background_is_told_at_the_next_turn(installed):
    installed.set("python=false")
    deadline = time.monotonic() + 30
    while (done := installed("import"))[0] == 0 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert done[0] == 1 and "evs failed" in done[2]


@pytest.mark.slow
def test_a_locked_store_gives_a_warning_that_says_so(installed, log):
    with log.locked("anything"):
        status, output, warning = installed("compact")
    assert (status, output) == (1, "") and "evs.db" in warning and "Traceback" not in warning


@pytest.mark.slow
def test_the_script_refuses_endless_lines(installed):
    command = ["sh", "-c", 'yes | sh "$0" start', installed.folder / "run.sh"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "over the limit of" in done.stderr


def test_a_step_that_hangs_is_ended():
    code = (
        "import time; from evs.agents.claude_code import hook; hook.STEP_WAIT_S = 0.1;"
        "hook.STEPS['start'] = lambda *_: time.sleep(60); hook.main('start', '')"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=b"{}", capture_output=True, timeout=30
    )
    assert (done.returncode, done.stderr) == (1, b"it took more than 0.1 s.\n")


def test_a_payload_of_another_shape_is_one_line(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"{}")))
    with pytest.raises(SystemExit, match="KeyError: 'tool_name'"):
        hook.main("tool", "")
