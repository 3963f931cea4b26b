"""`evs replay`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Literal

import click

from evs.cli import output
from evs.cli.options import (
    command,
    frame_option,
    open_frame,
    open_masked,
    resolve_point,
    session_argument,
)

if TYPE_CHECKING:
    from evs.projections.context import ContextItem
    from evs.projections.history import History
    from evs.projections.state import Call, Frame
    from evs.projections.timeline import ContextPoint

REPAIRS_SHOWN_MAX = 5

_Style = Literal["text", "json", "markdown"]


@command
@session_argument
@click.option(
    "--call", "number", type=int, metavar="N", help="What went into call N; -1 is the last."
)
@click.option("--at", metavar="SEQ|TIME", help="Just after an event, or at a time such as 14:05.")
@frame_option
@click.option("--diff", is_flag=True, help="What entered and left since the call before.")
@click.option("--from-call", type=int, metavar="N", help="Diff against this call instead.")
@click.option("--from", "from_", metavar="SEQ|TIME", help="Diff against this point instead.")
@click.option("--timeline", is_flag=True, help="Pressure call by call, with reductions marked.")
@click.option("--grep", metavar="TEXT", help="Only the items that hold this text, in any case.")
@click.option("--full", is_flag=True, help="Every item's whole text.")
@click.option("--markdown", is_flag=True, help="Print a transcript, with detected secrets masked.")
@click.option(
    "--format",
    "wire_format",
    type=click.Choice(["anthropic", "openai", "responses"]),
    help="Print that provider's request body.",
)
def replay(
    session: str | None,
    number: int | None,
    at: str | None,
    frame: str | None,
    diff: bool,
    from_call: int | None,
    from_: str | None,
    timeline: bool,
    grep: str | None,
    full: bool,
    markdown: bool,
    wire_format: str | None,
    as_json: bool,
) -> None:
    """Show what the model saw: the context now, or at any call.

    SESSION is an id, a prefix of one, or an agent's log file. Without it, evs takes the latest
    session for this folder. Calls count from 1 over the main thread, or within --frame.

    \b
    Example:
      evs replay --timeline
      evs replay log.jsonl --call 41
      evs replay --call 41 --diff
      evs replay --call 41 --diff --markdown
      evs replay --call 41 --format anthropic > request.json
    """
    from evs.projections.timeline import call_before, point_at, point_of_call

    diff = diff or from_call is not None or from_ is not None
    _check_exclusive({"--call": number is not None, "--at": at, "--timeline": timeline})
    _check_exclusive({"--from-call": from_call is not None, "--from": from_})
    _check_exclusive({"--diff": diff, "--timeline": timeline, "--format": wire_format})
    _check_exclusive({"--grep": grep, "--timeline": timeline, "--format": wire_format})
    if markdown:
        others = {"--json": as_json, "--timeline": timeline, "--format": wire_format}
        _check_exclusive({"--markdown": markdown, **others})
    style: _Style = "markdown" if markdown else "json" if as_json else "text"

    history, within = open_frame(session, frame)
    if markdown:
        history = open_masked(history)
        within = within and history.frame(within.id)
    call = None if number is None else history.call(number, within)
    seq = None if at is None else resolve_point(history, at, within)
    if timeline:
        _show_timeline(history, within, as_json)
    elif wire_format:
        _show_request(history, call, seq, within, wire_format)
    elif diff:
        after = point_of_call(call) if call else point_at(history, seq, within)
        if from_call is not None:
            before = point_of_call(history.call(from_call, within))
        elif from_ is not None:
            before = point_at(history, resolve_point(history, from_, within), within)
        else:
            before = call_before(history, after.seq, within)
        _show_diff(history, before, after, call, within, grep, full, style)
    else:
        _show_context(history, call, seq, within, grep, full, style)


def _check_exclusive(options: dict[str, object]) -> None:
    given = [name for name, value in options.items() if value]
    if len(given) > 1:
        raise click.UsageError(f"{given[0]} and {given[1]} do not go together. Leave one out.")


def _grep_items(items: "list[ContextItem]", term: str | None) -> "list[ContextItem]":
    return [item for item in items if term.lower() in item.text.lower()] if term else items


def _show_context(
    history: "History",
    call: "Call | None",
    seq: int | None,
    frame: "Frame | None",
    grep: str | None,
    full: bool,
    style: _Style,
) -> None:
    from evs.cli.views import replay as view
    from evs.projections.captures import find_capture
    from evs.projections.context import replay_context
    from evs.providers.models import load_model_catalog

    context = replay_context(history, load_model_catalog(), call, seq, frame)
    time = (call.record if call else history.record(context.seq)).time
    items = _grep_items(context.items, grep)
    capture = find_capture(history, context.seq)
    snapshot = capture.snapshot if capture else None
    if style == "json":
        shown = [item.to_json() for item in items]
        output.show_json({**context.to_json(), "snapshot": snapshot, "items": shown})
        return
    header = view.render_header(history, context, frame, time, capture)
    if style == "markdown":
        _show_transcript(header, {"Matches in the context" if grep else "Context": items}, full)
    else:
        output.show([*header, *view.render_listing(items, full=full, grep=grep)])


def _show_transcript(
    header: Iterable[str], sections: "dict[str, Sequence[ContextItem]]", full: bool
) -> None:
    from evs.cli.views.replay_markdown import ISSUE_MAX_CHARS, render_transcript

    text = render_transcript(header, sections, full=full)
    click.echo(text)
    if len(text) > ISSUE_MAX_CHARS:
        output.remark(
            f"This has {len(text):,} characters, and a GitHub issue takes {ISSUE_MAX_CHARS:,}. "
            "Attach it as a file, or narrow it with --from-call or --grep."
        )


def _show_diff(
    history: "History",
    before: "ContextPoint",
    after: "ContextPoint",
    call: "Call | None",
    frame: "Frame | None",
    grep: str | None,
    full: bool,
    style: _Style,
) -> None:
    from evs.cli.views.gaps import render_gaps
    from evs.cli.views.replay import render_diff, render_diff_header
    from evs.projections.gaps import find_open_gaps
    from evs.projections.timeline import diff_contexts

    change = diff_contexts(history, before, after, frame)
    change = replace(
        change, left=_grep_items(change.left, grep), entered=_grep_items(change.entered, grep)
    )
    gaps = find_open_gaps(history, frame, call.record.seq if call else after.seq)
    if style == "json":
        output.show_json({"session": history.session, **change.to_json(), "gaps": gaps})
    elif style == "markdown":
        header = [*render_diff_header(history, change), *render_gaps(gaps)]
        sections = {"Left the context": change.left, "Entered the context": change.entered}
        _show_transcript(header, {title: items for title, items in sections.items() if items}, full)
    else:
        output.show([*render_diff(history, change, full=full, grep=grep), *render_gaps(gaps)])


def _show_timeline(history: "History", frame: "Frame | None", as_json: bool) -> None:
    from evs.cli.views.gaps import render_gaps
    from evs.cli.views.replay import render_timeline
    from evs.projections.calls import iter_call_rows
    from evs.projections.gaps import find_gaps
    from evs.projections.timeline import build_timeline
    from evs.providers.models import load_model_catalog

    steps = build_timeline(history, frame)
    rows = {row.seq: row for row in iter_call_rows(history.state, load_model_catalog())}
    gaps = find_gaps(history)
    if not as_json:
        output.show([*render_timeline(history, steps, rows), *render_gaps(gaps)])
        return
    shown = (
        "seq",
        "time",
        "model",
        "window",
        "prompt_tokens",
        "reported",
        "categories",
        "miss_cause",
    )
    calls = [
        {"call": number, "frame": call.frame.id}
        | {name: getattr(rows[call.record.seq], name) for name in shown}
        for number, call in enumerate(history.turns(frame), 1)
    ]
    marks = [asdict(mark) for step in steps for mark in step.marks]
    output.show_json({"session": history.session, "calls": calls, "marks": marks, "gaps": gaps})


def _show_request(
    history: "History", call: "Call | None", seq: int | None, frame: "Frame | None", name: str
) -> None:
    from evs.projections.context import context_at
    from evs.projections.gaps import find_open_gaps
    from evs.projections.render import render_call, render_replay

    aside = history.state.calls.get(seq or 0)
    if aside and aside.number is None and aside.event.format and frame in (None, aside.frame):
        call = aside  # a side call has no number to ask for it by
    if call:
        request = render_call(history, call, name)
    else:
        request = render_replay(history, context_at(history, seq, frame), name)
    output.show_json(request.body)
    frame, seq = (call.frame, call.record.seq) if call else (frame, seq)
    for gap in find_open_gaps(history, frame, seq):
        output.remark(f"The model may have seen something else. {gap.text}")
    if request.repairs:
        output.remark(f"{output.plural(len(request.repairs), 'repair')} made the request valid:")
        for repair in request.repairs[:REPAIRS_SHOWN_MAX]:
            output.remark(f"- {repair}")
