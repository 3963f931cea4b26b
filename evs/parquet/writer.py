"""Bringing a Parquet dataset up to date with the store.

All the rows of a session are in one file of each table, and a file is replaced in one step. So
whenever a reader looks, and wherever an export is killed, each session is there once and whole.
"""

import hashlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem

from evs.errors import DamagedStore, EvsError, NewerRelease
from evs.eventstore.erasure import list_deleted, list_erased
from evs.eventstore.location import Location
from evs.eventstore.log import Log, open_log
from evs.parquet.batches import BatchReader, ContentMode, SessionVersion
from evs.parquet.folder import (
    DatasetFolder,
    Manifest,
    ManifestEntry,
    add_checksums,
    hash_session,
    hash_store,
)
from evs.projections.dataset.schema import TABLES, VERSION, Table, select_tables
from evs.projections.selection import ALL_SESSIONS, Selection
from evs.projections.tags import Tags
from evs.runtime.tags import TagChanges, parse_tags

if TYPE_CHECKING:
    from evs.runtime.session import Store

ROW_GROUP_MAX_ROWS = 120_000
ROW_GROUP_MAX_BYTES = 32 << 20
COPY_BATCH_ROWS = 2_000
PART_MAX_EVENTS = 250_000

ExportProgress = Callable[[int, int], None]
"""Told how many events are done, and how many there are."""

EMPTY_PART = "month=none/part-00000.parquet"
"""Stands in while there are no sessions, since a glob without a file is an error in DuckDB."""

Parts = dict[str, dict[str, ManifestEntry]]


@dataclass(frozen=True)
class PartRewrite:
    part: str
    kept: frozenset[str]
    """Sessions whose rows are copied from the part's present files."""
    fresh: tuple[str, ...]
    """Sessions whose rows are made from the store."""


@dataclass(frozen=True)
class Exported:
    """Counts of sessions."""

    folder: str
    sessions: int
    written: int
    removed: int
    """No longer in the store, or no longer selected."""
    damaged: dict[str, str]
    """What is wrong with each session that could not be read. Its earlier rows stay."""


def export(
    target: str | os.PathLike[str],
    *,
    store: "Store | Location" = None,
    content: bool = True,
    tags: TagChanges | None = None,
) -> Exported:
    """Bring a Parquet dataset up to date.

    Args:
        target: The dataset's folder.
        store: An open store, or a location as for `evs.open`.
        content: Include text, with secrets masked. False leaves out all text.
        tags: Added to every session in the dataset, to say whose data it is. They are written as
            they are, also without `content`.

    Raises:
        EvsError: The target cannot be written, or holds another store's export.
    """
    with open_log(store) as log:
        return export_dataset(
            log, target, content="masked" if content else "none", tags=parse_tags(tags or {})
        )


def export_dataset(
    log: Log,
    target: str | os.PathLike[str],
    selection: Selection = ALL_SESSIONS,
    *,
    content: ContentMode = "masked",
    tables: Iterable[str] | None = None,
    filesystem: FileSystem | None = None,
    progress: ExportProgress | None = None,
    tags: Tags | None = None,
) -> Exported:
    """Make `target` hold the selected sessions and tables, writing only what has changed.

    Every session gets `tags`, in the dataset alone.
    """
    batches = BatchReader(log, select_tables(tables), content, tags, progress)
    folder = DatasetFolder(target, filesystem)
    with folder.writing():
        try:
            return _Export(folder, batches, selection, progress).run({})
        except (DamagedStore, NewerRelease):
            again = _Export(folder, batches, selection, progress)
            return again.run(again.find_damaged())


