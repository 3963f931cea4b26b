"""Session look-up: by id, by prefix, by a subagent's id, by log file, or by project."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from evs._project import list_project_folders
from evs.errors import EvsError, NoSuchSession, NotFound
from evs.eventstore.log import Log
from evs.eventstore.records import Stream

if TYPE_CHECKING:
    from evs.agents.importer.batch import Imported

Warn = Callable[[str], None]

PROBLEMS_SHOWN_MAX = 5


def _ignore(_: str) -> None:
    pass


class SessionRef(NamedTuple):
    stream: Stream
    frame: str | None = None
    """The subagent's frame, if a subagent's own log or id was named."""


def find_session(log: Log, name: str | None, warn: Warn = _ignore) -> Stream:
    """Return a session's stream. A log file is imported first, and `-` is standard input."""
    stream, frame = find_session_ref(log, name, warn)
    if frame:
        warn(f"{name} is frame {frame} of session {stream.session}. This is the whole session.")
    return stream


def find_session_ref(log: Log, name: str | None, warn: Warn = _ignore) -> SessionRef:
    """Like `find_session`, but also return the frame if a subagent was named."""
    if name is None:
        return SessionRef(_find_default(log, warn))
    stream = log.find(name)
    is_id = stream is not None and stream.writer != "project"
    if not is_id and (name == "-" or os.path.exists(os.path.expanduser(name))):
        return _find_in_file(log, name, warn)
    place = find_stored_session(log, name) or _find_after_import(log, name)
    if warn is not _ignore:
        _warn_if_behind(log, place.stream, warn)
    return place


def find_stored_session(
    log: Log, name: str, allows: Callable[[Stream], bool] = lambda _: True
) -> SessionRef | None:
    """Look up an id, a prefix or a subagent's id in the store. The name is never taken for a path.

    Args:
        log: The store's log.
        name: What the user or the model typed.
        allows: Sessions that it refuses are neither found nor named in an error.

    Raises:
        NotFound: The session was deleted, or the name fits several.
    """
    stream = log.find(name)
    if stream is None or stream.writer == "project":
        return _find_by_prefix(log, name, allows) or _find_by_frame(log, name, allows)
    if stream.writer == "deleted":
        raise NotFound(f"Session {name} was deleted.")
    return SessionRef(stream) if allows(stream) else None


def _find_by_prefix(log: Log, name: str, allows: Callable[[Stream], bool]) -> SessionRef | None:
    matches = [s for s in log.sessions() if s.session.startswith(name) and allows(s)]
    if not matches:
        return None
    # A fork is named after its parent, whose prefix must go on working.
    forks = min((stream.session for stream in matches), key=len) + "-fork"
    matches = [stream for stream in matches if not stream.session.startswith(forks)]
    if len(matches) > 1:
        some = ", ".join(stream.session for stream in matches[:3])
        raise NotFound(f"{len(matches)} sessions start with {name!r}, such as {some}. Type more.")
    return SessionRef(matches[0])


def _find_by_frame(log: Log, name: str, allows: Callable[[Stream], bool]) -> SessionRef | None:
    """A subagent has an id of its own, which Claude Code writes after `agent-`."""
    from evs.projections.catalog import find_frames

    found = [] if os.path.dirname(name) else find_frames(log, name.removeprefix("agent-"))
    found = [(stream, frame) for stream, frame in found if allows(stream)]
    if len(found) > 1:
        some = ", ".join(f"{stream.session} --frame {frame}" for stream, frame in found[:3])
        raise NotFound(f"{len(found)} frames start with {name!r}. Name one, such as {some}.")
    return SessionRef(*found[0]) if found else None


def _find_after_import(log: Log, name: str) -> SessionRef:
    """An id that was copied from the agent may be of a session that the store has yet to see."""
    from evs.agents.importer.batch import import_default_locations

    for folder in () if os.path.dirname(name) else list_project_folders():
        is_news = any(result.events_added for result in import_default_locations(log, folder))
        if is_news and (place := find_stored_session(log, name)):
            return place
    raise NoSuchSession(
        f"{name} is neither a session nor a file. "
        "`evs sessions` lists the store, and `evs import` finds agents' logs."
    )


