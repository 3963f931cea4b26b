"""A recorded request's messages as they were sent, where the provider showed its model less."""

from collections.abc import Sequence

from evs.eventstore.bodies import CallInfo
from evs.eventstore.messages import Message
from evs.projections.history import History
from evs.projections.state import Call, Frame
from evs.projections.view import Entry

HELD = "client"
"""The `external` of a message that a client holds in a history of its own."""
PROVIDER_TRIGGER = "provider"
"""The trigger of a reduction that the provider made, while the agent went on sending the whole."""


def is_cleared(entry: Entry) -> bool:
    change = entry.changed_by
    return change is not None and getattr(change.event, "trigger", None) == PROVIDER_TRIGGER


def load_as_sent(history: History, entries: Sequence[Entry]) -> list[Message]:
    """Return messages with the agent's masks and truncations, and without the provider's."""
    return history.messages([history.state.entry(e.seq) if is_cleared(e) else e for e in entries])


def list_ignored(history: History, frame: Frame, seq: int) -> list[int]:
    """Return the messages that the provider's compactions took from a frame up to an event."""
    return [
        entry.seq
        for each in history.state.reductions
        if (each.kind, each.trigger) == ("compaction", PROVIDER_TRIGGER)
        if each.frame is frame and each.record.seq <= seq
        for entry in each.before.entries()
    ]


def load_request_messages(history: History, call: Call, info: CallInfo) -> list[Message]:
    """Return the messages from which `verbatim.rebuild` writes a call's body."""
    messages, held = load_as_sent(history, call.view.entries()), info.rendering.get("held", 0)
    if count := info.rendering.get("ignored"):
        ignored = list_ignored(history, call.frame, call.record.seq)[-count:]
        messages[held:held] = history.originals(ignored)
    return messages
