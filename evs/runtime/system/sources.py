"""A source of system context: a named value, how to read it, store it and word it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, TypeVar

import msgspec

from evs.errors import EvsError
from evs.eventstore.log import is_name

T = TypeVar("T")


class Absent(Enum):
    UNAVAILABLE = "unavailable"
    """It could not be read just now, so what the model was last told still stands."""
    REMOVED = "removed"
    """It is known to be gone, and the model is told."""


UNAVAILABLE = Absent.UNAVAILABLE
REMOVED = Absent.REMOVED


@dataclass(frozen=True)
class Codec(Generic[T]):
    """Between a value and plain JSON values. Sources are compared decoded, never as prose."""

    encode: Callable[[T], Any]
    decode: Callable[[Any], T]

    @classmethod
    def of(cls, kind: Any) -> "Codec[Any]":
        """The codec of any type that msgspec knows: `date`, `set[str]`, a dataclass…"""
        return cls(msgspec.to_builtins, lambda stored: msgspec.convert(stored, kind))


@dataclass(frozen=True)
class Source(Generic[T]):
    key: str
    load: Callable[[], T | Absent]
    """Called just before each request. An exception counts as `UNAVAILABLE`."""
    render: Callable[[T], str] = str
    changed: Callable[[T, T], str] | None = None
    """The text for a change from the first value to the second. By default `render` restates it."""
    removed: Callable[[T], str] | None = None
    codec: Codec[T] = field(default_factory=lambda: Codec.of(Any))

    def __post_init__(self) -> None:
        if not is_name(self.key):
            raise EvsError(f"{self.key!r} cannot name a system source. Use printable text.")
