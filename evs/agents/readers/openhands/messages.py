"""OpenHands events as the messages that the SDK sends for them."""

from evs.agents.readers import fields
from evs.agents.readers.authorship import mark_user_text
from evs.agents.readers.fields import mapping, optional_text, sequence, string
from evs.agents.readers.files import JsonRecord
from evs.eventstore.bodies import Epoch, ToolSpec
from evs.eventstore.messages import (
    Block,
    Message,
    Opaque,
    Origin,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserText,
)

RESULT_KINDS = ("ObservationEvent", "UserRejectObservation", "AgentErrorEvent")

# The SDK applies these limits and adds these words when it builds a request, and logs neither.
_TEXT_MAX_CHARS = 50_000
_TERMINAL_MAX_CHARS = 30_000
_ERROR_HEADER = "[An error occurred during execution.]\n"
_CLIPPED = (
    "<response clipped><NOTE>Due to the max output limit, only part of the full response has been "
    "shown to you.</NOTE>"
)
_TERMINAL_KINDS = ("TerminalObservation", "ExecuteBashObservation")


def epoch(event: JsonRecord) -> Epoch:
    texts = (mapping(event.get(key)).get("text") for key in ("system_prompt", "dynamic_context"))
    return Epoch(
        tuple(map(string, filter(None, texts))), tuple(map(_tool, sequence(event.get("tools"))))
    )


def _tool(tool: JsonRecord) -> ToolSpec:
    """Only MCP tools and those of early versions have a schema; others name a Python class."""
    spec = mapping(tool.get("function") or tool.get("mcp_tool")) or tool
    name = spec.get("name") or tool.get("title") or tool.get("kind")
    schema = mapping(spec.get("parameters") or spec.get("inputSchema")) or None
    return ToolSpec(string(name), string(spec.get("description")), schema)


def said(event: JsonRecord) -> list[tuple[Message, Origin]]:
    """A `MessageEvent`. What skills and hooks added to a prompt is a message of its own."""
    message = event["llm_message"]
    content = _content(message.get("content"))
    first: tuple[Message, Origin]
    if message["role"] == "assistant":
        first = _reply(message, content), "model"
    else:
        origin: Origin = "person" if event.get("source") == "user" else "harness"
        first = Message("system" if message["role"] == "system" else "user", content), origin
    added = _content(event.get("extended_content"))
    return [first, (Message(first[0].role, added), "harness")] if added else [first]


def actions(batch: list[JsonRecord]) -> Message:
    """The `ActionEvent`s of one response."""
    calls = []
    for event in batch:
        call = mapping(event["tool_call"].get("function")) or event["tool_call"]
        calls.append(
            ToolCall(string(event["tool_call_id"]), string(call["name"]), call.get("arguments"))
        )
    return _reply(batch[0], (*_content(batch[0].get("thought")), *calls))


def _reply(record: JsonRecord, blocks: tuple[Block, ...]) -> Message:
    thinking: list[Block] = [
        Thinking(string(block["thinking"]), optional_text(block.get("signature")))
        if "thinking" in block
        else Opaque("redacted_thinking", block)
        for block in sequence(record.get("thinking_blocks"))
    ]
    provider = "anthropic" if thinking else None
    if not thinking and record.get("reasoning_content"):
        thinking = [Thinking(string(record["reasoning_content"]))]
    return Message("assistant", (*thinking, *blocks), provider)


def result(event: JsonRecord) -> tuple[Message, Message]:
    """A tool's result whole, and as the model saw it."""
    call = string(event["tool_call_id"])
    observation = mapping(event.get("observation"))
    failed = event["kind"] != "ObservationEvent" or bool(observation.get("is_error"))
    if event["kind"] == "AgentErrorEvent":
        content: tuple[Part, ...] = (Text(string(event["error"])),)
    elif event["kind"] == "UserRejectObservation":
        content = (Text(f"Action rejected: {string(event.get('rejection_reason'))}"),)
    else:
        content = (*_observed(observation), *_content(event.get("extended_content")))
    limit = _TERMINAL_MAX_CHARS if observation.get("kind") in _TERMINAL_KINDS else _TEXT_MAX_CHARS
    shown = tuple(_clipped(part, limit) for part in content)
    reason = _find_rejection_reason(event)
    return (
        mark_user_text(Message("tool", (ToolResult(call, content, failed),)), reason),
        mark_user_text(Message("tool", (ToolResult(call, shown, failed),)), reason),
    )


def _find_rejection_reason(event: JsonRecord) -> list[UserText]:
    """A hook can reject an action too, and a user who gives no reason gets a stock one."""
    if event["kind"] != "UserRejectObservation" or event.get("rejection_source", "user") != "user":
        return []
    reason = string(event.get("rejection_reason"))
    return [] if reason.startswith("User rejected the action") else [UserText(reason)]


def _observed(observation: JsonRecord) -> tuple[Part, ...]:
    content = _content(observation.get("content", observation.get("output")))
    header = (Text(_ERROR_HEADER),) if observation.get("is_error") else ()
    if observation.get("kind") in _TERMINAL_KINDS:
        output = "".join(part.text for part in content if type(part) is Text)
        return (*header, Text(_terminal(output, mapping(observation.get("metadata")))))
    if observation.get("kind") == "TaskObservation":
        about = "Task ID: {task_id}\nSubagent: {subagent}\nStatus: {status}".format_map(observation)
        return (Text(about), *header, *content)
    return (*header, *content)


def _terminal(output: str, about: JsonRecord) -> str:
    lines = [string(about.get("prefix")) + output + string(about.get("suffix"))]
    if folder := about.get("working_dir"):
        lines.append(f"[Current working directory: {folder}]")
    if python := about.get("py_interpreter_path"):
        lines.append(f"[Python interpreter: {python}]")
    if (status := about.get("exit_code", -1)) != -1:
        lines.append(f"[Command finished with exit code {status}]")
    return "\n".join(lines)


def _clipped(part: Part, limit_chars: int) -> Part:
    if type(part) is not Text or len(part.text) <= limit_chars:
        return part
    room = limit_chars - len(_CLIPPED)
    return Text(part.text[: room - room // 2] + _CLIPPED + part.text[-(room // 2) :])


def _content(value: object) -> tuple[Part, ...]:
    if isinstance(value, str):
        return (Text(value),)
    parts: list[Part] = []
    for item in sequence(value):
        if "text" in item:
            parts.append(Text(string(item["text"])))
        elif "image_urls" in item:
            parts += [fields.attachment(string(url)) for url in sequence(item["image_urls"])]
        else:
            parts.append(Opaque(string(item["type"]), item))
    return tuple(parts)
