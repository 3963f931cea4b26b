"""The three faces of `evs replay`: a context, a difference, and the timeline."""

from collections.abc import Iterator, Sequence

import click

from evs.cli import output
from evs.cli.output import abbreviate, dim, one_line
from evs.cli.views.items import COLOURS, format_heading, render_items
from evs.cli.views.sizes import format_change
from evs.projections.calls import CallRow
from evs.projections.captures import Capture
from evs.projections.context import Context, ContextItem
from evs.projections.gaps import join_gaps
from evs.projections.history import History
from evs.projections.state import Frame
from evs.projections.timeline import ContextDiff, TimelineMark, TimelineStep

GAUGE_COLUMNS = 40
UNLOGGED = "not in the log"
HIGH_PRESSURE = 0.8
OVERESTIMATE_WORTH_TELLING = 1.1

_CLOCK = "%m-%d %H:%M:%S"
_MARK_SIGNS = {"push": "↳", "resume": "↳", "pop": "↲", "rewind": "↺"}


def format_title(history: History, *parts: str | None) -> str:
    rest = " · ".join(one_line(part, 60) for part in (history.agent, *parts) if part)
    return f"{output.bold(one_line(history.session))} · {rest}"


def render_header(
    history: History, context: Context, frame: Frame | None, time: int, capture: Capture | None
) -> Iterator[str]:
    calls = len(history.turns(frame))
    if context.call:
        point = f"call {context.call} of {calls}"
    elif context.seq == history.state.head:
        point = f"now, after {output.plural(calls, 'call')}"
    else:
        point = f"after event {context.seq} of {history.state.head}"
    yield format_title(history, point, context.model, output.format_time(time) if time else None)
    if stack := history.state.frames[context.frame].stack()[1:]:
        titles = [one_line(history.goal(frame).title, 40) for frame in stack[-3:]]
        path = " › ".join(["…"] * (len(stack) > 3) + titles)
        yield f"In frame {one_line(context.frame)}: {path}"
    if capture:
        yield f"Files: snapshot {one_line(capture.snapshot)}, taken at event {capture.at}"
    yield ""
    yield from _render_pressure(context)
    yield ""
    estimates = describe_estimates(context.tokens, context.prompt_tokens)
    fidelity = "\n".join(output.wrap(f"{describe_fidelity(context)} {estimates}"))
    yield click.style(fidelity, fg="yellow") if context.gaps else dim(fidelity)


def _render_pressure(context: Context) -> Iterator[str]:
    total, parts = context.prompt_tokens, context.sizes
    sizes = {
        UNLOGGED if name == "unaccounted" else name: parts[name]
        for name in sorted(parts, key=lambda name: (name == "unaccounted", -parts[name]))
    }
    source = "reported by the provider" if context.reported_tokens else "estimated"
    if context.window:
        share = total / context.window
        size = f"{abbreviate(total)} of {abbreviate(context.window)} tokens ({share:.0%})"
        yield f"{_draw_gauge(share, GAUGE_COLUMNS)} {output.bold(size)}, {source}"
    else:
        yield f"{output.bold(f'{abbreviate(total)} tokens')}, {source}; the window is not known"
    whole = sum(sizes.values()) or 1
    for name, tokens in sizes.items():
        bar = click.style(output.draw_bar(tokens / whole).rstrip("░"), fg=COLOURS.get(name, "red"))
        yield f"  {name.replace('_', ' '):<15}{abbreviate(tokens):>6} {tokens / whole:>4.0%}  {bar}"


def _draw_gauge(share: float, columns: int) -> str:
    colour = "red" if share >= HIGH_PRESSURE else "yellow" if share >= 0.5 else "green"
    bar = output.draw_bar(share, columns)
    filled = bar.rstrip("░")
    return click.style(filled, fg=colour) + dim(bar[len(filled) :])


def describe_fidelity(context: Context) -> str:
    """How exact a replay is, in words."""
    if context.gaps:
        words = f"Not exact: the model may have seen something else. {join_gaps(context.gaps)}"
        words = one_line(words)
    elif context.check == "differed":
        words = "Not exact: the messages differ from the hashes that the agent logged."
    elif context.exact:
        words = "Exact: the log holds the whole request."
    elif context.epoch is None:
        words = "Not exact: the log lacks the system prompt and the tool definitions."
    else:
        words = "Not exact: the log lacks a part of the request."
    if context.check == "matched":
        words += " The messages match the hashes that the agent logged."
    if unaccounted := context.sizes.get("unaccounted"):
        near = "the calls around it" if context.call else "the call before"
        basis = "" if context.reported_tokens else f", going by {near}"
        words += f" About {abbreviate(unaccounted)} tokens are not accounted for{basis}."
    if context.guessed:
        words += " Its thread is a guess: the request named none."
    if context.note:
        words += f" {one_line(context.note, 300)}"
    return words


