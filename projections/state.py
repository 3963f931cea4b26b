"""The fold: frames, calls, reductions and pins, from envelopes alone, in one pass."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from evs.errors import DamagedStore, EvsError
from evs.eventstore import events as ev
from evs.eventstore.events import ROOT, MessageAdded, ModelCalled, Scope, UsageReported
from evs.eventstore.records import Draft, Record
from evs.projections.view import EMPTY, Entry, View

Status = Literal["planned", "active", "completed", "failed", "blocked", "invalidated"]
ReductionKind = Literal["compaction", "push", "pop", "mask", "truncation"]

NEW_CONVERSATION = "new conversation"
"""The trigger of the rewrite with which a client leaves its conversation behind."""

# Messages of these kinds, right after a reduction, are part of what it left behind.
_SETTLING = frozenset({"summary", "outline", "brief", "pin", "system_update", "restored"})


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    id: str
    parent: "Frame | None" = None
    depth: int = 0
    status: Status = "active"
    scope: Scope = "outline"
    thread: str = ROOT
    """The nearest frame, this one or above it, that runs in parallel. The main thread is `root`."""
    children: list["Frame"] = field(default_factory=list)
    opened: Record | None = None
    """The plan or the push; its body is the goal."""
    pushed: Record | None = None
    closed: Record | None = None
    """The pop or the invalidation, while the frame is closed."""
    summary: Record | None = None
    """The latest `SummaryWritten`, or the message that is the latest compaction's summary."""
    call: str | None = None
    """The parent's tool call that the next pop answers."""
    last_seq: int = 0
    restarted: int = 0
    """The `seq` at which a new conversation last began in it."""
    view: View = EMPTY
    epoch: Record | None = None
    settling: "Reduction | None" = None
    view_seqs: list[int] = field(default_factory=lambda: [0])
    views: list[View] = field(default_factory=lambda: [EMPTY])
    epoch_seqs: list[int] = field(default_factory=lambda: [0])
    epochs: list[Record | None] = field(default_factory=lambda: [None])
    summaries: list[tuple[int, Record | None]] = field(default_factory=list)
    """Each summary that it has had, with the `seq` from which it stood."""

    @property
    def is_mark(self) -> bool:
        """It only marks a stretch of its parent's conversation, which holds the messages."""
        beside = self.scope == "inherit" and self.thread == self.id
        return beside and self.pushed is not None and self.view is self.view_at(self.pushed.seq)

    def view_at(self, seq: int) -> View:
        return self.views[bisect_right(self.view_seqs, seq) - 1]

    def epoch_at(self, seq: int) -> Record | None:
        return self.epochs[bisect_right(self.epoch_seqs, seq) - 1]

    def summary_at(self, seq: int) -> Record | None:
        index = bisect_right(self.summaries, seq, key=lambda each: each[0])
        return self.summaries[index - 1][1] if index else None

    def stack(self) -> list["Frame"]:
        """Return the frames from the root down to this one."""
        frames = [self]
        while frames[-1].parent is not None:
            frames.append(frames[-1].parent)
        return frames[::-1]

    def walk(self) -> Iterator["Frame"]:
        """Yield this frame and all below it, parents first, at any depth."""
        waiting = [self]
        while waiting:
            frame = waiting.pop()
            yield frame
            waiting.extend(reversed(frame.children))

    def _set_view(self, seq: int, view: View) -> None:
        self.view = view
        self.view_seqs.append(seq)
        self.views.append(view)

    def _set_epoch(self, seq: int, epoch: Record | None) -> None:
        self.epoch = epoch
        self.epoch_seqs.append(seq)
        self.epochs.append(epoch)


