"""The edits that turn one version of a file into the next, found in linear time.

A binary diff library would rebuild the whole file for each version. These edits apply in place,
so the last of a thousand versions is read about as quickly as one.
"""

from typing import NamedTuple

# Two versions are in step again where this many bytes agree. Fewer would match boilerplate.
ANCHOR_BYTES = 256
NEAR_BYTES = 4096
BLOCK_BYTES = 1 << 16
IN_PLACE_MAX_EDITS = 8


class Splice(NamedTuple):
    """Puts `data` in the place of the old version's bytes from `start` to `end`."""

    start: int
    end: int
    data: bytes


def find_edits(old: bytes, new: bytes) -> list[Splice]:
    """Return edits in the order of the file. They are always right, and usually small."""
    edits: list[Splice] = []
    at_old = at_new = 0
    while True:
        same = _count_equal(old, at_old, new, at_new)
        at_old, at_new = at_old + same, at_new + same
        if (at_old, at_new) == (len(old), len(new)):
            return edits
        end_old, end_new = _find_anchor(old, at_old, new, at_new)
        same = _count_equal(old[at_old:end_old][::-1], 0, new[at_new:end_new][::-1], 0)
        edits.append(Splice(at_old, end_old - same, new[at_new : end_new - same]))
        at_old, at_new = end_old, end_new


def apply_edits(data: bytearray, edits: list[Splice]) -> None:
    if len(edits) <= IN_PLACE_MAX_EDITS:
        for edit in reversed(edits):
            data[edit.start : edit.end] = edit.data
        return
    # In place, each of them could move all that follows it.
    edited, position = bytearray(), 0
    for edit in edits:
        edited += data[position : edit.start] + edit.data
        position = edit.end
    data[:position] = edited


def measure_growth(edits: list[Splice]) -> int:
    """Return how many bytes longer the edits make a file."""
    return sum(len(edit.data) - (edit.end - edit.start) for edit in edits)


def _count_equal(old: bytes, at_old: int, new: bytes, at_new: int) -> int:
    """Return how many bytes agree from these offsets on."""
    count, step = 0, BLOCK_BYTES
    while step:
        block = new[at_new + count : at_new + count + step]
        if block and old.startswith(block, at_old + count):
            count += len(block)
        else:
            step //= 2
    return count


def _find_anchor(old: bytes, at_old: int, new: bytes, at_new: int) -> tuple[int, int]:
    """Return offsets from which the versions agree again, looking twice as far each time."""
    skip = 0
    while at_new + skip + ANCHOR_BYTES <= len(new) or at_old + 2 * skip < len(old):
        start = min(at_new + skip, len(new) - ANCHOR_BYTES)
        if start < at_new:
            break
        anchor = new[start : start + ANCHOR_BYTES]
        if (found := old.find(anchor, at_old, at_old + NEAR_BYTES + 4 * skip)) >= 0:
            return found, start
        skip = 2 * skip or 16
    return len(old), len(new)
