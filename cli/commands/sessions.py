"""`evs sessions`, `evs status` and `evs tree`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from evs._text import count_common_chars
from evs.cli import output
from evs.cli.filters import limit_option, report_no_match, selection_options, warn_of_damage
from evs.cli.options import (
    TokenCount,
    command,
    frame_option,
    open_frame,
    open_history,
    open_log,
    resolve_point,
    session_argument,
)

if TYPE_CHECKING:
    from evs.projections.selection import Selection

TAGS_MAX_CHARS = 36
ID_MIN_CHARS = 13
ID_WHOLE_MAX_CHARS = 20


@command
@selection_options
@limit_option("Only the latest N; 0 for all.")
def sessions(selection: "Selection", limit: int | None, as_json: bool) -> None:
    """List the sessions in the store, the latest first.

    Token figures are those that the provider reported. A call that a fork repeats counts once.

    \b
    Example:
      evs sessions --project . -n 10
    """
    from evs.projections.catalog import list_sessions

    every = list_sessions(open_log(), warn_of_damage)
    listed = list(filter(selection.matches, every))[: limit or None]
    if as_json:
        output.show_json(listed)
        return
    if not listed:
        report_no_match(selection)
        return
    short = _short_ids([summary.id for summary in every])
    tagged = any(summary.tags for summary in listed)
    rows = [
        (
            short[s.id],
            output.format_time(s.ended),
            s.agent,
            output.one_line(os.path.basename((s.folder or "").rstrip("/")), 16) or "-",
            s.calls,
            output.abbreviate(s.peak_prompt_tokens or None),
            s.compactions or "-",
            *([_format_tags(s.tags)] if tagged else []),
            s.title,
        )
        for s in listed
    ]
    headings: tuple[str, ...] = (
        "id",
        "last active",
        "agent",
        "project",
        "calls",
        "peak",
        "compacted",
    )
    headings += ("tags", "title") if tagged else ("title",)
    output.show(output.format_table(headings, rows, right="calls,peak,compacted"))


def _format_tags(tags: dict[str, str]) -> str:
    pairs = " ".join(f"{key}={value}" for key, value in tags.items())
    return output.one_line(pairs, TAGS_MAX_CHARS) or "-"


def _short_ids(ids: Sequence[str]) -> dict[str, str]:
    """A prefix for each long id that still names it alone."""
    ordered = ["", *sorted(ids), ""]
    short = {}
    for before, name, after in zip(ordered, ordered[1:], ordered[2:], strict=False):
        common = max(count_common_chars(name, before), count_common_chars(name, after))
        keep = max(ID_MIN_CHARS, common + 1)
        short[name] = name if len(name) <= ID_WHOLE_MAX_CHARS else name[:keep]
    return short


@command
@session_argument
@click.option("--budget", type=TokenCount(), metavar="TOKENS", help="By default, the window.")
@frame_option
def status(session: str | None, budget: int | None, frame: str | None, as_json: bool) -> None:
    """Show the stack of frames, the live summary, and how full the context is.

    \b
    Example:
      evs status fix-auth --budget 50000
    """
    from evs.cli.views.budget import render_status
    from evs.projections.status import build_status
    from evs.providers.models import load_model_catalog

    history, within = open_frame(session, frame)
    found = build_status(history, within or history.state.current, load_model_catalog(), budget)
    return output.show_json(found) if as_json else output.show(render_status(found, bool(budget)))


@command
@session_argument
@click.option("--at", metavar="SEQ|TIME", help="The tree as it was at an event or a time.")
@frame_option
@click.option("--full", is_flag=True, help="Whole summaries, with criteria, decisions and files.")
def tree(session: str | None, at: str | None, frame: str | None, full: bool, as_json: bool) -> None:
    """Show a session's frames, with their status and summaries. Subagents are frames too.

    \b
    Example:
      evs tree
      evs tree fix-auth --full
    """
    from evs.cli.views.tree import encode_tree, render_tree
    from evs.projections.history import History
    from evs.runtime.workspace.steps import build_tree_with_files

    history = open_history(session)
    if at is not None:
        history = History(history.log, history.stream, resolve_point(history, at))
    nodes = build_tree_with_files(history, history.frame(frame) if frame else None)
    if as_json:
        click.echo(output.sanitise_json(encode_tree(nodes)))
    else:
        output.show(render_tree(nodes, full=full))
