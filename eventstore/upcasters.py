"""Reading a stored event of any version. Old versions are upcast on read, never rewritten."""

from collections.abc import Callable
from typing import Any

import msgspec

from evs.errors import DamagedStore, NewerRelease
from evs.eventstore import codec
from evs.eventstore.events import EVENT_TYPES, Event

Fields = dict[str, Any]

UPCASTERS: dict[tuple[str, int], Callable[[Fields], Fields]] = {}
"""For a type and a version: the function that returns the fields of the next version."""


def decode_event(name: str, version: int, data: bytes) -> Event:
    kind = EVENT_TYPES.get(name)
    if kind is None or version > kind.VERSION:
        raise NewerRelease(
            f"The event {name} (version {version}) was written by a newer evs. Upgrade evs."
        )
    try:
        fields = codec.loads(data)
        for step in range(version, kind.VERSION):
            fields = UPCASTERS[name, step](fields)
        return msgspec.convert(fields, kind)
    except (ValueError, KeyError) as error:
        raise DamagedStore(f"A {name} event is damaged ({error}). Run `evs verify`.") from error
