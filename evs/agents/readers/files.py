"""Log files as people really save them: compressed, in UTF-16, pretty-printed, half written."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from evs.errors import LimitExceeded, UnreadableLog
from evs.eventstore import codec
from evs.eventstore.limits import FILE_MAX_BYTES, LINE_MAX_BYTES, MIB, NESTING_MAX_LEVELS

JsonRecord = dict[str, Any]
OnBroken = Callable[[int, bytes, str], None]
"""Told a line's number, its bytes, and what is wrong with it."""

COMPRESSED_SUFFIXES = (".gz", ".zst")

_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
# A larger archive is measured before it is held, so that a bomb costs little memory.
_HELD_MAX_BYTES = 128 * MIB
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PRETTY_START = re.compile(rb"\s*\{[ \t]*\r?\n")
LIST_START = re.compile(rb"\s*\[\s*\{")
_VALUE_START = re.compile(r"[^\s,\[\]]")


def to_utf8(data: bytes, limit_bytes: int | None = None) -> bytes:
    """A file's text as UTF-8, or about the first `limit_bytes` of it."""
    data = _decompress(data, limit_bytes)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) >= 4:
        if data[0] and data[2] and data[1] == data[3] == 0:
            encoding = "utf-16-le"
        elif data[1] and data[3] and data[0] == data[2] == 0:
            encoding = "utf-16-be"
    if encoding:
        # The incremental decoder holds back a character that is only half written.
        data = codecs.getincrementaldecoder(encoding)("replace").decode(data).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r", b"\n") if b"\n" not in data else data


def _decompress(data: bytes, limit_bytes: int | None) -> bytes:
    if not data.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)):
        return data
    chunks: list[bytes] = []
    size = open_line = 0
    for chunk in _unpack(data):
        size += len(chunk)
        open_line = len(chunk) - chunk.rfind(b"\n") if b"\n" in chunk else open_line + len(chunk)
        if open_line > LINE_MAX_BYTES:
            raise _too_long("a line")
        if size > FILE_MAX_BYTES:
            raise LimitExceeded(f"it unpacks to over the limit of {FILE_MAX_BYTES // MIB} MiB.")
        if size <= _HELD_MAX_BYTES:
            chunks.append(chunk)
        if limit_bytes and size >= limit_bytes:
            break
    return b"".join(chunks if size <= _HELD_MAX_BYTES else _unpack(data))


def _unpack(data: bytes) -> Iterator[bytes]:
    import gzip
    import zlib

    import zstandard

    stream: Any = (
        gzip.GzipFile(fileobj=io.BytesIO(data))
        if data.startswith(_GZIP_MAGIC)
        else zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
    )
    try:
        while chunk := stream.read1(MIB):
            yield chunk
    except EOFError:
        return  # an archive that is cut short, like a log that is still being written
    except (OSError, zlib.error, zstandard.ZstdError) as error:
        raise UnreadableLog(f"the archive is damaged ({error}). Copy it again.") from None


def _too_long(what: str) -> LimitExceeded:
    return LimitExceeded(
        f"{what} is longer than the limit of {LINE_MAX_BYTES // MIB} MiB. Shorten or remove it."
    )


def records(text: bytes, on_broken: OnBroken) -> Iterator[tuple[int, JsonRecord]]:
    """The objects of a JSON Lines text, with their line numbers.

    Only a line feed ends a line: strings may hold U+2028. A last line that is unfinished is left
    for the next import.
    """
    if _PRETTY_START.match(text) or LIST_START.match(text):
        yield from _pretty_records(text.decode("utf-8", "replace"), on_broken)
        return
    for number, line in enumerate(io.BytesIO(text), 1):
        if len(line) > LINE_MAX_BYTES:
            raise _too_long(f"line {number}")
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
    try:
        value = codec.loads(text)
    except UnicodeDecodeError:
        value = codec.loads(text.decode("utf-8", "replace"))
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
