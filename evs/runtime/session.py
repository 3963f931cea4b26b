"""`Session`, which an agent holds in place of a list of messages, and the `Store` of them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from evs.errors import EvsError, IllegalStep, MalformedMessage
from evs.eventstore.events import (
    ROOT,
    Ending,
    FrameInvalidated,
    FramePlanned,
    FramePopped,
    FramePushed,
    FrameResumed,
    PinScope,
    Scope,
)
from evs.eventstore.location import Location
from evs.eventstore.log import Log
from evs.eventstore.messages import Origin, ToolCall
from evs.eventstore.records import Record
from evs.projections.context import Context, context_at, context_of_call, mark_gaps
from evs.projections.events import Projection, StoredEvent, iter_events, match_types
from evs.projections.render import render_call
from evs.projections.state import Frame
from evs.projections.tags import find_tags
from evs.projections.tree import FrameInfo, Node, describe_frame
from evs.providers.formats import Repair, check_format
from evs.runtime import request
from evs.runtime.arguments import (
    PlanEntry,
    check_choice,
    check_int,
    check_text,
    parse_goal,
    parse_outcome,
    parse_plan,
)
from evs.runtime.frames.outline import OUTLINE_MIN_TOKENS, OUTLINE_TOKENS
from evs.runtime.frames.steps import Steps
from evs.runtime.handle import Change, Handle, SessionPool
from evs.runtime.pins import Pin
from evs.runtime.policies import CompactionReport, Policies
from evs.runtime.tags import TagChanges, parse_tags, tag_session
from evs.runtime.tools import dispatch, recall

if TYPE_CHECKING:
    from evs.runtime.workspace.workspace import Workspace

P = TypeVar("P", bound=Projection)


class Session:
    """A handle on a session. It writes to the innermost open frame of its stack.

    Every write is stored whole or not at all. Many take `expected_version`, and raise
    `StaleVersion` if the current frame has changed since that `version` was read; and `key`,
    which makes a repeated write do nothing and return the first one's result. Any write may raise
    `FrameClosed`, `ReadOnlySession` or `StoreError`, and `IllegalStep` for a wrong argument.
    """

    __slots__ = ("__weakref__", "_handle", "repairs", "store")

    def __init__(self, store: "Store", handle: Handle) -> None:
        self.store = store
        self.repairs: tuple[Repair, ...] = ()
        """What was repaired to make this handle's last request valid."""
        self._handle = handle

    def __repr__(self) -> str:
        return f"<Session {self.id!r} from frame {self.frame_id}>"

    # Reading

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
        """Return a frame's goal, status and outcome.

        Args:
            frame: Its id. The default is this handle's own.

        Raises:
            NotFound: There is no such frame.
        """
        with self._handle.reading() as (history, _):
            return describe_frame(history, history.frame(frame or self.frame_id))

    def context(self, at: int | None = None, *, call: int | None = None) -> Context:
        """Return the active context, by default as it is now.

        Args:
            at: As it was just after the event with this `seq`.
            call: As it went into this model call, counting from 1 or back from -1.

        Raises:
            NotFound: There is no such event or call.
        """
        if at is not None and call is not None:
            raise IllegalStep("Give `at` or `call`, not both.")
        if at is not None:
            at = check_int("at", at)
            with self._handle.shared.writer.reading(at or None) as history:
                return mark_gaps(history, context_at(history, at, self._own_frame()))
        with self._handle.reading() as (history, frame):
            if call is None:
                return mark_gaps(history, context_at(history, frame=frame))
            made = history.call(call, self._own_frame())
            return mark_gaps(history, context_of_call(history, made), made)

    def replay(self, call: int, fmt: str | None = None) -> dict[str, Any]:
        """Return the request body that was built for a model call.

        Args:
            call: Its number, counting from 1 or back from -1.
            fmt: A wire format to convert it to. The default is the call's own.

        Raises:
            NotFound: There is no such call.
        """
        with self._handle.reading() as (history, _):
            found = history.call(call, self._own_frame())
            fmt = fmt or found.event.format or "anthropic"
            return render_call(history, found, check_format(fmt)).body

    def tree(self) -> Node:
        """Return this handle's frame, with all below it as `children`."""
        from evs.runtime.workspace.steps import build_tree_with_files

        with self._handle.reading() as (history, _):
            return build_tree_with_files(history, self._own_frame())[0]

    def recall(self, frame: str | None = None, *, seq: int | None = None, page: int = 1) -> str:
        """Return a page of text that may have left the context. Give `frame` or `seq`.

        Args:
            frame: A frame's id, for its whole log.
            seq: A message's number, for that message before any cut.
            page: Which page, from 1.

        Raises:
            NotFound: There is no such frame, message or page.
        """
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
        """Add a message, and return the frame's new version.

        Args:
            message: A provider's message or response, as a dict or an SDK object.
            origin: Say `harness` for text under the user role that the user did not write.

        Raises:
            MalformedMessage: It is in no provider's form.
            ResultOwed: A tool call still waits for an open frame's summary.
        """
        return self.extend([message], origin=origin, expected_version=expected_version, key=key)

    def extend(
        self,
        messages: Iterable[Any],
        *,
        origin: Origin | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> int:
        """Add messages as one atomic batch, and return the frame's new version.

        Args:
            messages: Each as for `append`, whose errors this raises too.
            origin: As for `append`.
        """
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
        """Return a valid request body for the current frame's context.

        Args:
            fmt: `anthropic`, `openai` or `responses`.
            budget: Tokens for the prompt and the answer. The policies first reduce the context.
            system: The system text. It stays in force until it is given again.
            tools: Definitions in any provider's form. They stay in force too.
            frame_tools: Add evs's own tools and their instructions.
            cache: How long Anthropic's cache breakpoints last, or None for none.
            **params: Copied into the body unchecked, such as `model` and `max_tokens`.

        Raises:
            BudgetTooSmall: The context cannot be brought within the budget.
            NoValidRequest: The provider would accept no request for this context.
            ResultOwed: A tool call still waits for an open frame's summary.
            UnknownFormat: `fmt` is none of the three.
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
        """Return the tool calls of the model's last reply that still need a result."""
        return dispatch.find_pending_calls(self._handle)[1]

    def dispatch(self, functions: dispatch.Functions | None = None) -> int:
        """Answer the open tool calls, and return their number: 0 if the model made none.

        Args:
            functions: Your tools by name, each called with the model's arguments. An exception,
                like any wrong call, becomes an error result for the model to act on.

        Raises:
            IllegalStep: One of the functions is async.
        """
        return dispatch.dispatch(self._handle, functions or {})

    def compact(
        self, *, budget: int | None = None, instructions: str = ""
    ) -> CompactionReport | None:
        """Summarise the older part of the context now. Return None if that would not shrink it.

        Args:
            budget: The tokens to stay within. The default is the policies' budget, if any.
            instructions: Added to the summariser's prompt.

        Raises:
            BudgetTooSmall: The system text, tools and pins leave too little room.
        """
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
        """Open a frame under the current one, and return a handle on it.

        Args:
            title: The subtask, in a few words.
            criteria: How to tell that it is done.
            scope: What its context starts with: an `outline` of the work, the parent's whole
                context (`inherit`), or the brief alone (`isolated`).
            brief: What the frame must know.
            parallel: Leave this handle where it is. Otherwise it moves into the frame too.
            call: The id of an open tool call, whose result the frame's summary will be.

        Raises:
            LimitExceeded: The frames would nest too deeply.
        """
        goal, scope = parse_goal(title, criteria, brief), check_choice("scope", scope, Scope)
        return self._enter(lambda s: s.push(goal, scope, call, parallel), expected_version, key)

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
        """Close the current frame, and append its summary to the parent's earlier context.

        Args:
            summary: What was done and found. Without one, the policies' summariser writes it.
            status: `completed`, `failed`, or `blocked`, which can be resumed.
            results: Exact output that the parent needs.
            artifacts: What was made. Edited files are added for you.
            decisions: Choices that later work must respect.

        Raises:
            IllegalStep: The frame is the root, or a parallel child is still running.
        """
        outcome = parse_outcome(summary, results, artifacts, decisions)
        status = check_choice("status", status, Ending)
        records = self._handle.pop(outcome, status, expected_version, key)
        popped = _first_of_step([record for record in records if type(record.event) is FramePopped])
        return self.info(popped.frame)

    @contextmanager
    def frame(self, title: str, criteria: str = "", **options: Any) -> Iterator["Session"]:
        """Push, and pop at the end of the block if it has not: as failed after an exception.

        Args:
            title: As for `push`.
            criteria: As for `push`.
            **options: The other arguments of `push`.
        """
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
        *frames: PlanEntry | list[PlanEntry],
        scope: Scope = "outline",
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Plan children of the current frame, and return their ids.

        Args:
            *frames: Each a title, a `(title, criteria)` pair, or a dict of `push`'s arguments.
            scope: For those that name none.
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
        """Push a planned child of the current frame, and return a handle on it.

        Args:
            frame: Its id.
            parallel: As for `push`.
            call: As for `push`.

        Raises:
            IllegalStep: It is not planned, or not a child of the current frame.
        """
        frame = check_text("frame", frame, required=True)
        return self._enter(lambda s: s.start(frame, call, parallel), expected_version, key)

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
        """Go back into a blocked child, with the context that it had. Return a handle on it.

        Args:
            frame: Its id.
            note: What has changed since it was blocked.
            parallel: As for `push`.
            call: As for `push`.

        Raises:
            IllegalStep: It is not blocked, or not a child of the current frame.
        """
        frame, note = check_text("frame", frame, required=True), check_text("note", note)
        return self._enter(lambda s: s.resume(frame, note, call, parallel), expected_version, key)

    def invalidate(
        self,
        frame: str,
        reason: str = "",
        *,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Give up a frame, with the planned and open frames below it. Return their ids.

        Args:
            frame: Its id.
            reason: Shown to its parent.

        Raises:
            IllegalStep: It is the root, or is invalidated already.
        """
        frame, reason = check_text("frame", frame, required=True), check_text("reason", reason)
        records = self._handle.step(
            lambda steps: steps.invalidate(frame, reason), expected_version, key
        )
        return [r.frame for r in reversed(records) if type(r.event) is FrameInvalidated]

    def listen(self, listener: Callable[[Change], object]) -> None:
        """Watch each push, pop and compaction of this handle and its frames.

        Args:
            listener: Called once the step is stored. Its exceptions are logged, not raised.
        """
        self._handle.listeners.append(listener)

    def track_files(self, workspace: "Workspace | None" = None) -> "Workspace":
        """Take a snapshot of the files at each push, pop and compaction from now on.

        Args:
            workspace: The files to track. The default is the session's folder.
        """
        from evs.runtime.workspace.steps import capture_step
        from evs.runtime.workspace.workspace import Workspace

        shared = self._handle.shared
        workspace = workspace or Workspace(shared.project.folder)
        self.listen(partial(capture_step, shared.writer, workspace))
        return workspace

    # Pins

    def pin(self, text: str, scope: PinScope = "session", *, origin: Origin = "person") -> Pin:
        """Keep a text in the context word for word.

        Args:
            text: The rule or the fact.
            scope: Where it holds: the current `frame` and below, the `session` or the `project`.
            origin: Whose words they are. The default is the user's.
        """
        text = check_text("text", text, required=True)
        scope = check_choice("scope", scope, PinScope)
        return self._handle.pin(text, scope, check_choice("origin", origin, Origin))

    def unpin(self, pin: Pin | str) -> Pin:
        """Remove a pin, and return it.

        Args:
            pin: The pin itself, its id or its exact text.

        Raises:
            NotFound: No such pin holds here.
        """
        return self._handle.unpin(pin)

    def pins(self) -> list[Pin]:
        """Return the pins that hold in the current frame."""
        return self._handle.pins()

    # Tags

    def tag(self, tags: TagChanges | None = None, /, **more: str | int | None) -> None:
        """Label the session with your own keys and values. No model sees them.

        Args:
            tags: Values by key. None removes a tag, and those not named stay.
            **more: Further tags, as in `session.tag(user="ada")`.

        Raises:
            LimitExceeded: A key is over 100 characters, or a value over 1,000.
        """
        changes = parse_tags({} if tags is None else tags) | parse_tags(more)
        tag_session(self._handle.shared.writer, changes)

    def tags(self) -> dict[str, str]:
        """Return the session's tags."""
        with self._handle.reading() as (history, _):
            return find_tags(history)

    # Time travel

    def fork(self, at: int | None = None, *, id: str | None = None) -> "Session":
        """Start a session that shares this one's events.

        Args:
            at: The `seq` of the last event to share. The default is the latest.
            id: The new session's id. The default is this one's, with `-fork` and a number.

        Raises:
            IllegalStep: The id is taken.
        """
        at = self.head if at is None else check_int("at", at)
        fork = Session(self.store, self.store._pool.fork(self._handle, at, id))
        if not self._handle.writable:  # then its tags are not among the shared events
            fork.tag(self.tags())
        return fork

    def rewind(
        self, to: int, *, expected_version: int | None = None, key: str | None = None
    ) -> None:
        """Take the current frame's context back to what it was. Pins and the log stay.

        Args:
            to: The `seq` of the last event that still counts.

        Raises:
            IllegalStep: The frame began after that event.
            NotFound: There is no such event.
        """
        to, frame = check_int("to", to), self.current.id
        self._handle.step(lambda steps: steps.rewind(to), expected_version, key)
        self._handle.shared.unanswered.pop(frame, None)

    def _enter(self, take: Callable[[Steps], None], seen: int | None, key: str | None) -> "Session":
        records = self._handle.step(take, seen, key)
        entered = [r for r in records if isinstance(r.event, FramePushed | FrameResumed)]
        return Session(self.store, self._handle.at(_first_of_step(entered).frame))

    def _own_frame(self) -> Frame | None:
        """None for the root's handle, which stands for the whole main thread."""
        frame = self._handle.shared.writer.history.state.frames[self.frame_id]
        return frame if frame.parent else None


def _first_of_step(records: list[Record]) -> Record:
    if not records:
        raise IllegalStep("This key was used for a step of another kind. Give each step its own.")
    return records[0]


class Store:
    """The sessions in one database. A store may be shared between threads."""

    def __init__(self, location: Location | Log = None) -> None:
        """Open a store, as `evs.open` does.

        Args:
            location: A path or a URL, or an open `Log`, which stays the caller's to close.
        """
        self._owns_log = not isinstance(location, Log)
        self.log = location if isinstance(location, Log) else Log(location)
        self._pool = SessionPool(self.log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.log.database.name}>"

    def close(self) -> None:
        """Wait for the policies' background work, then close the database."""
        self._pool.drain()
        if self._owns_log:
            self.log.close()

    def sessions(self) -> list[str]:
        """Return the ids of all sessions, the oldest first."""
        return [stream.session for stream in sorted(self.log.sessions(), key=lambda s: s.id)]

    def session(
        self,
        id: str | None = None,
        *,
        frame: str = ROOT,
        policies: Policies | str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        outline_tokens: int = OUTLINE_TOKENS,
        tags: TagChanges | None = None,
    ) -> Session:
        """Open a session, or start it if it is new.

        Args:
            id: Its id. Without one, an id is made up.
            frame: The frame to return a handle on, as another process needs for a parallel one.
            policies: How the context is kept within a budget, or the path of a TOML file.
            folder: A new session's folder. The default is the current one.
            outline_tokens: The most that a frame's outline may take.
            tags: Set as by `Session.tag`.

        Raises:
            BadPolicy: The policies file cannot be read or is wrong.
            NotFound: There is no such frame, or the session was deleted.
        """
        check_int("outline_tokens", outline_tokens, least=OUTLINE_MIN_TOKENS)
        changes = parse_tags({} if tags is None else tags)
        handle = self._pool.open(id, frame=frame, policies=policies, folder=folder)
        tag_session(handle.shared.writer, changes)
        return Session(self, replace(handle, outline_tokens=outline_tokens))
