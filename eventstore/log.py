"""The append-only log: streams of events, and the values cached from them."""

import gc
import os
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import NoReturn, Protocol, Self, TypeVar

import msgspec
from sqlalchemy import bindparam, func, insert, literal_column, select

from evs._project import remember_project
from evs.errors import DamagedStore, EvsError, NewerRelease, NotFound, StoreError
from evs.eventstore import cache, codec, content
from evs.eventstore.claims import Claims
from evs.eventstore.db.database import Database, Row, Statement, Transaction, ensure_revision
from evs.eventstore.db.schema import batches, events, streams
from evs.eventstore.events import EVENT_TYPES, ROOT, ContentErased
from evs.eventstore.limits import LOCK_WAIT_S, NAME_MAX_CHARS
from evs.eventstore.location import Location
from evs.eventstore.projects import notice_stored_projects, project_name
from evs.eventstore.records import Draft, Record, Stream, WriterKind
from evs.eventstore.upcasters import decode_event

MAX_SEQ = (1 << 32) - 1
"""The highest `seq` that a stream can reach."""

TIME_END_US = 253_370_764_800_000_000  # the year 9999

PAGE_ROWS = 1_000
"""Rows are decoded and let go a page at a time, so that the next page reuses warm memory."""

ERASURE_STREAM = "store:erasures"
"""The stream that records every erasure in the store."""

CACHE_BATCH_ROWS = 200

T = TypeVar("T")
OnDamage = Callable[[Stream, StoreError], None]
Bodies = list[content.Prepared | None]

_in_stream = events.c.stream == bindparam("stream")
_in_range = _in_stream & (events.c.seq > bindparam("after")) & (events.c.seq <= bindparam("upto"))
_stream_by = select(streams).order_by(streams.c.generation)

_ALL_STREAMS = Statement(_stream_by)
_STREAM_BY_ID = Statement(_stream_by.where(streams.c.id == bindparam("id")))
_GENERATIONS = Statement(_stream_by.where(streams.c.session == bindparam("session")))
_ADD_STREAM = Statement(insert(streams).inline(), Stream.__struct_fields__[1:])
_HEAD = Statement(select(func.max(events.c.seq)).where(_in_stream))
_HEAD_AND_TOMBSTONE = Statement(
    select(
        select(func.max(events.c.seq)).where(_in_stream).scalar_subquery(),
        select(func.max(streams.c.generation))
        .where(streams.c.session == bindparam("session"))
        .where(streams.c.writer == literal_column("'deleted'"))
        .scalar_subquery(),
    )
)
_HEADS = Statement(
    select(
        streams.c.id,
        select(func.max(events.c.seq)).where(events.c.stream == streams.c.id).scalar_subquery(),
    )
)
_READ = Statement(
    select(*events.c["seq", "time", "frame", "type", "version", "data", "content"])
    .where(_in_range)
    .order_by(events.c.seq)
    .suffix_with(f"LIMIT {PAGE_ROWS}")
)
_KEYS = Statement(select(events.c.key).where(_in_stream).order_by(events.c.seq))
_ADD_EVENT = Statement(insert(events).inline())
_BATCH = Statement(
    select(batches.c.first, batches.c.last).where(
        batches.c.stream == bindparam("stream"), batches.c.key == bindparam("key")
    )
)
_ADD_BATCH = Statement(insert(batches).inline())

_pack = msgspec.msgpack.Encoder().encode
_DECODE = {(name, kind.VERSION): codec.decoder(kind).decode for name, kind in EVENT_TYPES.items()}


def now() -> int:
    return time.time_ns() // 1000


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the cycle collector, which would walk the new objects again and again for nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def event_checksum(envelope: Row) -> int:
    """Return the checksum of an event's row, from its other columns in table order."""
    return zlib.crc32(_pack(envelope))


def prepare_bodies(drafts: Sequence[Draft], writer: WriterKind) -> Bodies:
    """Encode, check and compress: the larger part of a write, which needs no lock."""
    recorded = writer in ("import", "plugin")
    for draft in drafts:
        draft.check()
    return [
        None if draft.body is None else content.prepare(content.encode_body(draft.body), recorded)
        for draft in drafts
    ]


