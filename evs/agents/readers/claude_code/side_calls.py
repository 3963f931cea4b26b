"""Calls that the main log never shows: the summariser's, and other uses of the same context."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from evs.agents.readers.claude_code import usage
from evs.agents.readers.claude_code.conversation import ClaudeThread
from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord
from evs.eventstore.events import ModelCalled, Purpose

if TYPE_CHECKING:
    from evs.agents.readers.claude_code.session import ClaudeSession

_PREFIXES = ("agent-acompact-", "agent-aprompt_suggestion-")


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
    def __init__(self, session: "ClaudeSession", names: list[str]) -> None:
        self.transcript = transcript = session.transcript
        self._waiting: dict[str, _SideCall] = {}
        for name in names:
            # Each record leads back to the request that it belongs to, or into the conversation.
            roots: dict[str, Any] = {}
            for line, record in transcript.records(name, session.files.text(name)):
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

    def before_compaction(self, conversation: ClaudeThread) -> None:
        for call in list(self._waiting.values()):
            if call.anchor in conversation.spots and call.time <= self.transcript.time:
                self._write(call, conversation)

    def write_the_rest(self, root: ClaudeThread, others: list[ClaudeThread]) -> None:
        for call in list(self._waiting.values()):
            self._write(call, next((c for c in (root, *others) if call.anchor in c.spots), root))

    def _write(self, call: _SideCall, conversation: ClaudeThread) -> None:
        del self._waiting[call.key]
        transcript, frame = self.transcript, conversation.thread.frame
        spot = conversation.spots.get(call.anchor or "")
        saw = spot.mark if spot else 0
        called = ModelCalled(call.model, call.purpose, saw, format="anthropic", key=call.key)
        time, transcript.time = transcript.time, call.time
        tally = usage.UsageTally(transcript.add(call.key, called, None, frame))
        for line in call.lines:
            if report := tally.update(line):
                transcript.add(call.key, report, None, frame)
        transcript.time = time
