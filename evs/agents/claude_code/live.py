"""A session that Claude Code is running, as far as its transcript has got."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from evs.agents.importer.batch import import_paths
from evs.errors import EvsError
from evs.eventstore.events import ROOT, ContextCompacted
from evs.eventstore.log import Log
from evs.eventstore.messages import Message
from evs.eventstore.records import Record, draft_message
from evs.projections.history import History
from evs.projections.state import Frame
from evs.runtime.pins import Pin, ProjectStream
from evs.runtime.tools.recall import find_holder

T = TypeVar("T")

LOCK_WAIT_S = 3


@dataclass(frozen=True)
class LiveSession:
    log: Log
    session: str
    folder: str
    history: History | None
    """None before the first prompt, and for a hook that fired in a subagent."""

    def pins(self) -> tuple[Pin, ...]:
        return ProjectStream(self.log, self.folder).pins([self.session]).pins

    def marked_frames(self) -> list[Frame]:
        """The frames that the model pushed in the main conversation, parents first."""
        if self.history is None:
            return []
        root = self.history.state.root
        return [frame for frame in root.walk() if frame is not root and find_holder(frame) is root]


@contextmanager
def open_live_session(
    payload: dict[str, Any], lock_wait_s: float = LOCK_WAIT_S
) -> Iterator[LiveSession]:
    """Import what is new in a hook's transcript, and open the session."""
    session, path = payload["session_id"], payload.get("transcript_path") or ""
    with Log(lock_wait_s=lock_wait_s) as log:
        if os.path.isfile(path) and os.path.getsize(path):
            for result in import_paths(log, [path]):
                if result.status == "failed":
                    raise EvsError(f"{result.path}: {result.error}")
        stream = log.find(session)
        history = History(log, stream) if stream and stream.writer != "deleted" else None
        folder = history.info().folder if history else None
        folder = folder or os.environ.get("CLAUDE_PROJECT_DIR") or payload["cwd"]
        yield LiveSession(log, session, folder, None if payload.get("agent_id") else history)


class CompactionPreview(History):
    """A session as it will be after a compaction that its transcript does not hold yet."""

    def __init__(self, history: History, summary: str, kept: Sequence[int] = ()) -> None:
        super().__init__(history.log, history.stream, history.state.head)
        self._summary = Message.of("user", summary)
        self._seq = seq = self.state.head + 1
        added = draft_message(self._summary, origin="summary", staged=True).event
        compacted = ContextCompacted((seq, *kept), summary=seq)
        time = self.state.records[-1].time
        self.state.apply(
            [Record(seq, time, ROOT, added, 0), Record(seq + 1, time, ROOT, compacted, None)]
        )

    def bodies(self, records: Sequence[Record], kind: type[T]) -> list[T]:
        stored = iter(super().bodies([r for r in records if r.seq != self._seq], kind))
        return [cast(T, self._summary) if r.seq == self._seq else next(stored) for r in records]
