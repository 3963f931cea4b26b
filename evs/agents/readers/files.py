"""The JSON records of a log file, which may be pretty-printed, damaged or half written."""

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from evs.errors import LimitExceeded, UnreadableLog
from evs.eventstore import codec
from evs.eventstore.limits import LINE_MAX_BYTES, MIB, NESTING_MAX_LEVELS
from evs.eventstore.source_text import line_too_long_error, to_utf8

JsonRecord = dict[str, Any]
OnBroken = Callable[[int, bytes, str], None]
"""Told a line's number, its bytes, and what is wrong with it."""

COMPRESSED_SUFFIXES = (".gz", ".zst")

_PRETTY_START = re.compile(rb"\s*\{[ \t]*\r?\n")
LIST_START = re.compile(rb"\s*\[\s*\{")
_VALUE_START = re.compile(r"[^\s,\[\]]")


def stem(name: str) -> str:
    """A file's name without its folders and all its suffixes."""
    return name.rpartition("/")[2].partition(".")[0]


def check_json_start(data: bytes) -> None:
    """Raise `UnreadableLog` unless a file begins with a JSON object or list."""
    if not to_utf8(data[:MIB], MIB).lstrip().startswith((b"{", b"[")):
        raise UnreadableLog("it is not JSON.")


def is_pretty(text: bytes) -> bool:
    """Return whether a file's records span lines or stand in a list."""
    return bool(_PRETTY_START.match(text) or LIST_START.match(text))


def records(text: bytes, on_broken: OnBroken) -> Iterator[tuple[int, JsonRecord]]:
    """The objects of a JSON Lines text, with their line numbers.

    Only a line feed ends a line: strings may hold U+2028. A last line that is unfinished is left
    for the next import.
    """
    if is_pretty(text):
        yield from _pretty_records(text.decode("utf-8", "replace"), on_broken)
        return
    for number, line in enumerate(io.BytesIO(text), 1):
        if len(line) > LINE_MAX_BYTES:
            raise line_too_long_error(f"line {number}")
        try:
            value = _parse(line)
        except LimitExceeded as error:
            raise LimitExceeded(f"line {number}: {error}") from None
        except ValueError as error:
            if line.strip() and line.endswith(b"\n"):
                on_broken(number, line, f"not JSON ({getattr(error, 'msg', error)})")
            continue
        if type(value) is dict:
            yield number, value
        else:
            on_broken(number, line, "not a JSON object")


def _parse(text: bytes) -> Any:
    value = codec.loads(text)
    # Counting brackets is far cheaper than walking the value, and rules out most records.
    if len(text) > 2 * NESTING_MAX_LEVELS < 2 * (text.count(b"{") + text.count(b"[")):
        codec.check_nesting(value)
    return value


def _pretty_records(text: str, on_broken: OnBroken) -> Iterator[tuple[int, JsonRecord]]:
    """Objects that span several lines, or stand in one list, as `jq` and `jq -s` write them."""
    decode = json.JSONDecoder().raw_decode
    # After a broken record, reading goes on at the next that is indented like the first.
    before = text[: text.index("{")]
    listed, opening = "[" in before, "\n{"
    if listed and "\n" in before:
        opening = before[before.rindex("\n") :] + "{"
    position, counted, number = 0, 0, 1
    while found := _VALUE_START.search(text, position):
        start = found.start()
        number, counted = number + text.count("\n", counted, start), start
        try:
            value, position = decode(text, start)
        except RecursionError:
            raise codec.nesting_error() from None
        except json.JSONDecodeError as error:
            position = text.find(opening, start)
            if position < 0:
                if not (listed and text.rstrip().endswith("]")):
                    return
                position = len(text)
            on_broken(number, text[start:position].encode(), f"not JSON ({error.msg})")
            continue
        codec.check_nesting(value)
        if type(value) is dict:
            yield number, value
        else:
            on_broken(number, text[start:position].encode(), "not a JSON object")


def parse_document(text: bytes) -> Any:
    """The value of a text that is one JSON document."""
    try:
        return _parse(text)
    except json.JSONDecodeError as error:
        raise UnreadableLog(
            f"line {error.lineno} is not valid JSON ({error.msg}). "
            "If the agent is still writing the file, try again."
        ) from None
    except ValueError as error:
        raise UnreadableLog(f"it is not valid JSON ({error}).") from None
