"""The best compaction at each cost, which every policy is compared with."""

from collections.abc import Iterable, Sequence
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


class Point(NamedTuple):
    cost: float
    reread_calls: float


def baselines() -> list[Variant]:
    """Return the compactions to simulate beside other variants, so that `totals` compares them.

    They carry over what `Collapse` does, and cut wherever the work stands. Half of them also mask
    when the cache is cold.
    """
    alike, found = Collapse(), []
    for policy, thresholds in BASELINES.items():
        masks = [Mask(at_tokens=UNLIMITED)] if policy.endswith("+mask") else []
        for tokens in thresholds:
            compact = Compact(
                at_tokens=tokens,
                keep_tokens=alike.keep_tokens,
                summary_tokens=alike.summary_tokens,
                restore_tokens=alike.restore_tokens,
                boundary_reach=0,
            )
            found.append(Variant(policy, [compact, *masks], swept=("summary.at_tokens", tokens)))
    return found


def is_higher_baseline(variant: Variant, than: Variant) -> bool:
    """Whether the two differ only in that the first compacts later."""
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
