"""A session's events with their bodies, and the protocol for folding them into anything."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

import msgspec

from evs.errors import NotFound
from evs.eventstore import bodies
from evs.eventstore.events import EVENT_TYPES, Event
from evs.eventstore.log import Log
from evs.eventstore.messages import Message
from evs.eventstore.records import Record, Stream
from evs.projections.history import PAGE_BODIES, History, load_bodies
from evs.projections.state import Frame

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class StoredEvent(msgspec.Struct, frozen=True):
    """One event of a session, as `Session.events` yields it."""

    seq: int
    """Its position in the session, counting from 1 without gaps."""
    type: str
    """Its stable name, such as `message.added` or `frame.popped`."""
    time: datetime | None
    """When it happened, in UTC. None if an imported log does not say."""
    frame: str
    """The id of the frame that it was written in."""
    data: Event
    """Its numbers, ids and flags, in the class of `evs.eventstore.events` for its type."""
    body: Any
    """Its free text: a whole `Message`, a class of `evs.eventstore.bodies`, or None."""

    @property
    def text(self) -> str:
        """The main text of the body, such as a message, a title or a summary. It may be empty."""
        return body_text(self.body)


class Projection(Protocol):
    """Any object that builds its own state from events. `Session.project` runs it."""

    def apply(self, event: StoredEvent, /) -> object:
        """Take the next event. The return value is ignored."""


def iter_events(
    log: Log, stream: Stream, after: int, upto: int, types: set[str]
) -> Iterator[StoredEvent]:
    """Yield the events in a range of `seq`, a page at a time. No `types` means all of them."""
    for start in range(after, upto, PAGE_BODIES):
        page = log.read(stream, start, min(start + PAGE_BODIES, upto))
        page = [record for record in page if not types or record.event.TYPE in types]
        for record, body in zip(page, load_bodies(log, stream, page), strict=True):
            time = _EPOCH + timedelta(microseconds=record.time) if record.time else None
            yield StoredEvent(record.seq, record.event.TYPE, time, record.frame, record.event, body)


def match_types(words: Sequence[str]) -> set[str]:
    """Return the event types that these words name: in full, or by either side of the dot."""
    types: set[str] = set()
    for word in words:
        found = {name for name in EVENT_TYPES if word in (name, *name.split("."))}
        if not found:
            raise NotFound(f"No event type is called {word!r}. They are {', '.join(EVENT_TYPES)}.")
        types |= found
    return types


def select_records(history: History, types: Sequence[str], frame: Frame | None) -> Iterator[Record]:
    wanted = match_types(types)
    for record in history.state.records:
        if (not wanted or record.event.TYPE in wanted) and (not frame or record.frame == frame.id):
            yield record


def envelope_json(record: Record) -> dict[str, Any]:
    event = record.event
    head = {"seq": record.seq, "time": record.time, "frame": record.frame, "type": event.TYPE}
    return {**head, "version": event.VERSION, "event": msgspec.structs.asdict(event)}


def body_text(body: object) -> str:
    """Return the main text of a body."""
    match body:
        case Message() | bodies.Remark() | bodies.Note():
            return body.text
        case bodies.Goal():
            return body.title
        case bodies.Outcome():
            return body.summary
        case bodies.SessionInfo():
            return body.title or body.folder or ""
        case bodies.SourceRecord():
            return body.problem
        case bodies.SourceValue():
            return body.key
        case bodies.HookReport():
            return body.name
        case bodies.CallInfo():
            return body.note
    return ""
