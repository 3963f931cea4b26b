"""Call the user's code, sync or async, without ever waiting for it past a deadline."""

import asyncio
import contextvars
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache
from typing import Any


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(0.0, self._end - time.monotonic())


def start_call(function: Callable[[Any], Any], argument: object, deadline: Deadline) -> Future[Any]:
    """Run it on a thread that does not keep the process alive. A late coroutine is cancelled."""
    outcome: Future[Any] = Future()

    async def bounded(result: Awaitable[Any]) -> Any:
        return await asyncio.wait_for(result, deadline.left_s)

    def run() -> None:
        try:
            result = function(argument)
            if inspect.isawaitable(result):
                loop = _start_loop(os.getpid())
                result = asyncio.run_coroutine_threadsafe(bounded(result), loop).result()
            outcome.set_result(result)
        except BaseException as error:
            failure = error if isinstance(error, Exception) else RuntimeError(repr(error))
            outcome.set_exception(failure)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome


@cache
def _start_loop(_process: int) -> asyncio.AbstractEventLoop:
    """One loop for all calls, since an async client stays bound to the first that it ran on."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def get_name(function: object) -> str:
    name = getattr(function, "name", None) or getattr(function, "__name__", None)
    return str(name or type(function).__name__)


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1_000]
