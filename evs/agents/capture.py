"""An HTTP exchange as it passed on the wire, and writing it to a session without its keys."""

import os
import threading
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import zstandard

from evs.agents.erased_history import ErasedHistory
from evs.agents.readers.exchange import (
    ConversationEdit,
    Exchange,
    FetchedResponse,
    HttpExchange,
    ModelExchange,
    parse_exchange,
)
from evs.agents.readers.heuristics import split_injected
from evs.agents.readers.request_tracker import RequestTracker
from evs.errors import MalformedMessage, ReadOnlySession
from evs.eventstore import codec
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import SessionStarted
from evs.eventstore.location import Location
from evs.eventstore.log import Log, now
from evs.eventstore.records import Draft, Stream
from evs.projections.history import History
from evs.projections.tags import Tags
from evs.providers.formats import Json
from evs.providers.parser import parse_response
from evs.providers.tools import REDACTED, redact_credentials
from evs.runtime.session import Store
from evs.runtime.tags import draft_own_tags
from evs.runtime.writer import Batch, Writer

KEY_MIN_CHARS = 16
"""A shorter key is a placeholder such as "none", which any text may hold."""

_KEY_HEADERS = ("authorization", "api-key", "apikey", "-token", "-secret", "subscription-key")


@dataclass
class HttpCapture:
    """One HTTP exchange as it passes. The path and the headers are read, and never stored."""

    method: str
    path: str
    headers: dict[str, str] = field(repr=False)
    """The request's, with names in lower case."""
    request: bytes = field(default=b"", repr=False)
    began: int = field(default_factory=now)
    ended: int = 0
    status: int = 0
    chunks: list[bytes] = field(default_factory=list, repr=False)
    encoding: str = ""
    """The `Content-Encoding` of the chunks."""
    failure: str = ""


def decompress(data: bytes, encoding: str) -> bytes:
    """Undo a `Content-Encoding`. Of a stream that broke off, returns the part that arrived.

    Raises:
        MalformedMessage: The encoding is unknown, or the data is not in it.
    """
    for name in reversed(encoding.lower().replace(",", " ").split()):
        try:
            if name in ("gzip", "x-gzip", "deflate"):
                data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data)
            elif name == "zstd":
                reader = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
                data = reader.decompress(data)
            elif name == "br":
                import brotli

                data = brotli.Decompressor().process(data)
            elif name != "identity":
                raise LookupError(name)
        except Exception as error:
            raise MalformedMessage(f"A body does not decode as {name!r}.") from error
    return data


def find_keys(capture: HttpCapture) -> set[str]:
    """Return the credentials in a request's headers."""
    values = (value for name, value in capture.headers.items() if name.endswith(_KEY_HEADERS))
    return {key for value in values for key in value.split()[-1:] if len(key) >= KEY_MIN_CHARS}


def read_request(capture: HttpCapture, keys: Iterable[str] = ()) -> Json:
    """Return a request's body as it is stored: without its own credentials, or these `keys`.

    Raises:
        MalformedMessage: It is no JSON object.
    """
    data = decompress(capture.request, capture.headers.get("content-encoding", ""))
    try:
        body = codec.loads(_redact_keys(data, {*keys, *find_keys(capture)}) or b"{}")
    except ValueError:
        body = None
    if type(body) is not dict:
        raise MalformedMessage("A request's body is no JSON object.")
    # A body can carry credentials too: those of the MCP servers that the provider is to call.
    servers: list[Any] = [body, *(body.get("tools") or ()), *(body.get("mcp_servers") or ())]
    for server in servers:
        if type(server) is dict:
            server |= redact_credentials(server)
    return body


def parse_capture(capture: HttpCapture, keys: Iterable[str] = ()) -> Exchange | None:
    """Return what an exchange adds to a session, without its own credentials or these `keys`.

    Raises:
        MalformedMessage: The request cannot be read.
    """
    keys, failure = {*keys, *find_keys(capture)}, capture.failure
    try:
        answer = decompress(b"".join(capture.chunks), capture.encoding)
    except MalformedMessage:
        answer, failure = b"", "its encoding does not decode"
    http = HttpExchange(
        read_request(capture, keys),
        capture.path,
        capture.method,
        capture.headers,
        capture.status,
        answer.decode("utf-8", "replace"),
        failure,
        capture.ended,
    )
    exchange = parse_exchange(http)
    if isinstance(exchange, ModelExchange | FetchedResponse) and exchange.wire.response:
        # Only now is a key whole, if it was streamed in pieces.
        said = codec.encode(exchange.wire.body)
        if (clean := _redact_keys(said, keys)) != said:
            body = codec.loads(clean)
            wire = replace(exchange.wire, body=body, response=parse_response(body))
            return replace(exchange, wire=wire)
    return exchange


