"""A session's status, and a compaction before and after, in the terminal."""

import re
import textwrap
from itertools import groupby

import click

from evs.cli import output
from evs.cli.output import abbreviate, bold, dim, one_line, plural
from evs.projections.calibration import fit_sizes
from evs.projections.status import SessionStatus
from evs.runtime.policies import CompactionReport
from evs.runtime.policies.compaction.plan import PlanPreview, PlanRow

NOTHING_TO_COMPACT = "Nothing to compact: the context would be no smaller."

_STACK_MAX_LEVELS = 12
_OWN_TAG = re.compile(
    r"</?evs-(?:summary|account|rules|said|notes|errors|edited|read|history|work|user|asked)>"
)


def render_status(status: SessionStatus, has_budget: bool) -> list[str]:
    about = ", ".join(filter(None, [status.agent, status.model]))
    lines = [f"{bold(one_line(status.session))}  {dim(one_line(about))}", ""]
    lines += [*_render_pressure(status, "budget" if has_budget else "window"), "", bold("Stack")]
    hidden = max(0, len(status.stack) - _STACK_MAX_LEVELS)
    lines += [dim(f"  {plural(hidden, 'frame')} above")] if hidden else []
    for depth, level in enumerate(status.stack[hidden:], 1):
        notes = [level.criteria and f"done when: {level.criteria}"]
        notes += [level.status if level.status != "active" else ""]
        text = level.title + "".join(f" ({note})" for note in notes if note)
        room = output.get_width() - 2 * depth - len(level.id) - 2
        lines.append(f"{'  ' * depth}{dim(one_line(level.id))}  {one_line(text, room)}")
    if status.pins:
        lines += ["", bold("Pins"), *_indent("\n".join(f"- {pin}" for pin in status.pins))]
    if (last := status.last_compaction) and last.fallback:
        lines += ["", _format_fallback(last.fallback, last.detail)]
    if summary := status.summary:
        origin = f"{summary.kind}, event {summary.seq}, {output.format_time(summary.time)}"
        return [*lines, "", f"{bold('Summary')}  {dim(origin)}", *_indent(summary.text)]
    return [*lines, "", dim("No summary yet.")]


def _render_pressure(status: SessionStatus, limit_name: str) -> list[str]:
    size = f"{abbreviate(status.tokens)} tokens; the window is unknown, so give --budget"
    if status.pressure is not None:
        colour = "red" if status.pressure >= 0.9 else "yellow" if status.pressure >= 0.7 else None
        bar = click.style(output.draw_bar(status.pressure), fg=colour)
        of = f"{abbreviate(status.tokens)} of a {abbreviate(status.limit)} {limit_name}"
        size = f"{bar} {status.pressure:.0%}  {of}"
    source = "estimated"
    if reported := status.reported_tokens:
        since = abbreviate(max(0, status.tokens - reported))
        source = f"{abbreviate(reported)} reported at the last call, {since} estimated since"
    lines = [f"{bold('Pressure')}  {size}", dim(f"  {source}")]
    sizes = fit_sizes(status.categories, min(status.tokens, status.estimated_tokens))
    parts = [f"{name.replace('_', ' ')} {abbreviate(n)}" for name, n in sizes.items()]
    lines += _indent(f"Logged text, estimated: {', '.join(parts)}") if parts else []
    done = [plural(number, kind) for kind, number in status.reductions.items() if kind != "push"]
    return lines + ([f"  So far: {', '.join(done)}"] if done else [])


def render_plan(plan: PlanPreview) -> list[str]:
    if not plan.changes:
        return [
            f"{NOTHING_TO_COMPACT} The context is about {abbreviate(plan.tokens_before)} tokens."
        ]
    before, after = abbreviate(plan.tokens_before), abbreviate(plan.tokens_after)
    sizes = f"{before} → at most {after} tokens (estimated)"
    runs = groupby(plan.messages, lambda row: (row.fate, row.cut_to))
    rows = [_render_run(list(run)) for _, run in runs]
    if plan.summary_tokens:
        rows.append(["added", "", "", f"≤{abbreviate(plan.summary_tokens)}", "the summary"])
        restored = "hook state, the latest calls, recent files"
        rows.append(["added", "", "", f"≤{abbreviate(plan.restore_tokens)}", restored])
    headings = ["plan", "events", "messages", "tokens", "begins with"]
    lines = [
        f"{bold('Plan')}  {sizes}",
        "",
        *output.format_table(headings, rows, "messages,tokens"),
    ]
    return [*lines, "", dim("Nothing was written.")]


def _render_run(rows: list[PlanRow]) -> list[str]:
    first, last = rows[0], rows[-1]
    verb = {"summarised": "summarise", "dropped": "drop"}.get(first.fate, f"keep ({first.fate})")
    events = str(first.seq) if first is last else f"{first.seq}-{last.seq}"
    tokens = abbreviate(sum(row.tokens for row in rows))
    if first.cut_to:
        verb, tokens = f"cut ({first.fate})", f"{tokens} → {abbreviate(first.cut_to * len(rows))}"
    return [verb, events, str(len(rows)), tokens, f"{first.origin}: {first.text}"]


def render_compaction(report: CompactionReport) -> list[str]:
    sizes = (
        f"{abbreviate(report.tokens_before)} → {abbreviate(report.tokens_after)} tokens (estimated)"
    )
    lines = [f"{bold('Compacted')}  {sizes}, event {report.seq}"]
    if report.fallback:
        lines.append(_format_fallback(report.fallback, report.detail))
    if report.summary:
        heading = f"{bold('Summary')}  {dim(one_line(report.summariser or ''))}"
        lines += ["", heading, *_indent(report.summary)]
    return lines


def _format_fallback(reason: str, detail: str) -> str:
    said = f"The last compaction fell back to the model-free summary ({reason}). {detail}"
    return click.style(one_line(said, 400), fg="yellow")


def _indent(text: str) -> list[str]:
    text = text.replace("<evs-user>", "- ").replace("<evs-asked>", "(Asked: ")
    text = text.replace("</evs-asked>", ")\n")
    lines = output.sanitise(_OWN_TAG.sub("", text)).strip().split("\n")
    width = max(40, output.get_width())
    return [
        wrapped
        for line in lines
        for wrapped in textwrap.wrap(line, width, initial_indent="  ", subsequent_indent="    ")
        or [""]
    ]