def describe_estimates(estimated: int, prompt: int) -> str:
    """Warn where the items' sizes add up to much more than the prompt that holds them."""
    if estimated <= prompt * OVERESTIMATE_WORTH_TELLING:
        return "Sizes of items are estimates."
    return (
        f"Sizes of items are estimates, and here too high: they add up to {abbreviate(estimated)}. "
        "The categories are scaled to the prompt."
    )


def render_listing(items: Sequence[ContextItem], *, full: bool, grep: str | None) -> Iterator[str]:
    yield ""
    if items:
        yield format_heading()
        yield from render_items(items, full=full, grep=grep)
    elif grep:
        yield f"Nothing here holds {one_line(grep)!r}. `evs why` tells whether it ever did."
    else:
        yield "The context is empty."


def render_diff_header(history: History, change: ContextDiff) -> Iterator[str]:
    yield format_title(history, f"from {change.before.label} to {change.after.label}")
    sizes = [
        f"{output.plural(len(items), 'item')} {verb} ({abbreviate(sum(i.tokens for i in items))})"
        for verb, items in (("left", change.left), ("entered", change.entered))
    ]
    before, after = abbreviate(change.before.tokens), abbreviate(change.after.tokens)
    yield f"{before} → {after} estimated tokens: {', '.join(sizes)}."
    yield from map(_format_mark, change.marks)
    if change.before.epoch != change.after.epoch and change.before.seq:
        yield "The system text or the tools changed."


def render_diff(
    history: History, change: ContextDiff, *, full: bool, grep: str | None
) -> Iterator[str]:
    yield from render_diff_header(history, change)
    if change.left or change.entered:
        yield from ("", format_heading(1))
    yield from render_items(change.left, full=full, grep=grep, sign=click.style("-", fg="red"))
    yield from render_items(change.entered, full=full, grep=grep, sign=click.style("+", fg="green"))


def render_timeline(
    history: History, steps: Sequence[TimelineStep], rows: dict[int, CallRow]
) -> Iterator[str]:
    calls = [step.call for step in steps if step.call]
    peak = max((rows[call.record.seq].prompt_tokens for call in calls), default=0)
    yield format_title(
        history, output.plural(len(calls), "call"), f"peak {abbreviate(peak)} tokens"
    )
    known = all(rows[call.record.seq].window for call in calls)
    scale = "the window" if known else "the window, or the peak where that is not known"
    yield dim(f"A full bar is {scale}. ~ marks an estimate.")
    yield ""
    yield dim(f"{'call':>5}  {'time':14}  {'pressure':{GAUGE_COLUMNS}} {'prompt':>12}  cached")
    number = 0
    for step in steps:
        yield from ("       " + _format_mark(mark) for mark in step.marks)
        if (call := step.call) is None:
            continue
        number += 1
        row = rows[call.record.seq]
        window, tokens = row.window, row.prompt_tokens
        missed = row.miss_cause not in (None, "first", "uncached", "unknown")
        size = ("" if call.reported_tokens else "~") + abbreviate(tokens)
        share = f"{tokens / window:.0%}" if window else ""
        cached = f"{call.usage.cache_read / tokens:.0%}" if call.usage and call.usage.prompt else ""
        yield (
            f"{number:>5}  {dim(f'{output.format_time(call.record.time, _CLOCK):14}')}  "
            f"{_draw_gauge(tokens / (window or peak or 1), GAUGE_COLUMNS)} {size:>7} {share:>4}  "
            f"{cached:>6}{dim(f'  miss: {row.miss_cause}') if missed else ''}"
        ).rstrip()


def _format_mark(mark: TimelineMark) -> str:
    text = f"{_MARK_SIGNS.get(mark.kind, '✂')} {mark.kind}: {one_line(mark.detail, 70)}"
    if mark.tokens_after is not None:
        sizes = mark.tokens_before, mark.tokens_after
        text += f", {format_change(*sizes, mark.reported, mark.measured)}"
    return click.style(text, fg="magenta") + dim(f"  (event {mark.seq})")
