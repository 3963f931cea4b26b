"""Call the user's summarisers and hooks, sync or async, and wait for them within a deadline."""

import asyncio
import contextvars
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from evs.errors import IllegalStep

CALLERS_LOOP: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "evs_loop", default=None
)
"""The loop that awaits this work. The user's coroutines run there, where their clients live."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(0.0, self._end - time.monotonic())


class Abandoned(BaseException):
    """Unwinds work that nobody awaits any more, past the handlers that would fall back."""


@dataclass
class Waiter:
    """How one thread waits for the user's code."""

    aside: Callable[[], AbstractContextManager[object]] = nullcontext
    """Lets other work have this thread's place meanwhile."""
    cancelled: Future[None] = field(default_factory=Future)
    must_finish: bool = False
    """Once cancelled, the work goes on without the answer, and is not abandoned."""

    def cancel(self) -> None:
        with suppress(InvalidStateError):  # it was cancelled already
            self.cancelled.set_result(None)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.waiter = Waiter()


this_thread = _ThisThread()


def start_call(function: Callable[[Any], Any], argument: object, deadline: Deadline) -> Future[Any]:
    """Run it on a thread that does not keep the process alive.

    A coroutine is cancelled at the deadline, or with the future.
    """
    outcome: Future[Any] = Future()
    blocked = asyncio._get_running_loop()

    async def bounded(result: Awaitable[Any]) -> Any:
        return await asyncio.wait_for(result, deadline.left_s)

    def call() -> Any:
        result = function(argument)
        if not inspect.isawaitable(result):
            return result
        if (loop := find_loop()) is blocked:
            if inspect.iscoroutine(result):
                result.close()
            raise IllegalStep(
                "This call blocks the event loop that an async summariser or hook needs. "
                "Make it through `asyncio.to_thread`."
            )
        running = asyncio.run_coroutine_threadsafe(bounded(result), loop)
        outcome.add_done_callback(lambda _: running.cancel())
        return running.result()

    def run() -> None:
        with suppress(InvalidStateError):  # cancelled
            try:
                result = call()
            except BaseException as error:
                failure = error if isinstance(error, Exception) else RuntimeError(repr(error))
                outcome.set_exception(failure)
            else:
                outcome.set_result(result)

    start_thread(run)
    return outcome


def start_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start a daemon thread that has this one's context variables."""
    run = contextvars.copy_context().run
    thread = threading.Thread(target=run, args=(function, *arguments), daemon=True)
    thread.start()
    return thread


def wait_for(call: Future[Any], deadline: Deadline) -> Any:
    """Return the result of `start_call`. Raises its error, `TimeoutError` or `Abandoned`."""
    waiter = this_thread.waiter
    if not waiter.cancelled.done():
        with waiter.aside():
            wait([call, waiter.cancelled], deadline.left_s, FIRST_COMPLETED)
    if waiter.cancelled.done() and call.cancel():
        raise RuntimeError("The task was cancelled.") if waiter.must_finish else Abandoned()
    return call.result(0)


def find_loop() -> asyncio.AbstractEventLoop:
    """Return the loop for the user's coroutines: the caller's, or else one of evs's own."""
    loop = CALLERS_LOOP.get()
    return loop if loop and loop.is_running() else _start_loop(os.getpid())


@cache
def _start_loop(_process: int) -> asyncio.AbstractEventLoop:
    """One loop for all calls, since an async client stays bound to the first that it ran on."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
