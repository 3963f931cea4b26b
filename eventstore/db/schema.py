"""The tables. Alembic revisions create them; a test holds the two equal."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

REVISION = "0002"
READABLE_REVISIONS = ("0001",)
"""Older revisions that can be read as they are, where a store cannot be written to."""

# In SQLite only a column declared as INTEGER is the row id, and it has 64 bits anyway.
Int64 = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()

# Immutable: the database refuses to update or delete these rows.

streams = Table(
    "streams",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("session", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("writer", Text, nullable=False),
    Column("parent", Integer),
    Column("base", Int64, nullable=False),
    Column("created", Int64, nullable=False),
    UniqueConstraint("session", "generation", name="streams_by_session"),
)

events = Table(
    "events",
    metadata,
    Column("stream", Integer, primary_key=True),
    Column("seq", Int64, primary_key=True),
    Column("time", Int64, nullable=False),
    Column("frame", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("content", Int64),
    Column("key", Text),
    Column("checksum", Int64, nullable=False),
    sqlite_with_rowid=False,
)

batches = Table(
    "batches",
    metadata,
    Column("stream", Integer, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("first", Int64, nullable=False),
    Column("last", Int64, nullable=False),
    sqlite_with_rowid=False,
)

# Changed only by erasure, which must count itself in `erasures`.

contents = Table(
    "contents",
    metadata,
    Column("id", Int64, primary_key=True, autoincrement=False),
    Column("digest", LargeBinary),
    Column("checksum", Int64, nullable=False),
    Column("erasures", Integer, nullable=False, server_default=text("0")),
    Column("data", LargeBinary, nullable=False),
    # It leaves out NULLs. Saying so here would make every command import PostgreSQL's dialect.
    Index("contents_by_digest", "digest"),
)

# The imported files. A file is the chunks of its highest revision, in order of `start`.
# A revision's first chunk may hold edits to the revision before it.
sources = Table(
    "sources",
    metadata,
    Column("id", Int64, primary_key=True),
    Column("session", Text, nullable=False),
    Column("name", LargeBinary, nullable=False),
    Column("main", Boolean, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("start", Int64, nullable=False),
    Column("size", Int64, nullable=False),
    Column("checksum", Int64, nullable=False),
    Column("erasures", Integer, nullable=False, server_default=text("0")),
    Column("data", LargeBinary, nullable=False),
    Index("sources_by_session", "session"),
)

# Derived: these can be emptied at any time, and fill again.

# Each log's fingerprint at its last import, to skip it without reading it.
stamps = Table(
    "stamps",
    metadata,
    Column("origin", LargeBinary, primary_key=True),
    Column("stamp", Text, nullable=False),
    Column("reader", Text, nullable=False),
    Column("session", Text, nullable=False),
)

# The cache: a projection's result for a stream, valid while the stream's last seq is `head`.
digests = Table(
    "digests",
    metadata,
    Column("name", Text, primary_key=True),
    Column("stream", Integer, primary_key=True),
    Column("head", Int64, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
