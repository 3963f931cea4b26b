"""`Store`: what `evs.open` returns."""

import os
from dataclasses import replace
from typing import Self

from evs.eventstore.events import ROOT
from evs.eventstore.location import Location
from evs.eventstore.log import Log
from evs.runtime.arguments import check_int
from evs.runtime.frames.outline import OUTLINE_MIN_TOKENS, OUTLINE_TOKENS
from evs.runtime.policies import Policies
from evs.runtime.pool import SessionPool
from evs.runtime.session import Session


class Store:
    """The sessions in one database. A store may be shared between threads."""

    def __init__(self, location: Location | Log = None) -> None:
        """Open a path or a URL, or use a `Log` that is open already and stays the caller's."""
        self._owns_log = not isinstance(location, Log)
        self.log = location if isinstance(location, Log) else Log(location)
        self._pool = SessionPool(self.log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.log.database.name}>"

    def close(self) -> None:
        """Wait for the policies' background work, then close the database."""
        self._pool.drain()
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
        handle = self._pool.open(id, frame=frame, policies=policies, folder=folder)
        return Session(self, self._pool, replace(handle, outline_tokens=outline_tokens))
