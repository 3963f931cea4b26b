"""Response items as messages, and whose words they are."""

import math
import re
from collections.abc import Iterator
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.authorship import attribute_prompt
from evs.agents.readers.codex.user_text import extract_typed
from evs.agents.readers.files import JsonRecord
from evs.eventstore import codec
from evs.eventstore.messages import Message, Opaque, Origin, Text, ToolCall
from evs.providers.parser import parse_messages

_BYTES_PER_TOKEN = 4
_POLICY_ALLOWANCE = 1.2
_USUAL_OUTPUT_MAX_BYTES = 48_000
"""For the versions that log no limit: that of every model in Codex's own list."""
NOT_SENT = frozenset({"ghost_snapshot"})
_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
_OTHER_TYPES = ("message", "reasoning", "agent_message", *_COMPACTIONS)
_PRIVATE_FIELD = "internal_chat_message_metadata_passthrough"
_SUMMARY_OPENING = "Another language model started to solve"
_CUT = re.compile(r"…\d+ (?:chars|tokens) truncated…")
_COMMUNICATION_FIELDS = {"author", "recipient", "content", "trigger_turn"}
_NOTIFICATION = "<subagent_notification>"


def is_known(kind: str) -> bool:
    return kind in _OTHER_TYPES or kind.endswith(("_call", "_output"))


def message_of(item: JsonRecord) -> Message:
    if _PRIVATE_FIELD in item:
        item = {name: value for name, value in item.items() if name != _PRIVATE_FIELD}
    if item["type"] == "agent_message" and (parts := item.get("content")):
        return Message("user", tuple(map(_read_agent_part, parts)))
    if item["type"] == "function_call_output" and item.get("call_id") is None:
        # It answers no call, so the model reads it as a message.
        result = message_of(item | {"call_id": "none"}).tool_result
        assert result is not None
        return Message("user", result.content)
    (message,) = parse_messages(item, "responses")
    return attribute_prompt(message, extract_typed)[0] if message.role == "user" else message


def _read_agent_part(part: JsonRecord) -> Text | Opaque:
    return Text(str(part["text"])) if "text" in part else Opaque(str(part["type"]), part)


def convert_communication(sent: JsonRecord) -> JsonRecord:
    """Return the item that an `inter_agent_communication` record puts in the history."""
    if secret := sent.get("encrypted_content"):
        heading = (
            f"Message Type: {'NEW_TASK' if sent.get('trigger_turn') else 'MESSAGE'}\n"
            f"Task name: {sent['recipient']}\nSender: {sent['author']}\nPayload:\n"
        )
        content = [{"text": heading}, {"type": "encrypted_content", "encrypted_content": secret}]
    else:
        content = [{"text": fields.string(sent["content"])}]
    return {"type": "agent_message", "content": content}


def is_from_agent(item: JsonRecord, message: Message) -> bool:
    """Whether another agent sent this. Some versions give it as JSON under the assistant's role."""
    if item["type"] != "message" or message.role != "assistant":
        return bool(item["type"] == "agent_message")
    text = message.text
    return text.startswith('{"') and json_object(text).keys() >= _COMMUNICATION_FIELDS


def make_stand_in(call: ToolCall) -> Message:
    """Return the result that Codex sends, and does not log, for a call that has none."""
    is_custom = (call.extra or {}).get("type") == "custom_tool_call"
    kind = "custom_tool_call_output" if is_custom else "function_call_output"
    return message_of({"type": kind, "call_id": call.id, "output": "aborted"})


def origin_of(item: JsonRecord, message: Message) -> Origin:
    if message.role != "user":
        return "model" if message.role == "assistant" else "harness"
    if item["type"] != "message":
        return "summary" if item["type"] in _COMPACTIONS else "harness"
    texts = [block.text for block in message.blocks if type(block) is Text]
    if texts and texts[0].startswith(_SUMMARY_OPENING):
        return "summary"
    return attribute_prompt(message, extract_typed)[1]


def is_encrypted(message: Message) -> bool:
    return any(type(block) is Opaque for block in message.blocks)


def was_cut(output: str) -> bool:
    return " truncated…" in output and _CUT.search(output) is not None


def cut_output(output: str, max_bytes: int) -> str:
    """Return an output that is over the limit as Codex sends it, without its middle."""
    data, half = output.encode(errors="replace"), max_bytes // 2
    tokens = math.ceil((len(data) - max_bytes) / _BYTES_PER_TOKEN)
    start, end = (piece.decode(errors="ignore") for piece in (data[:half], data[-half:]))
    return f"{start}…{tokens} tokens truncated…{end}"


def find_output_limit(metadata: JsonRecord, policy: JsonRecord) -> tuple[int, bool]:
    """Return the bytes that are sent of an output, and whether `cut_output` gives those bytes."""
    if tokens := fields.count(metadata.get("fallback_token_limit_override")):
        return tokens * _BYTES_PER_TOKEN, True
    if limit := math.ceil(fields.count(policy.get("limit")) * _POLICY_ALLOWANCE):
        return (
            (limit * _BYTES_PER_TOKEN, True) if policy.get("mode") == "tokens" else (limit, False)
        )
    return _USUAL_OUTPUT_MAX_BYTES, False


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
