"""Statements and transactions, the same on SQLite and PostgreSQL.

Statements are written in SQLAlchemy Core, compiled once for each dialect, and run on the driver's
own cursor. Core's execution layer would cost a third of a durable append.
"""

import hashlib
import os
import random
import sqlite3
import threading
import time
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from sqlalchemy import ClauseElement, Connection, Dialect, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

from evs.errors import StoreError
from evs.eventstore import location
from evs.eventstore.db import errors, revision
from evs.eventstore.db.connection import ThreadConnection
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
        self._local = threading.local()
        self._links: weakref.WeakSet[ThreadConnection] = weakref.WeakSet()
        self._closed = False
        if self.file:
            revision.prepare_file(self.file)
        self._first = self._link()  # keeps a memory database alive
        try:
            revision.check_revision(self)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        for link in list(self._links):
            with link.in_use:
                link.disconnect()

    # Statements

    def rows(self, statement: Statement, *parameters: object) -> list[Row]:
        return self.execute(statement.sql(self.dialect), parameters)

    def scan(self, statement: Statement, *parameters: object) -> Iterator[Row]:
        """Rows a few at a time, for results that may not fit in memory."""
        link = self._link()
        assert link.locks, "only inside a transaction or a snapshot"
        if link.connection is None:
            self._connect(link)
        cursor = link.connection.cursor(*() if self.is_sqlite else (uuid.uuid4().hex,))
        try:
            yield from self.patiently(cursor, statement.sql(self.dialect), parameters)
        except self._driver_error as error:
            raise self._failure(link, error) from error
        finally:
            with suppress(self._driver_error):
                cursor.close()

    def run(self, statement: Statement, *parameters: object) -> None:
        self.run_many(statement, (parameters,))

    def run_many(self, statement: Statement, rows: Sequence[Row]) -> None:
        link = self._link()
        if not link.locks:
            with self.transaction("statement"):
                return self.run_many(statement, rows)
        self._check_writable(link)
        try:
            if len(rows) == 1:  # for which psycopg's pipeline costs more than it saves
                link.cursor.execute(statement.sql(self.dialect), rows[0])
            else:
                link.cursor.executemany(statement.sql(self.dialect), rows)
        except self._driver_error as error:
            raise self._failure(link, error) from error
        return None

    def execute(self, sql: str, parameters: Row = (), *, again: bool = True) -> list[Row]:
        """Run SQL text. Outside a transaction it is tried again if the connection has broken."""
        link = self._link()
        with link.in_use:
            if link.cursor is None:
                self._connect(link)
            try:
                cursor = self.patiently(link.cursor, sql, parameters)
                rows: list[Row] = cursor.fetchall() if self.is_sqlite or cursor.description else []
                return rows
            except self._driver_error as error:
                failure = self._failure(link, error, committing=sql == "COMMIT")
                if link.cursor is not None or link.locks or not again:
                    raise failure from error
            return self.execute(sql, parameters, again=False)

    def patiently(self, cursor: Any, sql: str, parameters: Row = ()) -> Any:
        """Execute, and poll for as long as SQLite says that another connection is in the way."""
        started = None
        while True:
            try:
                return cursor.execute(sql, parameters)
            except sqlite3.OperationalError as error:
                started = started or time.monotonic()
                if errors.error_code(error) != sqlite3.SQLITE_BUSY or not self.pause(started):
                    raise

    def pause(self, started: float) -> bool:
        """Sleep between two tries for a lock, unless the wait that began at `started` is over."""
        waited_s = time.monotonic() - started
        if waited_s >= self.lock_wait_s:
            return False
        time.sleep(random.uniform(0.0002, 0.002 if waited_s < 0.5 else 0.01))
        return True

    @contextmanager
    def core_connection(self) -> Iterator[Connection]:
        """SQLAlchemy's view of this thread's open transaction, for Alembic and for inspection."""
        link = self._link()
        assert link.locks, "only inside a transaction or a snapshot"
        engine = create_engine(self.url, poolclass=StaticPool, creator=lambda: link.connection)
        # The transaction is ours to end, whatever SQLAlchemy believes.
        for ending in ("do_commit", "do_rollback", "do_close", "do_terminate"):
            setattr(engine.dialect, ending, lambda _: None)
        try:
            with engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise self._failure(link, error.orig or error) from error

    # Transactions

    def transaction(self, lock: str) -> "Transaction":
        """Write atomically, with every other writer of `lock` kept out. Transactions nest."""
        return Transaction(self, lock)

    def exclusive(self) -> "Transaction":
        """A transaction that keeps every other writer out."""
        return Transaction(self, _WHOLE_STORE)

    def snapshot(self) -> "Transaction":
        """Read the store as it is at one moment, while writers go on. Nothing can be written."""
        return Transaction(self, None)

    def holds(self, lock: str) -> bool:
        return lock in self._link().locks

    def _opening(self, link: ThreadConnection, lock: str | None) -> str:
        if not link.locks and lock is None:
            return "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        if link.locks:
            if lock is not None:
                self._check_writable(link)
            if self.is_sqlite or lock is None or lock in link.locks:
                return "SAVEPOINT inner_work"
            return f"SAVEPOINT inner_work; {_advisory_locks(lock)}"
        if self.is_sqlite:
            return "BEGIN IMMEDIATE"
        assert lock is not None
        return f"BEGIN ISOLATION LEVEL READ COMMITTED; {_advisory_locks(lock)}"

    def _check_writable(self, link: ThreadConnection) -> None:
        if link.failed or link.cursor is None:
            raise StoreError(f"A transaction on {self.name} failed, and wrote nothing. Try again.")
        if link.locks[0] is None:
            raise StoreError(f"Nothing can be written to {self.name} inside a snapshot.")

    def _undo(self, link: ThreadConnection, *, outermost: bool) -> None:
        if link.connection is None:
            link.failed = not outermost
            return
        try:
            if outermost:
                link.connection.rollback()
            else:
                link.cursor.execute("ROLLBACK TO inner_work")
                link.cursor.execute("RELEASE inner_work")
            link.failed = False
        except self._driver_error:
            link.failed = not outermost
            if outermost and not link.in_memory:
                link.disconnect()

    # Connections

    def _link(self) -> ThreadConnection:
        try:
            link: ThreadConnection = self._local.link
        except AttributeError:
            file = os.path.realpath(self.file) if self.file else None
            link = self._local.link = ThreadConnection(
                file, in_memory=self.is_sqlite and file is None
            )
            self._links.add(link)
        return link

    def _connect(self, link: ThreadConnection) -> None:
        if self._closed:
            raise StoreError(f"The store {self.name} is closed. Open it again.")
        if link.locks:
            raise errors.disconnect_error(self.url, committing=False)
        try:
            link.connection = revision.connect(self)
        except self._driver_error as error:
            explain = errors.translate_error if self.is_sqlite else errors.connect_error
            raise explain(self.url, error) from None
        link.cursor = link.connection.cursor()

    def _failure(
        self, link: ThreadConnection, error: BaseException, *, committing: bool = False
    ) -> StoreError:
        link.failed = bool(link.locks)
        if self.is_sqlite or not (link.connection is None or link.connection.closed):
            return errors.translate_error(self.url, error)
        link.disconnect()
        return errors.disconnect_error(self.url, committing=committing)


