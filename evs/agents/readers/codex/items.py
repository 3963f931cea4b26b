"""Response items as messages, and whose words they are."""

import re
from collections.abc import Iterator
from typing import Any

from evs.agents.injected import is_from_codex
from evs.agents.readers.files import JsonRecord
from evs.eventstore import codec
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
    return message


def origin_of(item: JsonRecord, message: Message) -> Origin:
    if message.role != "user":
        return "model" if message.role == "assistant" else "harness"
    if item["type"] != "message":
        return "summary" if item["type"].startswith("compaction") else "harness"
    texts = [block.text for block in message.blocks if type(block) is Text]
    if texts and texts[0].startswith(_SUMMARY_OPENING):
        return "summary"
    typed = len(texts) < len(message.blocks) or not all(map(is_from_codex, texts))
    return "person" if typed else "harness"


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
