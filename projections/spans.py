"""When each message entered a context and left it, and how many calls paid for it meanwhile."""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import pairwise

from msgspec import Struct

from evs.projections.history import History
from evs.projections.reductions import EDIT_KINDS
from evs.projections.state import Frame
from evs.projections.tool_steps import ToolStep
from evs.projections.view import Entry


class Span(Struct, frozen=True, gc=False):
    """A message's stay in one frame. Cutting or masking it ends one span and begins another."""

    frame: Frame
    entry: Entry
    entered: int
    left: int | None
    left_by: str | None
    calls: int
    """The frame's turns that held it."""


def iter_spans(history: History, repeated: Container[int] = ()) -> Iterator[Span]:
    """The session's spans. `repeated` calls, and those of a fork's parent, are not counted."""
    state, base = history.state, history.stream.base
    seen: dict[Frame, list[int]] = defaultdict(list)
    for seq, call in state.calls.items():
        if seq > base and call.number is not None and seq not in repeated:
            seen[call.frame].append(seq - 1 if call.event.saw is None else call.event.saw)
    for frame in state.frames.values():
        moments = sorted(seen[frame])
        for entry, entered, left in _intervals(frame):
            if left is None:
                yield Span(
                    frame, entry, entered, None, None, len(moments) - bisect_left(moments, entered)
                )
            elif left > base:
                calls = bisect_left(moments, left) - bisect_left(moments, entered)
                cause = EDIT_KINDS.get(type(state.records[left - 1].event), "pop")
                yield Span(frame, entry, entered, left, cause, calls)


def _intervals(frame: Frame) -> Iterator[tuple[Entry, int, int | None]]:
    present: dict[int, tuple[Entry, int]] = {}
    for seq, (before, view) in zip(frame.view_seqs[1:], pairwise(frame.views), strict=True):
        if view.earlier is before:
            present[view.last.seq] = view.last, seq
            continue
        left, entered = view.since(before)
        for entry in left:
            if stay := present.pop(entry.seq, None):
                yield *stay, seq
        present.update((entry.seq, (entry, seq)) for entry in entered)
    closed = frame.closed.seq if frame.closed else None
    for entry, since in present.values():
        # A subagent's last records can be logged after its pop.
        yield entry, since, closed and max(closed, since)


def find_result_paths(history: History, steps: Iterable[ToolStep]) -> dict[int, str]:
    """By the `seq` of a tool result, the first file that its call read or edited."""
    folder = history.info().folder or ""
    return {
        step.result.seq: _absolute(folder, touched[0])
        for step in steps
        if step.result and (touched := step.did.reads or step.did.edits)
    }


def _absolute(folder: str, path: str) -> str:
    is_rooted = path.startswith("~") or path[1:2] == ":"
    return path if is_rooted else posixpath.normpath(posixpath.join(folder, path))
