"""The steps on the call stack. Each checks that it is legal, then adds its events to one batch."""

from collections.abc import Callable, Iterable

from msgspec import structs

from evs.errors import FrameClosed, IllegalStep, LimitExceeded, ResultOwed
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Outcome, Remark
from evs.eventstore.events import Ending, Kind, Scope
from evs.eventstore.limits import FRAME_MAX_DEPTH
from evs.eventstore.messages import Message, Origin, ToolCall
from evs.eventstore.records import Draft, draft_message
from evs.projections.activity import parse_activity
from evs.projections.frame_index import FrameIndex
from evs.projections.history import History
from evs.projections.reach import Reach
from evs.projections.state import Frame
from evs.runtime.frames import outline
from evs.runtime.markup import nest_tags, quote_tag
from evs.runtime.pins import PinChanges, ProjectPins
from evs.runtime.writer import Batch

FILES_READ_MAX = 100


class Steps:
    """The steps that can be taken in `frame`, which is the innermost open frame of its thread."""

    def __init__(
        self,
        batch: Batch,
        index: FrameIndex,
        frame: Frame,
        project: ProjectPins,
        outline_tokens: int,
        find_reach: Callable[[History, Frame], Reach],
    ) -> None:
        self.batch, self.history, self.index, self.frame = batch, batch.history, index, frame
        self.pins = PinChanges(batch, index)
        self._project = project
        self._outline_tokens, self._find_reach = outline_tokens, find_reach
        self._new_frames = 0

    def plan(self, plans: Iterable[tuple[Goal, Scope]]) -> list[str]:
        ids = []
        for goal, scope in plans:
            ids.append(self._new_id())
            self.batch.add(Draft(ev.FramePlanned(self.frame.id, scope), goal, ids[-1]))
        return ids

    def push(
        self,
        goal: Goal,
        scope: Scope,
        call: str | None,
        parallel: bool,
        planned: str = "",
        *,
        call_logged: bool = True,
    ) -> None:
        """An agent may run a `call` while its reply is streaming, and so is not logged yet."""
        parent, child = self.frame, planned or self._new_id()
        self._check_call(call if call_logged else None)
        seq = self.batch.add(Draft(ev.FramePushed(parent.id, scope, call, parallel), goal, child))
        shown: frozenset[int] = frozenset()
        if scope == "inherit":
            shown = self.index.scan_view(parent).pins
            for other in list_open_calls(self.history, self.index, parent):
                own = other.id == call
                text = f"You are now in frame {child}: {goal.title}" if own else _ELSEWHERE
                self._add_message(
                    child, quote_tag("note", text), "tool_result", seq, answering=other
                )
        self.show_pins(shown, to=child)
        if scope == "outline":
            reach = self._find_reach(self.history, parent)
            text = outline.render_outline(
                self.history, self.index, parent, child, self._outline_tokens, reach
            )
            self._add_message(child, text, "outline", seq)
        self._add_message(child, outline.render_brief(child, goal), "brief", seq)

    def start(self, name: str, call: str | None, parallel: bool) -> None:
        frame = self._child(name, "planned", "started")
        self.push(self.history.goal(frame), frame.scope, call, parallel, planned=frame.id)

    def resume(self, name: str, note: str, call: str | None, parallel: bool) -> None:
        frame = self._child(name, "blocked", "resumed")
        self._check_call(call)
        seq = self.batch.add(Draft(ev.FrameResumed(call, parallel), Remark(note), frame.id))
        parts = ["This frame was blocked. Go on with it now.", note and quote_tag("note", note)]
        self._add_message(frame.id, nest_tags("resumed", *parts, frame=frame.id), "reminder", seq)
        self.pins.show(frame)

    def pop(self, outcome: Outcome, status: Ending, summariser: str | None = None) -> None:
        frame = self.frame
        parent = check_poppable(self.index, frame)
        outcome = add_touched_files(self.history, self.index, frame, outcome)
        seq = self.batch.add(Draft(ev.FramePopped(status, summariser), outcome, frame.id))
        self._report(frame, parent, status, outcome, seq)

    def invalidate(self, name: str, reason: str) -> None:
        """Close a frame for good, with all below it that is planned or still open."""
        frame = self.history.frame(name)
        if frame.parent is None or frame.status == "invalidated":
            what = "is invalidated already" if frame.parent else "cannot be invalidated"
            raise IllegalStep(f"Frame {frame.id} {what}.")
        # The deepest go first, so that each thread unwinds one frame at a time.
        for below in reversed(list(frame.walk())[1:]):
            if below.status in ("planned", "active"):
                cause = Remark(f"Frame {frame.id} above it was invalidated.")
                self.batch.add(Draft(ev.FrameInvalidated(), cause, below.id))
        seq = self.batch.add(Draft(ev.FrameInvalidated(), Remark(reason), frame.id))
        if frame.parent.status == "active":
            self._report(frame, frame.parent, "invalidated", Outcome(reason), seq)

    def rewind(self, to: int) -> None:
        frame = self.frame
        check_nothing_owed(self.index, frame)
        if to:
            self.history.record(to)
        if frame.pushed is not None:
            if to < frame.pushed.seq:
                raise IllegalStep(
                    f"Frame {frame.id} began at event {frame.pushed.seq}, after event {to}. "
                    "Pop it first, or fork the session."
                )
            to = max(to, _find_opening_end(self.history, frame.pushed.seq))
        self.batch.add(Draft(ev.Rewound(to), None, frame.id))
        self.pins.show(frame, self.index.scan_view(frame, frame.view_at(to)).pins)

    def show_pins(self, shown: frozenset[int] | None = None, to: str = "") -> None:
        self.pins.follow(self.frame, self._project)
        self.pins.show(self.frame, shown, to)

    def answer(self, call: ToolCall, text: str, *, error: bool = False) -> None:
        message = Message.result(call.id, text, is_error=error)
        self.batch.add(draft_message(message, self.frame.id, tool=call.name))

    def _report(self, frame: Frame, parent: Frame, status: str, outcome: Outcome, seq: int) -> None:
        text = outline.render_report(frame.id, self.history.goal(frame).title, status, outcome)
        owed = frame.call if frame.status == "active" else None
        calls = list_open_calls(self.history, self.index, parent) if owed else []
        call = next((call for call in calls if call.id == owed), None)
        self._add_message(parent.id, text, "summary", seq, answering=call)
        self.pins.show(parent)

    def _add_message(
        self, frame: str, text: str, kind: Kind, cause: int, answering: ToolCall | None = None
    ) -> None:
        origin: Origin = "summary" if kind in ("summary", "outline") else "harness"
        message = Message.result(answering.id, text) if answering else Message.of("user", text)
        tool = answering.name if answering else None
        draft = draft_message(message, frame, origin=origin, kind=kind, tool=tool, ref=cause)
        self.batch.add(draft)

    def _new_id(self) -> str:
        if self.frame.depth >= FRAME_MAX_DEPTH:
            raise LimitExceeded(f"Frames nest at most {FRAME_MAX_DEPTH:,} deep. Pop some first.")
        frames = self.history.state.frames
        while (name := f"f{len(frames) + self._new_frames}") in frames:
            self._new_frames += 1
        self._new_frames += 1
        return name

    def _child(self, name: str, status: str, verb: str) -> Frame:
        frame = self.history.frame(name)
        if frame.status != status or frame.parent is None:
            raise IllegalStep(
                f"Frame {frame.id} is {frame.status}, and only a {status} frame can be {verb}."
            )
        if frame.parent.status not in ("active", "blocked", "planned"):
            raise IllegalStep(
                f"Frame {frame.id} cannot be {verb}: its parent, {frame.parent.id}, is "
                f"{frame.parent.status}. Push a new frame for the work."
            )
        if frame.parent is not self.frame:
            raise IllegalStep(
                f"Frame {frame.id} can be {verb} only from its parent, {frame.parent.id}, "
                f"and the current frame is {self.frame.id}."
            )
        return frame

    def _check_call(self, call: str | None) -> None:
        if call is None:
            return
        if call not in dict(self.index.scan_view(self.frame).calls):
            raise IllegalStep(f"Frame {self.frame.id} has no unanswered tool call {call!r}.")
        check_nothing_owed(self.index, self.frame, call)


