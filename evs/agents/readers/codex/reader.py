"""The reader for Codex: where it keeps its rollouts, and which of them make one session.

A subagent that starts afresh is a frame of its parent. One that is forked repeats its parent's
history and usage, so it is a session of its own, like any other fork.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from evs.agents.readers.base import Files, HeaderCache, Reader, Sample, Source
from evs.agents.readers.codex.lineage import RolloutHeader
from evs.agents.readers.codex.rollout import NESTING_MAX_LEVELS, CodexSession
from evs.agents.readers.transcript import Transcript
from evs.eventstore.source_text import read_file, to_utf8

FAMILY_MAX_DAYS = 7
"""A subagent that starts later than this after its parent did is imported by itself."""
_PATTERN = "rollout-*.jsonl*"
_ROOTS = ("sessions", "archived_sessions")


_HEADERS = HeaderCache(_PATTERN, RolloutHeader.of)


class Codex(Reader):
    name = "codex"
    version = 2

    def detect(self, sample: Sample) -> bool:
        return any(
            (record.get("type") == "session_meta" and "payload" in record)
            or _is_bare_header(record)
            for record in sample.records
        )

    def read(self, files: Files) -> Transcript:
        return CodexSession(files).read()

    def sources(self, path: Path) -> Iterator[Source]:
        paths = family(path)
        main = paths[0]
        parts: dict[str, Path | Callable[[], bytes]] = {member.name: member for member in paths}
        inherited = dict(_find_inherited(main, paths))
        parts |= {base.name: partial(_read_prefix, base, end) for base, end in inherited.items()}
        # A late segment finds the first one, but not the other way round, so each is an origin.
        threads = {member: header.thread for member in paths if (header := header_of(member))}
        segments = [member for member in threads if threads[member] == threads.get(main)]
        stamp = " ".join(base.name for base in inherited) or None
        yield Source(main.name, parts, str(segments[-1] if segments else main), stamp)

    def frame_in(self, path: Path) -> str | None:
        header = header_of(path)
        return header.thread if header else None

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        root = Path(environ.get("CODEX_HOME") or home / ".codex")
        for name in _ROOTS:
            for path in sorted((root / name).rglob(_PATTERN)):
                header = header_of(path) if folder else None
                if not (folder and header and header.folder) or _related(header.folder, folder):
                    yield path


def _is_bare_header(record: Mapping[str, object]) -> bool:
    """The earliest rollouts have no envelope around their records."""
    return record.keys() - {"git"} == {"id", "timestamp", "instructions"}


def _related(logged: str, other: Path) -> bool:
    one = Path(logged)
    return any(one.is_relative_to(p) or p.is_relative_to(one) for p in (other, other.resolve()))


def header_of(path: Path) -> RolloutHeader | None:
    return _HEADERS.in_folder(path.parent).get(path)


def family(path: Path) -> list[Path]:
    """The rollouts of the session that this one is part of, the main one first."""
    header = header_of(path)
    if header is None:
        return [path]
    if header.frame_of:
        earlier = {h.thread: (p, h) for p, h in _nearby(path, -1)}
        main, top = path, header
        while top.frame_of in earlier:
            main, top = earlier.pop(top.frame_of)
        if path in (found := _with_descendants(main, top)):
            return found
    return _with_descendants(path, header)


def _with_descendants(main: Path, header: RolloutHeader) -> list[Path]:
    """Every segment of a thread, the first one first, then those of its subagents."""
    threads: dict[str, set[Path]] = {header.thread: {main}}
    if header.get_segment(main.name) != header.thread:
        threads[header.thread].update(_find_anywhere(main, header.thread))
    children: dict[str, set[str]] = {}
    for start in {path.parent: path for path in threads[header.thread]}.values():
        for path, other in _nearby(start, 1):
            if other.frame_of:
                children.setdefault(other.frame_of, set()).add(other.thread)
            if other.frame_of or (other.thread == header.thread and other.base):
                threads.setdefault(other.thread, set()).add(path)
    found = [header.thread]
    for thread in found:
        found += sorted(children.pop(thread, set()).difference(found))
    return [path for thread in found for path in sorted(threads[thread], key=lambda p: p.name)]


def _find_anywhere(near: Path, name: str) -> list[Path]:
    """The rollouts of a thread, or a segment's, in the Codex home of `near` or beside it."""
    if not re.fullmatch(r"[\w-]+", name):
        return []
    pattern = f"rollout-*{name}*.jsonl*"
    found = set(near.parent.glob(pattern))
    if root := next((folder for folder in near.parents[:4] if folder.name in _ROOTS), None):
        found.update(path for each in _ROOTS for path in root.with_name(each).rglob(pattern))
    return [
        path
        for path in sorted(found)
        if (header := header_of(path)) and name in (header.thread, header.get_segment(path.name))
    ]


def _find_inherited(main: Path, own: list[Path]) -> Iterator[tuple[Path, int]]:
    """The rollouts whose history a fork begins with, each with the ordinal at which it leaves."""
    path, seen = main, set(own)
    while (header := header_of(path)) and (base := header.base):
        found = [
            other
            for other in _find_anywhere(main, base.segment)
            if (its := header_of(other)) and its.get_segment(other.name) == base.segment
        ]
        if not found or found[0] in seen or len(seen) > len(own) + NESTING_MAX_LEVELS:
            return
        seen.add(path := found[0])
        yield path, base.end


def _read_prefix(path: Path, end: int) -> bytes:
    """A fork keeps none of what its parent did later."""
    text = to_utf8(read_file(path))
    later = re.search(rb'(?m)^\{(?:"timestamp": ?"[^"]*", ?)?"ordinal": ?%d\b' % end, text)
    return text[: later.start()] if later else text


def _nearby(path: Path, direction: int) -> Iterator[tuple[Path, RolloutHeader]]:
    """The rollouts in this one's folder and, under YYYY/MM/DD, in the days before or after."""
    folders = [path.parent]
    try:
        day = date(*map(int, path.parts[-4:-1]))
        days = [day + timedelta(direction * n) for n in range(1, FAMILY_MAX_DAYS + 1)]
        folders += [path.parents[3] / f"{other:%Y/%m/%d}" for other in days]
    except (ValueError, TypeError, OverflowError):
        pass
    for folder in folders:
        yield from _HEADERS.in_folder(folder).items()
