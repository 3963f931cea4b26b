"""A response as it came over the wire, streamed or not, put together again."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from evs.eventstore import codec
from evs.providers.formats import Format, Json, omit_keys
from evs.providers.parser import Response, parse_response

_DATA_LINE = re.compile(r"^data: ?(\{.*)$", re.MULTILINE)
_APPENDED = {"text", "thinking", "signature", "content", "partial_json"}


def parse_wire_response(text: str, fmt: Format) -> Response | None:
    """The reply in a response body. Of a stream that broke off, the part that arrived."""
    if text.lstrip().startswith("{"):
        return parse_response(codec.loads(text))
    join = {"anthropic": _join_anthropic, "openai": _join_chat, "responses": _join_responses}[fmt]
    return parse_response(join(_parse_sse(text)))


def _parse_sse(text: str) -> Iterator[Json]:
    for line in _DATA_LINE.finditer(text):
        try:
            yield codec.loads(line[1])
        except ValueError:
            return  # the stream ended in the middle of an event


def _join_anthropic(events: Iterable[Json]) -> Json:
    message: Json = {}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event:
            case {"type": "message_start"}:
                message = event["message"]
            case {"type": "content_block_start", "index": index}:
                blocks[index] = event["content_block"]
            case {"type": "content_block_delta", "index": index, "delta": {"citation": citation}}:
                blocks[index]["citations"] = [*(blocks[index].get("citations") or ()), citation]
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name, value in omit_keys(delta, "type").items():
                    if name in _APPENDED and type(value) is str:
                        pieces.setdefault((index, name), []).append(value)
                    else:
                        blocks[index][name] = value
            case {"type": "message_delta", "delta": delta}:
                counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                message |= delta | {"usage": message.get("usage", {}) | counts}
    for (index, name), parts in pieces.items():
        text = "".join(parts)
        if name != "partial_json":
            blocks[index][name] = (blocks[index].get(name) or "") + text
        elif text:
            blocks[index]["input"] = _decode_or_keep(text)
    return message and message | {"content": list(blocks.values())}


def _decode_or_keep(text: str) -> Any:
    try:
        return codec.loads(text)
    except ValueError:
        return text


def _join_chat(events: Iterable[Json]) -> Json:
    response: Json = {}
    texts: dict[str, list[str]] = {}
    calls: dict[object, tuple[Json, list[str]]] = {}
    stop = None
    for chunk in events:
        response |= {name: chunk[name] for name in ("id", "model", "usage") if chunk.get(name)}
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            stop, delta = choice.get("finish_reason") or stop, choice.get("delta") or {}
            for name, value in delta.items():
                if type(value) is str and name != "role":
                    texts.setdefault(name, []).append(value)
            for part in delta.get("tool_calls") or ():
                call, arguments = calls.setdefault(part.get("index", part.get("id")), ({}, []))
                function = part.get("function") or {}
                call |= {k: v for k, v in (omit_keys(part, "function") | function).items() if v}
                arguments.append(function.get("arguments") or "")
    message: Json = {name: "".join(parts) or None for name, parts in texts.items()}
    message["tool_calls"] = [
        omit_keys(call, "name", "arguments")
        | {"id": call.get("id", ""), "type": "function"}
        | {"function": {"name": call.get("name", ""), "arguments": "".join(arguments)}}
        for call, arguments in calls.values()
    ]
    return response and response | {"choices": [{"message": message, "finish_reason": stop}]}


def _join_responses(events: Iterable[Json]) -> Json:
    response: Json = {}
    done = []
    for event in events:
        if type(event.get("response")) is dict:
            response = event["response"]
        elif event.get("type") == "response.output_item.done":
            done.append(event["item"])
    if response.get("status") == "in_progress":
        response = omit_keys(response, "status")
    return response and response | {"output": response.get("output") or done}
