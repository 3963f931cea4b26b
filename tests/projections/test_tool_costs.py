import pytest

from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch
from evs.eventstore.records import draft_epoch
from evs.projections.calls import iter_call_rows
from evs.projections.tool_costs import price_tools
from evs.providers.models import load_model_catalog
from evs.providers.parser import parse_tools
from tests.support.session_builder import SessionBuilder


def define(name, **more):
    return {"type": "function", "name": name, "description": "abcdef " * 500, **more}


def price(story, epoch):
    history, models = story.history, load_model_catalog()
    rows = list(iter_call_rows(history.state, models))
    found = price_tools(history, history.state.root, rows, history.record(epoch), models)
    return {tool.name: tool for tool in found}


def test_a_definition_is_priced_over_the_calls_that_carried_it(log):
    story = SessionBuilder(log)
    for names, usage in (("a", {"cache_write": 5_000}), ("ab", {"cache_read": 5_000})):
        epoch = story.put(draft_epoch(Epoch((), parse_tools(map(define, names)))))
        story.add(ev.UsageReported(story.call(model="claude-sonnet-4-5"), output=900, **usage))
    tools = price(story, epoch)
    assert (tools["a"].calls, tools["b"].calls) == (2, 1)
    assert tools["a"].cost == pytest.approx(tools["a"].tokens * (3.75 + 0.30) / 1e6)
    assert tools["b"].cost == pytest.approx(tools["b"].tokens * 0.30 / 1e6)


def test_servers_are_named_and_what_the_provider_loads_has_no_size(log):
    story = SessionBuilder(log)
    definitions = [
        {"type": "namespace", "name": "mcp__wiki__", "tools": [define("find")]},
        {"type": "mcp", "server_label": "docs"},
        define("mcp__my_db__query", defer_loading=True),
        define("shell"),
    ]
    tools = price(story, story.put(draft_epoch(Epoch((), parse_tools(definitions)))))
    assert {name: (tool.server, bool(tool.tokens)) for name, tool in tools.items()} == {
        "find": ("wiki", True),
        "docs": ("docs", False),
        "mcp__my_db__query": ("my_db", False),
        "shell": (None, True),
    }
