"""What the store keeps of imported logs: the files, and a fingerprint to skip them unread.

Agents delete their logs, so the files are kept, compressed. A file that grows gets another chunk.
A file that is rewritten gets another revision, which holds only the edits if they are smaller.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, func, insert, select, update

from evs._files import write_output
from evs.errors import DamagedStore, EvsError, NotFound
from evs.eventstore import content
from evs.eventstore.db.database import Row, Statement
from evs.eventstore.db.schema import sources, stamps
from evs.eventstore.delta import Splice, apply_edits, find_edits, measure_growth
from evs.eventstore.limits import MIB
from evs.eventstore.location import check_not_store
from evs.eventstore.log import Log

CHUNK_MAX_BYTES = 64 * MIB

_EDITS = b"edit"  # any other chunk starts with zstd's magic number
_RECENT_REVISIONS = 3
_MERGED = "merged:"

_COLUMNS = ("name", "main", "revision", "start", "size", "checksum", "data")
_CHUNKS = Statement(
    select(sources.c.id, sources.c.erasures, *sources.c[_COLUMNS])
    .where(sources.c.session == bindparam("session"))
    .order_by(sources.c.id)
)
_MAIN_END = Statement(
    select(sources.c.start + sources.c.size).where(
        sources.c.id
        == select(func.max(sources.c.id))
        .where(sources.c.session == bindparam("session"), sources.c.main)
        .scalar_subquery()
    )
)
_SESSIONS = Statement(select(sources.c.session).distinct().order_by(sources.c.session))
_ADD_CHUNK = Statement(insert(sources).inline(), ("session", *_COLUMNS))

_is_origin = stamps.c.origin == bindparam("origin")
_FINGERPRINT = Statement(select(*stamps.c["stamp", "reader", "session"]).where(_is_origin))
_ORIGINS = Statement(
    select(stamps.c.origin)
    .where(stamps.c.session == bindparam("session"))
    .order_by(stamps.c.origin)
)
_ALL_ORIGINS = Statement(select(*stamps.c["origin", "session"]))
_READERS = Statement(select(*stamps.c["session", "reader"]).order_by(stamps.c.reader))
_REMOVE_FINGERPRINT = Statement(delete(stamps).where(_is_origin))
_EXPIRE = Statement(update(stamps), ["stamp"])
_ADD_FINGERPRINT = Statement(insert(stamps).inline())


@dataclass
class StoredFiles:
    """A session's files as they were last imported."""

    main: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    revisions: dict[str, int] = field(default_factory=dict)


class Chunk(NamedTuple):
    id: int
    start: int
    size: int
    checksum: int
    data: bytes


