"""Search hits, and the story of a term, on a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import click

from evs.cli.output import (
    bold,
    count_cells,
    dim,
    format_time,
    get_width,
    one_line,
    plural,
    sanitise,
)
from evs.cli.views.gaps import render_gaps
from evs.projections.search import SearchHit
from evs.projections.why import TermChange, TermTrace

_COLOURS = {"entered": "green", "survived": None, "left": "red"}
_HOLDERS = {
    "person": "your words",
    "model": "a reply",
    "thinking": "thinking",
    "system": "the system text",
}
_QUIET = ("mask", "truncation", "pop")


def render_search_hits(hits: list[SearchHit]) -> Iterator[str]:
    for session, found in groupby(hits, key=lambda hit: hit.session):
        yield bold(one_line(session))
        for hit in found:
            state = name_state(hit)
            source = one_line(hit.tool or hit.origin, 12)
            front = (
                f"{hit.seq:>6}  {format_time(hit.time, '%m-%d %H:%M')}  {source:<12}  {state:<10}  "
            )
            yield dim(front) + _highlight(hit, max(30, get_width() - count_cells(front)))


def name_state(hit: SearchHit) -> str:
    if hit.in_context:
        return "in context"
    if hit.elsewhere:
        return "main" if hit.main_thread else "subagent"
    return "later" if hit.later else "gone"


def _highlight(hit: SearchHit, room: int) -> str:
    start, end = hit.span
    match = one_line(hit.excerpt[start:end], room)
    margin = max(0, room - count_cells(match)) // 3
    before = sanitise(hit.excerpt[:start]).replace("\t", " ")
    if len(before) > margin:
        before = "…" + before[len(before) - margin + 1 :]
    after = hit.excerpt[end:]
    rest = " " * after[:1].isspace() + one_line(after, room - count_cells(before + match) - 1)
    return before + click.style(match, fg="yellow", bold=True) + rest


def render_trace(trace: TermTrace) -> Iterator[str]:
    term = f'"{one_line(trace.term, 60)}"'
    at = f" at call {trace.call}" if trace.call else ""
    if trace.gaps:
        absent = f"is absent{at}: {one_line(trace.reason)}"
        fate = f"is in the context{at}" if trace.in_context else absent
        yield bold(f"As far as the log shows, {term} {fate}.")
        yield from render_gaps(trace.gaps)
    elif trace.in_context:
        yield click.style(f"{term} is in the context{at}.", fg="green", bold=True)
    else:
        yield bold(f"{term} is not in the context{at}: {one_line(trace.reason)}.")
    turns = sorted([*trace.history, *trace.survived], key=lambda turn: turn.seq)
    if turns:
        yield ""
    for quiet, run in groupby(turns, lambda t: t.change == "survived" and t.cause in _QUIET):
        group = list(run)
        if quiet and len(group) > 2:
            causes = Counter(turn.cause for turn in group)
            listed = ", ".join(plural(number, cause) for cause, number in causes.items())
            yield _format_turn(group[-1], f"{len(group)} reductions", listed)
            continue
        for turn in group:
            yield _format_turn(turn, turn.label, _format_place(turn))
    if not trace.in_context and trace.mentions:
        yield ""
        yield dim(f"`evs search` shows the {plural(trace.mentions, 'message')} with it.")


def _format_place(turn: TermChange) -> str:
    if turn.change == "left":
        return ""
    if turn.holder == turn.seq:
        return turn.excerpt or ""
    kind = turn.holder_kind or ""
    return f"in {_HOLDERS.get(kind, 'a ' + kind.replace('_', ' '))}: {turn.excerpt or ''}"


def _format_turn(turn: TermChange, label: str, where: str) -> str:
    front = f"{turn.seq:>6}  {format_time(turn.time, '%m-%d %H:%M')}  "
    change = click.style(f"{turn.change:<8}", fg=_COLOURS[turn.change])
    label = f"  {one_line(label, 30):<14}  "
    room = max(30, get_width() - len(front) - 8 - len(label))
    return (dim(front) + change + label + one_line(where, room)).rstrip()
