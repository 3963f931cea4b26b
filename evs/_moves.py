"""Following a project's folder when it is renamed or moved.

Pins and snapshots are kept under the path that the project first had. `projects.json` in the data
folder lists its places since, and fingerprints by which the folder is recognised in a new one.
Nothing is written in the project. A copy or a clone is another project while the original is there.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import count
from operator import eq
from pathlib import Path
from typing import NamedTuple

import msgspec

from evs._files import data_folder, lock_folder, write_atomically
from evs._folder_identity import FileStamp, FolderIdentity
from evs.errors import EvsError

FILES_KEPT = 8
INODES_KEPT = 8

_GONE = "#gone"
"""After its origin, the stand-in for a project whose path another has taken, until it is found."""


class _Place(NamedTuple):
    path: str
    since_ns: int


class _Project(msgspec.Struct, frozen=True):
    origin: str
    places: tuple[_Place, ...] = ()
    """Where it has been, the latest last."""
    inodes: tuple[str, ...] = ()
    """Of its latest folders. One that was taken for gone may be on a disk that comes back."""
    repository: frozenset[str] = frozenset()
    files: dict[str, FileStamp] = {}
    """The newest, which are the least likely to be a template's."""

    @property
    def path(self) -> Path:
        return Path(self.places[-1].path)

    def has_most_files_in(
        self, folder: FolderIdentity, same: Callable[[FileStamp, FileStamp], bool]
    ) -> bool:
        shared = self.files.keys() & folder.files.keys()
        return 2 * sum(same(self.files[f], folder.files[f]) for f in shared) > len(self.files)

    def resembles(self, folder: FolderIdentity) -> bool:
        """Whether the folder may be a copy. One that has lost its times must have kept its name."""
        if self.repository or folder.repository:
            return not self.repository.isdisjoint(folder.repository)
        return self.has_most_files_in(
            folder, _is_same_size if folder.path.name == self.path.name else eq
        )

    def is_gone(self) -> bool:
        folder = FolderIdentity(self.path)
        return not folder.inode or not (folder.inode in self.inodes or self.resembles(folder))

    def is_replaced_by(self, folder: FolderIdentity) -> bool:
        """Whether the folder at its path is another project, rather than this one made anew."""
        if not folder.inode or not self.repository.isdisjoint(folder.repository):
            return False
        if any(FolderIdentity(p).inode in self.inodes for p in self._list_beside(folder.path)):
            return True
        if not (self.files and folder.files):
            return False
        if self.repository and folder.repository:
            return not self.has_most_files_in(folder, _is_same_size)
        return folder.born_ns > 0 and not self.has_most_files_in(folder, lambda *_: True)

    def _list_beside(self, path: Path) -> list[Path]:
        numbers = {inode.partition(":")[0] for inode in self.inodes}
        try:
            with os.scandir(path.parent) as entries:
                return [Path(entry) for entry in entries if str(entry.inode()) in numbers]
        except OSError:
            return []


def _is_same_size(one: FileStamp, other: FileStamp) -> bool:
    return one.size == other.size


class _Registry:
    def __init__(self, projects: list[_Project]) -> None:
        self.by_origin = {project.origin: project for project in projects}
        self.by_inode = {inode: project for project in projects for inode in project.inodes}
        self.by_path: dict[str, list[tuple[_Place, _Project]]] = defaultdict(list)
        """The projects that have been at each path, in that order."""
        self._by_trait: dict[object, list[str]] = defaultdict(list)
        for project in projects:
            for place in project.places:
                self.by_path[place.path].append((place, project))
            for trait in _list_traits(project):
                self._by_trait[trait].append(project.origin)
        for stays in self.by_path.values():
            stays.sort(key=lambda stay: stay[0].since_ns)

    def identify(self, folder: FolderIdentity) -> _Project:
        """Return the project that a folder is. A new one has no places."""
        if project := self.by_inode.get(folder.inode or ""):
            return project
        here = [p for _, p in self.by_path.get(str(folder.path), ()) if p.path == folder.path]
        if here and not here[-1].is_replaced_by(folder):
            return here[-1]
        if project := next((p for p in self.list_alike(folder) if p.is_gone()), None):
            return project
        first = self._trace_back(folder.path)
        if first != str(folder.path) and (known := self.by_origin.get(first)) and known.is_gone():
            return known
        origins = (f"{first}#{number}" if number else first for number in count())
        return _Project(next(origin for origin in origins if origin not in self.by_origin))

    def _trace_back(self, path: Path) -> str:
        """Return the path that a folder had at first, if it has moved with one above it."""
        for parent in path.parents:
            is_listed = str(parent) in self.by_path
            if is_listed and (above := self.by_inode.get(FolderIdentity(parent).inode or "")):
                return str(above.origin / path.relative_to(parent))
        return str(path)

    def list_alike(self, folder: FolderIdentity) -> list[_Project]:
        origins = {o for trait in _list_traits(folder) for o in self._by_trait.get(trait, ())}
        alike = (p for o in sorted(origins) if (p := self.by_origin[o]).resembles(folder))
        return sorted(alike, key=lambda project: -len(project.repository & folder.repository))

    def find_place(self, project: _Project, folder: FolderIdentity) -> _Place:
        """Return since when a project has been in the folder that it is in now."""
        stays = self.by_path.get(str(folder.path))
        if stays and stays[-1][1] is project:
            return stays[-1][0]
        is_new = folder.born_ns and not project.places
        since_ns = folder.born_ns if is_new else folder.read_arrival_ns()
        return _Place(str(folder.path), max(since_ns, stays[-1][0].since_ns + 1 if stays else 0))

    def update(self, folder: FolderIdentity, has_data: bool) -> _Project | None:
        """Return the folder's project as it should be listed, or None if nothing is to change."""
        old = self.identify(folder)
        if not folder.inode:
            return None
        if not (old.places or has_data) and self.list_alike(folder):
            return None  # a copy, which takes over if the original is removed
        if old.files and folder.inode not in old.inodes and not folder.files:
            return None  # an empty folder, which has yet to show what it is
        place, files = self.find_place(old, folder), old.files
        is_settled = folder.inode in old.inodes and folder.repository == old.repository
        if not ((is_settled and old.repository and files) or old.has_most_files_in(folder, eq)):
            newest = sorted(folder.files.items(), key=lambda file: -file[1].modified_ns)
            files = dict(newest[:FILES_KEPT]) or files
        new = _Project(
            old.origin,
            (*(each for each in old.places if each != place), place),
            (*(each for each in old.inodes if each != folder.inode), folder.inode)[-INODES_KEPT:],
            folder.repository or old.repository,
            files,
        )
        return None if new == old else new

    def find_tenant(self, path: Path, time_ns: int) -> _Project | None:
        """Return the project that was at a path at a time, or last. None if it is still there."""
        stays, folder = self.by_path[str(path)], FolderIdentity(path)
        present = self.identify(folder) if folder.inode else None
        if present and (not time_ns or self.find_place(present, folder).since_ns <= time_ns):
            return None
        earlier = [project for place, project in stays if not time_ns or place.since_ns <= time_ns]
        tenant = earlier[-1] if earlier else stays[0][1]
        return None if tenant is present else tenant

    def locate(self, project: _Project) -> Path | None:
        """Return where a project is: where it was last seen, or at or above the working folder."""
        for folder in map(FolderIdentity, [project.path, *_list_working_folders()]):
            if folder.inode in project.inodes:
                return folder.path
            is_likely = folder.path == project.path or project.repository & folder.repository
            if folder.inode and is_likely and self.identify(folder) is project:
                return folder.path
        return None


