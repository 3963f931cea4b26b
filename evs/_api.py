"""Whole stores from Python: importing logs, exporting Parquet, and querying with DuckDB."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from evs.eventstore.location import Location
from evs.eventstore.log import Log

if TYPE_CHECKING:
    import duckdb

    from evs.agents.importer.batch import Imported
    from evs.parquet.writer import Exported
    from evs.runtime.store import Store

StrPath = str | os.PathLike[str]


@contextmanager
def open_log(store: "Store | Location") -> Iterator[Log]:
    """The log of an open store, or of the one at a location for the length of the block."""
    if store is None or isinstance(store, str | os.PathLike):
        with Log(store) as log:
            yield log
    else:
        yield store.log


def import_logs(*paths: StrPath, store: "Store | Location" = None) -> "list[Imported]":
    """Import files, folders and globs, or with none, every agent's logs from their usual places.

    A file that fails raises nothing: its result has the status `failed` and an `error`.
    """
    from evs.agents.importer import batch

    with open_log(store) as log:
        return batch.import_paths(log, paths) if paths else batch.import_default_locations(log)


def export(
    target: StrPath, *, store: "Store | Location" = None, content: bool = True
) -> "Exported":
    """Bring a Parquet dataset up to date. Secrets are masked; `content=False` drops all text."""
    from evs.parquet import writer as dataset

    kept: Literal["masked", "none"] = "masked" if content else "none"
    with open_log(store) as log:
        return dataset.export_dataset(log, target, content=kept)


def connect(
    dataset: StrPath | None = None,
    *,
    store: "Store | Location" = None,
    tables: Iterable[str] | None = None,
) -> "duckdb.DuckDBPyConnection":
    """A DuckDB connection with evs's tables and views: over an export, or else over the store.

    For a store, naming `tables` saves the time of making the others.
    """
    from evs.parquet import queries

    if dataset is not None:
        return queries.connect_dataset(dataset)
    with open_log(store) as log:
        return queries.connect_store(log, tables=tables)
