"""Why the reply that holds a message ended."""

from evs.eventstore.events import MessageAdded, ModelCalled
from evs.projections.state import State
from evs.providers.formats import PAUSED_STOPS


def find_stop(state: State, seq: int) -> str | None:
    """Return the stop reason of the reply that message `seq` is part of, if it was recorded."""
    message = state.record(seq)
    for earlier in range(seq - 1, 0, -1):
        record = state.record(earlier)
        event = record.event
        if record.frame != message.frame:
            continue
        if type(event) is ModelCalled and event.purpose == "turn":
            return event.stop
        # A reply can hold results of the provider's own tools, which are written with it.
        if type(event) is not MessageAdded or event.role == "assistant":
            continue
        if event.origin == "person" or record.time != message.time:
            break
    return None


def is_paused(state: State, seq: int) -> bool:
    """Return whether the provider goes on with this reply when it is sent back as it is."""
    return find_stop(state, seq) in PAUSED_STOPS
