"""Costs as text: `≥` marks a lower bound, `~` an estimate, and `?` what is unknown."""

from evs.projections.compaction_cost import CompactionCost
from evs.projections.usage import Usage


def format_cost(usage: Usage) -> str:
    return "≥" * usage.cost_at_least + format_dollars(usage.cost)


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return "?"
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.4f}"


def format_estimate(amount: float | None, estimated: bool = True) -> str:
    return "~" * bool(estimated and amount) + format_dollars(amount)


def format_compaction_cost(cost: CompactionCost) -> tuple[str, str, str, str]:
    """Return the total, and the cost of the summary, the cache written again and the repeats."""
    return (
        "≥" * bool(cost.cost_at_least and cost.total)
        + format_estimate(cost.total, cost.is_estimated),
        format_estimate(cost.summary_cost, cost.summary_estimated),
        format_dollars(cost.rewrite_cost),
        format_estimate(cost.reread_cost),
    )
