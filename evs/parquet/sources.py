"""An exported dataset as DuckDB views, and its sessions as the catalog has them."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import duckdb
from pyarrow.fs import FileSystem

from evs.errors import EvsError, NotFound
from evs.parquet.folder import DatasetFolder, Manifest
from evs.projections.catalog import SessionSummary
from evs.projections.dataset.schema import SESSIONS, TABLES, VERSION

Dataset = str | os.PathLike[str]

_SUMMARY_COLUMNS = {
    column.name: column.name
    for column in SESSIONS.columns
    if column.name in SessionSummary.__struct_fields__
} | {
    "id": "session",
    "folder": "project",
    "title": "coalesce(title, '')",
    "started": "coalesce(epoch_us(started), 0)",
    "ended": "coalesce(epoch_us(ended), 0)",
    "tags": "coalesce(tags, MAP {})",
}


@dataclass(frozen=True)
class Source:
    """One of the datasets that a connection reads."""

    number: int
    root: str
    manifest: Manifest
    tables: tuple[str, ...]
    outdated: set[str] = field(default_factory=set)
    """The tables that lack some of today's columns. Their views have those as nulls."""

    def view(self, table: str) -> str:
        return f"parts.{table}_{self.number}"

    @property
    def has_text(self) -> bool:
        return self.manifest.content != "none" and "messages" in self.tables


def attach_dataset(
    connection: duckdb.DuckDBPyConnection,
    dataset: Dataset,
    number: int,
    filesystem: FileSystem | None = None,
) -> Source:
    """Create a view of each of a dataset's tables. Nothing is loaded."""
    folder = DatasetFolder(dataset, filesystem)
    is_folder = not folder.filesystem.get_file_info(folder.root).is_file
    manifest = (folder.manifest() if is_folder else None) or Manifest(VERSION, "masked", {})
    present = {name: files for name in TABLES if is_folder and (files := folder.files(name))}
    if not present:
        raise NotFound(f"{folder.root} holds no dataset. Write one with `evs export`.")
    source = Source(number, folder.root, manifest, tuple(present))
    connection.execute("CREATE SCHEMA IF NOT EXISTS parts")
    for name, files in present.items():
        if folder.is_local:
            pattern = glob.escape(folder.path(name)) + "/**/*.parquet"
            quoted = pattern.replace("'", "''")
            rows = f"read_parquet('{quoted}', hive_partitioning = false)"
        else:
            from pyarrow.dataset import dataset as arrow_dataset

            paths = [folder.path(name, file) for file in sorted(files)]
            rows = f"_{name}_{number}"
            connection.register(rows, arrow_dataset(paths, filesystem=folder.filesystem))
        columns = connection.sql(f"FROM {rows}").columns
        today = connection.from_arrow(TABLES[name].schema.empty_table())
        nulls = "".join(
            f', NULL::{kind} AS "{column}"'
            for column, kind in zip(today.columns, today.types, strict=True)
            if column not in columns
        )
        if nulls:
            source.outdated.add(name)
        connection.execute(f"CREATE VIEW {source.view(name)} AS SELECT *{nulls} FROM {rows}")
    return source


def check_sources(
    connection: duckdb.DuckDBPyConnection, sources: Iterable[Source], tables: Iterable[str]
) -> None:
    """Raise `EvsError` unless each dataset has these tables, with today's columns."""
    for source in sources:
        for name in tables:
            if name not in source.tables:
                raise EvsError(
                    f"{source.root} lacks the table `{name}`, which this needs. "
                    "Export it again without --table."
                )
            if name in source.outdated:
                raise EvsError(
                    f"{source.root} was exported by an older evs, and can only be queried alone "
                    "and without filters. Export it again."
                )


def read_summaries(connection: duckdb.DuckDBPyConnection, view: str) -> Iterator[SessionSummary]:
    query = f"SELECT {', '.join(_SUMMARY_COLUMNS.values())} FROM {view} ORDER BY session"
    for row in connection.execute(query).fetchall():
        yield SessionSummary(**dict(zip(_SUMMARY_COLUMNS, row, strict=True)))
