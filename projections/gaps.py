"""Gaps: the points after which a context may differ from what the log shows.

Whatever answers a question about a context asks here first, so that a log which evs does not
understand is never reported as all clear.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal
from weakref import WeakKeyDictionary

from msgspec import Struct, structs

from evs._text import shorten
from evs.eventstore.bodies import Remark, SourceRecord
from evs.eventstore.events import ROOT, GapFound, RecordKept, Rewound
from evs.eventstore.records import Record
from evs.projections.calibration import SCALE_MAX
from evs.projections.history import History
from evs.projections.state import Call, Frame, Reduction, State, epoch_tokens
from evs.projections.view import Entry

GapKind = Literal["unknown_record", "broken_record", "parent", "history", "change", "drop"]

# Reminders that an agent sends once and does not log make a prompt vary by less than this.
DROP_MIN_TOKENS = 2_000
DROP_MIN_SHARE = 0.1
# Another model may have another tokeniser, and another system text.
MODEL_CHANGE_MAX_SHARE = 0.35

_TYPES_NAMED_MAX = 3
_RECORDS_READ_MAX = 200
_STATED = {
    "parent": "The session continues another, whose log is missing.",
    "history": "The model had earlier messages that the log lacks.",
    "change": "The context was changed in a way that the log does not show.",
}


class Gap(Struct, frozen=True):
    """A reason why a context is not fully known. Repeats of one reason make one gap."""

    seq: int
    """The first event that shows it."""
    kind: GapKind
    frame: str | None
    """None if it could concern any frame."""
    text: str
    """What is not known, as a sentence."""
    until: int | None = None
    """The compaction after which the context is known again."""

    def reaches(self, frame: Frame, seq: int) -> bool:
        """Return whether it concerns a frame's context just after event `seq`."""
        if seq < self.seq:
            return False
        while self.frame not in (None, frame.id):
            if frame.scope != "inherit" or frame.parent is None or frame.pushed is None:
                return False
            seq = frame.pushed.seq
            frame = frame.parent
        return self.seq <= seq and (self.until is None or seq < self.until)


def find_gaps(history: History, upto: int | None = None) -> list[Gap]:
    """Return the gaps of all frames in order, from the events up to `upto`, by default all."""
    state = history.state
    upto = state.head if upto is None else upto
    marks = [record for record in state.gap_marks if record.seq <= upto]
    stated = _find_stated(history, marks, upto)
    if not any(gap.kind == "parent" for gap in stated):
        stated += _find_missing_start(history, upto)
    gaps = [*_find_unread(history, marks), *stated, *_find_drops(state, upto)]
    return sorted(gaps, key=lambda gap: gap.seq)


def find_open_gaps(
    history: History, frame: Frame | None = None, seq: int | None = None
) -> list[Gap]:
    """Return the gaps in a frame's context after event `seq`. By default: the main thread's now."""
    seq = history.state.head if seq is None else seq
    frame = frame or history.state.current_at(seq)
    return [gap for gap in find_gaps(history, seq) if gap.reaches(frame, seq)]


def map_call_gaps(state: State, gaps: list[Gap]) -> dict[int, Gap]:
    """Return, by a call's `seq`, the earliest of `find_gaps` in what went into it."""
    waiting, found = gaps[::-1], {}
    shared: list[Gap] = []
    latest: dict[Frame, dict[GapKind, Gap]] = {}
    for seq, call in state.calls.items() if gaps else ():
        while waiting and waiting[-1].seq <= seq:
            gap = waiting.pop()
            if gap.frame is None:
                shared.append(gap)
            else:
                latest.setdefault(state.frames[gap.frame], {})[gap.kind] = gap
        near = [gap for frame in call.frame.stack() for gap in latest.get(frame, {}).values()]
        if reaching := [gap for gap in (*shared, *near) if gap.reaches(call.frame, seq)]:
            found[seq] = min(reaching, key=lambda gap: gap.seq)
    return found


def join_gaps(gaps: Iterable[Gap]) -> str:
    """Return the gaps' sentences as one paragraph."""
    return " ".join(dict.fromkeys(gap.text for gap in gaps))


