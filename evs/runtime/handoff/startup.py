"""The boot text that a plugin gives a new session."""

from pathlib import Path

from evs._project import list_project_folders
from evs.eventstore.log import Log
from evs.projections.history import History
from evs.projections.selection import list_project_sessions
from evs.runtime.handoff import folder as files
from evs.runtime.handoff.boot import BOOT_TOKENS, boot_text


def project_boot_text(
    log: Log, folder: str | Path, budget_tokens: int = BOOT_TOKENS, *, without: str | None = None
) -> str:
    """From the project's hand-off files, or else from its latest stored session but `without`."""
    for place in list_project_folders(folder):
        if files.exists(place / files.DEFAULT_FOLDER):
            return boot_text(place / files.DEFAULT_FOLDER, budget_tokens)
    for stream, summary in reversed(list_project_sessions(log, folder)):
        if summary.id != without and summary.calls:
            return boot_text(History(log, stream), budget_tokens)
    return ""