class Log:
    def __init__(
        self,
        location: Location = None,
        *,
        lock_wait_s: float = LOCK_WAIT_S,
        read_only: bool = False,
    ) -> None:
        """Open or create a store. A write raises `StoreBusy` once it has waited `lock_wait_s`.

        One that is opened `read_only` is neither created nor upgraded. Read it in a `snapshot`.
        """
        self.database = Database(location, lock_wait_s)
        self.claims = Claims(self.database)
        try:
            if ensure_revision(self.database, read_only):
                notice_stored_projects(self)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.claims.close()
        self.database.close()

    def release_connection(self) -> None:
        """Give this thread's connection back to the server, until the thread next needs one."""
        self.database.release_connection()

    # Streams

    def find(self, session: str) -> Stream | None:
        """Return the session's current stream, which may be a tombstone."""
        rows = self.database.rows(_GENERATIONS, session) if is_name(session) else []
        return Stream(*rows[-1]) if rows else None

    def generations(self, session: str) -> list[Stream]:
        """Return every stream that the session has had, the current one last."""
        return [Stream(*row) for row in self.database.rows(_GENERATIONS, session)]

    def stream(self, stream_id: int) -> Stream:
        rows = self.database.rows(_STREAM_BY_ID, stream_id)
        if not rows:
            raise DamagedStore(f"Stream {stream_id} is missing. Run `evs verify`.")
        return Stream(*rows[0])

    def all_streams(self) -> list[Stream]:
        """Return every stream, superseded ones, projects and tombstones too, by generation."""
        return [Stream(*row) for row in self.database.rows(_ALL_STREAMS)]

    def sessions(self) -> list[Stream]:
        """Return the current stream of each session."""
        current = {stream.session: stream for stream in self.all_streams()}
        return [s for s in current.values() if s.writer not in ("project", "deleted")]

    def retained(self, without: Collection[str] = ()) -> dict[int, int]:
        """Return the last `seq` needed of each stream that is live, or that a fork shares.

        The sessions named in `without` count as deleted.
        """
        every = self.all_streams()
        deleted = {s.session: s.generation for s in every if s.writer == "deleted"}
        deleted |= dict.fromkeys(without, MAX_SEQ)
        kept = {s.id: MAX_SEQ for s in every if s.generation > deleted.get(s.session, 0)}
        for stream in sorted(every, key=lambda stream: -stream.id):
            if stream.id in kept and stream.parent is not None:
                shared = min(kept[stream.id], stream.base)
                kept[stream.parent] = max(kept.get(stream.parent, 0), shared)
        return kept

    def start(
        self,
        session: str,
        drafts: Sequence[Draft],
        *,
        writer: WriterKind = "runtime",
        parent: Stream | None = None,
        at: int = 0,
        bodies: Bodies | None = None,
    ) -> Stream:
        """Begin a stream, superseding the session's current one. With `parent`, fork it `at` a seq.

        To begin one only if there is none, call `find` first inside `locked`. `bodies` is what
        `prepare_bodies` made of the drafts, for a caller that did so before it took the lock.
        """
        if not is_name(session):
            raise EvsError(
                f"{session[:40]!r} cannot name a session. "
                f"Use 1 to {NAME_MAX_CHARS} printable characters."
            )
        with self.locked(session):
            if parent is not None and not 0 < at <= self.writable_head(parent):
                raise NotFound(f"Session {parent.session} has no event {at} to fork at.")
            old = self.find(session)
            generation = old.generation + 1 if old else 1
            parent_id = parent.id if parent else None
            self.database.run(_ADD_STREAM, session, generation, writer, parent_id, at, now())
            stream = self.find(session)
            assert stream is not None
            self._insert(stream, at, drafts, bodies)
        return stream

    def project_stream(self, folder: str | os.PathLike[str]) -> Stream:
        """Return the folder's own stream, starting it if necessary."""
        remember_project(folder)
        name = project_name(folder)
        if stream := self.find(name):
            return stream
        with self.locked(name):
            return self.find(name) or self.start(name, (), writer="project")

    # Writing

    def locked(self, session: str) -> AbstractContextManager[None]:
        """Return a transaction in which nobody else writes to the session."""
        return self.database.transaction(session)

    def append(
        self, stream: Stream, drafts: Sequence[Draft], *, key: str | None = None
    ) -> list[Record]:
        """Write all of `drafts` or none. A `key` that was used before returns the first records."""
        with self.locked(stream.session):
            if key is not None and (earlier := self.batch(stream, key)) is not None:
                return earlier
            return self.append_at(stream, self.writable_head(stream), drafts, key)

    def append_at(
        self, stream: Stream, head: int, drafts: Sequence[Draft], key: str | None = None
    ) -> list[Record]:
        """Append for a caller that has made its own checks inside `locked`.

        `head` is what `writable_head` returned there. An error must be let out of that transaction.
        """
        assert self.database.holds(stream.session), "only inside `locked`"
        records = self._insert(stream, head, drafts)
        if key is not None:
            self.database.run(_ADD_BATCH, stream.id, key, head + 1, head + len(records))
        return records

    def batch(self, stream: Stream, key: str) -> list[Record] | None:
        """Return the records that were appended under an idempotency key, if it has been used."""
        if not is_name(key):
            raise EvsError(f"An idempotency key needs 1 to {NAME_MAX_CHARS} printable characters.")
        rows = self.database.rows(_BATCH, stream.id, key)
        return self.read(stream, rows[0][0] - 1, rows[0][1]) if rows else None

    def writable_head(self, stream: Stream) -> int:
        """Return a stream's last `seq`, or raise `NotFound` if its session was deleted."""
        [(last, tombstone)] = self.database.rows(_HEAD_AND_TOMBSTONE, stream.id, stream.session)
        if tombstone is not None and tombstone >= stream.generation:
            raise NotFound(f"Session {stream.session} was deleted. Start another.")
        return int(last or stream.base)

    def _insert(
        self, stream: Stream, head: int, drafts: Sequence[Draft], bodies: Bodies | None = None
    ) -> list[Record]:
        bodies = bodies or prepare_bodies(drafts, stream.writer)
        ids = content.put(self.database, content.content_id(stream.id, head + 1), bodies)
        clock = now()
        records, rows = [], []
        for seq, (draft, body) in enumerate(zip(drafts, ids, strict=True), head + 1):
            event, frame = draft.event, draft.frame
            when = clock if draft.time is None else draft.time
            if frame != ROOT or draft.key is not None or when is not clock:
                _check_envelope(frame, draft.key, when)
            data = codec.encode_checked(event)
            row = (stream.id, seq, when, frame, event.TYPE, event.VERSION, data, body, draft.key)
            rows.append((*row, event_checksum(row)))
            records.append(Record(seq, when, frame, event, body))
        if rows:
            self.database.run_many(_ADD_EVENT, rows)
        return records

    # Reading

    def snapshot(self) -> Transaction:
        """Return a transaction whose reads see the store at one moment. It blocks no writer."""
        return self.database.snapshot()

    def erasures(self) -> int:
        """Return the number of erasures. Text read before it last grew may be gone now."""
        stream = self.find(ERASURE_STREAM)
        return self.head(stream) if stream else 0

    def list_erasures(self) -> list[ContentErased]:
        stream = self.find(ERASURE_STREAM)
        records = self.read(stream) if stream else []
        return [record.event for record in records if type(record.event) is ContentErased]

    def head(self, stream: Stream) -> int:
        """Return the stream's last `seq`."""
        return self.database.rows(_HEAD, stream.id)[0][0] or stream.base

    def heads(self) -> dict[int, int]:
        """Return the last `seq` of every stream that has events of its own, by stream id."""
        return {stream: head for stream, head in self.database.rows(_HEADS) if head}

    def read(self, stream: Stream, after: int = 0, upto: int | None = None) -> list[Record]:
        """Return the envelopes in order, with those that a fork shares with its parent."""
        records: list[Record] = []
        upto = MAX_SEQ if upto is None else min(upto, MAX_SEQ)
        for part, last in self._lineage(stream, after, upto):
            while rows := self._read_page(stream, part, after + len(records), last):
                records += _decode_rows(rows)
                if len(rows) < PAGE_ROWS:
                    break
        return records

    def read_rows(self, stream: Stream, after: int, upto: int) -> list[Row]:
        """Return a stream's own events as rows: seq, time, frame, type, version, data, content."""
        rows: list[Row] = []
        while (seen := after + len(rows)) < upto:
            rows += self._read_page(stream, stream.id, seen, upto) or _raise_gap(stream, seen + 1)
        return rows

    def _read_page(self, stream: Stream, part: int, after: int, upto: int) -> list[Row]:
        rows = self.database.rows(_READ, part, after, upto)
        if rows and rows[-1][0] != after + len(rows):
            _raise_gap(stream, next(s for s, row in enumerate(rows, after + 1) if row[0] != s))
        return rows

    def source_keys(self, stream: Stream) -> list[str | None]:
        """Return the reader's key for each of the stream's own events, in order."""
        return [key for (key,) in self.database.rows(_KEYS, stream.id)]

    def contents(self, ids: Sequence[int | None]) -> list[bytes]:
        """Return the bodies with these ids as bytes, in order. None stands for an empty one."""
        return content.get(self.database, ids)

    def _lineage(self, stream: Stream, after: int, upto: int) -> list[tuple[int, int]]:
        """Return each stream that holds a part of the range, with the part's end, oldest first."""
        parts = [(stream.id, upto)]
        while stream.parent is not None and stream.base > after:
            upto = min(upto, stream.base)
            stream = self.stream(stream.parent)
            parts.append((stream.id, upto))
        return parts[::-1]

    # Derived values

    def derive(
        self,
        name: str,
        kind: type[T],
        streams: Iterable[Stream],
        compute: Callable[[Stream, int], T],
        on_damage: OnDamage | None = None,
        is_current: Callable[[T], bool] | None = None,
    ) -> Iterator[tuple[Stream, T]]:
        """Yield each stream with `compute(stream, head)`, cached until the stream grows.

        `compute` must be pure: put its version, and any other input, in `name`. With `on_damage`,
        a stream that cannot be read is reported to it and left out. An input that changes often
        would leave an entry for each name: keep it in the value, and check it in `is_current`.
        """
        fresh: list[cache.CacheEntry] = []
        erasures = self.erasures()
        for stream in streams:
            head = self.head(stream)
            value = cache.get(self.database, name, stream.id, head, kind)
            if value is None or (is_current and not is_current(value)):
                try:
                    value = compute(stream, head)
                except (DamagedStore, NewerRelease) as error:
                    if on_damage is None:
                        raise
                    on_damage(stream, error)
                    continue
                data = content.pack(codec.encode(value))
                fresh.append(cache.CacheEntry(name, stream.id, head, data))
                if len(fresh) >= CACHE_BATCH_ROWS:
                    self._save_derived(fresh, erasures)
            yield stream, value
        self._save_derived(fresh, erasures)

    def memoise(
        self, name: str, kind: type[T], stream: Stream, compute: Callable[[], T], erasures: int
    ) -> T:
        """Return `compute()`, cached until an erasure or a rebuild. `name` must cover its input.

        `erasures` is their number before that input was read. After another, nothing is saved.
        """
        value = cache.get(self.database, name, stream.id, 0, kind)
        if value is None:
            value = compute()
            data = content.pack(codec.encode(value))
            self._save_derived([cache.CacheEntry(name, stream.id, 0, data)], erasures)
        return value

    def _save_derived(self, entries: list[cache.CacheEntry], erasures: int) -> None:
        if entries:
            # A store that cannot be written can still be read, only more slowly.
            with suppress(StoreError), self.locked("digests"):
                if self.erasures() == erasures:  # or else they may hold what was just erased
                    cache.put(self.database, entries)
            entries.clear()


