"""Usage, event counts and unaccounted tokens are the same in every command and table."""

import pytest

from evs.eventstore.events import UsageReported
from evs.projections.usage import TOKEN_FIELDS, Usage
from tests.support.priced_sessions import PricedSession, use_toy_prices, worked


def test_usage_adds_up_and_an_unknown_cost_stays_unknown():
    priced, unpriced = Usage(), Usage()
    priced.add_call(UsageReported(1, input=1, cache_read=20, cache_write=300, output=4), 0.5)
    unpriced.add_call(UsageReported(2, input=100))
    assert sum([unpriced, priced, priced], Usage()) == Usage(
        calls=3,
        prompt_tokens=742,
        input_tokens=102,
        cache_read_tokens=40,
        cache_write_tokens=600,
        output_tokens=8,
        peak_prompt_tokens=321,
        cost=1.0,
        unpriced_calls=1,
    )
    assert (unpriced + unpriced).cost is None
    assert (priced.calls, unpriced.calls) == (1, 1)


def list_totals(run):
    found = *run.json("sessions"), run.json("stats"), *run.json("sql", "FROM sessions")
    return [[totals[name] for name in ("calls", *TOKEN_FIELDS)] for totals in found]


def test_totals_agree(log, run, tmp_path, monkeypatch):
    use_toy_prices(tmp_path, monkeypatch)
    worked(log, "story")
    assert list_totals(run) == [[2, 0, 10_000, 10_000, 200, 10_000]] * 3
    (row,) = run.json("sql", "FROM sessions")
    assert row["cost"] == run.json("stats")["cost"] == pytest.approx(0.023)


def test_a_failed_calls_zeros_are_unknown_everywhere(log, run):
    story = PricedSession(log)
    story.add(UsageReported(story.call()))
    assert list_totals(run) == [[1, None, None, None, None, None]] * 3


def test_a_fork_counts_its_own_events(log, run):
    head = worked(log, "story").history.state.head
    run("fork", "story")
    listed = {session["id"]: session["events"] for session in run.json("sessions")}
    assert sorted(listed.values()) == [1, head]
    for query in (
        "SELECT session, events FROM sessions",
        "SELECT session, count(*) AS events FROM events GROUP BY ALL",
    ):
        assert {row["session"]: row["events"] for row in run.json("sql", query)} == listed


@pytest.mark.parametrize("exact", [False, True])
def test_unaccounted_tokens_agree(log, run, exact):
    story = PricedSession(log)
    story.say("Build it.")
    story.call(prompt=5_000, exact=exact)
    story.compact("So far.")
    story.call(prompt=3_000, exact=exact)
    expected = 0 if exact else 3_000 - story.history.call(2).estimated_tokens
    for found in (
        run.json("replay", "story", "--call", 2),
        run.json("replay", "story"),
        run.json("audit", "story")["reductions"][0],
        run.json("sql", "FROM calls WHERE call = 2")[0],
    ):
        assert found["unaccounted_tokens"] == expected
