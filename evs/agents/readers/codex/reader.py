"""The reader for Codex: where it keeps its rollouts, and which of them make one session.

A subagent that starts afresh is a frame of its parent. One that is forked repeats its parent's
history and usage, so it is a session of its own, like any other fork.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta
from pathlib import Path

from evs.agents.readers.base import Files, HeaderCache, Reader, Sample, Source
from evs.agents.readers.codex.rollout import CodexSession, RolloutHeader
from evs.agents.readers.transcript import Transcript

FAMILY_MAX_DAYS = 7
"""A subagent that starts later than this after its parent did is imported by itself."""
_PATTERN = "rollout-*.jsonl*"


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
        yield Source(paths[0].name, {member.name: member for member in paths}, str(paths[0]))

    def frame_in(self, path: Path) -> str | None:
        header = header_of(path)
        return header.thread if header else None

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        root = Path(environ.get("CODEX_HOME") or home / ".codex")
        for name in ("sessions", "archived_sessions"):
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
    children: dict[str, list[tuple[Path, RolloutHeader]]] = {}
    for path, other in _nearby(main, 1):
        if other.parent and other.frame_of and path != main:
            children.setdefault(other.parent, []).append((path, other))
    found = [(main, header)]
    for _, member in found:
        found += children.pop(member.thread, [])
    return [path for path, _ in found]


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
