"""Importing many logs, on every core when there is enough to do."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from evs._project import list_former_folders, notice_projects
from evs.agents.importer.discovery import (
    PIPED_NAME,
    ImportJob,
    RejectedFile,
    SessionFinder,
    job_for,
    job_for_bytes,
)
from evs.agents.importer.session import Imported, import_session
from evs.agents.readers.base import Source
from evs.agents.readers.registry import find_reader
from evs.errors import EvsError, NewerRelease, StoreError
from evs.eventstore import imports
from evs.eventstore.limits import MIB
from evs.eventstore.location import Location
from evs.eventstore.log import Log, gc_paused, open_log
from evs.eventstore.projects import list_folders
from evs.eventstore.redaction import FILLER
from evs.runtime.maintenance.names import find_log_file, recover_from_name

if TYPE_CHECKING:
    from evs.runtime.session import Store

__all__ = ["Imported", "import_bytes", "import_default_locations", "import_logs", "import_paths"]

ImportProgress = Callable[[int, int], None]
"""Told how many bytes are done, and how many there are."""

PARALLEL_FROM_BYTES = 4 * MIB
WORKERS_MAX = 8

_SERVER_SCHEMES = ("postgresql://", "postgres://", "postgresql+psycopg://")


def import_logs(
    *paths: str | os.PathLike[str],
    store: "Store | Location" = None,
    tags: Mapping[str, str | int | None] | None = None,
) -> list[Imported]:
    """Import agents' logs. A file that fails raises nothing: its result has an `error`.

    Args:
        *paths: Files, folders and globs, and other stores to merge. With none, every agent's
            usual places.
        store: An open store, or a location as for `evs.open`.
        tags: Set on every session that the paths hold, to say whose data it is.
    """
    from evs.runtime.tags import parse_tags

    parsed = parse_tags(tags or {})
    with open_log(store) as log:
        results = import_paths(log, paths, merge=True) if paths else import_default_locations(log)
        tag_imported(log, results, parsed)
    return results


def tag_imported(log: Log, results: Iterable[Imported], tags: dict[str, str]) -> None:
    """Set tags on the sessions of an import, also on those that it left unchanged."""
    if tags:
        from evs.runtime.tags import tag_sessions

        names = {result.session for result in results}
        tag_sessions(log, [stream for stream in log.sessions() if stream.session in names], tags)


def import_paths(
    log: Log,
    paths: Iterable[str | os.PathLike[str]],
    *,
    merge: bool = False,
    parallel: bool = False,
    progress: ImportProgress | None = None,
) -> list[Imported]:
    """Import files, folders and globs. A file that fails is reported and stops no other.

    With `merge`, another store that is named, by its path or URL, is merged into this one.
    `parallel` forks worker processes, which is safe only in a program that has no threads.
    """
    named = [os.fspath(path) for path in paths]
    stores = [text for text in named if merge and text.startswith(_SERVER_SCHEMES)]
    jobs: list[ImportJob | RejectedFile] = []
    for job in SessionFinder(log).in_paths(text for text in named if text not in stores):
        if merge and isinstance(job, RejectedFile) and job.is_store and not job.harmless:
            stores.append(job.path)
        else:
            jobs.append(job)
    results = _import(log, jobs, parallel, progress)
    for store in stores:
        from evs.agents.importer.merge import merge_store

        results += merge_store(log, store, progress)
    return results


def import_default_locations(
    log: Log,
    folder: Path | None = None,
    *,
    parallel: bool = False,
    progress: ImportProgress | None = None,
) -> list[Imported]:
    """Import every agent's logs from where it keeps them, or at least those of one project.

    Without `folder`, a session whose log is gone is corrected from the store's copy, once for each
    version of its reader.
    """
    notice_projects([folder])
    finder, folders = SessionFinder(log), [folder, *(list_former_folders(folder) if folder else ())]
    results = _import(log, chain(*map(finder.in_usual_places, folders)), parallel, progress)
    if folder is None:
        results += _read_kept_copies(log, {result.session for result in results})
    return results


def _read_kept_copies(log: Log, done: Set[str | None]) -> Iterator[Imported]:
    for stream in log.sessions():
        if stream.writer != "import" or stream.session in done:
            continue
        origins = imports.find_origins(log, stream.session)
        if not origins or any(map(find_log_file, origins)):
            continue
        before = imports.get_fingerprint(log, origins[0])
        if before is None or (reader := find_reader(before.reader)) is None:
            continue
        job = job_for(reader, Source("", {}, origins[0]))
        if job.fingerprint.partition(":")[0] == before.value.partition(":")[0]:
            continue
        kept = imports.load_files(log, stream.session)
        if kept.main is not None:
            parts = {name: partial(bytes, data) for name, data in kept.files.items()}
            source = Source(kept.main, parts, origins[0])
            result = _attempt(log, replace(job, source=source, session=stream.session))
            if result.status == "failed":  # the user has no file to mend, so say it only once
                yield replace(result, status="skipped")
            elif result.events_added:
                yield result
        imports.put_fingerprint(log, origins[0], before._replace(value=job.fingerprint))


def refresh_session(log: Log, session: str) -> list[Imported]:
    """Import what a session's logs have gained, if they are still where they were."""
    return import_paths(log, filter(None, map(find_log_file, imports.find_origins(log, session))))


