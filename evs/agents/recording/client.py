"""`evs.record`: one line that records an `anthropic` or `openai` client.

It listens where the SDK hands a request to its HTTP client. So it sees the bytes that are really
sent, whichever method made them, and the SDK's own objects and errors reach the agent untouched.
"""

import os
import secrets
import threading
import time
from collections.abc import AsyncIterator, Iterator
from functools import cache, partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from evs.agents.recording.recorder import HttpCapture, Recorder
from evs.errors import NotAClient
from evs.eventstore.location import Location
from evs.eventstore.log import Log
from evs.providers.requests import detect_path_format
from evs.runtime.store import Store

Client = TypeVar("Client")

_RECORDERS: WeakValueDictionary[tuple[object, str], Recorder] = WeakValueDictionary()
_MUTEX = threading.Lock()


def record(client: Client, *, session: str | None = None, store: Location | Store = None) -> Client:
    """Record every model call that a client makes from now on, and return the client.

    Headers and keys are never stored. If the store cannot be written, the agent carries on and
    the logger `evs` gives one warning.

    Args:
        client: A client of the `anthropic` or `openai` SDK, sync or async.
        session: The id to record under. Without one, the process gets a new session.
        store: An open store, or a location as for `evs.open`.

    Raises:
        NotAClient: It is neither SDK's client.
    """
    http: Any = getattr(client, "_client", None)
    if not hasattr(http, "send") or not hasattr(http, "build_request"):
        raise NotAClient(
            f"evs.record takes an anthropic or openai client, not {type(client).__name__}."
            " Under LangChain, give ChatOpenAI's `root_client`."
        )
    where: Location | Log = store.log if isinstance(store, Store) else store
    where = where or os.environ.get("EVS_STORE")
    name = session or _process_session(os.getpid())
    with _MUTEX:
        recorder = _RECORDERS.setdefault((where, name), Recorder(where, name))
    client._client = _wrap_http_client(getattr(type(http), "evs_original", http), recorder)  # type: ignore[attr-defined]
    return client


@cache
def _process_session(pid: int) -> str:
    return f"python-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _wrap_http_client(http: Any, recorder: Recorder) -> Any:
    """The same HTTP client, recorded. Frameworks share theirs, so the original stays as it is."""

    def send(_: object, request: Any, **options: Any) -> Any:
        tap = _Tap.on(request, recorder)
        if tap is None:
            return http.send(request, **options)
        try:
            response = http.send(request, **options)
        except BaseException as error:
            tap.finish(error)
            raise
        if not tap.follow(response):
            tap.finish()
        return response

    async def send_async(_: object, request: Any, **options: Any) -> Any:
        tap = _Tap.on(request, recorder)
        if tap is None:
            return await http.send(request, **options)
        try:
            response = await http.send(request, **options)
        except BaseException as error:
            await tap.finish_async(error)
            raise
        if not tap.follow(response):
            await tap.finish_async()
        return response

    members = {
        "send": send_async if iscoroutinefunction(http.send) else send,
        "evs_original": http,
        "__del__": lambda _: None,  # the connections are the original's to close
    }
    twin: Any = object.__new__(type(type(http).__name__, (type(http),), members))
    twin.__dict__ = http.__dict__
    return twin


class _Tap:
    """Copies a response's bytes as the agent reads them, and submits the exchange once."""

    def __init__(self, capture: HttpCapture, recorder: Recorder) -> None:
        self.capture, self.recorder = capture, recorder
        self.done = self.reading = False

    @classmethod
    def on(cls, request: Any, recorder: Recorder) -> "_Tap | None":
        try:
            fmt = detect_path_format(request.url.path) if request.method == "POST" else None
            return cls(HttpCapture(fmt, request.content), recorder) if fmt else None
        except Exception as error:
            recorder.warn(error)
            return None

    def follow(self, response: Any) -> bool:
        """Whether there is more to read, in which case the reading finishes the exchange."""
        try:
            self.capture.status = response.status_code
            if response.is_closed:
                self.capture.chunks.append(response.content)
                return False
            response.iter_bytes = partial(self._read, response.iter_bytes)
            response.aiter_bytes = partial(self._read_async, response.aiter_bytes)
            response.close = partial(self._close, response.close)
            response.aclose = partial(self._close_async, response.aclose)
        except Exception as error:
            self.recorder.warn(error)
            return False
        return True

    def _submit(self, error: BaseException | None) -> bool:
        if self.done:
            return False
        self.done = True
        self.capture.failure = type(error).__name__ if error else ""
        try:
            # An agent that is cancelled or interrupted must not be held up.
            patient = isinstance(error, Exception | GeneratorExit | None)
            return self.recorder.submit(self.capture) and patient
        except Exception as problem:
            self.recorder.warn(problem)
            return False

    def finish(self, error: BaseException | None = None) -> None:
        if self._submit(error):
            self.recorder.wait(self.capture)

    async def finish_async(self, error: BaseException | None = None) -> None:
        if self._submit(error):
            from anyio import to_thread

            await to_thread.run_sync(self.recorder.wait, self.capture)

    def _read(self, read: Any, *args: Any, **options: Any) -> Iterator[bytes]:
        try:
            self.reading = True
            for chunk in read(*args, **options):
                self._keep(chunk)
                yield chunk
                self.reading = True
        except BaseException as error:
            self.finish(error)
            raise
        self.finish()

    async def _read_async(self, read: Any, *args: Any, **options: Any) -> AsyncIterator[bytes]:
        try:
            self.reading = True
            async for chunk in read(*args, **options):
                self._keep(chunk)
                yield chunk
                self.reading = True
        except BaseException as error:
            await self.finish_async(error)
            raise
        await self.finish_async()

    def _keep(self, chunk: bytes) -> None:
        self.reading = False
        if not self.done:
            self.capture.chunks.append(chunk)

    # The HTTP library closes a response itself before it hands over the last decoded bytes.

    def _close(self, close: Any) -> None:
        close()
        if not self.reading:
            self.finish()

    async def _close_async(self, close: Any) -> None:
        await close()
        if not self.reading:
            await self.finish_async()
