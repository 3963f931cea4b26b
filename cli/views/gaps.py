"""The warning that a context is not fully known."""

import textwrap
from collections.abc import Iterator, Sequence

import click

from evs.cli.output import get_width, one_line
from evs.projections.gaps import Gap

GAPS_SHOWN_MAX = 4


def render_gaps(
    gaps: Sequence[Gap], title: str = "Not fully known: the model may have seen something else"
) -> Iterator[str]:
    if not gaps:
        return
    yield from ("", click.style(title, fg="yellow", bold=True))
    for gap in gaps[:GAPS_SHOWN_MAX]:
        line = f"{one_line(gap.text)} (event {gap.seq})"
        yield from textwrap.wrap(
            line, max(40, get_width()), initial_indent="  ! ", subsequent_indent="    "
        )
    if len(gaps) > GAPS_SHOWN_MAX:
        yield f"  … and {len(gaps) - GAPS_SHOWN_MAX} more, which --json lists"
