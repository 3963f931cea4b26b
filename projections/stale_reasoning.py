"""Which reasoning may still be sent back, given what has happened to the context since."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from evs.eventstore.events import MessageAdded, ModelCalled
from evs.eventstore.messages import Thinking
from evs.eventstore.records import Record
from evs.projections.context import Context, ContextItem
from evs.projections.history import History
from evs.projections.state import State
from evs.projections.stops import is_paused
from evs.projections.view import View


def find_stale_thinking(context: Context, history: History | None) -> set[int]:
    """The messages whose signature no longer holds, because something before them changed.

    An edit rebuilds a view from that point on, and nothing but a rewind brings the old nodes
    back. So a message is untouched exactly while its node is the one that appending it made.
    """
    thinking = {item.seq for item in context.items if _has_thinking(item)}
    if not thinking or history is None:
        return thinking & _find_after_edit(context)
    state = history.state
    fresh = set()
    view = state.frames[context.frame].view_at(context.seq)
    while view.length:
        if view.last.seq in thinking and _is_unedited(state, view, context.epoch_seq):
            fresh.add(view.last.seq)
        view = view.earlier
    return thinking - fresh


def _has_thinking(item: ContextItem) -> bool:
    return item.role == "assistant" and any(
        type(block) is Thinking for block in (item.message.blocks if item.message else ())
    )


def _find_after_edit(context: Context) -> set[int]:
    """What the items alone show: those behind something that is newer than they are."""
    newest, found = context.epoch_seq, set()
    for item in context.items:
        newest = max(newest, item.seq, item.changed_by or 0)
        if newest > item.seq:
            found.add(item.seq)
    return found


def _is_unedited(state: State, view: View, epoch_seq: int) -> bool:
    record = state.record(view.last.seq)
    frame = state.frames[record.frame]
    if frame.view_at(record.seq) is not view:
        return False
    epoch = frame.epoch_at(record.seq)
    # A reply can be appended late: the request that it answers is what counts.
    for earlier in _iter_earlier(state, record):
        if type(earlier.event) is ModelCalled and earlier.event.purpose == "turn":
            call = state.calls[earlier.seq]
            # A request that ended on the model's turn was given a user turn that is gone now.
            last = call.view.last if call.view.length else None
            padded = last and last.added.role == "assistant" and not is_paused(state, last.seq)
            if padded or call.view is not view.earlier:
                return False
            epoch = call.epoch
            break
        if type(earlier.event) is MessageAdded:
            if earlier.event.role != "assistant" or view.earlier.length == 0:
                break
            view = view.earlier
    return (epoch.seq if epoch else 0) == epoch_seq


def _iter_earlier(state: State, record: Record) -> Iterator[Record]:
    """The earlier events of the same frame, nearest first."""
    for index in range(record.seq - 2, -1, -1):
        if state.records[index].frame == record.frame:
            yield state.records[index]


def find_orphaned_items(items: Sequence[ContextItem], history: History | None) -> set[int]:
    """Responses items that have lost their partner.

    A reasoning item needs the item that followed it, and that item's id needs the reasoning.
    """
    parted = set()
    for index, item in enumerate(items):
        if item.role != "assistant" or not item.message or item.message.provider != "responses":
            continue
        before = items[index - 1] if index else None
        logged = _find_previous_message(history, item.seq) if history else None
        if logged and logged[1].kind == "thinking" and (not before or before.seq != logged[0]):
            parted.add(item.seq)
    for index in reversed(range(len(items))):
        item = items[index]
        if item.kind != "thinking":
            continue
        after = items[index + 1] if index + 1 < len(items) else None
        if after is None or after.seq in parted or not _follows(after, item, history):
            parted.add(item.seq)
    for before, item in pairwise(items):
        if before.seq in parted and item.role == "assistant":
            parted.add(item.seq)
    return parted


def _follows(after: ContextItem, item: ContextItem, history: History | None) -> bool:
    if after.role != "assistant" or after.changed_by or item.changed_by:
        return False
    if after.message is None or after.message.provider != "responses":
        return False
    if history is None:
        return after.seq == item.seq + 1
    logged = _find_previous_message(history, after.seq)
    return logged is not None and logged[0] == item.seq


def _find_previous_message(history: History, seq: int) -> tuple[int, MessageAdded] | None:
    for record in _iter_earlier(history.state, history.state.record(seq)):
        if type(record.event) is MessageAdded:
            return record.seq, record.event
    return None