@dataclass(eq=False)
class FileRevision:
    """One version of one file."""

    name: str
    number: int
    main: bool = False
    redacted: bool = False
    chunks: list[Chunk] = field(default_factory=list)
    base: "FileRevision | None" = field(default=None, repr=False)
    """The version that this one is stored as edits to."""
    dependent: "FileRevision | None" = field(default=None, repr=False)
    """The version that is stored as edits to this one."""
    is_stale: bool = False
    """Its base was repacked, so it has to be as well."""
    _recent: dict[int, bytes] = field(default_factory=dict, repr=False)
    """The versions last read, shared along the edits: reading them in order applies each once."""

    def read(self) -> bytes:
        if self.number in self._recent:
            return self._recent[self.number]
        chain = [self]
        while (base := chain[-1].base) and base.number not in self._recent:
            chain.append(base)
        if self.base is None:
            return self._remember(b"".join(edit.data for edit in self.read_edits()))
        data = bytearray(self._recent[base.number] if base else b"")
        for revision in reversed(chain):
            apply_edits(data, revision.read_edits())
        return self._remember(bytes(data))

    def repack(self, data: bytes) -> list[Chunk]:
        """Spread other bytes over this version's chunks, and return those.

        That leaves its dependent stale, which must be the next of this file to be repacked.
        """
        if self.dependent:
            with suppress(DamagedStore):
                self.dependent.read()  # kept as recent, since its edits will no longer fit
                self.dependent.is_stale = True
        chunks: list[Chunk] = []
        start = 0
        for old in self.chunks:
            piece = data[start:] if old is self.chunks[-1] else data[start : start + old.size]
            if self.base and not chunks:
                packed = _pack_edits(find_edits(self.base.read(), piece))
            else:
                packed = content.compress(piece)
            chunks.append(Chunk(old.id, start, len(piece), zlib.crc32(packed), packed))
            start += len(piece)
        self.chunks, self.is_stale = chunks, False
        self._remember(data)
        return chunks

    def repack_edits(self, edits: list[Splice]) -> list[Chunk]:
        """Return this version's chunks with other edits, once its base has been repacked."""
        assert self.base
        size = self.base.size + measure_growth(edits)
        packs = [_pack_edits(edits), *[content.compress(b"")] * (len(self.chunks) - 1)]
        self.chunks = [
            Chunk(old.id, size if index else 0, 0 if index else size, zlib.crc32(packed), packed)
            for index, (old, packed) in enumerate(zip(self.chunks, packs, strict=True))
        ]
        self.is_stale = False
        self._recent.clear()
        return self.chunks

    @property
    def size(self) -> int:
        return self.chunks[-1].start + self.chunks[-1].size

    def list_versions(self) -> "list[FileRevision]":
        """Return this version, and each that is stored as edits to the one before."""
        chain = [self]
        while following := chain[-1].dependent:
            chain.append(following)
        return chain

    def read_edits(self) -> list[Splice]:
        """Return what turns the base's bytes, or none, into this version's, reading no other.

        Raises:
            DamagedStore: A chunk is missing, fails its checksum or has the wrong size.
        """
        edits: list[Splice] = []
        end = size = self.base.size if self.base else 0
        for index, chunk in enumerate(self.chunks):
            intact = chunk.start == (size if index else 0)
            intact = intact and zlib.crc32(chunk.data) == chunk.checksum
            added: list[Splice] = []
            if intact and not chunk.data.startswith(_EDITS):
                added = [Splice(end, end, content.unpack(chunk.data))]
            elif intact and self.base:
                packed = content.unpack(chunk.data.removeprefix(_EDITS))
                added = msgspec.msgpack.decode(packed, type=list[Splice])
            size += measure_growth(added)
            if not intact or size != chunk.start + chunk.size:
                raise DamagedStore(f"The kept copy of {self.name} is damaged. Run `evs verify`.")
            edits += added
        return edits

    def _remember(self, data: bytes) -> bytes:
        if self.base or self.dependent:
            self._recent[self.number] = data
            if len(self._recent) > _RECENT_REVISIONS:
                del self._recent[next(iter(self._recent))]
        return data


def _pack_edits(edits: list[Splice]) -> bytes:
    return _EDITS + content.compress(msgspec.msgpack.encode(edits))


def list_sessions(log: Log) -> list[str]:
    """Return the sessions that have stored files."""
    return [session for (session,) in log.database.rows(_SESSIONS)]


def list_revisions(log: Log, session: str) -> list[FileRevision]:
    """Return every version of each of a session's files, the one that changed last at the end."""
    found: dict[tuple[bytes, int], FileRevision] = {}
    for row, erasures, name, main, number, *chunk in log.database.rows(_CHUNKS, session):
        if name:  # deleting a session blanks the names too
            revision = found.pop((name, number), None) or FileRevision(os.fsdecode(name), number)
            revision.main = revision.main or bool(main)
            revision.redacted = revision.redacted or erasures > 0
            revision.chunks.append(Chunk(row, *chunk))
            found[name, number] = revision
    for (name, number), revision in sorted(found.items()):
        base = found.get((name, number - 1))
        if base and revision.chunks[0].data[: len(_EDITS)] == _EDITS:
            revision.base, base.dependent, revision._recent = base, revision, base._recent
    return list(found.values())


def load_files(log: Log, session: str) -> StoredFiles:
    every = list_revisions(log, session)
    latest = {revision.name: revision for revision in every}
    return StoredFiles(
        next((revision.name for revision in reversed(every) if revision.main), None),
        {name: revision.read() for name, revision in latest.items()},
        {name: revision.number for name, revision in latest.items()},
    )


def measure_main_file(log: Log, session: str) -> int:
    """Return how many bytes of a session's main file are stored, without reading them."""
    rows = log.database.rows(_MAIN_END, session)
    return int(rows[0][0]) if rows else 0


def prepare_chunks(
    session: str, kept: StoredFiles, main: str, files: Mapping[str, bytes]
) -> list[Row]:
    """Return the rows that bring `kept` up to date. Compressing them needs no lock."""
    rows = []
    for name, data in files.items():
        old, revision = kept.files.get(name), kept.revisions.get(name, 0)
        if old == data:
            continue
        begin = len(old) if old is not None and data.startswith(old) else 0
        if not begin:
            revision += 1
        for start, size, packed in _pack_file(data, begin, None if begin else old):
            place = (session, os.fsencode(name), name == main, revision, start, size)
            rows.append((*place, zlib.crc32(packed), packed))
    return rows


