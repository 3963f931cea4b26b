"""OpenAI Responses, to evs's messages and back. Each item is one message."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from evs.eventstore import codec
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
    FIELD,
    ID_FIELD,
    ROLE,
    Json,
    get_mark,
    get_provider_fields,
    make_data_url,
    omit_keys,
    require_objects,
    require_text,
    split_data_url,
)

PROVIDER = "responses"

_INPUT_FIELDS = ("arguments", "input", "action", "operation")
_MODEL_ENDINGS = ("_call", "_request", "_list_tools", "program", "program_output")
_ITEM_ENDINGS = (
    *_MODEL_ENDINGS, "_output", "_response", "_tools", "_reference", "_trigger", "_update",
    "_reminder", "_deadline", "reasoning", "compaction",
)  # fmt: skip


def is_item(data: Json) -> bool:
    """Whether this is an input item other than a message. A bare `id` refers to a stored one."""
    kind = data.get("type")
    if kind is None:
        return type(data.get("id")) is str and data.keys() <= {"id", "type"}
    return type(kind) is str and kind.endswith(_ITEM_ENDINGS)


def is_bare_item(message: Message) -> bool:
    """Whether a message stands for an item that evs does not model, and so for nobody's words."""
    if message.provider != PROVIDER or len(message.blocks) != 1:
        return False
    block = message.blocks[0]
    return type(block) is Opaque and type(block.data) is dict and is_item(block.data)


def is_setting(message: Message) -> bool:
    """Whether a message is an item that changes the tools or the options from there on."""
    first = message.blocks[0] if message.blocks else None
    return type(first) is Opaque and first.label in ("additional_tools", "configuration_update")


def read_message(data: Json, role: Role) -> list[Message]:
    extra, content = omit_keys(data, "role", "content"), data.get("content")
    if data["role"] != role:
        extra[ROLE] = data["role"]
    parts: tuple[Part, ...]
    if type(content) is str:
        parts = (Text(content),)
    else:
        parts = tuple(
            _read_part(part, role) for part in require_objects(content, "A message's `content`")
        )
        extra[CONTENT] = "list"
    return [Message(role, parts, PROVIDER, extra or None)]


def read_item(data: Json) -> list[Message]:
    """An item that is no message: a call, its output, reasoning, or one that evs cannot read."""
    kind = "item_reference" if data.get("type") is None else require_text(data, "type", "An item")
    if kind == "reasoning":
        return [Message("assistant", (_read_reasoning(data),), PROVIDER)]
    if kind.startswith("program"):  # the provider runs a program, and answers it itself
        return [Message("assistant", (Opaque(kind, data),), PROVIDER)]
    paired = (
        kind.startswith(("function_call", "local_shell_call_")) or type(data.get("call_id")) is str
    )
    if paired and kind.endswith("_call"):
        return [Message("assistant", (_read_call(data, kind),), PROVIDER)]
    if paired and kind.endswith("_output"):
        return [Message("tool", (_read_output(data, kind),), PROVIDER)]
    role: Role = "assistant" if kind.endswith(_MODEL_ENDINGS) else "user"
    return [Message(role, (Opaque(kind, data),), PROVIDER)]


def _read_reasoning(data: Json) -> Thinking:
    summary, signature = data.get("summary"), data.get("encrypted_content")
    extra = omit_keys(data, "type", "encrypted_content") if signature else omit_keys(data, "type")
    parts = require_objects(summary or data.get("content") or [], "A reasoning item's `summary`")
    text = "\n\n".join(require_text(part, "text", "A part of a reasoning item") for part in parts)
    if summary == _write_summary(text):
        del extra["summary"]
    return Thinking(
        text, require_text(data, "encrypted_content", "It") if signature else None, extra
    )


def _write_summary(text: str) -> list[Json]:
    return [{"type": "summary_text", "text": text}] if text else []


def _read_call(data: Json, kind: str) -> ToolCall:
    call_id = require_text(data, "call_id", f"A {kind}")
    if kind == "function_call":
        extra = omit_keys(data, "type", "call_id", "name", "arguments")
        name = require_text(data, "name", "A function_call")
        return ToolCall(call_id, name, data.get("arguments"), extra or None)
    field = next((name for name in _INPUT_FIELDS if name in data), "")
    name = str(data.get("name") or kind.removesuffix("_call"))
    return ToolCall(
        call_id, name, data.get(field), omit_keys(data, "call_id", field) | {FIELD: field}
    )


def _read_output(data: Json, kind: str) -> ToolResult:
    output, extra = data.get("output"), omit_keys(data, "call_id", "output")
    if kind == "function_call_output":
        del extra["type"]
    parts: tuple[Part, ...] = ()
    if type(output) is str:
        parts = (Text(output),)
    elif "output" not in data:
        extra[CONTENT] = "absent"
    elif type(output) is list and all(type(p) is dict and "type" in p for p in output):
        parts, extra[CONTENT] = tuple(_read_part(part, "tool") for part in output), "list"
    elif kind == "computer_call_output":
        parts, extra[CONTENT] = (Opaque("screenshot", output),), "json"
    else:
        parts, extra[CONTENT] = (Text(codec.encode(output).decode()),), "json"
    if data.get("call_id") is not None or "output" not in data:
        call_id = require_text(data, "call_id", f"A {kind}")
    elif kind == "local_shell_call_output":
        call_id, extra[ID_FIELD] = require_text(data, "id", f"A {kind}"), "id"
        del extra["id"]
    else:
        call_id, extra[ID_FIELD] = "", ""
    return ToolResult(call_id, parts, False, extra or None)


