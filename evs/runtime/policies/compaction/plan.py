"""Plan a compaction: what stays, what is cut and what is summarised. No model, no writing."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from evs._text import shorten
from evs.eventstore.bodies import Epoch
from evs.projections.context import load_items
from evs.projections.history import History
from evs.projections.view import Entry, View
from evs.runtime.cuts import MARKED_MIN_TOKENS
from evs.runtime.policies.compaction.boundaries import find_boundaries, is_at_boundary
from evs.runtime.policies.situation import ROOM_MIN_TOKENS, UNLIMITED, Situation, check_range
from evs.runtime.system.updates import build_next_epoch, is_update

_SUMMARY_MIN_TOKENS = 100
# However large the latest step is, a compaction leaves this much of its own threshold free.
_HEADROOM = 0.1
_HEAD_SHARE = 0.2

Fate = Literal["pinned", "head", "summarised", "tail", "dropped"]
_TEXT_MAX_CHARS = 200


@dataclass(frozen=True)
class Compact:
    """Summarise the older part. Each size is the lower of its tokens and its share of the room."""

    at: float = 0.9
    keep_tokens: int = 20_000
    keep_share: float = 0.15
    summary_tokens: int = 4_000
    summary_share: float = 0.15
    restore_tokens: int = 8_000
    restore_share: float = 0.05
    at_tokens: int = UNLIMITED
    """It also compacts above these tokens of conversation, however large the room is."""
    boundary_reach: float = 1.0
    """By how much of its size the tail may grow or shrink, to begin where a piece of work does."""

    @property
    def ceiling_share(self) -> float:
        """The share of the room above which it compacts whatever the work is at."""
        return self.at

    def __post_init__(self) -> None:
        check_range(self, 0.1, 1, "at")
        check_range(self, 0, 1, "keep_share", "boundary_reach")
        check_range(self, 1, UNLIMITED, "at_tokens")
        check_range(self, 0, 0.3, "summary_share", "restore_share")
        check_range(self, 0, UNLIMITED, "keep_tokens", "summary_tokens", "restore_tokens")


@dataclass(frozen=True)
class Collapse(Compact):
    """Summarise finished work lazily, at the end of a frame, a turn or a to-do item.

    Work stays whole until the conversation passes `at` of its room, or `at_tokens`. The next such
    end then collapses it. Only above `limit`, or `limit_tokens`, is it compacted in mid-work.
    """

    at: float = 0.4
    keep_tokens: int = 4_000
    summary_tokens: int = 2_000
    restore_tokens: int = 0
    at_tokens: int = 30_000
    limit: float = 0.9
    limit_tokens: int = 65_000

    @property
    def ceiling_share(self) -> float:
        return self.limit

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0.1, 1, "limit")
        check_range(self, 1, UNLIMITED, "limit_tokens")


@dataclass(frozen=True)
class Window:
    """A plain sliding window: the oldest messages go, and nothing is said about them."""

    at: float = 0.9

    @property
    def ceiling_share(self) -> float:
        return self.at

    def __post_init__(self) -> None:
        check_range(self, 0.1, 1, "at")


@dataclass(frozen=True)
class CompactionPlan:
    """The context becomes: pins, head, summary, what is restored, tail."""

    view: View
    epoch: Epoch | None
    pins: list[Entry]
    """With any system text that came as messages in front of them."""
    head: list[Entry]
    leaving: list[Entry]
    tail: list[Entry]
    cuts: dict[int, int]
    """The messages of the head and the tail that are too large, and the tokens that each gets."""
    summary_tokens: int
    restore_tokens: int
    spare_tokens: int
    """What is still free below the threshold, once all of the above is in place."""
    tokens_before: int
    tokens_after: int
    """At most."""

    @property
    def summarised(self) -> list[Entry]:
        """What the summary speaks for: all that leaves, and the user's words that are cut."""
        cut = [
            e for e in self.head + self.tail if e.seq in self.cuts and e.added.origin == "person"
        ]
        return self.leaving + cut

    @property
    def changes_nothing(self) -> bool:
        return not self.cuts and len(self.pins + self.head + self.tail) == self.view.length


