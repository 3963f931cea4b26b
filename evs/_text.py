"""Decode bytes as text, shorten text, and parse numbers in it."""

import os
import re
import sys
from functools import lru_cache
from itertools import takewhile
from operator import eq

from evs.errors import UndecodableText

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# A quotation mark ends a word, or compact JSON would be one word.
_LONG_WORD = re.compile(r"[!#-~]{12,}")
_NUMBER = re.compile(r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})([km]?)")
_UNITS = {"": 1, "k": 1_000, "m": 1_000_000}


def restart_in_utf8() -> None:
    """Start this program again in UTF-8 mode if Python was forced to ASCII.

    Otherwise no argument or path with another character equals the same text in the store.
    """
    if sys.getfilesystemencoding() == "ascii":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def decode_text(data: bytes, name: object, *, warn: bool = True) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252.

    Without a byte order mark, UTF-16 is recognised from about five Latin characters on.

    Args:
        data: A whole file or record. Its line ends are kept.
        name: What a message calls the data, such as its path.
        warn: Log a warning for Windows-1252. That is a guess, as nearly all bytes fit it.

    Raises:
        UndecodableText: The data is in none of these encodings.
    """
    from chardet import detect

    found = detect(
        data,
        max_bytes=len(data) + 1,
        compat_names=False,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
    )
    encoding = found["encoding"] or "utf-8"  # None: it has control characters
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise UndecodableText(
            f"{name} is not UTF-8, UTF-16 or Windows-1252{_locate_bad_byte(data)}. "
            "Save it as UTF-8."
        ) from None
    if warn and encoding == "cp1252" and (where := _locate_bad_byte(data)):
        _warn_once(
            f"{name} is not valid UTF-8{where}, so it was read as Windows-1252. "
            "If that is wrong, save it as UTF-8."
        )
    return text


def _locate_bad_byte(data: bytes) -> str:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return f" (byte 0x{data[error.start]:02X} on line {line})"
    return ""


@lru_cache
def _warn_once(message: str) -> None:
    """An instruction file is read again before each request."""
    import logging

    logging.getLogger("evs").warning("%s", message)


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
