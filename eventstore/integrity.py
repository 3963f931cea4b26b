"""Checking a whole store for damage, and resetting the parts that can be made again."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from msgspec import Struct
from sqlalchemy import bindparam, exists, func, literal_column, select

from evs.errors import DamagedStore, EvsError, NewerRelease, StoreBusy, StoreError
from evs.eventstore import cache, codec, content, imports
from evs.eventstore.db.database import Statement
from evs.eventstore.db.schema import batches, contents, events, metadata, streams
from evs.eventstore.log import Log, LogView, OnDamage, event_checksum
from evs.eventstore.records import Record, Stream
from evs.migrations import triggers

T = TypeVar("T")
Fold = Callable[[list[Record]], object]
Derive = Callable[[Log], object]

PAGE_EVENTS = 500

_EVENTS = Statement(
    select(events).where(events.c.stream == bindparam("stream")).order_by(events.c.seq)
)
_STRAYS = Statement(
    select(events.c.stream).distinct().where(events.c.stream.not_in(select(streams.c.id)))
)
_UNUSED = Statement(
    select(contents.c.id).where(
        ~exists().where(
            events.c.stream == contents.c.id.op(">>")(literal_column("32")),
            events.c.seq == contents.c.id.op("&")(literal_column("4294967295")),
        )
    )
)
_LAST_BATCH = Statement(
    select(batches.c.stream, func.max(batches.c.last)).group_by(batches.c.stream)
)


class IntegrityProblem(Struct, frozen=True):
    check: str
    """One of: database, guards, sequence, checksum, reference, content, source, derived."""
    detail: str
    session: str | None = None
    seq: int | None = None


class VerifyResult(Struct, frozen=True):
    ok: bool
    sessions: int
    events: int
    files: int
    problems: list[IntegrityProblem]


def check_store(log: Log, fold: Fold, derive: Derive) -> VerifyResult:
    """Check everything as it is at one moment. Nothing is written, and writers go on.

    Args:
        fold: Takes a session's events, and raises if they make no sense together.
        derive: Runs the projections whose cache entries are to be compared with a fresh fold.
    """
    verifier = _Verifier(log, fold, derive)
    with log.snapshot():
        for check in (
            verifier.check_database,
            verifier.check_triggers,
            verifier.check_streams,
            verifier.check_sources,
            verifier.check_cache,
        ):
            with verifier.catch_damage("database"):
                check()
    problems = list(verifier.problems)
    return VerifyResult(not problems, verifier.sessions, verifier.events, verifier.files, problems)


def reset_derived(log: Log) -> list[str]:
    """Empty the cache, and recreate indexes and triggers. Return the triggers that were missing."""
    database = log.database
    with database.exclusive():
        cache.clear(database)
        imports.expire_fingerprints(log)
        for name in metadata.tables:
            database.execute(f"REINDEX {name}" if database.is_sqlite else f"REINDEX TABLE {name}")
        with database.core_connection() as connection:
            missing = triggers.find_missing(connection)
            triggers.install(connection)
    return missing


class _Verifier:
    def __init__(self, log: Log, fold: Fold, derive: Derive) -> None:
        self.log, self.fold, self.derive = log, fold, derive
        self.problems: dict[IntegrityProblem, None] = {}
        self.sessions = self.events = self.files = 0
        self._by_id: dict[int, Stream] = {}

    def report(
        self, check: str, detail: str, session: str | None = None, seq: int | None = None
    ) -> None:
        detail = detail.removesuffix(" Run `evs verify`.").rstrip(".")
        self.problems[IntegrityProblem(check, detail, session, seq)] = None

    @contextmanager
    def catch_damage(self, check: str, session: str | None = None) -> Iterator[None]:
        """Report an error as damage, and go on. Damaged data may have any shape."""
        try:
            with self.log.snapshot():
                yield
        except (EvsError, TypeError, ValueError, LookupError, AttributeError) as error:
            if isinstance(error, StoreBusy) or not self.log.database.is_connected():
                raise  # which says nothing of the data
            self.report(check, str(error), session)

    def check_database(self) -> None:
        if self.log.database.is_sqlite:
            for (finding,) in self.log.database.execute("PRAGMA integrity_check(10)"):
                if finding != "ok":
                    self.report("database", finding)

    def check_triggers(self) -> None:
        with self.log.database.core_connection() as connection:
            for name in triggers.find_missing(connection):
                self.report("guards", f"The trigger {name} is missing, off or altered")

    def check_streams(self) -> None:
        log = self.log
        self.sessions = len(log.sessions())
        # What is deleted is never read again, so deleting is a way to be rid of damage.
        retained = log.retained()
        self._by_id = {stream.id: stream for stream in log.all_streams() if stream.id in retained}
        for stream in self._by_id.values():
            with self.catch_damage("reference", stream.session):
                if self._check_envelopes(stream):
                    self._check_events(stream, retained[stream.id])
        for (stray,) in log.database.rows(_STRAYS):
            self.report("reference", f"There are events of stream {stray}, which is missing")
        # Events that are lost from a stream's end leave no gap, but they leave traces.
        traces = [content.split_id(unused) for (unused,) in log.database.rows(_UNUSED)]
        for stream_id, seq in [*log.database.rows(_LAST_BATCH), *traces]:
            self._check_end(stream_id, seq)

    def _check_envelopes(self, stream: Stream) -> bool:
        before, last = len(self.problems), stream.base
        if stream.parent is not None and self.log.head(self.log.stream(stream.parent)) < last:
            self.report("reference", f"Its parent ends before event {last}", stream.session)
        for row in self.log.database.scan(_EVENTS, stream.id):
            self.events += 1
            if row[1] != last + 1:
                self.report("sequence", "The event is missing", stream.session, last + 1)
            if event_checksum(row[:-1]) != row[-1]:
                self.report("checksum", "The event fails its checksum", stream.session, row[1])
            last = row[1]
        return len(self.problems) == before

    def _check_events(self, stream: Stream, retained: int) -> None:
        records = self.log.read(stream)
        own = [record for record in records[stream.base : retained] if record.content is not None]
        for start in range(0, len(own), PAGE_EVENTS):
            self._check_bodies(stream, own[start : start + PAGE_EVENTS])
        for record in records[stream.base :]:
            for name in record.event.REFS:
                value = getattr(record.event, name) or ()
                # A message may speak for an event that follows it in the same batch.
                limit = len(records) if name == "ref" else record.seq
                if not all(0 < seq <= limit for seq in ((value,) if type(value) is int else value)):
                    detail = f"Its `{name}` is no event before it"
                    self.report("reference", detail, stream.session, record.seq)
        if stream.writer != "project":
            self.fold(records)

    def _check_bodies(self, stream: Stream, records: list[Record]) -> None:
        try:
            stored = self.log.contents([record.content for record in records])
            for record, data in zip(records, stored, strict=True):
                content.decode_body(data, record.event.BODY or object)
        except (DamagedStore, ValueError) as error:
            if len(records) == 1:
                self.report("content", str(error), stream.session, records[0].seq)
                return
            for record in records:
                self._check_bodies(stream, [record])

    def check_sources(self) -> None:
        for session in imports.list_sessions(self.log):
            with self.catch_damage("source", session):
                for revision in imports.list_revisions(self.log, session):
                    self.files += 1
                    with self.catch_damage("source", session):
                        revision.read_edits()

    def check_cache(self) -> None:
        for entry in cache.scan(self.log.database):
            stream = self._by_id.get(entry.stream)
            try:
                codec.loads(content.unpack(entry.data))
            except (StoreError, ValueError):
                detail = f"The cache entry {entry.name} does not decode"
                self.report("derived", detail, stream.session if stream else None)
            self._check_end(entry.stream, entry.head)
        self.derive(_ComparingLog(self))

    def _check_end(self, stream_id: int, seq: int) -> None:
        stream = self._by_id.get(stream_id)
        if stream and seq > (head := self.log.head(stream)):
            self.report("sequence", f"The events after {head} are missing", stream.session)


class _ComparingLog(LogView):
    """The verifier's log, which computes each derived value afresh and compares it to the cache."""

    def __init__(self, verifier: _Verifier) -> None:
        super().__init__(verifier.log)
        self._report = verifier.report

    def derive(
        self,
        name: str,
        kind: type[T],
        streams: Iterable[Stream],
        compute: Callable[[Stream, int], T],
        on_damage: OnDamage | None = None,
        is_current: Callable[[T], bool] | None = None,
    ) -> Iterator[tuple[Stream, T]]:
        for stream in streams:
            head = self.head(stream)
            value = cached = cache.get(self.database, name, stream.id, head, kind)
            # What cannot be folded has been reported, and must not stop the other comparisons.
            with suppress(DamagedStore, NewerRelease):
                fresh = compute(stream, head)
                if cached is None or (is_current and not is_current(cached)):
                    value = fresh
                elif codec.encode(fresh) != codec.encode(cached):
                    detail = f"The cache entry {name} differs from a fresh fold"
                    self._report("derived", detail, stream.session)
            if value is not None:
                yield stream, value
