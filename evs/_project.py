"""What a project is: the git repository that holds a folder, or else the folder itself."""

import hashlib
import os
from pathlib import Path

from evs._moves import find_origin, follow_move, remember_place

Folder = str | os.PathLike[str]


def list_project_folders(folder: Folder = ".") -> list[Path]:
    """Return a folder and those above it up to its project's root, following links and moves."""
    start, home = (Path(os.path.realpath(os.path.expanduser(path))) for path in (folder, "~"))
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


def find_project_key(folder: Folder) -> str:
    """Return the name under which a folder's pins and snapshots are kept. A move keeps it."""
    places = list_project_folders(folder)
    first_path = Path(find_origin(places[-1]), places[0].relative_to(places[-1]))
    return hashlib.sha256(os.fsencode(first_path)).hexdigest()[:24]


def remember_project(folder: Folder) -> None:
    """Note a project that has pins or snapshots, so that it is recognised after a move."""
    remember_place(find_project_root(folder))


def holds_home(folder: Path) -> bool:
    """Return whether a folder is the home folder or above it, and so holds every project."""
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder)


def is_in_project(folder: str | None, root: Path) -> bool:
    """Return whether a session's recorded folder belongs to the project with this root."""
    if not folder or "\0" in folder or not os.path.isabs(folder):
        return False
    return find_project_root(folder) == root


def make_relative(path: str, folder: str | None) -> str:
    """Return a logged path from `folder` on, if it is inside. It may be another system's path."""
    base = (folder or "").rstrip("/\\")
    if base and path.startswith((f"{base}/", f"{base}\\")):
        return path[len(base) + 1 :]
    return path.removeprefix("./")
