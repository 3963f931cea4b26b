"""DuckDB over an exported dataset or over the store, with the same tables and views."""

import errno
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa
from pyarrow.fs import FileSystem

from evs.errors import EvsError, NotFound
from evs.eventstore.location import Location
from evs.eventstore.log import Log, open_log
from evs.parquet.batches import BatchReader, ContentMode
from evs.parquet.sources import Dataset, attach_dataset, check_sources
from evs.parquet.targets import STDOUT, check_targets
from evs.projections.dataset.schema import CATEGORY_COLUMNS, TABLES, select_tables
from evs.projections.masking import ScanProgress
from evs.projections.selection import ALL_SESSIONS, Selection

if TYPE_CHECKING:
    from evs.runtime.session import Store

RESULT_BATCH_ROWS = 2_000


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
            count(*) - count(cost) AS unpriced_calls,
            bool_or(cost_at_least OR cost IS NULL) AS cost_at_least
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
        "Each compaction, its cost, and the share that it freed, by reported sizes if it has any.",
        ("reductions",),
        """
        SELECT session, seq, time, trigger, reported, before, after,
            1 - after / nullif(before, 0) AS freed, COLUMNS('cost|estimated')
        FROM (
            SELECT session, seq, time, trigger,
                prompt_before IS NOT NULL AND prompt_after IS NOT NULL AS reported,
                if(reported, prompt_before, tokens_before) AS before,
                if(reported, prompt_after, tokens_after) AS after,
                cost, cost_at_least, summary_cost, summary_estimated, rewrite_cost, reread_cost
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


def connect(
    dataset: Dataset | Sequence[Dataset] | None = None,
    *,
    store: "Store | Location" = None,
    tables: Iterable[str] | None = None,
) -> duckdb.DuckDBPyConnection:
    """Return a DuckDB connection with evs's tables and views.

    Args:
        dataset: An export's folder, or a list of them, in which a session or a call counts once.
            Without one, the tables are made from the store.
        store: An open store, or a location as for `evs.open`.
        tables: For a store, the only tables to make, which saves time.

    Raises:
        NotFound: A folder holds no dataset.
        EvsError: One of several is from an older evs, or lacks a table that combining needs.
    """
    if isinstance(dataset, str | os.PathLike):
        return connect_dataset(dataset)
    if dataset is not None:
        return open_datasets(dataset)
    with open_log(store) as log:
        return connect_store(log, tables=tables)


def connect_dataset(
    dataset: Dataset, *, filesystem: FileSystem | None = None
) -> duckdb.DuckDBPyConnection:
    """A connection to an export, in a folder or at a `pyarrow.fs` URL. Nothing is loaded."""
    return open_datasets([dataset], filesystem=filesystem)


def open_datasets(
    datasets: Sequence[Dataset],
    selection: Selection = ALL_SESSIONS,
    *,
    needed: Sequence[str] = (),
    filesystem: FileSystem | None = None,
) -> duckdb.DuckDBPyConnection:
    """A connection to the selected sessions of some exports. Each must have the `needed` tables."""
    if not datasets:
        raise NotFound("The list of datasets is empty. Name a folder that `evs export` wrote.")
    connection = _connect()
    with translate_errors():
        sources = [attach_dataset(connection, d, n, filesystem) for n, d in enumerate(datasets)]
        check_sources(connection, sources, needed)
        if len(sources) == 1 and selection == ALL_SESSIONS:
            tables = list(sources[0].tables)
            for name in tables:
                connection.execute(f"CREATE VIEW {name} AS FROM {sources[0].view(name)}")
        else:
            from evs.parquet.combine import combine_datasets

            tables = combine_datasets(connection, sources, selection)
        _add_views(connection, tables)
    return connection


def connect_store(
    log: Log,
    selection: Selection = ALL_SESSIONS,
    *,
    tables: Iterable[str] | None = None,
    content: ContentMode = "masked",
    progress: ScanProgress | None = None,
) -> duckdb.DuckDBPyConnection:
    """A connection that holds the store as it is now. Naming `tables` saves making the others."""
    batches = BatchReader(log, select_tables(tables), content, progress=progress)
    connection = _connect()
    for table in batches.tables:
        connection.from_arrow(table.schema.empty_table()).create(table.name)
    if batches.tables:
        for table, batch in batches.read(batches.versions(selection.streams(log))):
            connection.from_arrow(pa.table(batch)).insert_into(table.name)
    _add_views(connection, [table.name for table in batches.tables])
    return connection


def find_tables(sql: str) -> set[str] | None:
    """The tables that a query may need, by the words in it. None if it asks about them all."""
    words = set(re.findall(r"\w+", sql.lower()))
    if words & {"tables", "information_schema", "duckdb_tables", "duckdb_views", "duckdb_columns"}:
        return None
    behind_views = {table for name in words & VIEWS.keys() for table in VIEWS[name].tables}
    return (words & TABLES.keys()) | behind_views


def run_query(
    connection: duckdb.DuckDBPyConnection, sql: str
) -> tuple[list[str], Iterator[tuple[object, ...]]]:
    """The column names and the rows of the last statement, as plain values."""
    with translate_errors():
        targets = check_targets(sql)
        try:
            result = connection.sql(sql)
        except duckdb.IOException as error:
            if not (targets & STDOUT and os.strerror(errno.EPIPE) in str(error)):
                raise
            result = None  # the reader has all that it wants
        # Its count of rows would be mixed with what a COPY has printed.
        if result is None or (targets & STDOUT and result.columns == ["Count"]):
            return [], iter(())
        names = list(result.columns)
        reader = pa.RecordBatchReader.from_stream(result)

    def rows() -> Iterator[tuple[object, ...]]:
        with translate_errors():
            for whole in reader:
                for start in range(0, whole.num_rows, RESULT_BATCH_ROWS):
                    columns = whole.slice(start, RESULT_BATCH_ROWS).columns
                    values = [column.to_pylist(maps_as_pydicts="lossy") for column in columns]
                    yield from zip(*values, strict=True)

    return names, rows()


def list_tables() -> tuple[list[str], Iterator[tuple[object, ...]]]:
    """The tables and views, in the form of a query's result."""
    tables = [(name, "table", table.doc) for name, table in TABLES.items()]
    views = [(name, "view", view.doc) for name, view in VIEWS.items()]
    return ["name", "kind", "holds"], iter(tables + views)


@cache
def _create_spill_folder() -> TemporaryDirectory[str]:
    """Return a folder that only the user can read, and that ends with the process."""
    return TemporaryDirectory(prefix="evs-", ignore_cleanup_errors=True)


def _connect() -> duckdb.DuckDBPyConnection:
    # By default DuckDB would download extensions, and spill into the current folder.
    spill = os.path.join(_create_spill_folder().name, uuid.uuid4().hex)
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
        }
    )


def _add_views(connection: duckdb.DuckDBPyConnection, tables: Iterable[str]) -> None:
    present = set(tables)
    for name, view in VIEWS.items():
        if present.issuperset(view.tables):
            connection.execute(f"CREATE VIEW {name} AS {view.query}")


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OverflowError, UnicodeError) as error:
        problem = str(error).partition("\n\nLINE ")[0]
        if isinstance(error, duckdb.CatalogException) and "Table with name" in problem:
            problem = f"{problem.splitlines()[0]} `evs sql --list` names the tables and views."
        raise EvsError(problem) from error
