"""Showing changes to files, and asking before they are made."""

import sys
from typing import TYPE_CHECKING

import click

from evs.cli import output

if TYPE_CHECKING:
    from evs.runtime.workspace.snapshots import FileChange
    from evs.runtime.workspace.workspace import Preview, Workspace

_COLOURS = {"added": "green", "deleted": "red", "modified": "yellow", "mode": "cyan"}
_ACTIONS = {"added": "create", "deleted": "delete", "modified": "overwrite", "mode": "chmod"}


def confirm_restore(workspace: "Workspace", planned: "Preview", yes: bool, as_json: bool) -> bool:
    """Show the preview, and restore if the user agrees. Says whether they did."""
    from evs.runtime.workspace.workspace import check_saved_preview, discard_preview

    if yes:
        check_saved_preview(workspace, planned)
    else:
        show_preview(workspace, planned, as_json)
        if not planned.changes:
            return False
        if as_json or not (sys.stdin.isatty() and click.confirm("Restore?", err=True)):
            output.remark("Nothing was changed. Add --yes to do it.")
            return False
    done = workspace.restore(planned)
    discard_preview(workspace)
    if as_json:
        output.show_json(done)
        return True
    if yes:
        output.show(render_changes(done.changes, _ACTIONS))
        report_skipped(done.skipped, "Left alone")
    files = output.plural(len(done.changes), "file")
    undo = f" To undo: evs snapshot restore {done.undo}" if done.undo else ""
    output.remark(f"Restored {files}.{undo}")
    return True


def show_preview(workspace: "Workspace", planned: "Preview", as_json: bool) -> None:
    from evs.runtime.workspace.workspace import save_preview

    save_preview(workspace, planned)
    if as_json:
        output.show_json(planned)
        return
    output.show([*render_changes(planned.changes, _ACTIONS), *render_patch(planned.patch)])
    report_skipped(planned.skipped, "Left alone")
    if not planned.changes:
        output.remark("There is nothing to restore.")


def render_changes(changes: "list[FileChange]", words: dict[str, str]) -> list[str]:
    lines = []
    for change in changes:
        word = click.style(
            f"{words.get(change.status, change.status):<9}", fg=_COLOURS[change.status]
        )
        size = f"+{change.lines_added} -{change.lines_removed}"
        if change.status == "mode" and change.old and change.new:
            size = f"{change.old.mode & 0o7777:o} → {change.new.mode & 0o7777:o}"
        elif change.lines_added is None:
            size = "binary"
        lines.append(f"{word} {output.one_line(change.path)}  {output.dim(size)}")
    return lines


def render_patch(patch: str) -> list[str]:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    lines = output.sanitise(patch).split("\n")[:-1]
    return [click.style(line, fg=colours.get(line[:1])) for line in lines]


def report_skipped(skipped: dict[str, str], verb: str, shown_max: int = 10) -> None:
    for path, why in list(skipped.items())[:shown_max]:
        output.remark(f"{verb}: {path} ({why})")
    if len(skipped) > shown_max:
        output.remark(f"{verb}: {len(skipped) - shown_max} more; --json lists them.")