# Records that a reader could not read


def _find_unread(history: History, marks: list[Record]) -> Iterator[Gap]:
    kept: dict[str, list[Record]] = {}
    for record in marks:
        if isinstance(record.event, RecordKept):
            kept.setdefault(record.event.reason, []).append(record)
    for reason, records in kept.items():
        first, many = records[0], len(records) > 1
        assert isinstance(first.event, RecordKept)
        bodies = history.bodies(records[:_RECORDS_READ_MAX], SourceRecord)
        count = f"{len(records):,} records" if many else "1 record"
        place = shorten(bodies[0].file.rpartition("/")[2], 80)
        place += f", line {first.event.line}" if first.event.line else ""
        place = f"the first in {place}" if many else place
        if reason == "broken":
            text = f"evs could not read {count} of the log ({place})."
            yield Gap(first.seq, "broken_record", None, text)
            continue
        types = [shorten(name, 40) for name, _ in Counter(b.problem for b in bodies).most_common()]
        named = ", ".join(types[:_TYPES_NAMED_MAX] + ["…"] * (len(types) > _TYPES_NAMED_MAX))
        text = f"evs does not know {count} of the log ({named}; {place})."
        yield Gap(first.seq, "unknown_record", None, text)


# What a reader or a recorder knows to be missing


def _find_stated(history: History, marks: list[Record], upto: int) -> list[Gap]:
    gaps: list[Gap] = []
    latest: dict[tuple[str, str], Gap] = {}
    for record in marks:
        if not isinstance(event := record.event, GapFound):
            continue
        earlier = latest.get((record.frame, event.reason))
        if earlier and (earlier.until is None or record.seq < earlier.until):
            continue
        text = history.body(record, Remark).text if record.content else _STATED[event.reason]
        gap = Gap(record.seq, event.reason, record.frame, shorten(text, 300))
        if event.reason == "change":
            gap = structs.replace(
                gap, until=_find_end(history.state, record.frame, record.seq, upto)
            )
        gaps.append(gap)
        latest[record.frame, event.reason] = gap
    return gaps


def _find_missing_start(history: History, upto: int) -> list[Gap]:
    """Return a gap if a log opens with the summary of a conversation that the store lacks."""
    state = history.state
    first = next((r for r in state.reductions if r.frame is state.root), None)
    if first is None or first.kind != "compaction" or first.record.seq > upto:
        return []
    if history.stream.writer != "import" or first.after.since(first.before)[0]:
        return []
    parent = history.info().continues
    if parent and history.log.find(parent):
        return []
    text = "The log opens with the summary of a conversation that it does not hold."
    if parent:
        text += f" Import the log of session {shorten(parent, 80)}."
    return [Gap(first.record.seq, "parent", ROOT, text)]


# Drops in the reported prompt


def _find_drops(state: State, upto: int) -> list[Gap]:
    """Return a gap for each stretch between compactions in which a prompt fell unexplained."""
    gaps = []
    for stretch in _list_drops(state):
        if drops := [drop for drop in stretch if drop[1].record.seq <= upto]:
            before, call = drops[0]
            seq, frame = call.record.seq, call.frame
            where = f"call {call.number}" + (" of a subagent" if frame.thread != ROOT else "")
            again = f" (and {len(drops) - 1} more like it)" if len(drops) > 1 else ""
            text = (
                f"At {where} the prompt fell from {before.prompt_tokens:,} to "
                f"{call.prompt_tokens:,} tokens{again}, and nothing in the log explains it."
            )
            gaps.append(Gap(seq, "drop", frame.id, text, _find_end(state, frame.id, seq, upto)))
    return gaps


_Drops = list[list[tuple[Call, Call]]]
_known_drops: WeakKeyDictionary[State, tuple[int, _Drops]] = WeakKeyDictionary()


def _list_drops(state: State) -> _Drops:
    """Return each stretch's drops. They are kept until the state grows, since each call asks."""
    known = _known_drops.get(state)
    if known is None or known[0] != state.head:
        stretches = (list(_iter_drops(turns)) for turns in _split_turns(state))
        known = _known_drops[state] = state.head, [drops for drops in stretches if drops]
    return known[1]


