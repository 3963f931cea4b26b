"""Requests that someone else built, replayed exactly.

Such a request is stored as an epoch, messages and parameters. Writing those out again gives the
same body but for details that change from call to call, such as the places of cache breakpoints.
The call records those as a short list of edits.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.messages import Message
from evs.providers import anthropic, chat, responses
from evs.providers.formats import Format, Json, omit_keys, to_plain_json

MESSAGES_FIELD = {"anthropic": "messages", "openai": "messages", "responses": "input"}
SYSTEM_FIELD = {"anthropic": "system", "responses": "instructions"}
WRITERS = {
    "anthropic": anthropic.write_messages,
    "openai": chat.write_messages,
    "responses": responses.write_messages,
}
EDITS = "edits"
_STYLES: dict[str, Json] = {
    "spaced": {"ensure_ascii": False},
    "ascii": {},
    "compact": {"ensure_ascii": False, "separators": (",", ":")},
}

JsonPath = list[str | int]


def assemble(fmt: Format, system: Sequence[str], tools: list[Any], messages: list[Json]) -> Json:
    """A body without its parameters."""
    body: Json = {"tools": tools} if tools else {}
    if fmt == "openai":
        messages = [{"role": "system", "content": text} for text in system] + messages
    elif fmt == "anthropic" and len(system) > 1:
        body["system"] = [{"type": "text", "text": text} for text in system]
    elif system:
        body[SYSTEM_FIELD[fmt]] = "\n\n".join(system)
    return body | {MESSAGES_FIELD[fmt]: messages}


def extract_parameters(body: Json, fmt: Format) -> Json:
    return omit_keys(body, MESSAGES_FIELD[fmt], SYSTEM_FIELD.get(fmt, ""), "tools")


def describe_call(
    body: Json, fmt: Format, epoch: Epoch, messages: Sequence[Message], held: int = 0
) -> CallInfo:
    """What to record so that `rebuild` returns `body` from this epoch and these messages.

    `held` more come before them, unsent, because the provider had them from an earlier call.
    """
    params = extract_parameters(body, fmt)
    edits = list_edits(params | _write_body(fmt, epoch, messages), body)
    return CallInfo(params, {EDITS: edits} | ({"held": held} if held else {}))


def rebuild(fmt: Format, epoch: Epoch, messages: Sequence[Message], info: CallInfo) -> Json:
    sent = messages[info.rendering.get("held", 0) :]
    return apply_edits(info.params | _write_body(fmt, epoch, sent), info.rendering[EDITS])


def list_edits(have: Json, want: Json) -> list[list[Any]]:
    return list(_diff(have, want, []))


def apply_edits(have: Json, edits: Sequence[list[Any]]) -> Json:
    """Return a copy of a body, with the changes that `list_edits` gave."""
    body: Json = to_plain_json(have)
    for action, path, *value in edits:
        # Erasing a message can take away the place that an edit was for.
        with suppress(LookupError, TypeError, ValueError):
            _apply(body, action, path, *value)
    return body


def _write_body(fmt: Format, epoch: Epoch, messages: Sequence[Message]) -> Json:
    return assemble(fmt, epoch.system, [t.raw for t in epoch.tools], WRITERS[fmt](messages))


def _diff(have: Any, want: Any, path: JsonPath) -> Iterator[list[Any]]:
    if have == want:
        return
    if type(have) is dict and type(want) is dict:
        yield from (["drop", [*path, key]] for key in have if key not in want)
        for key, value in want.items():
            if key in have:
                yield from _diff(have[key], value, [*path, key])
            else:
                yield ["set", [*path, key], value]
    elif type(have) is list and type(want) is list and len(have) == len(want):
        for index, value in enumerate(want):
            yield from _diff(have[index], value, [*path, index])
    elif type(have) is str and _get_only_text(want) == have:
        yield ["wrap", path, omit_keys(want[0], "text")]
    elif type(want) is str and _get_only_text(have) == want:
        yield ["unwrap", path]
    elif path[-1] == "arguments" and (style := _detect_style(have, want)):
        yield ["respell", path, style]
    else:
        yield ["set", path, want]


def _detect_style(have: Any, want: Any) -> str | None:
    """Frameworks decode a call's arguments and send them back in a spelling of their own."""
    with suppress(TypeError, ValueError):
        return next((style for style in _STYLES if _reformat(have, style) == want), None)
    return None


def _reformat(text: str, style: str) -> str:
    return json.dumps(json.loads(text), **_STYLES[style])


def _get_only_text(value: Any) -> Any:
    single = type(value) is list and len(value) == 1 and type(value[0]) is dict
    return value[0].get("text") if single else None


def _apply(body: Json, action: str, path: JsonPath, value: Any = None) -> None:
    holder: Any = body
    for step in path[:-1]:
        holder = holder[step]
    key = path[-1]
    if action == "drop":
        del holder[key]
    elif action == "respell":
        holder[key] = _reformat(holder[key], value)
    elif action == "wrap":
        holder[key] = [value | {"text": holder[key]}]
    else:
        holder[key] = holder[key][0]["text"] if action == "unwrap" else value
