"""Opening a driver's connection for each thread, and keeping it safe when the process forks.

SQLite keeps a record of the process's file locks in memory. A forked child inherits the record
but not the locks, and would write unprotected. So idle connections close before a fork and reopen
on their next use, and a child keeps away from a file that was in use.
"""

import math
import os
import random
import sqlite3
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Dialect

from evs._files import PRIVATE
from evs.errors import StoreError
from evs.eventstore.db.errors import ELSEWHERE, error_code
from evs.eventstore.limits import CONNECT_WAIT_S, MIB

WAL_KEPT_BYTES = 64 * MIB


class ThreadConnection:
    def __init__(self, file: str | None, *, in_memory: bool) -> None:
        self.file = file
        self.in_memory = in_memory
        self.connection: Any = None
        self.cursor: Any = None
        self.in_use = threading.RLock()
        self.locks: list[str | None] = []
        """The lock of each open transaction, outermost first. A snapshot has None."""
        self.failed = False
        """A statement failed, so the innermost transaction can only be rolled back."""
        with _registry_lock:
            _connections.add(self)

    def disconnect(self) -> None:
        connection, self.connection, self.cursor = self.connection, None, None
        if connection is not None:
            connection.close()

    def __del__(self) -> None:
        self.disconnect()


_registry_lock = threading.RLock()
_unsafe_files: set[str] = set()

_connections: "weakref.WeakSet[ThreadConnection]" = weakref.WeakSet()
_paused: list[ThreadConnection] = []
_alive: list[ThreadConnection] = []
_inherited: list[Any] = []


def prepare_file(file: Path) -> None:
    """Create the file and any folders above it, for their owner alone."""
    try:
        if file.is_dir():
            raise StoreError(f"{file} is a folder. Name a file, such as {file / 'evs.db'}.")
        if file.exists():
            # SQLite takes a file of one byte for an empty one, and would overwrite it.
            if not file.is_file() or file.stat().st_size == 1:
                raise StoreError(f"{file} is not an evs store, and was left alone. {ELSEWHERE}")
            if not (found := file.stat()).st_size:
                with suppress(PermissionError):  # its owner has prepared it for others
                    file.chmod(found.st_mode & PRIVATE)
            return
        for folder in reversed(file.parents):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
        # Closing any descriptor of a file drops the locks that the process's threads hold on it.
        with _registry_lock:
            if not file.exists():
                os.close(os.open(file, os.O_WRONLY | os.O_CREAT, PRIVATE))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise StoreError(f"Cannot create the store {file}: {cause}. {ELSEWHERE}") from error


def connect_sqlite(url: URL, file: Path | None, lock_wait_s: float) -> sqlite3.Connection:
    """Return a durable connection that starts no transaction by itself."""
    if file is None:
        target = f"{url.database}?vfs=memdb"
    elif os.path.realpath(file) in _unsafe_files:
        raise StoreError(
            f"This process was forked while {file} was in use, so it cannot lock it safely. "
            "Fork outside of transactions, or use multiprocessing's `spawn` method."
        )
    else:
        target = file.as_uri() + ("?immutable=1" if _is_immutable(file) else "?mode=rw")
    # No timeout: `execute_with_retry` polls more finely than SQLite does.
    with _registry_lock:
        connection = sqlite3.connect(
            target, timeout=0, isolation_level=None, check_same_thread=False, uri=True
        )
    try:
        # On macOS, a sync reaches the disk only with `fullfsync`.
        for setting in ("synchronous=FULL", "fullfsync=ON", f"journal_size_limit={WAL_KEPT_BYTES}"):
            execute_with_retry(connection, f"PRAGMA {setting}", (), lock_wait_s).fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _is_immutable(file: Path) -> bool:
    """Return whether SQLite could not create or remove the WAL files beside this one."""
    return not is_writable(file) and not os.path.exists(f"{file.resolve()}-wal")


def is_writable(file: Path) -> bool:
    return os.access(file, os.W_OK) and os.access(file.resolve().parent, os.W_OK)


def connect_postgresql(url: URL, dialect: Dialect, lock_wait_s: float) -> Any:
    """Return a connection that keeps no setting or prepared statement on the server.

    Behind a pooler, each transaction may run on another server connection, which others share.
    """
    arguments, given = dialect.create_connect_args(url)
    wait_s = math.ceil(min(lock_wait_s, CONNECT_WAIT_S))
    options = {"connect_timeout": max(wait_s, 1), "application_name": "evs", **given}
    options |= {"autocommit": True, "client_encoding": "utf8", "prepare_threshold": None}
    return dialect.loaded_dbapi.connect(*arguments, **options)


def limit_lock_wait(lock_wait_s: float) -> str:
    """Return the SQL that limits PostgreSQL's waits for a lock, until the transaction ends."""
    return f"SET LOCAL lock_timeout = {max(1, round(lock_wait_s * 1000))}"


def read_with_timeout(connection: Any, sql: str, parameters: tuple[Any, ...], wait_s: float) -> Any:
    """Run a query on PostgreSQL outside a transaction, and return its cursor.

    Statements that are sent as one text share an implicit transaction, and one round trip.
    """
    from psycopg import ClientCursor

    cursor = ClientCursor(connection).execute(f"{limit_lock_wait(wait_s)}; {sql}", parameters)
    cursor.nextset()
    return cursor


def execute_with_retry(cursor: Any, sql: str, parameters: tuple[Any, ...], wait_s: float) -> Any:
    """Execute a statement, retrying for `wait_s` while SQLite reports that it is busy."""
    started = None
    while True:
        try:
            return cursor.execute(sql, parameters)
        except sqlite3.OperationalError as error:
            started = started or time.monotonic()
            if error_code(error) != sqlite3.SQLITE_BUSY or not back_off(started, wait_s):
                raise


def back_off(started: float, wait_s: float) -> bool:
    """Sleep before another try for a lock. Return False once `wait_s` has passed."""
    waited_s = time.monotonic() - started
    if waited_s >= wait_s:
        return False
    time.sleep(random.uniform(0.0002, 0.002 if waited_s < 0.5 else 0.01))
    return True


def _before_fork() -> None:
    _registry_lock.acquire()
    # In the child the other threads vanish, and their connections must not be collected and closed.
    _alive[:] = _connections
    for local in _alive:
        if local.file and local.in_use.acquire(blocking=False):
            _paused.append(local)
            if not local.locks:
                local.disconnect()


def _resume() -> None:
    while _paused:
        _paused.pop().in_use.release()
    _alive.clear()
    _registry_lock.release()


def _in_child() -> None:
    everyone = list(_alive)
    _resume()
    for local in everyone:
        local.in_use = threading.RLock()
        if local.connection is not None and not local.in_memory:
            # Closing it would end the parent's transaction or its session with the server.
            _inherited.append((local.connection, local.cursor))
            local.connection, local.cursor, local.locks, local.failed = None, None, [], False
            if local.file:
                _unsafe_files.add(local.file)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_resume, after_in_child=_in_child)
