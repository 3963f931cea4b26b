"""Pins of frames, sessions and projects, and sessions that evs may only read."""

import pytest

import evs
from evs.errors import ReadOnlySession
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import SessionStarted
from evs.eventstore.records import Draft
from tests.support.messages import assistant, kinds, seen, user, valid_requests
from tests.support.stores import said

RULE = "Never run `rm -rf <dir>` & never\n  push to main."


@pytest.fixture
def store():
    with evs.open() as opened:
        yield opened


def test_a_pin_made_in_a_child_reaches_the_parent_unless_it_is_the_frames_own(store):
    session = store.session()
    session.push("Child")
    assert session.pin(RULE) == session.pin(RULE)
    session.pin("Only in here.", "frame")
    session.push("Grandchild", scope="isolated")
    assert seen(session).count(RULE) == 1 and "Only in here." in seen(session)
    session.pop("Done.")
    session.pop("Done.")
    assert seen(session).count(RULE) == 1 and "Only in here." not in seen(session)


def test_a_pin_outlives_compactions_word_for_word(store):
    session = store.session()
    session.pin(RULE)
    for _ in range(40):
        session.extend([assistant("Long. " * 500), user("Go on.")])
        session.request("openai", budget=6_000)
    assert "summary" in kinds(session)
    assert [item.kind for item in session.context().items if RULE in item.text] == ["pin"]


def test_an_unpin_is_appended_and_new_frames_do_without(store):
    session = store.session()
    pin = session.pin(RULE)
    session.push("Child")
    session.unpin(pin)
    session.pop("Done.")
    first, *_, last = session.context().items
    assert RULE in first.text and f"{pin.id} no longer holds" in last.text
    session.push("Next")
    assert RULE not in seen(session) and session.pins() == []


def test_a_project_pin_reaches_the_folders_sessions_and_no_others(store, tmp_path):
    running = evs.open().session(folder=tmp_path)
    running.append(user("Hello."))
    pin = store.session(folder=tmp_path).pin(RULE, "project")
    later = store.session(folder=tmp_path)
    assert RULE in seen(later) and RULE not in seen(store.session(folder=tmp_path / "other"))
    running.append(valid_requests(running) and assistant("Understood."))
    later.unpin(pin.id)
    running.push("Next")
    assert RULE not in seen(running)
    assert RULE in running.context(call=1).items[-1].text


def test_an_imported_session_is_read_pinned_and_forked_but_not_written_to(store, tmp_path):
    start = Draft(SessionStarted("pi"), SessionInfo(folder=str(tmp_path)))
    stream = store.log.start("theirs", [start, said("Hello.")], writer="import")
    session = store.session("theirs")
    writes = [session.pop, session.compact, session.dispatch, lambda: session.append(user("Hi."))]
    for write in [*writes, lambda: session.push("A"), lambda: session.request("openai")]:
        with pytest.raises(ReadOnlySession, match="Fork it"):
            write()
    pin = session.pin(RULE)
    assert (session.pins(), store.log.head(stream), seen(session)) == ([pin], 2, "Hello.")
    assert store.session(folder=tmp_path).pins() == []
    fork = session.fork()
    assert RULE in valid_requests(fork)["openai"]["messages"][-1]["content"]
    session.unpin(pin)
    assert session.pins() == []
