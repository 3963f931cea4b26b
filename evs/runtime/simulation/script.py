"""A recorded session as what happened in it, without what the agent did to its own context."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

from evs._text import shorten
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Outcome
from evs.eventstore.events import ROOT
from evs.eventstore.messages import Message
from evs.eventstore.records import Record
from evs.projections.activity import Activity, fold_todos, parse_activity
from evs.projections.history import History
from evs.projections.sent import PROVIDER_TRIGGER
from evs.projections.state import Call, Frame, Reduction, State, epoch_tokens
from evs.projections.view import EMPTY, Entry, View

_TITLE_MAX_CHARS = 120


@dataclass(frozen=True, slots=True, eq=False)
class MessageAction:
    """A message as it first reached the model, so after any cut that its tool made."""

    entry: Entry
    message: Message
    time: int
    framing: bool = False
    """A frame's brief or report, which a replay with frames words for itself."""


@dataclass(frozen=True, slots=True)
class DropAction:
    """Messages that were taken back by a rewind or an edit."""

    seqs: frozenset[int]


@dataclass(frozen=True, slots=True)
class PushAction:
    goal: Goal
    scope: ev.Scope = "outline"
    imposed: bool = False
    """The log has no such frame, so none of its calls pushed or popped it."""


@dataclass(frozen=True, slots=True)
class PopAction:
    summary: str | None = None
    """None for an imposed frame."""
    summarised: bool = False
    """Whether a summariser wrote it."""


@dataclass(frozen=True, slots=True, eq=False)
class CallAction:
    call: Call
    opening: int
    """A checksum of the logged system text and tools."""
    output_tokens: int
    sent: int
    """When the request left. A log dates a call by its response, which can be minutes later."""
    summarised: tuple[Reduction, ...] = ()
    """The agent's own compactions and pops since the last turn for which a summary was written."""


Action = MessageAction | DropAction | PushAction | PopAction | CallAction


@dataclass
class ThreadScript:
    """The main thread, or a subagent's."""

    id: str
    actions: list[Action] = field(default_factory=list)
    preamble: list[MessageAction] = field(default_factory=list)
    """What the agent put before the first request. It counts as system text."""

    def __post_init__(self) -> None:
        self.live: set[int] = set()
        self.pins: set[int | None] = set()
        self.open: set[Frame] = set()
        self.summarised: list[Reduction] = []

    @property
    def calls(self) -> list[CallAction]:
        return [action for action in self.actions if type(action) is CallAction]

    def opening_tokens(self, called: CallAction) -> int:
        """The estimate for what the log holds of a call's system text and tools."""
        return epoch_tokens(called.call.epoch) + sum(said.entry.tokens for said in self.preamble)


def read_scripts(history: History) -> list[ThreadScript]:
    """Each thread that called a model."""
    return _ScriptReader(history).read_threads()


