"""The ready views that `evs sql` offers over the tables."""

from dataclasses import dataclass

from evs.projections.dataset.schema import CATEGORY_COLUMNS


@dataclass(frozen=True)
class SqlView:
    doc: str
    tables: tuple[str, ...]
    query: str


_CATEGORIES = ", ".join(
    f"{column} AS {category}" for category, (column, _) in CATEGORY_COLUMNS.items()
)

VIEWS = {
    "pressure": SqlView(
        "How full each session's main thread ran.",
        ("calls",),
        """
        SELECT session, agent, count(*) AS calls, max(prompt_tokens) AS peak_prompt_tokens,
            median(pressure) AS median_pressure, max(pressure) AS peak_pressure
        FROM calls WHERE thread = 'root' AND purpose = 'turn'
        GROUP BY ALL ORDER BY peak_pressure DESC, session
        """,
    ),
    "daily": SqlView(
        "Calls, tokens and cost for each UTC day and model.",
        ("calls",),
        """
        SELECT time::DATE AS day, model, count(*) AS calls, sum(prompt_tokens) AS prompt_tokens,
            sum(cache_read_tokens) AS cache_read_tokens, sum(output_tokens) AS output_tokens,
            max(pressure) AS peak_pressure, sum(cost) AS cost,
            count(*) - count(cost) AS unpriced_calls
        FROM calls GROUP BY ALL ORDER BY day, model
        """,
    ),
    "window_fill": SqlView(
        "What the prompts were made of, over all turns.",
        ("calls",),
        f"""
        SELECT category, sum(tokens) AS tokens, sum(tokens) / sum(sum(tokens)) OVER () AS share
        FROM (
            SELECT {_CATEGORIES}, unaccounted_tokens AS unaccounted
            FROM calls WHERE purpose = 'turn'
        ) UNPIVOT (tokens FOR category IN (COLUMNS(*)))
        GROUP BY category ORDER BY tokens DESC
        """,
    ),
    "tool_load": SqlView(
        "Each tool's results, with their tokens counted once for every turn that carried them.",
        ("spans",),
        """
        SELECT coalesce(tool, 'unknown') AS tool, count(DISTINCT (session, seq)) AS results,
            sum(tokens * calls) AS carried_tokens
        FROM spans WHERE category = 'tool_results' AND calls > 0
        GROUP BY ALL ORDER BY carried_tokens DESC
        """,
    ),
    "file_load": SqlView(
        "The same for each file that was read or edited.",
        ("spans", "messages"),
        """
        SELECT path, count(DISTINCT (session, seq)) AS results,
            sum(spans.tokens * calls) AS carried_tokens
        FROM spans JOIN messages USING (session, seq) WHERE path IS NOT NULL AND calls > 0
        GROUP BY ALL ORDER BY carried_tokens DESC
        """,
    ),
    "compactions": SqlView(
        "Each compaction and the share that it freed, by reported sizes if there are any.",
        ("reductions",),
        """
        SELECT *, 1 - after / nullif(before, 0) AS freed FROM (
            SELECT session, seq, time, trigger,
                prompt_before IS NOT NULL AND prompt_after IS NOT NULL AS reported,
                if(reported, prompt_before, tokens_before) AS before,
                if(reported, prompt_after, tokens_after) AS after
            FROM reductions WHERE kind = 'compaction'
        ) ORDER BY time, session, seq
        """,
    ),
    "cache_misses": SqlView(
        "Cache misses by cause, and what they cost beyond a hit.",
        ("calls",),
        """
        SELECT miss_cause AS cause, count(*) AS calls, sum(missed_tokens) AS tokens,
            sum(miss_cost) AS cost
        FROM calls WHERE missed_tokens > 0 GROUP BY ALL ORDER BY tokens DESC
        """,
    ),
    "lost_rules": SqlView(
        "The user's rules that a compaction or a pop lost, each where it was lost.",
        ("facts", "reductions"),
        """
        SELECT f.session, f.seq, f.lost_at, r.kind AS lost_by, f.survived, f.text
        FROM facts f JOIN reductions r ON r.session = f.session AND r.seq = f.reduction_seq
        WHERE f.kind = 'rule' AND f.verdict = 'lost' AND f.lost_at = r.seq AND r.kind <> 'push'
        ORDER BY ALL
        """,
    ),
}
