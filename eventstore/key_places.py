"""Where a key stands bare in the content, so that it stays masked once its name is deleted.

A place is all that is kept: when the last session that holds the key goes, nothing of it stays.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from evs._secrets import is_distinctive
from evs.errors import DamagedStore
from evs.eventstore import codec, content
from evs.eventstore.events import KeyPlace
from evs.eventstore.log import Log
from evs.eventstore.redaction import FILLED, Redactor, iter_strings


def find_key_places(log: Log, finder: Redactor, rules: Mapping[str, str]) -> Iterator[KeyPlace]:
    """Yield one place for each form in which the content holds a key, unless one is on record."""
    known = set(read_placed_keys(log))
    for content_id, data in content.scan(log.database):
        if not (data and finder.may_be_in(data)):
            continue
        for number, (_, text) in enumerate(iter_strings(codec.loads(data))):
            for start, end, key in finder.find(text):
                if (found := text[start:end]) not in known and is_distinctive(found):
                    known.add(found)
                    yield KeyPlace(content_id, number, start, end, rules.get(key, "key"))


def read_placed_keys(log: Log) -> dict[str, str]:
    """Return the keys at the places on record, each with the name of its kind."""

    @lru_cache(maxsize=1)
    def list_strings(content_id: int) -> list[str]:
        [data] = log.contents([content_id])
        return [text for _, text in iter_strings(content.decode_body(data, object))] if data else []

    keys: dict[str, str] = {}
    for place in (place for erasure in log.list_erasures() for place in erasure.keys):
        with suppress(DamagedStore, IndexError, ValueError):  # deleted or damaged since
            text = list_strings(place.content)[place.string][place.start : place.end]
            keys |= dict.fromkeys(filter(is_distinctive, FILLED.split(text)), place.rule)
    return keys