def _pack_file(data: bytes, begin: int, base: bytes | None) -> Iterator[tuple[int, int, bytes]]:
    """Yield the start, size and stored bytes of each chunk from `begin` on."""
    if base:
        edits = find_edits(base, data)
        if sum(len(edit.data) for edit in edits) < min(len(data), CHUNK_MAX_BYTES):
            yield 0, len(data), _pack_edits(edits)
            return
    for start in range(begin, max(len(data), 1), CHUNK_MAX_BYTES):
        chunk = data[start : start + CHUNK_MAX_BYTES]
        yield start, len(chunk), content.compress(chunk)


def save_chunks(log: Log, rows: list[Row]) -> None:
    """Write the rows from `prepare_chunks`, under the session's lock."""
    if rows:
        log.database.run_many(_ADD_CHUNK, rows)


class Fingerprint(NamedTuple):
    """What a log looked like when it was last imported."""

    value: str
    reader: str
    session: str


def get_fingerprint(log: Log, origin: str) -> Fingerprint | None:
    rows = log.database.rows(_FINGERPRINT, os.fsencode(origin))
    return Fingerprint(*rows[0]) if rows else None


def find_origins(log: Log, session: str) -> list[str]:
    """Return the logs that a session was imported from."""
    return [os.fsdecode(origin) for (origin,) in log.database.rows(_ORIGINS, session)]


def list_origins(log: Log) -> list[tuple[str, str]]:
    """Return every log that was imported, with its session."""
    return [(os.fsdecode(origin), session) for origin, session in log.database.rows(_ALL_ORIGINS)]


def list_readers(log: Log) -> dict[str, str]:
    """Return the name of the reader of each imported session."""
    return dict(log.database.rows(_READERS))


def mark_merged(log: Log, session: str, reader: str) -> None:
    """Note that a session came from another store. `reader`, if any, may read its files again."""
    put_fingerprint(log, _MERGED + session, Fingerprint("", reader, session))


def is_merged(log: Log, session: str) -> bool:
    return get_fingerprint(log, _MERGED + session) is not None


def rename_origin(log: Log, old: str, new: str) -> None:
    """Keep a log's fingerprint under another path. Call it inside a transaction."""
    fingerprint = get_fingerprint(log, old)
    for origin in (old, new):
        log.database.run(_REMOVE_FINGERPRINT, os.fsencode(origin))
    if fingerprint:
        log.database.run(_ADD_FINGERPRINT, os.fsencode(new), *fingerprint)


def expire_fingerprints(log: Log) -> None:
    """Have every log read again. Where each came from is kept, since erasure reports it."""
    log.database.run(_EXPIRE, "")


def put_fingerprint(log: Log, origin: str, fingerprint: Fingerprint) -> None:
    with log.locked(fingerprint.session):
        log.database.run(_REMOVE_FINGERPRINT, os.fsencode(origin))
        log.database.run(_ADD_FINGERPRINT, os.fsencode(origin), *fingerprint)


def write_sources(log: Log, session: str, folder: Path, *, overwrite: bool = False) -> list[Path]:
    """Write every kept file below `folder`, or none if one would replace something else."""
    kept = load_files(log, session)
    if not kept.files:
        raise NotFound(f"Session {session} was not imported from files. Use `evs dump`.")
    files = {_below(folder, name): data for name, data in kept.files.items()}
    for path, data in files.items():
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise EvsError(f"{path} leads out of {folder} through a link. Choose another folder.")
        check_not_store(log.database.url, path)
        if path.exists() and not path.is_file():
            raise EvsError(f"{path} exists and is not a file. Choose another folder.")
        if not overwrite and path.exists() and path.read_bytes() != data:
            raise EvsError(f"{path} exists and differs. Choose another folder, or pass --force.")
    for path, data in files.items():
        # One that is the same may be the log that an agent has open.
        if not path.is_file() or path.read_bytes() != data:
            write_output(path, [data], lambda _: overwrite, private=True)
    return list(files)


def _below(folder: Path, name: str) -> Path:
    return folder.joinpath(*(part for part in name.split("/") if part not in ("", ".", "..")))
