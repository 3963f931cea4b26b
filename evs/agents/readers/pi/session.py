"""A pi session as events: a tree of entries in one file, or in version 1 a plain list."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from evs.agents.context_diff.diff import draft_rewrite
from evs.agents.readers import fields
from evs.agents.readers.authorship import attribute_prompt
from evs.agents.readers.fields import call_key, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.model_switch import ReasoningTracker, make_reasoning_text
from evs.agents.readers.pi import messages
from evs.agents.readers.pi.messages import SystemPrompt, read_parts
from evs.agents.readers.pi.user_text import PICTURES_CAPTION, extract_typed, is_generated
from evs.agents.readers.transcript import Transcript, parse_time
from evs.eventstore import messages as m
from evs.eventstore.bodies import CallInfo, Remark, SessionInfo
from evs.eventstore.events import ContextCompacted, GapFound, ModelCalled, Purpose
from evs.eventstore.records import Draft, draft_epoch, draft_truncation

AGENT = "pi"

_BOOKKEEPING = frozenset({"custom", "label", "model_change", "thinking_level_change"})
_OPENCLAW_TYPES = ("openclaw", "model-snapshot")
_OPENCLAW_NOTICES = ("delivery-mirror", "gateway-injected")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# From 1.3, of 15 October 2026, another model's reasoning is dropped, and no longer sent as text.
_DROPS_REASONING_SINCE_US = 1_792_022_400_000_000
_EDIT_TRIGGER = "context_edit"
"""Not `edit`, which says that the user took the message back."""
_SUMMARY_NOTE = "The summariser was sent messages as text, in one request or in two."
_SIDE_NOTE = "The log has only the usage of this call."
_PICTURES_GAP = "A result with pictures was edited, and the replay may still show them."


@dataclass(frozen=True, slots=True)
class _Model:
    provider: str | None = None
    api: str | None = None
    name: str | None = None

    @property
    def wire(self) -> str | None:
        return messages.FORMATS.get(self.api or "")


@dataclass(slots=True)
class _Node:
    """An entry, with the messages that it put in the context and the state after it."""

    parent: "_Node | None" = None
    own: int | None = None
    """Its own message."""
    before: tuple[int, ...] = ()
    """The stand-ins and pictures that pi sends before it, to close the last reply's calls."""
    mark: int = 0
    unanswered: tuple[m.ToolCall, ...] = ()
    pictures: tuple[m.Image, ...] = ()
    model: _Model = _Model()
    system: SystemPrompt = field(default_factory=SystemPrompt)
    removed: frozenset[int] = frozenset()
    summary: int | None = None
    first_kept: "_Node | None" = None
    """Like `summary`, of the last compaction on this path."""


def _is_openclaw_notice(reply: JsonRecord) -> bool:
    """OpenClaw logs what it delivered to a chat as a reply, which no model wrote or is sent."""
    return reply.get("provider") == "openclaw" and reply.get("model") in _OPENCLAW_NOTICES