def _read_part(data: Json, role: Role) -> Part:
    kind = require_text(data, "type", "A content part")
    match data:
        case {"type": "input_text" | "output_text"}:
            extra = (
                omit_keys(data, "type", "text")
                if kind == _get_text_type(role)
                else omit_keys(data, "text")
            )
            return Text(require_text(data, "text", f"An {kind} part"), extra or None)
        case {"type": "input_image", "image_url": str(url)}:
            extra = omit_keys(data, "type", "image_url")
            inline = split_data_url(url)
            return Image(*inline, extra=extra) if inline else Image(url=url, extra=extra)
        case {"type": "input_file", "file_data": str(url), "filename": str(name)}:
            if inline := split_data_url(url):
                extra = omit_keys(data, "type", "file_data", "filename")
                return Document(*inline, name=name, extra=extra or None)
        case {"type": "input_file", "file_url": str(url)}:
            return Document(url=url, extra=omit_keys(data, "type", "file_url") or None)
    return Opaque(kind, data)


def _get_text_type(role: Role) -> str:
    return "output_text" if role == "assistant" else "input_text"


def write_messages(messages: Iterable[Message]) -> list[Json]:
    return [item for message in messages for item in _write_items(message)]


def _write_items(message: Message) -> Iterable[Json]:
    own = message.provider == PROVIDER
    if not message.blocks:
        yield _write_message(message, [], own)
    for are_parts, run in groupby(message.blocks, _is_part):
        blocks: list[Any] = list(run)
        if are_parts:
            yield _write_message(message, blocks, own)
        else:
            yield from (_write_item(block, own) for block in blocks)


def _is_part(block: Block) -> bool:
    """Whether a block goes inside a message, rather than being an item of its own."""
    if isinstance(block, Opaque):
        return str(block.data.get("type")).startswith(("input_", "output_", "refusal"))
    return isinstance(block, Text | Image | Document)


def _write_message(message: Message, parts: Sequence[Part], own: bool) -> Json:
    marks = message.extra if own else None
    content = _write_content(parts, message.role, marks, own)
    return get_provider_fields(marks) | {
        "role": get_mark(marks, ROLE) or message.role,
        "content": content,
    }


def _write_content(parts: Sequence[Part], role: Role, marks: Extra, own: bool) -> Any:
    if get_mark(marks, CONTENT) != "list":
        texts = [part.text for part in parts if isinstance(part, Text)]
        # An assistant's list of parts is valid only with the id that the provider gave it.
        if len(texts) == len(parts) and (len(texts) < 2 or role == "assistant"):
            return "\n\n".join(texts)
    return [_write_part(part, role, own) for part in parts]


def _write_part(part: Part, role: Role, own: bool) -> Json:
    if isinstance(part, Opaque):
        return dict(part.data)
    extra = get_provider_fields(part.extra) if own else {}
    if isinstance(part, Text):
        return {"type": _get_text_type(role), "text": part.text} | extra
    url = part.url if part.data is None else make_data_url(part.media_type, part.data)
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": url} | (extra if own else {"detail": "auto"})
    if part.data is None:
        return {"type": "input_file", "file_url": url} | extra
    return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": url} | extra


def _write_item(block: Thinking | ToolCall | ToolResult | Opaque, own: bool) -> Json:
    if isinstance(block, Opaque):
        return dict(block.data)
    extra = block.extra if own else None
    if isinstance(block, Thinking):
        secret = {"encrypted_content": block.signature} if block.signature else {}
        return (
            {"type": "reasoning", "summary": _write_summary(block.text)}
            | secret
            | get_provider_fields(extra)
        )
    if isinstance(block, ToolResult):
        id_field = (extra or {}).get(ID_FIELD, "call_id")
        item = {"type": "function_call_output"} | ({id_field: block.call_id} if id_field else {})
        item |= get_provider_fields(extra)
        return item | _write_output(block, extra, own)
    field = get_mark(extra, FIELD)
    if field is not None:
        return (
            get_provider_fields(extra)
            | {"call_id": block.id}
            | ({field: block.input} if field else {})
        )
    call = {"type": "function_call", "call_id": block.id, "name": block.name}
    return call | {"arguments": block.input_text()} | get_provider_fields(extra)


def _write_output(result: ToolResult, marks: Extra, own: bool) -> Json:
    shape = get_mark(marks, CONTENT)
    if shape == "absent" and not result.content:
        return {}
    if shape == "json":
        match result.content:
            case (Opaque(data=data),):
                return {"output": data}
            case (Text(text=text),):
                try:
                    return {"output": codec.loads(text)}
                except ValueError:
                    pass  # it was masked or cut, and is text now
    return {"output": _write_content(result.content, "tool", marks, own)}
