"""A reduction in figures: when it came, how large the context was, and what it took out."""

from bisect import bisect_right
from collections import Counter

from evs.eventstore.events import ROOT, ContextCompacted
from evs.eventstore.records import Record
from evs.projections.audit.report import Fact, ReductionReport, Replaced
from evs.projections.state import Call, Reduction, State, epoch_tokens
from evs.projections.view import Entry


def next_call(state: State, reduction: Reduction) -> Call | None:
    turns = state.turns.get(reduction.frame.thread, [])
    index = bisect_right(turns, reduction.record.seq, key=lambda call: call.record.seq)
    return turns[index] if index < len(turns) else None


def epoch_after(state: State, reduction: Reduction) -> Record | None:
    """The system text that went with what was left. A compaction often starts a new one."""
    call = next_call(state, reduction)
    if call is None:
        return reduction.frame.epoch
    same = call.frame is reduction.frame
    return call.epoch if same else reduction.frame.epoch_at(call.record.seq)


def build_reduction_report(
    state: State,
    reduction: Reduction,
    number: int,
    left: list[Entry],
    summary: str | None,
    facts: list[Fact],
) -> ReductionReport:
    record, call = reduction.record, next_call(state, reduction)
    compacted = record.event if isinstance(record.event, ContextCompacted) else ContextCompacted(())
    writer = state.frames[record.frame]
    before = reduction.before.tokens + epoch_tokens(writer.epoch_at(record.seq))
    after = reduction.after.tokens + epoch_tokens(epoch_after(state, reduction))
    prompt = call.reported_tokens if call and call.frame is reduction.frame else None
    unaccounted = None
    if call and prompt:
        unaccounted = 0 if call.event.exact else max(0, prompt - call.estimated_tokens)
    return ReductionReport(
        seq=record.seq,
        kind=reduction.kind,
        number=number,
        trigger=reduction.trigger,
        time=record.time,
        frame=record.frame,
        main_thread=writer.thread == ROOT,
        call=call.number if call else None,
        tokens_before=compacted.reported_before or before,
        tokens_after=compacted.reported_after or after,
        before_reported=bool(compacted.reported_before),
        after_reported=bool(compacted.reported_after),
        next_prompt_tokens=prompt,
        unaccounted_tokens=unaccounted,
        summary=summary,
        opaque=compacted.opaque,
        replaced=_replaced(reduction, left),
        facts=facts,
    )


def _replaced(reduction: Reduction, left: list[Entry]) -> Replaced:
    if reduction.kind == "push":
        return Replaced(reduction.before.length, reduction.before.tokens)
    categories: Counter[str] = Counter()
    for entry in left:
        categories[entry.category] += entry.tokens
    seqs = [entry.seq for entry in left]
    sizes = dict(categories.most_common())
    return Replaced(
        len(left), categories.total(), sizes, min(seqs, default=None), max(seqs, default=None)
    )
