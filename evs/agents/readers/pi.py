"""The reader for pi: a tree of entries in one file, or in version 1 a plain list."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.authorship import attribute_prompt, strip_elements
from evs.agents.readers.base import Files, Reader, Sample
from evs.agents.readers.fields import call_key, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.transcript import Transcript, parse_time
from evs.eventstore import messages as m
from evs.eventstore.bodies import CallInfo, SessionInfo
from evs.eventstore.events import ContextCompacted, ModelCalled, UsageReported
from evs.eventstore.records import Draft, draft_truncation

_BOOKKEEPING = frozenset({"custom", "label", "model_change", "session", "thinking_level_change"})
_FORMATS = {
    "anthropic-messages": "anthropic",
    "openai-completions": "openai",
    "openai-responses": "responses",
    "openai-codex-responses": "responses",
    "azure-openai-responses": "responses",
}
_SHELL_RUN = re.compile(r"Ran `[^\n]*`\n(?:```\n|\(no output\))")
_EXPANSIONS = ('<skill name="', '<file name="')
_UNANSWERED = "No result provided"


class Pi(Reader):
    name = "pi"
    version = 2

    def detect(self, sample: Sample) -> bool:
        return any(r.get("type") == "session" and "id" in r and "cwd" in r for r in sample.records)

    def read(self, files: Files) -> Transcript:
        transcript = Transcript()
        transcript.start(self.name)
        session = _PiParser(transcript)
        records = transcript.records(files.main, files.text())
        transcript.read_records(files.main, records, session.read)
        return transcript

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterator[Path]:
        def configured(name: str) -> Path | None:
            value = environ.get(name)
            return home / value.removeprefix("~/") if value else None

        if sessions := configured("PI_CODING_AGENT_SESSION_DIR"):
            yield from sorted(sessions.rglob("*.jsonl"))
        root = configured("PI_CODING_AGENT_DIR") or home / ".pi" / "agent"
        wanted = re.sub(r"[/\\:]", "-", str(folder or "")).strip("-")
        for project in sorted((root / "sessions").glob("*/")):
            name = project.name.strip("-")
            if name.startswith(wanted) or wanted.startswith(name):
                yield from sorted(project.glob("*.jsonl"))


@dataclass(slots=True)
class _Node:
    """An entry, with the messages that it put in the context and the context after it."""

    parent: "_Node | None"
    said: list[int]
    mark: int = 0
    unanswered: tuple[m.ToolCall, ...] = ()


class _PiParser:
    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.writer = FrameWriter(transcript)
        self.tip = _Node(None, [])
        self.by_id: dict[str, _Node] = {}
        self.by_index: list[_Node] = []
        self.lines: set[tuple[object, ...]] = set()
        self.forked_us = 0

    def read(self, record: JsonRecord) -> str | None:
        """Read an entry. Returns its type if that is unknown."""
        self.writer.next_record(record.get("timestamp"))
        kind, name = record.get("type"), record.get("id")
        if kind == "session":
            self.by_index.append(self.tip)
            if not self.transcript.session:
                self._begin(record)
            return None
        if self._is_repeat(record):
            return None
        parent: _Node | None = self.tip
        if "parentId" in record:
            parent = self.by_id.get(record["parentId"], self.tip) if record["parentId"] else None
        node = _Node(parent, [], parent.mark, parent.unanswered) if parent else _Node(None, [])
        self.writer.rewind(node.mark)
        self.tip = node
        self.by_index.append(node)
        if name:
            self.by_id[name] = node
        try:
            return self._entry(record)
        finally:
            node.mark = self.writer.mark

    def _is_repeat(self, record: JsonRecord) -> bool:
        if "id" in record:
            return record["id"] in self.by_id
        if not record.get("timestamp"):
            return False
        message = record.get("message") or {}
        said = record["timestamp"], record.get("type"), message.get("role")
        line = (*said, message.get("timestamp"), message.get("toolCallId"))
        if line not in self.lines:
            self.lines.add(line)
            return False
        return message.get("timestamp") is not None

    def _begin(self, header: JsonRecord) -> None:
        self.transcript.session = str(header["id"])
        source = optional_text(header.get("parentSession") or header.get("branchedFrom"))
        if source:
            self.forked_us = parse_time(header.get("timestamp")) or 0
            source = source.removesuffix(".jsonl").rpartition("_")[2]
        info = SessionInfo(optional_text(header.get("cwd")), continues=source)
        self.transcript.start(Pi.name, info=info)

    def _entry(self, record: JsonRecord) -> str | None:
        match kind := record.get("type"):
            case "message":
                return self._message(record["message"])
            case "compaction":
                self._compact(record)
            case "branch_summary":
                if record["summary"]:
                    self._say(m.Message("user", _parts(record["summary"])), origin="summary")
            case "custom_message":
                self._say(m.Message("user", _parts(record["content"])), origin="harness")
            case "session_info":
                self.writer.describe(SessionInfo(title=optional_text(record.get("name"))))
            case _:
                return None if kind in _BOOKKEEPING else str(kind)
        return None

    def _message(self, message: dict[str, Any]) -> str | None:
        match role := message["role"]:
            case "assistant":
                self._reply(message)
            case "toolResult":
                self._result(message)
            case "user":
                prompt = m.Message("user", _parts(message["content"]))
                prompt, origin = attribute_prompt(prompt, extract_typed)
                self._say(prompt, origin=origin)
            case "bashExecution":
                shown = m.Message.of("user", _shell_text(message))
                if message.get("excludeFromContext"):
                    self.writer.add_message(shown, staged=True, origin="harness")
                else:
                    self._say(shown, origin="harness")
            case "custom" | "hookMessage":
                self._say(m.Message("user", _parts(message["content"])), origin="harness")
            case _:
                return f"message/{role}"
        return None

    def _say(self, message: m.Message, **details: Any) -> None:
        self._answer_open_calls()
        self.tip.said.append(self.writer.add_message(message, **details))

    def _answer_open_calls(self) -> None:
        """Before anything else is sent, pi gives each unanswered call a stand-in result."""
        tip = self.tip
        for call in tip.unanswered:
            stand_in = m.Message.result(call.id, _UNANSWERED, is_error=True)
            seq = self.writer.add_message(stand_in, origin="harness", tool=call.name)
            tip.said.append(-seq)  # it belongs to the call, and no cut may begin with it
        tip.unanswered = ()

    def _reply(self, message: dict[str, Any]) -> None:
        wire = _FORMATS.get(message.get("api", ""))
        blocks = tuple(map(_block, message["content"]))
        reply = m.Message("assistant", blocks, wire or optional_text(message.get("api")))
        usage = message.get("usage") or {}
        counts = [
            fields.count(usage.get(n)) for n in ("input", "cacheRead", "cacheWrite", "output")
        ]
        self._answer_open_calls()
        response = optional_text(message.get("responseId"))
        time = self.transcript.time
        called = ModelCalled(
            optional_text(message.get("model")),
            format=wire,
            response=response,
            key=call_key(
                "pi", time or self.transcript.session, message.get("timestamp"), response, counts
            ),
            copied=time < self.forked_us,
            provider=optional_text(message.get("provider")),
        )
        failed = message.get("stopReason") in ("aborted", "error")
        why = optional_text(message.get("errorMessage")) or "The call failed."
        call = self.writer.note(called, CallInfo(note=why) if failed else None)
        if blocks and failed:
            self.writer.add_message(reply, staged=True)
        elif blocks:
            self._say(reply)
            self.tip.unanswered = tuple(reply.tool_calls)
        if usage:
            cost = fields.cost((usage.get("cost") or {}).get("total"))
            uncached, read, written, output = counts
            self.writer.note(UsageReported(call, uncached, read, written, output, cost=cost))

    def _result(self, message: dict[str, Any]) -> None:
        call, tip = fields.string(message["toolCallId"]), self.tip
        block = m.ToolResult(call, _parts(message["content"]), bool(message.get("isError")))
        result = m.Message("tool", (block,))
        seq = self.writer.add_message(result, tool=optional_text(message.get("toolName")))
        tip.said.append(seq)
        tip.unanswered = tuple(waiting for waiting in tip.unanswered if waiting.id != call)
        details = message.get("details")
        cut = details.get("truncation") if isinstance(details, dict) else None
        if isinstance(cut, dict) and cut.get("truncated"):
            spilled = "fullOutputPath" in message["details"]
            self.writer.change(draft_truncation(seq, result, spilled=spilled, whole=False))

    def _compact(self, record: JsonRecord) -> None:
        """The summary, then the entries on the path from the first kept one."""
        text = m.Message("user", _parts(record["summary"]))
        first = self.by_id.get(record.get("firstKeptEntryId", ""))
        index = record.get("firstKeptEntryIndex")
        if isinstance(index, int) and 0 <= index < len(self.by_index):
            first = self.by_index[index]
        kept: list[int] = []
        node = self.tip if first else None
        while node and node is not first:
            kept += map(abs, reversed(node.said))
            node = node.parent
        kept = kept + [seq for seq in reversed(node.said) if seq > 0] if node else []
        summary = self.writer.add_message(text, staged=True, origin="summary")
        before = fields.count(record.get("tokensBefore")) or None
        items = (summary, *reversed(kept))
        self.writer.change(Draft(ContextCompacted(items, summary=summary, reported_before=before)))
        if not kept:
            self.tip.unanswered = ()


def is_shell_run(text: str) -> bool:
    """Whether a text in a raw request is pi's report of a command that the user ran."""
    return _SHELL_RUN.match(text) is not None


