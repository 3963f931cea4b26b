"""Checking a whole store, and making its derived parts anew."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from sqlalchemy import bindparam, exists, func, literal_column, select

from evs.errors import DamagedStore, EvsError, StoreError
from evs.eventstore import cache, codec, content, fingerprints, imports, serial
from evs.eventstore.db import schema
from evs.eventstore.db.database import Row, Statement
from evs.eventstore.db.schema import batches, contents, events, streams
from evs.eventstore.log import Log, event_checksum
from evs.eventstore.records import Record, Stream
from evs.migrations import triggers
from evs.projections.catalog import list_sessions
from evs.projections.state import State
from evs.projections.stats import compute_stats
from evs.providers.models import load_model_catalog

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
_DIGESTS = Statement(select(schema.digests))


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


class RebuildResult(Struct, frozen=True):
    sessions: int
    guards_restored: list[str]
    damaged: list[str]
    """The sessions that could not be folded."""


def verify(log: Log) -> VerifyResult:
    """Check everything as it is at one moment. Nothing is written, and writers go on."""
    check = _Verifier(log)
    with log.snapshot():
        for part in (check.database, check.guards, check.streams, check.sources, check.derived):
            with check.guarded("database"):
                part()
    problems = list(check.problems)
    return VerifyResult(not problems, check.sessions, check.events, check.files, problems)


def rebuild(log: Log) -> RebuildResult:
    """Empty the derived tables and fill them again. Indexes and guards are made anew too."""
    database = log.database
    with database.exclusive():
        cache.clear(log)
        fingerprints.expire_fingerprints(log)
        for name in schema.metadata.tables:
            database.execute(f"REINDEX {name}" if database.is_sqlite else f"REINDEX TABLE {name}")
        with database.core_connection() as connection:
            restored = triggers.find_missing(connection)
            triggers.install(connection)
    damaged: set[str] = set()
    return RebuildResult(
        _derive(log, lambda stream, _: damaged.add(stream.session)), restored, sorted(damaged)
    )


def _derive(log: Log, on_damage: cache.OnDamage) -> int:
    """Run each projection that keeps digests, and count the sessions."""
    compute_stats(log, load_model_catalog(), on_damage=on_damage)
    return len(list_sessions(log, on_damage))


class _Verifier:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.problems: dict[IntegrityProblem, None] = {}
        self.sessions = self.events = self.files = 0
        self._by_id: dict[int, Stream] = {}

    def report(
        self, check: str, detail: str, session: str | None = None, seq: int | None = None
    ) -> None:
        detail = detail.removesuffix(" Run `evs verify`.").rstrip(".")
        self.problems[IntegrityProblem(check, detail, session, seq)] = None

    @contextmanager
    def guarded(self, check: str, session: str | None = None) -> Iterator[None]:
        """Damage is reported, and the checks go on. Any shape of data may be found here."""
        try:
            with self.log.snapshot():
                yield
        except (EvsError, TypeError, ValueError, LookupError, AttributeError) as error:
            self.report(check, str(error), session)

    def database(self) -> None:
        if self.log.database.is_sqlite:
            for (finding,) in self.log.database.execute("PRAGMA integrity_check(10)"):
                if finding != "ok":
                    self.report("database", finding)

    def guards(self) -> None:
        with self.log.database.core_connection() as connection:
            for name in triggers.find_missing(connection):
                self.report("guards", f"The trigger {name} is missing, off or altered")

    def streams(self) -> None:
        log = self.log
        self.sessions = len(log.sessions())
        # What is deleted is never read again, so deleting is a way to be rid of damage.
        retained = log.retained()
        self._by_id = {stream.id: stream for stream in log.all_streams() if stream.id in retained}
        for stream in self._by_id.values():
            with self.guarded("reference", stream.session):
                if self._envelopes_are_whole(stream):
                    self._meaning(stream, retained[stream.id])
        for (stray,) in log.database.rows(_STRAYS):
            self.report("reference", f"There are events of stream {stray}, which is missing")
        # Events that are lost from a stream's end leave no gap, but they leave traces.
        traces = [content.split_id(unused) for (unused,) in log.database.rows(_UNUSED)]
        for stream_id, seq in [*log.database.rows(_LAST_BATCH), *traces]:
            owner = self._by_id.get(stream_id)
            if owner and seq > log.head(owner):
                detail = f"The events after {log.head(owner)} are missing"
                self.report("sequence", detail, owner.session)

    def _envelopes_are_whole(self, stream: Stream) -> bool:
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

    def _meaning(self, stream: Stream, retained: int) -> None:
        records = self.log.read(stream)
        own = [record for record in records[stream.base : retained] if record.content is not None]
        for start in range(0, len(own), PAGE_EVENTS):
            self._bodies(stream, own[start : start + PAGE_EVENTS])
        for record in records[stream.base :]:
            for name in record.event.REFS:
                value = getattr(record.event, name) or ()
                # A message may speak for an event that follows it in the same batch.
                limit = len(records) if name == "ref" else record.seq
                if not all(0 < seq <= limit for seq in ((value,) if type(value) is int else value)):
                    self.report(
                        "reference",
                        f"Its `{name}` is no event before it",
                        stream.session,
                        record.seq,
                    )
        if stream.writer != "project":
            State().apply(records)

    def _bodies(self, stream: Stream, records: list[Record]) -> None:
        try:
            stored = self.log.contents([record.content for record in records])
            for record, data in zip(records, stored, strict=True):
                serial.decode_body(data, record.event.BODY or object)
        except (DamagedStore, ValueError) as error:
            if len(records) == 1:
                self.report("content", str(error), stream.session, records[0].seq)
                return
            for record in records:
                self._bodies(stream, [record])

    def sources(self) -> None:
        for session in imports.list_sessions(self.log):
            with self.guarded("source", session):
                for revision in imports.list_revisions(self.log, session):
                    self.files += 1
                    with self.guarded("source", session):
                        revision.read()

    def derived(self) -> None:
        for row in self.log.database.scan(_DIGESTS):
            self._digest(row)
        # What cannot be folded has been reported, and must not stop the comparison of the rest.
        with cache.compare_entries() as differing:
            _derive(self.log, lambda *_: None)
        for name, stream in differing:
            self.report("derived", f"The digest {name} differs from a fresh fold", stream.session)

    def _digest(self, row: Row) -> None:
        name, stream_id, head, data = row
        stream = self._by_id.get(stream_id)
        try:
            codec.loads(content.unpack(data))
        except (StoreError, ValueError):
            self.report(
                "derived", f"The digest {name} does not decode", stream.session if stream else None
            )
        if stream and head > self.log.head(stream):
            detail = f"The events after {self.log.head(stream)} are missing"
            self.report("sequence", detail, stream.session)
