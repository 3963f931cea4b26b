"""What a project is: the git repository that holds a folder, or else the folder itself."""

import hashlib
import os
from bisect import bisect
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evs._files import read_text
from evs._moves import (
    find_origin,
    find_own_origin,
    follow_move,
    list_arrivals,
    list_earlier_paths,
    list_projects,
    remember_places,
)
from evs.errors import EvsError

Folder = str | os.PathLike[str]

_GIT_LINK_MAX_BYTES = 8192


def list_project_folders(folder: Folder = ".") -> list[Path]:
    """Return a folder and those above it up to its project's root, following links and moves."""
    paths = to_local_path(folder), "~"
    start, home = (Path(os.path.realpath(os.path.expanduser(path))) for path in paths)
    start = follow_move(start)
    upwards = [start, *start.parents]
    for depth, place in enumerate(upwards, 1):
        if home.is_relative_to(place):
            break  # a home folder under git is a set of dotfiles, not one project
        if os.path.exists(place / ".git"):
            return upwards[:depth]
    return [start]


def find_project_root(folder: Folder = ".") -> Path:
    """Return the root of the project that a folder belongs to."""
    return list_project_folders(folder)[-1]


def find_main_checkout(root: Path) -> Path:
    """Return the checkout that a git worktree was added to, or else the root itself."""
    with suppress(OSError, EvsError):
        if (root / ".git").is_file():
            link = read_text(root / ".git", _GIT_LINK_MAX_BYTES).removeprefix("gitdir:").strip()
            if (git := root / link).parts[-3:-1] in ((".git", "worktrees"), (".bare", "worktrees")):
                main = find_project_root(git.parents[2])
                return root if holds_home(main) else main
    return root


def list_former_folders(folder: Folder) -> list[Path]:
    """Return the paths that a folder had before its project moved."""
    places = list_project_folders(folder)
    return [path / places[0].relative_to(places[-1]) for path in list_earlier_paths(places[-1])]


def find_project_key(folder: Folder) -> str:
    """Return the name under which a folder's pins and snapshots are kept. A move keeps it."""
    places = list_project_folders(folder)
    if len(places) > 1 and (origin := find_own_origin(places[0])):
        return _hash_path(origin)  # a project that was moved into a repository
    return _hash_path(Path(find_origin(places[-1]), places[0].relative_to(places[-1])))


def list_project_roots() -> dict[str, Path]:
    """Return where each project was last seen, by its key."""
    return {_hash_path(origin): path for origin, path in list_projects().items()}


def _hash_path(first_path: Folder) -> str:
    return hashlib.sha256(os.fsencode(to_local_path(first_path))).hexdigest()[:24]


def to_local_path(folder: Folder) -> str:
    """Return a logged folder as a path. What the locale cannot spell is taken to be UTF-8."""
    text = os.fspath(folder).replace("\0", "\\0")
    try:
        return os.fsdecode(os.fsencode(text))
    except UnicodeEncodeError:
        return os.fsdecode(text.encode("utf-8", "backslashreplace"))


def remember_project(folder: Folder) -> None:
    """Note a project that has pins or snapshots, so that it is recognised after a move."""
    remember_places([find_project_root(folder)], has_data=True)


def notice_projects(folders: Iterable[Folder | None]) -> None:
    """Note projects that have sessions or are in use, so that their sessions follow a move too."""
    roots = {find_project_root(each) for each in set(folders) if each and is_local_path(each)}
    remember_places(sorted(root for root in roots if not holds_home(root)), has_data=False)


def locate_folder(logged: str | None, started: int) -> str | None:
    """Return where the folder of a session that began at this time, in microseconds, is now."""
    if not logged or not is_local_path(logged):
        return logged
    real = Path(os.path.realpath(logged))
    return logged if (now := follow_move(real, started * 1000)) == real else str(now)


class FolderLocator:
    """`locate_folder` for many sessions at one moment, of which most share their answers."""

    def __init__(self) -> None:
        self._arrivals: dict[str, list[int]] = {}
        self._found: dict[tuple[str, int], str | None] = {}

    def locate(self, logged: str | None, started: int) -> str | None:
        if not logged or not is_local_path(logged):
            return logged
        if logged not in self._arrivals:
            self._arrivals[logged] = list_arrivals(Path(os.path.realpath(logged)))
        key = logged, bisect(self._arrivals[logged], started * 1000) if started else -1
        if key not in self._found:
            self._found[key] = locate_folder(logged, started)
        return self._found[key]


def is_local_path(folder: Folder) -> bool:
    """A logged folder may be another system's, or no path at all."""
    try:
        return os.path.isabs(folder) and b"\0" not in os.fsencode(folder)
    except UnicodeEncodeError:
        return False


def holds_home(folder: Path) -> bool:
    """Return whether a folder is the home folder or above it, and so holds every project."""
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder)


def is_in_project(folder: str | None, root: Path) -> bool:
    """Return whether a session's recorded folder belongs to the project with this root."""
    return folder is not None and is_local_path(folder) and find_project_root(folder) == root


def make_relative(path: str, folder: str | None) -> str:
    """Return a logged path from `folder` on, if it is inside. It may be another system's path."""
    base = (folder or "").rstrip("/\\")
    if base and path.startswith((f"{base}/", f"{base}\\")):
        return path[len(base) + 1 :]
    return path.removeprefix("./")
