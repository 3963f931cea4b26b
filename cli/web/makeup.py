"""What filled a context, for the page: growths with their causes, and tool definitions."""

from collections import defaultdict

from msgspec import structs

from evs._text import shorten
from evs.cli.views.items import format_arguments
from evs.eventstore.events import MessageAdded
from evs.projections.growth import Growth
from evs.projections.history import History
from evs.projections.tool_costs import ToolCost
from evs.projections.usage import add_costs
from evs.projections.view import Entry
from evs.providers.formats import Json

CAUSE_MAX_CHARS = 120

_CAUSES = {
    "person": "your message",
    "model": "a reply",
    "thinking": "thinking",
    "harness": "injected text",
    "summary": "a summary",
    "system": "the system text",
}


def describe_growth(growth: Growth) -> Json:
    """A growth, from envelopes alone."""
    cause = growth.cause
    return {
        "call": growth.row.number,
        "tokens": growth.tokens,
        "reported": growth.reported,
        "explained": growth.explained,
        "seq": cause.seq if cause else None,
        "label": _name_cause(cause) if isinstance(cause, Entry) else cause and "system text, tools",
        "cause_tokens": growth.cause_tokens,
    }


def quote_cause(history: History, seq: int | None) -> str | None:
    """The start of a message. An output is better known by the arguments that asked for it."""
    record = history.record(seq) if seq else None
    if record is None or not isinstance(event := record.event, MessageAdded):
        return None
    asking = (
        earlier.seq
        for earlier in map(history.state.record, range(record.seq - 1, 0, -1))
        if type(earlier.event) is MessageAdded and event.answers in earlier.event.calls
    )
    (message,) = history.originals([next(asking, record.seq) if event.answers else record.seq])
    calls = [call for call in message.tool_calls if event.answers in (None, call.id)]
    return shorten(format_arguments(calls[0]) if calls else message.text, CAUSE_MAX_CHARS)


def group_tools(tools: list[ToolCost]) -> list[Json]:
    """The definitions by MCP server, with None for the others, the largest group first."""
    servers: dict[str | None, list[ToolCost]] = defaultdict(list)
    for tool in tools:
        servers[tool.server].append(tool)
    groups: list[Json] = []
    for server, members in servers.items():
        cost = None
        for tool in members:
            cost = add_costs(cost, tool.cost)
        groups.append(
            {
                "server": server,
                "tokens": sum(tool.tokens or 0 for tool in members) or None,
                "uses": sum(tool.uses for tool in members),
                "cost": cost,
                "tools": [structs.asdict(tool) for tool in members],
            }
        )
    return sorted(groups, key=lambda group: -(group["tokens"] or 0))


def _name_cause(entry: Entry) -> str:
    tool = entry.added.tool or "tool"
    names = _CAUSES | {"tool_results": f"{tool} output", "tool_calls": f"{tool} call"}
    return names[entry.category]
