"""Users read a session's events and fold them, and nothing is stored that evs cannot read back."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import evs
from evs.errors import EvsError, IllegalStep, NotFound
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Note, Placeholders
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, draft_mask, draft_message
from evs.projections.history import PAGE_BODIES
from evs.runtime.maintenance.erasure import delete, erase
from evs.runtime.maintenance.verification import verify
from evs.runtime.writer import Writer


@pytest.fixture
def session():
    with evs.open() as store:
        session = store.session("s")
        session.append({"role": "user", "content": "Fix the login bug."})
        session.push("Look")
        session.pop("It expires early.")
        yield session


class TypeCounts(Counter):
    def apply(self, event):
        self[event.type] += 1


def test_events_are_those_of_the_log_command(session, run):
    listed = [(row["seq"], row["type"], row["frame"]) for row in run.json("log", "s")]
    assert [(event.seq, event.type, event.frame) for event in session.events()] == listed


def test_an_event_has_its_fields_its_text_and_its_time(session):
    [popped] = session.events(types="frame.popped")
    assert (popped.data.status, popped.text) == ("completed", "It expires early.")
    assert timedelta(0) <= datetime.now(UTC) - popped.time < timedelta(hours=1)
    assert [event.text for event in session.events(types=["frame"])] == ["Look", popped.text]
    with pytest.raises(NotFound, match="No event type is called 'poped'"):
        session.events(types="poped")


def test_a_consumer_resumes_after_the_last_event_that_it_saw(session):
    counts, seen = session.project(TypeCounts()), session.head
    assert list(session.events(after=seen)) == list(session.events(after=seen + 9)) == []
    session.extend([{"role": "user", "content": str(n)} for n in range(PAGE_BODIES + 1)])
    assert [e.seq for e in session.events(after=seen)] == list(range(seen + 1, session.head + 1))
    assert session.project(counts, after=seen) == session.project(TypeCounts())


def test_a_consumer_may_write_while_it_reads(session):
    head = session.head
    for event in session.events():
        session.append({"role": "user", "content": event.type})
    assert session.head == 2 * head


def test_a_fork_begins_with_its_parents_events(session):
    fork = session.fork(at=2)
    assert list(fork.events())[:2] == list(session.events())[:2]
    assert list(fork.events(types="frame")) == []


def test_erased_and_deleted_text_is_not_yielded(session, log):
    erase(log, ["login bug"], confirmed=True)
    assert not any("login" in event.text for event in session.events())
    delete(log, "s", confirmed=True)
    with pytest.raises(NotFound, match="was deleted"):
        session.events()


@pytest.mark.parametrize("projection", [TypeCounts, print])
def test_what_is_no_projection_is_refused(session, projection):
    with pytest.raises(IllegalStep, match="an instance with a method"):
        session.project(projection)


class Custom(ev.Event, frozen=True):
    TYPE = "custom.happened"


class LongerNote(ev.NoteRecorded, frozen=True):
    author: str = "me"


@pytest.mark.parametrize(
    ("draft", "cause"),
    [
        (Draft(Custom()), "Custom is not an event type"),
        (Draft(LongerNote(), Note("n", "text")), "LongerNote is not an event type"),
        (Draft(ev.NoteRecorded(), Goal("title")), "must be Note, not Goal"),
        (Draft(ev.NoteRecorded()), "must be Note, not None"),
        (Draft(ev.FramePopped(status="finished")), "cannot be stored"),
        (draft_mask({99: "gone"}, trigger="mine"), "message 99"),
        (draft_mask({1: "gone"}, trigger="mine"), "message 1"),
        (Draft(ev.MessagesMasked((2,), (1,)), Placeholders(())), "one placeholder"),
        (Draft(ev.UsageReported(call=2)), "model call 2"),
        (draft_message(Message.of("user", "Hi"), "nowhere"), "frame 'nowhere'"),
    ],
)
def test_an_event_that_could_not_be_read_back_is_refused(session, log, draft, cause):
    head, writer = session.head, Writer(log, log.find("s"))
    with pytest.raises(EvsError, match=cause):
        writer.append([draft_message(Message.of("user", "First")), draft])
    assert log.head(writer.stream) == head and verify(log).ok
