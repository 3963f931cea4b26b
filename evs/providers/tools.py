"""Tool definitions made fit for a provider."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from evs.eventstore.bodies import ToolSpec
from evs.providers.formats import Format, Json, Repair, check_format, omit_keys, to_plain_json
from evs.providers.parser import parse_tools
from evs.providers.repair import sanitise_tool_name

REDACTED = "[not stored]"

_SECRET_FIELDS = (
    "authorization", "authorization_token", "authentication", "headers", "extra_headers", "api_key",
    "domain_secrets", "aws_secret_access_key", "aws_session_token", "vertex_credentials",
)  # fmt: skip
_SCHEMA_FIELDS = ("properties", "$defs", "definitions", "input_schema", "schema", "input_examples")
"""What these hold names a tool's arguments, and the model reads it."""
_URL_SECRET = re.compile(r"(?<=://)[^/?#]*(?=@)|(?<=\?)[^#]+")
_FREE_TEXT: Json = {"type": "object", "properties": {"input": {"type": "string"}}}
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_DEFINITIONS = ("$defs", "definitions")
# A strict tool with one of these in its schema is refused.
_NOT_STRICT = {
    "anthropic": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
                  "minLength", "maxLength", "maxItems", "oneOf", "not"},
    "openai": {"allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas"},
}  # fmt: skip


def render_tools(
    tools: Iterable[ToolSpec], fmt: str, repairs: list[Repair] | None = None
) -> list[Json]:
    """Definitions for a request. Another provider's built-in tools are left out."""
    fmt = check_format(fmt)
    repairs = [] if repairs is None else repairs
    written: dict[str, Json] = {}
    for tool in _flatten(tools, fmt):
        name = sanitise_tool_name(tool.name)
        # Several built-in tools of one type, such as MCP servers, can stand side by side.
        key = f"{name} {len(written)}" if _get_type(tool) == tool.name else name
        if key in written:
            repairs.append(Repair("tool_dropped", None, f"a second tool named {name} was left out"))
            continue
        if tool.provider == fmt and tool.raw is not None:
            written[key] = _copy_own(tool, name, repairs)
        elif _get_type(tool) in (None, "function", "custom"):
            written[key] = _translate(tool, name, fmt, repairs)
        else:
            repairs.append(Repair("tool_dropped", None, f"{name} is another provider's own tool"))
            continue
        if name != tool.name:
            repairs.append(Repair("name_changed", None, f"tool {tool.name!r} is sent as {name}"))
    return list(written.values())


def redact_credentials(value: Any, name: str = "") -> Any:
    """Return a request's settings or tools without the credentials for what the provider calls."""
    if value and name in _SECRET_FIELDS:
        return REDACTED
    if type(value) is str and name in ("url", "server_url"):
        return _URL_SECRET.sub(REDACTED, value)
    if type(value) is list:
        return [redact_credentials(each) for each in value]
    if isinstance(value, dict) and name not in _SCHEMA_FIELDS:
        return {key: redact_credentials(each, key) for key, each in value.items()}
    return value


def list_tool_items(body: Json) -> list[Json]:
    """Return the items of a Responses request that add tools on the way."""
    items = body["input"] if type(body.get("input")) is list else ()
    return [item for item in items if type(item) is dict and type(item.get("tools")) is list]


def rename_tool_choice(choice: Any) -> Any:
    """A `tool_choice` that names its tools as `render_tools` does."""
    if type(choice) is list:
        return [rename_tool_choice(each) for each in choice]
    if type(choice) is not dict or "server_label" in choice:
        return choice
    return {
        key: sanitise_tool_name(value)
        if key == "name" and type(value) is str
        else rename_tool_choice(value)
        for key, value in choice.items()
    }


def _get_type(tool: ToolSpec) -> object:
    return tool.raw.get("type") if tool.raw else None


def _get_fields(raw: Json) -> Json:
    """The object that holds a definition's name: Chat nests it under the tool's type."""
    nested = raw.get(str(raw.get("type")))
    return nested if type(nested) is dict else raw


def _flatten(tools: Iterable[ToolSpec], fmt: str) -> Iterator[ToolSpec]:
    for tool in tools:
        if _get_type(tool) == "namespace" and tool.provider != fmt and tool.raw:
            yield from parse_tools(tool.raw.get("tools") or [], "responses")
        else:
            yield tool


