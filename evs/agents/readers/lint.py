"""Checking the requests in a file, however it was saved."""

from msgspec import Struct

from evs.agents.readers import files
from evs.agents.readers.requests import find_request
from evs.errors import UnreadableLog
from evs.eventstore.source_text import to_utf8
from evs.providers.formats import Format, Json
from evs.providers.lint import LintProblem, lint
from evs.providers.requests import detect_path_format, detect_request_format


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
