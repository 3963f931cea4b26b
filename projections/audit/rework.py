"""What a loss cost: files read again and commands run again once their output was gone."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Literal

from evs.projections.activity import LAST_LINE
from evs.projections.audit.facts import SessionFacts, ToolStep
from evs.projections.audit.report import Repeat, Rework
from evs.projections.state import Frame, Reduction, State

_Subject = tuple[Literal["read", "command"], str]
_STEPS_REMEMBERED = 50


def measure_rework(
    state: State, sources: SessionFacts, removed_by: dict[int, Reduction]
) -> dict[int, Rework]:
    """The repeats that followed each reduction. `removed_by` says what took each message out."""
    earlier: dict[tuple[str, _Subject], deque[ToolStep]] = defaultdict(
        lambda: deque(maxlen=_STEPS_REMEMBERED)
    )
    repeats: dict[int, list[Repeat]] = defaultdict(list)
    for step in sources.steps:
        if step.result is None or (step.did.reads and step.result.added.error):
            continue
        frame, subjects = state.frames[step.frame], _list_subjects(step, sources)
        causes = []
        for subject in subjects:
            before = earlier[frame.thread, subject]
            overlapping = [other for other in before if _overlaps(other, step)]
            removals = [_find_removal(state, other, step, removed_by) for other in overlapping]
            at_hand = (o for o, gone in zip(overlapping, removals, strict=True) if not gone)
            if any(removals) and not any(_covers(other, step) for other in at_hand):
                causes.append((max(filter(None, removals)), subject))
            before.append(step)
        if causes:
            cause, (kind, text) = causes[0]
            tokens = _count_shown_tokens(step, removed_by) * len(causes) // len(subjects)
            repeats[cause].append(Repeat(kind, text, 1, tokens, step.seq))
    return {seq: sum_rework(found) for seq, found in repeats.items()}


def sum_rework(repeats: Iterable[Repeat]) -> Rework:
    """Repeats of the same thing joined, the costliest first."""
    groups: dict[_Subject, list[Repeat]] = defaultdict(list)
    for repeat in repeats:
        groups[repeat.kind, repeat.text].append(repeat)
    joined = [
        Repeat(*subject, sum(r.calls for r in same), sum(r.tokens for r in same), same[0].seq)
        for subject, same in groups.items()
    ]
    joined.sort(key=lambda repeat: -repeat.tokens)
    return Rework(sum(r.calls for r in joined), sum(r.tokens for r in joined), tuple(joined))


def find_narrowing_push(frame: Frame, below: Frame | None = None) -> int | None:
    """The nearest push, from a frame up to its ancestor `below`, that left earlier work out."""
    at: Frame | None = frame
    while at and at is not below and at.pushed and at.id != at.thread:
        if at.scope != "inherit":
            return at.pushed.seq
        at = at.parent
    return None


def _list_subjects(step: ToolStep, sources: SessionFacts) -> list[_Subject]:
    if step.did.reads:
        return [("read", sources.path(path)) for path in step.did.reads]
    return [("command", step.did.command)] if step.did.command and not step.did.edits else []


def _find_removal(
    state: State, first: ToolStep, again: ToolStep, removed_by: dict[int, Reduction]
) -> int | None:
    assert first.result is not None
    reduction = removed_by.get(first.result.seq)
    if reduction and reduction.record.seq < again.seq:
        return reduction.record.seq
    push = find_narrowing_push(state.frames[again.frame], state.frames[first.frame])
    return push if push and push > first.seq else None


def _count_shown_tokens(step: ToolStep, removed_by: dict[int, Reduction]) -> int:
    """The size of a result as it reached the model, which is after any truncation."""
    assert step.result is not None
    cut = removed_by.get(step.result.seq)
    if cut and cut.kind == "truncation":
        return step.result.tokens - (cut.before.tokens - cut.after.tokens)
    return step.result.tokens


def _get_line_range(step: ToolStep) -> tuple[int, int]:
    return step.did.lines or (1, LAST_LINE)


def _overlaps(one: ToolStep, other: ToolStep) -> bool:
    (start, end), (other_start, other_end) = _get_line_range(one), _get_line_range(other)
    return start < other_end and other_start < end


def _covers(outer: ToolStep, inner: ToolStep) -> bool:
    (start, end), (inner_start, inner_end) = _get_line_range(outer), _get_line_range(inner)
    return start <= inner_start and inner_end <= end
