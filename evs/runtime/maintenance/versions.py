"""Searching and redacting the versions of a rewritten file, by reading around their edits alone."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from evs.eventstore.content import ZSTD_MAGIC
from evs.eventstore.delta import Splice, apply_edits, find_edits
from evs.eventstore.imports import FileRevision
from evs.eventstore.redaction import FILLER, Redactor, unescape
from evs.eventstore.source_text import GZIP_MAGIC

# A character can take this many once it is escaped four times over.
ESCAPED_MAX_CHARS = 32
BLOCK_MIN_CHARS = 4096
# In `{"name": "API_KEY", "value": …}` a value goes by another field, so neighbours are read too.
NEIGHBOUR_FIELDS = 2

# No JSON string can hold this, so a reader can begin here.
_FIELD_START = re.compile(rb'[{,]\s*"\w+"\s*:')
_TOKEN = re.compile(
    r'"(?P<string>(?:[^"\\\n]+|\\.)*+)"(?P<key>\s*:)?|(?P<number>-?\d[\d.eE+-]*)|(?P<brace>[{}])'
    r"|[\s,\[\]]+|true|false|null|(?P<other>.)"
)


def decode_plain(data: bytes | bytearray) -> str:
    """Raises `ValueError` for an archive or another encoding, which can only be read whole."""
    if b"\0" in data:
        raise ValueError("not UTF-8 text")
    return data.decode()


def iter_changes(data: bytearray, edits: Sequence[Splice]) -> Iterator[bytes]:
    """Yield whole fields of a JSON document, around each of the edits that made it."""
    shift = begin = done = 0
    for edit in edits:
        start = edit.start + shift
        shift += len(edit.data) - (edit.end - edit.start)
        if start > done and (first := _find_field_before(data, start, done)) > done:
            if done:
                yield bytes(data[begin:done])
            begin = first
        if done <= edit.end + shift:
            done = edit.end + shift
            for _ in range(NEIGHBOUR_FIELDS + 1):
                found = _FIELD_START.search(data, done + 1)
                done = found.start() if found else len(data)
    if done:
        yield bytes(data[begin:done])


def _find_field_before(data: bytearray, at: int, floor: int) -> int:
    reach = 256
    while True:
        low = max(at - reach, floor)
        starts = [found.start() for found in _FIELD_START.finditer(data, low, at)]
        if len(starts) > NEIGHBOUR_FIELDS:
            return starts[-NEIGHBOUR_FIELDS - 1]
        if low == floor:
            return floor
        reach *= 4


def parse_fields(passage: bytes) -> list[dict[str, object]]:
    """Return the runs of fields in a passage of JSON, without their nesting.

    Raises:
        ValueError: It is not JSON in UTF-8.
    """
    runs: list[dict[str, list[str]]] = [{}]
    key = "text"
    for token in _TOKEN.finditer(decode_plain(passage)):
        if token["other"]:
            raise ValueError("not JSON")
        if token["brace"]:
            runs.append({})
        elif token["key"]:
            runs[-1].setdefault(key := unescape(token["string"]), [])
        elif value := token["string"] or token["number"]:
            runs[-1].setdefault(key, []).append(unescape(value))
    return [{name: v[0] if len(v) == 1 else v for name, v in run.items()} for run in runs]


def iter_redacted(revisions: Sequence[FileRevision]) -> Iterator[tuple[FileRevision, bytes]]:
    """Yield the redacted versions with their bytes, but none whose filler is all in the next."""
    for first in (revision for revision in revisions if revision.base is None):
        chain, data = first.list_versions(), bytearray()
        if not any(revision.redacted for revision in chain):
            continue
        for revision in chain:
            edits, base = revision.read_edits(), revision.base
            gone = (data[max(edit.start - 2, 0) : edit.end + 2] for edit in edits)
            is_packed = data.startswith((GZIP_MAGIC, ZSTD_MAGIC))
            loses = is_packed or not revision.redacted or any(FILLER.encode() in x for x in gone)
            if base and base.redacted and loses:
                yield base, bytes(data)
            apply_edits(data, edits)
        if chain[-1].redacted:
            yield chain[-1], bytes(data)


class RedactedFile:
    """A UTF-8 file and its redaction, both in blocks, which follow the file's edits.

    A block is longer than any text to erase, so it depends on its two neighbours at most.
    """

    def __init__(self, redactor: Redactor, longest_chars: int) -> None:
        self._redactor = redactor
        self._block_chars = BLOCK_MIN_CHARS + ESCAPED_MAX_CHARS * longest_chars
        self._raw: list[bytes] = []
        self._clean: list[bytes] = []

    @property
    def differs(self) -> bool:
        return self._raw != self._clean

    def edit(self, edits: Sequence[Splice]) -> list[Splice]:
        """Edit the file, and return the edits that this makes to its redaction.

        Raises:
            ValueError: The file is not UTF-8 text.
        """
        starts = list(accumulate(map(len, self._raw), initial=0))
        clean_starts = list(accumulate(map(len, self._clean), initial=0))
        made: list[Splice] = []
        for low, high, group in reversed(self._group(edits, starts)):
            data = bytearray().join(self._raw[low:high])
            apply_edits(data, _shift(group, -starts[low]))
            old = b"".join(self._clean[low:high])
            new = self._replace(low, high, decode_plain(data))
            made += reversed(_shift(find_edits(old, new), clean_starts[low]))
        return made[::-1]

    def _group(
        self, edits: Sequence[Splice], starts: list[int]
    ) -> list[tuple[int, int, list[Splice]]]:
        """Return ranges of blocks that do not overlap, each with the edits inside it."""
        groups: list[tuple[int, int, list[Splice]]] = []
        for edit in edits:
            low, inside = max(bisect_right(starts, edit.start) - 2, 0), list[Splice]()
            if groups and low <= groups[-1][1]:
                low, _, inside = groups.pop()
            inside.append(edit)
            groups.append((low, min(bisect_right(starts, edit.end) + 1, len(self._raw)), inside))
        return groups

    def _replace(self, low: int, high: int, text: str) -> bytes:
        """Put a text in the place of some blocks, and return it redacted."""
        before, after = (
            b"".join(self._raw[max(at, 0) : at + 1]).decode() for at in (low - 1, high)
        )
        whole = before + text + after
        clean = self._redactor.file(whole) if self._redactor.may_be_in(whole.encode()) else whole
        clean = clean[len(before) : len(before) + len(text)]
        count = max(len(text) // self._block_chars, 1)
        spans = list(pairwise(len(text) * n // count for n in range(count + 1)))
        raw = self._raw[low:high] = [text[start:end].encode() for start, end in spans]
        self._clean[low:high] = raw if clean == text else [clean[a:b].encode() for a, b in spans]
        return clean.encode()


def _shift(edits: Sequence[Splice], by: int) -> list[Splice]:
    return [Splice(edit.start + by, edit.end + by, edit.data) for edit in edits]
