"""Choosing sessions by project, agent, date and tag."""

import os
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from pathlib import Path

from evs._moves import follow_move
from evs._project import (
    Folder,
    FolderLocator,
    is_in_project,
    is_local_path,
    list_project_folders,
    locate_folder,
    to_local_path,
)
from evs.eventstore.log import Log, OnDamage
from evs.eventstore.records import Stream
from evs.projections.catalog import SessionSummary, get_last_active, iter_summaries

UNDATED = date.min
"""The day of whatever has no time. It is in no range."""


@dataclass(frozen=True)
class Selection:
    """The sessions that meet every condition given. Days are local, and both ends count."""

    project: Folder | None = None
    agent: str | None = None
    since: date | None = None
    until: date | None = None
    session: str | None = None
    tags: tuple[tuple[str, str | None], ...] = ()
    """Keys with their values. None stands for any value."""

    def streams(self, log: Log, on_damage: OnDamage | None = None) -> list[Stream]:
        streams = [stream for stream in log.sessions() if self.session in (None, stream.session)]
        if not (self.project or self.agent or self.since or self.until or self.tags):
            return streams
        return [
            s for s, summary in iter_summaries(log, streams, on_damage) if self.matches(summary)
        ]

    def overlaps(self, first: date, last: date) -> bool:
        if last == UNDATED:
            return not (self.since or self.until)
        return last >= (self.since or date.min) and first <= (self.until or date.max)

    def matches(self, summary: SessionSummary) -> bool:
        return (
            self.agent in (None, summary.agent)
            and (not self.project or ran_under(summary, self.project))
            and all(has_tag(summary, key, value) for key, value in self.tags)
            and self.overlaps(local_day(summary.started), local_day(summary.ended))
        )


ALL_SESSIONS = Selection()


def list_project_sessions(log: Log, folder: Folder) -> list[tuple[Stream, SessionSummary]]:
    """Return the sessions of the project that holds a folder, that folder's default one last.

    The default is the latest in or below the folder, or else below the nearest folder above it.
    """
    places = list_project_folders(folder)

    @cache
    def count_shared_folders(other: str | None) -> int:
        if not other or not is_in_project(other, places[-1]):
            return 0
        return len(set(places) & set(list_project_folders(other)))

    known = iter_summaries(log, on_damage=lambda *_: None)
    locate = FolderLocator().locate
    found = [
        (shared, (stream, summary))
        for stream, summary in known
        if (shared := count_shared_folders(locate(summary.folder, summary.started)))
    ]
    found.sort(key=lambda each: (each[0], get_last_active(each[1])))
    return [pair for _, pair in found]


def locate_session(summary: SessionSummary) -> str | None:
    """Return where a session's folder is now."""
    return locate_folder(summary.folder, summary.started)


def has_tag(summary: SessionSummary, key: str, value: str | None) -> bool:
    return key in summary.tags and value in (None, summary.tags[key])


def ran_under(summary: SessionSummary, folder: Folder) -> bool:
    """Return whether a session ran in a folder or below it, which is what `--project DIR` asks."""
    now = locate_session(summary)
    if now is None or not is_local_path(now):
        return False
    wanted = follow_move(Path(os.path.realpath(os.path.expanduser(folder))))
    return Path(os.path.realpath(to_local_path(now))).is_relative_to(wanted)


def local_day(time: int) -> date:
    if not time:
        return UNDATED
    try:
        return datetime.fromtimestamp(time // 1_000_000).date()
    except (ValueError, OverflowError, OSError):  # a log's clock can say anything
        return date.max if time > 0 else UNDATED