class _Export:
    def __init__(
        self,
        folder: DatasetFolder,
        batches: BatchReader,
        selection: Selection,
        progress: ExportProgress | None,
    ) -> None:
        self.folder, self.batches, self.log = folder, batches, batches.log
        self.progress = progress
        self.files = {name: folder.files(name) for name in TABLES}
        self.before = self._load_manifest()
        names = [table.name for table in batches.tables]
        # Equal texts are stored once, so an erasure may have changed any session.
        erasures = self.log.erasures()
        release = metadata.version("evs")
        self.settings = (release, VERSION, names, batches.content, batches.models.version, erasures)
        versions = batches.versions(selection.streams(self.log))
        self.versions = {version.stream.session: version for version in versions}
        self.masks = batches.fingerprint_masks()
        self.done_events = self.total_events = 0

    def find_damaged(self) -> dict[str, str]:
        found = {}
        for session, version in self.versions.items():
            try:
                deque(self.batches.read([version]), maxlen=0)
            except (DamagedStore, NewerRelease) as error:
                found[session] = str(error)
        return found

    def run(self, damaged: dict[str, str]) -> Exported:
        before = self.before.parts
        wanted = {
            s: self._build_entry(version)
            for s, version in self.versions.items()
            if s not in damaged
        }
        stale = {s: held for part in before.values() for s, held in part.items() if s in damaged}
        if stale and self.before.content != self.batches.content:
            raise EvsError(
                f"Session {min(stale)} is damaged, so its text in {self.folder.root} cannot be "
                "written again with these options. Export to another folder."
            )
        wanted |= stale
        after = assign_parts(before, wanted, self._get_month)
        changing = plan_rewrites(before, after, self._is_whole)
        self.total_events = sum(wanted[s].events for rewrite in changing for s in rewrite.fresh)
        erased = (
            frozenset(hash_session(*each) for each in list_deleted(self.log).items()),
            frozenset(hash_session(use.session) for use in list_erased(self.log)),
        )
        if changing or erased != (self.before.deleted, self.before.redacted):
            replaced = {f"{name}/{rewrite.part}" for rewrite in changing for name in TABLES}
            self.folder.check_unedited(sorted(replaced), self.before)
            new: dict[str, frozenset[str]] = {}
            for rewrite in changing:
                if rewrite.part in after:
                    new |= self.folder.hash_staged(self._stage(rewrite))
            store = hash_store(self.log.all_streams())
            parts, old = interim_parts(before, after, changing), self.before.checksums
            interim = Manifest(VERSION, self.before.content, parts, store, *erased, old)
            self.folder.save(add_checksums(interim, new))
            self._publish(changing, after)
            sums = {name: old[name] for name in old.keys() - replaced} | new
            self.folder.save(Manifest(VERSION, self.batches.content, after, store, *erased, sums))
        return Exported(
            self.folder.root,
            len(wanted),
            sum(len(rewrite.fresh) for rewrite in changing),
            sum(session not in wanted for held in before.values() for session in held),
            damaged,
        )

    def _load_manifest(self) -> Manifest:
        manifest, root = self.folder.manifest() or Manifest(VERSION, "masked", {}), self.folder.root
        for table, names in self.files.items():
            if strays := sorted(names - manifest.parts.keys()):
                raise EvsError(
                    f"{root} holds {table}/{strays[0]}, which is not in its manifest and would be "
                    "read with the dataset. Move it, or export to another folder."
                )
        self.folder.check_store(manifest, self.log.all_streams())
        return manifest

    def _build_entry(self, version: SessionVersion) -> ManifestEntry:
        stream, repeated = version.stream, sorted(version.repeated)
        inputs = repr((self.settings, stream.id, stream.created, version.head, repeated))
        inputs += repr((sorted(version.project_tags.items()), sorted(self.batches.tags.items())))
        inputs += repr((version.place, self.masks.get(stream.session)))
        fingerprint = hashlib.sha256(inputs.encode()).hexdigest()[:16]
        return ManifestEntry(fingerprint, version.head - stream.base, len(repeated))

    def _get_month(self, session: str) -> str:
        stream = self.versions[session].stream
        opening = self.log.read(stream, stream.base, stream.base + 10)
        time = next((r.time for r in opening if 0 < r.time < 1 << 57), None)
        if time is None:
            times = (r.time for r in self.log.read(stream, stream.base) if 0 < r.time < 1 << 57)
            if (time := next(times, None)) is None:
                return "none"
        return datetime.fromtimestamp(time // 1_000_000, UTC).strftime("%Y-%m")

    def _is_whole(self, part: str) -> bool:
        """Whether the part has a file in the tables that are wanted, and in no others."""
        present = [name for name, files in self.files.items() if part in files]
        return present == [table.name for table in self.batches.tables]

    def _stage(self, rewrite: PartRewrite) -> list[str]:
        """Write a part's files aside, and return their names."""
        names = [f"{table.name}/{rewrite.part}" for table in self.batches.tables]
        if self.batches.content == "raw":
            for name in names:
                self.folder.make_private(name)
        with ExitStack() as stack:
            writers = {
                table: stack.enter_context(_PartWriter(self.folder, table, rewrite.part))
                for table in self.batches.tables
            }
            if rewrite.kept:
                for writer in writers.values():
                    writer.copy(rewrite.kept)
            for table, batch in self.batches.read(self._track_progress(rewrite.fresh)):
                writers[table].add(batch)
        return names

    def _track_progress(self, sessions: Iterable[str]) -> Iterator[SessionVersion]:
        for session in sessions:
            yield (version := self.versions[session])
            self.done_events += version.head - version.stream.base
            if self.progress:
                self.progress(self.done_events, self.total_events)

    def _publish(self, changing: list[PartRewrite], after: Parts) -> None:
        for name, table in TABLES.items():
            last_to_go = []  # a table is never left without a file
            for part in (rewrite.part for rewrite in changing):
                if part in after and table in self.batches.tables:
                    self.folder.publish(f"{name}/{part}")
                    self.files[name].add(part)
                elif self.files[name] == {part}:
                    last_to_go.append(part)
                elif part in self.files[name]:
                    self.folder.remove(f"{name}/{part}")
                    self.files[name].remove(part)
            for part in last_to_go:
                self.folder.remove(f"{name}/{part}")


class _PartWriter:
    """Writes one staged file, in row groups of a useful size."""

    def __init__(self, folder: DatasetFolder, table: Table, part: str) -> None:
        self._folder, self._name = folder, f"{table.name}/{part}"
        self._file = pq.ParquetWriter(
            folder.staged(self._name), table.schema, folder.filesystem, compression="zstd"
        )
        self._waiting: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def __enter__(self) -> "_PartWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._file:
            if failure is None:
                self._flush()

    def copy(self, sessions: frozenset[str]) -> None:
        """Take over these sessions' rows from the published file."""
        import pyarrow.compute as pc

        path, wanted = self._folder.path(self._name), pa.array(sessions, pa.string())
        try:
            with pq.ParquetFile(path, filesystem=self._folder.filesystem) as old:
                for batch in old.iter_batches(COPY_BATCH_ROWS):
                    self.add(batch.filter(pc.is_in(batch["session"], wanted)))
        except pa.ArrowInvalid as error:
            raise EvsError(f"{path} is damaged. Remove it and export again.") from error

    def add(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self._rows += batch.num_rows
        self._bytes += batch.nbytes
        if self._rows >= ROW_GROUP_MAX_ROWS or self._bytes >= ROW_GROUP_MAX_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._rows:
            self._file.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._rows, self._bytes = [], 0, 0


def assign_parts(
    before: Parts, wanted: Mapping[str, ManifestEntry], month_of: Callable[[str], str]
) -> Parts:
    """Give each session a part. It keeps that for good, so no two files ever hold its rows."""
    parts = {
        part: {session: wanted[session] for session in held if session in wanted}
        for part, held in before.items()
    }
    placed = {session for held in parts.values() for session in held}
    sizes = {part: sum(h.events for h in held.values()) for part, held in parts.items()}
    latest = {part.partition("/")[0]: part for part in sorted(parts)}
    number = max((int(re.findall(r"\d+", part)[-1]) for part in parts), default=0)
    for session, held in wanted.items():
        if session in placed:
            continue
        month = f"month={month_of(session)}"
        part = latest.get(month)
        if part is None or (sizes[part] and sizes[part] + held.events > PART_MAX_EVENTS):
            number += 1
            part = latest[month] = f"{month}/part-{number:05}.parquet"
            parts[part], sizes[part] = {}, 0
        parts[part][session] = held
        sizes[part] += held.events
    return {part: held for part, held in parts.items() if held} or {EMPTY_PART: {}}


def plan_rewrites(
    before: Parts, after: Parts, is_whole: Callable[[str], bool]
) -> list[PartRewrite]:
    """The parts that change, those that give up calls before those that may take them over."""
    found = []
    for part in before | after:
        old, new = before.get(part, {}), after.get(part, {})
        whole = part in before and is_whole(part)
        if old != new or not whole or part not in after:
            kept = frozenset(s for s, held in new.items() if whole and old.get(s) == held)
            found.append(PartRewrite(part, kept, tuple(s for s in new if s not in kept)))

    def gives_up_calls(rewrite: PartRewrite) -> bool:
        new = after.get(rewrite.part, {})
        return any(
            session not in new or new[session].repeated_calls > held.repeated_calls
            for session, held in before.get(rewrite.part, {}).items()
        )

    return sorted(found, key=lambda rewrite: (not gives_up_calls(rewrite), rewrite.part))


def interim_parts(before: Parts, after: Parts, changing: list[PartRewrite]) -> Parts:
    """What is true of the files at every moment of an export, and so after a kill."""
    parts = dict(before)
    for rewrite in changing:
        either = after.get(rewrite.part, {}) | before.get(rewrite.part, {})
        parts[rewrite.part] = {
            session: held
            if session in rewrite.kept
            else ManifestEntry("", held.events, held.repeated_calls)
            for session, held in either.items()
        }
    return parts
