"""A compaction's cost in its parts, at $1 for input, $0.10 read, $2 written and $10 for output."""

import pytest
from pytest import approx

from evs.eventstore import events as ev
from evs.projections.audit import audit
from evs.providers.models import load_model_catalog
from tests.support.priced_sessions import PricedSession, use_toy_prices


@pytest.fixture(autouse=True)
def prices(tmp_path, monkeypatch):
    use_toy_prices(tmp_path, monkeypatch)


def begin(log, agent="claude-code", **where):
    story = PricedSession(log, **where)
    story.add(ev.SessionStarted(agent))
    story.say("Build it.")
    story.use_tool("c1", "built " * 1_000)
    story.paid(write=50_000)
    return story


def list_costs(story):
    return [r.cost for r in audit(story.history, load_model_catalog()).reductions]


def count_tokens(story, seq):
    return story.history.state.entry(seq).tokens


def test_an_unlogged_summary_is_estimated_and_the_rewrite_is_reported(log):
    story = begin(log)
    summary = story.compact("It was built. " * 100) - 1
    story.paid(read=2_000, write=8_000)
    again = count_tokens(story, story.use_tool("c2", "built " * 1_000))
    (cost,) = list_costs(story)
    assert cost.summary_cost == approx((50_000 * 0.1 + count_tokens(story, summary) * 10) / 1e6)
    assert (cost.rewritten_tokens, cost.rewrite_cost) == (8_000, approx(8_000 * 1.9 / 1e6))
    assert (cost.reread_tokens, cost.reread_cost) == (again, approx(again * 2 / 1e6))
    assert (cost.summary_estimated, cost.cost_at_least) == (True, False)


def test_a_logged_summary_goes_to_its_own_compaction(log):
    story = begin(log)
    story.compact("First.")
    story.paid(write=50_000)
    story.paid(input=40_000, purpose="summary")
    story.compact("Second.")
    first, second = list_costs(story)
    assert first.summary_estimated
    assert (second.total, second.is_estimated) == (approx(0.041), False)


@pytest.mark.parametrize(("agent", "pause"), [("pi", 0), ("claude-code", 120)])
def test_a_summariser_that_cannot_use_the_cache_pays_in_full(log, agent, pause):
    story = begin(log, agent)
    story.wait(pause)
    story.compact("Built.")
    story.paid(write=5_000)
    (cost,) = list_costs(story)
    assert cost.summary_cost == approx(0.05, rel=0.01)
    assert cost.rewritten_tokens == (0 if pause else 5_000)  # the pause had emptied the cache


def test_the_cache_is_written_by_the_first_call_that_was_not_aborted(log):
    story = begin(log)
    story.compact("Built.")
    story.call(model="toy")
    assert list_costs(story)[0].rewrite_cost is None
    story.paid(write=5_000)
    assert [(c.rewritten_tokens, c.cost_at_least) for c in list_costs(story)] == [(5_000, False)]


def test_a_summary_that_no_model_wrote_is_free(log):
    story = begin(log, writer="runtime")
    story.compact("Built.")
    assert [(cost.total, cost.is_estimated) for cost in list_costs(story)] == [(0, False)]


def test_an_encrypted_summary_makes_a_lower_bound(log):
    story = begin(log, "codex")
    story.add(ev.ContextCompacted((), opaque=True))
    story.paid(read=5_000)
    assert [(cost.total, cost.cost_at_least) for cost in list_costs(story)] == [
        (approx(0.005), True)
    ]


def test_without_prices_the_cost_is_unknown(log):
    story = PricedSession(log)
    story.say("Build it.")
    story.paid(write=50_000, model="unheard-of")
    story.compact("Built.")
    story.paid(write=5_000, model="unheard-of")
    assert [(cost.total, cost.rewritten_tokens) for cost in list_costs(story)] == [(None, 5_000)]
