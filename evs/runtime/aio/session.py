"""`AsyncSession` and `AsyncStore`: the calls of `Session` and `Store`, each on a thread."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from evs.errors import EvsError
from evs.eventstore.events import ROOT, Ending, PinScope, Scope
from evs.eventstore.messages import Origin, ToolCall
from evs.projections.context import Context
from evs.projections.events import StoredEvent
from evs.projections.tree import FrameInfo, Node
from evs.providers.formats import Repair
from evs.runtime.aio.dispatch import dispatch
from evs.runtime.aio.workers import run_blocking, run_on_new_thread, stop_workers
from evs.runtime.arguments import PlanEntry
from evs.runtime.frames.outline import OUTLINE_TOKENS
from evs.runtime.handle import Change
from evs.runtime.pins import Pin
from evs.runtime.policies import CompactionReport, Policies
from evs.runtime.session import P, Session, Store
from evs.runtime.tags import TagChanges
from evs.runtime.tools.dispatch import Functions
from evs.runtime.waiting import find_loop, this_thread

if TYPE_CHECKING:
    from evs.runtime.workspace.workspace import Workspace

T = TypeVar("T")

_PAGE_EVENTS = 200


class AsyncSession:
    """A `Session` whose calls are awaited. Their arguments, results and errors are the same.

    A call that has begun ends before its task's cancellation is raised, so no write is lost.
    """

    __slots__ = ("__weakref__", "store", "sync")

    def __init__(self, store: "AsyncStore", sync: Session) -> None:
        self.store = store
        self.sync = sync
        """The same handle with blocking calls, for a thread or a sync tool."""

    def __repr__(self) -> str:
        return f"<AsyncSession {self.id!r} from frame {self.frame_id}>"

    # Reading

    @property
    def id(self) -> str:
        return self.sync.id

    @property
    def frame_id(self) -> str:
        """The frame that this handle was made for: `root`, or the one that was pushed."""
        return self.sync.frame_id

    @property
    def repairs(self) -> tuple[Repair, ...]:
        """What was repaired to make this handle's last request valid."""
        return self.sync.repairs

    @property
    async def current(self) -> FrameInfo:
        """The innermost open frame: `await session.current`."""
        return await self._run(lambda: self.sync.current)

    @property
    async def version(self) -> int:
        """The `seq` of the current frame's last event: `await session.version`."""
        return await self._run(lambda: self.sync.version)

    @property
    async def head(self) -> int:
        """The `seq` of the session's last event: `await session.head`."""
        return await self._run(lambda: self.sync.head)

    async def info(self, frame: str | None = None) -> FrameInfo:
        """Return a frame's goal, status and outcome."""
        return await self._run(partial(self.sync.info, frame))

    async def context(self, at: int | None = None, *, call: int | None = None) -> Context:
        """Return the active context, by default as it is now."""
        return await self._run(partial(self.sync.context, at, call=call))

    async def replay(self, call: int, fmt: str | None = None) -> dict[str, Any]:
        """Return the request body that was built for a model call."""
        return await self._run(partial(self.sync.replay, call, fmt))

    async def tree(self) -> Node:
        """Return this handle's frame, with all below it as `children`."""
        return await self._run(self.sync.tree)

    async def recall(
        self, frame: str | None = None, *, seq: int | None = None, page: int = 1
    ) -> str:
        """Return a page of text that may have left the context."""
        return await self._run(partial(self.sync.recall, frame, seq=seq, page=page))

    async def events(
        self, after: int = 0, *, types: str | Iterable[str] = ()
    ) -> AsyncIterator[StoredEvent]:
        """Yield the session's events in order, for `async for`."""
        events = await self._run(partial(self.sync.events, after, types=types))
        while page := await self._run(lambda: list(islice(events, _PAGE_EVENTS))):
            for event in page:
                yield event

    async def project(self, projection: P, after: int = 0, *, types: str | Iterable[str] = ()) -> P:
        """Pass each event to `projection.apply`, on a thread, and return the projection."""
        return await self._run(partial(self.sync.project, projection, after, types=types))

    # Talking to a model

    async def append(
        self,
        message: Any,
        *,
        origin: Origin | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> int:
        """Add a message, and return the frame's new version."""
        return await self.extend(
            [message], origin=origin, expected_version=expected_version, key=key
        )

    async def extend(
        self,
        messages: Iterable[Any],
        *,
        origin: Origin | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> int:
        """Add messages as one atomic batch, and return the frame's new version."""
        extend = partial(self.sync.extend, messages, origin=origin)
        return await self._write(partial(extend, expected_version=expected_version, key=key))

    async def request(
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
        """Return a valid request body. Cancelling it cancels a summary that it waits for."""
        request = partial(self.sync.request, fmt, budget=budget, system=system, tools=tools)
        return await self._run(partial(request, frame_tools=frame_tools, cache=cache, **params))

    async def open_calls(self) -> list[ToolCall]:
        """Return the tool calls of the model's last reply that still need a result."""
        return await self._run(self.sync.open_calls)

    async def dispatch(self, functions: Functions | None = None) -> int:
        """Answer the open tool calls, and return their number.

        Async functions run side by side, and sync ones one at a time on a thread. The results
        are stored in the order of the calls. A frame tool waits for the calls before it, and
        the later ones wait for it. After a cancellation, the calls that had not ended stay open.
        """
        return await dispatch(self.sync._handle, functions or {})

    async def compact(
        self, *, budget: int | None = None, instructions: str = ""
    ) -> CompactionReport | None:
        """Summarise the older part of the context now. Return None if that would not shrink it."""
        return await self._run(partial(self.sync.compact, budget=budget, instructions=instructions))

    # Frames

    async def push(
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
    ) -> "AsyncSession":
        """Open a frame, and return a handle on it. Tasks that push at once say `parallel=True`."""
        push = partial(self.sync.push, title, criteria, scope=scope, brief=brief)
        return await self._enter(push, parallel, call, expected_version, key)

    async def pop(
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
        """Close the current frame. If cancelled, it does so without waiting for a summariser."""
        pop = partial(self.sync.pop, summary, status, results=results, artifacts=artifacts)
        pop = partial(pop, decisions=decisions, expected_version=expected_version, key=key)
        return await run_blocking(self.sync.store.log, pop, must_finish=True)

    @asynccontextmanager
    async def frame(
        self, title: str, criteria: str = "", **options: Any
    ) -> AsyncIterator["AsyncSession"]:
        """Push, and pop at the end of the block: as failed after an exception or a cancellation."""
        inside = await self.push(title, criteria, **options)
        log = self.sync.store.log
        try:
            yield inside
        except BaseException as error:
            try:
                await run_blocking(log, partial(_leave, inside.sync, error), must_finish=True)
            except EvsError as failure:
                error.add_note(f"evs could not pop frame {inside.frame_id}: {failure}")
            raise
        await run_blocking(log, partial(_leave, inside.sync, None), must_finish=True)

    async def plan(
        self,
        *frames: PlanEntry | list[PlanEntry],
        scope: Scope = "outline",
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Plan children of the current frame, and return their ids."""
        plan = partial(self.sync.plan, *frames, scope=scope)
        return await self._write(partial(plan, expected_version=expected_version, key=key))

    async def start(
        self,
        frame: str,
        *,
        parallel: bool = False,
        call: str | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> "AsyncSession":
        """Push a planned child of the current frame, and return a handle on it."""
        start = partial(self.sync.start, frame)
        return await self._enter(start, parallel, call, expected_version, key)

    async def resume(
        self,
        frame: str,
        note: str = "",
        *,
        parallel: bool = False,
        call: str | None = None,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> "AsyncSession":
        """Go back into a blocked child, with the context that it had. Return a handle on it."""
        resume = partial(self.sync.resume, frame, note)
        return await self._enter(resume, parallel, call, expected_version, key)

    async def invalidate(
        self,
        frame: str,
        reason: str = "",
        *,
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Give up a frame, with the planned and open frames below it. Return their ids."""
        invalidate = partial(self.sync.invalidate, frame, reason)
        return await self._write(partial(invalidate, expected_version=expected_version, key=key))

    async def listen(self, listener: Callable[[Change], object]) -> None:
        """Watch each push, pop and compaction. A coroutine function runs on the caller's loop."""
        self.sync.listen(partial(_tell, listener))

    async def track_files(self, workspace: "Workspace | None" = None) -> "Workspace":
        """Take a snapshot of the files at each push, pop and compaction from now on."""
        return await self._run(partial(self.sync.track_files, workspace))

    # Pins

    async def pin(
        self, text: str, scope: PinScope = "session", *, origin: Origin = "person"
    ) -> Pin:
        """Keep a text in the context word for word."""
        return await self._write(partial(self.sync.pin, text, scope, origin=origin))

    async def unpin(self, pin: Pin | str) -> Pin:
        """Remove a pin, and return it."""
        return await self._write(partial(self.sync.unpin, pin))

    async def pins(self) -> list[Pin]:
        """Return the pins that hold in the current frame."""
        return await self._run(self.sync.pins)

    # Tags

    async def tag(self, tags: TagChanges | None = None, /, **more: str | int | None) -> None:
        """Label the session with your own keys and values. No model sees them."""
        await self._write(partial(self.sync.tag, tags, **more))

    async def tags(self) -> dict[str, str]:
        """Return the session's tags."""
        return await self._run(self.sync.tags)

    # Time travel

    async def fork(self, at: int | None = None, *, id: str | None = None) -> "AsyncSession":
        """Start a session that shares this one's events."""
        return AsyncSession(self.store, await self._run(partial(self.sync.fork, at, id=id)))

    async def rewind(
        self, to: int, *, expected_version: int | None = None, key: str | None = None
    ) -> None:
        """Take the current frame's context back to what it was. Pins and the log stay."""
        await self._write(partial(self.sync.rewind, to, expected_version=expected_version, key=key))

    async def _run(self, function: Callable[[], T]) -> T:
        return await run_blocking(self.sync.store.log, function)

    async def _write(self, function: Callable[[], T]) -> T:
        return await run_blocking(self.sync.store.log, function, lane=self.id)

    async def _enter(
        self,
        step: Callable[..., Session],
        parallel: bool,
        call: str | None,
        seen: int | None,
        key: str | None,
    ) -> "AsyncSession":
        """A cancelled task never gets the handle, so its frame is popped for it."""
        step = partial(step, parallel=parallel, call=call, expected_version=seen, key=key)
        undo = partial(_leave, error=asyncio.CancelledError())
        return AsyncSession(self.store, await run_blocking(self.sync.store.log, step, undo=undo))


def _leave(session: Session, error: BaseException | None) -> None:
    """Pop a block's frame. A task that was cancelled waits for no summariser."""
    if not isinstance(error, Exception | None):
        this_thread.waiter.cancel()
    session._handle.exit_frame(error)


def _tell(listener: Callable[[Change], object], change: Change) -> None:
    async def finish(result: Awaitable[object]) -> None:
        await result

    if inspect.isawaitable(result := listener(change)):
        loop = find_loop()
        running = asyncio.run_coroutine_threadsafe(finish(result), loop)
        if loop is not asyncio._get_running_loop():
            running.result()


class AsyncStore:
    """A `Store` whose calls are awaited. `evs.open_async` gives one."""

    def __init__(self, sync: Store) -> None:
        self.sync = sync
        """The same store with blocking calls, as `evs.record` and `evs.export` take it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncStore {self.sync.log.database.name}>"

    async def close(self) -> None:
        """Wait for the calls under way and the policies' background work, then close."""
        await run_on_new_thread(partial(_close, self.sync))

    async def sessions(self) -> list[str]:
        """Return the ids of all sessions, the oldest first."""
        return await run_blocking(self.sync.log, self.sync.sessions)

    async def session(
        self,
        id: str | None = None,
        *,
        frame: str = ROOT,
        policies: Policies | str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        outline_tokens: int = OUTLINE_TOKENS,
        tags: TagChanges | None = None,
    ) -> AsyncSession:
        """Open a session, or start it if it is new."""
        session = partial(self.sync.session, id, frame=frame, policies=policies, folder=folder)
        session = partial(session, outline_tokens=outline_tokens, tags=tags)
        return AsyncSession(self, await run_blocking(self.sync.log, session))


def _close(store: Store) -> None:
    stop_workers(store.log)
    store.close()