class PiSession:
    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.writer = FrameWriter(transcript)
        self.reasoning = ReasoningTracker(self.writer)
        self.tip = _Node()
        self.by_id: dict[str, _Node] = {}
        self.by_index: list[_Node] = []
        self.lines: set[tuple[object, ...]] = set()
        self.with_pictures: set[int] = set()
        self.forked_us = 0
        self.agent = AGENT

    def read(self, record: JsonRecord) -> str | None:
        """Read an entry. Returns its type if that is unknown."""
        self.writer.next_record(record.get("timestamp"))
        kind, name = record.get("type"), record.get("id")
        self._notice_relative(record)
        if kind == "title":
            return None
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
        node = replace(parent, parent=parent, own=None, before=()) if parent else _Node()
        self.writer.rewind(node.mark)
        self.tip = node
        self.by_index.append(node)
        if name:
            self.by_id[name] = node
        try:
            return self._entry(record)
        finally:
            node.mark = self.writer.mark

    def _notice_relative(self, record: JsonRecord) -> None:
        """Name the agent, if this is a record that only another one built on pi writes."""
        match record:
            case {"type": "title", "v": _} | {"type": "model_change", "model": str()}:
                agent = "oh-my-pi"
            case {"type": "custom", "customType": str(kind)} if kind.startswith(_OPENCLAW_TYPES):
                agent = "openclaw"
            case {"type": "message", "message": {"provider": "openclaw"}}:
                agent = "openclaw"
            case _:
                return
        start = self.transcript.drafts[0]
        start.event = structs.replace(start.event, agent=agent)
        self.agent = agent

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
        self.transcript.is_id_local = not _UUID.fullmatch(self.transcript.session)
        source = optional_text(header.get("parentSession") or header.get("branchedFrom"))
        if source:
            self.forked_us = parse_time(header.get("timestamp")) or 0
            source = re.split(r"[/\\]", source.removesuffix(".jsonl"))[-1].split("_", 1)[-1]
        info = SessionInfo(optional_text(header.get("cwd")), continues=source)
        self.transcript.start(self.agent, info=info)

    def _entry(self, record: JsonRecord) -> str | None:
        match kind := record.get("type"):
            case "message":
                return self._message(record["message"])
            case "compaction":
                self._add_side_call(record, "summary")
                self._compact(record)
            case "branch_summary":
                self._add_side_call(record, "summary")
                if text := fields.string(record["summary"]):
                    summary = m.Message.of("user", messages.BRANCH_WRAPPER.format(text))
                    self._say(summary, origin="summary")
            case "context_edit":
                self._edit(self.by_id.get(record["targetId"]), record["replacement"])
            case "usage":
                self._add_side_call(record, "other")
            case "custom_message":
                self._inject(record, read_parts(record["content"]))
            case "session_info":
                self.writer.describe(SessionInfo(title=optional_text(record.get("name"))))
            case _:
                return None if kind in _BOOKKEEPING else str(kind)
        return None

    def _message(self, message: dict[str, Any]) -> str | None:
        match role := message["role"]:
            case "assistant" if _is_openclaw_notice(message):
                notice = messages.read_reply(message["content"], None)
                self.writer.add_message(notice, "harness", staged=True)
            case "assistant":
                self._reply(message)
            case "toolResult":
                self._add_side_call(message, "other")
                self._result(message)
            case "user" if is_generated(message):
                self._inject(message, read_parts(message["content"]))
            case "user":
                prompt = m.Message("user", read_parts(message["content"]))
                prompt, origin = attribute_prompt(prompt, extract_typed)
                self._say(prompt, origin=origin)
            case "system":
                self._set_system(self.tip.system.patch(message))
            case "bashExecution":
                self._inject(message, (m.Text(messages.describe_shell_run(message)),))
            case "custom" | "hookMessage":
                self._inject(message, read_parts(message["content"]))
            case _:
                return f"message/{role}"
        return None

    def _set_system(self, system: SystemPrompt) -> None:
        if (epoch := system.to_epoch()) != self.tip.system.to_epoch():
            self.writer.change(draft_epoch(epoch))
        self.tip.system = system

    def _say(self, message: m.Message, **details: Any) -> int:
        self._close_calls()
        self.tip.own = self.writer.add_message(message, **details)
        return self.tip.own

    def _inject(self, logged: JsonRecord, parts: tuple[m.Part, ...]) -> None:
        if logged.get("excludeFromContext"):
            self.writer.add_message(m.Message("user", parts), "harness", staged=True)
        else:
            self._say(m.Message("user", parts), origin="harness")

    def _close_calls(self) -> None:
        """Before anything else, pi sends a result for each open call, then the pictures."""
        tip, add = self.tip, self.writer.add_message
        for call in tip.unanswered:
            stand_in = m.Message.result(call.id, messages.UNANSWERED, is_error=True)
            tip.before += (add(stand_in, "harness", tool=call.name),)
        if tip.pictures:
            shown = m.Message("user", (m.Text(PICTURES_CAPTION), *tip.pictures))
            tip.before += (add(shown, "harness"),)
        tip.unanswered, tip.pictures = (), ()

    def _reply(self, message: dict[str, Any]) -> None:
        model = _Model(*(optional_text(message.get(n)) for n in ("provider", "api", "model")))
        reply = messages.read_reply(message["content"], model.api)
        usage = messages.parse_usage(fields.mapping(message.get("usage")))
        time, response = self.transcript.time, optional_text(message.get("responseId"))
        self._close_calls()
        if model != self.tip.model:
            # A log does not name pi's version. Replies have had a duration since just before 1.3.
            drops = "durationMs" in message and time >= _DROPS_REASONING_SINCE_US
            self.reasoning.switch(model, messages.drop_reasoning if drops else make_reasoning_text)
            self.tip.model = model
        counts = [usage.input, usage.cache_read, usage.cache_write, usage.output]
        called = ModelCalled(
            optional_text(message.get("responseModel")) or model.name,
            format=model.wire,
            response=response,
            key=call_key(
                "pi", time or self.transcript.session, message.get("timestamp"), response, counts
            ),
            copied=time < self.forked_us,
            provider=model.provider,
            stop=optional_text(message.get("rawStopReason")),
        )
        failed = message.get("stopReason") in ("aborted", "error")
        why = optional_text(message.get("errorMessage")) or "The call failed."
        call = self.writer.note(called, CallInfo(note=why) if failed else None)
        if reply.blocks and failed:
            self.writer.add_message(reply, staged=True)
        elif reply.blocks:
            self.reasoning.add(self._say(reply), model)
            self.tip.unanswered = tuple(reply.tool_calls)
        if message.get("usage"):
            self.writer.note(structs.replace(usage, call=call))

    def _add_side_call(self, record: JsonRecord, purpose: Purpose) -> None:
        """Count what a summariser, a tool or an extension spent."""
        if not record.get("usage"):
            return
        usage, time = messages.parse_usage(record["usage"]), self.transcript.time
        # pi's own summariser uses the session's model. What a tool or a hook used is not logged.
        model = self.tip.model if purpose == "summary" and not record.get("fromHook") else _Model()
        same = record.get("id") or record.get("toolCallId")
        called = ModelCalled(
            optional_text(record.get("model")) or model.name,
            purpose,
            key=call_key("pi", time or self.transcript.session, same, usage.prompt, usage.output),
            copied=time < self.forked_us,
            provider=optional_text(record.get("provider")) or model.provider,
        )
        note = _SUMMARY_NOTE if purpose == "summary" else _SIDE_NOTE
        call = self.writer.note(called, CallInfo(note=note))
        # A tool, such as a subagent, reports one usage for any number of calls.
        self.writer.note(structs.replace(usage, call=call, summed="toolCallId" in record))

    def _result(self, message: dict[str, Any]) -> None:
        tip, parts = self.tip, read_parts(message["content"])
        call, _ = messages.split_call_id(message["toolCallId"], tip.model.wire)
        pictures: tuple[m.Image, ...] = ()
        if tip.model.wire == "openai":
            parts, pictures = messages.move_pictures_out(parts)
        result = m.Message("tool", (m.ToolResult(call, parts, bool(message.get("isError"))),))
        seq = tip.own = self.writer.add_message(result, tool=optional_text(message.get("toolName")))
        tip.unanswered = tuple(waiting for waiting in tip.unanswered if waiting.id != call)
        if pictures:
            tip.pictures += pictures
            self.with_pictures.add(seq)
        details = message.get("details")
        cut = details.get("truncation") if isinstance(details, dict) else None
        if isinstance(cut, dict) and cut.get("truncated"):
            spilled = "fullOutputPath" in message["details"]
            self.writer.change(draft_truncation(seq, result, spilled=spilled, whole=False))

    def _edit(self, target: _Node | None, replacement: JsonRecord | None) -> None:
        """Remove an earlier entry's message, or give it other content. The last edit wins."""
        if target is None or (seq := target.own) is None:
            return
        tip, logged = self.tip, self.writer.get_message(seq)
        shown = None
        if result := logged.tool_result:
            # Its call still needs an answer.
            content = replacement["content"] if replacement else messages.UNANSWERED
            failed = result.is_error or not replacement
            shown = m.Message("tool", (m.ToolResult("", read_parts(content), failed),))
        elif replacement and logged.role == "assistant":
            shown = messages.read_reply(replacement["content"], target.model.api)
        elif replacement:
            shown = m.Message("user", read_parts(replacement["content"]))
        tip.removed = tip.removed - {seq} if shown else tip.removed | {seq}
        gone = {call.id for call in logged.tool_calls}
        gone -= {call.id for call in shown.tool_calls} if shown else set()
        tip.unanswered = tuple(call for call in tip.unanswered if call.id not in gone)
        self.reasoning.discard(seq)
        seqs = self._list_context()
        old = [entry.seq for entry in self.writer.view().entries()]
        if draft := draft_rewrite(old, seqs, _EDIT_TRIGGER):
            self.writer.change(draft)
        if shown and seq in seqs:
            self.writer.change(draft_truncation(seq, shown, trigger=_EDIT_TRIGGER))
        if seq in self.with_pictures and seq in seqs:
            self.writer.note(GapFound("change"), Remark(_PICTURES_GAP))

    def _compact(self, record: JsonRecord) -> None:
        """The summary, then the entries on the path from the first kept one."""
        text = messages.COMPACTION_WRAPPER.format(fields.string(record["summary"]))
        first = self.by_id.get(record.get("firstKeptEntryId", ""))
        index, tip = record.get("firstKeptEntryIndex"), self.tip
        if isinstance(index, int) and 0 <= index < len(self.by_index):
            first = self.by_index[index]
        node: _Node | None = tip if first else None
        while node and node is not first:
            node = node.parent
        tip.first_kept = node or tip
        tip.summary = self.writer.add_message(m.Message.of("user", text), "summary", staged=True)
        items = tuple(self._list_context())
        before = fields.count(record.get("tokensBefore")) or None
        compacted = ContextCompacted(items, summary=tip.summary, reported_before=before)
        self.writer.change(Draft(compacted))
        if len(items) == 1:
            tip.unanswered, tip.pictures = (), ()
        if system := record.get("systemMessage"):
            self._set_system(SystemPrompt().patch(system))

    def _list_context(self) -> list[int]:
        """The messages on the path to the tip, from the last compaction's summary on."""
        tip, seqs = self.tip, []
        node: _Node | None = tip
        while node:
            if node.own and node.own not in tip.removed:
                seqs.append(node.own)
            if node is tip.first_kept:
                break
            seqs += reversed(node.before)
            node = node.parent
        return ([tip.summary] if tip.summary else []) + seqs[::-1]
