"""Tool definitions in each provider's form."""

from collections.abc import Iterable, Iterator

from evs.eventstore.bodies import ToolSpec
from evs.providers.formats import Json, Repair, check_format, to_plain_json
from evs.providers.parser import parse_tools
from evs.providers.repair import sanitise_tool_name

_FREE_TEXT: Json = {"type": "object", "properties": {"input": {"type": "string"}}}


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
        elif tool.provider == fmt and tool.raw is not None and name == tool.name:
            written[key] = to_plain_json(tool.raw)
        elif _get_type(tool) in (None, "function", "custom"):
            written[key] = _translate(tool, name, fmt)
            if name != tool.name:
                repairs.append(
                    Repair("name_changed", None, f"tool {tool.name!r} is sent as {name}")
                )
        else:
            repairs.append(Repair("tool_dropped", None, f"{name} is another provider's own tool"))
    return list(written.values())


def _get_type(tool: ToolSpec) -> object:
    return tool.raw.get("type") if tool.raw else None


def _flatten(tools: Iterable[ToolSpec], fmt: str) -> Iterator[ToolSpec]:
    for tool in tools:
        if _get_type(tool) == "namespace" and tool.provider != fmt and tool.raw:
            yield from parse_tools(tool.raw.get("tools") or [], "responses")
        else:
            yield tool


def _translate(tool: ToolSpec, name: str, fmt: str) -> Json:
    given = tool.schema or (_FREE_TEXT if _get_type(tool) == "custom" else {"properties": {}})
    schema = to_plain_json(given) | {"type": "object"}
    about = {"name": name} | ({"description": tool.description} if tool.description else {})
    if fmt == "anthropic":
        return about | {"input_schema": schema}
    if fmt == "openai":
        return {"type": "function", "function": about | {"parameters": schema}}
    return {"type": "function"} | about | {"parameters": schema, "strict": False}
