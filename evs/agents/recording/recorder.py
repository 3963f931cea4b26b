"""Writing a live agent's exchanges, on a thread of its own, so that evs cannot stop the agent."""

import atexit
import logging
import os
import threading
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from evs.agents.readers.request_tracker import Exchange, RequestTracker
from evs.errors import ReadOnlySession
from evs.eventstore import codec
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import SessionStarted
from evs.eventstore.location import Location
from evs.eventstore.log import Log, now
from evs.eventstore.records import Draft, Stream
from evs.providers.formats import Format, Json
from evs.providers.requests import parse_request
from evs.providers.streams import parse_wire_response
from evs.runtime.store import Store
from evs.runtime.writer import Batch, Writer

AGENT = "python"
WAIT_S = 2.0
"""How long an agent waits for a write. After one that is slower, it waits for none."""
EXIT_WAIT_S = 5.0
IDLE_S = 60.0
BACKLOG_MAX_BYTES = 256 << 20
REDACTED = "[not stored]"

_SECRET_FIELDS = ("authorization", "authorization_token", "headers", "api_key")


@dataclass
class HttpCapture:
    """One HTTP exchange as it passes: the two bodies and the status, and nothing else."""

    format: Format
    request: bytes
    began: int = field(default_factory=now)
    ended: int = 0
    status: int = 0
    chunks: list[bytes] = field(default_factory=list)
    failure: str = ""
    written: threading.Event = field(default_factory=threading.Event)


class Recorder:
    def __init__(self, store: Location | Log, session: str) -> None:
        self.store, self.session, self.folder = store, session, os.getcwd()
        self._warned = False
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._queue: SimpleQueue[HttpCapture] = SimpleQueue()
        # Re-entrant, since the collector can close an abandoned stream at any point.
        self._mutex = threading.RLock()
        self._running = self._behind = False
        self._backlog_bytes = 0
        self._last: HttpCapture | None = None

    def submit(self, capture: HttpCapture) -> bool:
        """Queue an exchange, and say whether to `wait` for it."""
        if self._pid != os.getpid():
            self._reset()  # a forked child has no writing thread
        with self._mutex:
            if self._backlog_bytes > BACKLOG_MAX_BYTES:
                self.warn("the store has not been written for too long")
                return False
            self._backlog_bytes += len(capture.request)
            capture.ended, self._last = now(), capture
            self._queue.put(capture)
            if not self._running:
                self._running = True
                threading.Thread(target=self._work, name="evs-recorder", daemon=True).start()
            return not self._behind

    def wait(self, capture: HttpCapture) -> None:
        if not capture.written.wait(WAIT_S):
            self._behind = True
            self.warn("the store is locked or slow, so calls are written when it is free")

    def warn(self, problem: object) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger("evs").warning(
                "evs cannot record session %s: %s. The agent carries on.",
                self.session,
                str(problem).rstrip("."),
            )

    def _drain(self) -> None:
        if self._last and self._pid == os.getpid():
            self._last.written.wait(EXIT_WAIT_S)

    def _work(self) -> None:
        sink = _Sink(self)
        atexit.register(self._drain)
        while capture := self._next():
            try:
                sink.write(capture)
            except Exception as error:
                self.warn(error)
            with self._mutex:
                self._backlog_bytes -= len(capture.request)
                self._behind = self._behind and not self._queue.empty()
            capture.written.set()
        sink.close()

    def _next(self) -> HttpCapture | None:
        """The next exchange, or None once the agent has been idle and the thread is to end."""
        while True:
            try:
                return self._queue.get(timeout=IDLE_S)
            except Empty:
                with self._mutex:
                    if self._queue.empty():
                        atexit.unregister(self._drain)
                        self._running, self._last = False, None
                        return None


class _Sink:
    """The open store, and the tracker that mirrors the session in it."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.store: Store | None = None
        self.writer: Writer | None = None
        self.tracker = RequestTracker()
        self.head = 0
        """The last event that the tracker knows of."""

    def close(self) -> None:
        if self.store:
            self.store.close()

    def write(self, capture: HttpCapture) -> None:
        exchange = _exchange(capture)
        self.writer = self.writer or self._open()
        known, self.head = self.head, 0

        def decide(batch: Batch) -> None:
            # After a restart, a failed write or another process's, the store is the truth.
            if batch.state.head != known:
                self.tracker = RequestTracker.of(batch.history)
            self.tracker.record(partial(_add, batch, capture.began), exchange)

        self.head = self.writer.write(decide)[-1].seq

    def _open(self) -> Writer:
        recorder = self.recorder
        self.store = self.store or Store(recorder.store)
        log = self.store.log
        stream = log.find(recorder.session)
        if stream is None:
            stream = _start(log, recorder.session, recorder.folder)
        writer = Writer(log, stream)
        if stream.writer != "plugin" or writer.history.agent != AGENT:
            raise ReadOnlySession("something else wrote a session with that id; choose another")
        return writer


def _start(log: Log, session: str, folder: str) -> Stream:
    first = [Draft(SessionStarted(AGENT), SessionInfo(folder=os.path.realpath(folder)))]
    with log.locked(session):
        return log.find(session) or log.start(session, first, writer="plugin")


def _add(batch: Batch, time: int, draft: Draft) -> int:
    draft.time = draft.time or time
    return batch.add(draft)


def _exchange(capture: HttpCapture) -> Exchange:
    sent = parse_request(_redact_credentials(codec.loads(capture.request)), capture.format)
    # An error's text is not kept: providers quote the key that they refuse.
    if capture.status >= 400:
        return Exchange(sent, note=f"The request failed with HTTP {capture.status}.")
    text = b"".join(capture.chunks).decode("utf-8", "replace")
    try:
        response = parse_wire_response(text, capture.format)
    except (ValueError, LookupError, TypeError, AttributeError):
        response = None
    note = ""
    if response is None:
        note = f"No response was read ({capture.failure or 'it is in no known form'})."
    elif response.stop_reason is None:
        note = "The response broke off, or was not read to its end."
    return Exchange(sent, response, note, capture.ended)


def _redact_credentials(body: Json) -> Json:
    """A body can carry credentials too: those of the MCP servers that the provider is to call."""
    servers: list[Any] = [body, *(body.get("tools") or ()), *(body.get("mcp_servers") or ())]
    for server in servers:
        if type(server) is dict:
            server |= {name: REDACTED for name in _SECRET_FIELDS if server.get(name)}
    return body