def _list_traits(of: _Project | FolderIdentity) -> Iterable[object]:
    return of.repository or [(name, stamp.size) for name, stamp in of.files.items()]


def find_origin(root: Path) -> str:
    """Return the first path of the project at `root`, with a suffix if another had it before."""
    registry = _load()
    if str(root).endswith(_GONE) or not registry.by_origin:
        return str(root).removesuffix(_GONE)
    return registry.identify(FolderIdentity(root)).origin


def find_own_origin(folder: Path) -> str | None:
    """Return the origin of a folder that has been a project's root, wherever it is now."""
    project = _load().by_inode.get(FolderIdentity(folder).inode or "")
    return project.origin if project else None


def list_projects() -> dict[str, Path]:
    """Return where each project was last seen, by its origin."""
    return {origin: project.path for origin, project in _load().by_origin.items()}


def list_earlier_paths(root: Path) -> list[Path]:
    """Return the other paths that the project at `root` has had."""
    places = _load().identify(FolderIdentity(root)).places
    return [Path(path) for path in dict(places) if path != str(root)]


def remember_places(roots: Iterable[Path], *, has_data: bool) -> None:
    """Note where projects are and how to recognise them, if the data folder can be written.

    A copy of another project is noted only if it `has_data` of its own.
    """
    registry = _load()
    changed = [each for each in map(FolderIdentity, roots) if registry.update(each, has_data)]
    if not changed:
        return
    with suppress(OSError):
        data_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with lock_folder(data_folder()):
            registry = _load()
            updated = (registry.update(folder, has_data) for folder in changed)
            projects = registry.by_origin | {p.origin: p for p in updated if p}
            data = json.dumps(msgspec.to_builtins(list(projects.values())))
            write_atomically(data_folder() / "projects.json", data.encode(), private=True)


def follow_move(folder: Path, time_ns: int = 0) -> Path:
    """Return where a folder is now, if its project has moved.

    With a time, it is the folder that had this path then, even if another has the path now.
    """
    if not time_ns and os.path.exists(folder):
        return folder
    registry, last_seen = _load(), None
    for path in (folder, *folder.parents) if registry.by_path else ():
        if str(path) not in registry.by_path:
            continue
        if not (project := registry.find_tenant(path, time_ns)):
            break
        if now := registry.locate(project):
            return now / folder.relative_to(path)
        is_taken = FolderIdentity(project.path).inode
        if is_taken or project.path != path:
            place = Path(project.origin + _GONE) if is_taken else project.path
            last_seen = last_seen or place / folder.relative_to(path)
    return last_seen or folder


def list_arrivals(folder: Path) -> list[int]:
    """Return the only times at which the answer of `follow_move` can change, in order."""
    registry, times = _load(), set()
    for path in (folder, *folder.parents):
        if stays := registry.by_path.get(str(path)):
            now = FolderIdentity(path)
            times |= {place.since_ns for place, _ in stays}
            times.add(registry.find_place(registry.identify(now), now).since_ns)
    return sorted(times)


def _list_working_folders() -> list[Path]:
    try:
        return [Path.cwd(), *Path.cwd().parents]
    except OSError:
        return []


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
