"""`evs fork`."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from evs.cli import options
from evs.cli.options import json_option, store_option
from evs.cli.store import open_session, open_session_workspace, print_result

if TYPE_CHECKING:
    from evs.runtime.session import Session


@click.command()
@options.session_argument
@click.option("--at", metavar="SEQ|TIME", help="The last event to keep. By default, all.")
@click.option("--call", type=int, metavar="N", help="Keep what went into this call.")
@click.option("--id", "name", metavar="ID", help="The new session's id.")
@click.option("--files", is_flag=True, help="Put the files back too, from the snapshot there.")
@click.option("--yes", "-y", is_flag=True, help="With --files: do it, after the preview.")
@json_option
@store_option
def fork(
    at: str | None,
    call: int | None,
    name: str | None,
    files: bool,
    yes: bool,
    session: str | None,
    as_json: bool,
) -> None:
    """Start a session from any point of another, even an imported one, and print its id.

    \b
    Example:
      export EVS_SESSION=$(evs fork fix-auth --call 12)
    """
    if at is not None and call is not None:
        raise click.UsageError("Give --at or --call, not both.")
    parent = open_session(session, None)
    if at is not None:
        seq = options.resolve_point(options.open_history(parent.id), at)
    else:
        seq = parent.head if call is None else parent.context(call=call).seq
    if files and not _restore_files(parent, seq, name, yes):
        return
    made = parent.fork(seq, id=name)
    print_result(made, as_json, made.id, parent=parent.id, at=seq, frame=made.current.id)


def _restore_files(parent: "Session", seq: int, name: str | None, yes: bool) -> bool:
    from evs.cli.views.snapshot import confirm_restore
    from evs.runtime.workspace.steps import preview_at

    if name and options.open_log().find(name):
        raise click.ClickException(f"There is a session {name} already. Choose another id.")
    workspace, history = open_session_workspace(parent), options.open_history(parent.id)
    planned = preview_at(workspace, history, history.record(seq).seq)
    # Standard output is for the fork's id.
    with redirect_stdout(sys.stderr):
        return not planned.changes or confirm_restore(workspace, planned, yes, as_json=False)
