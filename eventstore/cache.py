"""The table of values derived from streams. `Log.derive` fills it, and an erasure empties it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from sqlalchemy import bindparam, delete, insert, select

from evs.errors import DamagedStore
from evs.eventstore import codec, content
from evs.eventstore.db.database import Database, Statement
from evs.eventstore.db.schema import digests

T = TypeVar("T")


_is_entry = (digests.c.name == bindparam("name")) & (digests.c.stream == bindparam("stream"))
_GET = Statement(select(digests.c.data).where(_is_entry, digests.c.head == bindparam("head")))
_ALL = Statement(select(digests))
_REMOVE = Statement(delete(digests).where(_is_entry))
_CLEAR = Statement(delete(digests))
_ADD = Statement(insert(digests).inline())


class CacheEntry(NamedTuple):
    """A value as packed JSON, valid while the stream's last `seq` is `head`."""

    name: str
    stream: int
    head: int
    data: bytes


def get(database: Database, name: str, stream: int, head: int, kind: type[T]) -> T | None:
    """Return a value, or None if it is absent, out of date or unreadable."""
    for (data,) in database.rows(_GET, name, stream, head):
        with suppress(ValueError, DamagedStore):
            return codec.decode(content.unpack(data), kind)
    return None


def put(database: Database, entries: list[CacheEntry]) -> None:
    database.run_many(_REMOVE, [entry[:2] for entry in entries])
    database.run_many(_ADD, entries)


def scan(database: Database) -> Iterator[CacheEntry]:
    return map(CacheEntry._make, database.scan(_ALL))


def clear(database: Database) -> None:
    database.run(_CLEAR)
