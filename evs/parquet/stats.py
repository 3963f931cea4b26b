"""The figures of `evs stats`, read from datasets in place of a store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

import duckdb

from evs._repository import Checkout
from evs.parquet.queries import open_datasets, translate_errors
from evs.parquet.sources import Dataset, read_summaries
from evs.projections.catalog import SessionSummary
from evs.projections.dataset.schema import CATEGORY_COLUMNS
from evs.projections.projects import Project, join_checkouts
from evs.projections.selection import ALL_SESSIONS, Selection, local_day
from evs.projections.stats import Breakdown, CallStats, CompactionStats, ResultLoad, ToolStats
from evs.projections.usage import Usage

TABLES_NEEDED = ("sessions", "calls", "reductions", "messages", "spans")
QUARTER_HOUR_US = 900_000_000
"""Every zone's day begins at a quarter of an hour, so rows can be grouped by that first."""

_PROMPT = "input_tokens + cache_read_tokens + cache_write_tokens"
_CALL_STATS = {
    "calls": "count(*)",
    "prompt_tokens": f"sum({_PROMPT})",
    "input_tokens": "sum(input_tokens)",
    "cache_read_tokens": "sum(cache_read_tokens)",
    "cache_write_tokens": "sum(cache_write_tokens)",
    "output_tokens": "sum(output_tokens)",
    "peak_prompt_tokens": f"max({_PROMPT})",
    "cost": "sum(cost)",
    "unpriced_calls": "count(*) - count(cost)",
    "partly_priced_calls": "count_if(cost_at_least)",
    "partial_output_calls": "count_if(output_partial)",
    "pressure_sum": "sum(pressure) FILTER (call > 0)",
    "pressure_calls": "count(pressure) FILTER (call > 0)",
    "peak_pressure": "max(pressure) FILTER (call > 0)",
}
_CATEGORIES: dict[str, str] = {
    **{category: f"sum({column})" for category, (column, _) in CATEGORY_COLUMNS.items()},
    "unaccounted": "sum(unaccounted_tokens)",
}
_MISSES = {
    "calls": "count(*)",
    "prompt_tokens": "sum(missed_tokens)",
    "input_tokens": "sum(missed_tokens)",
    "peak_prompt_tokens": "max(missed_tokens)",
    "cost": "sum(miss_cost)",
    "unpriced_calls": "count(*) - count(miss_cost)",
}
_COMPACTIONS = {
    "compactions": "count(*)",
    "tokens_before": "sum(tokens_before)",
    "tokens_after": "sum(tokens_after)",
    "estimated": "count(*) - count(prompt_before)",
    "estimated_summaries": "count_if(summary_estimated)",
    **{name: f"bool_or({name})" for name in ("summary_estimated", "cost_at_least")},
    **{name: f"sum({name})" for name in ("summary_cost", "rewrite_cost", "reread_cost")},
    **{name: f"sum({name})" for name in ("rewritten_tokens", "reread_tokens")},
}
_HELD = f"""
    SELECT session, time, prompt_cost, prompt_tokens,
        unnest(map_entries(tokens_by_tool), recursive := true),
        greatest(prompt_tokens, {" + ".join(c for c, _ in CATEGORY_COLUMNS.values())}) AS whole
    FROM calls
"""
_TOOL_COSTS = {
    f"FROM ({_HELD}) WHERE value > 0": {
        "calls": "count(*)",
        "unpriced_calls": "count(*) - count(prompt_cost)",
        "cost": "sum(prompt_cost * value / whole)",
        "peak_tokens": "max(value * prompt_tokens // whole)",
    },
    "SELECT session, time, unnest(map_keys(removed_by_tool)) AS key FROM reductions"
    " WHERE kind = 'compaction'": {"compactions": "count(*)"},
    "SELECT session, time, unnest(map_entries(reread_by_tool), recursive := true) FROM reductions"
    " WHERE reread_tokens > 0": {"reread_tokens": "sum(value)"},
}
_OMISSIONS = {"unread_records": "count_if(unread)", "unlogged_calls": "count_if(NOT unread)"}
_LOADS = {"results": "count(*)", "carried_tokens": "sum(carried)"}
_RESULTS = """
    SELECT session, time, coalesce(tool, 'unknown') AS tool, path, carried FROM messages JOIN (
        SELECT session, seq, sum(tokens * calls) AS carried
        FROM spans WHERE category = 'tool_results' AND calls > 0 GROUP BY ALL
    ) USING (session, seq)
"""


