"""`evs sessions`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.filters import limit_option, report_no_match, selection_options, warn_of_damage
from evs.cli.options import json_option, open_log, store_option

if TYPE_CHECKING:
    from evs.projections.selection import Selection

ID_MIN_CHARS = 13
ID_WHOLE_MAX_CHARS = 20


@click.command()
@selection_options
@limit_option("Only the latest N; 0 for all.")
@json_option
@store_option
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
    rows = [
        (
            short[s.id],
            output.format_time(s.ended),
            s.agent,
            output.one_line(os.path.basename((s.folder or "").rstrip("/")), 16) or "-",
            s.calls,
            output.abbreviate(s.peak_prompt_tokens or None),
            s.compactions or "-",
            s.title,
        )
        for s in listed
    ]
    headings = ("id", "last active", "agent", "project", "calls", "peak", "compacted", "title")
    output.show(output.format_table(headings, rows, right="calls,peak,compacted"))


def _short_ids(ids: Sequence[str]) -> dict[str, str]:
    """A prefix for each long id that still names it alone."""
    ordered = ["", *sorted(ids), ""]
    short = {}
    for before, name, after in zip(ordered, ordered[1:], ordered[2:], strict=False):
        common = max(_shared_chars(name, before), _shared_chars(name, after))
        keep = max(ID_MIN_CHARS, common + 1)
        short[name] = name if len(name) <= ID_WHOLE_MAX_CHARS else name[:keep]
    return short


def _shared_chars(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
