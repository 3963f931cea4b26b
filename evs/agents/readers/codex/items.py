"""Response items as messages, whose words they are, and the calls that made them.

A rollout marks neither where calls begin nor what they cost, so both are inferred. A call is a run
of items that the model made. Its usage is the next token count that moves the running total; early
versions log that count before the items.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from evs.agents.readers import fields
from evs.agents.readers.authorship import attribute_prompt
from evs.agents.readers.codex.user_text import extract_typed
from evs.agents.readers.fields import call_key
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore import codec
from evs.eventstore.events import ModelCalled, Purpose, UsageReported
from evs.eventstore.messages import Message, Opaque, Origin, Text
from evs.providers.parser import parse_messages

NOT_SENT = frozenset({"ghost_snapshot"})
_OTHER_TYPES = ("message", "reasoning", "agent_message", "compaction", "compaction_summary")
_PRIVATE_FIELD = "internal_chat_message_metadata_passthrough"
_SUMMARY_OPENING = "Another language model started to solve"
_CUT = re.compile(r"…\d+ (?:chars|tokens) truncated…")
_NOTIFICATION = "<subagent_notification>"


def is_known(kind: str) -> bool:
    return kind in _OTHER_TYPES or kind.endswith(("_call", "_output"))


def message_of(item: JsonRecord) -> Message:
    if _PRIVATE_FIELD in item:
        item = {name: value for name, value in item.items() if name != _PRIVATE_FIELD}
    if item["type"] == "agent_message":
        texts = [Text(str(part["text"])) for part in item.get("content", ()) if "text" in part]
        if texts:
            return Message("user", tuple(texts))
    (message,) = parse_messages(item, "responses")
    return attribute_prompt(message, extract_typed)[0] if message.role == "user" else message


def origin_of(item: JsonRecord, message: Message) -> Origin:
    if message.role != "user":
        return "model" if message.role == "assistant" else "harness"
    if item["type"] != "message":
        return "summary" if item["type"].startswith("compaction") else "harness"
    texts = [block.text for block in message.blocks if type(block) is Text]
    if texts and texts[0].startswith(_SUMMARY_OPENING):
        return "summary"
    return attribute_prompt(message, extract_typed)[1]


def is_encrypted(message: Message) -> bool:
    return any(type(block) is Opaque for block in message.blocks)


def was_cut(output: str) -> bool:
    return " truncated…" in output and _CUT.search(output) is not None


def json_object(text: str) -> dict[str, Any]:
    """A tool's output as an object, or an empty one if it is a plain error message."""
    try:
        value = codec.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def parse_subagent_results(text: str) -> Iterator[tuple[str, bool, str]]:
    """The subagents that a notification or a wait reports on: id, success and last words."""
    if text.startswith(_NOTIFICATION):
        said = json_object(text[len(_NOTIFICATION) : text.rfind("</")])
        statuses = {str(said.get("agent_path") or said.get("agent_id")): said.get("status")}
    else:
        statuses = json_object(text).get("status") or {}
    for agent, status in statuses.items() if isinstance(statuses, dict) else ():
        if isinstance(status, dict) and status.keys() & {"completed", "errored"}:
            yield agent, "completed" in status, str(next(iter(status.values())) or "")


class CallTracker:
    def __init__(self, writer: FrameWriter) -> None:
        self.writer = writer
        self.model: str | None = None
        self.window: int | None = None
        self.turn = ""
        """The turn's id, or failing that the thread's. A fork's copy of a call has the same."""
        self.copying = False
        self._last = 0
        self._replying = self._awaits_usage = self._cut_off = False
        self._total: dict[str, Any] = {}

    def replied(self, identity: object, purpose: Purpose, upcoming: Iterable[JsonRecord]) -> None:
        """An item that the model made comes next."""
        if self._replying or self._cut_off:
            return
        if self._total and not self._awaits_usage and self._never_counted(upcoming):
            self._cut_off = True
            return
        self._begin(identity, purpose)
        self._replying = self._awaits_usage = True

    def _never_counted(self, upcoming: Iterable[JsonRecord]) -> bool:
        """Whether the turn ends first: the reply was interrupted, or a fork copied half of it."""
        for event in upcoming:
            info = event.get("info")
            if isinstance(info, dict) and info.get("total_token_usage") != self._total:
                return False
            if event.get("type") in ("task_started", "turn_aborted"):
                return True
        return False

    def interrupt(self) -> None:
        """Something entered the context, so the model's next item is of another call."""
        self._replying = False

    def end_turn(self) -> None:
        self._replying = self._awaits_usage = self._cut_off = False

    def counted(self, info: dict[str, Any]) -> None:
        self.window = fields.count(info.get("model_context_window")) or self.window
        total, usage = info["total_token_usage"], info["last_token_usage"]
        prompt, output = fields.count(usage["input_tokens"]), fields.count(usage["output_tokens"])
        if total != self._total and (prompt or output):
            self._replying = not self._awaits_usage
            if self._replying:
                self._begin(usage, "turn")
            self._awaits_usage = False
            read = fields.count(usage.get("cached_input_tokens"))
            written = fields.count(usage.get("cache_write_input_tokens"))
            reasoning = fields.count(usage.get("reasoning_output_tokens"))
            uncached = max(0, prompt - read - written)
            self.writer.note(UsageReported(self._last, uncached, read, written, output, reasoning))
        self._total = total

    def last_was_summary(self) -> None:
        """Older versions do not mark the summariser's call; the compaction after it tells."""
        draft = self.writer.transcript.drafts[self._last - 1]
        draft.event = structs.replace(draft.event, purpose="summary")

    def _begin(self, identity: object, purpose: Purpose) -> None:
        key = call_key(self.turn, self._total.get("total_tokens"), identity)
        called = ModelCalled(
            self.model, purpose, None, self.window, "responses", key=key, copied=self.copying
        )
        self._last = self.writer.note(called)
