"""Redacting texts, however they are escaped.

Each character is replaced by one filler character. So a redacted text lines up with its original,
and whoever is handed the original again can tell what was erased, though the store cannot.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

FILLER = "█"
TEXT_MIN_CHARS = 4
ESCAPE_MAX_LEVELS = 4

CharRange = tuple[int, int]

FILLED = re.compile(f"{FILLER}+")
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"\\(?:u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})|u({_HEX}{{4}})"
    r"|([bfnrt]|[!-/:-@\[-`{-~]))"
)
_CONTROLS = dict(zip("bfnrt", "\b\f\n\r\t", strict=True))
# These fields are words from fixed lists, or repeat an id that the event itself holds.
_STRUCTURE = frozenset({"role", "provider", "id", "call_id"})


class Redactor:
    def __init__(self, texts: Iterable[str]) -> None:
        unix = {spelling for text in texts for spelling in (text, text.replace("\r\n", "\n"))}
        self._texts = unix | {text.replace("\n", "\r\n") for text in unix}
        # No encoder escapes letters and digits, so a run of them shows in every spelling.
        self._anchors = {max(re.findall("[A-Za-z0-9]*", text), key=len) for text in self._texts}
        self._anchor_bytes = [anchor.encode() for anchor in self._anchors]

    def may_be_in(self, data: bytes) -> bool:
        """Return False if UTF-8 bytes certainly hold none of the texts."""
        return any(anchor in data for anchor in self._anchor_bytes)

    def text(self, text: str) -> str:
        return _fill(text, self._spans(text))

    def file(self, text: str) -> str:
        """Redact without cutting an escape in two, so that JSON stays JSON."""
        spans = [
            (start - _is_escaped(text, start), min(end + _is_escaped(text, end), len(text)))
            for start, end in self._spans(text)
        ]
        return _fill(text, spans)

    def value(self, value: Any) -> Any:
        """Return a body, or a part of one, with every string in it redacted."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Struct):
            names = set(value.__struct_fields__) - _STRUCTURE
            return structs.replace(value, **{n: self.value(getattr(value, n)) for n in names})
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.value, value))
        if type(value) in (int, float) and FILLER in (redacted := self.text(str(value))):
            return redacted
        return value

    def _spans(self, text: str, levels: int = ESCAPE_MAX_LEVELS) -> list[CharRange]:
        spans = [(at, at + len(known)) for known in self._texts for at in _find_all(known, text)]
        if not levels or "\\" not in text:
            return spans
        for start, line in self._anchored_lines(text):
            plain = unescape(line)
            if plain != line and (inner := self._spans(plain, levels - 1)):
                spans += [(start + a, start + b) for a, b in _before_unescaping(line, inner)]
        return spans

    def _anchored_lines(self, text: str) -> Iterator[tuple[int, str]]:
        for anchor in self._anchors:
            end = -1
            while (at := text.find(anchor, end + 1)) >= 0:
                start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
                end = len(text) if end < 0 else end
                yield start, text[start:end]


def unescape(text: str) -> str:
    """Return the text with one level of backslash escapes undone."""
    return _ESCAPE.sub(_character, text)


def recover_erased(original: str, redacted: str) -> set[str] | None:
    """Return the texts under the filler, or None if `redacted` is not a redaction of `original`."""
    if len(original) != len(redacted):
        return None
    spans = [found.span() for found in FILLED.finditer(redacted)]
    if _fill(original, spans) != redacted:
        return None
    pieces = (piece for start, end in spans for piece in FILLED.split(original[start:end]))
    return {piece for piece in pieces if len(piece) >= TEXT_MIN_CHARS}


def iter_strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each key, string and number of a JSON value as text, with the key it is under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield "", name
            yield from iter_strings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from iter_strings(item, key)
    elif type(value) in (str, int, float):
        yield key, str(value)


def _character(escape: re.Match[str]) -> str:
    high, low, code, single = escape.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    return chr(int(code, 16)) if code else _CONTROLS.get(single, single)


def _before_unescaping(text: str, spans: list[CharRange]) -> list[CharRange]:
    places, shifts = [], [0]
    for escape in _ESCAPE.finditer(text):
        places.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - 1)
    return [
        (start + shifts[bisect_left(places, start)], end + shifts[bisect_left(places, end)])
        for start, end in spans
    ]


def _find_all(needle: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(needle, at + 1)) >= 0:
        yield at


def _is_escaped(text: str, index: int) -> bool:
    start = index
    while start and text[start - 1] == "\\":
        start -= 1
    return (index - start) % 2 == 1


def _fill(text: str, spans: list[CharRange]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            pieces += [text[done:start], FILLER * (end - max(start, done))]
            done = end
    return "".join([*pieces, text[done:]])
