"""A body as bytes, and back.

Messages are nearly all of the text, and are written in MessagePack: it escapes nothing, so a long
text is read five times as fast as from JSON. Every other body is JSON, and so is a message that
MessagePack cannot hold, such as one with a lone surrogate. The first byte tells which it is.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec

from evs.errors import EvsError
from evs.eventstore import codec
from evs.eventstore.messages import Message

T = TypeVar("T")

_MAP = b"\x80"  # a MessagePack map starts with this byte or a higher one, and JSON never does

_pack = msgspec.msgpack.Encoder().encode
_unpacker: Callable[[Any], "msgspec.msgpack.Decoder[Any]"] = cache(msgspec.msgpack.Decoder)
_unpack_message = _unpacker(Message).decode


def encode_body(body: object) -> bytes:
    """A body that could not be read back would spoil its session, so it raises."""
    if type(body) is not Message:
        return encode_checked(body)
    try:
        data = _pack(body)
        _unpack_message(data)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return encode_checked(body)
    return data


def encode_checked(value: object) -> bytes:
    """An event or a body as JSON that is known to read back."""
    try:
        data = codec.encode(value)
        codec.decode(data, type(value))
    except (TypeError, ValueError, OverflowError) as error:
        raise EvsError(f"A {type(value).__name__} cannot be stored: {error}.") from None
    return data


def decode_body(data: bytes, kind: type[T]) -> T:
    """Raises ValueError if the bytes are not a body of this kind."""
    if data < _MAP:
        return codec.decode(data, kind)
    try:
        body: T = _unpacker(kind).decode(data)
    except RecursionError:
        raise codec.nesting_error() from None
    return body


def decode_bodies(bodies: list[bytes], kind: type[T]) -> list[T]:
    likely = _unpacker(kind) if kind is Message else codec.decoder(kind)
    try:
        return list(map(likely.decode, bodies))
    except (ValueError, RecursionError):
        return [decode_body(data, kind) for data in bodies]


def body_to_json(data: bytes) -> bytes:
    """The body as `codec.encode` would have written it."""
    return data if data < _MAP else codec.encode(decode_body(data, object))


def is_same_body(data: bytes, body: object) -> bool:
    """Whether the bytes are this body, in either form: erasure leaves a message as JSON."""
    return data == encode_body(body) or data == codec.encode(body)
