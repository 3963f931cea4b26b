"""Messages, responses and tool definitions, from any provider's dicts or SDK objects.

Nothing is lost: what is parsed here goes back to its own provider as it came. Pass `fmt` for data
fresh from a JSON decoder whose format is known: it is then neither copied nor inspected first.
"""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, structs

from evs.errors import MalformedMessage
from evs.eventstore.bodies import ToolSpec
from evs.eventstore.events import UsageReported
from evs.eventstore.limits import NESTING_MAX_LEVELS
from evs.eventstore.messages import Message, Opaque, Role, Text
from evs.providers import anthropic, chat, responses
from evs.providers.formats import (
    CONTENT,
    Format,
    Json,
    describe_type,
    require_objects,
    require_text,
    to_plain_json,
)

_PLAIN_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_ROLES: dict[str, Role] = _PLAIN_ROLES | {"developer": "system", "tool": "tool", "function": "user"}
_READERS = {
    "anthropic": anthropic.read_message,
    "openai": chat.read_message,
    "responses": responses.read_message,
}
_FORMAT_OF_PART: dict[str, Format] = {
    "input_text": "responses",
    "output_text": "responses",
    "input_image": "responses",
    "input_file": "responses",
    "image_url": "openai",
    "input_audio": "openai",
    "file": "openai",
    "refusal": "openai",
}
# Anthropic's own tools have a date at the end of their type, but for these.
_ANTHROPIC_TOOL = re.compile(r".*_\d{8}|mcp_toolset|tool_search_tool_.*")
_STANDARD_TIERS = ("standard", "default", "auto", "on_demand")
_TIER_MAX_CHARS = 32
_UNIQUE_ID_MIN_CHARS = 20


class ProviderUsage(Struct, frozen=True):
    """A provider's token counts, with the meanings of `UsageReported`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0
    tier: str | None = None
    searches: int = 0
    summed: bool = False

    def reported(self, call: int, cost: float | None = None) -> UsageReported:
        """Return the event that reports these figures for the `ModelCalled` with that `seq`."""
        counts = {name: getattr(self, name) for name in self.__struct_fields__}
        return UsageReported(call, cost=cost, **counts)


class Response(Struct, frozen=True):
    format: Format
    messages: list[Message]
    model: str | None = None
    id: str | None = None
    usage: ProviderUsage | None = None
    stop_reason: str | None = None
    raw_usage: Any = None
    """`usage` as the provider gave it, with the passes that it sums or leaves out."""


def parse_messages(value: Any, fmt: Format | None = None) -> list[Message]:
    """The messages in one provider's message, item or response. Each tool result is its own."""
    if type(value) is dict and len(value) == 2:
        content, role = value.get("content"), value.get("role")
        if type(content) is str and type(role) is str and role in _PLAIN_ROLES:
            return [Message(_PLAIN_ROLES[role], (Text(content),))]
    if fmt is not None and type(value) is dict:
        return _read(value, fmt)
    if isinstance(value, Message):
        return [value]
    data = _require_object(value, "A message")
    if response := _read_response(data):
        return response.messages
    return _read(data, fmt or detect_format(data))


def _require_object(value: Any, what: str) -> Json:
    data = to_plain_json(value, NESTING_MAX_LEVELS)
    if type(data) is not dict:
        raise MalformedMessage(
            f"{what} must be a dict or an object of the provider's SDK, not {describe_type(data)}."
        )
    return data


def _read(data: Json, fmt: Format | None) -> list[Message]:
    if fmt == "responses" and (data.get("type", "message") != "message" or responses.is_item(data)):
        return responses.read_item(data)
    name = require_text(data, "role", "A message")
    role = _ROLES.get(name)
    if role is None or (role == "tool" and fmt != "openai"):
        raise MalformedMessage(
            f"A message's role cannot be {name[:40]!r}. Use user, assistant, system or tool."
        )
    if fmt is not None:
        return _READERS[fmt](data, role)
    blocks = chat.read_message(data, role)[0].blocks
    return [Message(role, blocks, None, {CONTENT: "list"})]


def detect_format(data: Json) -> Format | None:
    """The format that a message or an item is in. None if it would be the same in two of them."""
    kind, content = data.get("type"), data.get("content")
    if responses.is_item(data):
        return "responses"
    if "role" not in data:
        return "openai"
    if any(name in data for name in anthropic.SYSTEM_FIELDS):
        return "anthropic"
    if kind == "message":
        parts = content if type(content) is list else []
        native = any(type(part) is dict and part.get("type") == "text" for part in parts)
        return "anthropic" if native else "responses"
    if data["role"] == "tool" or "tool_calls" in data:
        return "openai"
    if type(content) is not list:
        return "openai"
    for part in require_objects(content, "A message's `content`"):
        if part.get("type") != "text" or "cache_control" in part or "citations" in part:
            return _FORMAT_OF_PART.get(str(part.get("type")), "anthropic")
    shared = len(data) == 2 and data["role"] in ("user", "assistant", "system")
    return None if shared and all(len(part) == 2 for part in content) else "openai"


def parse_response(value: Any) -> Response | None:
    """A provider's whole reply, as a dict or an SDK object. None if the value is no reply."""
    if type(value) is dict:
        if not ("choices" in value or "model" in value or "usage" in value or "object" in value):
            return None
    elif not hasattr(value, "model_dump"):
        return None
    return _read_response(_require_object(value, "A response"))


