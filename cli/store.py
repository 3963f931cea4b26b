"""What the commands that write to a session share."""

import os
import sys
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from evs.cli import options, output
from evs.cli.options import F, frame_option, session_option

if TYPE_CHECKING:
    from evs.runtime.session import Session
    from evs.runtime.workspace.workspace import Workspace


new_option = click.option(
    "--new", is_flag=True, help="Take the session's id whole, even if another id starts with it."
)


def session_options(command: F) -> F:
    return session_option(frame_option(command))


def open_session(
    name: str | None, frame: str | None, *, start: bool = False, new: bool = False
) -> "Session":
    """The session that is named. With `start`, a name that means no session begins one."""
    from evs.runtime.session import Store

    log = options.open_log()
    if not (start and name and (new or _is_whole_id(name))):
        found = options.find_stream(name).session
        if start and name and found != name:
            output.remark(f"Writing to session {found}. To start one named {name}, add --new.")
        name = found
    return Store(log).session(name, frame=frame or "root")


def _is_whole_id(name: str) -> bool:
    """A script's EVS_SESSION is never a prefix: `run1` must not write to `run10`."""
    if os.path.isfile(os.path.expanduser(name)):
        return False
    source = click.get_current_context().get_parameter_source("session")
    if source is click.core.ParameterSource.ENVIRONMENT:
        return True
    return not any(stream.session.startswith(name) for stream in options.open_log().sessions())


def open_session_workspace(session: "Session") -> "Workspace":
    from evs.runtime.workspace.workspace import Workspace

    return Workspace(options.open_history(session.id).locate_folder() or ".")


def require_stdin() -> BinaryIO:
    if sys.stdin.isatty():
        raise click.UsageError("Give the text, or pipe it in.")
    return sys.stdin.buffer


def read_text_argument(argument: str | None) -> str | None:
    from evs.cli.stdin import read_input

    return read_input(require_stdin()) if argument == "-" else argument


def print_result(session: "Session", as_json: bool, text: str, /, **fields: Any) -> None:
    if as_json:
        output.show_json({"session": session.id, **fields})
    else:
        click.echo(output.sanitise(text))