class _ScriptReader:
    """Compares each frame's context with what it was, wherever something other than talk comes."""

    def __init__(self, history: History) -> None:
        self._history, self._state = history, history.state
        self._threads: dict[str, ThreadScript] = {}
        self._read_upto: dict[Frame, View] = {}
        self._checksum = cache(lambda id: zlib.crc32(history.log.contents([id])[0]))
        self._replied: Counter[int] = Counter()
        self._metered = any(call.reported_tokens for call in self._state.calls.values())

    def read_threads(self) -> list[ThreadScript]:
        for _, _, point in sorted(self._list_points(), key=lambda point: point[:2]):
            if isinstance(point, Call):
                self._call(point)
            elif isinstance(point, Reduction):
                self._reduce(point)
            else:
                self._move(point, self._state.frames[point.frame])
        for frame in self._state.tops.values():
            if frame.status == "active":
                self._catch_up(frame, frame.view)
        for thread in self._threads.values():
            thread.preamble = [
                a for a in takewhile(_is_preamble, thread.actions) if type(a) is MessageAction
            ]
            del thread.actions[: len(thread.preamble)]
        return [thread for thread in self._threads.values() if thread.calls]

    def _list_points(self) -> list[tuple[int, int, Call | Reduction | Record]]:
        state = self._state
        points: list[tuple[int, int, Call | Reduction | Record]] = [
            (r.record.seq, 0, r)
            for r in state.reductions
            if r.kind in ("compaction", "mask", "pop")
        ]
        last_call: dict[str, int] = {}
        for record in state.records:
            match record.event:
                case ev.MessageAdded(role="assistant", staged=False, tokens=tokens):
                    self._replied[last_call.get(record.frame, 0)] += tokens
                case ev.ModelCalled(saw=saw):
                    last_call[record.frame] = record.seq
                    points.append((saw or record.seq - 1, record.seq, state.calls[record.seq]))
                case (
                    ev.FramePushed() | ev.FrameResumed() | ev.FramePopped() | ev.FrameInvalidated()
                ):
                    points.append((record.seq, 0, record))
        return points

    def _get_thread(self, frame: Frame) -> ThreadScript:
        if frame.thread not in self._threads:
            self._threads[frame.thread] = ThreadScript(frame.thread)
        return self._threads[frame.thread]

    def _reduce(self, reduction: Reduction) -> None:
        if reduction.kind != "pop":
            self._catch_up(reduction.frame, reduction.before)
            self._read_upto[reduction.frame] = reduction.after
        if has_written_summary(reduction):
            frame = self._state.frames[reduction.record.frame]
            self._get_thread(frame).summarised.append(reduction)

    def _call(self, call: Call) -> None:
        if self._metered and call.usage and not call.usage.prompt:
            return  # it failed before the provider read it
        if call.number:
            self._catch_up(call.frame, call.view)
        opening = self._checksum(call.epoch.content) if call.epoch and call.epoch.content else 0
        output = call.usage.output if call.usage else self._replied[call.record.seq]
        ready = (
            self._state.record(call.view.last.seq).time if call.number and call.view.length else 0
        )
        sent = min(ready or call.record.time, call.record.time)
        thread, summarised = self._get_thread(call.frame), list[Reduction]()
        if call.number:
            summarised, thread.summarised = thread.summarised, []
        thread.actions.append(CallAction(call, opening, output, sent, tuple(summarised)))

    def _move(self, record: Record, frame: Frame) -> None:
        thread, nested = self._get_thread(frame), frame.id != frame.thread
        if isinstance(record.event, ev.FramePushed | ev.FrameResumed):
            if nested and frame.parent and frame not in thread.open:
                self._catch_up(frame.parent, frame.parent.view_at(record.seq))
                self._read_upto[frame] = frame.view_at(record.seq)
                thread.open.add(frame)
                thread.actions.append(PushAction(self._history.goal(frame), frame.scope))
            return
        self._catch_up(frame, frame.view_at(record.seq))
        if frame in thread.open:
            thread.open.remove(frame)
            popped = type(record.event) is ev.FramePopped
            summary = self._history.body(record, Outcome).summary if popped else ""
            summarised = getattr(record.event, "summariser", None) is not None
            thread.actions.append(PopAction(summary, summarised))

    def _catch_up(self, frame: Frame, view: View) -> None:
        thread = self._get_thread(frame)
        left, entered = view.since(self._read_upto.get(frame, EMPTY))
        self._read_upto[frame] = view
        if gone := ({e.seq for e in left} - {e.seq for e in entered}) & thread.live:
            thread.live -= gone
            thread.actions.append(DropAction(frozenset(gone)))
        new = [entry for entry in entered if _is_new(entry, thread)]
        for entry, message in zip(new, self._history.messages(new), strict=True):
            thread.live.add(entry.seq)
            if entry.added.kind == "pin":
                thread.pins.add(entry.added.ref)
            time = self._state.record(entry.seq).time
            thread.actions.append(MessageAction(entry, message, time, self._is_framing(entry)))

    def _is_framing(self, entry: Entry) -> bool:
        if not entry.added.ref:
            return False
        cause = self._state.record(entry.added.ref)
        frame = self._state.frames[cause.frame]
        return frame.id != frame.thread and isinstance(cause.event, ev.FramePushed | ev.FramePopped)


