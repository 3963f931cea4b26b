"""Anthropic Messages, to evs's messages and back, and where a request's cache breakpoints go."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from evs.errors import MalformedMessage
from evs.eventstore.messages import (
    Block,
    Document,
    Extra,
    Image,
    Message,
    Opaque,
    Part,
    Role,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from evs.providers.formats import (
    CONTENT,
    JOINED,
    Json,
    get_mark,
    get_provider_fields,
    omit_keys,
    require_objects,
    require_text,
)

PROVIDER = "anthropic"

CacheTtl = Literal["5m", "1h"]
BREAKPOINTS_MAX = 4
WAIT_TOOL: Json = {"type": "wait_20261101", "name": "wait"}
"""A request must declare it once it holds a result whose status is `running`."""
SYSTEM_FIELDS = ("clear_at", "output_config")
TOOL_CHANGES = ("tool_addition", "tool_removal")
IN_PLACE = "$in_place"
"""Marks a system message that a client sent among its messages, as its model takes that."""
BILLING_BLOCK = "x-anthropic-billing-header:"
"""Opens the system block in which Claude Code says who is asking. It is no part of the prompt."""


def read_message(data: Json, role: Role) -> list[Message]:
    content, extra = data.get("content"), omit_keys(data, "role", "content")
    if type(content) is str:
        return [Message(role, (Text(content),), PROVIDER, extra or None)]
    if content is None and role == "system" and extra.get("output_config"):
        return [Message(role, (), PROVIDER, extra | {CONTENT: "absent"})]
    blocks = [read_block(block) for block in require_objects(content, "A message's `content`")]
    pieces: list[tuple[Role, list[Block]]] = []
    for block in blocks:
        if type(block) is ToolResult:
            if role != "user":
                raise MalformedMessage(f"A tool_result belongs in a user message, not in {role}'s.")
            pieces.append(("tool", [block]))
        elif type(block) is ToolCall and role != "assistant":
            raise MalformedMessage(f"A tool_use belongs in an assistant message, not {role}'s.")
        elif pieces and pieces[-1][0] != "tool":
            pieces[-1][1].append(block)
        else:
            pieces.append((role, [block]))
    messages: list[Message] = []
    for whose, piece in pieces:
        marks = {JOINED: True} if messages else extra
        if is_bare_text(piece):
            marks = marks | {CONTENT: "list"}
        messages.append(Message(whose, tuple(piece), PROVIDER, marks or None))
    return messages or [Message(role, (), PROVIDER, extra or None)]


def is_directive(message: Message) -> bool:
    """Whether a system message does what text cannot: change tools or effort, or expire."""
    if message.role != "system" or message.provider != PROVIDER:
        return False
    return any(get_mark(message.extra, name) for name in SYSTEM_FIELDS) or any(
        type(block) is Opaque and block.label in TOOL_CHANGES for block in message.blocks
    )


def is_bare_text(blocks: Sequence[Block]) -> bool:
    """Whether these blocks could be written as one string."""
    return len(blocks) == 1 and type(blocks[0]) is Text and not blocks[0].extra


def read_block(data: Json) -> Block:
    kind = data.get("type")
    if kind == "tool_use":
        call_id, name = (
            require_text(data, "id", "A tool_use"),
            require_text(data, "name", "A tool_use"),
        )
        extra = omit_keys(data, "type", "id", "name", "input")
        return ToolCall(call_id, name, data.get("input"), extra or None)
    if kind == "tool_result":
        return _read_result(data)
    if kind == "thinking":
        signature = data.get("signature")
        return Thinking(
            require_text(data, "thinking", "A thinking block"),
            signature if type(signature) is str else None,
            omit_keys(data, "type", "thinking", "signature") or None,
        )
    if kind == "redacted_thinking":
        return Thinking(
            "", require_text(data, "data", "A redacted_thinking"), omit_keys(data, "data")
        )
    return _read_part(data)


def _read_result(data: Json) -> ToolResult:
    content, extra = data.get("content"), omit_keys(data, "type", "tool_use_id", "content")
    parts: tuple[Part, ...] = ()
    if type(content) is str:
        parts = (Text(content),)
    elif content is None:
        extra[CONTENT] = "null" if "content" in data else "absent"
    else:
        parts = tuple(map(_read_part, require_objects(content, "A tool_result's `content`")))
        extra[CONTENT] = "list"
    failed = extra.get("is_error") is True or extra.get("status") == "failed"
    if failed:
        extra.pop("is_error", None)
    return ToolResult(
        require_text(data, "tool_use_id", "A tool_result"), parts, failed, extra or None
    )


def _read_part(data: Json) -> Part:
    kind = require_text(data, "type", "A content block")
    if kind == "text":
        text = require_text(data, "text", "A text block")
        return Text(text, omit_keys(data, "type", "text") if len(data) > 2 else None)
    if kind in ("image", "document"):
        extra = omit_keys(data, "type", "source") or None
        make = Image if kind == "image" else Document
        match data.get("source"):
            case {"type": "base64", "media_type": str(media), "data": str(encoded)}:
                return make(media, encoded, extra=extra)
            case {"type": "url", "url": str(url)}:
                return make(url=url, extra=extra)
            case {"type": "text", "data": str(text)} if kind == "document":
                return Document("text/plain", text=text, extra=extra)
    return Opaque(kind, data)


def write_messages(messages: Iterable[Message]) -> list[Json]:
    """Each message as it was given; the parts of one that was split are joined again."""
    written: list[Json] = []
    for message in messages:
        own = message.provider == PROVIDER
        content = _write_content(message.blocks, message.extra, own)
        if written and get_mark(message.extra, JOINED):
            written[-1]["content"] = as_blocks(written[-1]["content"]) + as_blocks(content)
        else:
            role = "user" if message.role == "tool" else message.role
            written.append({"role": role, "content": content} | _get_own_fields(message.extra, own))
            if not content and get_mark(message.extra, CONTENT) == "absent":
                del written[-1]["content"]
    return written


def as_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _get_own_fields(extra: Extra, own: bool) -> Json:
    return get_provider_fields(extra) if own else {}


def _write_content(blocks: Sequence[Block], extra: Extra, own: bool) -> Any:
    first = blocks[0] if len(blocks) == 1 else None
    if type(first) is Text and not (own and first.extra) and get_mark(extra, CONTENT) != "list":
        return first.text
    return [_write_block(block, own) for block in blocks]


def _write_block(block: Block, own: bool) -> Json:
    if isinstance(block, Opaque):
        return dict(block.data)
    extra = _get_own_fields(block.extra, own)
    if isinstance(block, Text):
        return {"type": "text", "text": block.text} | extra
    if isinstance(block, ToolCall):
        call = {"type": "tool_use", "id": block.id, "name": block.name}
        return call | {"input": block.arguments()} | extra
    if isinstance(block, ToolResult):
        return _write_result(block, own) | _write_outcome(block, extra)
    if isinstance(block, Thinking):
        if extra.get("type") == "redacted_thinking":
            return extra | {"data": block.signature}
        return {"type": "thinking", "thinking": block.text, "signature": block.signature} | extra
    kind = "image" if isinstance(block, Image) else "document"
    return {"type": kind, "source": _write_source(block)} | extra


def _write_result(result: ToolResult, own: bool) -> Json:
    data: Json = {"type": "tool_result", "tool_use_id": result.call_id}
    shape = get_mark(result.extra, CONTENT) if own else None
    if result.content or shape == "list":
        data["content"] = _write_content(result.content, result.extra if own else None, own)
    elif shape == "null":
        data["content"] = None
    return data


def _write_outcome(result: ToolResult, fields: Json) -> Json:
    """`status` and `is_error` cannot be sent together."""
    if result.is_error and fields.get("status") != "failed":
        return omit_keys(fields, "status") | {"is_error": True}
    return omit_keys(fields, "is_error") if "status" in fields else fields


def _write_source(block: Image | Document) -> Json:
    if block.data is not None:
        return {"type": "base64", "media_type": block.media_type, "data": block.data}
    if isinstance(block, Document) and block.text is not None:
        return {"type": "text", "media_type": "text/plain", "data": block.text}
    return {"type": "url", "url": block.url}


def place_breakpoints(body: Json, cache: CacheTtl) -> None:
    """Mark the ends of the prefixes that later requests will share, in place of any old marks.

    Those are the system text with the tools; the opening message, which holds a frame's outline
    or a summary and outlives every mask; the previous request, which a large batch of tool calls
    would put beyond the provider's look-back; and this request.
    """
    remove_breakpoints(body)
    messages = [message for message in body["messages"] if message["role"] != "system"]
    # Always as blocks, so that a message is spelt the same when a breakpoint has moved on.
    for message in messages:
        message["content"] = as_blocks(message["content"])
    if "system" in body:
        body["system"] = as_blocks(body["system"])
    prefixes = [messages[0], *messages[-3:-2], messages[-1]]
    front = body.get("system") or body.get("tools") or []
    for blocks in (front, *(message["content"] for message in prefixes)):
        if last := next(filter(takes_breakpoint, reversed(blocks)), None):
            last["cache_control"] = {"type": "ephemeral"} | ({"ttl": "1h"} if cache == "1h" else {})


def takes_breakpoint(block: Json) -> bool:
    unmarkable = ("thinking", "redacted_thinking", "fallback")
    return not block.get("defer_loading") and block.get("type") not in unmarkable


def remove_breakpoints(body: Json) -> None:
    for block in _find_breakpoints(body):
        del block["cache_control"]


def limit_breakpoints(body: Json) -> None:
    """Keep the caller's own marks, the last ones if there are too many."""
    room = BREAKPOINTS_MAX - bool(body.get("cache_control"))
    for block in list_breakpoints(body)[:-room]:
        del block["cache_control"]


def list_breakpoints(body: Json) -> list[Json]:
    """Return the blocks that have a `cache_control` mark, in the order of the prompt."""
    return list(_find_breakpoints(body))


def _find_breakpoints(body: Json) -> Iterator[Json]:
    for part in ("tools", "system", "messages"):
        yield from _find_breakpoints_in(body.get(part))


def _find_breakpoints_in(blocks: Any) -> Iterator[Json]:
    for block in blocks if type(blocks) is list else ():
        if type(block) is dict:
            yield from _find_breakpoints_in(block.get("content"))
            if "cache_control" in block:
                yield block
