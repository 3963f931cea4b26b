"""A source file's bytes as UTF-8, however it was compressed or encoded.

Import and erasure both read files through this, so that erasure finds whatever was imported.
"""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

from evs._text import decode_text
from evs.errors import LimitExceeded, UndecodableText, UnreadableLog
from evs.eventstore.limits import FILE_MAX_BYTES, LINE_MAX_BYTES, MIB

OnRecoded = Callable[[int, bool], None]
"""Called with the number of a line that is not valid Unicode, and whether characters were lost."""

_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
# A larger archive is measured before it is held, so that a bomb costs little memory.
_HELD_MAX_BYTES = 128 * MIB


def to_utf8(data: bytes, limit_bytes: int | None = None, report: OnRecoded | None = None) -> bytes:
    """Return a file's text as UTF-8, or about the first `limit_bytes` of it.

    A line that no encoding fits is left as it is, unless there is a `report` to tell of the loss.
    """
    data = _decompress(data, limit_bytes)
    if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
        data = _narrow(data, encoding, report)
    data = data.removeprefix(codecs.BOM_UTF8)
    return recode_lines(data if b"\n" in data else data.replace(b"\r", b"\n"), report)


def recode_lines(data: bytes, report: OnRecoded | None = None) -> bytes:
    """Convert the lines that are not UTF-8, each alone, so that a damaged one spoils no other."""
    if _is_utf8(data):
        return data
    lines = io.BytesIO(data).readlines()
    for index, line in enumerate(lines):
        if _is_utf8(line):
            continue
        try:
            lines[index], lost = decode_text(line, "the line").encode(), False
        except UndecodableText:
            lines[index], lost = line.decode(errors="replace").encode() if report else line, True
        if report:
            report(index + 1, lost)
    return b"".join(lines)


def _is_utf8(data: bytes) -> bool:
    """A last character that is only half written does not count against it."""
    decode = codecs.getincrementaldecoder("utf-8")().decode
    try:
        for start in range(0, len(data), 1 << 16):
            decode(data[start : start + (1 << 16)])
    except UnicodeDecodeError:
        return False
    return True


def _narrow(data: bytes, encoding: str, report: OnRecoded | None) -> bytes:
    """UTF-16 or UTF-32 as UTF-8. Unlike `decode_text`, this takes a file that is cut short."""
    decoder = codecs.getincrementaldecoder(encoding)
    try:
        return decoder().decode(data).encode()
    except UnicodeDecodeError:
        text = decoder("replace").decode(data)
        if report:
            report(text.count("\n", 0, text.index("\ufffd")) + 1, True)
        return text.encode()


def _decompress(data: bytes, limit_bytes: int | None) -> bytes:
    if not data.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)):
        return data
    chunks: list[bytes] = []
    size = open_line = 0
    for chunk in _unpack(data):
        size += len(chunk)
        open_line = len(chunk) - chunk.rfind(b"\n") if b"\n" in chunk else open_line + len(chunk)
        if open_line > LINE_MAX_BYTES:
            raise line_too_long_error("a line")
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


def line_too_long_error(what: str) -> LimitExceeded:
    return LimitExceeded(
        f"{what} is longer than the limit of {LINE_MAX_BYTES // MIB} MiB. Shorten or remove it."
    )
