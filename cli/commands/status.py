"""`evs status`."""

import click

from evs.cli import output
from evs.cli.options import (
    TokenCount,
    frame_option,
    json_option,
    open_frame,
    session_argument,
    store_option,
)


@click.command()
@session_argument
@click.option("--budget", type=TokenCount(), metavar="TOKENS", help="By default, the window.")
@frame_option
@json_option
@store_option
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
