"""What each tool definition and MCP server costs, in sessions whose requests were recorded."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from evs.eventstore.bodies import Epoch, ToolSpec
from evs.eventstore.events import MessageAdded
from evs.eventstore.records import Record, tools_text
from evs.eventstore.tokens import estimate_tokens
from evs.projections.calls import CallRow
from evs.projections.context import count_epoch
from evs.projections.history import History
from evs.projections.state import Frame
from evs.projections.usage import add_costs
from evs.providers.models import ModelCatalog
from evs.providers.parser import parse_tools

_MCP_NAME = re.compile(r"mcp__(.+?)(?:__.*)?")
_HOSTED_SERVER_FIELDS = ("server_label", "mcp_server_name")


class ToolCost(Struct):
    """One definition. Its sizes and its cost are estimates."""

    name: str
    server: str | None
    """The MCP server, where the definition names one."""
    tokens: int | None
    """In each prompt. None if the provider loads it, on demand or from a server that it calls."""
    uses: int = 0
    """How often the thread called it."""
    calls: int = 0
    """The thread's calls that carried it."""
    cost: float | None = None
    """US dollars over those calls, at the price of a cache read where the cache held it."""


def price_tools(
    history: History, thread: Frame, turns: Sequence[CallRow], epoch: Record, models: ModelCatalog
) -> list[ToolCost]:
    """Return the definitions of one epoch, the largest first, with their totals over `turns`."""
    tools = {tool.name: tool for tool in _iter_tools(history, epoch)}
    carriers: dict[int | None, list[CallRow]] = defaultdict(list)
    for row in turns:
        if row.call.epoch:
            carriers[row.call.epoch.content].append(row)
    for rows in carriers.values():
        prices = [price for row in rows if (price := _price_token(row, models)) is not None]
        assert rows[0].call.epoch
        for then in _iter_tools(history, rows[0].call.epoch):
            if tool := tools.get(then.name):
                tool.calls += len(rows)
                if prices and then.tokens:
                    tool.cost = add_costs(tool.cost, then.tokens * sum(prices))
    uses = _count_uses(history, thread)
    for tool in tools.values():
        tool.uses = uses[tool.name]
    return sorted(tools.values(), key=lambda tool: (-(tool.tokens or 0), tool.name))


def _iter_tools(history: History, epoch: Record) -> Iterator[ToolCost]:
    for spec in history.body(epoch, Epoch).tools:
        raw = spec.raw or {}
        if hosted := next((raw[name] for name in _HOSTED_SERVER_FIELDS if raw.get(name)), None):
            yield ToolCost(str(hosted), str(hosted), None)
        elif raw.get("type") == "namespace":
            for member in parse_tools(raw.get("tools") or [], "responses"):
                yield _measure_tool(member, spec.name)
        else:
            yield _measure_tool(spec, spec.name)


def _measure_tool(spec: ToolSpec, group: str) -> ToolCost:
    server = _MCP_NAME.fullmatch(group)
    deferred = spec.raw and spec.raw.get("defer_loading")
    tokens = None if deferred else estimate_tokens(tools_text([spec]))
    return ToolCost(spec.name, server[1] if server else None, tokens)


def _price_token(row: CallRow, models: ModelCatalog) -> float | None:
    """What a token of the definitions cost in a call. They stand at the start of the prompt."""
    call, usage = row.call, row.call.usage
    if usage is None or not usage.prompt or row.prompt_cost is None:
        return None
    prices = models.prices(row.model, row.time, usage.prompt, call.event.provider, usage.tier)
    if prices is None:
        return None
    read = prices.cache_read / 1e6
    if usage.cache_read >= min(usage.prompt, count_epoch(call.epoch).get("tools", 0)):
        return read
    return (row.prompt_cost - usage.cache_read * read) / (usage.prompt - usage.cache_read)


def _count_uses(history: History, thread: Frame) -> Counter[str | None]:
    frames = history.state.frames
    answers = {
        (record.frame, event.answers): event.tool
        for record in history.state.records
        if type(event := record.event) is MessageAdded and event.answers
        if frames[record.frame].thread == thread.id
    }
    return Counter(answers.values())