def import_bytes(log: Log, data: bytes, name: str = PIPED_NAME) -> Imported:
    """Import a log that is not in a file."""
    try:
        job = job_for_bytes(data, name, name)
    except EvsError as error:
        return Imported(name, "failed", error=str(error))
    return _attempt(log, job)


def _import(
    log: Log,
    found: Iterable[ImportJob | RejectedFile],
    parallel: bool,
    progress: ImportProgress | None,
) -> list[Imported]:
    results: list[Imported] = []
    waiting: dict[int, ImportJob] = {}
    redacted = _index_redacted_origins(log)
    for job in found:
        if isinstance(job, RejectedFile):
            status = Imported(job.path, "skipped" if job.harmless else "failed", error=job.problem)
            results.append(status)
            continue
        origin = job.source.origin
        like = (o for o in redacted.get(job.fingerprint, ()) if recover_from_name(origin, o))
        before = imports.get_fingerprint(log, next(like, origin))
        if before is None or before.value != job.fingerprint:
            waiting[len(results)] = job
        session = before.session if before else None
        results.append(Imported(origin, "unchanged", session, job.reader.name))

    done, total = 0, sum(job.size for job in waiting.values())
    workers = min(os.cpu_count() or 1, len(waiting), WORKERS_MAX)
    # Windows cannot fork, and on macOS a forked child may crash in the system's libraries.
    can_fork = hasattr(os, "fork") and sys.platform != "darwin"
    if parallel and can_fork and not log.database.is_in_memory and total >= PARALLEL_FROM_BYTES:
        outcomes = _in_workers(log, waiting, workers)
    else:
        outcomes = ((index, _attempt(log, job)) for index, job in waiting.items())
    for index, result in outcomes:
        results[index] = result
        done += waiting[index].size
        if progress:
            progress(done, total)
    streams = (log.find(results[index].session or "") for index in waiting)
    notice_projects(list_folders(log, (s for s in streams if s and s.writer != "deleted")))
    return results


def _index_redacted_origins(log: Log) -> dict[str, list[str]]:
    """Return the paths that an erasure changed, by their logs' fingerprints."""
    found: dict[str, list[str]] = {}
    for origin, _ in imports.list_origins(log) if log.erasures() else ():
        if FILLER in origin and (known := imports.get_fingerprint(log, origin)):
            found.setdefault(known.value, []).append(origin)
    return found


def _attempt(log: Log, job: ImportJob) -> Imported:
    try:
        with gc_paused():
            return import_session(log, job)
    except OSError as error:
        problem = f"cannot be read ({error.strerror})."
    except EvsError as error:
        if isinstance(error, StoreError) and not isinstance(error, NewerRelease):
            raise  # the next file would fare no better
        problem = str(error)
    return Imported(job.source.origin, "failed", format=job.reader.name, error=problem)


def _in_workers(
    log: Log, jobs: dict[int, ImportJob], workers: int
) -> Iterator[tuple[int, Imported]]:
    if workers < 2:
        yield from ((index, _attempt(log, job)) for index, job in jobs.items())
        return
    from concurrent.futures import ProcessPoolExecutor, as_completed
    from concurrent.futures.process import BrokenProcessPool
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(workers, get_context("fork"), _start_worker, (log, jobs))
    try:
        largest_first = sorted(jobs, key=lambda index: -jobs[index].size)
        for future in as_completed([pool.submit(_work, index) for index in largest_first]):
            yield future.result()
    except BrokenProcessPool:
        raise EvsError("A worker was killed. Nothing is half imported: run it again.") from None
    finally:
        pool.shutdown(cancel_futures=True)
    # The fork closed our connection. With one again, closing the store tidies its side files away.
    log.erasures()


_worker: tuple[Log, dict[int, ImportJob]]


def _start_worker(log: Log, jobs: dict[int, ImportJob]) -> None:
    import signal
    import threading
    from multiprocessing import parent_process

    global _worker
    _worker = log, jobs
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        # A pool's workers would wait for ever for work from a parent that was killed.
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _work(index: int) -> tuple[int, Imported]:
    log, jobs = _worker
    return index, _attempt(log, jobs[index])
