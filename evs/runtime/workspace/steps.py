"""Snapshots tied to a session: taken at its steps, and used to show or undo a frame's edits."""

import logging
from functools import cache
from typing import TYPE_CHECKING

from msgspec import structs

from evs.errors import NotFound, WorkspaceError
from evs.eventstore.events import FramePopped, WorkspaceCaptured
from evs.eventstore.records import Draft
from evs.projections.captures import find_capture, find_frame_snapshots
from evs.projections.history import History
from evs.projections.state import Frame
from evs.projections.tree import Node, build_tree
from evs.runtime.workspace.workspace import Preview, Workspace
from evs.runtime.writer import Writer, append_about

if TYPE_CHECKING:
    from evs.runtime.handle import Change

_HOW_TO_CAPTURE = "Use `session.track_files()`, or --snapshot on `evs push` and `evs pop`."


def capture_step(writer: Writer, workspace: Workspace, change: "Change") -> None:
    step = f"{change.kind} of {change.frame}"
    try:
        taken = workspace.capture(f"{step} in {change.session}", automatic=True)
    except (WorkspaceError, OSError) as error:
        logging.getLogger("evs").warning("The %s has no snapshot. %s", step, error)
        return
    event = WorkspaceCaptured(taken.id, change.kind, at=change.seq)
    writer.append([Draft(event, frame=change.frame)])


def record_capture(history: History, snapshot: str) -> None:
    """Record that the files were like this at the session's last event."""
    state, folder = history.state, history.locate_folder()
    if not folder and history.stream.writer != "runtime":
        raise WorkspaceError(f"Session {history.session} names no project to note {snapshot} in.")
    draft = Draft(WorkspaceCaptured(snapshot, at=state.head), frame=state.current.id)
    append_about(history, draft, folder or ".")


def changed_files(history: History) -> dict[str, list[str] | None]:
    """For each closed frame with snapshots: the files that changed in it, None if they are gone."""
    changed: dict[str, list[str] | None] = {}
    open_workspace = cache(lambda: Workspace(history.locate_folder() or "."))
    for frame, (begin, end) in find_frame_snapshots(history).items():
        if end is not None:
            try:
                found = open_workspace().diff(begin, end)
                changed[frame] = [change.path for change in found.changes]
            except WorkspaceError:
                changed[frame] = None
    return changed


def build_tree_with_files(history: History, top: Frame | None = None) -> list[Node]:
    """Return the nodes of `build_tree`, with `changed_files` where there are snapshots."""
    nodes, changed = build_tree(history, top), changed_files(history)
    for node in nodes:
        node.changed_files = changed.get(node.id)
        node.snapshots_missing = node.id in changed and node.changed_files is None
    return nodes


def preview_undo(workspace: Workspace, history: History, frame: Frame | None) -> Preview:
    """Put back the files that changed in a frame, except those that have changed again since."""
    frame = frame or _find_last_failed(history)
    span = find_frame_snapshots(history).get(frame.id)
    if span is None or (span[1] is None and frame.status != "active"):
        raise WorkspaceError(f"Frame {frame.id} has no snapshots of its edits. {_HOW_TO_CAPTURE}")
    begin, end = span
    edited = {change.path for change in workspace.diff(begin, end).changes}
    later = edited & {change.path for change in workspace.diff(end).changes} if end else set()
    pending = edited & {change.path for change in workspace.diff(begin).changes}
    skipped = dict.fromkeys(sorted(pending & later), "changed again after the frame")
    if not pending - later:
        return Preview(begin, [], [], skipped)
    preview = workspace.preview(begin, sorted(pending - later))
    return structs.replace(preview, skipped=preview.skipped | skipped)


def preview_at(workspace: Workspace, history: History, seq: int) -> Preview:
    """Put the files back as they were last captured at or before an event."""
    capture = find_capture(history, seq)
    if capture is None:
        raise WorkspaceError(f"No snapshot was taken by event {seq}. {_HOW_TO_CAPTURE}")
    return workspace.preview(capture.snapshot)


def _find_last_failed(history: History) -> Frame:
    for record in reversed(history.state.records):
        if isinstance(record.event, FramePopped) and record.event.status == "failed":
            return history.state.frames[record.frame]
    raise NotFound(f"No frame of session {history.session} has failed. Name one with --frame.")
