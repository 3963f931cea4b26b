"""`Session`: what an agent holds in place of a list of messages."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from evs.errors import EvsError, IllegalStep, MalformedMessage
from evs.eventstore.events import (
    Ending,
    FrameInvalidated,
    FramePlanned,
    FramePopped,
    FramePushed,
    FrameResumed,
    PinScope,
    Scope,
)
from evs.eventstore.log import Log
from evs.eventstore.messages import Origin, ToolCall
from evs.eventstore.records import Record
from evs.projections.context import Context, context_at, context_of_call
from evs.projections.events import Projection, StoredEvent, iter_events, match_types
from evs.projections.frame_info import FrameInfo, describe_frame
from evs.projections.render import render_call
from evs.projections.state import Frame
from evs.projections.tree import Node, build_tree
from evs.providers.formats import Repair, check_format
from evs.runtime import request
from evs.runtime.arguments import (
    FramePlan,
    check_choice,
    check_int,
    check_text,
    parse_goal,
    parse_outcome,
    parse_plan,
)
from evs.runtime.handle import FrameChange, Handle
from evs.runtime.pins import Pin
from evs.runtime.policies import CompactionReport
from evs.runtime.pool import SessionPool
from evs.runtime.tools import dispatch, recall

if TYPE_CHECKING:
    from evs.runtime.workspace.workspace import Workspace

P = TypeVar("P", bound=Projection)


class _LogOwner(Protocol):
    log: Log


class Session:
    """A handle on a session. It writes to the innermost open frame of its stack.

    Every step is stored whole or not at all. Steps take `expected_version`, which raises
    `StaleVersion` if the current frame has changed since `version` was read, and `key`, which
    makes a repeated step do nothing and give the first one's result.
    """

    __slots__ = ("__weakref__", "_handle", "_pool", "repairs", "store")

    def __init__(self, store: _LogOwner, pool: SessionPool, handle: Handle) -> None:
        self.store = store
        self.repairs: tuple[Repair, ...] = ()
        """What had to be mended to make this handle's last request valid."""
        self._pool, self._handle = pool, handle

    def __repr__(self) -> str:
        return f"<Session {self.id!r} from frame {self.frame_id}>"

    # Where it stands

    @property
    def id(self) -> str:
        return self._handle.shared.writer.stream.session

    @property
    def frame_id(self) -> str:
        """The frame that this handle was made for: `root`, or the one that was pushed."""
        return self._handle.anchor

    @property
    def current(self) -> FrameInfo:
        """The innermost open frame, or this handle's own once that is closed."""
        with self._handle.reading() as (history, frame):
            return describe_frame(history, frame)

    @property
    def version(self) -> int:
        """The `seq` of the current frame's last event."""
        with self._handle.reading() as (_, frame):
            return frame.last_seq

    @property
    def head(self) -> int:
        """The `seq` of the session's last event."""
        with self._handle.reading() as (history, _):
            return history.state.head

    def info(self, frame: str | None = None) -> FrameInfo:
        """The goal, status and outcome of any frame; by default, of this handle's own."""
        with self._handle.reading() as (history, _):
            return describe_frame(history, history.frame(frame or self.frame_id))

    def context(self, at: int | None = None, *, call: int | None = None) -> Context:
        """The active context now, just after event `at`, or as it went into a call."""
        if at is not None and call is not None:
            raise IllegalStep("Give `at` or `call`, not both.")
        if at is not None:
            at = check_int("at", at)
            with self._handle.shared.writer.reading(at or None) as history:
                return context_at(history, at, self._own_frame())
        with self._handle.reading() as (history, frame):
            if call is None:
                return context_at(history, frame=frame)
            return context_of_call(history, history.call(call, self._own_frame()))

    def replay(self, call: int, fmt: str | None = None) -> dict[str, Any]:
        """The body that was built for a call, counting from 1 or back from -1."""
        with self._handle.reading() as (history, _):
            found = history.call(call, self._own_frame())
            fmt = fmt or found.event.format or "anthropic"
            return render_call(history, found, check_format(fmt)).body

    def tree(self) -> Node:
        """This handle's frame, with all below it as `children`."""
        with self._handle.reading() as (history, _):
            return build_tree(history, self._own_frame())[0]

    def recall(self, frame: str | None = None, *, seq: int | None = None, page: int = 1) -> str:
        """A page of a frame's whole log, or of one message before any cut."""
        with self._handle.reading() as (history, _):
            return recall.recall(history, frame, seq, page)

    def events(self, after: int = 0, *, types: str | Iterable[str] = ()) -> Iterator[StoredEvent]:
        """Yield the session's events in order, from all frames, reading a page at a time.

        A fork's events begin with those that it shares with its parent.

        Args:
            after: Skip the events up to this `seq`. Pass the last one seen to get only new ones.
            types: Keep only these types, each named in full (`frame.popped`) or by one side
                of the dot (`frame`).

        Returns:
            An iterator that ends at the last event stored at the time of this call.

        Raises:
            NotFound: No event type has such a name, or the session was deleted.
        """
        log, stream = self.store.log, self._handle.shared.writer.stream
        wanted = match_types([types] if isinstance(types, str) else list(types))
        return iter_events(
            log, stream, check_int("after", after), log.writable_head(stream), wanted
        )

    def project(self, projection: P, after: int = 0, *, types: str | Iterable[str] = ()) -> P:
        """Pass each event to `projection.apply`, and return the projection.

        Args:
            projection: An object with a method `apply(event)`.
            after: As for `events`. Use it to bring an earlier projection up to date.
            types: As for `events`.

        Raises:
            IllegalStep: `projection` is a class, or has no `apply` method.
        """
        if isinstance(projection, type) or not hasattr(projection, "apply"):
            raise IllegalStep("`project` takes an instance with a method `apply(event)`.")
        for event in self.events(after, types=types):
            projection.apply(event)
        return projection

    # Talking to a model

    def append(
        self,
        message: Any,
        *,
        origin: Origin | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> int:
        """Add a provider's message or response, as a dict or an SDK object. Gives the version.

        Say `origin="harness"` for user-role text that is not the person's own words.
        """
        origin = origin and check_choice("origin", origin, Origin)
        return request.add_messages(self._handle, (message,), origin, expected_version, key)

    def extend(
        self,
        messages: Iterable[Any],
        *,
        origin: Origin | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> int:
        """Add messages as one atomic batch."""
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise MalformedMessage("`extend` takes a list of messages. For one, use `append`.")
        origin = origin and check_choice("origin", origin, Origin)
        return request.add_messages(self._handle, messages, origin, expected_version, key)

    def request(
        self,
        fmt: str,
        *,
        budget: int | None = None,
        system: str | Iterable[Any] | None = None,
        tools: Iterable[Any] | None = None,
        frame_tools: bool = False,
        cache: Literal["5m", "1h"] | None = "5m",
        **params: Any,
    ) -> dict[str, Any]:
        """A valid request body for `anthropic`, `openai` or `responses`.

        With a `budget` in tokens, the policies first bring the context within it. `system` and
        `tools` stay in force until they are given again, and `frame_tools` adds those of evs
        with their instructions. Other keywords, such as `model`, go into the body.
        """
        if system is None:
            system = params.pop("instructions", None)
        opening = request.EpochOptions(system, tools, frame_tools)
        made = request.build_request(
            self._handle, check_format(fmt), opening, budget, cache, params
        )
        self.repairs = made.repairs
        return made.body

    def open_calls(self) -> list[ToolCall]:
        """The tool calls of the model's last reply that still need a result."""
        return dispatch.find_pending_calls(self._handle)[1]

    def dispatch(self, functions: dispatch.Functions | None = None) -> int:
        """Answer the open calls, and give their number: 0 means that the model made none.

        A call to a name in `functions` runs that function with the call's arguments. An
        exception, like any wrong call, becomes an error result for the model to act on.
        """
        return dispatch.dispatch(self._handle, functions or {})

    def compact(
        self, *, budget: int | None = None, instructions: str = ""
    ) -> CompactionReport | None:
        """Summarise the older part of the current frame's context now."""
        handle = self._handle
        handle.check_writable()
        with handle.reading() as (history, _):
            frame = handle.current(history)
        with handle.announcing_compactions(frame.id):
            return handle.runner.compact(
                frame.id,
                budget=budget,
                instructions=instructions,
                render=handle.make_renderer(frame),
            )

    # Frames

    def push(
        self,
        title: str,
        criteria: str = "",
        *,
        scope: Scope = "outline",
        brief: str = "",
        parallel: bool = False,
        call: str | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> "Session":
        """Open a frame under the current one, and give a handle on it.

        This handle moves into the frame too, unless that is `parallel`. The frame's summary
        will be the result of the tool call with the id `call`.
        """
        goal, scope = parse_goal(title, criteria, brief), check_choice("scope", scope, Scope)
        step = self._handle.step
        return self._on(step(lambda s: s.push(goal, scope, call, parallel), expected_version, key))

    def pop(
        self,
        summary: str | None = None,
        status: Ending = "completed",
        *,
        results: str = "",
        artifacts: Iterable[str] = (),
        decisions: Iterable[str] = (),
        expected_version: int | None = None,
        key: str | None = None,
    ) -> FrameInfo:
        """Close the current frame, and append its summary to the parent's earlier context."""
        outcome = parse_outcome(summary, results, artifacts, decisions)
        status = check_choice("status", status, Ending)
        records = self._handle.pop(outcome, status, expected_version, key)
        popped = _of_step([record for record in records if type(record.event) is FramePopped])
        return self.info(popped.frame)

    @contextmanager
    def frame(self, title: str, criteria: str = "", **options: Any) -> Iterator["Session"]:
        """Push, and pop at the end of the block if it has not: as failed after an exception."""
        inside = self.push(title, criteria, **options)
        try:
            yield inside
        except BaseException as error:
            try:
                inside._handle.exit_frame(error)
            except EvsError as failure:
                error.add_note(f"evs could not pop frame {inside.frame_id}: {failure}")
            raise
        inside._handle.exit_frame(None)

    def plan(
        self,
        *frames: FramePlan | list[FramePlan],
        scope: Scope = "outline",
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Plan children of the current frame, and give their ids.

        Each is a title, a `(title, criteria)` pair, or a dict of the arguments of `push`.
        """
        given = [one for some in frames for one in (some if isinstance(some, list) else [some])]
        plans = [parse_plan(one, scope) for one in given]
        records = self._handle.step(lambda steps: steps.plan(plans), expected_version, key)
        return [record.frame for record in records if type(record.event) is FramePlanned]

    def start(
        self,
        frame: str,
        *,
        parallel: bool = False,
        call: str | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> "Session":
        """Push a planned child of the current frame."""
        frame, step = check_text("frame", frame, required=True), self._handle.step
        return self._on(step(lambda s: s.start(frame, call, parallel), expected_version, key))

    def resume(
        self,
        frame: str,
        note: str = "",
        *,
        parallel: bool = False,
        call: str | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> "Session":
        """Go back into a blocked child of the current frame, with the context that it had."""
        frame, note = check_text("frame", frame, required=True), check_text("note", note)
        step = self._handle.step
        return self._on(
            step(lambda s: s.resume(frame, note, call, parallel), expected_version, key)
        )

    def invalidate(
        self,
        frame: str,
        reason: str = "",
        *,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Give up a frame, with the planned and open frames below it. Gives their ids."""
        frame, reason = check_text("frame", frame, required=True), check_text("reason", reason)
        records = self._handle.step(
            lambda steps: steps.invalidate(frame, reason), expected_version, key
        )
        return [r.frame for r in reversed(records) if type(r.event) is FrameInvalidated]

    def listen(self, listener: Callable[[FrameChange], object]) -> None:
        """Call `listener` after each push, pop and compaction of this handle and its frames."""
        self._handle.listeners.append(listener)

    def track_files(self, workspace: "Workspace | None" = None) -> "Workspace":
        """Take a snapshot of the project's files at each push, pop and compaction from now on."""
        from evs.runtime.workspace.steps import capture_step
        from evs.runtime.workspace.workspace import Workspace

        shared = self._handle.shared
        workspace = workspace or Workspace(shared.project.folder)
        self.listen(partial(capture_step, shared.writer, workspace))
        return workspace

    # Pins

    def pin(self, text: str, scope: PinScope = "session", *, origin: Origin = "person") -> Pin:
        """Keep a text in the context verbatim: for a `frame`, the `session` or the `project`."""
        text, scope = (
            check_text("text", text, required=True),
            check_choice("scope", scope, PinScope),
        )
        return self._handle.pin(text, scope, check_choice("origin", origin, Origin))

    def unpin(self, pin: Pin | str) -> Pin:
        """Remove a pin, given as itself, by its id or by its text."""
        return self._handle.unpin(pin)

    def pins(self) -> list[Pin]:
        """The pins that hold in the current frame."""
        return self._handle.pins()

    # Time travel

    def fork(self, at: int | None = None, *, id: str | None = None) -> "Session":
        """Start a session that shares this one's events up to `at`, by default all of them."""
        at = self.head if at is None else check_int("at", at)
        return Session(self.store, self._pool, self._pool.fork(self._handle, at, id))

    def rewind(
        self, to: int, *, expected_version: int | None = None, key: str | None = None
    ) -> None:
        """Make the current frame's context what it was just after event `to`. Pins stay."""
        to, frame = check_int("to", to), self.current.id
        self._handle.step(lambda steps: steps.rewind(to), expected_version, key)
        self._handle.shared.unanswered.pop(frame, None)

    def _on(self, records: list[Record]) -> "Session":
        entered = [r for r in records if isinstance(r.event, FramePushed | FrameResumed)]
        return Session(self.store, self._pool, self._handle.at(_of_step(entered).frame))

    def _own_frame(self) -> Frame | None:
        """None for the root's handle, which stands for the whole main thread."""
        frame = self._handle.shared.writer.history.state.frames[self.frame_id]
        return frame if frame.parent else None


def _of_step(records: list[Record]) -> Record:
    if not records:
        raise IllegalStep("This key was used for a step of another kind. Give each step its own.")
    return records[0]
