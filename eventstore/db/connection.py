"""A thread's connection to a store, and what becomes of it when the process forks.

SQLite keeps a record of the process's file locks in memory. A forked child inherits the record
but not the locks, and would write unprotected. So idle connections close before a fork and reopen
on their next use, and a child keeps away from a file that was in use.
"""

import os
import threading
import weakref
from typing import Any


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
        with registry_lock:
            _connections.add(self)

    def disconnect(self) -> None:
        connection, self.connection, self.cursor = self.connection, None, None
        if connection is not None:
            connection.close()

    def __del__(self) -> None:
        self.disconnect()


registry_lock = threading.RLock()
unsafe_files: set[str] = set()

_connections: "weakref.WeakSet[ThreadConnection]" = weakref.WeakSet()
_paused: list[ThreadConnection] = []
_alive: list[ThreadConnection] = []
_inherited: list[Any] = []


def _before_fork() -> None:
    registry_lock.acquire()
    # In the child the other threads vanish, and their links must not be collected and closed.
    _alive[:] = _connections
    for link in _alive:
        if link.file and link.in_use.acquire(blocking=False):
            _paused.append(link)
            if not link.locks:
                link.disconnect()


def _resume() -> None:
    while _paused:
        _paused.pop().in_use.release()
    _alive.clear()
    registry_lock.release()


def _in_child() -> None:
    everyone = list(_alive)
    _resume()
    for link in everyone:
        link.in_use = threading.RLock()
        if link.connection is not None and not link.in_memory:
            # Closing it would end the parent's transaction or its session with the server.
            _inherited.append((link.connection, link.cursor))
            link.connection, link.cursor, link.locks, link.failed = None, None, [], False
            if link.file:
                unsafe_files.add(link.file)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_resume, after_in_child=_in_child)