def _warn_if_behind(log: Log, stream: Stream, warn: Warn) -> None:
    """An id means the session as it is in the store, and the agent may have gone on since."""
    if stream.writer != "import":
        return
    from evs.eventstore import imports
    from evs.runtime.maintenance.names import find_log_file

    for origin in imports.find_origins(log, stream.session):
        path = find_log_file(origin) or ""
        is_own_file = os.path.isfile(path) and path.count("#") == origin.count("#")
        if is_own_file and os.stat(path).st_mtime_ns // 1000 > stream.created:
            from evs.agents.importer.discovery import SessionFinder

            with suppress(EvsError, OSError):
                if not SessionFinder(log).unchanged(Path(path), origin):
                    # `evs rebuild` leaves the fingerprint blank.
                    known = imports.get_fingerprint(log, origin)
                    has = "has" if known and known.value else "may have"
                    warn(f"{path} {has} changed since it was imported. Run `evs import` on it.")


def report_problems(result: "Imported", warn: Warn) -> None:
    for problem in result.problems[:PROBLEMS_SHOWN_MAX]:
        warn(problem)
    if (more := len(result.problems) - PROBLEMS_SHOWN_MAX) > 0:
        warn(f"{more} more broken records: `evs log {result.session} --type session.record_kept`")
    for notice in result.notices:
        warn(notice)


def _find_in_file(log: Log, name: str, warn: Warn) -> SessionRef:
    from evs.agents.importer.batch import import_bytes, import_paths
    from evs.agents.importer.discovery import read_pipe
    from evs.projections.catalog import get_last_active, iter_summaries

    results = (
        [import_bytes(log, read_pipe(sys.stdin.buffer))]
        if name == "-"
        else import_paths(log, [name])
    )
    ids = {result.session for result in results if result.session}
    if not ids:
        failure = next((result for result in results if result.status == "failed"), None)
        raise EvsError(f"{failure.path}: {failure.error}" if failure else f"{name} holds no log.")
    _report(results, warn)
    streams = [find_session(log, session) for session in sorted(ids)]
    if len(streams) == 1:
        result = next(result for result in results if result.session)
        return SessionRef(streams[0], _find_frame_of_file(log, streams[0], name, result, warn))
    stream, _ = max(iter_summaries(log, streams), key=get_last_active)
    warn(f"{name} holds {len(streams)} sessions. This is the latest, {stream.session}.")
    return SessionRef(stream)


def _find_frame_of_file(
    log: Log, stream: Stream, name: str, result: "Imported", warn: Warn
) -> str | None:
    """Naming a side file imports its whole session. Which frame does the file itself hold?"""
    from evs.agents.readers import registry
    from evs.projections.history import History

    path, main = Path(os.path.abspath(os.path.expanduser(name))), Path(result.path)
    reader = registry.find_reader(result.format or "")
    if reader is None or path == main or not (path.is_file() and main.exists()):
        return None
    frame = reader.frame_in(path)
    if frame in History(log, stream).state.frames:
        return frame
    if main.is_file():
        warn(f"{name} is a part of session {stream.session}. This is the whole session.")
    return None


def _find_default(log: Log, warn: Warn) -> Stream:
    from evs.agents.importer.batch import import_default_locations
    from evs.projections.catalog import get_last_active, iter_summaries
    from evs.projections.selection import list_project_sessions, locate_session

    for folder in list_project_folders():
        _report(import_default_locations(log, folder), warn)
        found = list_project_sessions(log, ".")
        if found and folder in list_project_folders(locate_session(found[-1][1]) or ""):
            return found[-1][0]
    known = sorted(iter_summaries(log, on_damage=lambda *_: None), key=get_last_active)
    advice = (
        f"Name one, such as the latest of all, {known[-1][0].session}; `evs sessions` lists them."
        if known
        else "Name a log file, or run `evs import` to find those of all your projects."
    )
    raise NotFound(f"No agent has a session for {Path.cwd()}. {advice}")


def _report(results: "list[Imported]", warn: Warn) -> None:
    for result in results:
        if result.status == "failed":
            warn(f"{result.path}: {result.error}")
        report_problems(result, warn)
