"""Where Codex keeps its rollouts, and which of them make one session.

A subagent that starts afresh is a frame of its parent. One that is forked repeats its parent's
history and usage, so it is a session of its own, like any other fork.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.headers import HeaderCache

FAMILY_MAX_DAYS = 7
"""A subagent that starts later than this after its parent did is imported by itself."""
_PATTERN = "rollout-*.jsonl*"


@dataclass(frozen=True, slots=True)
class RolloutHeader:
    thread: str
    folder: str | None
    parent: str | None
    forked_from: str | None
    is_subagent: bool

    @classmethod
    def of(cls, record: JsonRecord) -> "RolloutHeader":
        meta = record.get("payload", record)
        source = meta.get("source")
        kind = source.get("subagent") if isinstance(source, dict) else None
        spawn = (kind.get("thread_spawn") or {}) if isinstance(kind, dict) else {}
        parent = optional_text(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))
        folder = optional_text(meta.get("cwd"))
        forked_from = optional_text(meta.get("forked_from_id"))
        return cls(str(meta["id"]), folder, parent, forked_from, bool(kind or parent))

    @property
    def frame_of(self) -> str | None:
        return None if self.forked_from else self.parent


_HEADERS = HeaderCache(_PATTERN, RolloutHeader.of)


def rollouts(home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterator[Path]:
    root = Path(environ.get("CODEX_HOME") or home / ".codex")
    for name in ("sessions", "archived_sessions"):
        for path in sorted((root / name).rglob(_PATTERN)):
            header = header_of(path) if folder else None
            if not (folder and header and header.folder) or _related(Path(header.folder), folder):
                yield path


def _related(one: Path, other: Path) -> bool:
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
