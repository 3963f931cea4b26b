"""Getting a store ready for use: its file, a connection, and the newest schema."""

import math
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evs.errors import NewerRelease, StoreError
from evs.eventstore.db import connection as links
from evs.eventstore.db import schema
from evs.eventstore.db.errors import ELSEWHERE
from evs.eventstore.limits import CONNECT_WAIT_S, MIB

if TYPE_CHECKING:
    from evs.eventstore.db.database import Database

WAL_KEPT_BYTES = 64 * MIB


def prepare_file(file: Path) -> None:
    """Create the file and any folders above it, for their owner alone."""
    try:
        if file.is_dir():
            raise StoreError(f"{file} is a folder. Name a file, such as {file / 'evs.db'}.")
        if file.exists():
            # SQLite takes a file of one byte for an empty one, and would overwrite it.
            if not file.is_file() or file.stat().st_size == 1:
                raise StoreError(f"{file} is not an evs store, and was left alone. {ELSEWHERE}")
            return
        for folder in reversed(file.parents):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
        # Closing any descriptor of a file drops the locks that the process's threads hold on it.
        with links.registry_lock:
            if not file.exists():
                os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise StoreError(f"Cannot create the store {file}: {cause}. {ELSEWHERE}") from error


def connect(database: "Database") -> Any:
    """A connection of the driver that starts no transaction by itself."""
    if not database.is_sqlite:
        return _connect_postgresql(database)
    file = database.file
    if file is None:
        target = f"{database.url.database}?vfs=memdb"
    elif os.path.realpath(file) in links.unsafe_files:
        raise StoreError(
            f"This process was forked while {file} was in use, so it cannot lock it safely. "
            "Fork outside of transactions, or use multiprocessing's `spawn` method."
        )
    else:
        target = file.as_uri() + ("?immutable=1" if _is_frozen(file) else "?mode=rw")
    # No timeout: `Database.patiently` polls more finely than SQLite does.
    with links.registry_lock:
        connection = sqlite3.connect(
            target, timeout=0, isolation_level=None, check_same_thread=False, uri=True
        )
    try:
        for setting in ("synchronous=FULL", f"journal_size_limit={WAL_KEPT_BYTES}"):
            database.patiently(connection, f"PRAGMA {setting}").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _is_frozen(file: Path) -> bool:
    """Whether to read the file as it lies, since SQLite could not make or remove its side files."""
    file = file.resolve()
    writable = os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)
    return not writable and not os.path.exists(f"{file}-wal")


def _connect_postgresql(database: "Database") -> Any:
    dialect = database.dialect
    arguments, given = dialect.create_connect_args(database.url)
    wait_s = math.ceil(min(database.lock_wait_s, CONNECT_WAIT_S))
    options = {"connect_timeout": max(wait_s, 1), "application_name": "evs", **given}
    options |= {"autocommit": True, "client_encoding": "utf8"}
    connection = dialect.loaded_dbapi.connect(*arguments, **options)
    connection.execute(f"SET lock_timeout = {max(1, round(database.lock_wait_s * 1000))}")
    return connection


def check_revision(database: "Database") -> None:
    """Create or upgrade the schema if need be. What is not an evs store is never written to."""
    found = _read_revision(database)
    if found == schema.REVISION:
        return
    from evs.migrations.upgrade import known_revisions, upgrade

    if found is not None and found not in known_revisions():
        raise NewerRelease(f"The store {database.name} was written by a newer evs. Upgrade evs.")
    if database.is_sqlite:
        database.execute("PRAGMA journal_mode=WAL")
    with database.exclusive():
        # Another process may have done it meanwhile.
        if _read_revision(database) != schema.REVISION:
            with database.core_connection() as connection:
                upgrade(connection)


def _read_revision(database: "Database") -> str | None:
    if database.is_sqlite:
        listing = "SELECT name FROM sqlite_master"
    else:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    names = {name for (name,) in database.execute(listing)}
    if "evs_version" in names:
        with suppress(IndexError):
            return str(database.execute("SELECT version_num FROM evs_version")[0][0])
    # A server's database may be shared with other programs, as long as no name is.
    foreign = names if database.is_sqlite else names & {*schema.metadata.tables, "evs_version"}
    if foreign:
        raise StoreError(
            f"{database.name} is not an evs store: it has another program's table "
            f"{min(foreign)!r}, and was left alone. {ELSEWHERE}"
        )
    return None
