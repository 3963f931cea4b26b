"""DuckDB over an exported dataset or over the store, with the same tables and views."""

import glob
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa
from pyarrow.fs import FileSystem

from evs.errors import EvsError, NotFound
from evs.eventstore.location import Location
from evs.eventstore.log import Log, open_log
from evs.parquet.batches import BatchReader, ContentMode
from evs.parquet.folder import DatasetFolder
from evs.parquet.views import VIEWS
from evs.projections.dataset.schema import TABLES, select_tables
from evs.projections.selection import ALL_SESSIONS, Selection

if TYPE_CHECKING:
    from evs.runtime.store import Store

RESULT_BATCH_ROWS = 2_000


def connect(
    dataset: str | os.PathLike[str] | None = None,
    *,
    store: "Store | Location" = None,
    tables: Iterable[str] | None = None,
) -> duckdb.DuckDBPyConnection:
    """Return a DuckDB connection with evs's tables and views.

    Args:
        dataset: An export's folder. Without one, the tables are made from the store.
        store: An open store, or a location as for `evs.open`.
        tables: For a store, the only tables to make, which saves time.

    Raises:
        NotFound: The folder holds no dataset.
    """
    if dataset is not None:
        return connect_dataset(dataset)
    with open_log(store) as log:
        return connect_store(log, tables=tables)


def connect_dataset(
    dataset: str | os.PathLike[str], *, filesystem: FileSystem | None = None
) -> duckdb.DuckDBPyConnection:
    """A connection to an export, in a folder or at a `pyarrow.fs` URL. Nothing is loaded."""
    folder = DatasetFolder(dataset, filesystem)
    is_folder = not folder.filesystem.get_file_info(folder.root).is_file
    if is_folder:
        folder.manifest()  # refuses a newer one
    present = {name: files for name in TABLES if is_folder and (files := folder.files(name))}
    if not present:
        raise NotFound(f"{folder.root} holds no dataset. Write one with `evs export`.")
    connection = _connect()
    with _translate_errors():
        for name, files in present.items():
            if folder.is_local:
                pattern = glob.escape(folder.path(name)) + "/**/*.parquet"
                connection.read_parquet(pattern, hive_partitioning=False).create_view(name)
            else:
                from pyarrow.dataset import dataset as arrow_dataset

                paths = [folder.path(name, file) for file in sorted(files)]
                connection.register(name, arrow_dataset(paths, filesystem=folder.filesystem))
        _add_views(connection, present)
    return connection


def connect_store(
    log: Log,
    selection: Selection = ALL_SESSIONS,
    *,
    tables: Iterable[str] | None = None,
    content: ContentMode = "masked",
) -> duckdb.DuckDBPyConnection:
    """A connection that holds the store as it is now. Naming `tables` saves making the others."""
    batches = BatchReader(log, select_tables(tables), content)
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
    with _translate_errors():
        result = connection.sql(sql)
        if result is None:
            return [], iter(())
        names = list(result.columns)
        reader = pa.RecordBatchReader.from_stream(result)

    def rows() -> Iterator[tuple[object, ...]]:
        with _translate_errors():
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


def _connect() -> duckdb.DuckDBPyConnection:
    # By default DuckDB would download extensions, and spill into the current folder.
    spill = os.path.join(tempfile.gettempdir(), f"evs-{uuid.uuid4().hex}")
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
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OverflowError, UnicodeError) as error:
        problem = str(error).partition("\n\nLINE ")[0]
        if isinstance(error, duckdb.CatalogException) and "Table with name" in problem:
            problem = f"{problem.splitlines()[0]} `evs sql --list` names the tables and views."
        raise EvsError(problem) from error
