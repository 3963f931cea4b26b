"""Redacting the stored copies of imported files, whatever their encoding and compression."""

import gzip

from evs.errors import EvsError
from evs.eventstore import content
from evs.eventstore.redaction import Redactor
from evs.eventstore.source_text import to_utf8


def as_utf8(data: bytes) -> bytes:
    """Return a file as a reader sees it, or unchanged if it cannot be read."""
    try:
        return to_utf8(data)
    except EvsError:
        return data


def decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def redact_file(redactor: Redactor, data: bytes) -> bytes:
    """Return the file redacted. If it held a text, it is now UTF-8, compressed as it was."""
    readable = as_utf8(data)
    clean = _redact(redactor, readable)
    if clean == readable:
        return data if readable == data else _redact(redactor, data)
    if data.startswith(b"\x1f\x8b"):
        return gzip.compress(clean, mtime=0)
    return content.compress(clean) if data.startswith(content.ZSTD_MAGIC) else clean


def _redact(redactor: Redactor, data: bytes) -> bytes:
    if not redactor.may_be_in(data):
        return data
    return redactor.file(decoded(data)).encode("utf-8", "surrogateescape")
