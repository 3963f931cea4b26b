"""The SQL of erasure: finding where content is used, overwriting it, and vacuuming.

These are the only changes that stored rows undergo. The scans need a transaction or a snapshot.
"""

import os
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Integer, bindparam, func, literal_column, null, select, update

from evs.errors import DamagedStore, StoreError
from evs.eventstore import cache, content
from evs.eventstore.db.connection import back_off
from evs.eventstore.db.database import Statement
from evs.eventstore.db.schema import batches, contents, events, sources, streams
from evs.eventstore.delta import Splice
from evs.eventstore.events import ContentErased
from evs.eventstore.imports import Chunk, FileRevision
from evs.eventstore.log import ERASURE_STREAM, Log
from evs.eventstore.records import Draft, Stream

_zero = literal_column("0", Integer)
_is_present = func.length(contents.c.data) > _zero
_joined = events.join(streams, streams.c.id == events.c.stream)
_uses = (
    select(streams.c.session, *events.c["stream", "seq", "time", "type", "key", "content"])
    .select_from(_joined)
    .order_by(events.c.stream, events.c.seq)
)
_USES = Statement(_uses.where(events.c.content.is_not(None)))
_ERASED = Statement(
    _uses.where(
        events.c.content.in_(select(contents.c.id).where(contents.c.erasures > _zero, _is_present))
    )
)
_PRESENT = Statement(select(contents.c.id).where(_is_present))
_ENVELOPES = Statement(
    select(streams.c.session, *events.c["frame", "key", "data"]).select_from(_joined)
)
_BATCH_KEYS = Statement(
    select(streams.c.session, batches.c.key).where(streams.c.id == batches.c.stream)
)
# The digest goes too: with it, the erased text could be guessed.
_SET_CONTENT = Statement(
    update(contents)
    .where(contents.c.id == bindparam("row"))
    .values(digest=null(), erasures=contents.c.erasures + literal_column("1")),
    ("checksum", "data"),
)
_counted = {"erasures": sources.c.erasures + literal_column("1")}
_SET_CHUNK = Statement(
    update(sources).where(sources.c.id == bindparam("row")).values(_counted),
    ("start", "size", "checksum", "data"),
)
_RENAME_FILE = Statement(
    update(sources)
    .where(sources.c.session == bindparam("owner"), sources.c.name == bindparam("old"))
    .values(_counted),
    ("name",),
)
_BLANK_FILES = Statement(
    update(sources).where(sources.c.session == bindparam("owner")).values(_counted),
    ("name", "start", "size", "checksum", "data"),
)


class ContentUse(NamedTuple):
    """An event that has a body."""

    session: str
    stream: int
    seq: int
    time: int
    type: str
    key: str | None
    content: int


def scan_names(log: Log) -> Iterator[tuple[str, bytes]]:
    """Yield the text that no erasure can change, such as ids and tool names, with its session."""
    for stream in log.all_streams():
        yield stream.session, stream.session.encode()
    for session, frame, key, data in log.database.scan(_ENVELOPES):
        yield session, f"{frame} {key or ''} ".encode() + data
    for session, key in log.database.scan(_BATCH_KEYS):
        yield session, key.encode()


def find_uses(log: Log, content_ids: Iterable[int]) -> dict[int, list[ContentUse]]:
    """Return the events that have each of these contents as their body."""
    found: dict[int, list[ContentUse]] = {content_id: [] for content_id in content_ids}
    for row in log.database.scan(_USES) if found else ():
        if row[-1] in found:
            found[row[-1]].append(ContentUse(*row))
    return found


def list_erased(log: Log) -> list[ContentUse]:
    """Return the events whose bodies were redacted."""

    def compute(*_: object) -> list[ContentUse]:
        return [ContentUse(*row) for row in log.database.rows(_ERASED)]

    stream = log.find(ERASURE_STREAM)
    found = log.derive("erased.2", list[ContentUse], [stream] if stream else [], compute)
    return [use for _, uses in found for use in uses]


def list_deleted(log: Log) -> dict[str, int | None]:
    """Return the deleted sessions, each with the time of its first event if its id was chosen.

    Another store may have another session under an id that a user chose.
    """
    live: dict[str, Stream] = {}
    deleted: dict[str, int | None] = {}
    for stream in log.all_streams():
        if stream.writer != "deleted":
            live[stream.session] = stream
            continue
        last, deleted[stream.session] = live.get(stream.session), None
        if last and last.writer == "runtime":
            with suppress(DamagedStore):
                deleted[stream.session] = log.read_rows(last, last.base, last.base + 1)[0][1]
    return deleted


