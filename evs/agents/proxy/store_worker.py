"""The one thread on which a managed run uses the store, so that its events are in order."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from evs.errors import EvsError, StoreBusy

T = TypeVar("T")

STORE_WAIT_S = 30.0


class StoreWorker:
    """A store that is locked holds up one request and the run's end, and not each in turn."""

    def __init__(self) -> None:
        self.failures: Counter[str] = Counter()
        """Why jobs that nobody waited for have failed."""
        self._thread = ThreadPoolExecutor(1, "evs-manager")
        self._stalled = self._finishing = False
        self._given_up = ""

    async def run(self, job: Callable[[], T]) -> T:
        """Return a job's result.

        Raises:
            TimeoutError: The store does not answer, or still has not since it last timed out.
        """
        if self._stalled:
            raise TimeoutError
        done = asyncio.wrap_future(self._thread.submit(self._note_progress, job))
        done.add_done_callback(lambda late: late.cancelled() or late.exception())
        try:
            # A client that hangs up must not leave a reply unrecorded.
            return await asyncio.wait_for(asyncio.shield(done), STORE_WAIT_S)
        except (TimeoutError, StoreBusy):
            self._stalled = True
            raise

    def submit(self, job: Callable[[], object]) -> None:
        self._thread.submit(self._attempt, job)

    def finish(self, job: Callable[[], object]) -> None:
        """Wait for all jobs, and then for this last one, which stands for no call."""
        self._finishing = True
        self._thread.submit(lambda: self._given_up or job())
        self._thread.shutdown()

    def _note_progress(self, job: Callable[[], T]) -> T:
        result = job()
        self._stalled = False
        return result

    def _attempt(self, job: Callable[[], object]) -> None:
        if self._given_up:
            self.failures[self._given_up] += 1
            return
        try:
            self._note_progress(job)
        except Exception as error:
            self.failures[describe_fault(error)] += 1
            if self._finishing and isinstance(error, StoreBusy):
                self._given_up = describe_fault(error)


def describe_fault(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "The store did not answer in time."
    # The text of any other error could quote the request.
    text = str(error) if isinstance(error, EvsError) else f"evs failed with {type(error).__name__}"
    return text.rstrip(".") + "."
