"""What `evs stats` prints."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from evs.cli.output import (
    abbreviate,
    bold,
    dim,
    draw_bar,
    format_table,
    get_width,
    one_line,
    plural,
)
from evs.cli.views.money import format_compaction_cost, format_cost, format_dollars, format_estimate
from evs.projections.selection import UNDATED
from evs.projections.stats import (
    Breakdown,
    CallStats,
    ResultLoad,
    Stats,
    rank_loads,
    sum_compactions,
)
from evs.projections.usage import Usage

CATEGORIES = {
    "system": "system text",
    "tools": "tool definitions",
    "person": "your words",
    "model": "replies",
    "thinking": "thinking",
    "tool_calls": "tool calls",
    "tool_results": "tool results",
    "harness": "reminders",
    "summary": "summaries",
    "unaccounted": "not in the log",
}
CAUSES = {
    "uncached": "the cache was never used",
    "model": "the model changed",
    "idle": "the cache expired during a pause",
    "system": "the system text or the tools changed",
    "compaction": "the context was compacted",
    "rewind": "the session was rewound",
    "mask": "old results were masked",
    "truncation": "an earlier result was cut",
    "edit": "earlier messages changed",
    "request": "at a new request of yours; the agent may rebuild its prompt then",
    "unknown": "nothing in the log explains it",
}


def render(stats: Stats, top: int) -> Iterator[str]:
    parts = stats.breakdown
    yield from render_headline(stats)
    yield from _render_section(
        f"Pressure by {stats.period}", "prompt against window", _render_periods(stats)
    )
    yield from _render_section("What fills the window", "estimated", _render_categories(parts))
    carried = "estimated; a result counts again in each call that carries it"
    yield from _render_section(
        "Heaviest tools", carried, _render_loads("tool", parts.tools, parts, top)
    )
    yield from _render_section(
        "Heaviest files", "likewise", _render_loads("file", parts.files, parts, top)
    )
    yield from _render_section(
        "Compactions", _format_frequency(parts.total), _render_compactions(parts)
    )
    yield from _render_section(
        "What compaction cost", "≥ at least, ~ estimated", _render_compaction_costs(parts)
    )
    yield from _render_section("Cache misses", "cost beyond that of a hit", _render_misses(parts))
    yield from _render_section("Models", "at API prices", _render_models(parts))


def _render_section(title: str, note: str, lines: Sequence[str]) -> Iterator[str]:
    if len(lines) > 1:
        yield from ("", f"{bold(title)}  {dim(note)}", *lines)


def render_headline(stats: Stats) -> Iterator[str]:
    total = stats.breakdown.total
    days = " to ".join(dict.fromkeys(map(str, stats.days or ())))
    yield bold(f"{plural(stats.sessions, 'session')}, {plural(total.calls, 'call')}") + f"  {days}"
    if total.prompt_tokens:
        yield (
            f"{abbreviate(total.prompt_tokens)} prompt tokens "
            f"({_format_cached(total)} from the cache) "
            f"and {'at least ' * bool(total.partial_output_calls)}"
            f"{abbreviate(total.output_tokens)} output, as reported"
        )
    if total.cost_at_least:
        yield f"At least {format_dollars(total.cost)} at API prices. That leaves out:"
        yield from (dim(f"  {part}") for part in _list_omissions(total))
    elif total.cost is not None:
        yield f"{format_dollars(total.cost)} at API prices"
    elif total.calls:
        yield "The cost is unknown."


def _list_omissions(total: Usage) -> list[str]:
    cut = total.partial_output_calls
    parts = (
        (total.unpriced_calls, "call", "{} of unknown cost"),
        (cut, "call", "some output of {}, for which the log has no final count"),
        (total.partly_priced_calls - cut, "call", "a fee or a surcharge of unknown price, in {}"),
        (total.unlogged_calls, "time", "summarisers and subagents whose calls are not logged ({})"),
        (total.unread_records, "record", "any call in {} that evs could not read"),
    )
    return [text.format(plural(count, noun)) for count, noun, text in parts if count > 0]


def _render_periods(stats: Stats) -> list[str]:
    rows = [
        (
            "undated" if day == UNDATED else f"{day:%Y-%m}" if stats.period == "month" else day,
            f"{usage.calls:,}",
            format_cost(usage),
            usage.compactions or "-",
            format_reread(usage.reread_tokens),
            abbreviate(usage.peak_prompt_tokens or None),
            format_percent(usage.mean_pressure),
            format_percent(usage.peak_pressure if usage.pressure_calls else None),
            draw_bar(usage.peak_pressure, 12) if usage.pressure_calls else "",
        )
        for day, usage in stats.periods.items()
    ]
    headings = (
        stats.period,
        "calls",
        "cost",
        "compacted",
        "read again",
        "largest",
        "mean",
        "peak",
        "",
    )
    return format_table(headings, rows, right="calls,cost,compacted,read again,largest,mean,peak")


def _render_categories(parts: Breakdown) -> list[str]:
    whole = sum(parts.categories.values())
    rows = [
        (
            CATEGORIES[name],
            abbreviate(tokens),
            format_percent(tokens / whole),
            draw_bar(tokens / whole),
        )
        for name, tokens in sorted(parts.categories.items(), key=lambda pair: -pair[1])
    ]
    return format_table(("part", "tokens", "share", ""), rows, right="tokens,share")


def _render_loads(noun: str, loads: dict[str, ResultLoad], parts: Breakdown, top: int) -> list[str]:
    whole = sum(parts.categories.values())
    rows = [
        (
            abbreviate(load.carried_tokens),
            format_percent(load.carried_tokens / whole if whole else None, digits=1),
            f"{load.results:,}",
            _shorten_path(name),
        )
        for name, load in rank_loads(loads, top)
    ]
    lines = format_table(("tokens", "share", "results", noun), rows, right="tokens,share,results")
    return [*lines, dim(f"and {len(loads) - top:,} more: --top N")] if len(loads) > top else lines


def _shorten_path(path: str) -> str:
    """A path that fits the last column. Its end says the most."""
    home, room = f"{Path.home()}/", max(20, get_width() - 26)
    path = one_line("~/" + path.removeprefix(home) if path.startswith(home) else path)
    return path if len(path) <= room else "…" + path[1 - room :]


def _format_frequency(total: CallStats) -> str:
    every = round(total.calls / max(1, total.compactions))
    return f"one in {plural(every, 'call')}; mean sizes, ~ if estimated"


def _render_compactions(parts: Breakdown) -> list[str]:
    rows = []
    for trigger, sizes in sorted(parts.compactions.items(), key=lambda pair: -pair[1].compactions):
        before, after, about = sizes.tokens_before, sizes.tokens_after, "~" * bool(sizes.estimated)
        means = (about + abbreviate(tokens / sizes.compactions) for tokens in (before, after))
        freed = format_percent(1 - after / before if before else None)
        rows.append((trigger, sizes.compactions, *means, freed))
    headings = ("trigger", "count", "before", "after", "freed")
    return format_table(headings, rows, right="count,before,after,freed")


def _render_compaction_costs(parts: Breakdown) -> list[str]:
    whole = sum_compactions(parts)
    if not whole.total:
        return []
    total, summary, rewrite, reread = format_compaction_cost(whole)
    each = format_estimate(whole.total / whole.compactions, whole.is_estimated)
    unlogged = f"{whole.estimated_summaries:,} estimated, which the total cost leaves out"
    rows = [
        ("the summaries", summary, unlogged if whole.estimated_summaries else ""),
        ("the cache written again", rewrite, f"{abbreviate(whole.rewritten_tokens)} tokens"),
        ("what was read again", reread, f"~{abbreviate(whole.reread_tokens)} tokens"),
        ("in all", total, f"{'≥' * whole.cost_at_least}{each} for each"),
    ]
    return format_table(("part", "cost", ""), rows, right="cost")


def format_reread(tokens: int) -> str:
    return f"~{abbreviate(tokens)}" if tokens else "-"


def _render_misses(parts: Breakdown) -> list[str]:
    rows = [
        (
            cause,
            f"{m.calls:,}",
            abbreviate(m.input_tokens),
            format_cost(m),
            CAUSES[cause],
        )
        for cause, m in sorted(parts.misses.items(), key=lambda pair: -pair[1].input_tokens)
    ]
    return format_table(("cause", "calls", "tokens", "cost", ""), rows, right="calls,tokens,cost")


def _render_models(parts: Breakdown) -> list[str]:
    rows: Iterable[Sequence[str]] = [
        (
            format_cost(usage),
            f"{usage.calls:,}",
            abbreviate(usage.prompt_tokens or None),
            _format_cached(usage),
            "≥" * bool(usage.partial_output_calls) + abbreviate(usage.output_tokens or None),
            model,
        )
        for model, usage in sorted(parts.models.items(), key=lambda pair: -(pair[1].cost or 0))
    ]
    headings = ("cost", "calls", "prompt", "cached", "output", "model")
    return format_table(headings, rows, right="cost,calls,prompt,cached,output")


def _format_cached(usage: CallStats) -> str:
    return format_percent(
        usage.cache_read_tokens / usage.prompt_tokens if usage.prompt_tokens else None
    )


def format_percent(share: float | None, digits: int = 0) -> str:
    return "?" if share is None else f"{share:.{digits}%}"
