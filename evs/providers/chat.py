"""OpenAI Chat Completions, to evs's messages and back."""

from collections.abc import Iterable, Sequence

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
    FIELD,
    ROLE,
    Json,
    describe_type,
    get_mark,
    get_provider_fields,
    make_data_url,
    omit_keys,
    require_objects,
    require_text,
    split_data_url,
)

PROVIDER = "openai"
# Not OpenAI's own: where compatible servers put the model's reasoning.
REASONING_FIELDS = ("reasoning_content", "reasoning")


def read_message(data: Json, role: Role) -> list[Message]:
    extra = omit_keys(data, "role", "content")
    if data["role"] != role:
        extra[ROLE] = data["role"]
    parts = _read_content(data, extra)
    blocks: Sequence[Block] = parts
    if role == "tool":
        blocks = [ToolResult(require_text(data, "tool_call_id", "A tool message"), tuple(parts))]
        del extra["tool_call_id"]
    elif role == "assistant":
        blocks = [*_take_reasoning(extra), *parts, *_take_spoken(extra), *_take_calls(extra)]
    elif data.get("content") is None:
        raise MalformedMessage(f"A {data['role']} message needs `content`.")
    return [Message(role, tuple(blocks), PROVIDER, extra or None)]


def _read_content(data: Json, extra: Json) -> list[Part]:
    content = data.get("content")
    if type(content) is str:
        return [Text(content)]
    if content is None:
        if "content" not in data:
            extra[CONTENT] = "absent"
        return []
    if type(content) is not list:
        raise MalformedMessage(
            f"`content` must be a string or a list, not {describe_type(content)}."
        )
    extra[CONTENT] = "list"
    return [_read_part(part) for part in require_objects(content, "A message's `content`")]


def _read_part(data: Json) -> Part:
    kind = require_text(data, "type", "A content part")
    if kind == "text":
        return Text(
            require_text(data, "text", "A text part"), omit_keys(data, "type", "text") or None
        )
    match data:
        case {"type": "image_url", "image_url": {"url": str(url), **options}}:
            extra = omit_keys(data, "type", "image_url") | (
                {"image_url": options} if options else {}
            )
            if inline := split_data_url(url):
                return Image(*inline, extra=extra or None)
            return Image(url=url, extra=extra or None)
        case {"type": "file", "file": {"file_data": str(url), "filename": str(name)}}:
            if inline := split_data_url(url):
                return Document(*inline, name=name, extra=omit_keys(data, "type", "file") or None)
    return Opaque(kind, data)


def _take_reasoning(extra: Json) -> list[Thinking]:
    for name in REASONING_FIELDS:
        if type(extra.get(name)) is str and extra[name]:
            return [Thinking(extra.pop(name), extra={FIELD: name})]
    return []


def _take_spoken(extra: Json) -> list[Text]:
    """A refusal and the transcript of audio, which stand beside the content."""
    spoken = []
    if type(extra.get("refusal")) is str and extra["refusal"]:
        spoken.append(Text(extra.pop("refusal"), {FIELD: "refusal"}))
    match extra.get("audio"):
        case {"id": str(), "transcript": str(transcript)}:
            spoken.append(Text(transcript, {FIELD: "audio"}))
    return spoken


def _take_calls(extra: Json) -> list[ToolCall]:
    if not extra.get("tool_calls"):
        return []
    return [_read_call(call) for call in require_objects(extra.pop("tool_calls"), "`tool_calls`")]


def _read_call(data: Json) -> ToolCall:
    kind, field = ("custom", "input") if "custom" in data else ("function", "arguments")
    inner = data.get(kind)
    if type(inner) is not dict:
        raise MalformedMessage("A tool call needs a `function` with a name and arguments.")
    extra = omit_keys(data, "id", "type", kind) | ({FIELD: field} if kind == "custom" else {})
    call_id, name = (
        require_text(data, "id", "A tool call"),
        require_text(inner, "name", "A tool call"),
    )
    return ToolCall(call_id, name, inner.get(field), extra or None)


def write_messages(messages: Iterable[Message]) -> list[Json]:
    return [_write_message(message) for message in messages]


def _write_message(message: Message) -> Json:
    own = message.provider in (PROVIDER, None)
    marks = message.extra if own else None
    data: Json = {"role": get_mark(marks, ROLE) or message.role}
    parts: list[Part] = []
    audio = get_mark(marks, "audio")
    for block in message.blocks:
        if isinstance(block, ToolResult):
            data["tool_call_id"] = block.call_id
            parts += block.content
        elif isinstance(block, ToolCall):
            data.setdefault("tool_calls", []).append(_write_call(block, own))
        elif isinstance(block, Thinking):
            data[get_mark(block.extra, FIELD) or REASONING_FIELDS[0]] = block.text
        elif own and type(block) is Text and get_mark(block.extra, FIELD) == "refusal":
            data["refusal"] = block.text
        elif not (audio and type(block) is Text and get_mark(block.extra, FIELD) == "audio"):
            parts.append(block)
    if type(audio) is dict and "id" in audio:  # the provider keeps the sound
        data["audio"] = {"id": audio["id"]}
    return get_provider_fields(marks) | data | _write_content(parts, marks, own)


def _write_content(parts: list[Part], marks: Extra, own: bool) -> Json:
    shape = get_mark(marks, CONTENT)
    if shape != "list":
        if not parts:
            return {} if shape == "absent" else {"content": None}
        if len(parts) == 1 and isinstance(parts[0], Text):
            return {"content": parts[0].text}
    return {"content": [_write_part(part, own) for part in parts]}


def _write_part(part: Part, own: bool) -> Json:
    if isinstance(part, Opaque):
        return dict(part.data)
    extra = get_provider_fields(part.extra) if own else {}
    if isinstance(part, Text):
        return {"type": "text", "text": part.text} | extra
    url = part.url if part.data is None else make_data_url(part.media_type, part.data)
    if isinstance(part, Image):
        return extra | {"type": "image_url", "image_url": {"url": url} | extra.get("image_url", {})}
    return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": url}} | extra


def _write_call(call: ToolCall, own: bool) -> Json:
    extra = call.extra if own else None
    kind, field = ("custom", "input") if get_mark(extra, FIELD) else ("function", "arguments")
    inner = {"name": call.name, field: call.input_text()}
    return {"id": call.id, "type": kind, kind: inner} | get_provider_fields(extra)