class Call(Struct, eq=False, gc=False):
    record: Record
    event: ModelCalled
    frame: Frame
    view: View
    epoch: Record | None
    number: int | None
    """Counts from 1 over the turns of its thread. None for title and summariser calls."""
    usage: UsageReported | None = None

    @property
    def saw(self) -> int:
        """The last event that its context reflects."""
        return self.record.seq - 1 if self.event.saw is None else self.event.saw

    @property
    def estimated_tokens(self) -> int:
        return self.view.tokens + epoch_tokens(self.epoch)

    @property
    def reported_tokens(self) -> int | None:
        """The prompt's size as the provider gave it. A failed call's 0, or a sum, says nothing."""
        return (self.usage.prompt or None) if self.usage and not self.usage.summed else None

    @property
    def prompt_tokens(self) -> int:
        return self.reported_tokens or self.estimated_tokens


@dataclass(slots=True, eq=False, repr=False)
class Reduction:
    record: Record
    kind: ReductionKind
    trigger: str
    frame: Frame
    """The frame whose context is `after`: the child of a push, the parent of a pop."""
    before: View
    after: View


def epoch_tokens(epoch: Record | None) -> int:
    if epoch is None or not isinstance(epoch.event, ev.EpochStarted):
        return 0
    return epoch.event.system_tokens + epoch.event.tool_tokens


