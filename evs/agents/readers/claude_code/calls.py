"""Calls and their usage. A response is logged over several lines, and each repeats its figures.

Side calls are those that the main log never shows: the summariser's, and other uses of the same
context.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.claude_code.tree import Positions
from evs.agents.readers.fields import call_key, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.transcript import Transcript
from evs.eventstore.events import ROOT, ModelCalled, Purpose, UsageReported
from evs.providers.parser import is_unique_response, parse_tier
from evs.providers.server_state import is_itemised, runs_server_tool

_UUID = re.compile(rb'"uuid":\s*"([^"]+)"')
_PREFIXES = ("agent-acompact-", "agent-aprompt_suggestion-")


def key_of(record: JsonRecord, response: str) -> str:
    """Forks repeat a response's id and its first line's uuid, or say which uuid it had."""
    return call_key(response) if is_unique_response(response) else key_by_line(record, response)


def key_by_line(record: JsonRecord, response: str) -> str:
    """The key of a call whose response id others may have too."""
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
class BlockTally:
    """What the blocks on a reply's lines have shown so far."""

    count: int = 0
    ran_server_tool: bool = False

    def add(self, line: dict[str, Any]) -> None:
        content = line.get("content")
        blocks = content if isinstance(content, list) else []
        labels = (str(block.get("type")) for block in blocks if isinstance(block, dict))
        self.ran_server_tool |= runs_server_tool(labels, self.count)
        self.count += len(blocks)

    def is_summed(self, usage: object) -> bool:
        return self.ran_server_tool and not is_itemised(usage)


@dataclass(slots=True)
class UsageTally:
    """The largest figures that a call's lines have given so far."""

    call: int
    figures: tuple[int, ...] = ()
    finished: bool = False
    tier: str | None = None
    summed: bool = False
    _last: object = None

    def update(
        self, usage: dict[str, Any] | None, *, finished: bool, summed: bool
    ) -> UsageReported | None:
        """A new report, if this line says more than those before it."""
        finished = finished or self.finished
        if not usage or (usage, finished, summed) == (self._last, self.finished, self.summed):
            return None
        self._last = usage
        searches = fields.count((usage.get("server_tool_use") or {}).get("web_search_requests"))
        figures = (*parse_counts(usage), searches)
        if self.figures:
            figures = tuple(map(max, figures, self.figures))
        tier = parse_tier(usage.get("speed")) or parse_tier(usage.get("service_tier")) or self.tier
        if (figures, finished, tier, summed) == (
            self.figures,
            self.finished,
            self.tier,
            self.summed,
        ):
            return None
        self.figures, self.finished, self.tier, self.summed = figures, finished, tier, summed
        uncached, read, written, output, reasoning, hour, searches = figures
        counts = uncached, read, written, output, reasoning, hour
        return UsageReported(
            self.call, *counts, partial=not finished, tier=tier, searches=searches, summed=summed
        )


def holds_side_calls(name: str) -> bool:
    return name.rpartition("/")[2].startswith(_PREFIXES) or "/model-calls/" in name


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
        self.transcript, self._files = transcript, files
        self._waiting: dict[str, _SideCall] = {}
        for name in names:
            # Each record leads back to the request that it belongs to, or into the conversation.
            roots: dict[str, Any] = {}
            for line, record in transcript.records(name, files.text(name)):
                with transcript.reading(name, line, record):
                    self._read(name, record, roots)
        transcript.time = 0

    @cached_property
    def _conversation(self) -> set[str]:
        """The ids of the main log's records."""
        return {uuid.decode(errors="replace") for uuid in _UUID.findall(self._files.text())}

    def _read(self, name: str, record: JsonRecord, roots: dict[str, Any]) -> None:
        if "uuid" not in record:
            return
        if "/model-calls/" not in name and record["uuid"] in self._conversation:
            return  # some versions write the conversation out again before the side call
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
        response = optional_text(call.lines[0].get("id"))
        called = ModelCalled(
            call.model, call.purpose, saw, format="anthropic", response=response, key=call.key
        )
        time, transcript.time = transcript.time, call.time
        tally = UsageTally(transcript.add(call.key, called, None, frame))
        blocks = BlockTally()
        for line in call.lines:
            blocks.add(line)
            usage, finished = line.get("usage"), bool(line.get("stop_reason"))
            if report := tally.update(usage, finished=finished, summed=blocks.is_summed(usage)):
                transcript.add(call.key, report, None, frame)
        transcript.time = time
