"""A session that Claude Code is running, as far as its transcript has got."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evs._project import locate_folder, notice_projects
from evs.agents.claude_code.recap import Recap, load_current_recap, load_recap
from evs.agents.importer.batch import import_paths
from evs.errors import EvsError
from evs.eventstore.imports import get_fingerprint
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.history import History
from evs.runtime.pins import Pin, ProjectStream

LOCK_WAIT_S = 3


@dataclass(frozen=True)
class LiveSession:
    log: Log
    session: str
    folder: str
    stream: Stream | None
    """None before the first prompt, and for a hook that fired in a subagent."""
    recap: Recap

    @cached_property
    def history(self) -> History | None:
        return History(self.log, self.stream) if self.stream else None

    def pins(self) -> tuple[Pin, ...]:
        return ProjectStream(self.log, self.folder).pins([self.session]).pins


@contextmanager
def open_live_session(
    payload: dict[str, Any], lock_wait_s: float = LOCK_WAIT_S, *, recap_only: bool = False
) -> Iterator[LiveSession]:
    """Import what is new in a hook's transcript, and open the session.

    With `recap_only`, a session that the store has is not imported, and its `history` may lag.
    """
    session, path = payload["session_id"], payload.get("transcript_path") or ""
    with Log(lock_wait_s=lock_wait_s) as log:
        # A second file under one id is stored under a numbered one.
        known = get_fingerprint(log, os.path.abspath(path))
        session = known.session if known and known.session.startswith(session) else session
        stream, recap = _find_stream(log, session), None
        if os.path.isfile(path) and os.path.getsize(path):
            recap = load_current_recap(log, stream, path) if stream and recap_only else None
            for result in import_paths(log, [path]) if recap is None else ():
                if result.status == "failed":
                    raise EvsError(f"{result.path}: {result.error}")
                if result.session and result.session.startswith(session):
                    session = result.session
                stream = _find_stream(log, session)
        recap = recap or (load_recap(log, stream) if stream else Recap())
        folder = os.environ.get("CLAUDE_PROJECT_DIR") or payload["cwd"]
        notice_projects([folder])
        if stream and recap.folder:
            folder = locate_folder(recap.folder, History(log, stream, 1).record(1).time)
        if payload.get("agent_id"):
            stream, recap = None, Recap()
        yield LiveSession(log, session, folder, stream, recap)


def _find_stream(log: Log, session: str) -> Stream | None:
    stream = log.find(session)
    return stream if stream and stream.writer != "deleted" else None
