"""`evs tree`."""

import click

from evs.cli import output
from evs.cli.options import (
    frame_option,
    json_option,
    open_history,
    resolve_point,
    session_argument,
    store_option,
)


@click.command()
@session_argument
@click.option("--at", metavar="SEQ|TIME", help="The tree as it was at an event or a time.")
@frame_option
@click.option("--full", is_flag=True, help="Whole summaries, with criteria, decisions and files.")
@json_option
@store_option
def tree(session: str | None, at: str | None, frame: str | None, full: bool, as_json: bool) -> None:
    """Show a session's frames, with their status and summaries. Subagents are frames too.

    \b
    Example:
      evs tree
      evs tree fix-auth --full
    """
    from evs.cli.views.tree import encode_tree, render_tree
    from evs.projections.captures import find_frame_snapshots
    from evs.projections.history import History
    from evs.projections.tree import build_tree

    history = open_history(session)
    if at is not None:
        history = History(history.log, history.stream, resolve_point(history, at))
    nodes = build_tree(history, history.frame(frame) if frame else None)
    if find_frame_snapshots(history):
        from evs.runtime.workspace.steps import changed_files

        changed = changed_files(history)
        for node in nodes:
            node.changed_files = changed.get(node.id)
    if as_json:
        click.echo(output.sanitise_json(encode_tree(nodes)))
    else:
        output.show(render_tree(nodes, full=full))