def has_written_summary(reduction: Reduction) -> bool:
    """Whether it took a summariser. A window does not, nor a pop that brought its own words."""
    event = reduction.record.event
    if isinstance(event, ev.ContextCompacted):
        return reduction.trigger != PROVIDER_TRIGGER and (event.opaque or bool(event.summary))
    return isinstance(event, ev.FramePopped) and event.summariser is not None


def measure_summary(state: State, reduction: Reduction) -> int:
    """Return the estimated tokens of a reduction's summary, or 0 if the log does not show it."""
    event, seq = reduction.record.event, reduction.record.seq
    if isinstance(event, ev.ContextCompacted):
        return state.entry(event.summary).tokens if event.summary else 0
    report = state.record(seq + 1).event if seq < state.head else None
    return report.tokens if isinstance(report, ev.MessageAdded) and report.ref == seq else 0


def _is_new(entry: Entry, thread: ThreadScript) -> bool:
    """An outline, what is restored and a pin shown again only repeat what was said before."""
    added = entry.added
    repeats = added.kind in ("outline", "restored") and bool(thread.live)
    shown = added.kind == "pin" and added.ref in thread.pins
    return not (repeats or shown or entry.seq in thread.live)


def _is_preamble(action: Action) -> bool:
    if type(action) is not MessageAction:
        return False
    return action.entry.added.origin == "harness" and action.entry.added.kind != "brief"


def add_frames(thread: ThreadScript) -> list[Action]:
    """A thread that has frames keeps its own, and a subagent's is one frame already."""
    if thread.id != ROOT or any(type(action) is PushAction for action in thread.actions):
        return [a for a in thread.actions if not (type(a) is MessageAction and a.framing)]
    framer = _Framer()
    return [action for step in _split_steps(thread.actions) for action in framer.step(step)]


def remove_frames(thread: ThreadScript) -> list[Action]:
    return [action for action in thread.actions if not isinstance(action, PushAction | PopAction)]


def _split_steps(actions: list[Action]) -> Iterator[list[Action]]:
    """Each call, after all that came since the call before it."""
    step: list[Action] = []
    for action in actions:
        step.append(action)
        if type(action) is CallAction and action.call.number:
            yield step
            step = []


class _Framer:
    """Frames for a log that has none: one for each of the user's turns, one for each to-do item.

    It sees only what has happened so far, as an agent that pushed these frames would.
    """

    def __init__(self) -> None:
        self._in_turn = False
        self._todos = Activity(todos=())
        self._doing: str | None = None
        self._item_open = False

    def step(self, step: list[Action]) -> list[Action]:
        said = [
            (index, action) for index, action in enumerate(step) if type(action) is MessageAction
        ]
        work = [(i, s) for i, s in said if s.entry.added.role in ("assistant", "tool")]
        # A frame ends after the last reply and its results, so that no call is parted from them.
        cut = work[-1][0] + 1 if work else 0
        asked = [s for i, s in said if i >= cut and s.entry.added.origin == "person"]
        before, self._doing = self._doing, self._item_after([s for _, s in work])
        moves: list[Action] = []
        if self._item_open and (asked or self._doing != before):
            moves.append(PopAction())
            self._item_open = False
        if asked:
            moves += [*[PopAction()] * self._in_turn, _push(asked[-1].message.text)]
            self._in_turn = True
        elif self._doing and self._doing != before:
            moves.append(_push(self._doing))
            self._item_open = True
        return [*step[:cut], *moves, *step[cut:]]

    def _item_after(self, work: list[MessageAction]) -> str | None:
        """The first item that is in progress once these calls are made."""
        done = [parse_activity(call) for said in work for call in said.message.tool_calls]
        changes = [did for did in done if did.todos is not None or did.todo_change]
        if not changes:
            return self._doing
        todos = tuple(fold_todos([self._todos, *changes]))
        self._todos = Activity(todos=todos)
        return next((todo.text for todo in todos if todo.status == "in_progress"), None)


def _push(title: str) -> PushAction:
    return PushAction(Goal(shorten(title, _TITLE_MAX_CHARS)), imposed=True)
