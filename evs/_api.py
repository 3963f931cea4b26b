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
    """Import agents' logs. A file that fails raises nothing: its result has an `error`.

    Args:
        *paths: Files, folders and globs. With none, every agent's usual places.
        store: An open store, or a location as for `evs.open`.
    """
    from evs.agents.importer import batch

    with open_log(store) as log:
        return batch.import_paths(log, paths) if paths else batch.import_default_locations(log)


def export(
    target: StrPath, *, store: "Store | Location" = None, content: bool = True
) -> "Exported":
    """Bring a Parquet dataset up to date.

    Args:
        target: The dataset's folder.
        store: An open store, or a location as for `evs.open`.
        content: Include text, with secrets masked. False leaves out all text.

    Raises:
        EvsError: The target cannot be written, or holds another store's export.
    """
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
    """Return a DuckDB connection with evs's tables and views.

    Args:
        dataset: An export's folder. Without one, the tables are made from the store.
        store: An open store, or a location as for `evs.open`.
        tables: For a store, the only tables to make, which saves time.

    Raises:
        NotFound: The folder holds no dataset.
    """
    from evs.parquet import queries

    if dataset is not None:
        return queries.connect_dataset(dataset)
    with open_log(store) as log:
        return queries.connect_store(log, tables=tables)
