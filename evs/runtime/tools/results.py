"""Turn what a tool returned into its result: text, JSON, or parts with pictures and files."""

import json
from contextlib import suppress
from typing import Any

from evs.errors import MalformedMessage
from evs.eventstore.messages import Document, Image, Message, Opaque, Part, Text, ToolResult
from evs.providers.formats import to_plain_json
from evs.providers.parser import parse_messages

_MEDIA_PARTS = ("image", "image_url", "input_image", "document", "file", "input_file")
_TEXT_PARTS = ("text", "input_text")


def build_result(call_id: str, value: Any) -> Message:
    """Return a tool's result. A picture or a file may be in any provider's form, or in MCP's."""
    if isinstance(value, str):
        return Message.result(call_id, value)
    items = value if isinstance(value, list | tuple) else [value]
    if any(_get_type(item) in _MEDIA_PARTS or isinstance(item, Image | Document) for item in items):
        parsed = [_parse_part(item) for item in items]
        media = [(part, provider) for part, provider in parsed if type(part) is not Text]
        if media:
            result = ToolResult(call_id, tuple(part for part, _ in parsed))
            return Message("tool", (result,), next((name for _, name in media if name), None))
    return Message.result(call_id, _dump(value))


def _get_type(item: Any) -> object:
    return item.get("type") if isinstance(item, dict) else getattr(item, "type", None)


def _parse_part(item: Any) -> tuple[Part, str | None]:
    """Return a part and its provider. Data that only looks like one, as in a listing, is text."""
    if isinstance(item, Text | Image | Document):
        return item, None
    if _get_type(item) in (*_MEDIA_PARTS, *_TEXT_PARTS):
        with suppress(MalformedMessage):
            match data := to_plain_json(item):
                case {"type": "text" | "input_text", "text": str(text)}:
                    return Text(text), None
                case (
                    {"type": "image", "data": str(encoded), "mimeType": str(media)}
                    | {"type": "image", "data": str(encoded), "mime_type": str(media)}
                    | {"type": "image", "base64": str(encoded), "mime_type": str(media)}
                ):
                    return Image(media, encoded), None
            message = parse_messages({"role": "user", "content": [data]})[0]
            part = message.blocks[0]
            if isinstance(part, Image | Document) or (type(part) is Opaque and _is_uploaded(data)):
                return part, message.provider
    return Text(item if isinstance(item, str) else _dump(item)), None


def _is_uploaded(data: dict[str, Any]) -> bool:
    """Return whether a part names a file that its provider holds."""
    holder = data if data["type"].startswith("input_") else data.get("source", data.get("file"))
    return isinstance(holder, dict) and "file_id" in holder


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