class LogView(Log):
    """Another log's open store, for a subclass that changes what is read from it."""

    def __init__(self, log: Log) -> None:
        self.database, self.claims = log.database, log.claims


class _HasLog(Protocol):
    @property
    def log(self) -> Log: ...


def open_log(store: _HasLog | Location) -> AbstractContextManager[Log]:
    """Borrow an open store's log, or open the one at a location, for a `with` block."""
    if store is None or isinstance(store, str | os.PathLike):
        return Log(store)
    return nullcontext(store.log)


def _raise_gap(stream: Stream, seq: int) -> NoReturn:
    raise DamagedStore(f"Session {stream.session} lacks event {seq}. Run `evs verify`.")


def _decode_rows(rows: list[Row]) -> list[Record]:
    try:
        return [
            Record(seq, when, frame, _DECODE[name, version](data), body)
            for seq, when, frame, name, version, data, body in rows
        ]
    except (KeyError, ValueError, TypeError):
        return [
            Record(seq, when, frame, decode_event(name, version, data), body)
            for seq, when, frame, name, version, data, body in rows
        ]


def _check_envelope(frame: str, key: str | None, when: int) -> None:
    if not (type(frame) is str and is_name(frame)) or not (not key or is_name(key)):
        raise EvsError(
            f"A frame's id or an event's key needs 1 to {NAME_MAX_CHARS} printable characters."
        )
    if type(when) is not int or not 0 <= when < TIME_END_US:
        raise EvsError(f"{when!r} is not a time. Give microseconds since 1970.")


def is_name(text: str) -> bool:
    return 0 < len(text) <= NAME_MAX_CHARS and text.isprintable()
