"""The threads on which a store's awaited calls run.

They are few, since each holds a database connection and competes with the event loop for the
interpreter. A call that waits for a model steps aside, and another thread takes its place.
"""

import asyncio
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from evs.eventstore.log import Log
from evs.runtime.waiting import CALLERS_LOOP, Waiter, start_thread, this_thread

T = TypeVar("T")

IDLE_S = 30.0
"""A thread that has had no work for this long ends, and so closes its connection."""
GENERAL_THREADS = 3
SERVER_WRITE_THREADS = 4
"""For PostgreSQL. SQLite takes one writer at a time, and gets one thread."""


class Pool:
    """Starts jobs in order. At most `size` run at once, beside those that have stepped aside."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._jobs: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._turns = threading.Semaphore(size)
        self._threads = 0
        self._unfinished = 0
        self._stopped = False
        self._finished = threading.Condition()

    def submit(self, job: Callable[[], None]) -> None:
        with self._finished:
            self._unfinished += 1
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
            self._add_thread()

    def stop(self) -> None:
        """Wait for the jobs so far. From then on, no thread waits for more."""
        with self._finished:
            self._finished.wait_for(lambda: not self._unfinished)
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    @contextmanager
    def aside(self, log: Log) -> Iterator[None]:
        """Give up this thread's turn and its connection until the block ends."""
        log.release_connection()
        with self._changed:
            self._threads -= 1
            self._add_thread()
        self._turns.release()
        try:
            yield
        finally:
            with self._changed:
                self._threads += 1
            self._turns.acquire()

    def _add_thread(self) -> None:
        if self._jobs and self._threads < self._size:
            threading.Thread(target=self._work, name="evs-async", daemon=True).start()
            self._threads += 1

    def _work(self) -> None:
        while job := self._take():
            with self._turns:
                job()
            del job
            with self._finished:
                self._unfinished -= 1
                self._finished.notify_all()

    def _take(self) -> Callable[[], None] | None:
        with self._changed:
            if self._threads <= self._size:
                self._changed.wait_for(lambda: self._jobs or self._stopped, IDLE_S)
                if self._jobs:
                    return self._jobs.popleft()
            self._threads -= 1
            return None


class Workers:
    """A pool for calls that may be slow, and lanes on which plain writes keep their order."""

    def __init__(self, lanes: int) -> None:
        self.process = os.getpid()
        self.general = Pool(GENERAL_THREADS)
        self.lanes = [Pool(1) for _ in range(lanes)]


_WORKERS: WeakKeyDictionary[Log, Workers] = WeakKeyDictionary()


async def run_blocking(
    log: Log,
    function: Callable[[], T],
    *,
    lane: str | None = None,
    must_finish: bool = False,
    undo: Callable[[T], object] | None = None,
) -> T:
    """Call a function that uses the store, on one of the store's threads.

    A cancellation is raised only once the function has ended, so that the task's next step
    comes after it. It does cut short a wait for a summariser or a hook.

    Args:
        log: The store.
        function: What to call.
        lane: A session's id, for a plain write. Those of one session run in the order of the calls.
        must_finish: After a cancellation, go on without the summariser instead of stopping.
        undo: Called on the result, if the task was cancelled and so never gets it.
    """
    workers = _WORKERS.get(log)
    if workers is None or workers.process != os.getpid():
        workers = _WORKERS[log] = Workers(1 if log.database.is_sqlite else SERVER_WRITE_THREADS)
    pool = workers.general if lane is None else workers.lanes[hash(lane) % len(workers.lanes)]
    waiter = Waiter(partial(pool.aside, log), must_finish=must_finish)
    outcome: Future[T] = Future()

    def job() -> None:
        this_thread.waiter = waiter
        try:
            settle(outcome, function)
        finally:
            this_thread.waiter = Waiter()

    pool.submit(partial(_copy_context().run, job))
    try:
        await wait_out(outcome, waiter.cancel)
    except asyncio.CancelledError as cancelled:
        try:
            if (error := outcome.exception()) is not None:
                raise error from None
            if undo:
                await run_blocking(log, partial(undo, outcome.result()), must_finish=True)
        except Exception as failure:
            cancelled.add_note(f"The call to evs that was under way failed: {failure}")
        except BaseException:
            pass  # abandoned, or cancelled again
        raise
    return outcome.result()


async def run_on_new_thread(function: Callable[[], T]) -> T:
    """Call a function that may take long. A cancellation is raised once it has ended."""
    outcome: Future[T] = Future()
    _copy_context().run(start_thread, settle, outcome, function)
    await wait_out(outcome)
    return outcome.result()


def _copy_context() -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(CALLERS_LOOP.set, asyncio.get_running_loop())
    return context


def stop_workers(log: Log) -> None:
    """Wait for the calls on a store to end, and let its threads go."""
    if (workers := _WORKERS.get(log)) is not None and workers.process == os.getpid():
        for pool in (workers.general, *workers.lanes):
            pool.stop()


def settle(outcome: Future[T], function: Callable[[], T]) -> None:
    """Put the function's result or error in the future."""
    try:
        outcome.set_result(function())
    except BaseException as error:
        outcome.set_exception(error)


async def wait_out(work: Future[Any], on_cancel: Callable[[], object] | None = None) -> None:
    """Wait for a thread's work to end. A cancellation is held back until then."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop was closed
            loop.call_soon_threadsafe(ended.set)

    work.add_done_callback(wake)
    cancelled = None
    while not ended.is_set():
        try:
            await ended.wait()
        except asyncio.CancelledError as error:
            if cancelled is None and on_cancel:
                on_cancel()
            cancelled = error
    if cancelled is not None:
        raise cancelled
