"""What `evs stats --by agent`, `project`, `tool` and `tag:KEY` print."""

from collections.abc import Iterator

from evs.cli.output import abbreviate, bold, dim, format_table, one_line
from evs.cli.views.money import format_estimate
from evs.cli.views.stats import format_percent, format_reread, render_headline
from evs.projections.groups import TAG_PREFIX, Group, GroupedStats

_NAME_MAX_CHARS = 60
_TOOL_NOTES = (
    "A tool's cost is its results' share of each prompt that carried them, and its peak the most",
    "they took of one. `compacted` counts the compactions that removed some.",
)


def render(grouped: GroupedStats, top: int | None) -> Iterator[str]:
    by, shown = grouped.by, grouped.groups[:top]
    yield from render_headline(grouped.whole)
    yield ""
    if not shown:
        yield "No prompt held a tool's result."
        return
    yield f"{bold(f'By {one_line(by)}')}  {dim('≥ at least, ~ estimated')}"
    whole = grouped.whole.breakdown.total.cost
    rows = [
        (
            "≥" * group.cost_at_least + format_estimate(group.cost, group.cost_estimated),
            format_percent(group.cost / whole if whole and group.cost is not None else None),
            f"{group.sessions if group.results is None else group.results:,}",
            f"{group.calls:,}",
            "~" * bool(by == "tool" and group.peak_prompt_tokens)
            + abbreviate(group.peak_prompt_tokens),
            group.compactions or "-",
            format_reread(group.reread_tokens),
            _name_group(group, by),
        )
        for group in shown
    ]
    counted = "results" if by == "tool" else "sessions"
    figures = ("cost", "share", counted, "calls", "peak", "compacted", "read again")
    headings = (*figures, one_line(by.removeprefix(TAG_PREFIX)))
    yield from format_table(headings, rows, right=",".join(figures))
    if rest := len(grouped.groups) - len(shown):
        yield dim(f"and {rest:,} more")
    if by == "tool":
        yield from map(dim, _TOOL_NOTES)
    if any(group.by_name for group in shown):
        yield dim("* A guess: some of its checkouts have only their folder's name in common.")


def _name_group(group: Group, by: str) -> str:
    if (name := group.name or group.key) is None:
        return "(no folder)" if by == "project" else "(not tagged)"
    return one_line(name, _NAME_MAX_CHARS) + " *" * group.by_name
