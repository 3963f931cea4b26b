"""A request body that someone else built, taken apart into an epoch and messages."""

from typing import Any

from msgspec import Struct

from evs.errors import MalformedMessage
from evs.eventstore import codec
from evs.eventstore.bodies import Epoch
from evs.eventstore.messages import Message
from evs.providers.anthropic import remove_breakpoints
from evs.providers.formats import Format, Json, require_objects
from evs.providers.parser import detect_format, parse_messages, parse_tools
from evs.providers.verbatim import MESSAGES_FIELD, SYSTEM_FIELD

_FORMAT_OF_PATH: dict[str, Format] = {
    "/messages": "anthropic",
    "/chat/completions": "openai",
    "/responses": "responses",
    # Claude on Vertex AI
    ":rawPredict": "anthropic",
    ":streamRawPredict": "anthropic",
}


class ParsedRequest(Struct, frozen=True):
    format: Format
    body: Json
    epoch: Epoch
    messages: list[Message]
    """Without their cache breakpoints, which move from call to call."""


def detect_path_format(url: str) -> Format | None:
    """The API that a URL calls. None for any other endpoint, such as counting tokens."""
    path = url.partition("?")[0].rstrip("/")
    if "/threads/" in path or "count-tokens" in path:
        return None
    return next((fmt for end, fmt in _FORMAT_OF_PATH.items() if path.endswith(end)), None)


def counts_tokens(path: str) -> bool:
    """Return whether a path asks for a request's size, and calls no model."""
    return path.rstrip("/").endswith(("/messages/count_tokens", "/responses/input_tokens"))


def is_request(value: Any) -> bool:
    if type(value) is not dict:
        return False
    if type(value.get("messages")) is list:
        return any(type(message) is dict and "role" in message for message in value["messages"])
    items = value.get("input")
    named = type(items) is list and any(type(i) is dict and "role" in i for i in items)
    return named or ("model" in value and type(items) in (str, list) and "output" not in value)


def detect_request_format(body: Json) -> Format:
    """The format that a body is in, judged by the first thing that only one of them has."""
    if "messages" not in body:
        return "responses"
    if "system" in body or "anthropic_version" in body:
        return "anthropic"
    for tool in body["tools"] if type(body.get("tools")) is list else ():
        if type(tool) is dict:
            return "openai" if "function" in tool or "custom" in tool else "anthropic"
    messages = body["messages"] if type(body["messages"]) is list else []
    messages = [message for message in messages if type(message) is dict]
    if messages and messages[0].get("role") in ("system", "developer"):
        return "openai"
    for message in messages:
        if len(message) > 2 or type(message.get("content")) is list:
            try:
                if (fmt := detect_format(message)) in ("anthropic", "openai"):
                    return fmt
            except MalformedMessage:
                continue
    claude = str(body.get("model")).startswith("claude") and "max_tokens" in body
    return "anthropic" if claude else "openai"


def parse_request(body: Json, fmt: Format | None = None) -> ParsedRequest:
    fmt = fmt or detect_request_format(body)
    bare = body
    if fmt != "responses" and b'"cache_control"' in (text := codec.encode(body)):
        remove_breakpoints(bare := codec.loads(text))
    field = MESSAGES_FIELD[fmt]
    items = bare.get(field, [])
    if type(items) is str:
        items = [{"role": "user", "content": items}]
    messages = [
        m for item in require_objects(items, f"`{field}`") for m in parse_messages(item, fmt)
    ]
    system = _read_system(bare.get(SYSTEM_FIELD.get(fmt, "")))
    if fmt == "openai" and messages and _is_system_prompt(messages[0]):
        system = (messages.pop(0).text,)
    return ParsedRequest(
        fmt, body, Epoch(system, parse_tools(bare.get("tools") or [], fmt)), messages
    )


def _read_system(value: Any) -> tuple[str, ...]:
    if type(value) is list:
        return tuple(str(block.get("text", "")) for block in require_objects(value, "`system`"))
    return (value,) if type(value) is str else ()


def _is_system_prompt(message: Message) -> bool:
    """Some frameworks send their running summary in the system prompt's place."""
    opening = message.text[:40].lower()
    return message.role == "system" and not opening.startswith(("summary of", "conversation summ"))
