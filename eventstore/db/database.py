"""Statements and transactions, the same on SQLite and PostgreSQL.

Statements are written in SQLAlchemy Core, compiled once for each dialect, and run on the driver's
own cursor. Core's execution layer would cost a third of a durable append.
"""

import hashlib
import os
import threading
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from sqlalchemy import ClauseElement, Connection, Dialect, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

from evs.errors import NewerRelease, StoreError
from evs.eventstore import location
from evs.eventstore.db import errors, schema
from evs.eventstore.db.connection import (
    ThreadConnection,
    connect_postgresql,
    connect_sqlite,
    execute_with_retry,
    is_writable,
    limit_lock_wait,
    prepare_file,
    read_with_timeout,
)
from evs.eventstore.db.errors import ELSEWHERE
from evs.eventstore.limits import LOCK_WAIT_S

Row = tuple[Any, ...]

_WHOLE_STORE = ""


class Statement:
    """A Core statement. Its named parameters are passed by position, in order of appearance."""

    def __init__(self, clause: ClauseElement, columns: Sequence[str] | None = None) -> None:
        self._clause = clause
        self._columns = columns
        self._sql: dict[str, str] = {}

    def sql(self, dialect: Dialect) -> str:
        sql = self._sql.get(dialect.name)
        if sql is None:
            compiled = self._clause.compile(dialect=dialect, column_keys=self._columns)
            assert isinstance(compiled, SQLCompiler)
            sql = self._sql[dialect.name] = compiled.string
        return sql