_ELSEWHERE = "This call is handled in the parent frame."


def find_top_frame(history: History, frame_id: str) -> Frame:
    """The innermost open frame of the stack that `frame_id` is on."""
    state = history.state
    frame = state.frames[frame_id]
    if frame.status != "active":
        advice = {"planned": "Start it first", "blocked": "Resume it first"}
        raise FrameClosed(
            f"Frame {frame.id} is {frame.status}. "
            f"{advice.get(frame.status, 'Go on in its parent, or fork the session')}."
        )
    return state.tops[frame.thread]


def list_open_calls(history: History, index: FrameIndex, frame: Frame) -> list[ToolCall]:
    """The tool calls of the frame's last reply that have no result, in order."""
    waiting = index.scan_view(frame).calls
    seqs = list(dict.fromkeys(seq for _, seq in waiting))
    made = {
        (call.id, seq): call
        for seq, message in zip(seqs, history.originals(seqs), strict=True)
        for call in message.tool_calls
    }
    return [made[key] for key in waiting if key in made]


def find_owed_calls(index: FrameIndex, frame: Frame) -> dict[str, Frame]:
    """The frame's unanswered calls that an open child will answer, each with that child."""
    owing = {child.call: child for child in index.get(frame).running.values() if child.call}
    calls = index.scan_view(frame).calls if owing else ()
    return {call: owing[call] for call, _ in calls if call in owing}


