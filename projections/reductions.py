"""Which events are reductions, what each is called, and how large the context was around it.

`State.reductions` holds every candidate. Whatever lists, counts or sizes them for a user does so
through this module.
"""

from bisect import bisect_right
from collections import Counter
from typing import Literal

from msgspec import Struct

from evs.eventstore import events as ev
from evs.eventstore.records import Record
from evs.projections.calibration import SCALE_MIN
from evs.projections.state import Call, Frame, Reduction, State, epoch_tokens

EditKind = Literal["compaction", "rewind", "mask", "truncation", "edit"]

Measured = Literal["prompt", "subagent", "output"]

EDIT_KINDS: dict[type[ev.Event], EditKind] = {
    ev.ContextCompacted: "compaction",
    ev.Rewound: "rewind",
    ev.MessagesMasked: "mask",
    ev.OutputTruncated: "truncation",
    ev.ContextRewritten: "edit",
}
"""The events that change a context other than at its end, the most sweeping first."""

OUTPUT_NAMES = {
    "why": {"edit": "rewrite"},
    "status": {"system": "system and tools", "tools": "system and tools"},
}
"""By command, the edit kinds and categories that its output spells differently."""


class ReductionSize(Struct, frozen=True):
    """The sizes before and after a reduction. Both are reported, or both are estimates."""

    before: int
    after: int
    reported: bool = False
    measured: Measured = "prompt"
    """The whole prompt; a subagent's context and what it handed back; or one output that the log
    holds only as it was cut."""

    scale: float = 1.0
    """What an estimate of a part of `before` is multiplied by, so that it is not larger."""

    @property
    def known_before(self) -> int | None:
        """`before`, or None if the log lacks it."""
        return self.before if self.before or self.measured == "prompt" else None


def list_reductions(state: State) -> list[Reduction]:
    """Return the reductions in order. A subagent's push is none: its parent keeps all it had."""
    if not state.reductions:
        return []
    # A thread that made calls and no turn only wrote a title or a summary.
    side_threads = {call.frame.thread for call in state.calls.values()} - state.turns.keys()
    return [
        reduction
        for reduction in state.reductions
        if state.frames[reduction.record.frame].thread not in side_threads
        and not (isinstance(event := reduction.record.event, ev.FramePushed) and event.parallel)
    ]


def number_reductions(state: State) -> list[tuple[Reduction, int]]:
    """Return each reduction with its number, which counts from 1 over those of its kind."""
    counts: Counter[str] = Counter()
    numbered = []
    for reduction in list_reductions(state):
        counts[reduction.kind] += 1
        numbered.append((reduction, counts[reduction.kind]))
    return numbered


def measure_reductions(state: State) -> dict[int, ReductionSize]:
    """Return the size of each reduction, by its `seq`.

    A compaction has reported sizes if both sides have one. Before it, that is the agent's own
    figure, or else the frame's last prompt. After it, that is the frame's next prompt, or else the
    agent's own figure, which may leave out the system text. All other sizes are estimates, scaled
    down where the provider counted less than the estimate at the call before.
    """
    reductions = list_reductions(state)
    prompts = _find_prompts_around(state, [r for r in reductions if r.kind == "compaction"])
    scales, handed_back = _find_scales(state, reductions), _count_handed_back(state, reductions)
    sizes = {}
    for reduction in reductions:
        seq, event = reduction.record.seq, reduction.record.event
        before, after = prompts.get(seq, (None, None))
        if isinstance(event, ev.ContextCompacted):
            before, after = event.reported_before or before, after or event.reported_after
        epoch_before = state.frames[reduction.record.frame].epoch_at(seq)
        logged, scale = reduction.before.tokens + epoch_tokens(epoch_before), scales[seq]
        if before and after:
            sizes[seq] = ReductionSize(before, after, True, scale=before / max(before, logged))
        elif isinstance(event, ev.OutputTruncated) and not event.whole:
            sizes[seq] = ReductionSize(0, event.tokens, measured="output")
        elif seq in handed_back:
            held = round(reduction.before.tokens * scale)
            sizes[seq] = ReductionSize(held, handed_back[seq], measured="subagent", scale=scale)
        else:
            after = reduction.after.tokens + epoch_tokens(find_epoch_after(state, reduction))
            sizes[seq] = ReductionSize(round(logged * scale), round(after * scale), scale=scale)
    return sizes


def find_next_call(state: State, reduction: Reduction) -> Call | None:
    """Return the first turn of the reduction's thread that came after it."""
    turns = state.turns.get(reduction.frame.thread, [])
    index = bisect_right(turns, reduction.record.seq, key=lambda call: call.record.seq)
    return turns[index] if index < len(turns) else None


def find_epoch_after(state: State, reduction: Reduction) -> Record | None:
    """Return the system text that went with what was left. A compaction often starts a new one."""
    call = find_next_call(state, reduction)
    if call is None:
        return reduction.frame.epoch
    same = call.frame is reduction.frame
    return call.epoch if same else reduction.frame.epoch_at(call.record.seq)


def _find_scales(state: State, reductions: list[Reduction]) -> dict[int, float]:
    """By a reduction's `seq`, how far its thread's last reported prompt fell below the estimate."""
    threads = {r.record.seq: state.frames[r.record.frame].thread for r in reductions}
    latest: dict[str, float] = {}
    scales = {}
    for seq in sorted([*threads, *state.calls]) if threads else ():
        if seq in threads:
            scales[seq] = latest.get(threads[seq], 1.0)
        elif (call := state.calls[seq]).number and (prompt := call.reported_tokens):
            ratio = prompt / max(prompt, call.estimated_tokens)
            # Below that, the server cut the prompt or counted only a part of it.
            latest[call.frame.thread] = ratio if ratio >= SCALE_MIN else 1.0
    return scales


def _count_handed_back(state: State, reductions: list[Reduction]) -> dict[int, int]:
    """By the `seq` of a subagent's pop, the tokens that its parent got from it, then or later."""
    counts = {
        r.record.seq: 0
        for r in reductions
        if r.kind == "pop" and state.frames[r.record.frame].thread != r.frame.thread
    }
    for record in state.records if counts else ():
        if type(event := record.event) is ev.MessageAdded and event.ref in counts:
            counts[event.ref or 0] += event.tokens
    return counts


def _find_prompts_around(
    state: State, compactions: list[Reduction]
) -> dict[int, tuple[int | None, int | None]]:
    """By the `seq` of a compaction, its frame's reported prompt just before it and just after."""
    frames = {compaction.record.seq: compaction.frame for compaction in compactions}
    around: dict[int, tuple[int | None, int | None]] = {}
    last: dict[Frame, int] = {}
    waiting: dict[Frame, int] = {}
    for seq in sorted([*frames, *state.calls]) if frames else ():
        if frame := frames.get(seq):
            around[seq] = last.pop(frame, None), None
            waiting[frame] = seq
        elif (call := state.calls[seq]).number and (prompt := call.reported_tokens):
            last[call.frame] = prompt
            if compacted := waiting.pop(call.frame, None):
                around[compacted] = around[compacted][0], prompt
    return around