def _read_response(data: Json) -> Response | None:
    fmt: Format
    if "choices" in data:
        choice = next(iter(require_objects(data["choices"], "A response's `choices`")), {})
        if type(choice.get("message")) is not dict:
            raise MalformedMessage(
                "This response holds no message. If it is a chunk of a stream, "
                "give the stream's final response instead."
            )
        fmt, stop = (
            "openai",
            "refusal" if choice["message"].get("refusal") else choice.get("finish_reason"),
        )
        messages = _read(_drop_reply_fields(choice["message"]), fmt)
    elif type(data.get("output")) is list and "call_id" not in data and "type" not in data:
        fmt, stop = "responses", data.get("status")
        items = require_objects(data["output"], "A response's `output`")
        messages = [message for item in items for message in _read(item, "responses")]
        if any(type(b) is Opaque and b.label == "refusal" for m in messages for b in m.blocks):
            stop = "refusal"
    elif data.get("role") == "assistant" and "usage" in data and type(data.get("content")) is list:
        fmt, stop = "anthropic", data.get("stop_reason")
        messages = _read({"role": "assistant", "content": data["content"]}, fmt)
    else:
        return None
    model, name, stop = (
        v if type(v) is str else None for v in (data.get("model"), data.get("id"), stop)
    )
    usage = parse_usage(data.get("usage"))
    if usage and fmt != "anthropic":  # OpenAI gives these beside the usage
        searches = sum(map(is_billed_search, data["output"])) if fmt == "responses" else 0
        tier = usage.tier or parse_tier(data.get("service_tier"))
        usage = structs.replace(usage, tier=tier, searches=searches)
    return Response(fmt, messages, model, name, usage, stop, data.get("usage"))


def _drop_reply_fields(message: Json) -> Json:
    """A Chat reply without the fields that only replies have."""
    kept = {k: v for k, v in message.items() if v not in (None, []) and k != "annotations"}
    if "tool_calls" in kept:
        calls = require_objects(kept["tool_calls"], "`tool_calls`")
        kept["tool_calls"] = [{k: v for k, v in c.items() if k != "index"} for c in calls]
    return {"role": "assistant", "content": None} | kept


def parse_usage(usage: Any) -> ProviderUsage | None:
    """Any provider's `usage` object. OpenAI's input count includes the cache; Anthropic's not."""
    if type(usage) is not dict or not usage:
        return None
    output = _count(usage, "output_tokens") or _count(usage, "completion_tokens")
    after = usage.get("output_tokens_details") or usage.get("completion_tokens_details")
    reasoning = _count(after, "reasoning_tokens") or _count(after, "thinking_tokens")
    details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
    read = _count(usage, "cache_read_input_tokens") or _count(details, "cached_tokens")
    written = _count(usage, "cache_creation_input_tokens") or _count(details, "cache_write_tokens")
    fresh = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    if "prompt_tokens" in usage or "input_tokens_details" in usage:
        fresh = max(0, fresh - read - written)
    hour = _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
    tier = parse_tier(usage.get("speed")) or parse_tier(usage.get("service_tier"))
    searches = _count(usage.get("server_tool_use"), "web_search_requests")
    return ProviderUsage(fresh, read, written, output, reasoning, hour, tier, searches)


def parse_tier(value: object) -> str | None:
    """Return a `speed` or a `service_tier` as `UsageReported.tier`: None for the standard one."""
    named = type(value) is str and value.isidentifier() and len(value) <= _TIER_MAX_CHARS
    return str(value).lower() if named and value not in _STANDARD_TIERS else None


def is_unique_response(name: str) -> bool:
    """Return whether a response id is a provider's: long and random, unlike a mock's or relay's."""
    is_random = len(name) >= _UNIQUE_ID_MIN_CHARS and any(map(str.isdigit, name))
    return is_random and "REDACTED" not in name


def is_billed_search(item: Json) -> bool:
    """Return whether a Responses item is a web search. Opening a page that it found is free."""
    action = item.get("action")
    searched = type(action) is not dict or action.get("type", "search") == "search"
    return item.get("type") == "web_search_call" and searched


def _count(counts: Any, name: str) -> int:
    value = counts.get(name) if type(counts) is dict else None
    return value if type(value) is int and 0 <= value < 2**53 else 0


def parse_tools(tools: Iterable[Any], fmt: Format | None = None) -> tuple[ToolSpec, ...]:
    """Tool definitions in any provider's form."""
    if isinstance(tools, dict | str) or not isinstance(tools, Iterable):
        raise MalformedMessage(
            f"`tools` must be a list of definitions, not {describe_type(tools)}."
        )
    return tuple(
        tool
        if isinstance(tool, ToolSpec)
        else _read_tool(_require_object(tool, "A tool definition"), fmt)
        for tool in tools
    )


def _read_tool(data: Json, fmt: Format | None) -> ToolSpec:
    kind = data.get("type")
    nested = data.get(kind) if kind in ("function", "custom") else None
    inner = nested if type(nested) is dict else data
    if fmt is None and inner is not data:
        fmt = "openai"
    elif fmt is None and ("input_schema" in data or _ANTHROPIC_TOOL.fullmatch(str(kind))):
        fmt = "anthropic"
    elif fmt is None and kind is not None:
        fmt = "responses"
    built_in = type(kind) is str and kind not in ("function", "custom") and "name" not in inner
    name = str(kind) if built_in else require_text(inner, "name", "A tool definition")
    schema = inner.get("input_schema", inner.get("inputSchema", inner.get("parameters")))
    description = inner.get("description")
    return ToolSpec(
        name,
        description if type(description) is str else "",
        schema if type(schema) is dict else None,
        fmt,
        data if fmt or "strict" in data else None,
    )
