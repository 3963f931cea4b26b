"""The only changes that stored rows ever undergo, and clearing away their old bytes."""

import time
import zlib
from collections.abc import Sequence

from sqlalchemy import bindparam, literal_column, null, update

from evs.errors import StoreError
from evs.eventstore import cache, content
from evs.eventstore.db.database import Statement
from evs.eventstore.db.schema import contents, sources
from evs.eventstore.events import ContentErased
from evs.eventstore.imports import FileRevision
from evs.eventstore.log import ERASURE_STREAM, Log
from evs.eventstore.records import Draft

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
_BLANK_FILES = Statement(
    update(sources).where(sources.c.session == bindparam("owner")).values(_counted),
    ("name", "start", "size", "checksum", "data"),
)


def replace_content(log: Log, content_id: int, data: bytes) -> None:
    """Put other JSON in a content row, or no bytes at all for content that is deleted."""
    packed = content.pack(data)
    log.database.run(_SET_CONTENT, zlib.crc32(packed), packed, content_id)


def replace_file(log: Log, revision: FileRevision, data: bytes) -> None:
    """Spread a file's new bytes over the chunks that it has."""
    start = 0
    for chunk in revision.chunks:
        piece = data[start:] if chunk is revision.chunks[-1] else data[start : start + chunk.size]
        packed = content.compress(piece)
        log.database.run(_SET_CHUNK, start, len(piece), zlib.crc32(packed), packed, chunk.id)
        start += len(piece)


def blank_files(log: Log, session: str) -> None:
    log.database.run(_BLANK_FILES, b"", 0, 0, zlib.crc32(b""), b"", session)


def record_erasures(log: Log, erasures: Sequence[ContentErased]) -> None:
    """Log what was done, and drop what was derived from the old text. Call it under `exclusive`."""
    stream = log.find(ERASURE_STREAM) or log.start(ERASURE_STREAM, (), writer="project")
    log.append(stream, [Draft(event) for event in erasures])
    cache.clear(log)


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
            if not database.pause(started):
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
        if not database.pause(started):
            raise StoreError("Another transaction is still reading the old rows.")
    database.execute("VACUUM FULL contents, sources, digests")
