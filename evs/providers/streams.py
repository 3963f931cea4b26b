"""A response as it came over the wire, streamed or not, put together again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from evs.errors import MalformedMessage
from evs.eventstore import codec
from evs.providers.formats import Format, Json, omit_keys
from evs.providers.parser import Response, parse_response

_LINE_END = re.compile(r"\r\n|\r|\n")
_ERROR_CODE = re.compile(r"[a-z_]{1,40}|\d{3}")
_APPENDED = {"text", "thinking", "signature", "content", "partial_json"}
# In Chat's nested objects these fields come in pieces, and any other comes whole.
_CHAT_APPENDED = {"text", "thinking", "summary", "arguments", "input", "transcript", "data"}
_CHAT_RUNS = ("text", "thinking", "reasoning.text", "reasoning.summary")
_UNFINISHED = ("queued", "in_progress")
_RESPONSES_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


@dataclass
class WireResponse:
    body: Json = field(default_factory=dict)
    """As it would have been without streaming."""
    response: Response | None = None
    """None if there is no reply in a known form."""
    error: str | None = None
    """The code of an error that it reports, or "unknown". Never its text, which can quote a key."""
    whole: bool = True
    """False if it broke off, is still being written, or has an event that is no JSON."""


class _Pieces(list[str]):
    """A text that is still arriving."""


def parse_wire_response(value: Any, fmt: Format) -> WireResponse:
    """Return the reply in a response. Of a stream that broke off, the part that arrived.

    Args:
        value: The body as text or decoded, or a list of a stream's decoded events.
        fmt: The API that was called.
    """
    wire = WireResponse()
    join = {"anthropic": _join_anthropic, "openai": _join_chat, "responses": _join_responses}[fmt]
    try:
        if type(value) is str:
            value = value.lstrip("\ufeff \r\n")
            value = codec.loads(value) if value[:1] in ("{", "[") else _parse_sse(value, wire)
        if type(value) is list:
            events = [event for event in value if type(event) is dict]
            wire.error = next(filter(None, map(_find_error, events)), None)
            value, ended = join(events)
            wire.whole &= ended
        if type(value) is dict:
            wire.body, wire.error = value, wire.error or _find_error(value)
            wire.whole &= value.get("status") not in _UNFINISHED
            wire.response = parse_response(value)
    except (ValueError, LookupError, TypeError, AttributeError, MalformedMessage):
        wire.whole = False
    return wire


def _parse_sse(text: str, wire: WireResponse) -> list[Any]:
    events = []
    for lines in _split_events(text):
        try:
            events.append(codec.loads("\n".join(lines)))
        except ValueError:
            # Some logs leave out the blank lines between events.
            for line in lines:
                try:
                    events.append(codec.loads(line))
                except ValueError:
                    wire.whole &= not line.lstrip().startswith("{")
    return events


def _split_events(text: str) -> Iterator[list[str]]:
    """Yield the data lines of each server-sent event."""
    lines: list[str] = []
    for line in (*_LINE_END.split(text), ""):
        if line.startswith("data:"):
            lines.append(line[5:])
        elif lines and not line:
            yield lines
            lines = []


def _find_error(event: Json) -> str | None:
    holders = [event, event.get("response"), *(event.get("choices") or ())]
    for holder in (each for each in holders if type(each) is dict):
        states = (holder.get("type"), holder.get("object"), holder.get("finish_reason"))
        if holder.get("error") or "error" in states or holder.get("status") == "failed":
            error = holder["error"] if type(holder.get("error")) is dict else holder
            codes = (str(error.get(name) or "") for name in ("code", "type"))
            return next((code for code in codes if _ERROR_CODE.fullmatch(code)), "unknown")
    return None


def _extend(holder: Json, name: str, text: str) -> None:
    if type(holder.get(name)) is not _Pieces:
        holder[name] = _Pieces([holder.get(name) or ""])
    holder[name].append(text)


def _finish(value: Any) -> Any:
    """Return a copy with each text's pieces joined."""
    if type(value) is _Pieces:
        return "".join(value)
    if type(value) is list:
        return [_finish(item) for item in value]
    return {k: _finish(v) for k, v in value.items()} if type(value) is dict else value


# Anthropic Messages


def _join_anthropic(events: list[Json]) -> tuple[Json, bool]:
    message: Json = {}
    blocks: dict[int, Json] = {}
    stopped = False
    for event in events:
        match event:
            case {"type": "message_start"}:
                message, blocks = dict(event["message"]), {}
                blocks |= enumerate(map(dict, message.get("content") or ()))
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = dict(block)
                if block.get("type") == "fallback":
                    message["model"] = block["to"]["model"]
            case {"type": "content_block_delta", "index": index, "delta": {"citation": citation}}:
                blocks[index]["citations"] = [*(blocks[index].get("citations") or ()), citation]
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name, value in omit_keys(delta, "type").items():
                    if name in _APPENDED and type(value) is str:
                        _extend(blocks[index], name, value)
                    else:
                        blocks[index][name] = value
            case {"type": "content_block_stop", "index": index, "incomplete": True}:
                del blocks[index]
            case {"type": "message_delta", "delta": delta}:
                usage = (message.get("usage") or {}) | _omit_nulls(event.get("usage") or {})
                message |= _omit_nulls(omit_keys(event, "type", "delta") | delta) | {"usage": usage}
            case {"type": "message_stop"}:
                stopped = True
    content = _finish(list(blocks.values()))
    for block in content:
        if text := block.pop("partial_json", ""):
            block["input"] = _decode_or_keep(text)
    ended = stopped or bool(message.get("stop_reason"))
    return message and {"role": "assistant", "usage": {}} | message | {"content": content}, ended


