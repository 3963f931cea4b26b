"""Calls that the main log never shows: the summariser's, and other uses of the same context."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evs.agents.readers.base import Files
from evs.agents.readers.claude_code import usage
from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.transcript import Transcript
from evs.eventstore.events import ROOT, ModelCalled, Purpose

_PREFIXES = ("agent-acompact-", "agent-aprompt_suggestion-")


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
            key = usage.key_of(record, "")
        elif record["type"] == "assistant" and not isinstance(root, dict):
            line = record["message"]
            source, model, anchor = name.rpartition("/")[2], line.get("model"), root
            response = line["id"]
            key = roots.setdefault(f"call {response}", usage.key_of(record, response))
        else:
            return
        usage.parse_counts(line.get("usage") or {})  # a malformed line is reported here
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
        tally = usage.UsageTally(transcript.add(call.key, called, None, frame))
        for line in call.lines:
            if report := tally.update(line):
                transcript.add(call.key, report, None, frame)
        transcript.time = time
