"""Copying a whole store, row for row, to another file or database."""

from collections.abc import Iterator
from contextlib import closing

from sqlalchemy import Boolean, Table, insert, select

from evs.errors import EvsError
from evs.eventstore import location
from evs.eventstore.db import schema
from evs.eventstore.db.database import Database, Row, Statement, read_revision
from evs.eventstore.limits import MIB
from evs.eventstore.log import Log

BATCH_MAX_ROWS = 5000
BATCH_MAX_BYTES = 16 * MIB


def copy_store(log: Log, target: location.Location) -> dict[str, int]:
    """Copy the store as it is at one moment to an empty one. Return the row counts.

    Writers go on meanwhile. The target gets everything in one transaction, or nothing.
    """
    url = location.resolve(target)
    file = location.file_of(url)
    if not target or (url.get_backend_name() == "sqlite" and file is None):
        raise EvsError("A copy needs a place that lasts. Give a path or a postgresql:// URL.")
    if url == log.database.url:
        raise EvsError("The copy would be the store itself. Give another path or URL.")
    if file:
        location.check_not_store(log.database.url, file)
    # Opening it to write would upgrade an older store that is then refused.
    with closing(Database(target)) as found:
        if read_revision(found):
            _check_empty(found)
    with Log(target) as other, log.snapshot(), other.database.exclusive():
        _check_empty(other.database)
        return {
            name: _copy_table(table, log.database, other.database)
            for name, table in schema.metadata.tables.items()
        }


def _check_empty(database: Database) -> None:
    if database.execute("SELECT 1 FROM streams LIMIT 1"):
        raise EvsError(
            f"The store {database.name} is not empty, and was left alone. "
            "Copy to a new file or database."
        )


def _copy_table(table: Table, source: Database, target: Database) -> int:
    add, count = Statement(insert(table).inline()), 0
    for batch in _batches(table, source):
        target.run_many(add, batch)
        count += len(batch)
    if not target.is_sqlite and table.autoincrement_column is not None:
        name = table.name
        target.execute(
            f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}"
        )
    return count


def _batches(table: Table, source: Database) -> Iterator[list[Row]]:
    # SQLite gives a flag as a number, which PostgreSQL does not take.
    flags = [index for index, column in enumerate(table.c) if isinstance(column.type, Boolean)]
    batch: list[Row] = []
    size = 0
    for row in source.scan(Statement(select(table).order_by(*table.primary_key))):
        for index in flags:
            row = (*row[:index], bool(row[index]), *row[index + 1 :])
        batch.append(row)
        size += len(row[-1]) if type(row[-1]) is bytes else 0
        if len(batch) >= BATCH_MAX_ROWS or size >= BATCH_MAX_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
