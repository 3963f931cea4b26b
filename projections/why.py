"""The trace of one term: when it entered the context, what it survived, and what removed it."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from evs.eventstore import events as ev
from evs.eventstore.records import Record
from evs.projections.activity import searchable_text
from evs.projections.gaps import Gap, find_open_gaps
from evs.projections.history import History
from evs.projections.reductions import EDIT_KINDS, OUTPUT_NAMES, number_reductions
from evs.projections.search import compile_pattern, iter_texts, make_excerpt
from evs.projections.state import Call, Frame
from evs.projections.view import EMPTY, Entry, View

_CAUSES: dict[type[ev.Event], str] = {
    **{event: OUTPUT_NAMES["why"].get(kind, kind) for event, kind in EDIT_KINDS.items()},
    ev.EpochStarted: "system",
    ev.FramePushed: "push",
    ev.FrameResumed: "resume",
    ev.FrameInvalidated: "invalidation",
}


class TermChange(Struct, frozen=True):
    seq: int
    change: Literal["entered", "left", "survived"]
    cause: str
    """A reduction's kind, a rewind, or the origin of the message that brought the term."""
    time: int
    label: str
    """The cause as the audit names it, such as `compaction 2`."""
    holder: int | None = None
    """The latest message that held the term; before the change, if the term left."""
    holder_kind: str | None = None
    excerpt: str | None = None


class TermTrace(Struct, frozen=True):
    term: str
    session: str
    frame: str
    in_context: bool
    history: list[TermChange]
    """Each time that it entered or left."""
    survived: list[TermChange]
    """The reductions after which it was still there."""
    mentions: int
    """How many messages of the session hold it, those of subagents included."""
    opaque: bool
    """It left at a compaction whose summary cannot be read, and may live on in that."""
    gaps: list[Gap] = []
    """Why the context may differ from the log, and so from all of the above."""
    call: int | None = None
    """The call that it answers for, counted on its thread or in the given frame. None is now."""
    later: int | None = None
    """The first event after that call that holds it."""

    @property
    def reason(self) -> str:
        """Why the term is not in the context."""
        if self.history:
            unsure = ", unless its encrypted summary holds it" if self.opaque else ""
            return f"{self.history[-1].label} removed it at event {self.history[-1].seq}{unsure}"
        if self.later:
            return f"it had not entered yet, and next appears at event {self.later}"
        if self.mentions:
            return "it is in the log, but never reached this context"
        return "it is nowhere in the session"


def trace_term(
    history: History,
    term: str,
    *,
    regex: bool = False,
    frame: Frame | None = None,
    call: Call | None = None,
) -> TermTrace:
    """Follow a text, in any case, through the main thread's context or through one frame's.

    With `call`, the story ends at what went into that call.
    """
    state = history.state
    upto = call.saw if call else state.head
    number = call.number if call else None
    if call and frame:
        number = history.turns(frame).index(call) + 1
    if call and call.frame is not state.current_at(upto):
        frame = call.frame
    holders = _TermIndex(history, compile_pattern(term, regex))
    reductions = {r.record.seq: (r.kind, f"{r.kind} {n}") for r, n in number_reductions(state)}
    turns: list[TermChange] = []
    held: int | None = None
    for record, view, epoch in _iter_contexts(history, frame, upto):
        before, held = held, holders.latest(view, epoch)
        cause, label = reductions.get(record.seq) or _name_cause(record)
        if (before is None) != (held is None):
            change: Literal["entered", "left", "survived"] = "left" if before else "entered"
        elif held and record.seq in reductions:
            change = "survived"
        else:
            continue
        where = holders.describe(held or before or 0)
        turns.append(TermChange(record.seq, change, cause, record.time, label, *where))
    changes = [turn for turn in turns if turn.change != "survived"]
    last = state.record(changes[-1].seq).event if changes and not held else None
    return TermTrace(
        term,
        history.session,
        (frame or state.current_at(upto)).id,
        held is not None,
        changes,
        [turn for turn in turns if turn.change == "survived"],
        len(holders.excerpts),
        isinstance(last, ev.ContextCompacted) and last.opaque,
        find_open_gaps(history, frame, call.record.seq if call else None),
        number,
        next((seq for seq in holders.excerpts if seq > upto), None),
    )


def _name_cause(record: Record) -> tuple[str, str]:
    event = record.event
    if isinstance(event, ev.MessageAdded):
        return (
            event.origin,
            f"{event.tool} output" if event.answers and event.tool else event.origin,
        )
    cause = _CAUSES.get(type(event), event.TYPE)
    return cause, "a new system text" if cause == "system" else f"a {cause}"


def _iter_contexts(
    history: History, only: Frame | None, upto: int
) -> Iterator[tuple[Record, View, Record | None]]:
    """The context after each event that changed it. A reduction includes what it left behind."""
    state = history.state
    reductions = {reduction.record.seq: reduction for reduction in state.reductions}
    settled = 0
    last: tuple[View, Record | None] = EMPTY, None
    for record in state.records[:upto]:
        frame = only or state.current_at(record.seq)
        if record.seq <= settled and record.seq not in reductions:
            continue
        view, epoch = frame.view_at(record.seq), frame.epoch_at(record.seq)
        reduction = reductions.get(record.seq)
        if reduction and reduction.frame is frame:
            view = reduction.after
            while view.length and view.last.seq > upto:
                view = view.earlier
            settled = view.last.seq if view.length else 0
            epoch = frame.epoch_at(max(settled, record.seq))
        if view is not last[0] or epoch is not last[1]:
            last = view, epoch
            yield record, view, epoch


class _TermIndex:
    """Which message of a view holds the term. Views that share a beginning share the work."""

    def __init__(self, history: History, pattern: re.Pattern[str]) -> None:
        self._history, self._pattern = history, pattern
        texts = (ev.MessageAdded, ev.EpochStarted)
        records = (record for record in history.state.records if isinstance(record.event, texts))
        self.excerpts = {
            record.seq: make_excerpt(found)[0]
            for record, text in iter_texts(history, records)
            if (found := pattern.search(text))
        }
        self._latest: dict[View, int | None] = {EMPTY: None}
        self._shortened: dict[tuple[int, int], bool] = {}

    def latest(self, view: View, epoch: Record | None) -> int | None:
        unseen = []
        while view not in self._latest:
            unseen.append(view)
            view = view.earlier
        found = self._latest[view]
        for longer in reversed(unseen):
            found = self._latest[longer] = longer.last.seq if self._holds(longer.last) else found
        return found or (epoch.seq if epoch and epoch.seq in self.excerpts else None)

    def describe(self, seq: int) -> tuple[int, str, str | None]:
        event = self._history.record(seq).event
        kind = "system"
        if isinstance(event, ev.MessageAdded):
            kind = event.origin if event.kind == "message" else event.kind
        return seq, kind, self.excerpts.get(seq)

    def _holds(self, entry: Entry) -> bool:
        if entry.changed_by is None:
            return entry.seq in self.excerpts
        key = (entry.seq, entry.changed_by.seq)
        if key not in self._shortened:
            shown = searchable_text(self._history.messages([entry])[0])
            self._shortened[key] = self._pattern.search(shown) is not None
        return self._shortened[key]