class Transaction:
    """All or nothing. An inner one that fails is undone by itself, and the outer one may go on."""

    __slots__ = ("_database", "_link", "_lock")

    def __init__(self, database: Database, lock: str | None) -> None:
        self._database = database
        self._lock = lock

    def __enter__(self) -> None:
        database = self._database
        link = self._link = database._link()
        link.in_use.acquire()
        try:
            database.execute(database._opening(link, self._lock))
            if self._lock is None and not link.locks:
                # A snapshot's moment is that of its first read.
                database.execute("SELECT count(*) FROM evs_version", again=False)
            link.locks.append(self._lock)
        except BaseException:
            if not link.locks:
                database._undo(link, outermost=True)
            link.in_use.release()
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        database, link = self._database, self._link
        if not link.locks:
            return  # it is the transaction of the process that this one was forked from
        outermost, done = len(link.locks) == 1, False
        try:
            if kind is None and self._lock is None and not outermost and not link.failed:
                database.execute("RELEASE inner_work")
                done = True
            elif kind is None and self._lock is not None:
                database._check_writable(link)
                database.execute("COMMIT" if outermost else "RELEASE inner_work")
                done = True
        finally:
            if not done:
                database._undo(link, outermost=outermost)
            link.locks.pop()
            link.in_use.release()


@cache
def _dialect(driver: str) -> Dialect:
    paramstyle = "qmark" if driver == "sqlite" else "format"
    return create_engine(f"{driver}://", poolclass=StaticPool, paramstyle=paramstyle).dialect


def _advisory_locks(lock: str) -> str:
    """PostgreSQL's locks for a name. Every writer shares the lock that `exclusive` takes alone."""
    whole, own = (
        int.from_bytes(hashlib.sha256(f"evs:{name}".encode(errors="replace")).digest()[:7])
        for name in (_WHOLE_STORE, lock)
    )
    shared = f"pg_advisory_xact_lock_shared({whole}), " if own != whole else ""
    return f"SELECT {shared}pg_advisory_xact_lock({own})"
