"""A cache of what projections make of streams. An erasure empties it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from sqlalchemy import bindparam, delete, insert, select

from evs.errors import DamagedStore, NewerRelease, StoreError
from evs.eventstore import codec, content
from evs.eventstore.db.database import Row, Statement
from evs.eventstore.db.schema import digests
from evs.eventstore.log import Log
from evs.eventstore.records import Stream

T = TypeVar("T")
OnDamage = Callable[[Stream, StoreError], None]

SAVE_EVERY_ROWS = 200

_is_entry = (digests.c.name == bindparam("name")) & (digests.c.stream == bindparam("stream"))
_GET = Statement(select(digests.c.head, digests.c.data).where(_is_entry))
_REMOVE = Statement(delete(digests).where(_is_entry))
_CLEAR = Statement(delete(digests))
_ADD = Statement(insert(digests).inline())

_differing: ContextVar[list[tuple[str, Stream]] | None] = ContextVar("differing", default=None)


@contextmanager
def compare_entries() -> Iterator[list[tuple[str, Stream]]]:
    """Meanwhile each entry that is used is also computed afresh, and listed if it differs."""
    differing: list[tuple[str, Stream]] = []
    token = _differing.set(differing)
    try:
        yield differing
    finally:
        _differing.reset(token)


def cached(
    log: Log,
    name: str,
    kind: type[T],
    streams: Iterable[Stream],
    compute: Callable[[Stream, int], T],
    on_damage: OnDamage | None = None,
) -> Iterator[tuple[Stream, T]]:
    """Each stream with `compute(stream, head)`, which must depend on nothing that can change.

    An entry holds until its stream grows. Put a version, and any other input, in `name`. With
    `on_damage`, a stream that cannot be read is reported to it and left out.
    """
    fresh: list[Row] = []
    erasures = log.erasures()
    for stream in streams:
        head = log.head(stream)
        value = _load(log, name, kind, stream, head)
        if value is not None and (differing := _differing.get()) is not None:
            with suppress(DamagedStore, NewerRelease):
                if codec.encode(compute(stream, head)) != codec.encode(value):
                    differing.append((name, stream))
        if value is None:
            try:
                value = compute(stream, head)
            except (DamagedStore, NewerRelease) as error:
                if on_damage is None:
                    raise
                on_damage(stream, error)
                continue
            fresh.append((name, stream.id, head, content.pack(codec.encode(value))))
            if len(fresh) >= SAVE_EVERY_ROWS:
                _save(log, fresh, erasures)
        yield stream, value
    _save(log, fresh, erasures)


@contextmanager
def memo(log: Log, name: str, kind: type[dict[str, T]], stream: Stream) -> Iterator[dict[str, T]]:
    """Answers by question, which still hold when the stream grows. An interruption loses none."""
    erasures = log.erasures()
    answers = _load(log, name, kind, stream, head=None) or {}
    known = len(answers)
    try:
        yield answers
    finally:
        if len(answers) > known:
            data = content.pack(codec.encode(answers))
            _save(log, [(name, stream.id, log.head(stream), data)], erasures)


def clear(log: Log) -> None:
    log.database.run(_CLEAR)


def _load(log: Log, name: str, kind: type[T], stream: Stream, head: int | None) -> T | None:
    rows = log.database.rows(_GET, name, stream.id)
    if rows and head in (None, rows[0][0]):
        with suppress(ValueError, DamagedStore):
            return codec.decode(content.unpack(rows[0][1]), kind)
    return None


def _save(log: Log, rows: list[Row], erasures: int) -> None:
    if rows:
        # A store that cannot be written can still be read, only more slowly.
        with suppress(StoreError), log.locked("digests"):
            if log.erasures() == erasures:  # or else the rows may hold what was just erased
                log.database.run_many(_REMOVE, [row[:2] for row in rows])
                log.database.run_many(_ADD, rows)
        rows.clear()
