"""What the three formats share: their names, their errors, and the marks that keep a shape.

A message's or a block's `extra` holds the provider's fields that evs does not model. Keys that
start with `$` are not the provider's: they record how the original was spelt.
"""

from collections.abc import Mapping
from math import inf
from typing import Any, Literal, get_args

from msgspec import Struct

from evs.errors import MalformedMessage, UnknownFormat
from evs.eventstore.codec import finite, nesting_error
from evs.eventstore.messages import Extra

Format = Literal["anthropic", "openai", "responses"]
FORMATS: tuple[Format, ...] = get_args(Format)
Json = dict[str, Any]
RepairKind = Literal[
    "blank_dropped", "content_replaced", "id_renamed", "name_changed", "reasoning_dropped",
    "result_made_up", "result_moved", "result_as_text", "surrogate_replaced", "tag_escaped",
    "tool_dropped", "turn_added", "directive_dropped", "media_moved", "schema_changed",
    "strict_dropped", "tool_added",
]  # fmt: skip

UNFINISHED_STOPS = frozenset({
    "cancelled", "content_filter", "error", "failed", "incomplete", "length", "max_output_tokens",
    "max_tokens", "model_context_window_exceeded", "refusal", "schema_enforcement_failed",
    "server_timeout",
})  # fmt: skip
"""Each provider's words for a reply that was cut off or refused, and must not be acted on."""
PAUSED_STOPS = ("pause_turn", "compaction")

CONTENT = "$content"
"""How content was written, where that is not the default: `list`, `null`, `absent` or `json`."""
JOINED = "$joined"
"""This message and the one before it were parts of one message."""
ROLE = "$role"
"""The provider's name for the role, such as `developer`."""
FIELD = "$field"
"""The field that held a block's text or input."""
ID_FIELD = "$id"
"""The field that held a result's call id, where that is not `call_id`. Empty if there was none."""

_SEQUENCES = (list, tuple)
_SCALARS = frozenset({str, int, bool, type(None)})
# What the SDKs' streaming and parsing helpers add to a reply. The APIs do not take it back.
_SDK_FIELDS = ("parsed", "parsed_output", "parsed_arguments")


class Repair(Struct, frozen=True):
    """One way in which a request differs from the log, so that the provider accepts it."""

    kind: RepairKind
    seq: int | None
    """The message that it concerns, if it concerns one."""
    detail: str

    def __str__(self) -> str:
        return self.detail if self.seq is None else f"event {self.seq}: {self.detail}"


def check_format(name: str) -> Format:
    for fmt in FORMATS:
        if name == fmt:
            return fmt
    raise UnknownFormat(f"There is no format {name!r}. Use one of: {', '.join(FORMATS)}.")


def to_plain_json(value: Any, levels: float = inf) -> Any:
    """A copy as plain JSON values, of data that may hold SDK objects and nest `levels` deep."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    is_list = kind is not dict and isinstance(value, _SEQUENCES)
    if kind is dict or is_list or isinstance(value, Mapping):
        if not levels:
            raise nesting_error()
        if is_list:
            return [to_plain_json(item, levels - 1) for item in value]
        return {
            k if type(k) is str else _to_key(k): v
            if type(v) is str
            else to_plain_json(v, levels - 1)
            for k, v in value.items()
        }
    if kind is float:
        return finite(value)
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(value, "model_dump"):
        return _dump_model(value)
    raise MalformedMessage(
        f"A value of type {type(value).__name__} is not JSON. "
        "Give dicts, lists, strings and numbers, or an object of the provider's SDK."
    )


def _to_key(key: object) -> str:
    if isinstance(key, str):
        return str.__str__(key)
    if type(key) in (int, float):
        return str(key)
    raise MalformedMessage(f"A key of type {type(key).__name__} is not JSON. Give strings as keys.")


def _dump_model(model: Any) -> Any:
    """An SDK object as the provider sent it."""
    data = model.model_dump(by_alias=True, exclude_unset=True, exclude_none=True, warnings=False)
    waiting = [data]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            for name in _SDK_FIELDS:
                item.pop(name, None)
            waiting += [value for key, value in item.items() if key != "input"]
        elif isinstance(item, list):
            waiting += item
    return to_plain_json(data)


def omit_keys(data: Json, *modelled: str) -> Json:
    """The fields that evs does not model."""
    others = data.copy()
    for key in modelled:
        others.pop(key, None)
    return others


def omit_output_format(body: Json) -> Json | None:
    """A request without what binds its reply to a schema. None if its history does that."""
    items = body["input"] if type(body.get("input")) is list else []
    if any(item.get("type") == "configuration_update" and item.get("text") for item in items):
        return None
    free = omit_keys(body, "response_format", "output_format", "text_format")
    for name in ("output_config", "text"):
        if type(free.get(name)) is dict and (rest := omit_keys(free.pop(name), "format")):
            free[name] = rest
    if type(free.get("extra_body")) is dict:
        free["extra_body"] = omit_output_format(free["extra_body"])
    return free


def get_provider_fields(extra: Extra) -> Json:
    """The provider's own fields in `extra`, without the marks."""
    return {key: value for key, value in extra.items() if key[:1] != "$"} if extra else {}


def get_mark(extra: Extra, name: str) -> Any:
    return extra.get(name) if extra else None


def require_text(data: Json, name: str, owner: str) -> str:
    value = data.get(name)
    if type(value) is not str:
        found = f"is {describe_type(value)}" if name in data else "is missing"
        raise MalformedMessage(f"{owner} needs a string `{name}`, which {found}.")
    return value


def require_objects(value: Any, owner: str) -> list[Json]:
    if not isinstance(value, list):
        raise MalformedMessage(f"{owner} must be a list, not {describe_type(value)}.")
    for index, item in enumerate(value):
        if type(item) is not dict:
            raise MalformedMessage(
                f"{owner}[{index}] must be an object, not {describe_type(item)}."
            )
    return value


def describe_type(value: object) -> str:
    names = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
    return "null" if value is None else names.get(type(value), "a number")


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text of a `data:` URL."""
    if url.startswith("data:"):
        head, found, data = url.partition(";base64,")
        if found:
            return head.removeprefix("data:"), data
    return None


def make_data_url(media_type: str | None, data: str) -> str:
    return f"data:{media_type or 'application/octet-stream'};base64,{data}"
