"""How much each call's prompt grew, and what made it grow."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import pairwise

from msgspec import Struct

from evs.eventstore.records import Record
from evs.projections.calls import CallRow
from evs.projections.state import epoch_tokens
from evs.projections.view import Entry

NOTABLE_MIN_TOKENS = 500
# The estimates are often a third off, so only a larger shortfall says that the log lacks something.
EXPLAINED_MIN_SHARE = 0.4


class Growth(Struct, frozen=True):
    """A prompt against that of the call before it on its thread."""

    row: CallRow
    tokens: int
    """Negative if it shrank."""
    reported: bool
    """The provider counted both prompts."""
    cause: Entry | Record | None
    """The largest message that entered, or a new system text if that added more."""
    cause_tokens: int
    """The estimated part of the growth that `cause` accounts for."""
    explained: bool
    """What entered is large enough to be the reason."""


def measure_growth(before: CallRow, row: CallRow) -> Growth:
    """Return the growth from one call to the next."""
    tokens, call = row.prompt_tokens - before.prompt_tokens, row.call
    left, entered = call.view.since(before.call.view)
    shortened = {entry.seq for entry in left}
    parts: list[tuple[int, Entry | Record]] = [
        (entry.tokens, entry) for entry in entered if entry.seq not in shortened
    ]
    if call.epoch and (more := epoch_tokens(call.epoch) - epoch_tokens(before.call.epoch)) > 0:
        parts.append((more, call.epoch))
    reported, added = row.reported and before.reported, sum(size for size, _ in parts)
    if tokens <= 0 or not added:
        return Growth(row, tokens, reported, None, 0, tokens <= 0)
    size, cause = max(parts, key=lambda part: part[0])
    size = min(size, size * tokens // added)
    return Growth(row, tokens, reported, cause, size, added >= tokens * EXPLAINED_MIN_SHARE)


def find_largest_growths(turns: Sequence[CallRow], count: int) -> list[Growth]:
    """Return the largest growths among a thread's turns, the largest first.

    A return from a frame to its parent is none: what comes back was counted when it first entered.
    """
    steps = (
        (before, row)
        for before, row in pairwise(turns)
        if row.prompt_tokens - before.prompt_tokens >= NOTABLE_MIN_TOKENS
        and row.call.frame.depth >= before.call.frame.depth
    )
    largest = nlargest(count, steps, key=lambda s: s[1].prompt_tokens - s[0].prompt_tokens)
    return [measure_growth(*step) for step in largest]
