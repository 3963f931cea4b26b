"""Open, start and fork the sessions of one log, and keep those in use folded in memory."""

import os
import secrets
import threading
from collections import deque
from itertools import count
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

from evs.errors import IllegalStep, NotFound
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import ROOT, SessionStarted
from evs.eventstore.log import Log
from evs.eventstore.records import Draft, Stream
from evs.eventstore.records import WriterKind as Owner
from evs.runtime.arguments import check_text
from evs.runtime.frames.steps import Steps
from evs.runtime.handle import Handle, OpenSession
from evs.runtime.policies import Policies
from evs.runtime.policies.runner import PolicyRunner

AGENT = "evs"
SESSIONS_KEPT = 8
"""How many sessions stay folded in memory when nobody holds a handle on them."""


class SessionPool:
    """Makes handles. All handles on one session share its folded state, in any thread."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._mutex = threading.Lock()
        self._open: WeakValueDictionary[int, OpenSession] = WeakValueDictionary()
        self._recent: deque[OpenSession] = deque(maxlen=SESSIONS_KEPT)
        self._runners: WeakSet[PolicyRunner] = WeakSet()
        self._defaults = Policies()

    def drain(self) -> None:
        """Wait for the policies' background work, and free the folded sessions."""
        with self._mutex:
            runners = list(self._runners)
        for runner in runners:
            runner.wait()
        self._recent.clear()

    def open(
        self,
        id: str | None = None,
        *,
        frame: str = ROOT,
        policies: Policies | str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        owner: Owner = "runtime",
    ) -> Handle:
        """Return a handle on the session with this id, and start the session if it is new."""
        name = f"evs-{secrets.token_hex(6)}" if id is None else check_text("id", id, required=True)
        if isinstance(policies, str | os.PathLike):
            policies = Policies.load(policies)
        stream = self.log.find(name)
        if is_new := stream is None:
            if frame != ROOT:
                raise NotFound(f"There is no session {name}, and so no frame {frame!r}.")
            info = SessionInfo(folder=str(Path(folder or ".").expanduser().resolve()))
            with self.log.locked(name):
                first = [Draft(SessionStarted(AGENT), info)]
                stream = self.log.find(name) or self.log.start(name, first, writer=owner)
        if stream.writer in ("deleted", "project"):
            what = "was deleted" if stream.writer == "deleted" else "is the name of a project"
            raise NotFound(f"Session {name} {what}. Choose another id.")
        shared, runner = self._load(stream, policies or self._defaults)
        if frame != ROOT:
            with shared.writer.reading() as history:
                frame = history.frame(frame).id
        handle = Handle(shared, runner, frame, owner)
        if is_new and handle.writable and shared.project_pins().pins:
            handle.step(Steps.show_pins)
        return handle

    def _load(self, stream: Stream, policies: Policies) -> tuple[OpenSession, PolicyRunner]:
        with self._mutex:
            shared = self._open.get(stream.id)
            if shared is None:
                shared = self._open[stream.id] = OpenSession(self.log, stream)
            if shared not in self._recent:
                self._recent.append(shared)
            runner = shared.runners.setdefault(policies, PolicyRunner(policies, shared.writer))
            self._runners.add(runner)
        return shared, runner

    def fork(self, handle: Handle, at: int, name: str | None) -> Handle:
        parent = handle.shared.writer.stream
        info = SessionInfo(folder=handle.shared.project.folder, continues=parent.session)
        first = [Draft(SessionStarted(AGENT, forked_at=at), info)]
        stream, numbers = None, count(1)
        while stream is None:
            new = f"{parent.session[:400]}-fork{next(numbers)}" if name is None else name
            with self.log.locked(check_text("id", new, required=True)):
                if self.log.find(new) is None:
                    stream = self.log.start(new, first, parent=parent, at=at)
                elif name is not None:
                    raise IllegalStep(f"There is a session {name} already. Choose another id.")
        shared, runner = self._load(stream, handle.runner.policies)
        with shared.writer.reading() as history:
            own = history.state.frames.get(handle.anchor)
        anchor = own.id if own and own.status == "active" else ROOT
        return Handle(shared, runner, anchor, outline_tokens=handle.outline_tokens)
