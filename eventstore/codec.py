"""The one JSON codec.

msgspec does the work. It refuses lone surrogates, which real logs hold, so those few values take
the standard library's slower path.
"""

import json
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec

from evs.errors import EvsError, LimitExceeded
from evs.eventstore.limits import NESTING_MAX_LEVELS

T = TypeVar("T")

_CONTAINERS = (dict, list, tuple)

_encode = msgspec.json.Encoder().encode
_decode_untyped = msgspec.json.Decoder().decode

decoder: Callable[[Any], "msgspec.json.Decoder[Any]"] = cache(msgspec.json.Decoder)


def encode(value: object) -> bytes:
    """Return compact JSON, always valid UTF-8: a lone surrogate is written as an escape."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")
    except RecursionError:
        raise nesting_error() from None


def loads(data: bytes | str) -> Any:
    """Return plain Python values from JSON. Raises ValueError if it is not JSON."""
    try:
        try:
            return _decode_untyped(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(data, parse_float=finite, parse_constant=finite)
    except RecursionError:
        raise nesting_error() from None


def decode(data: bytes, kind: type[T]) -> T:
    """Return a typed value from JSON. Raises ValueError if it is not JSON of that shape."""
    try:
        value: T = decoder(kind).decode(data)
    except (msgspec.DecodeError, UnicodeError):
        value = msgspec.convert(loads(data), kind)
    except RecursionError:
        raise nesting_error() from None
    return value


def encode_checked(value: object) -> bytes:
    """Return an event or a body as JSON, or raise `EvsError` if it would not read back."""
    try:
        data = encode(value)
        decode(data, type(value))
    except (TypeError, ValueError, OverflowError) as error:
        raise EvsError(f"A {type(value).__name__} cannot be stored: {error}.") from None
    return data


def finite(number: str | float) -> float | None:
    """Return None for NaN and infinity, which JSON cannot hold."""
    value = float(number)
    return value if math.isfinite(value) else None


def nesting_error() -> LimitExceeded:
    return LimitExceeded(
        f"JSON is nested more than {NESTING_MAX_LEVELS} levels deep. Flatten it or make it text."
    )


def check_nesting(value: object) -> None:
    """Refuse dicts and lists nested past the limit, a level at a time and without recursion."""
    level: Iterable[Any] = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(NESTING_MAX_LEVELS):
        # By identity, so that a value which contains itself cannot make a level grow.
        level = {
            id(child): child
            for item in level
            for child in (item.values() if isinstance(item, dict) else item)
            if type(child) is not str and isinstance(child, _CONTAINERS)
        }.values()
        if not level:
            return
    raise nesting_error()