def plan_compaction(
    situation: Situation, policy: Compact | Window, state_tokens: int = 0
) -> CompactionPlan:
    """`state_tokens` is room to set aside for what hooks want back."""
    history, meter = situation.history, situation.meter
    epoch = build_next_epoch(history, situation.frame)
    fixed = meter.epoch(epoch) + sum(meter.sizes(situation.system)) + situation.pin_tokens
    room = situation.budget.prompt_tokens - fixed
    if room < ROOM_MIN_TOKENS:
        advice = "Raise the budget, or shorten the system text, the tools or the pins."
        raise situation.too_small(ROOM_MIN_TOKENS + situation.room - room, advice)
    size = {entry.seq: n for entry, n in zip(situation.entries, situation.sizes, strict=True)}
    entries = [
        entry
        for entry in situation.entries
        if not (entry.added.kind == "pin" and entry.added.ref)
        and not is_update(history.state, entry)
        and entry not in situation.system
    ]
    ceiling = max(int(room * policy.ceiling_share), ROOM_MIN_TOKENS * 3 // 4)
    keep, summary, restore = _allot_tokens(policy, room, ceiling)
    usable = ceiling if isinstance(policy, Window) else int(ceiling * (1 - _HEADROOM))
    restore += min(state_tokens, usable // 2)

    cuts_at = find_cut_points(entries)
    last_step = cuts_at[-2] if entries else 0
    head = _select_head(entries, last_step, max(int(ceiling * _HEAD_SHARE), MARKED_MIN_TOKENS))
    head_room = max(int(ceiling * _HEAD_SHARE), MARKED_MIN_TOKENS * len(head))
    if len(head) == last_step:  # nothing else competes for the room
        rest = summary + restore + sum(size[entry.seq] for entry in entries[last_step:])
        head_room = max(head_room, usable - rest)
    cuts = _share_out(head, size, head_room) or {}
    in_head = {entry.seq for entry in head}
    tail_room = usable - summary - restore - sum(cuts.get(e.seq, size[e.seq]) for e in head)

    start = _find_tail_start(entries, cuts_at, size, min(keep, tail_room), in_head)
    if isinstance(policy, Compact):
        found = _find_boundary_start(history, entries, cuts_at, size, policy, keep, tail_room)
        start = found or start
    while 0 < start < len(entries) and entries[start].added.kind == "restored":
        start += 1  # it goes with the summary before it, or it would come back twice
    tail_cuts = _share_out([e for e in entries[start:] if e.seq not in in_head], size, tail_room)
    if tail_cuts is None and not _child_waits(situation, entries[start:]):
        start = len(entries)  # the latest step cannot be made to fit, so it is summarised too
        _, summary, restore = _allot_tokens(policy, room, ceiling)
        cuts = _share_out(head, size, max(usable // 3, MARKED_MIN_TOKENS * len(head))) or {}
    cuts |= tail_cuts or {}

    older, tail = entries[:start], entries[start:]
    head = [entry for entry in older if entry.seq in in_head]
    leaving = [entry for entry in older if entry.seq not in in_head]
    words_cut = [e for e in head + tail if e.seq in cuts and e.added.origin == "person"]
    if not leaving and not words_cut:
        summary = restore = 0
    elif not cuts:  # to restore all that leaves would gain nothing
        restore = min(restore, state_tokens + sum(size[entry.seq] for entry in leaving) // 2)
    after = summary + restore + sum(cuts.get(e.seq, size[e.seq]) for e in head + tail)
    return CompactionPlan(
        situation.view, epoch, situation.system + situation.pins, head, leaving, tail, cuts,
        summary, restore, max(0, usable - after), situation.tokens, fixed + after,
    )  # fmt: skip


def find_cut_points(entries: Sequence[Entry]) -> list[int]:
    """The places, both ends among them, that part no call from its result or its reasoning."""
    last_answer: dict[int, int] = {}
    caller: dict[str, int] = {}
    for index, entry in enumerate(entries):
        caller.update(dict.fromkeys(entry.added.calls, index))
        if entry.added.answers in caller:
            last_answer[caller[entry.added.answers or ""]] = index
    cuts, open_until = [0], -1
    for index in range(1, len(entries)):
        before, added = entries[index - 1].added, entries[index].added
        open_until = max(open_until, last_answer.get(index - 1, -1))
        one_reply = added.role == "assistant" and before.kind in ("thinking", "tool_call")
        if index > open_until and added.role != "tool" and not one_reply:
            cuts.append(index)
    return [*cuts, len(entries)]


def _allot_tokens(policy: Compact | Window, room: int, ceiling: int) -> tuple[int, int, int]:
    """The tokens for the tail, the summary, and what is restored."""
    if isinstance(policy, Window):
        return ceiling, 0, 0
    summary = min(policy.summary_tokens, int(policy.summary_share * room), ceiling // 3)
    return (
        min(policy.keep_tokens, int(policy.keep_share * room)),
        max(summary, _SUMMARY_MIN_TOKENS),
        min(policy.restore_tokens, int(policy.restore_share * room), ceiling // 6),
    )


def _select_head(entries: list[Entry], before: int, tokens: int) -> list[Entry]:
    """Return the messages that define the work: the brief, the user's requests, the outline."""

    def of(*kinds: str) -> list[int]:
        return [
            i for i, e in enumerate(entries) if e.added.kind in kinds and e.added.role != "tool"
        ]

    said = [i for i in of("message") if entries[i].added.origin == "person"]
    wanted = [*of("brief")[-1:], *said[-1:], *said[:1], *of("outline")[-1:], *of("system_update")]
    places = [index for index in dict.fromkeys(wanted) if index < before]
    return [entries[index] for index in sorted(places[: tokens // MARKED_MIN_TOKENS])]


def _find_tail_start(
    entries: list[Entry], cuts: list[int], size: dict[int, int], tokens: int, free: set[int]
) -> int:
    """The earliest cut whose tail fits, but no later than the start of the latest step."""
    start = len(entries)
    for cut in reversed(cuts[:-1]):
        tokens -= sum(size[entry.seq] for entry in entries[cut:start] if entry.seq not in free)
        if tokens < 0 and start < len(entries):
            break
        start = cut
    return start


def _find_boundary_start(
    history: History,
    entries: list[Entry],
    cuts: list[int],
    size: dict[int, int],
    policy: Compact,
    keep: int,
    tail_room: int,
) -> int | None:
    """Where the tail starts if it begins with a piece of work. None if no boundary will do."""
    lazy = isinstance(policy, Collapse)
    boundaries = find_boundaries(history, entries) if lazy or policy.boundary_reach else []
    tail_tokens = [*accumulate((size[e.seq] for e in reversed(entries)), initial=0)][::-1]
    if is_at_boundary(entries, boundaries):
        boundaries[-1] = _find_last_reply(entries, cuts, size, keep, boundaries[-1])
        if lazy and tail_tokens[boundaries[-1]] <= tail_room:
            return boundaries[-1]
    first_reply = next((i for i, e in enumerate(entries) if e.added.role == "assistant"), 0)
    near = [
        place
        for place in set(boundaries).intersection(cuts[:-1])
        if first_reply < place and tail_tokens[place] <= tail_room
        if abs(tail_tokens[place] - keep) <= policy.boundary_reach * keep
    ]
    return min(near, key=lambda place: (abs(tail_tokens[place] - keep), place), default=None)


def _find_last_reply(
    entries: list[Entry], cuts: list[int], size: dict[int, int], keep: int, boundary: int
) -> int:
    """The reply that ended a piece stays, since the next message answers it. A long one goes."""
    last = max((i for i in range(boundary) if entries[i].added.role == "assistant"), default=None)
    if last is None:
        return cuts[-2]
    start = max(cut for cut in cuts if cut <= last)
    too_long = sum(size[entry.seq] for entry in entries[start : last + 1]) > keep
    return last + 1 if too_long and last + 1 in cuts[:-1] else start


def _share_out(entries: list[Entry], size: dict[int, int], tokens: int) -> dict[int, int] | None:
    """Cut the largest to one size so that all fit, or None. Replies may be signed, and stay."""
    tokens -= sum(size[entry.seq] for entry in entries if entry.added.role == "assistant")
    rising = sorted((size[e.seq], e.seq) for e in entries if e.added.role != "assistant")
    for done, (needs, _) in enumerate(rising):
        each = tokens // (len(rising) - done)
        if needs > each:
            return {seq: each for _, seq in rising[done:]} if each >= MARKED_MIN_TOKENS else None
        tokens -= needs
    return {} if tokens >= 0 else None


def _child_waits(situation: Situation, step: list[Entry]) -> bool:
    """Whether an open frame's summary will answer one of these calls, which must then stay."""
    calls = {call for entry in step for call in entry.added.calls}
    return any(c.status == "active" and c.call in calls for c in situation.frame.children)


class PlanRow(Struct, frozen=True):
    seq: int
    fate: Fate
    kind: str
    origin: str
    tokens: int
    cut_to: int | None
    text: str
    """Its beginning."""


class PlanPreview(Struct, frozen=True):
    session: str
    frame: str
    changes: bool
    tokens_before: int
    tokens_after: int
    """At most. All sizes are estimates."""
    summary_tokens: int
    restore_tokens: int
    messages: list[PlanRow]
    rules: tuple[str, ...] = ()
    """Always empty, since a compaction picks no rules. Scripts may read the field."""


def preview_plan(history: History, frame: str, plan: CompactionPlan) -> PlanPreview:
    parts: dict[Fate, list[int]] = {
        "pinned": [entry.seq for entry in plan.pins],
        "head": [entry.seq for entry in plan.head],
        "summarised": [entry.seq for entry in plan.leaving],
        "tail": [entry.seq for entry in plan.tail],
    }
    fates = {seq: fate for fate, seqs in parts.items() for seq in seqs}
    rows = [
        PlanRow(
            item.seq, fates.get(item.seq, "dropped"), item.kind, item.origin, item.tokens,
            plan.cuts.get(item.seq), shorten(item.text, _TEXT_MAX_CHARS),
        )
        for item in load_items(history, plan.view.entries())
    ]  # fmt: skip
    changes = not plan.changes_nothing
    return PlanPreview(
        history.session,
        frame,
        changes,
        plan.tokens_before,
        plan.tokens_after if changes else plan.tokens_before,
        plan.summary_tokens,
        plan.restore_tokens,
        rows,
    )
