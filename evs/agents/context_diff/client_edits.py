"""The events that make a session follow a change that a client made to its own history."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evs.agents.context_diff.client_history import HIDDEN
from evs.agents.context_diff.diff import count_common, draft_rewrite
from evs.eventstore.bodies import Remark
from evs.eventstore.events import (
    ContextCompacted,
    ContextRewritten,
    FrameInvalidated,
    FrameResumed,
    Rewound,
)
from evs.eventstore.records import Draft
from evs.projections.sent import HELD
from evs.projections.state import NEW_CONVERSATION, Frame, State
from evs.projections.view import Entry
from evs.runtime.writer import Batch

TRIGGER = "client"


@dataclass(slots=True)
class Edit:
    """One stretch of the client's history, replaced by other messages or by none."""

    gone: list[int] = field(default_factory=list)
    new: list[int] = field(default_factory=list)
    """Staged messages."""
    before: int | None = None
    """The message that follows the stretch, if the client kept any."""


def get_stack(frame: Frame) -> list[Frame]:
    """Return the frames of this one's thread, from the first down to it."""
    return [each for each in frame.stack() if each.thread == frame.thread]


def can_undo(state: State, frame: Frame, first_gone: int) -> bool:
    """Return whether going back undoes only the model's steps, and none of the builder's."""
    then, now = get_stack(state.frames[state.record(first_gone).frame]), get_stack(frame)
    since = (each for each in now[0].walk() if each.pushed and each.pushed.seq > first_gone)
    moved = [*(set(then) ^ set(now)), *(each for each in since if each.thread == frame.thread)]
    return all(each.call and each.status != "invalidated" for each in moved)


def undo(batch: Batch, base: Frame, first_gone: int) -> None:
    """Go back to the frames and the contexts that there were before a message."""
    then = batch.state.frames[batch.state.record(first_gone).frame].stack()[base.depth :]
    for frame in reversed(list(base.walk())):
        if frame not in then and frame.status in ("active", "planned"):
            began = frame.opened.seq if frame.opened else 0
            if frame.status == "active" or began > first_gone:
                batch.add(Draft(FrameInvalidated(), Remark("The user undid it."), frame.id))
    for frame in then:
        if frame.status != "active" and frame is not base:
            batch.add(Draft(FrameResumed(frame.call), None, frame.id))
        batch.add(Draft(Rewound(first_gone - 1), None, frame.id))


def restart(batch: Batch, frame: Frame) -> None:
    """Leave a conversation behind, with the frames that its model opened and its summaries."""
    stack = get_stack(frame)
    while len(stack) > 1 and stack[-1].call:
        reason = Remark("The agent began a new conversation.")
        batch.add(Draft(FrameInvalidated(), reason, stack.pop().id))
    top = stack[-1]
    entries = top.view.entries()
    began = top.pushed.seq if top.pushed else 0  # what it inherited was the builder's choice
    gone = {e.seq for e in entries if e.seq > began and e.added.external in (HELD, HIDDEN)}
    kept = _drop_messages(entries, gone)
    kept = [entry for entry in kept if not _is_from_compaction(top, entry)]
    seqs = [entry.seq for entry in kept]
    keep = count_common([entry.seq for entry in entries], seqs)
    batch.add(Draft(ContextRewritten(keep, tuple(seqs[keep:]), NEW_CONVERSATION), None, top.id))


def _is_from_compaction(frame: Frame, entry: Entry) -> bool:
    is_summary = frame.summary is not None and frame.summary.seq == entry.seq
    return is_summary or entry.added.kind == "restored"


def apply_edits(batch: Batch, current: Frame, edits: Sequence[Edit], summary: int | None) -> None:
    """Edit each open frame that shows the stretch. What replaces nothing goes to the current one.

    With a `summary`, or where the oldest messages were only dropped, it is a compaction.
    """
    for frame in get_stack(current):
        entries = frame.view.entries()
        shown = {entry.seq for entry in entries}
        owed = {child.call for child in frame.children if child.status == "active"}
        needed = {entry.seq for entry in entries if owed.intersection(entry.added.calls)}
        gone = {seq for edit in edits for seq in edit.gone} - needed
        order = [entry.seq for entry in entries]
        for edit in edits:
            replaced = next((seq for seq in edit.gone if seq in shown), None)
            if replaced or (frame is current and (summary in edit.new or not edit.gone)):
                place = _find_place(order, entries, replaced or edit.before)
                order[place:place] = edit.new
        dropped = shown.difference(entry.seq for entry in _drop_messages(entries, gone))
        order = [seq for seq in order if seq not in dropped]
        trimmed = len(edits[0].gone) > 1 and not edits[0].new and edits[0].before and dropped
        if summary in order or trimmed:
            compacted = ContextCompacted(
                tuple(order), TRIGGER, summary if summary in order else None
            )
            batch.add(Draft(compacted, None, frame.id))
        elif draft := draft_rewrite([entry.seq for entry in entries], order, TRIGGER, frame.id):
            batch.add(draft)


def sort_results(batch: Batch, frame: Frame) -> None:
    """Put the results of the frame's last reply in the order of its calls."""
    view = frame.view
    after: list[Entry] = []
    while view.length and view.last.added.role != "assistant":
        after.insert(0, view.last)
        view = view.earlier
    calls = view.last.added.calls if view.length else ()
    results = [entry for entry in after if entry.added.answers in calls]
    ordered = iter(sorted(results, key=lambda entry: calls.index(entry.added.answers or "")))
    order = [next(ordered).seq if entry in results else entry.seq for entry in after]
    old = [entry.seq for entry in after]
    if draft := draft_rewrite(old, order, TRIGGER, frame.id, start=view.length):
        batch.add(draft)


def _find_place(order: list[int], entries: Sequence[Entry], anchor: int | None) -> int:
    """The anchor's place. If it has left the context, that of the model's first message."""
    if anchor not in order:
        anchor = next((entry.seq for entry in entries if entry.added.role == "assistant"), None)
    return len(order) if anchor is None else order.index(anchor)


def _drop_messages(entries: Sequence[Entry], gone: set[int]) -> list[Entry]:
    """With a message go the reasoning before it and evs's answers to its calls."""
    kept: list[Entry] = []
    calls: set[str] = set()
    for entry in entries:
        if entry.seq in gone and entry.added.kind != "pin":
            calls.update(entry.added.calls)
            while entry.added.role == "assistant" and kept and kept[-1].added.kind == "thinking":
                kept.pop()
        elif entry.added.answers not in calls:
            calls.difference_update(entry.added.calls)
            kept.append(entry)
    return kept
