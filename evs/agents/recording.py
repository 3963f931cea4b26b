"""`evs.record`: one line that records an `anthropic` or `openai` client.

It listens where the SDK hands a request to its HTTP client. So it sees the bytes that are really
sent, whichever method made them, and the SDK's own objects and errors reach the agent untouched.
The exchanges are written on a thread of their own, so that evs cannot stop the agent.
"""

import atexit
import logging
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from inspect import iscoroutinefunction
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from evs.agents.capture import (
    OTHER_API,
    CaptureWriter,
    CaptureWriters,
    HttpCapture,
    calls_other_api,
    describe_fault,
    find_environ_keys,
    parse_capture,
)
from evs.agents.readers.exchange import is_recorded
from evs.agents.spool import Spool
from evs.errors import NotAClient, StoreBusy
from evs.eventstore.location import Location
from evs.eventstore.log import Log, now
from evs.projections.tags import Tags
from evs.runtime.arguments import check_text
from evs.runtime.session import Store
from evs.runtime.tags import TagChanges, parse_tags

AGENT = "python"
WAIT_S = 2.0
"""How long an agent waits for a write. After one that is slower, it waits for none."""
EXIT_WAIT_S = 5.0
IDLE_S = 60.0
BACKLOG_MAX_BYTES = 256 << 20
"""While the store is locked, the oldest calls beyond this go to the spool."""

Client = TypeVar("Client")

_RECORDERS: WeakValueDictionary[tuple[object, str], "Recorder"] = WeakValueDictionary()
_MUTEX = threading.Lock()


@dataclass(frozen=True)
class _Label:
    """What the builder says of the calls in a `record_as` block."""

    session: str
    tags: Tags


_LABEL: ContextVar[_Label | None] = ContextVar("evs_record_as", default=None)


@dataclass
class _Capture(HttpCapture):
    label: _Label | None = field(default_factory=_LABEL.get)
    written: threading.Event = field(default_factory=threading.Event)
    spooled: threading.Lock = field(default_factory=threading.Lock)
    """Taken for good by the thread that puts it in the spool."""


class Recorder:
    def __init__(self, store: Location | Log, session: str) -> None:
        self.store, self.session, self.folder = store, session, os.getcwd()
        self._warned: set[str] = set()
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._writer = CaptureWriter(self.store, self.session, self.folder, AGENT, many_users=True)
        self._queue: SimpleQueue[_Capture] = SimpleQueue()
        # Re-entrant, since the collector can close an abandoned stream at any point.
        self._mutex = threading.RLock()
        self._spool = Spool(self.folder, AGENT)
        self._running = self._behind = self._locked = False
        self._backlog_bytes = 0
        self._unwritten: deque[_Capture] = deque()
        """The queue, after the exchange that is being written."""

    def submit(self, capture: _Capture) -> bool:
        """Queue an exchange, and say whether to `wait` for it."""
        if self._pid != os.getpid():
            self._reset()  # a forked child has no writing thread
        with self._mutex:
            self._backlog_bytes += capture.kept_bytes
            capture.ended = now()
            self._unwritten.append(capture)
            self._queue.put(capture)
            if not self._running:
                self._running = True
                threading.Thread(target=self._work, name="evs-recorder", daemon=True).start()
            return not self._behind

    def wait(self, capture: _Capture) -> None:
        if not capture.written.wait(WAIT_S):
            self._behind = True
            self.warn("The store is locked or slow, so calls are written when it is free.")

    def warn(self, problem: str | Exception, session: str | None = None) -> None:
        """Log each kind of problem once."""
        text = problem if isinstance(problem, str) else describe_fault(problem)
        if text not in self._warned:
            self._warned.add(text)
            logging.getLogger("evs").warning(
                "evs cannot record session %s. %s The agent carries on.",
                session or self.session,
                text,
            )

    def _drain(self) -> None:
        """Wait for as long as the store takes any exchange, and spool the rest."""
        if self._pid != os.getpid():
            return
        try:
            while left := list(self._unwritten):
                if not (left[-1].written.wait(EXIT_WAIT_S) or left[0].written.is_set()):
                    break
        finally:  # also after Ctrl+C
            for capture in list(self._unwritten):
                self._set_aside(capture, "The store did not answer before the program ended.")
            self._spool.close()

    def _write(self, capture: _Capture, labelled: CaptureWriters) -> None:
        label, exchange = capture.label, parse_capture(capture, find_environ_keys())
        while exchange and not capture.spooled.locked():
            if self._locked and self._backlog_bytes > BACKLOG_MAX_BYTES:
                self._set_aside(capture, "The store has been locked for too long.")
                return
            try:
                writer = labelled.get(label.session) if label else self._writer
                writer.write(exchange, capture.began, label.tags if label else None)
                self._locked = False
                return
            except StoreBusy:
                self._locked = True
            except Exception as error:
                self._set_aside(capture, describe_fault(error))

    def _set_aside(self, capture: _Capture, cause: str) -> None:
        if not capture.written.is_set() and capture.spooled.acquire(blocking=False):
            label = capture.label or _Label(self.session, {})
            advice = self._spool.add(label.session, capture, find_environ_keys(), cause, label.tags)
            self.warn(f"{cause} {advice}", label.session)

    def _work(self) -> None:
        atexit.register(self._drain)
        labelled = CaptureWriters(self.store, self.folder, AGENT)
        while capture := self._next():
            try:
                self._write(capture, labelled)
            except Exception as error:
                self.warn(error, capture.label.session if capture.label else None)
            with self._mutex:
                self._unwritten.popleft()
                self._backlog_bytes -= capture.kept_bytes
                self._behind = self._behind and not self._queue.empty()
            capture.written.set()
        labelled.close()
        self._writer.close()
        self._spool.close()

    def _next(self) -> _Capture | None:
        """The next exchange, or None once the agent has been idle and the thread is to end."""
        while True:
            try:
                return self._queue.get(timeout=IDLE_S)
            except Empty:
                with self._mutex:
                    if self._queue.empty():
                        atexit.unregister(self._drain)
                        self._running = False
                        return None


