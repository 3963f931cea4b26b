"""The simulation on real logs: what must hold for any session, and the claims that docs make."""

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from evs.projections.catalog import list_sessions
from evs.runtime import simulation
from tests.support.requirements import CORPUS

pytestmark = pytest.mark.corpus


@pytest.fixture(scope="module")
def corpus():
    with Log(":memory:") as log:
        import_paths(log, [CORPUS])
        results = list(simulation.simulate(log, log.sessions(), simulation.variants()))
        return results, {summary.id: summary for summary in list_sessions(log)}


def test_recorded_has_the_reported_sizes_and_none_has_nothing_to_read_again(corpus):
    results, listed = corpus
    assert {"recorded", "none", "window", "summary"} <= {result.policy for result in results}
    for result in results:
        summary = listed[result.session]
        if result.policy == "recorded" and summary.peak_prompt_tokens:
            reported = summary.input_tokens + summary.cache_read_tokens + summary.cache_write_tokens
            assert (result.prompt_tokens == reported) or result.summary_calls
            assert result.prompt_tokens >= reported
        if result.policy == "none":
            assert result.reread_calls == 0
        if result.policy in ("window", "summary"):
            assert result.over_budget_calls == 0


# The next ones hold measured values against regression. The defaults were chosen on these
# sessions, so they are no evidence of accuracy or savings on others.


def test_the_prediction_error_has_not_regressed(corpus):
    errors = simulation.totals(corpus[0])[0].validation
    assert errors["cache_read_tokens"].median_error < 0.05
    assert errors["cost"].median_error < 0.1
    assert errors["cache_write_tokens"].median_error < 0.13


def test_the_savings_of_frames_with_masking_have_not_regressed(corpus):
    totals = {total.policy: total for total in simulation.totals(corpus[0])}
    assert totals["frames+mask"].peak_ratio <= 0.5
    assert totals["frames+mask"].cost < totals["mask"].cost


def test_collapsing_lazily_still_beats_popping_at_once(corpus):
    totals = {total.policy: total for total in simulation.totals(corpus[0])}
    lazy, at_once = totals["collapse+mask"], totals["frames+mask"]
    assert lazy.cost < at_once.cost and lazy.reread_calls < 0.8 * at_once.reread_calls
    assert lazy.over_budget_calls == 0
