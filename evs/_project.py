"""What a project is: the git repository that holds a folder, or else the folder itself."""

import os
from pathlib import Path

Folder = str | os.PathLike[str]


def list_project_folders(folder: Folder = ".") -> list[Path]:
    """Return a folder and those above it, up to its project's root, with links resolved."""
    start, home = (Path(os.path.realpath(os.path.expanduser(path))) for path in (folder, "~"))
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
