"""Files read again and commands run again, once a reduction had removed their output."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct

from evs._project import make_relative
from evs.projections.activity import LAST_LINE
from evs.projections.history import History
from evs.projections.reductions import list_reductions
from evs.projections.state import Frame, Reduction, State
from evs.projections.tool_steps import ToolStep
from evs.projections.view import Entry

_Subject = tuple[Literal["read", "command"], str]
_STEPS_REMEMBERED = 50


class RepeatedStep(NamedTuple):
    cause: int
    """The reduction that had removed the earlier output."""
    seq: int
    tool: str
    subject: _Subject
    tokens: int


class ToolLosses(Struct):
    """What a reduction did to the results of each tool, in estimated tokens."""

    removed: dict[str, int] = {}
    reread: dict[str, int] = {}

    @property
    def reread_tokens(self) -> int:
        return sum(self.reread.values())


def measure_tool_losses(history: History, steps: list[ToolStep]) -> dict[int, ToolLosses]:
    """Return the losses of each reduction, by its `seq`, without the rest of an audit."""
    state, losses = history.state, defaultdict[int, ToolLosses](ToolLosses)
    if not (reductions := list_reductions(state)):
        return losses
    for reduction in reductions:
        removed = losses[reduction.record.seq].removed
        for entry in diff_entries(state, reduction)[0]:
            if entry.category == "tool_results":
                tool = entry.added.tool or "unknown"
                removed[tool] = removed.get(tool, 0) + entry.tokens
    path = partial(make_relative, folder=history.info().folder)
    for repeat in iter_repeated_steps(state, steps, path, map_removals(state)):
        reread, tool = losses[repeat.cause].reread, repeat.tool
        reread[tool] = reread.get(tool, 0) + repeat.tokens
    return losses


def map_removals(state: State) -> dict[int, Reduction]:
    """Return, by the `seq` of a message, the last reduction that took it out or cut it."""
    return {e.seq: r for r in list_reductions(state) for e in diff_entries(state, r)[0]}


def diff_entries(state: State, reduction: Reduction) -> tuple[list[Entry], list[Entry]]:
    """Return the messages that a reduction took out, and those that it put in."""
    if reduction.kind == "push":  # the whole of the parent's context, which need not be walked
        return [], reduction.after.entries()
    if reduction.kind != "pop":
        return reduction.after.since(reduction.before)
    child, parent = state.frames[reduction.record.frame], reduction.frame
    start = child.view_at(child.pushed.seq) if child.pushed else reduction.before
    own = reduction.before.since(start)[1]
    return own, reduction.after.since(parent.view_at(reduction.record.seq))[1]


def iter_repeated_steps(
    state: State,
    steps: list[ToolStep],
    path: Callable[[str], str],
    removed_by: dict[int, Reduction],
) -> Iterator[RepeatedStep]:
    """Yield the steps that fetched again what was removed. `path` gives a file one spelling."""
    earlier: dict[tuple[str, _Subject], deque[ToolStep]] = defaultdict(
        lambda: deque(maxlen=_STEPS_REMEMBERED)
    )
    for step in steps:
        if step.result is None or (step.did.reads and step.result.added.error):
            continue
        frame, subjects = state.frames[step.frame], _list_subjects(step, path)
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
            (cause, subject), tool = causes[0], step.result.added.tool or "unknown"
            tokens = _count_shown_tokens(step, removed_by) * len(causes) // len(subjects)
            yield RepeatedStep(cause, step.seq, tool, subject, tokens)


def find_narrowing_push(frame: Frame, below: Frame | None = None) -> int | None:
    """The nearest push, from a frame up to its ancestor `below`, that left earlier work out."""
    at: Frame | None = frame
    while at and at is not below and at.pushed and at.id != at.thread:
        if at.scope != "inherit":
            return at.pushed.seq
        at = at.parent
    return None


def _list_subjects(step: ToolStep, path: Callable[[str], str]) -> list[_Subject]:
    if step.did.reads:
        return [("read", path(given)) for given in step.did.reads]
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