def extract_typed(text: str) -> str:
    """Return a prompt without the skills and files that pi has put before it."""
    return strip_elements(text, "skill|file") if text.startswith(_EXPANSIONS) else text


def _parts(content: Any) -> tuple[m.Part, ...]:
    return (m.Text(content),) if isinstance(content, str) else tuple(map(_part, content))


def _part(block: dict[str, Any]) -> m.Part:
    if block["type"] == "text":
        return m.Text(fields.string(block["text"]))
    if block["type"] == "image":
        return m.Image(optional_text(block.get("mimeType")), fields.string(block["data"]))
    return m.Opaque(str(block["type"]), block)


def _block(block: dict[str, Any]) -> m.Block:
    if block["type"] == "toolCall":
        return m.ToolCall(
            fields.string(block["id"]), fields.string(block["name"]), block.get("arguments")
        )
    if block["type"] == "thinking":
        return m.Thinking(
            fields.string(block["thinking"]), optional_text(block.get("thinkingSignature"))
        )
    return _part(block)


def _shell_text(run: dict[str, Any]) -> str:
    """A command that the user ran, laid out as pi sends it."""
    output = f"```\n{run['output']}\n```" if run.get("output") else "(no output)"
    parts = [f"Ran `{run['command']}`\n{output}"]
    if run.get("cancelled"):
        parts.append("(command cancelled)")
    elif run.get("exitCode"):
        parts.append(f"Command exited with code {run['exitCode']}")
    if run.get("truncated") and run.get("fullOutputPath"):
        parts.append(f"[Output truncated. Full output: {run['fullOutputPath']}]")
    return "\n\n".join(parts)
