"""`evs pin` and `evs unpin`."""

import os
from typing import TYPE_CHECKING, Any

import click

from evs.cli import options, output
from evs.cli.options import command
from evs.cli.store import new_option, open_session, read_text_argument, session_options
from evs.errors import NotFound

if TYPE_CHECKING:
    from evs.runtime.pins import Pin, ProjectStream
    from evs.runtime.session import Session


@command
@click.argument("text", required=False)
@click.option(
    "--scope",
    type=click.Choice(["frame", "session", "project"]),
    default="session",
    show_default=True,
    help="Where the pin holds. A project's pin needs no session.",
)
@new_option
@session_options
def pin(
    text: str | None, scope: Any, new: bool, session: str | None, frame: str | None, as_json: bool
) -> None:
    """Keep TEXT in the context word for word, and print the pin's id. Without it, list the pins.

    \b
    Example:
      evs pin "Never push to main." --scope project
    """
    text = read_text_argument(text)
    if text is None:
        opened = None if scope == "project" and not session else _open_if_any(session, frame)
        _list_pins(opened.pins() if opened else list(_project().pins().pins), as_json)
        return
    if scope == "project" and not session:
        made = _project().pin(text)
    else:
        target = open_session(session, frame, start=True, new=new)
        made = target.pin(text, scope)
        if (stream := options.open_log().find(target.id)) and stream.writer == "import":
            output.remark("The agent sees a pin only through evs's plugin. `evs doctor` checks it.")
    output.show_result(made, as_json, [made.id])


@command
@click.argument("name", metavar="PIN")
@session_options
def unpin(name: str, session: str | None, frame: str | None, as_json: bool) -> None:
    """Remove a pin, given by its id or its exact text. `evs pin` lists them.

    \b
    Example:
      evs unpin p1
    """
    from evs.runtime.pins import find_pin

    if opened := _open_if_any(session, frame):
        removed = opened.unpin(name)
    else:
        project = _project()
        project.unpin(removed := find_pin(project.pins().pins, name))
    line = output.one_line(f"{removed.id} removed: {removed.text}", 200)
    output.show_result(removed, as_json, [line])


def _open_if_any(name: str | None, frame: str | None) -> "Session | None":
    """A folder can have pins before it has a session."""
    try:
        return open_session(name, frame)
    except NotFound:
        if name or frame:
            raise
        return None


def _project() -> "ProjectStream":
    from evs.runtime.pins import ProjectStream

    return ProjectStream(options.open_log(), os.getcwd())


def _list_pins(pins: "list[Pin]", as_json: bool) -> None:
    if as_json:
        output.show_json(pins)
    elif pins:
        rows = [(p.id, p.frame or p.scope, p.origin, p.text) for p in pins]
        output.show(output.format_table(["pin", "scope", "by", "text"], rows))
    else:
        output.remark('No pins. Add one: evs pin "Never push to main."')