def find_unneeded(log: Log, deleted: list[str]) -> tuple[set[int], int]:
    """Return the contents that only these sessions need, and how many of their others stay."""
    own = {stream.id for stream in log.all_streams() if stream.session in deleted}
    retained = log.retained(without=deleted)
    # A content's id says where it was first written, even if damage has taken that event.
    present = {content_id for (content_id,) in log.database.scan(_PRESENT)}
    unneeded: set[int] = set()
    for content_id in present:
        stream, seq = content.split_id(content_id)
        if seq > retained.get(stream, 0):
            unneeded.add(content_id)
    used: set[int] = set()
    for _, stream, seq, _, _, _, content_id in log.database.scan(_USES):
        if stream in own:
            used.add(content_id)
        if seq <= retained.get(stream, 0):
            unneeded.discard(content_id)
    return unneeded, len(used & present - unneeded)


def replace_content(log: Log, content_id: int, data: bytes) -> None:
    """Put other JSON in a content row, or no bytes at all for content that is deleted."""
    packed = content.pack(data)
    log.database.run(_SET_CONTENT, zlib.crc32(packed), packed, content_id)


def may_replace_files(log: Log) -> bool:
    """A member of a shared store may have the right to add rows, and not to change them."""
    query = "SELECT has_table_privilege('sources', 'UPDATE')"
    return log.database.is_sqlite or bool(log.database.execute(query)[0][0])


def replace_file(log: Log, revision: FileRevision, data: bytes) -> None:
    """Spread a file's new bytes over the chunks that it has."""
    _save_chunks(log, revision.repack(data))


def replace_edits(log: Log, revision: FileRevision, edits: list[Splice]) -> None:
    """Store a version as other edits to its base, which must have been replaced first."""
    _save_chunks(log, revision.repack_edits(edits))


def _save_chunks(log: Log, chunks: list[Chunk]) -> None:
    for chunk in chunks:
        log.database.run(_SET_CHUNK, chunk.start, chunk.size, chunk.checksum, chunk.data, chunk.id)


def rename_file(log: Log, session: str, old: str, new: str) -> None:
    log.database.run(_RENAME_FILE, os.fsencode(new), session, os.fsencode(old))


def blank_files(log: Log, session: str) -> None:
    log.database.run(_BLANK_FILES, b"", 0, 0, zlib.crc32(b""), b"", session)


def record_erasures(log: Log, erasures: Sequence[ContentErased]) -> None:
    """Log what was done, and drop what was derived from the old text. Call it under `exclusive`."""
    stream = log.find(ERASURE_STREAM) or log.start(ERASURE_STREAM, (), writer="project")
    log.append(stream, [Draft(event) for event in erasures])
    clear_derived(log)


def clear_derived(log: Log) -> None:
    cache.clear(log.database)


def vacuum(log: Log) -> None:
    """Rewrite the database's files, so that no free page or old row version keeps erased bytes."""
    database = log.database
    try:
        if not database.is_sqlite:
            _vacuum_postgresql(log)
            return
        database.execute("VACUUM")
        started = time.monotonic()
        while database.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if not back_off(started, database.lock_wait_s):
                raise StoreError("Another process is still reading the old pages.")
    except StoreError as error:
        raise StoreError(
            "The text is erased, but the database's files may still hold it. "
            f"Run the command again to finish. The cause: {error}"
        ) from error


def _vacuum_postgresql(log: Log) -> None:
    database = log.database
    # VACUUM skips the tables of others with a mere warning.
    owns = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'contents'::regclass"
    if not database.execute(owns)[0][0]:
        raise StoreError("Only the owner of the tables may rewrite them.")
    # It also carries over the old rows that a transaction from before could still see.
    [(moment,)] = database.execute("SELECT pg_current_xact_id()::xid::text")
    older = (
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
        "AND pid <> pg_backend_pid() "
        "AND greatest(age(backend_xmin), age(backend_xid)) > age(%s::xid)"
    )
    started = time.monotonic()
    while database.execute(older, (moment,)):
        if not back_off(started, database.lock_wait_s):
            raise StoreError("Another transaction is still reading the old rows.")
    # CLUSTER rewrites a table as VACUUM FULL does, but in a transaction, which limits its wait.
    primary_key = (
        "SELECT indexrelid::regclass::text FROM pg_index "
        "WHERE indrelid = %s::regclass AND indisprimary"
    )
    for table in ("contents", "sources", "stamps", "digests"):
        with database.transaction("vacuum"):
            [(index,)] = database.execute(primary_key, (table,))
            database.execute(f"CLUSTER {table} USING {index}")