class Database:
    """An open store. It may be shared between threads; each gets a connection of its own."""

    def __init__(self, where: location.Location = None, lock_wait_s: float = LOCK_WAIT_S) -> None:
        self.url = location.resolve(where)
        self.name = location.describe(self.url)
        self.file = location.file_of(self.url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.lock_wait_s = lock_wait_s
        try:
            self.dialect = _dialect(self.url.drivername)
        except ImportError:
            raise StoreError(
                "A PostgreSQL store needs psycopg. Install evs with its `postgres` extra."
            ) from None
        self._driver_error: type[Exception] = self.dialect.loaded_dbapi.Error
        self._threads = threading.local()
        self._connections: weakref.WeakSet[ThreadConnection] = weakref.WeakSet()
        self._closed = False
        if self.file:
            prepare_file(self.file)
        self._first = self._get_connection()  # keeps a memory database alive

    def close(self) -> None:
        self._closed = True
        for local in list(self._connections):
            with local.in_use:
                local.disconnect()

    # Statements

    def rows(self, statement: Statement, *parameters: object) -> list[Row]:
        return self.execute(statement.sql(self.dialect), parameters)

    def scan(self, statement: Statement, *parameters: object) -> Iterator[Row]:
        """Yield rows a few at a time, for results that may not fit in memory."""
        local = self._get_connection()
        assert local.locks, "only inside a transaction or a snapshot"
        if local.connection is None:
            self._connect(local)
        cursor = local.connection.cursor(*() if self.is_sqlite else (uuid.uuid4().hex,))
        try:
            yield from execute_with_retry(
                cursor, statement.sql(self.dialect), parameters, self.lock_wait_s
            )
        except self._driver_error as error:
            raise self._translate(local, error) from error
        finally:
            with suppress(self._driver_error):
                cursor.close()

    def run(self, statement: Statement, *parameters: object) -> None:
        self.run_many(statement, (parameters,))

    def run_many(self, statement: Statement, rows: Sequence[Row]) -> None:
        local = self._get_connection()
        if not local.locks:
            with self.transaction("statement"):
                return self.run_many(statement, rows)
        self._check_writable(local)
        try:
            if len(rows) == 1:  # for which psycopg's pipeline costs more than it saves
                local.cursor.execute(statement.sql(self.dialect), rows[0])
            else:
                local.cursor.executemany(statement.sql(self.dialect), rows)
        except self._driver_error as error:
            raise self._translate(local, error) from error
        return None

    def execute(self, sql: str, parameters: Row = (), *, retry: bool = True) -> list[Row]:
        """Run SQL text. Outside a transaction it is tried again if the connection has broken."""
        local = self._get_connection()
        with local.in_use:
            if local.cursor is None:
                self._connect(local)
            try:
                if self.is_sqlite or local.locks or sql.startswith("BEGIN"):
                    cursor = execute_with_retry(local.cursor, sql, parameters, self.lock_wait_s)
                else:
                    cursor = read_with_timeout(local.connection, sql, parameters, self.lock_wait_s)
                rows: list[Row] = cursor.fetchall() if self.is_sqlite or cursor.description else []
                return rows
            except self._driver_error as error:
                failure = self._translate(local, error, committing=sql == "COMMIT")
                retry = retry and not errors.is_pooler_timeout(error)
                if local.cursor is not None or local.locks or not retry:
                    raise failure from error
            return self.execute(sql, parameters, retry=False)

    @contextmanager
    def core_connection(self) -> Iterator[Connection]:
        """Wrap this thread's open transaction for SQLAlchemy, for Alembic and for inspection."""
        local = self._get_connection()
        assert local.locks, "only inside a transaction or a snapshot"
        engine = create_engine(self.url, poolclass=StaticPool, creator=lambda: local.connection)
        # The transaction is ours to end, whatever SQLAlchemy believes.
        for ending in ("do_commit", "do_rollback", "do_close", "do_terminate"):
            setattr(engine.dialect, ending, lambda _: None)
        try:
            with engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise self._translate(local, error.orig or error) from error

    # Transactions

    def transaction(self, lock: str) -> "Transaction":
        """Write atomically, with every other writer of `lock` kept out. Transactions nest."""
        return Transaction(self, lock)

    def exclusive(self) -> "Transaction":
        """Return a transaction that keeps every other writer out."""
        return Transaction(self, _WHOLE_STORE)

    def snapshot(self) -> "Transaction":
        """Read the store as it is at one moment, while writers go on. Nothing can be written."""
        return Transaction(self, None)

    def holds(self, lock: str) -> bool:
        return lock in self._get_connection().locks

    def _begin_sql(self, local: ThreadConnection, lock: str | None) -> str:
        if local.locks:
            if lock is not None:
                self._check_writable(local)
            if self.is_sqlite or lock is None or lock in local.locks:
                return "SAVEPOINT inner_work"
            return f"SAVEPOINT inner_work; {_advisory_locks(lock)}"
        if self.is_sqlite:
            return "BEGIN" if lock is None else "BEGIN IMMEDIATE"
        timeout = limit_lock_wait(self.lock_wait_s)
        if lock is None:
            return f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {timeout}"
        return f"BEGIN ISOLATION LEVEL READ COMMITTED; {timeout}; {_advisory_locks(lock)}"

    def _check_writable(self, local: ThreadConnection) -> None:
        if local.failed or local.cursor is None:
            raise StoreError(f"A transaction on {self.name} failed, and wrote nothing. Try again.")
        if local.locks[0] is None:
            raise StoreError(f"Nothing can be written to {self.name} inside a snapshot.")

    def _roll_back(self, local: ThreadConnection, *, outermost: bool) -> None:
        if local.connection is None:
            local.failed = not outermost
            return
        try:
            if outermost:
                local.connection.rollback()
            else:
                local.cursor.execute("ROLLBACK TO inner_work")
                local.cursor.execute("RELEASE inner_work")
            local.failed = False
        except self._driver_error:
            local.failed = not outermost
            if outermost and not local.in_memory:
                local.disconnect()

    # Connections

    @property
    def is_in_memory(self) -> bool:
        return self.is_sqlite and self.file is None

    def is_connected(self) -> bool:
        return self._get_connection().connection is not None

    def release_connection(self) -> None:
        """Close this thread's connection to a server, unless it is in a transaction."""
        local = self._get_connection()
        with local.in_use:
            if not self.is_sqlite and not local.locks:
                local.disconnect()

    def _get_connection(self) -> ThreadConnection:
        try:
            local: ThreadConnection = self._threads.connection
        except AttributeError:
            file = os.path.realpath(self.file) if self.file else None
            local = self._threads.connection = ThreadConnection(
                file, in_memory=self.is_sqlite and file is None
            )
            self._connections.add(local)
        return local

    def _connect(self, local: ThreadConnection) -> None:
        if self._closed:
            raise StoreError(f"The store {self.name} is closed. Open it again.")
        if local.locks:
            raise errors.disconnect_error(self.url, committing=False)
        try:
            if self.is_sqlite:
                local.connection = connect_sqlite(self.url, self.file, self.lock_wait_s)
            else:
                local.connection = connect_postgresql(self.url, self.dialect, self.lock_wait_s)
        except self._driver_error as error:
            translate = errors.translate_error if self.is_sqlite else errors.connect_error
            raise translate(self.url, error) from None
        local.cursor = local.connection.cursor()

    def _translate(
        self, local: ThreadConnection, error: BaseException, *, committing: bool = False
    ) -> StoreError:
        local.failed = bool(local.locks)
        if self.is_sqlite or not (local.connection is None or local.connection.closed):
            return errors.translate_error(self.url, error)
        local.disconnect()
        if errors.is_pooler_timeout(error):
            return errors.connect_error(self.url, error)
        return errors.disconnect_error(self.url, committing=committing)


class Transaction:
    """All or nothing. An inner one that fails is undone by itself, and the outer one may go on."""

    __slots__ = ("_database", "_local", "_lock")

    def __init__(self, database: Database, lock: str | None) -> None:
        self._database = database
        self._lock = lock

    def __enter__(self) -> None:
        database = self._database
        local = self._local = database._get_connection()
        local.in_use.acquire()
        try:
            database.execute(database._begin_sql(local, self._lock))
            if self._lock is None and not local.locks:
                # A snapshot's moment is that of its first read.
                database.execute("SELECT count(*) FROM evs_version", retry=False)
            local.locks.append(self._lock)
        except BaseException:
            if not local.locks:
                database._roll_back(local, outermost=True)
            local.in_use.release()
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        database, local = self._database, self._local
        if not local.locks:
            return  # it is the transaction of the process that this one was forked from
        outermost, done = len(local.locks) == 1, False
        try:
            if kind is None and self._lock is None and not outermost and not local.failed:
                database.execute("RELEASE inner_work")
                done = True
            elif kind is None and self._lock is not None:
                database._check_writable(local)
                database.execute("COMMIT" if outermost else "RELEASE inner_work")
                done = True
        finally:
            if not done:
                database._roll_back(local, outermost=outermost)
            local.locks.pop()
            local.in_use.release()


@cache
def _dialect(driver: str) -> Dialect:
    paramstyle = "qmark" if driver == "sqlite" else "format"
    return create_engine(f"{driver}://", poolclass=StaticPool, paramstyle=paramstyle).dialect


def _advisory_locks(lock: str) -> str:
    """Return the SQL that locks a name. Every writer shares the lock that `exclusive` takes."""
    whole, own = (
        int.from_bytes(hashlib.sha256(f"evs:{name}".encode(errors="replace")).digest()[:7])
        for name in (_WHOLE_STORE, lock)
    )
    shared = f"pg_advisory_xact_lock_shared({whole}), " if own != whole else ""
    return f"SELECT {shared}pg_advisory_xact_lock({own})"


def ensure_revision(database: Database, read_only: bool = False) -> bool:
    """Create or upgrade the schema if need be. Return whether it was an older one.

    What is not an evs store is never written to.
    """
    found = read_revision(database)
    if found == schema.REVISION:
        return False
    if found in schema.READABLE_REVISIONS and (read_only or _is_read_only(database)):
        return False
    if found is None and read_only:
        raise StoreError(f"{database.name} holds no evs store.")
    from evs.migrations.upgrade import known_revisions, upgrade

    if found is not None and found not in known_revisions():
        raise NewerRelease(f"The store {database.name} was written by a newer evs. Upgrade evs.")
    if database.is_sqlite:
        database.execute("PRAGMA journal_mode=WAL")
    with database.exclusive():
        # Another process may have done it meanwhile.
        if read_revision(database) != schema.REVISION:
            with database.core_connection() as connection:
                upgrade(connection)
    return found is not None


def _is_read_only(database: Database) -> bool:
    if database.is_sqlite:
        return database.file is not None and not is_writable(database.file)
    query = (
        "SELECT current_setting('transaction_read_only')::bool "
        "OR NOT has_table_privilege('sources', 'INSERT')"
    )
    return bool(database.execute(query)[0][0])


def read_revision(database: Database) -> str | None:
    """Return the schema's revision, or None if the database holds no store yet."""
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
