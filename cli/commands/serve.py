"""`evs serve`."""

import os
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.options import (
    command,
    find_stream,
    open_log,
    semantic_option,
    session_argument,
)

if TYPE_CHECKING:
    from evs.agents.judge import JudgeModel


@command
@session_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="The port, or 0 for any.  [default: 7387 if it is free]",
)
@click.option(
    "--open/--no-open",
    "browse",
    default=None,
    help="Open a browser. By default, when run from a terminal.",
)
@click.option(
    "--follow/--no-follow",
    default=True,
    help="Import agents' logs as they grow, which is the default.",
)
@semantic_option
def serve(
    session: str | None,
    port: int | None,
    browse: bool | None,
    follow: bool,
    judge: "JudgeModel | None",
) -> None:
    """Browse sessions in a web viewer, which only this machine can reach.

    It opens on the list of sessions, or on SESSION: an id, a prefix of one, or an agent's log file.

    \b
    Example:
      evs serve
      evs serve log.jsonl --port 8000 --no-open
    """
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise click.ClickException(
            "The viewer needs Starlette and uvicorn. Install evs with its `serve` extra, "
            "or write a report with `evs audit --html FILE`."
        )
    from evs.cli.web.server import Viewer
    from evs.cli.web.session_cache import SessionCache

    first = find_stream(session).session if session else None
    viewer = Viewer(SessionCache(open_log(), follow=follow, folder=Path.cwd(), judge=judge), port)
    click.echo(viewer.url(first))
    output.remark("The viewer is running at that address. Press Ctrl+C to stop it.")
    if sys.stdout.isatty() if browse is None else browse:
        _browse(viewer.url(first))
    with suppress(KeyboardInterrupt):
        viewer.run()


def _browse(url: str) -> None:
    import webbrowser

    # With no display, Python would start a text browser in this very terminal.
    ways = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    if sys.platform != "linux" or any(map(os.environ.get, ways)):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
