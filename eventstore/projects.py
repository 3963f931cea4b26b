"""The project folders that a store's streams belong to."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Protocol

from evs._project import find_project_key, is_local_path, notice_projects, remember_project
from evs.errors import DamagedStore
from evs.eventstore import content
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.records import Record, Stream


class _Reads(Protocol):
    """The part of a `Log` that is needed here. `log` itself imports this module."""

    def sessions(self) -> list[Stream]: ...
    def find(self, session: str) -> Stream | None: ...
    def read(self, stream: Stream, *, upto: int) -> list[Record]: ...
    def contents(self, ids: Sequence[int | None]) -> list[bytes]: ...


def project_name(folder: str | os.PathLike[str]) -> str:
    """Return the name of the stream for what outlives the sessions of a project folder."""
    return "project:" + find_project_key(folder)


def list_folders(log: _Reads, sessions: Iterable[Stream]) -> list[str]:
    """Return the local folders that these sessions began in. Damaged ones are left out."""
    folders: set[str | None] = set()
    for stream in sessions:
        with suppress(DamagedStore, ValueError):
            first = log.read(stream, upto=2)  # Gemini CLI's folder follows the start
            bodies = log.contents([r.content for r in first if r.event.BODY is SessionInfo])
            folders.update(info.folder for info in content.decode_bodies(bodies, SessionInfo))
    return sorted(folder for folder in folders if folder and is_local_path(folder))


def notice_stored_projects(log: _Reads) -> None:
    """List the sessions' projects, as 0.1.0 did not, so that each is followed if it moves."""
    folders = list_folders(log, log.sessions())
    for folder in folders:
        if log.find(project_name(folder)):
            remember_project(folder)
    notice_projects(folders)