def load_dataset_days(
    datasets: Sequence[Dataset], selection: Selection = ALL_SESSIONS
) -> list[tuple[SessionSummary, dict[date, Breakdown]]]:
    """Return the selected sessions of the datasets, each with its figures for each local day."""
    with open_datasets(datasets, selection, needed=TABLES_NEEDED) as db, translate_errors():
        summaries = {summary.id: summary for summary in read_summaries(db, "sessions")}
        days: dict[str, dict[date, Breakdown]] = defaultdict(dict)
        for session, quarter, part in _iter_parts(db):
            moment = summaries[session].started if quarter is None else quarter
            days[session].setdefault(local_day(moment), Breakdown(CallStats())).add(part)
    return [(summary, days[session]) for session, summary in summaries.items()]


def load_dataset_projects(datasets: Sequence[Dataset]) -> dict[str, Project]:
    """Return each session's project. One without content joins the project that has its key."""
    query = "SELECT session, project_key, checkout, origin FROM sessions WHERE project_key NOTNULL"
    with open_datasets(datasets, needed=["sessions"]) as db, translate_errors():
        rows = db.execute(query).fetchall()
    projects = join_checkouts({s: Checkout(root, origin) for s, _, root, origin in rows if root})
    known = {project.key: project for project in projects.values()}
    return {s: projects.get(s) or known.get(key) or Project(key, None) for s, key, _, _ in rows}


def _iter_parts(db: duckdb.DuckDBPyConnection) -> Iterator[tuple[str, int | None, Breakdown]]:
    """Yield a session, a time and some of its figures then."""

    def group(rows: str, key: str, sums: dict[str, str]) -> Iterator[tuple[Any, ...]]:
        quarter = f"epoch_us(time) // {QUARTER_HOUR_US} * {QUARTER_HOUR_US}"
        query = f"SELECT session, {quarter}, {key}, {', '.join(sums.values())} FROM ({rows})"
        found = db.execute(f"{query} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3").fetchall()
        for session, time, name, *values in found:
            known = {k: v for k, v in zip(sums, values, strict=True) if v is not None}
            yield session, time, name, known

    model = "coalesce(nullif(model, ''), 'unknown')"
    for session, time, name, sums in group("FROM calls", model, _CALL_STATS):
        yield session, time, Breakdown(CallStats(**sums), models={name: CallStats(**sums)})
    for session, time, _, sums in group("FROM calls WHERE call > 0", "NULL", _CATEGORIES):
        yield session, time, Breakdown(CallStats(), categories=sums)
    missed = "FROM calls WHERE miss_cause IS NOT NULL AND missed_tokens > 0"
    for session, time, name, sums in group(missed, "miss_cause", _MISSES):
        yield session, time, Breakdown(CallStats(), misses={name: Usage(**sums)})
    omitted = "SELECT session, unnest(omissions, recursive := true) FROM sessions"
    for session, time, _, sums in group(omitted, "NULL", _OMISSIONS):
        yield session, time, Breakdown(CallStats(**sums))
    compacted = "FROM reductions WHERE kind = 'compaction'"
    for session, time, name, sums in group(compacted, "trigger", _COMPACTIONS):
        total = CallStats(compactions=sums["compactions"])
        yield session, time, Breakdown(total, compactions={name: CompactionStats(**sums)})
    reread = {"reread_tokens": "sum(reread_tokens)"}
    for session, time, _, sums in group("FROM reductions WHERE reread_tokens > 0", "NULL", reread):
        yield session, time, Breakdown(CallStats(**sums))
    for rows, figures in _TOOL_COSTS.items():
        for session, time, name, sums in group(rows, "key", figures):
            yield session, time, Breakdown(CallStats(), tool_costs={name: ToolStats(**sums)})
    for session, time, name, sums in group(_RESULTS, "tool", _LOADS):
        yield session, time, Breakdown(CallStats(), tools={name: ResultLoad(**sums)})
    for session, time, name, sums in group(f"{_RESULTS} WHERE path IS NOT NULL", "path", _LOADS):
        yield session, time, Breakdown(CallStats(), files={name: ResultLoad(**sums)})
