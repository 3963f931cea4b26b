"""Masking the detected secrets in a report, those too that a quotation has cut in two."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import eq
from typing import Any

from evs._secrets import Secret, find_secrets, mask_all

# A shorter piece tells little, and may be an ordinary word.
PIECE_MIN_CHARS = 12


def mask_texts(value: Any, sources: Sequence[str]) -> Any:
    """Lists and objects with each text masked. `sources` are what the texts were cut from."""
    texts: dict[str, str | None] = {}
    _map_texts(value, texts.setdefault)
    changed = (s for s, after in zip(sources, mask_all(sources), strict=True) if s != after)
    secrets = {secret.text: secret for source in changed for secret in find_secrets(source)}
    for original, text in zip(list(texts), mask_all(list(texts)), strict=True):
        for secret in secrets.values():
            text = text and _mask_fragments(text, secret)
        texts[original] = text
    return _map_texts(value, texts.get)


def _mask_fragments(text: str, secret: Secret) -> str:
    """Half a key fits no rule, so its beginning and its end are looked for by themselves."""
    for way in (1, -1):
        whole = secret.text[::way]
        anchor = whole[:PIECE_MIN_CHARS]
        if anchor[::way] in text:
            first, *others = text[::way].split(anchor)
            rests = (part[_shared_chars(part, whole[len(anchor) :]) :] for part in others)
            text = secret.mask[::way].join([first, *rests])[::way]
    return text


def _shared_chars(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _map_texts(value: Any, change: Callable[[str], str | None]) -> Any:
    if isinstance(value, dict):
        return {name: _map_texts(part, change) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(part, change) for part in value]
    return change(value) if isinstance(value, str) else value
