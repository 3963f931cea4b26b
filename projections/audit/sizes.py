"""A reduction in figures: when it came, how large the context was, and what it took out."""

from collections import Counter

from evs.eventstore.events import ROOT, ContextCompacted
from evs.projections.audit.report import Fact, ReductionReport, Replaced
from evs.projections.calibration import count_unaccounted
from evs.projections.reductions import ReductionSize, find_next_call
from evs.projections.state import Reduction, State
from evs.projections.view import Entry


def build_reduction_report(
    state: State,
    reduction: Reduction,
    number: int,
    size: ReductionSize,
    left: list[Entry],
    summary: str | None,
    facts: list[Fact],
) -> ReductionReport:
    record, call = reduction.record, find_next_call(state, reduction)
    prompt = call.reported_tokens if call and call.frame is reduction.frame else None
    unaccounted = None
    if call and prompt:
        unaccounted = count_unaccounted(prompt, call.estimated_tokens, call.event.exact)
    return ReductionReport(
        seq=record.seq,
        kind=reduction.kind,
        number=number,
        trigger=reduction.trigger,
        time=record.time,
        frame=record.frame,
        main_thread=state.frames[record.frame].thread == ROOT,
        call=call.number if call else None,
        tokens_before=size.before,
        tokens_after=size.after,
        before_reported=size.reported,
        after_reported=size.reported,
        next_prompt_tokens=prompt,
        unaccounted_tokens=unaccounted,
        summary=summary,
        opaque=isinstance(record.event, ContextCompacted) and record.event.opaque,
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
