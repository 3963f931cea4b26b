"""JSON Lines of raw model requests, as a proxy logs them: an exact replay of any agent."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from evs.agents.readers import files
from evs.agents.readers.base import Files, Reader, Sample
from evs.agents.readers.exchange import (
    HttpExchange,
    ModelExchange,
    is_follow_up,
    is_recorded,
    parse_exchange,
)
from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.request_tracker import RequestTracker
from evs.agents.readers.transcript import Transcript, parse_time
from evs.errors import UnreadableLog
from evs.eventstore import codec
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.source_text import to_utf8
from evs.providers.formats import Format, Json
from evs.providers.lint import LintProblem, lint
from evs.providers.requests import (
    detect_path_format,
    detect_request_format,
    is_request,
)

_BODY_FIELDS = ("body", "request", "request_body", "payload")
_PATH_FIELDS = ("path", "url", "endpoint")
_TIME_FIELDS = ("timestamp", "time", "ts", "created_at")
_HISTORY_FIELDS = {"previous_response_id", "conversation", "thread"}
_OTHER_ENDINGS = (
    "/count_tokens",
    "/input_tokens",
    "/input_items",
    "/embeddings",
    "/moderations",
    "/models",
)
_REPEATED_MIN_LINES = 3
"""Fewer requests than this can come again by chance, as retries."""


class Requests(Reader):
    name = "requests"
    version = 2
    has_shared_ids = True

    def detect(self, sample: Sample) -> bool:
        found = [record for record in sample.records if find_request(record)]
        # One bare body is a conversation in its own right, with the calls before its last.
        return len(found) > 1 or any(not is_request(record) for record in found)

    def read(self, files: Files) -> Transcript:
        transcript, tracker = Transcript(), RequestTracker()
        transcript.start(self.name, info=SessionInfo())
        count, text = 0, files.text()
        copied, seen, copies = _lines_given_twice(text), set(), 0
        for line, record in transcript.records(files.main, text):
            if line in copied:
                copies += 1
                continue
            http = _read_http(record)
            if http is None:
                transcript.keep_unknown(files.main, line, record, "not a model request")
                continue
            exchange = None
            with transcript.reading(files.main, line, record):
                exchange = None if _is_other(http.url) else parse_exchange(http)
            if exchange is None:
                continue
            time = _first(_layers(record), _TIME_FIELDS)
            # Without a time or a response's id, the same line again may well be a retry.
            response = exchange.wire.response if isinstance(exchange, ModelExchange) else None
            if time or (response and response.id):
                digest = hashlib.sha256(codec.encode(record)).digest()
                if digest in seen:
                    copies += 1
                    continue
                seen.add(digest)
            count += 1
            transcript.session = transcript.session or session_id(record, http.body)
            transcript.at(time)
            tracker.record(partial(transcript.put, str(count)), exchange)
        if copies:
            transcript.notices.append(
                f"{files.main}: records that are copies of earlier ones count once ({copies:,})."
            )
        return transcript


def _lines_given_twice(text: bytes) -> range:
    """The numbers of the lines that repeat the whole log so far, as `cat log log` leaves them."""
    first = text[: text.find(b"\n") + 1]
    size = text.find(b"\n" + first) + 1
    lines = text.count(b"\n", 0, size)
    if lines < _REPEATED_MIN_LINES:
        return range(0)
    opening, times = memoryview(text)[:size], 1
    while text.startswith(opening, size * times):
        times += 1
    return range(lines + 1, lines * times + 1)


def find_request(record: JsonRecord) -> tuple[Json, str] | None:
    """The request body that a record is or wraps, and the path that it was sent to, if given."""
    wrappers: list[Json] = []
    for layer in _layers(record):
        if is_request(layer):
            path = _first(wrappers, _PATH_FIELDS)
            return layer, path if isinstance(path, str) else ""
        wrappers.append(layer)
    return None


def _layers(record: JsonRecord) -> Iterator[Json]:
    """A record, what it wraps, and what that wraps."""
    layer: Any = record
    for _ in range(3):
        if type(layer) is str and layer.startswith("{"):
            try:
                layer = codec.loads(layer)
            except ValueError:
                return
        if type(layer) is not dict:
            return
        yield layer
        layer = _first([layer], _BODY_FIELDS)


def _first(layers: Iterable[Json], names: tuple[str, ...]) -> Any:
    return next((layer[name] for layer in layers for name in names if layer.get(name)), None)


def _is_other(url: str) -> bool:
    """Whether an endpoint is known to change no context."""
    path = url.partition("?")[0].rstrip("/")
    return path.endswith(_OTHER_ENDINGS) or "count-tokens" in path


def _read_http(record: JsonRecord) -> HttpExchange | None:
    layers = list(_layers(record))
    found = find_request(record)
    url = found[1] if found else optional_text(_first(layers, _PATH_FIELDS)) or ""
    # A request whose history the provider holds may have no messages of its own.
    body = found[0] if found else layers[-1]
    continues = is_recorded("POST", url) and body.keys() & _HISTORY_FIELDS
    if not (found or continues or is_follow_up(url) or _is_other(url)):
        return None
    if record is body and found:
        return HttpExchange(body)
    wrappers = layers[:-1] or layers
    headers = _first(wrappers, ("headers", "request_headers"))
    answer = record.get("response", record.get("response_body"))
    details = [answer] if type(answer) is dict else []
    statuses = (each.get(name) for each in (*details, record) for name in ("status_code", "status"))
    method = optional_text(_first(wrappers, ("method",))) or _guess_method(url, body)
    return HttpExchange(
        body,
        url,
        method.upper(),
        headers if type(headers) is dict else {},
        next((status for status in statuses if type(status) is int), 0),
        _first(details, ("body", "body_raw")) or answer,
        answered=parse_time(_first(details, _TIME_FIELDS[:3])),
    )


def _guess_method(url: str, body: Json) -> str:
    """A log may leave the method out. A follow-up without items only reads, unless it creates."""
    writes = "items" in body or url.partition("?")[0].endswith(("/cancel", "/conversations"))
    return "GET" if is_follow_up(url) and not writes else "POST"


def session_id(wrapper: JsonRecord | None, body: Json) -> str:
    """A name from how a log opens: up to the model's first reply, and what wraps the request."""
    items = body.get("messages", body.get("input"))
    opening = [body.get("system"), body.get("instructions"), None if wrapper is body else wrapper]
    for item in items if type(items) is list else [items]:
        opening.append(item)
        if type(item) is dict and item.get("role", "assistant") == "assistant":
            break
    # A tool that sorts keys, such as `jq -S`, must not make it another session.
    return "chat-" + hashlib.sha256(json.dumps(opening, sort_keys=True).encode()).hexdigest()[:12]


class LintResult(Struct, frozen=True):
    line: int
    format: Format
    problems: list[LintProblem]


def lint_file(data: bytes, fmt: Format | None = None) -> list[LintResult]:
    """Check one body, a bare list of messages, or JSON Lines of requests."""
    text = to_utf8(data)
    if not text.strip():
        raise UnreadableLog("it is empty. Give a request body as JSON.")
    records: list[tuple[int, Json]] = []
    if text.lstrip().startswith(b"{"):
        records = list(files.records(text.rstrip() + b"\n", _refuse))
    if not records:
        records = [(1, {"input" if fmt == "responses" else "messages": files.parse_document(text)})]
    results = []
    for line, record in records:
        body, path = find_request(record) or (record, "")
        if not body.keys() & {"messages", "input", "previous_response_id"}:
            raise UnreadableLog(f"line {line} is no request: it has no `messages` and no `input`.")
        found = fmt or detect_path_format(path) or detect_request_format(body)
        results.append(LintResult(line, found, lint(body, found)))
    return results


def _refuse(line: int, text: bytes, problem: str) -> None:
    raise UnreadableLog(f"line {line} is {problem}.")