def _redact_keys(data: bytes, keys: Iterable[str]) -> bytes:
    for key in sorted(keys, key=len, reverse=True):
        data = data.replace(codec.encode(key)[1:-1], REDACTED.encode())
    return data


def redact_exchange(erased: ErasedHistory, history: History, exchange: Exchange) -> Exchange:
    """Return an exchange without the text that was erased from its session."""
    if erased.catch_up(history) and isinstance(exchange, ModelExchange):
        sent = exchange.sent
        erased.learn(history, split_injected(sent), [sent.epoch, sent.body])
    return erased.clean(exchange)


class CaptureWriter:
    """Writes exchanges to a session, which is started with the first. Opens the store when needed.

    Args:
        store: Where the store is.
        session: The session's id.
        folder: The folder that a new session belongs to.
        agent: A new session's agent. Any other agent's session is refused.
        many_users: The exchanges may be those of unrelated conversations.
    """

    def __init__(
        self,
        store: Location | Log,
        session: str,
        folder: str,
        agent: str,
        *,
        many_users: bool = False,
    ) -> None:
        self._many_users = many_users
        self._location, self.session, self._folder, self._agent = store, session, folder, agent
        self._store: Store | None = None
        self._writer: Writer | None = None
        self._tracker = RequestTracker()
        self._edits: list[ConversationEdit] = []
        """The tracker's, which outlive it."""
        self._erased = ErasedHistory()
        self._tags: Tags | None = None
        self._head = 0
        """The last event that the tracker knows of."""
        self._mutex = threading.Lock()

    def close(self) -> None:
        """Free the store. A later write opens it again."""
        with self._mutex:
            store, self._store, self._writer, self._head = self._store, None, None, 0
            self._tracker = RequestTracker()
        if store:
            store.close()

    def write(self, exchange: Exchange, began: int, tags: Tags | None = None) -> None:
        """Write an exchange that began at this time, in microseconds, and set `tags`.

        Raises:
            ReadOnlySession: Something else wrote the session.
            StoreError: The store cannot be written.
        """
        with self._mutex:
            self._writer = self._writer or self._open()
            known, self._head = self._head, 0

            def decide(batch: Batch) -> None:
                erasures = self._erased.erasures
                clean = redact_exchange(self._erased, batch.history, exchange)
                # After a restart, an erasure, a failed write or another process's, start afresh.
                if batch.state.head != known or self._erased.erasures != erasures:
                    self._tracker = RequestTracker(
                        batch.history, self._edits, many_users=self._many_users
                    )
                self._tracker.record(partial(_add, batch, began), clean)
                if tags and tags != self._tags:
                    batch.extend(draft_own_tags(batch.history, tags))

            self._writer.write(decide)
            self._head, self._tags = self._writer.history.state.head, tags

    def _open(self) -> Writer:
        self._store = self._store or Store(self._location)
        log = self._store.log
        return Writer(log, start_session(log, self.session, self._folder, self._agent))


def start_session(log: Log, session: str, folder: str, agent: str) -> Stream:
    """Return an agent's session, which is started if it is new.

    Raises:
        ReadOnlySession: Something else wrote the session.
    """
    stream = log.find(session)
    if stream is None:
        info = SessionInfo(folder=os.path.realpath(folder))
        with log.locked(session):
            first = [Draft(SessionStarted(agent), info)]
            stream = log.find(session) or log.start(session, first, writer="plugin")
    if stream.writer != "plugin" or History(log, stream, 1).agent != agent:
        raise ReadOnlySession("something else wrote a session with that id; choose another")
    return stream


def _add(batch: Batch, time: int, draft: Draft) -> int:
    draft.time = draft.time or time
    return batch.add(draft)
