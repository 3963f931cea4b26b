"""Checking that a database is an evs store, and migrating it to the newest schema."""

from contextlib import suppress

from evs.errors import NewerRelease, StoreError
from evs.eventstore.db import schema
from evs.eventstore.db.database import Database
from evs.eventstore.db.errors import ELSEWHERE


def ensure_revision(database: Database) -> None:
    """Create or upgrade the schema if need be. What is not an evs store is never written to."""
    found = _read_revision(database)
    if found == schema.REVISION:
        return
    from evs.migrations.upgrade import known_revisions, upgrade

    if found is not None and found not in known_revisions():
        raise NewerRelease(f"The store {database.name} was written by a newer evs. Upgrade evs.")
    if database.is_sqlite:
        database.execute("PRAGMA journal_mode=WAL")
    with database.exclusive():
        # Another process may have done it meanwhile.
        if _read_revision(database) != schema.REVISION:
            with database.core_connection() as connection:
                upgrade(connection)


def _read_revision(database: Database) -> str | None:
    if database.is_sqlite:
        listing = "SELECT name FROM sqlite_master"
    else:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    names = {name for (name,) in database.execute(listing)}
    if "evs_version" in names:
        with suppress(IndexError):
            return str(database.execute("SELECT version_num FROM evs_version")[0][0])
    # A server's database may be shared with other programs, as long as no name is.
    foreign = names if database.is_sqlite else names & {*schema.metadata.tables, "evs_version"}
    if foreign:
        raise StoreError(
            f"{database.name} is not an evs store: it has another program's table "
            f"{min(foreign)!r}, and was left alone. {ELSEWHERE}"
        )
    return None
