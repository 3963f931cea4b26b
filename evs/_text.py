"""Decode bytes as text, shorten text, and parse numbers in it."""

import re
from itertools import takewhile
from operator import eq

from evs.errors import UndecodableText

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# A quotation mark ends a word, or compact JSON would be one word.
_LONG_WORD = re.compile(r"[!#-~]{12,}")
_NUMBER = re.compile(r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})([km]?)")
_UNITS = {"": 1, "k": 1_000, "m": 1_000_000}


def decode_text(data: bytes, name: object) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252.

    Without a byte order mark, UTF-16 is recognised from about five Latin characters on.

    Args:
        data: A whole file or record. Its line ends are kept.
        name: What an error calls the data, such as its path.

    Raises:
        UndecodableText: The data is in none of these encodings.
    """
    from chardet import detect

    found = detect(
        data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    try:
        return data.decode(found["encoding"] or "utf-8")  # None: it has control characters
    except UnicodeDecodeError:
        raise UndecodableText(
            f"{name} is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
        ) from None


def normalise_newlines(text: str) -> str:
    """Replace Windows and classic Mac line ends with line feeds."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def take_prefix(text: str, max_chars: int) -> str:
    """Return the start of a text, not cut inside a long ASCII word.

    Half of a key matches no secret rule, so it would escape masking.
    """
    if len(text) <= max_chars or text[max_chars].isspace():
        return text[:max_chars]
    last = _LONG_WORD.match(text[:max_chars][::-1])
    return text[: max_chars - last.end()] if last else text[:max_chars]


def shorten(text: str, max_chars: int) -> str:
    """Return the text on one line of at most `max_chars`, with an ellipsis where it was cut."""
    line = " ".join(text.split(maxsplit=max_chars + 1)[: max_chars + 1])
    return line if len(line) <= max_chars else take_prefix(line, max_chars - 1) + "…"


def count_common_chars(one: str, other: str) -> int:
    """Return the length of the prefix that two texts share."""
    return sum(takewhile(bool, map(eq, one, other)))


def parse_number(text: str) -> float | None:
    """Parse 0.5, 50000, 50_000, 50k or 1.5m. Return None if the text is no such number."""
    found = _NUMBER.fullmatch(text.strip().lower().replace("_", ""))
    if found is None:
        return None
    value = round(float(found[1]) * _UNITS[found[2]], 9)
    return int(value) if value.is_integer() else value
