"""Following a project's folder when it is renamed or moved.

Pins and snapshots are kept under the path that the project first had. `projects.json` in the data
folder lists its places since, and fingerprints by which the folder is recognised in a new one.
Nothing is written in the project. A copy or a clone beside the original is another project.
"""

import hashlib
import json
import os
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import count
from pathlib import Path

import msgspec

from evs._files import PRIVATE, data_folder, lock_folder, replace_file
from evs.errors import EvsError

_STATX_BTIME, _STATX_BTIME_OFFSET, _STATX_BYTES, _AT_FDCWD = 0x800, 80, 256, -100


class _Project(msgspec.Struct, frozen=True):
    origin: str
    places: tuple[str, ...]
    """Where it has been, the latest last."""
    fingerprints: frozenset[str]

    def is_at(self, place: str | Path) -> bool:
        is_real = os.path.realpath(place) == str(place)
        return is_real and not self.fingerprints.isdisjoint(_read_fingerprints(Path(place)))

    def moved_to(self, place: Path) -> "_Project":
        earlier = (each for each in self.places if each != str(place))
        return _Project(self.origin, (*earlier, str(place)), _read_fingerprints(place))


class _Registry:
    def __init__(self, projects: list[_Project]) -> None:
        self.by_origin = {project.origin: project for project in projects}
        self.by_place = {place: project for project in projects for place in project.places}
        self.by_place |= {project.places[-1]: project for project in projects}
        self.by_fingerprint: dict[str, list[_Project]] = {}
        for project in projects:
            for fingerprint in project.fingerprints:
                self.by_fingerprint.setdefault(fingerprint, []).append(project)

    def identify(self, root: Path) -> _Project:
        """Return the project that is at a path now, which may be a new one."""
        fingerprints = _read_fingerprints(root)
        # Sorted, so that the folder's own fingerprint comes before those that a copy shares.
        alike = [p for each in sorted(fingerprints) for p in self.by_fingerprint.get(each, ())]
        for project in sorted(alike, key=lambda project: project.places[-1] != str(root)):
            if project.places[-1] == str(root) or not project.is_at(project.places[-1]):
                return project
        last = self.by_place.get(str(root))
        # A project that was cloned again in its place goes on, unless the old one is still about.
        is_last = last and last.places[-1] == str(root)
        if last and is_last and not (fingerprints and _find_among(last, _list_beside(root, last))):
            return last
        origins = (f"{root}#{number}" if number else str(root) for number in count())
        return _Project(next(o for o in origins if o not in self.by_origin), (), frozenset())


def find_origin(root: Path) -> str:
    """Return the first path of the project at `root`, with a suffix if another had it before."""
    registry = _load()
    return registry.identify(root).origin if registry.by_origin else str(root)


def remember_place(root: Path) -> None:
    """Note where a project is and how to recognise it, if the data folder can be written."""
    project = _load().identify(root)
    if not root.is_dir() or project == project.moved_to(root):
        return
    folder = data_folder()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with lock_folder(folder):
            registry = _load()
            project = registry.identify(root).moved_to(root)
            others = [p for p in registry.by_origin.values() if p.origin != project.origin]
            data = json.dumps(msgspec.to_builtins([*others, project]), indent=1)
            replace_file(folder / "projects.json", data.encode(), PRIVATE)


def follow_move(folder: Path) -> Path:
    """Return where a folder is now, if it is gone because its project has moved."""
    if os.path.exists(folder):
        return folder
    by_place = _load().by_place
    for place in (folder, *folder.parents):
        if project := by_place.get(str(place)):
            latest = Path(project.places[-1])
            if now := _find_among(project, [latest, *_list_working_folders()]):
                return now / folder.relative_to(place)
            return folder if place == latest else latest / folder.relative_to(place)
    return folder


def _list_working_folders() -> list[Path]:
    try:
        return [Path.cwd(), *Path.cwd().parents]
    except OSError:
        return []


def _list_beside(root: Path, project: _Project) -> list[Path]:
    inodes = {each.split(":")[1] for each in project.fingerprints if each.startswith("folder:")}
    try:
        with os.scandir(root.parent) as entries:
            return [Path(entry) for entry in entries if str(entry.inode()) in inodes]
    except OSError:
        return []


def _find_among(project: _Project, places: Iterable[Path]) -> Path | None:
    registry = _load()
    for place in places:
        # A copy that evs knows as a project of its own is not where this one went.
        known = registry.by_place.get(str(place), project)
        if project.is_at(place) and (known == project or not known.is_at(place)):
            return place
    return None


def _load() -> _Registry:
    file = data_folder() / "projects.json"
    try:
        found = file.stat()
    except OSError:
        return _Registry([])
    return _read(file, (found.st_ino, found.st_size, found.st_mtime_ns))


@lru_cache(1)
def _read(file: Path, _version: object) -> _Registry:
    try:
        return _Registry(msgspec.convert(json.loads(file.read_bytes()), list[_Project]))
    except (ValueError, IndexError) as error:
        raise EvsError(
            f"{file} is damaged ({error}). Restore it, or remove it: then the pins and snapshots "
            "of a project that has moved are found only at its first path."
        ) from None


def _read_fingerprints(root: Path) -> frozenset[str]:
    """The folder's identity on its disk, and what in a repository survives a move to another."""
    try:
        facts = root.stat()
    except (OSError, ValueError):
        return frozenset()
    # A new folder often gets a deleted one's inode, so that alone proves nothing.
    found = {f"folder:{facts.st_ino}:{_read_birth_time(root, facts) or facts.st_mtime_ns}"}
    with suppress(OSError):
        created = (root / ".git/description").stat().st_mtime_ns
        if created % 10**9:  # whole seconds come from an archive, and may be any repository's
            found.add(f"git:{created}")
    with suppress(OSError), (root / ".git/logs/HEAD").open("rb") as reflog:
        if first := reflog.readline(1000):
            found.add(f"reflog:{hashlib.sha256(first).hexdigest()[:24]}")
    return frozenset(found)


def _read_birth_time(path: Path, facts: os.stat_result) -> int:
    """Return when a file was made, in nanoseconds, or 0 if the filesystem does not say."""
    if sys.platform == "linux":  # where only statx has it, which Python does not offer
        import ctypes

        statx = getattr(ctypes.CDLL(None), "statx", None)
        result = ctypes.create_string_buffer(_STATX_BYTES)
        if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, result):
            return 0
        seconds, nanoseconds = struct.unpack_from("qI", result, _STATX_BTIME_OFFSET)
        return int(seconds * 10**9 + nanoseconds)
    return int(getattr(facts, "st_birthtime", 0) * 1e9)
