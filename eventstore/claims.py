"""Claims: named locks that outlast a transaction, shared by all who use a store.

A claim ends with its holder's process, so none is ever stale, and nothing is written for it.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from evs.errors import StoreError
from evs.eventstore.db.connection import connect_postgresql
from evs.eventstore.db.database import Database

Release = Callable[[], None]


@dataclass(frozen=True)
class Claim:
    name: str
    release: Release
    """May be called from any thread."""


class Claims:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._mutex = threading.Lock()
        self._held: set[str] = set()
        self._connection: Any = None

    def take(self, name: str) -> Claim | None:
        """Return the claim, or None at once if another holds it."""
        if self._process != os.getpid():
            self._reset()
        digest = hashlib.sha256(f"evs-claim:{name}".encode(errors="replace")).digest()[:7]
        with self._mutex:
            if name in self._held:
                return None
            if not self._database.is_sqlite:
                unlock = self._lock_on_server(int.from_bytes(digest))
            elif self._database.file:
                unlock = _lock_file(f"{os.path.realpath(self._database.file)}-claim-{digest.hex()}")
            else:
                unlock = _do_nothing
            if unlock is None:
                return None
            self._held.add(name)
        return Claim(name, partial(self._release, name, unlock))

    def close(self) -> None:
        if self._connection is not None and self._process == os.getpid():
            self._connection.close()

    def _release(self, name: str, unlock: Release) -> None:
        with self._mutex:
            self._held.discard(name)
            unlock()

    def _lock_on_server(self, key: int, *, retry: bool = True) -> Release | None:
        """All claims share one connection, in a transaction so that a pooler cannot swap it."""
        database = self._database
        try:
            if self._connection is None or self._connection.closed:
                self._connection = connect_postgresql(
                    database.url, database.dialect, database.lock_wait_s
                )
            connection = self._connection
            if not connection.info.transaction_status:
                connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            if connection.execute(f"SELECT pg_try_advisory_lock({key})").fetchone()[0]:
                return partial(self._unlock_on_server, connection, key)
            if not self._held:
                connection.execute("COMMIT")
            return None
        except database.dialect.loaded_dbapi.Error as error:
            self.close()
            if retry:
                return self._lock_on_server(key, retry=False)
            raise StoreError(f"Cannot reach the store {database.name}. Try again.") from error

    def _unlock_on_server(self, connection: Any, key: int) -> None:
        try:
            connection.execute(f"SELECT pg_advisory_unlock({key})")
            if not self._held:
                connection.execute("COMMIT")
        except self._database.dialect.loaded_dbapi.Error:
            connection.close()  # which ends its locks


def _lock_file(path: str) -> Release | None:
    """Lock a file beside the store's, which is there only while it is held."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=0, thread_local=False)
    try:
        with open(path, "ab") as before:
            lock.acquire()
            # A holder removes the file as it lets go, and a lock on that file keeps nobody out.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(before.fileno()), os.stat(path)):
                    return partial(_unlock_file, path, lock.release)
            lock.release()
    except Timeout:
        pass
    except OSError as error:
        raise StoreError(f"Cannot create {path}: {error.strerror}.") from error
    return None


def _unlock_file(path: str, release: Release) -> None:
    with suppress(OSError):
        os.unlink(path)
    release()


def _do_nothing() -> None:
    """A store in memory has no other users."""
