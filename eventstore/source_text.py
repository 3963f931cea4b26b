"""A source file's bytes as UTF-8, however it was compressed or encoded.

Import and erasure both read files through this, so that erasure finds whatever was imported.
"""

import codecs
import io
import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from evs._text import decode_text
from evs.errors import LimitExceeded, UndecodableText, UnreadableLog
from evs.eventstore.limits import FILE_MAX_BYTES, LINE_MAX_BYTES, MIB

OnRecoded = Callable[[int, bool], None]
"""Called with the number of a line that is not valid Unicode, and whether characters were lost."""

GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
# A larger archive is measured before it is held, so that a bomb costs little memory.
_HELD_MAX_BYTES = 128 * MIB
# A longer pipe waits for its end in a private file without a name.
_SPOOL_FROM_BYTES = 32 * MIB

_STRAY_LINES_MAX = 100


def read_file(path: Path) -> bytes:
    """Return a log file's bytes, unless it is over the limit or is a device that may never end."""
    with path.open("rb") as file:
        return read_stream(file, path.name)


def read_stream(
    stream: BinaryIO, name: str, check_start: Callable[[bytes], object] | None = None
) -> bytes:
    """Read a log to its end. One that has none is refused early, and in little memory.

    `check_start` is shown the beginning of a long pipe, and raises if the rest is of no use.
    """
    too_large = LimitExceeded(f"{name} is over the limit of {FILE_MAX_BYTES // MIB} MiB.")
    with suppress(io.UnsupportedOperation):
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            if status.st_size > FILE_MAX_BYTES:
                raise too_large
            return stream.read()
    from tempfile import SpooledTemporaryFile

    with SpooledTemporaryFile(_SPOOL_FROM_BYTES) as held:
        open_line, measure_at = 0, MIB
        while chunk := stream.read(MIB):
            open_line = _measure_open_line(open_line, chunk)
            if held.tell() + len(chunk) > FILE_MAX_BYTES:
                raise too_large
            try:
                held.write(chunk)
            except OSError as error:
                raise LimitExceeded(
                    f"{name} does not fit in the temporary folder ({error.strerror}). "
                    "Set TMPDIR to one with more room."
                ) from None
            # A little of an archive can hold a lot, so it is measured each time that it doubles.
            if (size := held.tell()) >= measure_at:
                size, measure_at = _measure_unpacked(held), 2 * size
            if check_start and size > LINE_MAX_BYTES:
                held.seek(0)
                check_start(held.read())
                check_start = None
        held.seek(0)
        return held.read()


def _measure_unpacked(file: IO[bytes]) -> int:
    """Return the size of a file's text so far, and leave the file at its end."""
    file.seek(0)
    unpacked = sum(map(len, _unpack(file))) if is_archive(file.read(len(_ZSTD_MAGIC))) else 0
    return max(unpacked, file.seek(0, os.SEEK_END))


def limit_lines(stream: BinaryIO, max_bytes: int) -> BinaryIO:
    """Return the stream as one that raises `LimitExceeded` in a line longer than this.

    Its lines should be JSON objects, so it also raises after a long run of others.
    """
    return io.BufferedReader(_LimitedLines(stream, max_bytes))


class _LimitedLines(io.RawIOBase):
    def __init__(self, stream: BinaryIO, max_bytes: int) -> None:
        self._stream, self._max_bytes, self._open_line = stream, max_bytes, 0
        self._strays = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._stream.readline(len(buffer))
        if self._open_line + len(chunk) > self._max_bytes:
            raise LimitExceeded(f"A request is over the limit of {self._max_bytes // MIB} MiB.")
        if not self._open_line:
            self._strays = 0 if chunk.lstrip().startswith(b"{") else self._strays + 1
        if self._strays > _STRAY_LINES_MAX:
            raise LimitExceeded(
                f"The input is over the limit of {_STRAY_LINES_MAX} lines in a row that are no "
                "JSON objects. Let a client start this process."
            )
        self._open_line = 0 if chunk.endswith(b"\n") else self._open_line + len(chunk)
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _measure_open_line(before: int, chunk: bytes) -> int:
    """Return the length of the unfinished line after one more chunk, if it is within the limit."""
    end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
    length = len(chunk) - end if end >= 0 else before + len(chunk)
    if length > LINE_MAX_BYTES:
        raise line_too_long_error("a line")
    return length


def to_utf8(data: bytes, limit_bytes: int | None = None, report: OnRecoded | None = None) -> bytes:
    """Return a file's text as UTF-8, or about the first `limit_bytes` of it.

    A line that no encoding fits is left as it is, unless there is a `report` to tell of the loss.
    """
    data = decompress(data, limit_bytes)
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
            lines[index], lost = decode_text(line, "the line", warn=False).encode(), False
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


def is_archive(data: bytes) -> bool:
    return data.startswith((GZIP_MAGIC, _ZSTD_MAGIC))


def decompress(data: bytes, limit_bytes: int | None) -> bytes:
    """Unpack gzip or zstd, or about the first `limit_bytes` of it. Other data stays as it is."""
    if not is_archive(data):
        return data
    chunks: list[bytes] = []
    size = 0
    for chunk in _unpack(io.BytesIO(data)):
        size += len(chunk)
        if size <= _HELD_MAX_BYTES:
            chunks.append(chunk)
        if limit_bytes and size >= limit_bytes:
            break
    return b"".join(chunks if size <= _HELD_MAX_BYTES else _unpack(io.BytesIO(data)))


def _unpack(file: IO[bytes]) -> Iterator[bytes]:
    """Yield an archive's content from its start, as far as it is within the limits."""
    import gzip
    import zlib

    import zstandard

    file.seek(0)
    is_gzip = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    file.seek(0)
    stream: Any = (
        gzip.GzipFile(fileobj=file, mode="rb")
        if is_gzip
        else zstandard.ZstdDecompressor().stream_reader(
            file, read_across_frames=True, closefd=False
        )
    )
    size = open_line = 0
    try:
        while chunk := stream.read1(MIB):
            open_line = _measure_open_line(open_line, chunk)
            if (size := size + len(chunk)) > FILE_MAX_BYTES:
                raise LimitExceeded(f"it unpacks to over the limit of {FILE_MAX_BYTES // MIB} MiB.")
            yield chunk
    except EOFError:
        return  # an archive that is cut short, like a log that is still being written
    except (OSError, zlib.error, zstandard.ZstdError) as error:
        raise UnreadableLog(f"the archive is damaged ({error}). Copy it again.") from None


def line_too_long_error(what: str) -> LimitExceeded:
    return LimitExceeded(
        f"{what} is longer than the limit of {LINE_MAX_BYTES // MIB} MiB. Shorten or remove it."
    )
