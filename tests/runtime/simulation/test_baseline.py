"""Each policy against the best compaction at its cost."""

import pytest

from evs.runtime import simulation
from evs.runtime.simulation import Result
from tests.support.simulated_agent import SimulatedAgent


def result(policy, cost, reread_calls):
    figures = {"cost": cost, "reread_calls": reread_calls}
    return Result(policy=policy, setting=str(figures), session="s", agent="a", **figures)


@pytest.mark.parametrize(
    ("cost", "at", "calls"),
    [(10, 10, 100), (15, 15, 70), (30, 30, 30), (5, 10, 100), (90, 40, 20)],
    ids=["a point", "between two", "a mix beats the point", "none as cheap", "dearer is worse"],
)
def test_the_baseline_is_the_best_that_the_cost_buys(cost, at, calls):
    points = [(10, 100), (10, 120), (12, 150), (20, 40), (30, 39), (40, 20), (50, 25)]
    results = [*(result("baseline", *point) for point in points), result("mine", cost, 60)]
    mine = simulation.totals(results)[-1]
    assert (mine.baseline_cost, mine.baseline_reread_calls) == (at, calls)
    assert mine.reread_ratio == 60 / calls


def test_without_prices_or_baselines_there_is_no_comparison():
    for results in ([result("baseline", None, 5)], []):
        assert simulation.totals([*results, result("mine", 1, 3)])[-1].reread_ratio is None


def test_a_threshold_that_is_never_reached_gives_what_a_replay_would(log):
    agent = SimulatedAgent(log)
    for _ in range(7):
        agent.turn()
    variants = simulation.baselines()
    together = list(simulation.simulate(log, [agent.stream], variants))
    assert together == [next(simulation.simulate(log, [agent.stream], [v])) for v in variants]
    assert {bool(found.compactions) for found in together} == {True, False}
