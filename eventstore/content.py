"""Content rows: event bodies as bytes, compressed and stored once when they are large.

Messages are nearly all of the text, and are written in MessagePack: it escapes nothing, so a long
text is read five times as fast as from JSON. Every other body is JSON, and so is a message that
MessagePack cannot hold, such as one with a lone surrogate. The first byte tells which it is.
"""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import msgspec
import zstandard
from sqlalchemy import bindparam, insert, select

from evs.errors import DamagedStore, LimitExceeded
from evs.eventstore import codec
from evs.eventstore.db.database import Database, Row, Statement
from evs.eventstore.db.schema import contents
from evs.eventstore.limits import CONTENT_MAX_BYTES, MIB
from evs.eventstore.messages import Message

T = TypeVar("T")

# Hashing, compressing and indexing a smaller body would cost a waiting writer more than it saves.
LARGE_BYTES = 4096
# Bodies imported or recorded from an agent are many and seldom read, so the disk counts for more.
RECORDED_LARGE_BYTES = 1024
RECORDED_COMPRESSED_BYTES = 200
# Ids this close together are fetched as one range: a few rows too many cost less than a query.
RANGE_GAP_MAX = 16

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no body starts like this
_MAP = b"\x80"  # a MessagePack map starts with this byte or a higher one, and JSON never does

Prepared = tuple[bytes | None, int, bytes]
"""A body as its row will have it: the digest of a large one, a checksum, and the bytes."""

_INSERT = Statement(insert(contents).inline(), ["id", "digest", "checksum", "data"])
_BY_DIGEST = Statement(select(contents.c.id).where(contents.c.digest == bindparam("digest")))
_RANGE = Statement(
    select(*contents.c["id", "checksum", "data"]).where(
        contents.c.id.between(bindparam("first"), bindparam("last"))
    )
)
_ALL = Statement(select(*contents.c["id", "checksum", "data"]).order_by(contents.c.id))


class _Zstd(threading.local):
    def __init__(self) -> None:
        self.fast = zstandard.ZstdCompressor(level=-1).compress
        self.small = zstandard.ZstdCompressor(level=3).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()
_encode_msgpack = msgspec.msgpack.Encoder().encode
_msgpack_decoder: Callable[[Any], "msgspec.msgpack.Decoder[Any]"] = cache(msgspec.msgpack.Decoder)
_decode_message = _msgpack_decoder(Message).decode


def encode_body(body: object) -> bytes:
    """Return a body as bytes, or raise `EvsError` if it would not read back."""
    if type(body) is not Message:
        return codec.encode_checked(body)
    try:
        data = _encode_msgpack(body)
        _decode_message(data)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return codec.encode_checked(body)
    return data


def decode_body(data: bytes, kind: type[T]) -> T:
    """Return a body, or raise `ValueError` if the bytes are not one of this kind."""
    if data < _MAP:
        return codec.decode(data, kind)
    try:
        body: T = _msgpack_decoder(kind).decode(data)
    except RecursionError:
        raise codec.nesting_error() from None
    return body


def decode_bodies(bodies: list[bytes], kind: type[T]) -> list[T]:
    likely = _msgpack_decoder(kind) if kind is Message else codec.decoder(kind)
    try:
        return list(map(likely.decode, bodies))
    except (ValueError, RecursionError):
        return [decode_body(data, kind) for data in bodies]


def body_to_json(data: bytes) -> bytes:
    """Return the body as `codec.encode` would have written it."""
    return data if data < _MAP else codec.encode(decode_body(data, object))


def is_same_body(data: bytes, body: object) -> bool:
    """Return whether the bytes are this body, in either form: erasure leaves a message as JSON."""
    return data == encode_body(body) or data == codec.encode(body)


def compress(data: bytes) -> bytes:
    return _zstd.small(data)


def pack(data: bytes) -> bytes:
    """Compress a large body at the fastest level, since a writer is waiting."""
    return _zstd.fast(data) if len(data) >= LARGE_BYTES else data


def unpack(stored: bytes) -> bytes:
    try:
        return _zstd.decompress(stored) if stored.startswith(ZSTD_MAGIC) else stored
    except zstandard.ZstdError as error:
        raise DamagedStore(f"Stored content is damaged ({error}). Run `evs verify`.") from error


def _unpack_checked(key: int, checksum: int, stored: bytes) -> bytes:
    if type(stored) is not bytes or zlib.crc32(stored) != checksum:
        raise DamagedStore(f"Content {key} fails its checksum. Run `evs verify`.")
    return unpack(stored)


def content_id(stream: int, seq: int) -> int:
    """Return an id that says nothing of the text, and keeps a stream's content together."""
    return stream << 32 | seq


def split_id(content_id: int) -> tuple[int, int]:
    """Return the stream and the `seq` of the event that first had this content."""
    return divmod(content_id, 1 << 32)


def prepare(data: bytes, recorded: bool) -> Prepared:
    size, digest = len(data), None
    if size > CONTENT_MAX_BYTES:
        raise LimitExceeded(
            f"A message of {size // MIB} MiB is over the limit of "
            f"{CONTENT_MAX_BYTES // MIB} MiB. Keep it in a file and pass its path."
        )
    if size >= (RECORDED_LARGE_BYTES if recorded else LARGE_BYTES):
        digest = hashlib.sha256(data).digest()[:16]
    if recorded and size >= RECORDED_COMPRESSED_BYTES:
        data = min(data, compress(data), key=len)
    elif digest:
        data = pack(data)
    return digest, zlib.crc32(data), data


def put(database: Database, first_id: int, bodies: Sequence[Prepared | None]) -> list[int | None]:
    """Store the bodies under consecutive ids, and return them. A duplicate reuses its row."""
    rows: list[Row] = []
    used: list[int | None] = []
    first_with: dict[bytes, int] = {}
    for offered, body in enumerate(bodies, first_id):
        key = offered
        if body and (digest := body[0]):
            if digest not in first_with:
                equal = database.rows(_BY_DIGEST, digest)
                first_with[digest] = equal[0][0] if equal else offered
            key = first_with[digest]
        if body and key == offered:
            rows.append((key, *body))
        used.append(key if body else None)
    if rows:
        database.run_many(_INSERT, rows)
    return used


def get(database: Database, ids: Sequence[int | None]) -> list[bytes]:
    wanted = sorted(filter(None, ids))
    found: dict[int | None, bytes] = {None: b"{}"}
    start = 0
    for index, last in enumerate(wanted, 1):
        if index == len(wanted) or wanted[index] - last > RANGE_GAP_MAX:
            near = set(wanted[start:index])
            for key, checksum, stored in database.rows(_RANGE, wanted[start], last):
                if key in near:
                    found[key] = _unpack_checked(key, checksum, stored)
            start = index
    try:
        return [found[key] for key in ids]
    except KeyError as missing:
        raise DamagedStore(f"Content {missing} is missing. Run `evs verify`.") from None


def scan(database: Database) -> Iterator[tuple[int, bytes | None]]:
    """Yield each content row's id and JSON: empty if it was deleted, and None if damaged."""
    for row in database.scan(_ALL):
        try:
            data = body_to_json(_unpack_checked(*row))
        except (DamagedStore, ValueError):
            data = None
        yield row[0], data
