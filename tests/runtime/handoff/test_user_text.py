"""A save changes evs's own lines, and leaves the user's as they typed them."""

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
    updated = markdown.update(markdown.render(old), new, {})
    assert updated == markdown.render(new)
