"""JSON Lines of raw model requests, as a proxy logs them: an exact replay of any agent."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from evs.agents.readers import files
from evs.agents.readers.base import Files, Reader, Sample
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.request_tracker import Exchange, RequestTracker
from evs.agents.readers.transcript import Transcript, parse_time
from evs.errors import UnreadableLog
from evs.eventstore import codec
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.source_text import to_utf8
from evs.providers.formats import Format, Json
from evs.providers.lint import LintProblem, lint
from evs.providers.parser import Response, parse_response
from evs.providers.requests import (
    detect_path_format,
    detect_request_format,
    is_request,
    parse_request,
)
from evs.providers.streams import parse_wire_response

_BODY_FIELDS = ("body", "request", "request_body", "payload")
_PATH_FIELDS = ("path", "url", "endpoint")
_TIME_FIELDS = ("timestamp", "time", "ts", "created_at")
_REPEATED_MIN_LINES = 3
"""Fewer requests than this can come again by chance, as retries."""


class Requests(Reader):
    name = "requests"
    version = 2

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
            found = find_request(record)
            if found is None or _is_other(found[1]):
                transcript.keep_unknown(files.main, line, record, "not a model request")
                continue
            body, path = found
            exchange = None
            with transcript.reading(files.main, line, record):
                exchange = _exchange(record, body, detect_path_format(path))
            if exchange is None:
                continue
            time = _first(_layers(record), _TIME_FIELDS)
            # Without a time or a response's id, the same line again may well be a retry.
            if time or (exchange.response and exchange.response.id):
                digest = hashlib.sha256(codec.encode(record)).digest()
                if digest in seen:
                    copies += 1
                    continue
                seen.add(digest)
            count += 1
            transcript.session = transcript.session or session_id(record, body)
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


def _is_other(path: str) -> bool:
    return any(word in path for word in ("count_tokens", "input_tokens", "embeddings", "moderat"))


def _exchange(record: JsonRecord, body: Json, fmt: Format | None) -> Exchange:
    sent = parse_request(body, fmt)
    answer = None if record is body else record.get("response", record.get("response_body"))
    response = _response(answer, sent.format)
    details = [answer] if type(answer) is dict else []
    status = _first([*details, record], ("status_code", "status"))
    note = (
        f"The request failed with HTTP {status}." if type(status) is int and status >= 400 else ""
    )
    return Exchange(sent, response, note, parse_time(_first(details, _TIME_FIELDS[:3])))


def _response(answer: Any, fmt: Format) -> Response | None:
    if type(answer) is dict:
        answer = _first([answer], ("body", "body_raw")) or answer
    return parse_wire_response(answer, fmt) if type(answer) is str else parse_response(answer)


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