def check_nothing_owed(index: FrameIndex, frame: Frame, only: str | None = None) -> None:
    for call, child in find_owed_calls(index, frame).items():
        if only in (None, call):
            raise ResultOwed(
                f"Call {call} of frame {frame.id} waits for the summary of frame {child.id}. "
                f"Pop or invalidate {child.id} first."
            )


def check_poppable(index: FrameIndex, frame: Frame) -> Frame:
    """The parent that a pop would return to."""
    if frame.parent is None:
        raise IllegalStep("The root frame cannot be popped, and no other frame is open.")
    if child := next(iter(index.get(frame).running), None):
        raise IllegalStep(
            f"Frame {child} is still running under {frame.id}. Pop or invalidate it first."
        )
    return frame.parent


def _find_opening_end(history: History, push: int) -> int:
    """The last event of a push's batch. A frame is never without its brief."""
    records, frame = history.state.records, history.record(push).frame
    for seq in range(push + 1, len(records) + 1):
        event = records[seq - 1].event
        if isinstance(event, ev.Pinned | ev.Unpinned):
            continue
        if not isinstance(event, ev.MessageAdded) or records[seq - 1].frame != frame:
            break
        if event.kind == "brief":
            return seq
    return push


def add_touched_files(
    history: History, index: FrameIndex, frame: Frame, outcome: Outcome
) -> Outcome:
    """The outcome with the files that the frame's calls, and its children, have touched."""
    notes = index.get(frame)
    messages = history.originals(notes.tool_calls)
    calls = [
        c for message in messages for c in message.tool_calls if c.id not in notes.failed_calls
    ]
    done = [parse_activity(call) for call in calls]
    below = [found for child in frame.children if (found := history.outcome(child))]
    edited = [path for one in done for path in one.edits]
    edited += [path for one in below for path in one.artifacts]
    artifacts = dict.fromkeys([*outcome.artifacts, *edited])
    read = [path for one in done for path in one.reads]
    read += [path for one in below for path in one.files_read]
    only_read = [path for path in dict.fromkeys(read) if path not in artifacts]
    return structs.replace(
        outcome, artifacts=tuple(artifacts), files_read=tuple(only_read[:FILES_READ_MAX])
    )