class State:
    """Everything that the envelopes say. `apply` them in order, at once or as they come."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.root = Frame(ROOT)
        self.frames = {ROOT: self.root}
        self.calls: dict[int, Call] = {}
        """Every call, by `seq`."""
        self.turns: dict[str, list[Call]] = {ROOT: []}
        """The numbered calls of each thread."""
        self.reductions: list[Reduction] = []
        self.pins: dict[int, Record] = {}
        """The pins in force, by `seq`."""
        self.described: list[Record] = []
        """The starts and descriptions of the session; a fork has more than one start."""
        self.gap_marks: list[Record] = []
        """The source records that were not understood, and the gaps that a writer found."""
        self.rewinds: list[Record] = []
        self.tops = {ROOT: self.root}
        """The innermost open frame of each thread."""
        self._top_seqs, self._top_frames = [0], [self.root]

    @property
    def head(self) -> int:
        return len(self.records)

    @property
    def current(self) -> Frame:
        """The main thread's innermost open frame."""
        return self.tops[ROOT]

    def current_at(self, seq: int) -> Frame:
        return self._top_frames[bisect_right(self._top_seqs, seq) - 1]

    def usage_at(self, call: Call, seq: int) -> UsageReported | None:
        """Return the call's usage as it was known just after an event."""
        if seq == self.head:
            return call.usage
        since = (record.event for record in reversed(self.records[call.record.seq : seq]))
        own = call.record.seq
        return next((e for e in since if type(e) is UsageReported and e.call == own), None)

    def record(self, seq: int) -> Record:
        if not 0 < seq <= len(self.records):
            raise KeyError(seq)
        return self.records[seq - 1]

    def entry(self, seq: int) -> Entry:
        """Return a message as it was added, before any reduction."""
        added = self.record(seq).event
        if not isinstance(added, MessageAdded):
            raise KeyError(seq)
        return Entry(seq, added, added.tokens)

    def check(self, drafts: Sequence[Draft]) -> None:
        """Raise `EvsError` if `apply` would fail on these events, which could never be removed."""
        opened: set[str] = set()
        checked: dict[int, ev.Event] = {}

        def is_a(seq: int, kind: type[ev.Event]) -> bool:
            event = self.records[seq - 1].event if 0 < seq <= self.head else checked.get(seq)
            return type(event) is kind

        for number, draft in enumerate(drafts, self.head + 1):
            event, frame = draft.event, draft.frame
            messages: Iterable[int] = ()
            match event:
                case MessageAdded():
                    pass
                case ev.FramePlanned() | ev.FramePushed():
                    frame = event.parent
                case ev.OutputTruncated():
                    messages = (event.target,)
                case ev.MessagesMasked():
                    messages = event.targets
                case ev.ContextCompacted():
                    messages = (*event.items, event.summary) if event.summary else event.items
                case ev.ContextRewritten():
                    messages = event.items
                case UsageReported() if not is_a(event.call, ModelCalled):
                    raise _reference_error(event, f"model call {event.call}")
            if frame not in self.frames and frame not in opened:
                raise _reference_error(event, f"frame {frame!r}")
            for seq in messages:
                if not is_a(seq, MessageAdded):
                    raise _reference_error(event, f"message {seq}")
            opened.add(draft.frame)
            checked[number] = event

    def apply(self, records: Iterable[Record]) -> None:
        frames, remember = self.frames, self.records.append
        for record in records:
            seq, event = record.seq, record.event
            try:
                # Nearly all events are of these three types, which `match` would slow down.
                if type(event) is MessageAdded:
                    frame = frames[record.frame]
                    if not event.staged:
                        view, tokens = frame.view, event.tokens
                        frame.view = view = View(
                            Entry(seq, event, tokens), view, view.length + 1, view.tokens + tokens
                        )
                        frame.view_seqs.append(seq)
                        frame.views.append(view)
                        if frame.settling:
                            _settle(frame, event)
                elif type(event) is ModelCalled:
                    frame = frames[record.frame]
                    self._call(record, event, frame)
                elif type(event) is UsageReported:
                    frame = frames[record.frame]
                    self.calls[event.call].usage = event
                else:
                    frame = frames.get(record.frame) or self._new_frame(record)
                    self._apply_other(record, frame)
            except KeyError as missing:
                raise DamagedStore(
                    f"Event {seq} ({event.TYPE}) refers to {missing}, which is not in the session. "
                    "Run `evs verify`."
                ) from None
            frame.last_seq = seq
            remember(record)

    def _new_frame(self, record: Record) -> Frame:
        event = record.event
        if not isinstance(event, ev.FramePlanned | ev.FramePushed):
            raise KeyError(record.frame)
        parent = self.frames[event.parent]
        frame = Frame(record.frame, parent, parent.depth + 1, "planned", event.scope, parent.thread)
        frame.opened = record
        parent.children.append(frame)
        self.frames[frame.id] = frame
        return frame

    def _apply_other(self, record: Record, frame: Frame) -> None:
        seq = record.seq
        match record.event:
            case ev.OutputTruncated() as cut:
                self._shorten(record, frame, "truncation", cut.trigger, {cut.target: cut.tokens})
            case ev.MessagesMasked() as mask:
                sizes = dict(zip(mask.targets, mask.tokens, strict=False))
                self._shorten(record, frame, "mask", mask.trigger, sizes)
            case ev.ContextCompacted() as compacted:
                after = self._rearrange(frame.view, 0, compacted.items)
                self._reduce(record, "compaction", compacted.trigger, frame, frame.view, after)
                frame._set_view(seq, after)
                if compacted.summary:
                    frame.summary = self.record(compacted.summary)
                    frame.summaries.append((seq, frame.summary))
            case ev.ContextRewritten() as rewritten:
                frame._set_view(seq, self._rearrange(frame.view, rewritten.keep, rewritten.items))
                if rewritten.trigger == NEW_CONVERSATION:
                    frame.restarted, frame.summary = seq, None
                    frame.summaries.append((seq, None))
            case ev.Rewound() as rewound:
                self.rewinds.append(record)
                frame._set_view(seq, frame.view_at(rewound.to))
                frame._set_epoch(seq, frame.epoch_at(rewound.to) or frame.epoch)
                frame.settling = None
                if frame.restarted > rewound.to:
                    frame.restarted = 0
                if frame.summary and frame.summary.seq > rewound.to:
                    frame.summary = None
                frame.summaries.append((seq, frame.summary_at(rewound.to)))
            case ev.FramePushed() as pushed:
                self._push(record, pushed, frame)
            case ev.FrameResumed() as resumed:
                self._enter(seq, frame, resumed.call, resumed.parallel)
            case ev.FramePopped() as popped:
                self._leave(record, frame, popped.status)
                if frame.parent and not frame.is_mark:
                    view = frame.parent.view
                    self._reduce(record, "pop", popped.status, frame.parent, frame.view, view)
            case ev.FrameInvalidated():
                self._leave(record, frame, "invalidated")
            case ev.SummaryWritten():
                frame.summary = record
                frame.summaries.append((seq, record))
            case ev.EpochStarted():
                frame._set_epoch(seq, record)
            case ev.Pinned():
                self.pins[seq] = record
            case ev.Unpinned() as unpinned:
                self.pins.pop(unpinned.pin, None)
            case ev.SessionStarted() | ev.SessionDescribed():
                self.described.append(record)
            case ev.RecordKept() | ev.GapFound():
                self.gap_marks.append(record)

    def _call(self, record: Record, event: ModelCalled, frame: Frame) -> None:
        if event.saw is None:
            call = Call(record, event, frame, frame.view, frame.epoch, None)
        else:
            view, epoch = frame.view_at(event.saw), frame.epoch_at(event.saw)
            call = Call(record, event, frame, view, epoch, None)
        self.calls[record.seq] = call
        if event.purpose == "turn":
            turns = self.turns.setdefault(frame.thread, [])
            turns.append(call)
            call.number = len(turns)
            frame.settling = None

    def _push(self, record: Record, event: ev.FramePushed, frame: Frame) -> None:
        parent = self.frames[event.parent]
        frame.scope, frame.pushed = event.scope, record
        self._enter(record.seq, frame, event.call, event.parallel)
        if not event.own_system:
            frame._set_epoch(record.seq, parent.epoch)
        if event.scope == "inherit":
            frame._set_view(record.seq, parent.view)
        else:
            self._reduce(record, "push", event.scope, frame, parent.view, EMPTY)

    def _enter(self, seq: int, frame: Frame, call: str | None, parallel: bool) -> None:
        frame.status, frame.call, frame.closed = "active", call, None
        if frame.parent:
            frame.thread = frame.id if parallel else frame.parent.thread
        self._set_top(seq, frame.thread, frame)

    def _leave(self, record: Record, frame: Frame, status: Status) -> None:
        frame.status, frame.closed = status, record
        if self.tops.get(frame.thread) is frame and frame.id != frame.thread and frame.parent:
            self._set_top(record.seq, frame.thread, frame.parent)

    def _set_top(self, seq: int, thread: str, frame: Frame) -> None:
        self.tops[thread] = frame
        if thread == ROOT:
            self._top_seqs.append(seq)
            self._top_frames.append(frame)

    def _shorten(
        self, record: Record, frame: Frame, kind: ReductionKind, trigger: str, sizes: dict[int, int]
    ) -> None:
        shown = {s: Entry(s, self.entry(s).added, size, record) for s, size in sizes.items()}
        after = frame.view.replacing(shown)
        self.reductions.append(Reduction(record, kind, trigger, frame, frame.view, after))
        frame.settling = None
        frame._set_view(record.seq, after)

    def _rearrange(self, view: View, keep: int, items: tuple[int, ...]) -> View:
        """Return the first `keep` entries, then `items`. A masked message stays masked."""
        present = {entry.seq: entry for entry in view.entries(keep)}
        return view.first(keep).plus(present.get(seq) or self.entry(seq) for seq in items)

    def _reduce(
        self, record: Record, kind: ReductionKind, why: str, frame: Frame, before: View, after: View
    ) -> None:
        frame.settling = Reduction(record, kind, why, frame, before, after)
        self.reductions.append(frame.settling)


def _reference_error(event: object, what: str) -> EvsError:
    return EvsError(
        f"{type(event).__name__} refers to {what}, which is not in the session. "
        "Nothing was written."
    )


def _settle(frame: Frame, added: MessageAdded) -> None:
    reduction = frame.settling
    assert reduction is not None
    if added.kind in _SETTLING or added.ref == reduction.record.seq:
        reduction.after = frame.view
    else:
        frame.settling = None