def record(client: Client, *, session: str | None = None, store: Location | Store = None) -> Client:
    """Record every model call that a client makes from now on, and return the client.

    Headers and keys are never stored. If the store cannot be written, the agent carries on, the
    calls go to a private file, and the logger `evs` names the command that brings them in.

    Args:
        client: A client of the `anthropic` or `openai` SDK, sync or async.
        session: The id to record under. Without one, the process gets a new session.
            Inside a `record_as` block, that block's session counts.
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


@contextmanager
def record_as(session: str, *, tags: TagChanges | None = None) -> Iterator[None]:
    """Say which session the calls in a `with` block belong to, where one client serves many.

    It holds for every recorded client, in this thread or task and the tasks that it starts.

    Args:
        session: The session's id. It is started with its first call.
        tags: Set on the session, as by `Session.tag`.

    Raises:
        IllegalStep: The id is blank, or a tag is wrong.
    """
    name = check_text("session", session, required=True)
    outer = _LABEL.get()
    _LABEL.set(_Label(name, parse_tags({} if tags is None else tags)))
    try:
        yield
    finally:
        _LABEL.set(outer)  # `reset` fails where a generator is closed from another task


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

    def __init__(self, capture: _Capture, recorder: Recorder) -> None:
        self.capture, self.recorder = capture, recorder
        self.done = self.reading = False

    @classmethod
    def on(cls, request: Any, recorder: Recorder) -> "_Tap | None":
        try:
            if not is_recorded(method := request.method, path := request.url.path):
                if calls_other_api(method, path):
                    recorder.warn(OTHER_API)
                return None
            return cls(_Capture(method, path, dict(request.headers), request.content), recorder)
        except Exception as error:
            recorder.warn(error)
            return None

    def follow(self, response: Any) -> bool:
        """Whether there is more to read, in which case the reading finishes the exchange."""
        try:
            self.capture.status = response.status_code
            if response.is_closed:
                self.capture.keep(response.content)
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
        if error and not self.capture.failure:
            self.capture.failure = type(error).__name__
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
            self.capture.keep(chunk)

    # The HTTP library closes a response itself before it hands over the last decoded bytes.

    def _close(self, close: Any) -> None:
        close()
        if not self.reading:
            self.finish()

    async def _close_async(self, close: Any) -> None:
        await close()
        if not self.reading:
            await self.finish_async()
