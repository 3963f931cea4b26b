"""An HTTP exchange as it passed on the wire, and writing it to a session without its keys."""

import os
import re
import threading
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import zstandard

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
from evs.errors import EvsError, LimitExceeded, MalformedMessage, ReadOnlySession
from evs.eventstore import codec
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import SessionStarted
from evs.eventstore.limits import HTTP_BODY_MAX_BYTES, MIB
from evs.eventstore.location import Location
from evs.eventstore.log import Log, now
from evs.eventstore.records import Draft, Stream
from evs.projections.history import History
from evs.projections.tags import Tags
from evs.providers.formats import Json, omit_keys
from evs.providers.parser import parse_response
from evs.providers.tools import REDACTED, list_tool_items, redact_credentials
from evs.providers.verbatim import MESSAGES_FIELD
from evs.runtime.maintenance.erased_history import ErasedHistory
from evs.runtime.session import Store
from evs.runtime.tags import draft_own_tags
from evs.runtime.writer import Batch, Writer

KEY_MIN_CHARS = 16
"""A shorter key is a placeholder such as "none", which any text may hold."""
SESSIONS_KEPT = 256
"""One that is not in memory is read again from the store."""
OTHER_API = "evs records the Messages, Chat Completions and Responses APIs."

_KEY_HEADERS = ("authorization", "api-key", "apikey", "-token", "-secret", "subscription-key")
_KEY_VARIABLE = re.compile(r".*_API_KEY|ANTHROPIC_AUTH_TOKEN|CLAUDE_CODE_OAUTH_TOKEN")
_OTHER_MODEL_CALL = re.compile(
    r"(:(stream)?generateContent|/converse(-stream)?|/invoke[a-z-]*|/completions|/api/chat"
    r"|/batches)$",
    re.IGNORECASE,
)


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
    received_bytes: int = 0

    @property
    def kept_bytes(self) -> int:
        return len(self.request) + sum(map(len, self.chunks))

    def keep(self, chunk: bytes) -> None:
        """Add to the response. Of one that is past the limit, nothing is kept."""
        self.received_bytes += len(chunk)
        if self.received_bytes <= HTTP_BODY_MAX_BYTES:
            self.chunks.append(chunk)
        else:
            self.chunks, self.failure = [], "it is too long"


def check_body_size(size: int) -> None:
    if size > HTTP_BODY_MAX_BYTES:
        raise LimitExceeded(f"A body is over evs's limit of {HTTP_BODY_MAX_BYTES // MIB} MiB.")


def decompress(data: bytes, encoding: str) -> bytes:
    """Undo a `Content-Encoding`. Of a stream that broke off, returns the part that arrived.

    Raises:
        MalformedMessage: The encoding is unknown, or the data is not in it.
        LimitExceeded: It unpacks to more than the limit.
    """
    most = HTTP_BODY_MAX_BYTES + 1
    for name in reversed(encoding.lower().replace(",", " ").split()):
        try:
            if name in ("gzip", "x-gzip", "deflate"):
                data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, most)
            elif name == "zstd":
                reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
                data = b"".join(islice(iter(partial(reader.read, MIB), b""), most // MIB + 1))
            elif name == "br":
                import brotli

                data = brotli.Decompressor().process(data, output_buffer_limit=most)
            elif name != "identity":
                raise LookupError(name)
        except Exception as error:
            raise MalformedMessage(f"A body does not decode as {name!r}.") from error
        check_body_size(len(data))
    return data


def calls_other_api(method: str, path: str) -> bool:
    """Return whether a request that is not recorded calls a model all the same."""
    return method == "POST" and bool(_OTHER_MODEL_CALL.search(path))


def describe_fault(error: BaseException) -> str:
    """Return why a call was not recorded, as a sentence that holds nothing of the request."""
    if isinstance(error, TimeoutError):
        return "The store did not answer in time."
    text = str(error) if isinstance(error, EvsError) else f"evs failed with {type(error).__name__}"
    return text.rstrip(".") + "."


def find_environ_keys() -> set[str]:
    named = (value for name, value in os.environ.items() if _KEY_VARIABLE.fullmatch(name))
    return {value for value in named if len(value) >= KEY_MIN_CHARS}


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
    for item in list_tool_items(body):
        item["tools"] = redact_credentials(item["tools"])
    clean: Json = body | redact_credentials(omit_keys(body, *MESSAGES_FIELD.values()))
    return clean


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
    except LimitExceeded:
        answer, failure = b"", "it is too long"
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


class CaptureWriters:
    """The writers of the sessions that were written last. They share one store."""

    def __init__(
        self, location: Location | Log, folder: str, agent: str, *, many_users: bool = False
    ) -> None:
        self._location = location
        self._store: Store | None = None
        self._make = partial(CaptureWriter, folder=folder, agent=agent, many_users=many_users)
        self._writers: dict[str, CaptureWriter] = {}

    def get(self, session: str) -> CaptureWriter:
        self._store = self._store or Store(self._location)
        writer = self._writers.pop(session, None) or self._make(self._store.log, session)
        self._writers[session] = writer
        if len(self._writers) > SESSIONS_KEPT:
            self._writers.pop(next(iter(self._writers))).close()
        return writer

    def close(self) -> None:
        """Free the store. A later write opens it again."""
        store, self._store, self._writers = self._store, None, {}
        if store:
            store.close()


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
        raise ReadOnlySession("Something else wrote a session with that id. Choose another.")
    return stream


def _add(batch: Batch, time: int, draft: Draft) -> int:
    draft.time = draft.time or time
    return batch.add(draft)
