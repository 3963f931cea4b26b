"""Searching and redacting the versions of a rewritten file, by reading around their edits alone."""

import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise

from evs.errors import EvsError
from evs.eventstore.delta import Splice, apply_edits, find_edits
from evs.eventstore.imports import FileRevision
from evs.eventstore.redaction import FILLER, Redactor, unescape
from evs.eventstore.source_text import recode_lines, to_utf8

# A character can take this many once it is escaped four times over.
ESCAPED_MAX_CHARS = 32
BLOCK_MIN_CHARS = 4096
# In `{"name": "API_KEY", "value": …}` a value goes by another field, so neighbours are read too.
NEIGHBOUR_FIELDS = 2
FIELD_MAX_BYTES = 16_384
# At least half of this is read on each side of an edit: enough for a private key.
CONTEXT_BYTES = 8192

# No JSON string can hold this, so a reader can begin here.
_FIELD_START = re.compile(rb'[{,]\s*"\w+"\s*:')
_TOKEN = re.compile(
    r'"(?P<string>(?:[^"\\\n]+|\\.)*+)"(?P<key>\s*:)?|(?P<number>-?\d[\d.eE+-]*)|(?P<brace>[{}])'
    r"|[\s,\[\]]+|true|false|null|(?P<other>.)"
)


def as_utf8(data: bytes) -> bytes:
    """Return a file as a reader sees it, or unchanged if it cannot be read."""
    try:
        return to_utf8(data)
    except EvsError:
        return data


def is_plain(data: bytes) -> bool:
    """Return whether a file is its own text, so that any part of it can be read alone."""
    return as_utf8(data) == data.removeprefix(BOM_UTF8)


def decoded(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def iter_changed_lines(data: bytearray, edits: Sequence[Splice]) -> Iterator[str]:
    """Yield the text around the edits that made a file, in whole lines or else whole words."""
    for start, end in _merge_ranges(
        (max(start - CONTEXT_BYTES, 0), end + CONTEXT_BYTES) for start, end in _locate(edits)
    ):
        if start:
            start += _measure_fragment(data[start : start + CONTEXT_BYTES // 2])
        if end < len(data):
            end -= _measure_fragment(data[end - CONTEXT_BYTES // 2 : end][::-1])
        yield decoded(recode_lines(bytes(data[start:end])))


def _measure_fragment(data: bytearray) -> int:
    return next((at for mark in (b"\n", b" ") if (at := data.find(mark)) >= 0), 0)


def iter_changed_fields(data: bytearray, edits: Sequence[Splice]) -> Iterator[bytes]:
    """Yield whole fields of a JSON document, around the edits that made it.

    Raises:
        ValueError: No field begins near an edit.
    """
    ranges = ((_find_field_before(data, a), _find_field_after(data, b)) for a, b in _locate(edits))
    return (bytes(data[start:end]) for start, end in _merge_ranges(ranges))


def _locate(edits: Sequence[Splice]) -> Iterator[tuple[int, int]]:
    """Yield where each edit's bytes are in the file that the edits made."""
    shift = 0
    for edit in edits:
        yield edit.start + shift, edit.start + shift + len(edit.data)
        shift += len(edit.data) - (edit.end - edit.start)


def _merge_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in ranges:
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(merged.pop()[1], end)
        merged.append((start, end))
    return merged


def _find_field_before(data: bytearray, at: int) -> int:
    reach = 256
    while True:
        starts = [found.start() for found in _FIELD_START.finditer(data, max(at - reach, 0), at)]
        if len(starts) <= NEIGHBOUR_FIELDS and reach >= at:
            return 0
        if len(starts) > NEIGHBOUR_FIELDS or reach >= FIELD_MAX_BYTES:
            return min(starts[-NEIGHBOUR_FIELDS - 1 :])
        reach *= 4


def _find_field_after(data: bytearray, at: int) -> int:
    limit = at + FIELD_MAX_BYTES
    found = islice(_FIELD_START.finditer(data, at + 1, limit), NEIGHBOUR_FIELDS + 1)
    starts = [each.start() for each in found]
    return len(data) if len(starts) <= NEIGHBOUR_FIELDS and limit >= len(data) else max(starts)


def parse_fields(passage: bytes) -> list[dict[str, object]]:
    """Return the runs of fields in a passage of JSON, without their nesting.

    Raises:
        ValueError: It is not JSON in UTF-8.
    """
    runs: list[dict[str, list[str]]] = [{}]
    key = "text"
    for token in _TOKEN.finditer(passage.decode()):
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
            loses = not revision.redacted or any(FILLER.encode() in x for x in gone)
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
            ValueError: An edit brings text in another encoding.
        """
        starts = list(accumulate(map(len, self._raw), initial=0))
        clean_starts = list(accumulate(map(len, self._clean), initial=0))
        made: list[Splice] = []
        for low, high, group in reversed(self._group(edits, starts)):
            data = bytearray().join(self._raw[low:high])
            apply_edits(data, _shift(group, -starts[low]))
            old = b"".join(self._clean[low:high])
            if recode_lines(bytes(data)) != data:
                raise ValueError("not UTF-8")
            new = self._replace(low, high, decoded(data))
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
            decoded(b"".join(self._raw[max(at, 0) : at + 1])) for at in (low - 1, high)
        )
        whole = before + text + after
        clean = self._redactor.file(whole) if self._redactor.may_be_in(encoded(whole)) else whole
        clean = clean[len(before) : len(before) + len(text)]
        count = max(len(text) // self._block_chars, 1)
        spans = list(pairwise(len(text) * n // count for n in range(count + 1)))
        raw = self._raw[low:high] = [encoded(text[start:end]) for start, end in spans]
        self._clean[low:high] = raw if clean == text else [encoded(clean[a:b]) for a, b in spans]
        return encoded(clean)


def _shift(edits: Sequence[Splice], by: int) -> list[Splice]:
    return [Splice(edit.start + by, edit.end + by, edit.data) for edit in edits]
