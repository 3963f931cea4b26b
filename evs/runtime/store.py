"""`Store`: what `evs.open` returns."""

import os
import secrets
import threading
from collections import deque
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary, WeakValueDictionary

from evs.errors import IllegalStep, NotFound
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import ROOT, SessionStarted
from evs.eventstore.location import Location
from evs.eventstore.log import Log
from evs.eventstore.records import Draft, Stream
from evs.eventstore.records import WriterKind as Owner
from evs.runtime.arguments import check_int, check_text
from evs.runtime.frames.outline import OUTLINE_MIN_TOKENS, OUTLINE_TOKENS
from evs.runtime.frames.steps import Steps
from evs.runtime.handle import Handle, OpenSession
from evs.runtime.policies import Policies
from evs.runtime.session import Session
from evs.runtime.writer import Writer

AGENT = "evs"
SESSIONS_KEPT = 8
"""How many sessions stay folded in memory when nobody holds a handle on them."""


class Store:
    """The sessions in one database. A store may be shared between threads."""

    def __init__(self, location: Location | Log = None) -> None:
        """Open a path or a URL, or use a `Log` that is open already and stays the caller's."""
        self._owns_log = not isinstance(location, Log)
        self.log = location if isinstance(location, Log) else Log(location)
        self._mutex = threading.Lock()
        self._open: WeakValueDictionary[int, OpenSession] = WeakValueDictionary()
        self._recent: deque[OpenSession] = deque(maxlen=SESSIONS_KEPT)
        self._policies: WeakKeyDictionary[Writer, dict[int, Policies]] = WeakKeyDictionary()
        self._defaults = Policies()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.log.database.name}>"

    def close(self) -> None:
        """Wait for the policies' background work, then close the database."""
        for writer, used in list(self._policies.items()):
            for policies in used.values():
                policies.wait(writer)
        self._recent.clear()
        if self._owns_log:
            self.log.close()

    def sessions(self) -> list[str]:
        """The ids of all sessions, the oldest first."""
        return [stream.session for stream in sorted(self.log.sessions(), key=lambda s: s.id)]

    def session(
        self,
        id: str | None = None,
        *,
        frame: str = ROOT,
        policies: Policies | str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        outline_tokens: int = OUTLINE_TOKENS,
    ) -> Session:
        """Open the session with this id, or start it. Without an id, one is made up.

        `frame` gives a handle on that frame, as another process needs for a parallel one.
        `folder` is the project of a new session, by default the current folder.
        """
        check_int("outline_tokens", outline_tokens, least=OUTLINE_MIN_TOKENS)
        handle = self.handle(id, frame=frame, policies=policies, folder=folder)
        return Session(self, replace(handle, outline_tokens=outline_tokens))

    def handle(
        self,
        id: str | None = None,
        *,
        frame: str = ROOT,
        policies: Policies | str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        agent: str = AGENT,
        owner: Owner = "runtime",
    ) -> Handle:
        """What a `Session` is made from. It is for evs's own integrations, and may change."""
        name = f"evs-{secrets.token_hex(6)}" if id is None else check_text("id", id, required=True)
        if isinstance(policies, str | os.PathLike):
            policies = Policies.load(policies)
        stream = self.log.find(name)
        if is_new := stream is None:
            if frame != ROOT:
                raise NotFound(f"There is no session {name}, and so no frame {frame!r}.")
            info = SessionInfo(folder=str(Path(folder or ".").expanduser().resolve()))
            with self.log.locked(name):
                first = [Draft(SessionStarted(agent), info)]
                stream = self.log.find(name) or self.log.start(name, first, writer=owner)
        if stream.writer in ("deleted", "project"):
            what = "was deleted" if stream.writer == "deleted" else "is the name of a project"
            raise NotFound(f"Session {name} {what}. Choose another id.")
        policies = policies or self._defaults
        shared = self._opened(stream, policies)
        if frame != ROOT:
            with shared.writer.reading() as history:
                frame = history.frame(frame).id
        handle = Handle(shared, policies, frame, owner)
        if is_new and handle.writable and shared.project_pins().pins:
            handle.step(Steps.show_pins)
        return handle

    def _opened(self, stream: Stream, policies: Policies) -> OpenSession:
        with self._mutex:
            shared = self._open.get(stream.id)
            if shared is None:
                shared = self._open[stream.id] = OpenSession(self.log, stream)
            if shared not in self._recent:
                self._recent.append(shared)
            self._policies.setdefault(shared.writer, {})[id(policies)] = policies
        return shared

    def _fork(self, handle: Handle, at: int, name: str | None) -> Session:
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
        shared = self._opened(stream, handle.policies)
        with shared.writer.reading() as history:
            own = history.state.frames.get(handle.anchor)
        anchor = own.id if own and own.status == "active" else ROOT
        forked = Handle(shared, handle.policies, anchor, outline_tokens=handle.outline_tokens)
        return Session(self, forked)
