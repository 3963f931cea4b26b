"""Events for people to read: filtered, and each with its body in a few words."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from evs.errors import NotFound
from evs.eventstore import bodies
from evs.eventstore.events import EVENT_TYPES
from evs.eventstore.messages import Message
from evs.eventstore.records import Record
from evs.projections.history import History
from evs.projections.state import Frame


def match_types(words: Sequence[str]) -> set[str]:
    """The event types that these words name: in full, or by the part before or after the dot."""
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
    """What matters most in a body, as plain text."""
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
