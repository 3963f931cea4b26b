"""From paths, folders, globs and the agents' usual places to the sessions that they hold."""

import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from evs.agents.readers import files, registry
from evs.agents.readers.base import Reader, Sample, Source
from evs.errors import EvsError, UnknownLogFormat
from evs.eventstore import imports
from evs.eventstore.limits import LINE_MAX_BYTES
from evs.eventstore.location import is_store_file
from evs.eventstore.log import Log
from evs.eventstore.source_text import read_stream, to_utf8

SAMPLE_BYTES = 256 * 1024
_DECODING_VERSION = 2
"""Like `Reader.version`, for the decoding that all readers share."""
PIPED_NAME = "stdin.jsonl"
LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".db", ".sqlite", ".sqlite3")


@dataclass(frozen=True)
class ImportJob:
    """A session to import."""

    reader: Reader
    source: Source
    fingerprint: str
    """How the log is read and, after a colon, a hash of what it looks like."""
    size: int
    session: str | None = None
    """The id to keep. One that is made from a log's text would change with an erasure."""


@dataclass(frozen=True)
class RejectedFile:
    path: str
    problem: str
    harmless: bool = False
    """It only lay in a folder that was imported, and is no log."""
    is_store: bool = False


def job_for(reader: Reader, source: Source) -> ImportJob:
    facts: list[object] = [source.stamp]
    size = 0
    for name, part in sorted(source.parts.items()):
        if isinstance(part, Path):
            stat = part.stat()
            facts += [name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            size += stat.st_size
    looks = hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
    return ImportJob(reader, source, f"{_DECODING_VERSION}.{reader.version}:{looks}", size)


def detect_reader(beginning: bytes, limit_bytes: int = SAMPLE_BYTES) -> Reader:
    if limit_bytes > SAMPLE_BYTES and b"\0" in to_utf8(beginning[:SAMPLE_BYTES], 1)[:4096]:
        beginning = beginning[:SAMPLE_BYTES]  # more of a binary file would say no more
    return registry.detect(Sample(beginning[:limit_bytes], to_utf8(beginning, limit_bytes)))


def read_pipe(pipe: BinaryIO) -> bytes:
    """Read a piped log whole. What does not start like a log is refused before its end."""
    return read_stream(pipe, "The input", partial(detect_reader, limit_bytes=LINE_MAX_BYTES))


def job_for_bytes(data: bytes, name: str, origin: str) -> ImportJob:
    """A log that came through a pipe, and so can be read only once."""
    parts = {name: partial(bytes, data)}
    # A hash of the bytes would outlive an erasure, and confirm a guess of what was erased.
    source = Source(name, parts, origin, os.urandom(16).hex())
    return job_for(detect_reader(data, LINE_MAX_BYTES), source)


class SessionFinder:
    """Yields each session once, however many of its files are named."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._origins: set[str] = set()
        self._covered: set[Path] = set()
        # Opening and closing one of these would drop this process's locks on the store.
        store = log.database.file
        ends = ("", "-wal", "-shm") if store else ()
        self._store_files = {os.path.realpath(store or "") + end for end in ends}

    def in_paths(
        self, paths: Iterable[str | os.PathLike[str]]
    ) -> Iterator[ImportJob | RejectedFile]:
        refused: list[tuple[Path, RejectedFile]] = []
        for path, named in _files(paths):
            for found in self._in_file(path, None, harmless=not named):
                if isinstance(found, ImportJob):
                    yield found
                else:
                    refused.append((path, found))
        # Only now is it known which of the strangers are side files of a session.
        yield from (found for path, found in refused if _absolute(path) not in self._covered)

    def in_usual_places(self, folder: Path | None = None) -> Iterator[ImportJob | RejectedFile]:
        for reader in registry.readers():
            for path in reader.locate(Path.home(), os.environ, folder):
                yield from self._in_file(path, reader, harmless=True)

    def _in_file(
        self, given: Path, expected: Reader | None, *, harmless: bool
    ) -> Iterator[ImportJob | RejectedFile]:
        path = _absolute(given)
        if path in self._covered:
            return
        if os.path.realpath(path) in self._store_files:
            yield RejectedFile(str(given), "this is the store itself.", harmless)
            return
        try:
            if path.is_fifo():
                if harmless:
                    raise UnknownLogFormat("this is a pipe. Name it to have it read.")
                with path.open("rb") as pipe:
                    data = read_pipe(pipe)
                yield job_for_bytes(data, PIPED_NAME, str(path))
                return
            if known := self.unchanged(path):
                reader, sources = known
            elif is_store_file(path):
                problem = "this is an evs store. Name it to `evs import` to merge it."
                yield RejectedFile(str(given), problem, harmless, is_store=True)
                return
            else:
                reader = _detect(path, by_name_too=harmless and expected is None)
                sources = reader.sources(path)
            for source in sources:
                self._covered.update(p for p in source.parts.values() if isinstance(p, Path))
                self._covered.update(source.covers)
                if source.origin not in self._origins:
                    self._origins.add(source.origin)
                    yield job_for(reader, source)
        except UnknownLogFormat as error:
            yield RejectedFile(str(given), str(error), harmless)
        except EvsError as error:
            yield RejectedFile(str(given), str(error))
        except OSError as error:
            yield RejectedFile(str(given), f"cannot be read ({error.strerror}).")

    def unchanged(self, path: Path, origin: str = "") -> tuple[Reader, Iterator[Source]] | None:
        """The reader and the sessions of a file that is as it was, and so need not be opened.

        `origin` is the path as the store has it, if that is redacted.
        """
        before = imports.get_fingerprint(self._log, origin or str(path))
        if before and (reader := registry.find_reader(before.reader)):
            sources = iter(reader.sources(path))
            first = next(sources, None)
            if first and job_for(reader, first).fingerprint == before.value:
                return reader, chain([first], sources)
        return None


def _detect(path: Path, *, by_name_too: bool) -> Reader:
    name = path.name
    for suffix in files.COMPRESSED_SUFFIXES:
        name = name.removesuffix(suffix)
    if by_name_too and not name.lower().endswith(LOG_SUFFIXES):
        raise UnknownLogFormat("not named like a log.")
    with path.open("rb") as file:
        beginning = file.read(SAMPLE_BYTES)
        try:
            return detect_reader(beginning)
        except UnknownLogFormat:
            # The first telling record may be a long one, such as a pasted picture.
            if len(to_utf8(beginning, SAMPLE_BYTES)) < SAMPLE_BYTES // 4:
                raise
            limit = LINE_MAX_BYTES + SAMPLE_BYTES
            return detect_reader(beginning + file.read(limit), limit)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _files(paths: Iterable[str | os.PathLike[str]]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was asked for by name rather than found in a folder."""
    for given in paths:
        text = os.path.expanduser(given)
        matches = [] if os.path.lexists(text) else sorted(glob.glob(text, recursive=True))
        for path in map(Path, matches or [text]):
            if not path.is_dir():
                yield path, True
                continue
            unreadable: list[OSError] = []
            for parent, folders, names in os.walk(path, onerror=unreadable.append):
                folders[:] = sorted(set(folders) - {".git", "node_modules"})
                yield from ((Path(parent, name), False) for name in sorted(names))
            yield from ((Path(error.filename), True) for error in unreadable)
