from collections import Counter

import pytest

from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch
from evs.eventstore.records import draft_epoch, draft_mask
from evs.projections.calls import iter_call_rows
from evs.projections.context import context_of_call
from evs.projections.spans import iter_spans
from evs.providers.models import load_model_catalog
from tests.support.priced_sessions import PricedSession, use_toy_prices


@pytest.fixture
def story(log, tmp_path, monkeypatch):
    use_toy_prices(tmp_path, monkeypatch)
    story = PricedSession(log)
    story.put(draft_epoch(Epoch(("Be brief.",))))
    story.request = story.say("Build it.")
    story.result = story.use_tool("c1", "output " * 500)
    story.paid(write=20_000)
    return story


def list_rows(state):
    return list(iter_call_rows(state, load_model_catalog()))


def eventful(story):
    story.push("detour", scope="inherit")
    story.use_tool("c2", "more " * 50, "detour")
    story.put(draft_mask({story.result: "[gone]"}, "detour", trigger="idle"))
    story.paid(read=20_000, frame="detour")
    story.pop("detour")
    story.paid(read=20_000)
    story.compact("So far.", story.request)
    story.paid(write=3_000)
    story.add(ev.Rewound(story.result))
    story.paid(read=20_000)
    return story.history


def test_running_totals_equal_a_replay_of_each_call(story):
    history = eventful(story)
    rows = list_rows(history.state)
    assert len(rows) == len(history.state.calls) > 0
    for row in rows:
        items = context_of_call(history, row.call).items
        assert +Counter(row.categories) == context_of_call(history, row.call).by_category()
        results = sum(item.tokens for item in items if item.category == "tool_results")
        assert row.tools == ({"Bash": results} if results else {})


def test_spans_weigh_what_the_calls_carried(story):
    history = eventful(story)
    found = list(iter_spans(history))
    carried = sum(call.view.tokens for call in history.state.calls.values())
    assert sum(span.entry.tokens * span.calls for span in found) == carried
    assert [(s.frame.id, s.left_by, s.calls) for s in found if s.entry.seq == story.result] == [
        ("root", "compaction", 2),
        ("root", None, 1),
        ("detour", "mask", 0),
        ("detour", "pop", 1),
    ]


def test_a_hit_has_pressure_cost_and_gap(story):
    story.paid(read=20_000, write=5_000)
    first, row = list_rows(story.history.state)
    assert (first.miss_cause, first.missed_tokens, first.idle_s) == ("first", 0, None)
    assert (row.pressure, row.idle_s, row.miss_cause) == (0.25, 120, None)
    assert row.cost == pytest.approx(0.002 + 0.01 + 0.001)


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("idle", lambda s: s.wait(10)),
        ("system", lambda s: s.put(draft_epoch(Epoch(("Be thorough.",))))),
        ("compaction", lambda s: s.compact("So far.")),
        ("mask", lambda s: s.put(draft_mask({s.result: "[gone]"}, trigger="pressure"))),
        ("rewind", lambda s: s.add(ev.Rewound(s.request))),
        ("edit", lambda s: s.add(ev.ContextRewritten(1))),
        ("request", lambda s: s.say("And test it.")),
        ("unknown", lambda s: s.use_tool("c2", "ok")),
    ],
)
def test_a_miss_has_its_cause_and_its_cost(story, cause, change):
    change(story)
    story.paid(read=5_000, write=16_000)
    row = list_rows(story.history.state)[-1]
    assert (row.miss_cause, row.missed_tokens) == (cause, 15_000)
    assert row.miss_cost == pytest.approx(15_000 * (2 - 0.1) / 1e6)


def test_an_hours_cache_outlasts_a_short_pause_but_not_another_model(story):
    story.paid(read=20_000, write=1_000, long=True)
    story.wait(10)
    story.paid(write=21_000)
    story.paid(write=21_000, model="toy-2")
    story.paid(input=21_000, model="toy-3")
    causes = [row.miss_cause for row in list_rows(story.history.state)]
    assert causes[2:] == ["unknown", "model", "uncached"]


def test_a_call_without_usage_is_estimated_and_has_no_cost(story):
    story.call(model="toy")
    row = list_rows(story.history.state)[-1]
    assert (row.reported, row.cost, row.unaccounted_tokens) == (False, None, None)
    assert row.prompt_tokens == 20_000  # that of the call before, since nothing was added
