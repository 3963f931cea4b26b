"""The sessions that the viewer has open, kept up with the store and with agents' logs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

from evs.agents.importer.batch import Imported, import_default_locations, refresh_session
from evs.agents.judge import JudgeModel, judge_audit
from evs.agents.lookup import SessionRef, find_stored_session
from evs.errors import EvsError, NotFound
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.audit import Audit, audit
from evs.projections.calls import CallRow, iter_call_rows
from evs.projections.captures import find_frame_snapshots
from evs.projections.history import History
from evs.providers.models import load_model_catalog
from evs.runtime.note import build_note
from evs.runtime.workspace import steps

OPEN_SESSIONS_MAX = 4
# After reading logs the follower rests this many times as long, so a huge log cannot fill a core.
REST_FACTOR = 4


class CachedSession:
    """A folded session, with what is derived from it until it grows."""

    def __init__(self, log: Log, stream: Stream) -> None:
        self.history = History(log, stream)
        self.lock = threading.Lock()
        self._changes: tuple[object, dict[str, list[str] | None]] = None, {}

    def changed_files(self) -> dict[str, list[str] | None]:
        """Comparing snapshots runs git, so it is done again only when there are others."""
        if (spans := find_frame_snapshots(self.history)) != self._changes[0]:
            self._changes = spans, steps.changed_files(self.history)
        return self._changes[1]

    @cached_property
    def rows(self) -> dict[int, CallRow]:
        return {row.seq: row for row in iter_call_rows(self.history.state, load_model_catalog())}

    def catch_up(self) -> None:
        if self.history.refresh():
            self.__dict__.pop("rows", None)


class SessionCache:
    def __init__(
        self,
        log: Log,
        *,
        follow: bool = True,
        folder: Path | None = None,
        judge: JudgeModel | None = None,
    ) -> None:
        """With `follow`, growing logs are imported again, and so are the new ones of `folder`."""
        self.log = log
        self._follow, self._folder, self._judge = follow, folder, judge
        self._opened = lru_cache(OPEN_SESSIONS_MAX)(lambda stream: CachedSession(log, stream))
        self._audited: Callable[[Stream, int, int], Audit] = lru_cache(OPEN_SESSIONS_MAX)(
            lambda stream, head, _erasures: self._audit(History(log, stream, head))
        )
        self._noted: Callable[[Stream, int, int], str] = lru_cache(OPEN_SESSIONS_MAX)(
            lambda stream, head, _erasures: build_note(History(log, stream, head)).text
        )
        self._opening, self._auditing, self._following = (threading.Lock() for _ in range(3))
        self._rest_until: dict[str | None, float] = {}
        self._problems: dict[str | None, str | None] = {}

    def find(self, session: str) -> SessionRef:
        """Look in the store alone: a request must never be able to name a file."""
        found = find_stored_session(self.log, session)
        if found is None:
            raise NotFound(f"The store has no session {session[:80]}. It may have been deleted.")
        return found

    def stream(self, session: str) -> Stream:
        return self.find(session).stream

    @contextmanager
    def open(self, session: str) -> Iterator[CachedSession]:
        """The session as it is now, which nothing changes until the block ends."""
        with self._opening:
            opened = self._opened(self.stream(session))
        with opened.lock:
            opened.catch_up()
            yield opened

    def audit(self, session: str) -> Audit:
        """An audit reads every body, so it has a fold of its own and holds up no scrubbing."""
        stream = self.stream(session)
        with self._auditing:
            return self._audited(stream, self.log.head(stream), self.log.erasures())

    def note(self, session: str) -> str:
        """The note that `evs remind` prints."""
        stream = self.stream(session)
        return self._noted(stream, self.log.head(stream), self.log.erasures())

    def _audit(self, history: History) -> Audit:
        report = audit(history, load_model_catalog())
        return judge_audit(history, report, self._judge) if self._judge else report

    def follow(self, session: str | None) -> str | None:
        """Import what a session's log, or the folder's logs, have gained. Say what went wrong."""
        due = self._follow and time.monotonic() >= self._rest_until.get(session, 0)
        if due and self._following.acquire(blocking=False):
            started = time.monotonic()
            try:
                failures = (f"{r.path}: {r.error}" for r in self._import(session) if r.error)
                self._problems[session] = next(failures, None) if session else None
            except EvsError as error:
                self._problems[session] = str(error)
            finally:
                ended = time.monotonic()
                self._rest_until[session] = ended + (ended - started) * REST_FACTOR
                self._following.release()
        return self._problems.get(session)

    def _import(self, session: str | None) -> list[Imported]:
        if session is None:
            return import_default_locations(self.log, self._folder) if self._folder else []
        return refresh_session(self.log, session)
