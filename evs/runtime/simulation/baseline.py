"""The best compaction at each cost, which every policy is compared with."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from evs.runtime.policies import Collapse, Compact, Mask
from evs.runtime.policies.situation import UNLIMITED
from evs.runtime.simulation.variants import Variant

BASELINES = {
    "baseline": (15_000, 30_000, 45_000, 65_000, 100_000, 150_000, 1_000_000),
    "baseline+mask": (20_000, 30_000, 40_000, 55_000, 70_000, 100_000),
}
"""The sizes of the conversation at which each kind compacts."""
_EARLY_MAX_TOKENS = 100_000


class Point(NamedTuple):
    cost: float
    reread_calls: float


def baselines() -> list[Variant]:
    """Return the compactions to simulate beside other variants, so that `totals` compares them.

    They cut wherever the work stands. Half of them also mask when the cache is cold.
    """
    found = []
    for policy, thresholds in BASELINES.items():
        masks = [Mask(at_tokens=UNLIMITED)] if policy.endswith("+mask") else []
        for tokens in thresholds:
            layers = [_build_compaction(tokens), *masks]
            found.append(Variant(policy, layers, swept=("summary.at_tokens", tokens)))
    return found


def _build_compaction(at_tokens: int) -> Compact:
    """An early one carries over what `Collapse` does. A late one does better with more."""
    late, alike = Compact(at_tokens=at_tokens, boundary_reach=0), Collapse()
    if at_tokens > _EARLY_MAX_TOKENS:
        return late
    return replace(
        late,
        keep_tokens=alike.keep_tokens,
        summary_tokens=alike.summary_tokens,
        restore_tokens=alike.restore_tokens,
    )


def is_higher_baseline(variant: Variant, than: Variant) -> bool:
    """Whether the first compacts later than the second, and does the same until it does."""
    if variant.policy not in BASELINES or variant.policy != than.policy:
        return False
    return bool(variant.swept and than.swept and variant.swept > than.swept)


def find_frontier(points: Iterable[Point]) -> list[Point]:
    """Return, cheapest first, the points that no other beats, nor any mix of two others."""
    frontier: list[Point] = []
    for point in sorted(points):
        if frontier and point.reread_calls >= frontier[-1].reread_calls:
            continue
        while len(frontier) > 1 and frontier[-1] >= _mix(frontier[-2], point, frontier[-1].cost):
            frontier.pop()
        frontier.append(point)
    return frontier


def find_best(frontier: Sequence[Point], cost: float) -> Point:
    """Return the best compaction for this cost or less, or the cheapest if none is that cheap."""
    for cheaper, dearer in pairwise(frontier):
        if cheaper.cost <= cost <= dearer.cost:
            return _mix(cheaper, dearer, cost)
    return frontier[0] if cost < frontier[0].cost else frontier[-1]


def _mix(cheaper: Point, dearer: Point, cost: float) -> Point:
    share = (cost - cheaper.cost) / (dearer.cost - cheaper.cost)
    return Point(cost, cheaper.reread_calls + share * (dearer.reread_calls - cheaper.reread_calls))
