"""What the chart draws, from envelopes alone but for the titles of frames."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import sub
from typing import get_args

from evs.cli.views.stats import CATEGORIES, CAUSES
from evs.cli.web.makeup import describe_growth
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal
from evs.projections.calls import CallRow
from evs.projections.growth import find_largest_growths
from evs.projections.history import History
from evs.projections.reductions import number_reductions
from evs.projections.state import Frame
from evs.projections.view import Category
from evs.providers.formats import Json

# From the bottom of the stack up: what changes least comes first.
LAYERS = ("unaccounted", *get_args(Category))
TOOLS_APART = 2
GROWTHS_MARKED = 5


def build_chart(history: History, rows: Sequence[CallRow], thread: Frame) -> Json:
    """One thread's calls as columns. Call N takes the axis from N - 0.5 to N + 0.5."""
    turns = [row for row in rows if row.number and row.call.frame.thread == thread.id]
    seqs = [row.seq for row in turns]
    return {
        "thread": thread.id,
        "prompt_tokens": [row.prompt_tokens for row in turns],
        "reported": [row.reported for row in turns],
        "window": [row.window for row in turns],
        "layers": [layer for layer in _build_layers(turns) if any(layer["tokens"])],
        "reductions": list(_list_reductions(history, thread, seqs)),
        "misses": [{"call": row.number, **miss} for row in turns if (miss := describe_miss(row))],
        "growths": [describe_growth(g) for g in find_largest_growths(turns, GROWTHS_MARKED)],
        "spans": _list_spans(history, thread, seqs),
    }


def describe_miss(row: CallRow) -> Json | None:
    """Where the cache is never used, every call would be a miss and none is worth a mark."""
    if not row.missed_tokens or row.miss_cause in (None, "uncached"):
        return None
    why = CAUSES[row.miss_cause]
    return {"cause": row.miss_cause, "why": why, "tokens": row.missed_tokens, "cost": row.miss_cost}


def _build_layers(turns: list[CallRow]) -> Iterator[Json]:
    """Tool results are most of a context, so the heaviest tools get layers of their own."""
    sizes = [row.sizes for row in turns]
    weights: Counter[str] = Counter()
    for row in turns:
        weights.update(row.tools)
    heaviest = [tool for tool, _ in weights.most_common(TOOLS_APART) if tool != "unknown"]
    for name in LAYERS:
        label, tokens = CATEGORIES[name], [size.get(name, 0) for size in sizes]
        for tool in heaviest if name == "tool_results" else ():
            own = [
                row.tools.get(tool, 0)
                * size.get(name, 0)
                // (row.categories.get("tool_results") or 1)
                for row, size in zip(turns, sizes, strict=True)
            ]
            yield {"category": name, "tool": tool, "label": f"{tool} results", "tokens": own}
            label, tokens = "other results", list(map(sub, tokens, own))
        yield {"category": name, "tool": None, "label": label, "tokens": tokens}


def _list_reductions(history: History, thread: Frame, seqs: list[int]) -> Iterator[Json]:
    frames = history.state.frames
    for reduction, number in number_reductions(history.state):
        record = reduction.record
        if reduction.kind not in ("push", "pop") and frames[record.frame].thread == thread.id:
            yield {
                "seq": record.seq,
                "kind": reduction.kind,
                "number": number,
                "trigger": reduction.trigger,
                "at": bisect_right(seqs, record.seq) + 0.5,
            }


def _list_spans(history: History, thread: Frame, seqs: list[int]) -> list[Json]:
    """Each time that a frame was open, in order of their beginnings."""
    state = history.state
    below = {frame.id: frame for frame in thread.walk() if frame is not thread and frame.opened}
    goals = history.bodies([frame.opened for frame in below.values() if frame.opened], Goal)
    titles = {name: goal.title for name, goal in zip(below, goals, strict=True)}
    end = len(seqs) + 0.5

    def span(frame: Frame, title: str, start: float) -> Json:
        parent = frame.parent.id if frame.parent and frame is not thread else None
        about = {"frame": frame.id, "parent": parent, "title": title, "status": frame.status}
        return about | {"parallel": frame.thread != thread.id, "from": start, "to": end}

    spans = [span(thread, history.goal(thread).title if thread.parent else "Main thread", 0.5)]
    running: dict[str, Json] = {}
    for record in state.records:
        kind = type(record.event)
        if kind in (ev.FramePushed, ev.FrameResumed) and record.frame in below:
            if record.frame not in running:
                frame, start = below[record.frame], bisect_right(seqs, record.seq) + 0.5
                # A subagent is drawn from the call that started it.
                start -= frame.thread != thread.id and start > 1
                running[frame.id] = span(frame, titles[frame.id], start)
                spans.append(running[frame.id])
        elif kind in (ev.FramePopped, ev.FrameInvalidated) and record.frame in running:
            running.pop(record.frame)["to"] = bisect_right(seqs, record.seq) + 0.5
    return sorted(spans, key=lambda span: span["from"])
