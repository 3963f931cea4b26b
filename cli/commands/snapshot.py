"""`evs snapshot`."""

import os
from typing import TYPE_CHECKING

import click

import evs
from evs.cli import output
from evs.cli.options import (
    StoreGroup,
    frame_option,
    open_history,
    session_option,
)
from evs.cli.views.snapshot import (
    confirm_restore,
    render_changes,
    render_patch,
    report_skipped,
    show_preview,
)

if TYPE_CHECKING:
    from evs.runtime.workspace.snapshots import Snapshot

paths_argument = click.argument("paths", nargs=-1, type=click.Path(readable=False))
patch_option = click.option("--patch", "-p", is_flag=True, help="Show the changed lines too.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do it, after the preview.")


@click.group(cls=StoreGroup)
def snapshot() -> None:
    """Capture, compare and restore the project's files. Its own git data is never changed.

    \b
    Example:
      evs snapshot capture --label "before the refactoring"
    """


def _as_json(taken: "Snapshot") -> dict[str, object]:
    return {name: getattr(taken, name) for name in ("id", "time", "label", "automatic", "skipped")}


@snapshot.command()
@click.option("--label", "-m", default="", help="A few words for `evs snapshot list`.")
@click.option("--session", "-s", envvar="EVS_SESSION", help="Note the snapshot in this session.")
def capture(label: str, session: str | None, as_json: bool) -> None:
    """Take a snapshot, and print its id. Ignored and oversized files are recorded as skipped.

    \b
    Example:
      evs snapshot capture --json
    """
    history = open_history(session) if session else None
    taken = evs.Workspace().capture(label)
    if history:
        from evs.runtime.workspace.steps import record_capture

        record_capture(history, taken.id)
    if as_json:
        output.show_json(_as_json(taken))
        return
    click.echo(taken.id)
    report_skipped(
        {path: why for path, why in taken.skipped.items() if why != "ignored"}, "Skipped"
    )


@snapshot.command("list")
def list_(as_json: bool) -> None:
    """List the project's snapshots, the latest first.

    \b
    Example:
      evs snapshot list
    """
    taken = evs.Workspace().snapshots()[::-1]
    if as_json:
        output.show_json([_as_json(one) for one in taken])
    elif taken:
        rows = [(s.id, output.format_time(s.time, "%Y-%m-%d %H:%M:%S"), s.label) for s in taken]
        output.show(output.format_table(("id", "time", "label"), rows))
    else:
        output.remark("No snapshots yet. Run `evs snapshot capture`.")


@snapshot.command()
@click.argument("old")
@click.argument("new", required=False)
@patch_option
def diff(old: str, new: str | None, patch: bool, as_json: bool) -> None:
    """Show what changed from snapshot OLD to snapshot NEW, or to the files as they are now.

    \b
    Example:
      evs snapshot diff 3f2a --patch
    """
    found = evs.Workspace().diff(old, new, patch=patch)
    if as_json:
        output.show_json(found)
        return
    output.show([*render_changes(found.changes, {}), *render_patch(found.patch)])
    report_skipped(found.skipped, "Not compared")
    if not found.changes:
        output.remark("No file differs.")


@snapshot.command()
@click.argument("snapshot_id", metavar="ID")
@paths_argument
@patch_option
def preview(snapshot_id: str, paths: tuple[str, ...], patch: bool, as_json: bool) -> None:
    """Show what restoring a snapshot, or only these PATHS of it, would do.

    \b
    Example:
      evs snapshot preview 3f2a src/
    """
    workspace = evs.Workspace()
    show_preview(workspace, workspace.preview(snapshot_id, _absolute(paths), patch=patch), as_json)


@snapshot.command()
@click.argument("snapshot_id", metavar="ID")
@paths_argument
@yes_option
def restore(snapshot_id: str, paths: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Put the files back as a snapshot has them. It previews first, and can be undone.

    \b
    Example:
      evs snapshot restore 3f2a src/auth.py
      evs snapshot restore 3f2a src/auth.py --yes
    """
    workspace = evs.Workspace()
    confirm_restore(workspace, workspace.preview(snapshot_id, _absolute(paths)), yes, as_json)


@snapshot.command()
@session_option
@frame_option
@yes_option
def undo(session: str | None, frame: str | None, yes: bool, as_json: bool) -> None:
    """Take back the edits of a frame, by default of the last one that failed.

    \b
    Example:
      evs snapshot undo --session fix-auth --frame f12 --yes
    """
    from evs.runtime.workspace.steps import preview_undo

    history = open_history(session)
    workspace = evs.Workspace(history.locate_folder() or ".")
    planned = preview_undo(workspace, history, history.frame(frame) if frame else None)
    confirm_restore(workspace, planned, yes, as_json)


@snapshot.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--keep", type=click.IntRange(min=1), metavar="N", help="Keep only the latest N.")
def clean(ids: tuple[str, ...], keep: int | None, as_json: bool) -> None:
    """Free disk: pack the snapshots, and drop the oldest automatic ones beyond the budget.

    Those that you asked for go only by --keep, or by their whole IDs, which may be any project's.

    \b
    Example:
      evs snapshot clean --keep 20
    """
    if ids and keep:
        raise click.UsageError("Give IDs or --keep, not both.")
    if ids:
        _remove(ids, as_json)
        return
    workspace = evs.Workspace()
    dropped = [one.id for one in workspace.clean(keep=keep)]
    used = workspace.disk_bytes()
    line = f"Dropped {output.plural(len(dropped), 'snapshot')}; {used / 2**20:.1f} MiB in use."
    output.show_result({"dropped": dropped, "disk_bytes": used}, as_json, [line])


def _remove(ids: tuple[str, ...], as_json: bool) -> None:
    from evs.runtime.workspace.erasure import remove_snapshots

    dropped = remove_snapshots(ids)
    line = f"Dropped {output.plural(len(dropped), 'snapshot')}."
    output.show_result({"dropped": dropped}, as_json, [line])
    if unknown := sorted(set(ids) - set(dropped)):
        raise click.ClickException(
            output.one_line(f"No snapshot has the whole id {', '.join(unknown)}.")
        )


def _absolute(paths: tuple[str, ...]) -> list[str]:
    return [os.path.abspath(path) for path in paths]
