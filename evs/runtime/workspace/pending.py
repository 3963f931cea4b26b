"""The preview that the user was last shown, kept until a later command confirms it."""

from pathlib import PurePosixPath

from msgspec import structs

from evs._files import replace_file
from evs.eventstore import codec
from evs.runtime.workspace.workspace import Preview, Workspace, refuse_unseen


def save_preview(workspace: Workspace, preview: Preview) -> None:
    replace_file(workspace.preview_file, codec.encode(structs.replace(preview, patch="")), 0o600)


def check_saved_preview(workspace: Workspace, planned: Preview) -> None:
    """Refuse if a file that the last preview of this snapshot covered has changed since."""
    try:
        shown = codec.decode(workspace.preview_file.read_bytes(), Preview)
    except (FileNotFoundError, ValueError):
        return
    if shown.snapshot == planned.snapshot:
        covered = [
            change
            for change in planned.changes
            if any(map(PurePosixPath(change.path).is_relative_to, shown.paths or ["."]))
        ]
        refuse_unseen(covered, shown.changes)


def discard_preview(workspace: Workspace) -> None:
    workspace.preview_file.unlink(missing_ok=True)
