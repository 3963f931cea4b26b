"""Merging another store's sessions into this one. The other store is only read.

Its pins, notes and snapshots stay behind: they are their owner's, and would reach models here.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from evs.agents.importer.erased import (
    ErasedTexts,
    mark_redacted,
    recover_across,
    redact_transcript,
)
from evs.agents.importer.kept_files import keep_files
from evs.agents.importer.session import (
    Imported,
    ImportStatus,
    qualify_id,
    read_transcript,
    update_session,
)
from evs.agents.importer.stored import load_session
from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.registry import find_reader
from evs.agents.readers.transcript import Transcript
from evs.errors import DamagedStore, EvsError, NewerRelease, StoreError
from evs.eventstore import imports, location
from evs.eventstore.log import Log, gc_paused
from evs.eventstore.records import Draft, Record, Stream
from evs.projections.history import History
from evs.projections.tags import load_project_tags
from evs.runtime.maintenance.erasure import delete, erase, keep_keys_masked
from evs.runtime.tags import tag_sessions

FORMAT = "store"

_SUFFIX = re.compile(r"-[0-9a-f]{8}$")


def merge_store(
    log: Log, source: str, progress: Callable[[int, int], None] | None = None
) -> list[Imported]:
    """Bring in every session of the store at a path or URL. Each is written whole or not at all."""
    try:
        other = Log(source, read_only=True)
    except (StoreError, NewerRelease) as error:
        name = source if "://" not in source else "the other store"
        return [Imported(name, "failed", format=FORMAT, error=str(error))]
    with other, other.snapshot():
        if other.database.url == log.database.url:
            name = location.describe(other.database.url)
            return [Imported(name, "failed", format=FORMAT, error="this is the store itself.")]
        return list(_Merge(log, other).run(progress))


class _Merge:
    def __init__(self, log: Log, other: Log) -> None:
        self.log, self.other, self.path = log, other, other.database.name
        self.streams = sorted(other.all_streams(), key=lambda stream: stream.id)
        self.names: dict[str, str] = {}
        """The id here of each of the other store's sessions."""
        self.outdated: set[int] = set()
        """Streams that were written here only because a fork begins with them."""
        self.erased_here = ErasedTexts(log)

    def run(self, progress: Callable[[int, int], None] | None) -> Iterator[Imported]:
        self.erased_here = recover_across(self.log, self.other)
        yield from self._repeat_erasures()
        current = {stream.session: stream for stream in self.streams}
        shared: dict[int | None, int] = {}
        retained = self.other.retained()
        for stream in reversed(self.streams):
            if stream is current[stream.session] or stream.id in shared:
                reach = min(stream.base, retained.get(stream.id, 0))
                shared[stream.parent] = max(shared.get(stream.parent, 0), reach)
        file = self.other.database.file
        size = file.stat().st_size if file else 0
        for done, stream in enumerate(self.streams, 1):
            if stream.writer == "project":
                continue
            try:
                with gc_paused():
                    if stream is not current[stream.session]:
                        self._copy_ancestor(stream, shared.get(stream.id, 0))
                    elif stream.writer == "deleted":
                        yield from self._repeat_deletion(stream.session)
                    else:
                        yield self._merge_session(stream)
            except EvsError as error:
                if isinstance(error, StoreError) and not isinstance(
                    error, DamagedStore | NewerRelease
                ):
                    raise  # the next session would fare no better
                problem = f"session {stream.session}: {error}"
                yield Imported(self.path, "failed", format=FORMAT, error=problem)
            if progress and size:
                progress(size * done // len(self.streams), size)
        self._copy_tags()
        keep_keys_masked(self.log, self.other)

    # Sessions

    def _merge_session(self, stream: Stream) -> Imported:
        records = self.other.read(stream)
        name = self._choose_id(stream, records)
        result = partial(Imported, self.path, session=name, format=FORMAT)
        redacts = self.erased_here or stream.session in self._redacted_there
        with self.log.database.exclusive() if redacts else self.log.locked(name):
            ours = self.log.find(name)
            if ours and ours.writer == "deleted":
                return result(status="deleted")
            if ours is None and (parent := self._find_deleted_parent(stream)):
                notice = f"{name} was left out: it begins with {parent}, which was deleted here."
                return result(status="deleted", notices=[notice])
            status, added = self._write(stream, name, ours, records)
            if redacts and status != "unchanged":
                mark_redacted(self.log, name, self.other)
        self.names[stream.session] = name
        notices = []
        if status == "new" and name != stream.session:
            notices = [f"{stream.session} is {name} here, where another session has its id."]
        return result(status=status, events_added=added, notices=notices)

    def _write(
        self, stream: Stream, name: str, ours: Stream | None, records: list[Record]
    ) -> tuple[ImportStatus, int]:
        log = self.log
        if ours is None or ours.id in self.outdated:
            files, transcript = self._load(stream)
            added = self._start(stream, name, transcript.drafts)
            self._save_files(name, files)
            # A redacted file would read as another log, so it is not to be read again.
            is_whole = not self.erased_here and stream.session not in self._redacted_there
            imports.mark_merged(
                log, name, self._readers.get(stream.session, "") if is_whole else ""
            )
            return "new", added

        held = log.read(ours)
        common = _count_common(held, records)
        if common == len(records):
            return "unchanged", 0
        files, transcript = self._load(stream)
        kept = imports.load_files(log, name).files
        if (
            files.data
            and kept
            and all(kept.get(n, b"").startswith(d) for n, d in files.data.items())
        ):
            return "unchanged", 0  # the same logs, read by another release or in other steps
        if common == len(held):
            log.append(ours, transcript.drafts[common:])
            self._save_files(name, files)
            return "grown", len(records) - common
        if ours.writer != "import":
            return "live", 0
        was, now = (max(record.time for record in each) for each in (held, records))
        reader = find_reader(self._readers.get(stream.session, ""))
        if reader and stream.writer == "import" and files.data and kept:
            # Each store may have files that the other lacks, so they are read together.
            main = kept.get(files.main, b"")
            if now >= was or main.startswith(files.data[files.main]):
                return update_session(log, ours, reader, files, read_transcript(reader, files))
        if (now, len(records)) <= (was, len(held)):
            return "unchanged", 0
        self._save_files(name, files)
        return "superseded", self._start(stream, name, transcript.drafts)

    def _load(self, stream: Stream, upto: int | None = None) -> tuple[Files, Transcript]:
        files, transcript = load_session(self.other, stream, upto)
        if self.erased_here:
            files = redact_transcript(self.erased_here.redactor, files, transcript)
        return files, transcript

    def _start(self, stream: Stream, name: str, drafts: Sequence[Draft]) -> int:
        """Write a stream: as a fork if what it shares is here, and otherwise whole."""
        parent, at = None, 0
        if stream.parent is not None:
            shared = self.other.read(stream, 0, stream.base)
            session = self.other.stream(stream.parent).session
            for each in reversed(self.log.generations(self.names.get(session, session))):
                if each.writer == "deleted":
                    break
                if _count_common(self.log.read(each, 0, stream.base), shared) == stream.base:
                    parent, at = each, stream.base
                    break
        self.log.start(name, drafts[at:], writer=stream.writer, parent=parent, at=at)
        return len(drafts) - at

    def _save_files(self, name: str, files: Files) -> None:
        keep_files(self.log, name, imports.load_files(self.log, name), files)

    def _copy_ancestor(self, stream: Stream, upto: int) -> None:
        """Write what forks share of a superseded or deleted stream, if its session is new here."""
        name = stream.session
        if upto > stream.base and not self._find_deleted_parent(stream):
            with self.log.database.exclusive():
                ours = self.log.find(name)
                if ours is None or ours.id in self.outdated:
                    self._start(stream, name, self._load(stream, upto)[1].drafts)
                    self.outdated.add(self.log.generations(name)[-1].id)
                    imports.mark_merged(self.log, name, "")

    def _choose_id(self, stream: Stream, records: list[Record]) -> str:
        """The id that this store has for the session, or else one that is free."""
        name = stream.session
        # It may have got a suffix there, where this store's session has none.
        plain = None if self.log.find(name) else self.log.find(_SUFFIX.sub("", name))
        if plain and self._is_same(plain, stream, records) and self._shares_start(plain, records):
            return plain.session
        while (ours := self.log.find(name)) and not self._is_same(ours, stream, records):
            if stream.writer == "import":
                name = qualify_id(name, History(self.other, stream, 1).info().folder)
            else:
                common = _count_common(self._read_last_live(ours), records)
                parting = records[min(common, len(records) - 1)]
                name = f"{name}-{fields.hash_values(parting.seq, parting.time)[:8]}"
        return name

    def _is_same(self, ours: Stream, stream: Stream, records: list[Record]) -> bool:
        """Return whether two streams of one id are one session. Users choose some ids."""
        if ours.id in self.outdated:
            return True
        live = _find_last_live(self.log, ours.session)
        if live is None or live.writer == "project":
            return live is None
        if "runtime" in (live.writer, stream.writer):
            if ours.writer == "deleted":
                return self._shares_start(ours, records)
            held = self.log.read(live)
            return _count_common(held, records) == min(len(held), len(records))
        if ours.writer == "deleted" or self._shares_start(ours, records):
            return True
        folders = {
            History(log, s, 1).info().folder for log, s in ((self.log, live), (self.other, stream))
        }
        return len(folders) == 1 or None in folders

    def _shares_start(self, ours: Stream, records: list[Record]) -> bool:
        live = _find_last_live(self.log, ours.session)
        if live is None or len(records) <= live.base or not records[live.base].time:
            return False
        first = self.log.read(live, live.base, live.base + 1)
        return [record.time for record in first] == [records[live.base].time]

    def _read_last_live(self, ours: Stream) -> list[Record]:
        live = _find_last_live(self.log, ours.session)
        return self.log.read(live) if live else []

    @cached_property
    def _readers(self) -> dict[str, str]:
        return imports.list_readers(self.other)

    def _copy_tags(self) -> None:
        """Take the tags that are kept outside their sessions. A key that is set here stays."""
        ours = load_project_tags(self.log)
        by_tags: dict[tuple[tuple[str, str], ...], list[Stream]] = {}
        for session, tags in load_project_tags(self.other).items():
            if (name := self.names.get(session)) and (stream := self.log.find(name)):
                new = tuple(pair for pair in tags.items() if pair[0] not in ours.get(name, {}))
                by_tags.setdefault(new, []).append(stream)
        for new, streams in by_tags.items():
            if new:
                tag_sessions(self.log, streams, self.erased_here.redactor.value(dict(new)))

    # Erasures

    @cached_property
    def _redacted_there(self) -> set[str | None]:
        return {event.session for event in self.other.list_erasures() if not event.whole}

    def _repeat_erasures(self) -> Iterator[Imported]:
        """Erase what the other store erased from a record, in the sessions here that hold it."""
        log, erased = self.log, recover_across(self.other, self.log)
        within = erased.sessions | set(_iter_deleted_parents(log, erased.sessions))
        texts, credentials = erased.split()
        affected = {
            each.session
            for some, detected in ((texts, False), (credentials, True))
            if some
            for each in erase(log, some, confirmed=True, detected=detected, within=within).sessions
        }
        spared = {name for name in erased.sessions if not self._unshare(name, erased)}
        notices = [
            f"Text that it had erased {what}: {', '.join(sorted(names))}."
            for what, names in (
                ("is now erased here", (affected & erased.sessions) - spared),
                ("stays, in a large message that another session has too", spared),
            )
            if names
        ]
        if notices:
            yield Imported(self.path, "unchanged", format=FORMAT, notices=notices)

    def _unshare(self, session: str, erased: ErasedTexts) -> bool:
        """Rewrite a session whose erased text is in a row that another session needs whole.

        Returns False if it cannot be: a program or a plugin may be writing to it.
        """
        with self.log.database.exclusive():
            stream = self.log.generations(session)[-1]
            files, transcript = load_session(self.log, stream)
            bodies = [draft.body for draft in transcript.drafts]
            redact_transcript(erased.redactor, files, transcript)
            if bodies == [draft.body for draft in transcript.drafts]:
                return True
            if stream.writer == "import":
                self.log.start(session, transcript.drafts, writer="import")
                mark_redacted(self.log, session, self.other)
            return stream.writer == "import"

    def _repeat_deletion(self, session: str) -> Iterator[Imported]:
        """Delete a session that only a merge brought here, and keep out one that is not here."""
        log, theirs = self.log, _find_last_live(self.other, session)
        records = self.other.read(theirs) if theirs else []
        name = self._choose_id(theirs, records) if theirs and records else session
        result = partial(Imported, self.path, session=name, format=FORMAT)
        with log.locked(name):
            if (ours := log.find(name)) is None:
                if theirs and theirs.writer == "runtime":  # its start tells it from a namesake
                    first = records[theirs.base]
                    log.start(name, [Draft(first.event, None, first.frame, first.time)])
                log.start(name, (), writer="deleted")
        if ours is None or ours.writer == "deleted":
            return
        is_theirs = imports.is_merged(log, name) and len(imports.find_origins(log, name)) == 1
        if is_theirs and (ours.writer == "import" or log.head(ours) <= len(records)):
            delete(log, name, confirmed=True, with_forks=False)
            notices = [f"{name} was deleted there, and is now deleted here."]
            yield result(status="deleted", notices=notices * (ours.id not in self.outdated))
        else:
            notice = f"{name} was deleted there. This store's own copy stays until `evs delete`."
            yield result(status="unchanged", notices=[notice])

    def _find_deleted_parent(self, stream: Stream) -> str | None:
        """Return the session, deleted here, whose events a fork would bring back."""
        while stream.parent is not None:
            stream = self.other.stream(stream.parent)
            ours = self.log.find(self._choose_id(stream, self.other.read(stream)))
            if ours:
                return ours.session if ours.writer == "deleted" else None
        return None


def _find_last_live(log: Log, session: str) -> Stream | None:
    return next((s for s in reversed(log.generations(session)) if s.writer != "deleted"), None)


def _iter_deleted_parents(log: Log, sessions: set[str]) -> Iterator[str]:
    """Yield the deleted sessions that these forks begin with."""
    for session in sessions:
        stream = log.generations(session)[-1]
        while stream.parent is not None:
            stream = log.stream(stream.parent)
            if log.generations(stream.session)[-1].writer == "deleted":
                yield stream.session


def _count_common(ours: Sequence[Record], theirs: Sequence[Record]) -> int:
    """Return how many events two streams begin with alike. Erasure may have changed the bodies."""
    for count, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if (one.time, one.frame, one.event) != (other.time, other.frame, other.event):
            return count
    return min(len(ours), len(theirs))
