"""Translating a driver's errors: the cause, what became of the data, and the fix."""

import sqlite3

from sqlalchemy import URL

from evs.errors import DamagedStore, StoreBusy, StoreError
from evs.eventstore import location

ELSEWHERE = "Choose another with --store or EVS_STORE."

_BUSY = (StoreBusy, "is held by another writer, and the wait for it ran out. Try again.")
_FULL = (StoreError, "cannot grow: the disk is full. Nothing was changed. Free some space.")
_READ_ONLY = (StoreError, "is read-only. Make it writable, or work on a copy from `evs copy`.")
_DAMAGED = (DamagedStore, "is damaged ({detail}). Run `evs verify`.")

# By SQLite's result code, or by PostgreSQL's SQLSTATE.
_CAUSES: dict[int | str, tuple[type[StoreError], str]] = {
    sqlite3.SQLITE_BUSY: _BUSY,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: (StoreError, "is not an evs store, and was left alone. " + ELSEWHERE),
    sqlite3.SQLITE_CANTOPEN: (StoreError, "cannot be opened. Check its and its folder's rights."),
    sqlite3.SQLITE_IOERR: (
        StoreError,
        "met a disk error. The disk may be full or over its quota: check it, then try again.",
    ),
    "55P03": _BUSY,
    "40P01": (StoreBusy, "had two writers waiting for each other. Nothing was written. Try again."),
    "57014": (StoreBusy, "gave up ({detail}). Try again, or raise that limit on the server."),
    "53100": _FULL,
    "25006": _READ_ONLY,
    "42501": (StoreError, "refuses this user ({detail}). Ask its owner for the right."),
    "XX001": _DAMAGED,
    "XX002": _DAMAGED,
}


def error_code(error: BaseException) -> int | str | None:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF
    return getattr(error, "sqlstate", None)


def translate_error(url: URL, error: BaseException) -> StoreError:
    kind, text = _CAUSES.get(error_code(error) or 0, (StoreError, "cannot be used: {detail}."))
    return kind(f"The store {location.describe(url)} {text.format(detail=_detail(url, error))}")


def is_pooler_timeout(error: BaseException) -> bool:
    """Return whether pgbouncer hung up after waiting in vain for a connection to the server."""
    return "query_wait_timeout" in str(error)


def connect_error(url: URL, error: BaseException) -> StoreError:
    return StoreError(
        f"Cannot connect to {location.describe(url)}: {_detail(url, error)}. "
        "Check the URL, and that the server runs."
    )


def disconnect_error(url: URL, *, committing: bool) -> StoreError:
    outcome = (
        "It came during a commit, so the write is either whole or absent. "
        "Look before you repeat it, unless it has an idempotency key."
        if committing
        else "Nothing was written. Try again."
    )
    return StoreError(f"The connection to {location.describe(url)} broke. {outcome}")


def _detail(url: URL, error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0].rstrip(".")
    for password in (url.password, *(url.query.get(name) for name in location.PASSWORD_OPTIONS)):
        if password and isinstance(password, str):
            text = text.replace(password, "***")
    return text
