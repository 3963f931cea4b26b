"""What a simulation finds: for each session and variant, and summed over the sessions."""

from collections.abc import Iterable, Sequence
from functools import reduce
from statistics import median

from msgspec import Struct, field

from evs.projections.usage import Usage, add_costs
from evs.runtime.simulation.baseline import BASELINES, Point, find_best, find_frontier
from evs.runtime.simulation.variants import RECORDED

CHECKED = ("cache_read_tokens", "cache_write_tokens", "cost", "reread_calls", "reread_tokens")


class Figures(Usage, kw_only=True):
    """Every figure is a prediction. Subagents count, and so do the calls that a policy adds."""

    policy: str
    setting: str | None = None
    value: float | None = None
    over_budget_calls: int = 0
    reread_calls: int = 0
    reread_tokens: int = 0
    summary_calls: int = 0
    frame_calls: int = 0
    """The calls that push and pop the frames which the log did not have."""
    masks: int = 0
    compactions: int = 0
    frames: int = 0
    """Those that were pushed, subagents among them."""
    unknown_window_calls: int = 0
    """Those whose budget is a guess, since none was given and the model's window is unknown."""


class Prediction(Struct, frozen=True):
    """A prediction, beside what the provider reported or the agent really read again."""

    predicted: float
    reported: float

    @property
    def error(self) -> float | None:
        """As a share of what was reported, or all of it if that is nothing. None if both are."""
        if self.reported:
            return abs(self.predicted - self.reported) / self.reported
        return 1.0 if self.predicted else None


class Result(Figures, kw_only=True):
    session: str
    agent: str
    prompts: list[int] = field(default_factory=list)
    """The size of each of the main thread's recorded turns."""
    checks: dict[str, Prediction] = field(default_factory=dict)
    """On `recorded`: cache reads, cache writes, cost, and reading again after compactions."""

    def add_check(self, name: str, predicted: float, reported: float) -> None:
        so_far = self.checks.get(name, Prediction(0, 0))
        self.checks[name] = Prediction(so_far.predicted + predicted, so_far.reported + reported)


class Accuracy(Struct, frozen=True):
    predicted: float
    reported: float
    sessions: int
    median_error: float
    within_10_percent: int


class Total(Figures, kw_only=True):
    """`peak_prompt_tokens` is the largest of any session. A ratio is to `recorded`."""

    sessions: int = 0
    mean_peak_prompt_tokens: int = 0
    peak_ratio: float | None = None
    """Of the mean peaks."""
    median_peak_ratio: float | None = None
    prompt_ratio: float | None = None
    cost_ratio: float | None = None
    baseline_reread_calls: float | None = None
    """Those of the best compaction at the same cost."""
    baseline_cost: float | None = None
    """What that compaction costs. It is more than `cost` if none is as cheap."""
    reread_ratio: float | None = None
    """Of `reread_calls` to `baseline_reread_calls`."""
    validation: dict[str, Accuracy] | None = None


_COUNTS = Figures.__struct_fields__[Figures.__struct_fields__.index("over_budget_calls") :]


def totals(results: Iterable[Result]) -> list[Total]:
    """Return one row for each variant.

    Args:
        results: From `simulate`. The rows have ratios if `recorded` is among them, and are
            compared with the best compaction if `baselines` are.
    """
    groups: dict[tuple[str, str | None, float | None], list[Result]] = {}
    for result in results:
        groups.setdefault((result.policy, result.setting, result.value), []).append(result)
    recorded = {result.session: result for result in groups.get((RECORDED, None, None), ())}
    rows = [_sum_results(group, recorded) for group in groups.values()]
    frontier = find_frontier(
        Point(row.cost, row.reread_calls) for row in rows if row.policy in BASELINES and row.cost
    )
    for row in rows:
        if frontier and row.cost and row.policy != RECORDED:
            row.baseline_cost, row.baseline_reread_calls = best = find_best(frontier, row.cost)
            row.reread_ratio = row.reread_calls / best.reread_calls if best.reread_calls else None
    return rows


def _sum_results(group: list[Result], recorded: dict[str, Result]) -> Total:
    first, peaks = group[0], [result.peak_prompt_tokens for result in group]
    total = Total(policy=first.policy, setting=first.setting, value=first.value)
    for result in group:
        Usage.add(total, result)
    for name in _COUNTS:
        setattr(total, name, sum(getattr(result, name) for result in group))
    total.sessions = len(group)
    total.mean_peak_prompt_tokens = round(sum(peaks) / len(group))
    if pairs := [(r, recorded[r.session]) for r in group if r.session in recorded]:
        total.peak_ratio = _ratio(pairs, "peak_prompt_tokens")
        total.prompt_ratio = _ratio(pairs, "prompt_tokens")
        total.cost_ratio = _ratio(pairs, "cost")
        each = [ratio for pair in pairs if (ratio := _ratio([pair], "peak_prompt_tokens"))]
        total.median_peak_ratio = median(each) if each else None
    if first.policy == RECORDED:
        found = {name: _measure_accuracy(group, name) for name in CHECKED}
        total.validation = {name: accuracy for name, accuracy in found.items() if accuracy}
    return total


def _measure_accuracy(group: list[Result], name: str) -> Accuracy | None:
    checks = [result.checks[name] for result in group if name in result.checks]
    errors = [check.error for check in checks if check.error is not None]
    if not errors:
        return None
    predicted, reported = sum(c.predicted for c in checks), sum(c.reported for c in checks)
    return Accuracy(predicted, reported, len(errors), median(errors), sum(e <= 0.1 for e in errors))


def _ratio(pairs: Sequence[tuple[Result, Result]], name: str) -> float | None:
    own, recorded = (reduce(add_costs, (getattr(p[side], name) for p in pairs)) for side in (0, 1))
    return own / recorded if own is not None and recorded else None
