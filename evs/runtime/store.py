"""`Store`: what `evs.open` returns."""

import os
from dataclasses import replace
from typing import Self

from evs.eventstore.events import ROOT
from evs.eventstore.location import Location
from evs.eventstore.log import Log
from evs.runtime.arguments import check_int
from evs.runtime.frames.outline import OUTLINE_MIN_TOKENS, OUTLINE_TOKENS
from evs.runtime.handle import SessionPool
from evs.runtime.policies import Policies
from evs.runtime.session import Session


class Store:
    """The sessions in one database. A store may be shared between threads."""

    def __init__(self, location: Location | Log = None) -> None:
        """Open a store, as `evs.open` does.

        Args:
            location: A path or a URL, or an open `Log`, which stays the caller's to close.
        """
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
        """Return the ids of all sessions, the oldest first."""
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
        """Open a session, or start it if it is new.

        Args:
            id: Its id. Without one, an id is made up.
            frame: The frame to return a handle on, as another process needs for a parallel one.
            policies: How the context is kept within a budget, or the path of a TOML file.
            folder: A new session's folder. The default is the current one.
            outline_tokens: The most that a frame's outline may take.

        Raises:
            BadPolicy: The policies file cannot be read or is wrong.
            NotFound: There is no such frame, or the session was deleted.
        """
        check_int("outline_tokens", outline_tokens, least=OUTLINE_MIN_TOKENS)
        handle = self._pool.open(id, frame=frame, policies=policies, folder=folder)
        return Session(self, self._pool, replace(handle, outline_tokens=outline_tokens))