def _split_turns(state: State) -> list[list[Call]]:
    """Return each frame's measured turns, split at its compactions."""
    compactions = [r for r in reversed(state.reductions) if r.kind == "compaction"]
    ended: list[list[Call]] = []
    current: dict[Frame, list[Call]] = {}
    for seq, call in state.calls.items():
        while compactions and compactions[-1].record.seq < seq:
            ended.append(current.pop(compactions.pop().frame, []))
        if call.number and call.usage and call.usage.prompt:
            current.setdefault(call.frame, []).append(call)
    return [*ended, *current.values()]


def _iter_drops(turns: list[Call]) -> Iterator[tuple[Call, Call]]:
    """Yield each turn whose prompt fell by more than the log explains, after the turn before it."""
    sizes = [call.prompt_tokens for call in turns]
    if all(before - after < DROP_MIN_TOKENS for before, after in pairwise(sizes)):
        return
    before: Call | None = None
    passing = 0  # reasoning and search results, which providers drop at the user's next message
    for call in turns:
        assert call.usage is not None
        is_sum = call.usage.summed or call.usage.searches
        if before is not None:
            left, entered = call.view.since(before.view)
            fall = before.prompt_tokens - call.usage.prompt
            unexplained = fall - _count_explained(before, call, left)
            passing += _count_reasoning(before, entered)
            asked = any(entry.added.role == "user" and not entry.added.answers for entry in entered)
            if fall > 0 and (asked or left or call.event.model != before.event.model):
                unexplained, passing = unexplained - passing, max(0, passing - fall)
            if unexplained >= max(DROP_MIN_TOKENS, DROP_MIN_SHARE * before.prompt_tokens):
                yield before, call
            if is_sum and fall < 0:
                # Its prompt is the sum of several passes on the server, and so no measure.
                passing -= fall
                continue
        before = None if is_sum else call


def _count_explained(before: Call, call: Call, left: list[Entry]) -> float:
    """Return the most by which what is logged between two turns can have made the prompt fall."""
    earlier, usage = before.usage, call.usage
    assert earlier is not None and usage is not None
    removed = sum(entry.tokens for entry in left)
    removed += max(0, epoch_tokens(before.epoch) - epoch_tokens(call.epoch))
    explained = SCALE_MAX * removed
    written = usage.cache_read - earlier.cache_read
    if written >= earlier.cache_write:
        # All that was cached is still there, and some gateways count what they write twice.
        explained += max(0, min(written, earlier.input + earlier.cache_write - written))
    if call.event.model != before.event.model:
        explained += MODEL_CHANGE_MAX_SHARE * earlier.prompt
    return explained


def _count_reasoning(call: Call, entered: list[Entry]) -> int:
    """Return the most that a reply's reasoning can add. Logs hold a digest of it, or nothing."""
    assert call.usage is not None
    logged = sum(entry.tokens for entry in entered if entry.added.kind == "thinking")
    bound = max(call.usage.output, round(SCALE_MAX * logged)) if logged else 0
    return call.usage.reasoning or bound


def _find_end(state: State, frame: str, seq: int, upto: int) -> int | None:
    """Return the compaction that left nothing which an unlogged change at `seq` can have hit.

    An agent lists the user's messages that it keeps, so those are known. A later rewind may undo
    the compaction, and then the gap stays open.
    """
    start = bisect_right(state.reductions, seq, key=lambda reduction: reduction.record.seq)
    for index in range(start, len(state.reductions)):
        reduction = state.reductions[index]
        if reduction.record.seq > upto:
            break
        compacts = reduction.kind == "compaction" and reduction.frame.id == frame
        if compacts and not _keeps_work_before(reduction, seq):
            end = reduction.record.seq
            rewinds = (r for r in state.rewinds if r.frame == frame and end < r.seq <= upto)
            undone = any(isinstance(r.event, Rewound) and 0 < r.event.to < end for r in rewinds)
            return None if undone else end
    return None


def _keeps_work_before(reduction: Reduction, seq: int) -> bool:
    return any(e.seq < seq and e.added.origin != "person" for e in reduction.after.entries())