def _omit_nulls(data: Json) -> Json:
    return {name: value for name, value in data.items() if value is not None}


def _decode_or_keep(text: str) -> Any:
    try:
        return codec.loads(text)
    except ValueError:
        return text


# Chat Completions, with the variations of compatible servers


def _join_chat(events: list[Json]) -> tuple[Json, bool]:
    response: Json = {}
    message: Json = {}
    parts: list[Any] = []
    calls = _ChatCalls()
    stop, answered = None, False
    for chunk in events:
        choices = [choice for choice in chunk.get("choices") or () if not choice.get("index")]
        for holder in (*choices, chunk.get("x_groq") or {}, chunk):
            response |= {"usage": holder["usage"]} if holder.get("usage") else {}
        response |= {k: chunk[k] for k in ("id", "model", "service_tier") if chunk.get(k)}
        for choice in choices:
            stop, answered = choice.get("finish_reason") or stop, True
            for name, value in (choice.get("delta") or {}).items():
                if not value or name == "role":
                    continue
                if name == "tool_calls":
                    for piece in value:
                        _merge(calls.find(piece), piece)
                elif name == "content":
                    text = [{"type": "text", "text": value}]
                    _merge_list(parts, text if type(value) is str else value)
                elif type(value) is str:
                    _extend(message, name, value)
                else:
                    _merge(message, {name: value})
    message, parts = _finish(message), _finish(parts)
    plain = len(parts) == 1 and parts[0].keys() == {"type", "text"}
    message["content"] = parts[0]["text"] if plain else parts or None
    message["tool_calls"] = [_complete_call(call) for call in _finish(calls.calls)]
    if response or answered:
        response["choices"] = [{"message": message, "finish_reason": stop}]
    return response, stop is not None


class _ChatCalls:
    """Servers leave out a piece's index or id, give every call one index, or each piece an id."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._by_index: dict[object, Json] = {}
        self._by_id: dict[object, Json] = {}

    def find(self, piece: Json) -> Json:
        """Return the call that a piece belongs to, which may be a new one."""
        index, call_id, name = piece.get("index"), piece.get("id"), _get_tool_name(piece)
        call = self._by_id.get(call_id) if index is None else self._by_index.get(index)
        if call and name and call_id and call.get("id", call_id) != call_id:
            call = self._by_id.get(call_id)
        if call is None and self.calls and not name and (index is None or not call_id):
            call = self.calls[-1]
        if call is None:
            self.calls.append(call := {})
        if index is not None:
            self._by_index[index] = call
        if call_id:
            self._by_id[call_id] = call
        return call


def _get_tool_name(piece: Json) -> Any:
    return (piece.get("function") or piece.get("custom") or {}).get("name")


def _complete_call(call: Json) -> Json:
    kind, text = ("custom", "input") if "custom" in call else ("function", "arguments")
    return {"id": ""} | call | {"type": kind, kind: {"name": "", text: ""} | call.get(kind, {})}


def _merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        if type(value) is str and name in _CHAT_APPENDED:
            _extend(whole, name, value)
        elif value is None or value == "":
            continue
        elif type(value) is dict and name not in _CHAT_APPENDED:
            _merge(whole.setdefault(name, {}), value)
        elif type(value) is list:
            _merge_list(whole.setdefault(name, []), value)
        elif name != "id" or name not in whole:
            whole[name] = value


def _merge_list(whole: list[Any], pieces: list[Any]) -> None:
    for piece in pieces:
        if type(piece) is not dict or piece.get("type") not in _CHAT_RUNS:
            whole.append(piece)
            continue
        last = whole[-1] if whole and type(whole[-1]) is dict else {}
        same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        # A signature closes the text that it signs.
        if not same or last.get("signature") not in (None, piece.get("signature")):
            whole.append(last := {})
        _merge(last, piece)


# Responses


def _join_responses(events: list[Json]) -> tuple[Json, bool]:
    response: Json = {}
    items: list[Json] = []
    writing: list[str] = []  # the text of a message that is not done
    ended = False
    for event in events:
        match event:
            case {"response": dict(latest)}:
                response = latest
                ended = event.get("type") in _RESPONSES_ENDINGS
            case {"type": "response.output_item.done", "item": item}:
                items.append(item)
                writing = [] if item.get("type") == "message" else writing
            case {"type": "response.output_text.delta", "delta": str(text)}:
                writing.append(text)
    if writing:
        part = {"type": "output_text", "text": "".join(writing)}
        items.append({"type": "message", "role": "assistant", "content": [part]})
    return response and response | {"output": response.get("output") or items}, ended
