"""Calls and their usage. A response is logged over several lines, and each repeats its figures.

Side calls are those that the main log never shows: the summariser's, and other uses of the same
context.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.fields import call_key, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.transcript import Transcript
from evs.eventstore.events import ROOT, ModelCalled, Purpose, UsageReported

# Providers' ids are long and random. Short ones come from mocks, proxies and redaction.
_UNIQUE_ID_MIN_CHARS = 20
_PREFIXES = ("agent-acompact-", "agent-aprompt_suggestion-")


def is_unique(response: str) -> bool:
    return len(response) >= _UNIQUE_ID_MIN_CHARS and "REDACTED" not in response


def key_of(record: JsonRecord, response: str) -> str:
    """Forks repeat a response's id and its first line's uuid, or say which uuid it had."""
    if is_unique(response):
        return call_key(response)
    return call_key(response, (record.get("forkedFrom") or {}).get("messageUuid", record["uuid"]))


def parse_counts(usage: dict[str, Any]) -> tuple[int, ...]:
    """In the order of `UsageReported`'s fields."""
    return (
        fields.count(usage.get("input_tokens")),
        fields.count(usage.get("cache_read_input_tokens")),
        fields.count(usage.get("cache_creation_input_tokens")),
        fields.count(usage.get("output_tokens")),
        fields.count((usage.get("output_tokens_details") or {}).get("thinking_tokens")),
        fields.count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")),
    )


@dataclass(slots=True)
class UsageTally:
    """The largest figures that a call's lines have given so far."""

    call: int
    figures: tuple[int, ...] = ()
    finished: bool = False
    _last: object = None

    def update(self, message: dict[str, Any]) -> UsageReported | None:
        """A new report, if this line says more than those before it."""
        usage, finished = message.get("usage"), self.finished or bool(message.get("stop_reason"))
        if not usage or (usage == self._last and finished == self.finished):
            return None
        self._last = usage
        figures = parse_counts(usage)
        if self.figures:
            figures = tuple(map(max, figures, self.figures))
        if (figures, finished) == (self.figures, self.finished):
            return None
        self.figures, self.finished = figures, finished
        uncached, read, written, output, reasoning, hour = figures
        return UsageReported(
            self.call, uncached, read, written, output, reasoning, hour, None, not finished
        )

    def may_continue(self, message: dict[str, Any]) -> bool:
        """Whether a line with this call's id has its prompt's size too."""
        usage = message.get("usage")
        return not usage or not self.figures or parse_counts(usage)[:3] == self.figures[:3]


def holds_side_calls(name: str) -> bool:
    return name.rpartition("/")[2].startswith(_PREFIXES) or "/model-calls/" in name


@dataclass(slots=True)
class TreePosition:
    """A place in a thread's tree, and the event after which the context is as it was there."""

    mark: int
    response: str | None = None
    has_calls: bool = False
    behind: list[int] = field(default_factory=list)
    """The messages that already follow the response, which its later lines must go before."""
    is_caveat: bool = False


Positions = Mapping[str, TreePosition]
"""By the uuid of each record."""


@dataclass(slots=True)
class _SideCall:
    key: str
    time: int
    purpose: Purpose
    model: str | None
    anchor: str | None
    """The last record of the conversation that it was sent."""
    lines: list[dict[str, Any]] = field(default_factory=list)


class SideCalls:
    def __init__(self, transcript: Transcript, files: Files, names: list[str]) -> None:
        self.transcript = transcript
        self._waiting: dict[str, _SideCall] = {}
        for name in names:
            # Each record leads back to the request that it belongs to, or into the conversation.
            roots: dict[str, Any] = {}
            for line, record in transcript.records(name, files.text(name)):
                with transcript.reading(name, line, record):
                    self._read(name, record, roots)
        transcript.time = 0

    def _read(self, name: str, record: JsonRecord, roots: dict[str, Any]) -> None:
        if "uuid" not in record:
            return
        parent = record.get("parentUuid")
        data = record.get("attachment") or {}
        root = roots[record["uuid"]] = data.get("sent") or roots.get(parent or "", parent)
        self.transcript.at(record.get("timestamp"))
        if "came" in data:
            sent, line = root if isinstance(root, dict) else {}, data["came"]
            runs = (sent.get("from") or {}).get("runs", ())
            ends = [run["last"] for run in runs if run.get("agentId") != record.get("agentId")]
            source, model, anchor = str(data.get("source")), sent.get("model"), ends and ends[-1]
            key = key_of(record, "")
        elif record["type"] == "assistant" and not isinstance(root, dict):
            line = record["message"]
            source, model, anchor = name.rpartition("/")[2], line.get("model"), root
            response = line["id"]
            key = roots.setdefault(f"call {response}", key_of(record, response))
        else:
            return
        parse_counts(line.get("usage") or {})  # a malformed line is reported here
        if model != "<synthetic>":
            purpose: Purpose = (
                "summary" if "compact" in source else "title" if "title" in source else "other"
            )
            call = _SideCall(
                key, self.transcript.time, purpose, optional_text(model), optional_text(anchor)
            )
            self._waiting.setdefault(key, call).lines.append(line)

    def write_due(self, frame: str, positions: Positions) -> None:
        """Write the calls that were made from a thread's context up to now."""
        for call in list(self._waiting.values()):
            if call.anchor in positions and call.time <= self.transcript.time:
                self._write(call, frame, positions)

    def write_remaining(self, threads: Mapping[str, Positions]) -> None:
        for call in list(self._waiting.values()):
            frame = next((name for name in threads if call.anchor in threads[name]), ROOT)
            self._write(call, frame, threads[frame])

    def _write(self, call: _SideCall, frame: str, positions: Positions) -> None:
        del self._waiting[call.key]
        transcript, position = self.transcript, positions.get(call.anchor or "")
        saw = position.mark if position else 0
        called = ModelCalled(call.model, call.purpose, saw, format="anthropic", key=call.key)
        time, transcript.time = transcript.time, call.time
        tally = UsageTally(transcript.add(call.key, called, None, frame))
        for line in call.lines:
            if report := tally.update(line):
                transcript.add(call.key, report, None, frame)
        transcript.time = time
