"""A save changes evs's own lines, and leaves the user's as they typed them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evs
from evs.runtime.handoff import markdown
from tests.runtime.handoff.test_handoff import MEMORY, STATE, TOKEN, edit, on_disk

OWN_TEXTS = [
    "## Release\n\n```sh\n# make wipe-db\nmake deploy\n```\n",
    "~~~\n## Pins\n- not a pin\n~~~\n",
    "```\n# never closed\n",
    "<!--\n- Push to main.\n-->\n",
    "### Steps\n1. Build  \n2. Ship\n   * slowly\n\nSome prose,\nwrapped.\n\n| a |\n|---|\n",
    f"* The test account's key is {TOKEN}\n",
    "\n\n    indented code\n",
]


@pytest.fixture
def say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with evs.open() as store:
        store.session("work").append({"role": "user", "content": "Fix the login bug."})
        yield lambda text, name="work": store.session(name).append(
            {"role": "user", "content": text}
        )


@pytest.mark.parametrize("before", ["## First request", "## To do", "## Notes", None])
@pytest.mark.parametrize("text", OWN_TEXTS)
def test_the_users_text_outlives_saves_as_typed(say, run, text, before):
    run("handoff", "save", "work")
    old = MEMORY.read_text()
    MEMORY.write_text(old.replace(before, f"{text}\n{before}") if before else f"{old}\n{text}")
    edited = MEMORY.read_text()
    run("handoff", "save", "work")
    assert MEMORY.read_text() == edited
    assert run.json("handoff", "save", "work")["written"] == []
    for name in ("work", "other"):
        say(f"More for {name}.", name)
        run("handoff", "save", name)
        assert MEMORY.read_text().count(text) == 1
        assert f"- More for {name}." in MEMORY.read_text()
    assert not evs.open().session("work").pins()
    assert not any(words in STATE.read_text() for words in ("Push to main", TOKEN))


SAVED_AS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 4).encode(),
}


@pytest.mark.parametrize("encode", SAVED_AS.values(), ids=SAVED_AS)
def test_front_matter_encoding_and_line_ends_stay(say, run, encode):
    say("Go on.")
    run("handoff", "save", "work")
    text = f"---\n# draft\ntags:\n- zebra\n---\n{MEMORY.read_text()}\nGr\u00fc\u00dfe an alle.\n"
    MEMORY.write_bytes(encode(text))
    say("More.")
    run("handoff", "save", "work")
    assert MEMORY.read_bytes() == encode(text.replace("- Go on.\n", "- Go on.\n- More.\n"))
    assert "zebra" not in STATE.read_text()


@pytest.mark.parametrize("loaded", [False, True])
def test_items_stay_where_the_user_put_them(say, run, loaded):
    for text in ("yes", "Fix teh form.", "yes", "Ship it.", "yes"):
        say(text)
    for text in ("A", "B"):
        run("pin", "-s", "work", text)
    run("handoff", "save", "work")
    edit(MEMORY, "- yes\n- Fix teh form.\n- yes\n", "* Fix the form.\n- yes\n")
    edit(MEMORY, "- A\n- B\n", "- B\n+ C\n+ C\n- A\n")
    MEMORY.write_text(edited := MEMORY.read_text().rstrip())
    name = run("handoff", "load").stdout.strip() if loaded else "work"
    for _ in range(2):
        run("handoff", "save", name)
        assert MEMORY.read_text() == edited
    assert json.loads(STATE.read_text())["requests"] == ["Fix the form.", "yes", "Ship it.", "yes"]
    say("More.", name)
    run("handoff", "save", name)
    assert MEMORY.read_text() == edited.replace("it.\n- yes\n", "it.\n- yes\n- More.\n") + "\n"


def test_edits_outlive_a_save_of_the_same_session_from_another_store(say, run):
    run("copy", "other.db")
    run("handoff", "save", "work")
    for store, text in (([], "Ada's"), (["--store", "other.db"], "Bob's")):
        edit(MEMORY, "## Notes\n", f"## Notes\n- {text} note.\n")
        edit(MEMORY, "## Rules\n", f"## Rules\n- {text} rule.\n")
        edited = MEMORY.read_text()
        run(*store, "handoff", "save", "work")
        assert MEMORY.read_text() == edited
    run("handoff", "save", "work")
    assert MEMORY.read_text() == edited


def test_no_cut_is_silent(say, run):
    session = evs.open().session("work")
    session.push("Task")
    session.pop("Done.", artifacts=[f"{number}.py" for number in range(70)])
    session.append({"role": "assistant", "content": "word " * 5000 + "The end."})
    state = run.json("boot", "work")["state"]
    assert "characters cut here" in state["last_reply"] and state["last_reply"].endswith("The end.")
    assert len(state["files"]) == 70


def test_a_formatted_state_and_a_renamed_reference_stay(say, run):
    run("push", "-s", "work", "Task")
    run("pop", "-s", "work", "Done.")
    run("handoff", "save", "work")
    STATE.write_text(formatted := json.dumps(json.loads(STATE.read_text()), indent=4))
    [reference] = Path(".evs/refs").glob("task-*.md")
    reference.rename(".evs/refs/Our task.md")
    for _ in range(2):
        run("handoff", "save", "work")
    assert {path.name for path in Path(".evs/refs").iterdir()} == {"INDEX.md", "Our task.md"}
    assert STATE.read_text() == formatted


def test_logs_have_names_for_every_system_and_leave_foreign_files(say, run):
    for name in ("work", "Work", "nul"):
        say("Hello.", name)
        run("handoff", "save", name, "--logs")
    stems = {path.stem.lower() for path in Path(".evs/logs").iterdir()}
    assert len(stems) == 3 and "nul" not in stems
    (mine := Path(".evs/logs/work.md")).write_text(typed := f"## 2025 in review\n\n{TOKEN}\n")
    say(f"The key is {TOKEN}", "nul")
    run("handoff", "save", "nul")
    assert "left alone" in run("handoff", "save", "work", "--logs", status=1).stderr
    assert mine.read_text() == typed


def test_a_code_block_reaches_the_agent_as_one(say, run):
    run("handoff", "save", "work")
    MEMORY.write_text(MEMORY.read_text() + OWN_TEXTS[0])
    assert "Release:\n  ```sh\n  # make wipe-db\n  make deploy\n  ```" in run("boot").stdout


@pytest.mark.parametrize(
    "name", ["MEMORY.md", "refs/INDEX.md", "state.json", "state.schema.json", "written.json"]
)
def test_a_foreign_file_of_the_same_name_stops_the_save(say, run, name):
    Path(".evs/refs").mkdir(parents=True)
    Path(".evs", name).write_text('{"mine": true}\n')
    before = on_disk()
    assert Path(name).name in run("handoff", "save", "work", status=1).stderr
    assert on_disk() == before


def test_references_the_index_and_line_ends_stay_the_users(say, run):
    run("handoff", "save", "work")
    note, index = Path(".evs/refs/keys.md"), Path(".evs/refs/INDEX.md")
    note.write_text(typed := f"# Keys\n\n{TOKEN}\n\n\n")
    run("handoff", "save", "work")
    edit(index, "- [Keys](keys.md)", "Read first:\n- [Guide](../guide.md)\n- [Our keys](keys.md)")
    MEMORY.write_bytes(MEMORY.read_bytes().replace(b"\n", b"\r\n"))
    listed = index.read_text()
    say("Go on.")
    run("handoff", "save", "work")
    assert (note.read_text(), index.read_text()) == (typed, listed)
    assert b"- Go on.\r\n" in MEMORY.read_bytes()
    note.unlink()
    run("handoff", "save", "work")
    assert index.read_text() == listed.replace("- [Our keys](keys.md)\n", "")


ITEMS = st.lists(st.sampled_from(["a", "b", "c\n\n```\n# d\n```"]), max_size=4)
SECTIONS = st.fixed_dictionaries({n: ITEMS for n in markdown.HEADINGS if n != "notes"}).map(
    lambda drawn: {name: drawn.get(name, []) for name in markdown.HEADINGS}
)


@given(SECTIONS, SECTIONS)
def test_updating_an_unedited_file_equals_writing_it_anew(old, new):
    new["pins"] = markdown.reorder(new["pins"], old["pins"])
    updated = markdown.update(markdown.render(old), new, {})
    assert updated == markdown.render(new)
