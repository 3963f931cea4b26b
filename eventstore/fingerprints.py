"""What each log looked like when it was last imported, so that it can be skipped unread."""

import os
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select, update

from evs.eventstore.db.database import Statement
from evs.eventstore.db.schema import stamps
from evs.eventstore.log import Log

_is_origin = stamps.c.origin == bindparam("origin")
_GET = Statement(select(*stamps.c["stamp", "reader", "session"]).where(_is_origin))
_ORIGINS = Statement(select(stamps.c.session, stamps.c.origin).order_by(stamps.c.origin))
_ORIGINS_OF = Statement(
    select(stamps.c.origin)
    .where(stamps.c.session == bindparam("session"))
    .order_by(stamps.c.origin)
)
_REMOVE = Statement(delete(stamps).where(_is_origin))
_EXPIRE = Statement(update(stamps), ["stamp"])
_ADD = Statement(insert(stamps).inline())


class Fingerprint(NamedTuple):
    value: str
    reader: str
    session: str


def get_fingerprint(log: Log, origin: str) -> Fingerprint | None:
    rows = log.database.rows(_GET, os.fsencode(origin))
    return Fingerprint(*rows[0]) if rows else None


def list_origins(log: Log) -> dict[str, list[str]]:
    """For each session, the places that it was imported from."""
    found: dict[str, list[str]] = {}
    for session, origin in log.database.rows(_ORIGINS):
        found.setdefault(session, []).append(os.fsdecode(origin))
    return found


def find_origins(log: Log, session: str) -> list[str]:
    return [os.fsdecode(origin) for (origin,) in log.database.rows(_ORIGINS_OF, session)]


def expire_fingerprints(log: Log) -> None:
    """Have every log read again. Where each came from is kept, since erasure reports it."""
    log.database.run(_EXPIRE, "")


def put_fingerprint(log: Log, origin: str, stamp: Fingerprint) -> None:
    with log.locked(stamp.session):
        log.database.run(_REMOVE, os.fsencode(origin))
        log.database.run(_ADD, os.fsencode(origin), *stamp)
