"""A session in time: its calls with what happened between them, and what changed across them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, time, timedelta
from typing import Any

from evs.errors import NotFound
from evs.eventstore import events as ev
from evs.eventstore.events import ROOT
from evs.eventstore.records import Record
from evs.projections.context import ContextItem, load_items
from evs.projections.history import History
from evs.projections.reductions import EDIT_KINDS, Measured, list_reductions, measure_reductions
from evs.projections.state import Call, Frame, epoch_tokens
from evs.projections.view import EMPTY, View


@dataclass(frozen=True)
class TimelineMark:
    """Something that reshaped the context between two calls."""

    seq: int
    kind: str
    """A reduction's kind, or `resume`, `rewind` or `edit`."""
    detail: str
    """A frame's title, or a reduction's trigger."""
    tokens_before: int | None = None
    tokens_after: int | None = None
    reported: bool = False
    """Both sizes are reported. Otherwise both are estimates."""
    measured: Measured = "prompt"


@dataclass(frozen=True)
class TimelineStep:
    marks: list[TimelineMark]
    call: Call | None
    """The call that followed the marks. None for those after the last call."""


@dataclass(frozen=True)
class ContextPoint:
    """A context, by envelopes, and what to call it."""

    label: str
    seq: int
    view: View
    epoch: Record | None

    @property
    def tokens(self) -> int:
        return self.view.tokens + epoch_tokens(self.epoch)


@dataclass(frozen=True)
class ContextDiff:
    before: ContextPoint
    after: ContextPoint
    left: list[ContextItem]
    entered: list[ContextItem]
    marks: list[TimelineMark]

    def to_json(self) -> dict[str, Any]:
        ends = {"from": self.before, "to": self.after}
        return {
            **{
                name: {"label": p.label, "seq": p.seq, "tokens": p.tokens}
                for name, p in ends.items()
            },
            "left": [item.to_json() for item in self.left],
            "entered": [item.to_json() for item in self.entered],
            "marks": [asdict(mark) for mark in self.marks],
        }


START = ContextPoint("the start", 0, EMPTY, None)


def point_of_call(call: Call) -> ContextPoint:
    return ContextPoint(f"call {call.number}", call.record.seq, call.view, call.epoch)


def point_at(history: History, seq: int | None, frame: Frame | None = None) -> ContextPoint:
    label = "now" if seq is None else f"event {seq}"
    seq = history.state.head if seq is None else history.record(seq).seq
    frame = frame or history.state.current_at(seq)
    return ContextPoint(label, seq, frame.view_at(seq), frame.epoch_at(seq))


def call_before(history: History, seq: int, frame: Frame | None = None) -> ContextPoint:
    """The last call before an event, or the start if there is none."""
    earlier = [call for call in history.turns(frame) if call.record.seq < seq]
    return point_of_call(earlier[-1]) if earlier else START


def find_seq(history: History, point: str, frame: Frame | None = None) -> int:
    """Return the event at a point of the main thread, or of a frame.

    Args:
        point: An event's number, or a local time, which names the last event up to it. A time
            with no date, such as 14:05, is the session's last such time.

    Raises:
        ValueError: `point` is neither a number nor a time.
        NotFound: There is no such event, or none that early.
    """
    if point.isdecimal():
        return history.record(int(point)).seq
    try:
        until = round(_parse_time(history, point).timestamp() * 1e6)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{point!r} is neither an event's number nor a time such as 14:05 or 2026-01-31T14:05."
        ) from None
    frames = history.state.frames
    for record in reversed(history.state.records):
        here = record.frame == frame.id if frame else frames[record.frame].thread == ROOT
        if here and 0 < record.time <= until:
            return record.seq
    raise NotFound(f"Session {history.session} has no event that early. `evs log` shows the times.")


def _parse_time(history: History, text: str) -> datetime:
    if ":" not in text[:3]:
        return datetime.fromisoformat(text)
    times = [record.time / 1e6 for record in history.state.records if record.time] or [0]
    end = datetime.fromtimestamp(max(times))
    moment = datetime.combine(end, time.fromisoformat(text.zfill(5)))
    if moment.timestamp() > max(times) and moment.timestamp() - 86_400 >= min(times):
        return moment - timedelta(days=1)
    return moment


def diff_contexts(
    history: History, before: ContextPoint, after: ContextPoint, frame: Frame | None = None
) -> ContextDiff:
    left, entered = after.view.since(before.view)
    marks = list(
        _iter_marks(history, frame, min(before.seq, after.seq), max(before.seq, after.seq))
    )
    return ContextDiff(
        before, after, load_items(history, left), load_items(history, entered), marks
    )


def build_timeline(history: History, frame: Frame | None = None) -> list[TimelineStep]:
    """The calls of the main thread, or of a frame, each with the marks before it."""
    waiting = list(_iter_marks(history, frame, 0, history.state.head))[::-1]
    steps = []
    for call in history.turns(frame):
        marks = []
        while waiting and waiting[-1].seq < call.record.seq:
            marks.append(waiting.pop())
        steps.append(TimelineStep(marks, call))
    return [*steps, TimelineStep(waiting[::-1], None)] if waiting else steps


def _iter_marks(
    history: History, only: Frame | None, after: int, upto: int
) -> Iterator[TimelineMark]:
    state = history.state
    reductions = {reduction.record.seq: reduction for reduction in list_reductions(state)}
    sizes = measure_reductions(state)

    def is_shown(frame: Frame | None) -> bool:
        return frame is not None and (frame is only if only else frame.thread == ROOT)

    for record in state.records[after:upto]:
        seq, event, frame = record.seq, record.event, state.frames[record.frame]
        if isinstance(event, ev.FramePushed | ev.FramePopped | ev.FrameResumed):
            if is_shown(frame) or is_shown(frame.parent):
                kind = {ev.FramePushed: "push", ev.FramePopped: "pop"}.get(type(event), "resume")
                yield TimelineMark(seq, kind, history.goal(frame).title)
        elif not is_shown(frame):
            continue
        elif reduction := reductions.get(seq):
            size = sizes[seq]
            figures = size.known_before, size.after, size.reported, size.measured
            yield TimelineMark(seq, reduction.kind, reduction.trigger, *figures)
        elif isinstance(event, ev.Rewound | ev.ContextRewritten):
            old, new = (point_at(history, at, frame) for at in (seq - 1, seq))
            # A new order alone is not worth a mark.
            if isinstance(event, ev.Rewound) or new.view.since(old.view)[0]:
                detail = f"to event {event.to}" if isinstance(event, ev.Rewound) else event.trigger
                yield TimelineMark(seq, EDIT_KINDS[type(event)], detail, old.tokens, new.tokens)
