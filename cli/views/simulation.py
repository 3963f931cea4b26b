"""What `evs simulate` prints."""

from collections.abc import Iterator, Sequence

from evs.cli.output import abbreviate, bold, dim, format_table, one_line, plural, wrap
from evs.cli.views.money import format_cost, format_dollars
from evs.runtime.simulation import Result, Total
from evs.runtime.simulation.bill import UNKNOWN_WINDOW_TOKENS
from evs.runtime.simulation.results import Figures

SAME_STEPS = "This assumes that the agent takes the same steps under every policy."

_CHECKED = {
    "cache_read_tokens": "cache reads",
    "cache_write_tokens": "cache writes",
    "cost": "cost",
    "reread_calls": "calls to read again",
    "reread_tokens": "tokens read again",
}


def render(
    totals: Sequence[Total], results: Sequence[Result], by_session: bool, model_summaries: bool
) -> Iterator[str]:
    sessions = totals[0].sessions
    subject = plural(sessions, "session") if sessions > 1 else one_line(results[0].session)
    yield f"{bold(subject)}  {dim('every figure is a prediction; × is against recorded')}"
    yield from _render_results(results) if by_session else _render_totals(totals)
    if validation := next(
        (_render_validation(total) for total in totals if total.validation), None
    ):
        yield from ("", f"{bold('Check')}  {dim('recorded, against what really happened')}")
        yield from validation
    yield ""
    for note in _list_notes(totals, model_summaries):
        yield from map(dim, wrap(note))


def _render_totals(totals: Sequence[Total]) -> list[str]:
    peak = "mean peak" if totals[0].sessions > 1 else "peak"
    rows = [
        (
            _format_policy(total),
            f"{abbreviate(total.mean_peak_prompt_tokens)} {_format_ratio(total.peak_ratio)}",
            f"{abbreviate(total.prompt_tokens)} {_format_ratio(total.prompt_ratio)}",
            f"{format_cost(total)} {_format_ratio(total.cost_ratio)}",
            _format_rereads(total),
            _format_comparison(total),
            _format_overruns(total),
        )
        for total in totals
    ]
    numbers = (peak, "prompt tokens", "cost", "read again", "vs compaction", "over budget")
    return format_table(("policy", *numbers), rows, right=",".join(numbers))


def _render_results(results: Sequence[Result]) -> list[str]:
    rows = [
        (
            one_line(result.session, 20),
            _format_policy(result),
            abbreviate(result.peak_prompt_tokens),
            abbreviate(result.prompt_tokens),
            format_cost(result),
            _format_rereads(result),
            _format_overruns(result),
        )
        for result in results
    ]
    numbers = ("peak", "prompt tokens", "cost", "read again", "over budget")
    return format_table(("session", "policy", *numbers), rows, right=",".join(numbers))


def _render_validation(total: Total) -> list[str]:
    several, rows = total.sessions > 1, []
    for name, found in (total.validation or {}).items():
        shown = format_dollars if name == "cost" else abbreviate
        row = [_CHECKED[name], shown(found.predicted), shown(found.reported)]
        row += [f"{found.median_error:.1%}"]
        rows.append(row + [f"{found.within_10_percent} of {found.sessions}"] * several)
    errors = ("median error", "within 10%") if several else ("error",)
    numbers = ("predicted", "real", *errors)
    return format_table(("", *numbers), rows, right=",".join(numbers))


def _list_notes(totals: Sequence[Total], model_summaries: bool) -> Iterator[str]:
    yield (
        f"{SAME_STEPS} It says nothing of how well the task is done. What the agent used after a "
        "policy removed it is read again, and paid for."
    )
    if compared := [total for total in totals if _format_comparison(total) != "-"]:
        yield (
            "vs compaction: the calls to read again, against those of the best compaction at the "
            "same cost. Under 1× is better."
            + " * No compaction is as cheap, so this is against the cheapest."
            * any(map(_is_cheaper_than_any, compared))
        )
    if not model_summaries:
        yield "Summaries are taken as free, unless the log has the call that wrote one."
    elif any(total.summary_calls or total.frame_calls for total in totals):
        yield "Each summary, push and pop is charged as a call, the agent's own summaries too."
    if any(total.over_budget_calls for total in totals):
        yield "A call over the budget is charged as if the provider had taken it."
    if any(total.unknown_window_calls for total in totals):
        guess = abbreviate(UNKNOWN_WINDOW_TOKENS)
        yield f"Where a model's window is unknown, {guess} is a guess. Give it with --budget."
    if any(total.unpriced_calls for total in totals):
        yield "Calls to a model with no known price are left out of the cost."
    if any(total.partly_priced_calls for total in totals):
        yield "≥ marks a cost that leaves out output which the log did not count, or a fee."


def _format_policy(figures: Figures) -> str:
    if figures.value is None:
        return figures.policy
    return f"{figures.policy}, {figures.setting}={figures.value:,}"


def _format_rereads(figures: Figures) -> str:
    again = f"{abbreviate(figures.reread_tokens)} in {plural(figures.reread_calls, 'call')}"
    return again if figures.reread_calls else "-"


def _format_comparison(total: Total) -> str:
    if total.baseline_reread_calls is None or not total.reread_calls:
        return "-"
    if (total.cost or 0) > (total.baseline_cost or 0) and (total.reread_ratio or 1) < 1:
        return "dearer"  # than any compaction, so that reading less is no win
    ratio = "against none" if total.reread_ratio is None else f"{total.reread_ratio:.2f}×"
    return "*" * _is_cheaper_than_any(total) + ratio


def _is_cheaper_than_any(total: Total) -> bool:
    return (total.baseline_cost or 0) > (total.cost or 0)


def _format_overruns(figures: Figures) -> str:
    return plural(figures.over_budget_calls, "call") if figures.over_budget_calls else "-"


def _format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"({ratio:.2f}×)"
