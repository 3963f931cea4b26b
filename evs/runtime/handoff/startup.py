"""The boot text that a plugin gives a new session."""

from pathlib import Path

from evs.agents.lookup import project_folders
from evs.eventstore.log import Log
from evs.projections.catalog import iter_summaries
from evs.projections.history import History
from evs.runtime.handoff import folder as files
from evs.runtime.handoff.boot import BOOT_TOKENS, boot_text


def project_boot_text(
    log: Log, folder: str | Path, budget_tokens: int = BOOT_TOKENS, *, without: str | None = None
) -> str:
    """From the project's hand-off files, or else from its latest stored session but `without`."""
    places = project_folders(Path(folder))
    for place in places:
        if files.exists(place / files.DEFAULT_FOLDER):
            return boot_text(place / files.DEFAULT_FOLDER, budget_tokens)
    earlier = [
        (summary.ended, stream)
        for stream, summary in iter_summaries(log, on_damage=lambda *_: None)
        if summary.id != without and summary.calls and Path(summary.folder or "") in places
    ]
    if not earlier:
        return ""
    return boot_text(History(log, max(earlier, key=lambda pair: pair[0])[1]), budget_tokens)
