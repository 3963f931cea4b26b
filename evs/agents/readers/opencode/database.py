"""OpenCode's SQLite file, read while OpenCode runs.

The file also holds credentials, so only the tables of sessions, messages and parts are queried,
and what the store keeps is each session in the form of `opencode export`.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from evs.agents.readers.files import parse_document
from evs.errors import UnknownLogFormat, UnreadableLog
from evs.eventstore import codec

MAGIC = b"SQLite format 3\0"
_LEAF_PAGE = b"\x0d"
_BUSY_WAIT_S = 10

_CHANGES = "count(*), total(time_updated), total(length(CAST(data AS BLOB)))"
_SPILLS = """group_concat(CASE WHEN instr(data, '"outputPath"') AND json_valid(data)
    THEN json_extract(data, '$.state.metadata.outputPath') END, char(10))"""


@dataclass
class SessionRow:
    """What is known of a session without loading it."""

    parent: str | None
    marks: list[Any]
    """Changes whenever one of its rows does."""
    spills: list[str] = field(default_factory=list)
    family: list[str] = field(default_factory=list)
    updated: int = 0
    is_v2: bool = False


def may_be_opencode(beginning: bytes) -> bool:
    """False for a file that is no SQLite database, or whose first page shows another schema."""
    if not beginning.startswith(MAGIC):
        return False
    whole_schema = beginning[100:101] == _LEAF_PAGE and beginning[103:105] != b"\0\0"
    return not whole_schema or b"time_created" in beginning


@contextmanager
def _snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only transaction, which blocks no writer."""
    try:
        with closing(_connect(path)) as connection:
            connection.text_factory = lambda data: data.decode("utf-8", "replace")
            connection.execute("BEGIN")
            yield connection
    except sqlite3.Error as error:
        raise UnreadableLog(
            f"the database cannot be read ({error}). Try again, or import an `opencode export`."
        ) from None


def _connect(path: Path) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode=ro"
    connection = sqlite3.connect(address, uri=True, timeout=_BUSY_WAIT_S)
    try:
        connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        connection.close()
        refused = error.sqlite_errorname.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY"))
        if not refused or _journal(path).exists():
            raise
        # In a read-only folder SQLite cannot make its side files; with no journal it needs none.
        return sqlite3.connect(f"{address}&immutable=1", uri=True)
    return connection


def _journal(path: Path) -> Path:
    real = path.resolve()
    return real.with_name(f"{real.name}-wal")


def sessions(path: Path) -> dict[str, SessionRow]:
    """Every session that has a message, by id."""
    stats = [file.stat() for file in (path, _journal(path)) if file.exists()]
    return _sessions(path, tuple((stat.st_size, stat.st_mtime_ns) for stat in stats))


@lru_cache(maxsize=4)
def _sessions(path: Path, _version: object) -> dict[str, SessionRow]:
    with _snapshot(path) as db:
        has_v1 = {"message_id", "session_id", "data"} <= _list_columns(db, "part")
        has_v2 = _list_columns(db, "session_v2") and "seq" in _list_columns(db, "session_message")
        if not (has_v1 or has_v2):
            raise UnknownLogFormat("this SQLite database is not OpenCode's.")
        found = _list_sessions(db, "session", "message", "part") if has_v1 else {}
        if has_v2:
            parts = "session_part" if _list_columns(db, "session_part") else None
            for session, row in _list_sessions(db, "session_v2", "session_message", parts).items():
                # OpenCode 2 copies the old sessions, and its copy counts once it has gone on.
                if session not in found or row.updated > found[session].updated:
                    found[session] = replace(row, is_v2=True)
    for session, family in group_families({s: row.parent for s, row in found.items()}).items():
        found[session].family = family
    return found


def _list_columns(db: sqlite3.Connection, table: str) -> set[str]:
    return {column[1] for column in db.execute(f"PRAGMA table_info({table})")}