def _copy_own(tool: ToolSpec, name: str, repairs: list[Repair]) -> Json:
    raw: Json = to_plain_json(tool.raw)
    if name != tool.name:
        _get_fields(raw)["name"] = name
    if type(raw.get("input_schema")) is dict:
        raw["input_schema"] = _simplify_root(raw["input_schema"], name, repairs)
    return raw


def _translate(tool: ToolSpec, name: str, fmt: Format, repairs: list[Repair]) -> Json:
    given = tool.schema or (_FREE_TEXT if _get_type(tool) == "custom" else {"properties": {}})
    schema = _simplify_root(to_plain_json(given) | {"type": "object"}, name, repairs)
    about: Json = {"name": name} | ({"description": tool.description} if tool.description else {})
    if _get_fields(tool.raw or {}).get("strict") is True:
        if _can_be_strict(schema, fmt):
            about["strict"] = True
        else:
            detail = f"tool {name} is not strict, since this provider cannot enforce its schema"
            repairs.append(Repair("strict_dropped", None, detail))
    if fmt == "anthropic":
        return about | {"input_schema": schema}
    if fmt == "openai":
        return {"type": "function", "function": about | {"parameters": schema}}
    return {"type": "function"} | about | {"parameters": schema, "strict": "strict" in about}


def _can_be_strict(schema: Json, fmt: Format) -> bool:
    """Both providers want every object closed, and OpenAI also wants every property required."""
    waiting: list[Any] = [schema]
    while waiting:
        if type(node := waiting.pop()) is not dict:
            continue
        if node.keys() & _NOT_STRICT["anthropic" if fmt == "anthropic" else "openai"]:
            return False
        properties = _get_object(node, "properties")
        if properties or node.get("type") == "object":
            optional = fmt != "anthropic" and properties.keys() - set(_list_required(node))
            if optional or node.get("additionalProperties") is not False:
                return False
        waiting += [*properties.values(), node.get("items")]
        waiting += [each for key in _COMBINATORS for each in _list_branches(node, key)]
        waiting += [each for key in _DEFINITIONS for each in _get_object(node, key).values()]
    return True


def _simplify_root(schema: Json, name: str, repairs: list[Repair]) -> Json:
    """No provider takes a union at the root, so it becomes one object that describes the rule."""
    rule = {key: schema[key] for key in _COMBINATORS if key in schema}
    if not rule:
        return schema
    properties, required = _merge_branches(schema, schema, {})
    said = f"{schema.get('description', '')} The input must also satisfy: {json.dumps(rule)}"
    detail = f"the schema of tool {name} is sent as one object, without `{next(iter(rule))}`"
    repairs.append(Repair("schema_changed", None, detail))
    merged = {"type": "object", "description": said.strip(), "properties": properties}
    return omit_keys(schema, *rule) | merged | ({"required": required} if required else {})


def _merge_branches(
    node: Json, root: Json, merged: dict[str, tuple[Json, list[str]]]
) -> tuple[Json, list[str]]:
    """The properties that any branch has, and those that an input cannot do without.

    `merged` holds the result for each definition that has been referred to.
    """
    if type(ref := node.get("$ref")) is str:
        if ref not in merged:
            merged[ref] = {}, []  # what a definition that refers to itself finds
            folder, _, name = ref.removeprefix("#/").partition("/")
            merged[ref] = _merge_branches(
                _get_object(_get_object(root, folder), name), root, merged
            )
        return merged[ref]
    options: dict[str, list[Any]] = {}
    required = _list_required(node)
    for key in _COMBINATORS:
        branches = [_merge_branches(each, root, merged) for each in _list_branches(node, key)]
        for properties, names in branches:
            required += [n for n in names if key == "allOf" or all(n in b for _, b in branches)]
            for name, shape in properties.items():
                if shape not in options.setdefault(name, []):
                    options[name].append(shape)
    found = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in options.items()}
    return found | _get_object(node, "properties"), list(dict.fromkeys(required))


def _get_object(node: Json, key: str) -> Json:
    value = node.get(key)
    return value if type(value) is dict else {}


def _list_branches(node: Json, key: str) -> list[Json]:
    value = node.get(key)
    return [each for each in value if type(each) is dict] if type(value) is list else []


def _list_required(node: Json) -> list[str]:
    value = node.get("required")
    return [each for each in value if type(each) is str] if type(value) is list else []
