"""The one thread on which a managed run uses the store, so that its events are in order."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from evs.errors import StoreBusy, StoreError

T = TypeVar("T")
Rescue = Callable[[Exception], object]
"""Keeps the call that a job was to write, given why the job failed."""

STORE_WAIT_S = 30.0


class StoreWorker:
    """A store that is locked holds up one request and the run's end, and not each in turn."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "evs-manager")
        self._stalled = self._finishing = False
        self._given_up: StoreError | None = None

    async def run(self, job: Callable[[], T], rescue: Rescue | None = None) -> T:
        """Return a job's result.

        Raises:
            TimeoutError: The store does not answer, or still has not since it last timed out.
        """
        if self._stalled:
            if rescue:
                self.submit(job, rescue)
            raise TimeoutError
        done = asyncio.wrap_future(self._thread.submit(self._attempt, job, rescue))
        done.add_done_callback(lambda late: late.cancelled() or late.exception())
        try:
            # A client that hangs up must not leave a reply unrecorded.
            return await asyncio.wait_for(asyncio.shield(done), STORE_WAIT_S)
        except (TimeoutError, StoreBusy):
            self._stalled = True
            raise

    def submit(self, job: Callable[[], object], rescue: Rescue) -> None:
        self._thread.submit(self._attempt, job, rescue)

    def finish(self, job: Callable[[], object]) -> None:
        """Wait for all jobs, and then for this last one, which stands for no call."""
        self._finishing = True
        self._thread.submit(lambda: self._given_up or job())
        self._thread.shutdown()

    def _attempt(self, job: Callable[[], T], rescue: Rescue | None) -> T:
        try:
            if self._given_up:
                raise self._given_up.with_traceback(None)
            result = job()
        except Exception as error:
            if self._finishing and isinstance(error, StoreError):
                self._given_up = error
            if rescue:
                rescue(error)
            raise
        self._stalled = False
        return result