def _list_sessions(
    db: sqlite3.Connection, sessions: str, messages: str, parts: str | None
) -> dict[str, SessionRow]:
    rows = db.execute(f"SELECT id, parent_id, title, time_updated FROM {sessions} ORDER BY id")
    found = {session: SessionRow(parent, marks) for session, parent, *marks in rows}
    started = set()
    changes = f"SELECT session_id, max(time_created), {_CHANGES} FROM {messages} GROUP BY 1"
    for session, updated, *marks in db.execute(changes):
        if session in found:
            found[session].marks += marks
            found[session].updated = updated if isinstance(updated, int) else 0
            started.add(session)
    changes = f"SELECT session_id, {_SPILLS}, {_CHANGES} FROM {parts} GROUP BY 1"
    for session, spills, *marks in db.execute(changes) if parts else ():
        if session in found:
            found[session].marks += marks
            found[session].spills = (spills or "").splitlines()
    return {session: listed for session, listed in found.items() if session in started}


def export(path: Path, session: str, *, is_v2: bool = False) -> bytes:
    """One session's rows, as `opencode export` arranges them."""
    with _snapshot(path) as db:
        row = db.execute(
            "SELECT parent_id, directory, title, version, time_created, time_updated"
            f" FROM {'session_v2' if is_v2 else 'session'} WHERE id = ?",
            (session,),
        ).fetchone()
        if row is None:
            raise UnreadableLog("OpenCode deleted the session while it was being read.")
        messages = (_load_v2_messages if is_v2 else _load_messages)(db, session)
    columns = zip(("parentID", "directory", "title", "version"), row, strict=False)
    info = {"id": session, **{key: value for key, value in columns if value is not None}}
    info["time"] = {"created": row[4], "updated": row[5]}
    return codec.encode({"info": info, "messages": messages}) + b"\n"


def _load_messages(db: sqlite3.Connection, session: str) -> list[object]:
    parts = defaultdict(list)
    for part, message, data in db.execute(
        "SELECT id, message_id, data FROM part WHERE session_id = ? ORDER BY id", (session,)
    ):
        parts[message].append(with_ids(data, id=part, sessionID=session, messageID=message))
    return [
        {"info": with_ids(data, id=message, sessionID=session), "parts": parts[message]}
        for message, data in db.execute(
            "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id",
            (session,),
        )
    ]


def _load_v2_messages(db: sqlite3.Connection, session: str) -> list[object]:
    query = "SELECT id, type, data FROM session_message WHERE session_id = ? ORDER BY seq"
    rows = db.execute(query, (session,))
    messages = {message: with_ids(data, id=message, type=kind) for message, kind, data in rows}
    parts = defaultdict(list)
    if _list_columns(db, "session_part"):
        query = "SELECT message_id, data FROM session_part WHERE session_id = ? ORDER BY ordinal"
        for message, data in db.execute(query, (session,)):
            parts[message].append(with_ids(data))
    for message, content in parts.items():
        if isinstance(record := messages.get(message), dict):
            record["content"] = content
    return list(messages.values())


def with_ids(data: object, **ids: str) -> object:
    """A row's JSON with its ids. A damaged row stays text, for the reader to report."""
    text = data if isinstance(data, bytes) else str(data).encode()
    try:
        return {**parse_document(text), **ids}
    except (UnreadableLog, TypeError):
        return text.decode("utf-8", "replace")


def group_families(parents: Mapping[str, str | None]) -> dict[str, list[str]]:
    """Map each session to those imported with it: its root, then that root's descendants."""
    children = defaultdict(list)
    for session, parent in parents.items():
        children[parent].append(session)
    families: dict[str, list[str]] = {}
    # Sessions that are their own ancestors come last, and the first of each loop is its root.
    for root in sorted(parents, key=lambda session: parents[session] in parents):
        family = [] if root in families else [root]
        for member in family:
            families[member] = family
            family += [child for child in children[member] if child not in families]
    return families
