"""What a loss cost: the repeats that followed each reduction, as the audit lists them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from evs.projections.audit.facts import SessionFacts
from evs.projections.audit.report import Repeat, Rework
from evs.projections.repeated_steps import iter_repeated_steps
from evs.projections.state import Reduction, State


def measure_rework(
    state: State, sources: SessionFacts, removed_by: dict[int, Reduction]
) -> dict[int, Rework]:
    """The repeats that followed each reduction. `removed_by` says what took each message out."""
    repeats: dict[int, list[Repeat]] = defaultdict(list)
    for each in iter_repeated_steps(state, sources.steps, sources.path, removed_by):
        repeats[each.cause].append(Repeat(*each.subject, 1, each.tokens, each.seq))
    return {seq: sum_rework(found) for seq, found in repeats.items()}


def sum_rework(repeats: Iterable[Repeat]) -> Rework:
    """Repeats of the same thing joined, the costliest first."""
    groups: dict[tuple[Literal["read", "command"], str], list[Repeat]] = defaultdict(list)
    for repeat in repeats:
        groups[repeat.kind, repeat.text].append(repeat)
    joined = [
        Repeat(*subject, sum(r.calls for r in same), sum(r.tokens for r in same), same[0].seq)
        for subject, same in groups.items()
    ]
    joined.sort(key=lambda repeat: -repeat.tokens)
    return Rework(sum(r.calls for r in joined), sum(r.tokens for r in joined), tuple(joined))
