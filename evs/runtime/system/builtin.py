"""The sources that most coding agents want: instruction files, the date, the state of git."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from evs._files import read_text
from evs._project import Folder
from evs.eventstore.limits import MIB
from evs.runtime.system.sources import REMOVED, UNAVAILABLE, Absent, Codec, Source

INSTRUCTIONS_MAX_BYTES = MIB
GIT_WAIT_S = 5.0
GIT_MAX_PATHS = 20


def instruction_file(path: Folder = "AGENTS.md") -> Source[str]:
    """Return a source for an instruction file. One that is missing or empty counts as removed.

    Args:
        path: The file. While it cannot be read or decoded, its last text stands.
    """
    name, file = Path(path).name, Path(path).expanduser().absolute()

    def load() -> str | Absent:
        try:
            return read_text(file, INSTRUCTIONS_MAX_BYTES).strip() or REMOVED
        except FileNotFoundError:
            # A whole folder that is gone is more likely a volume that is not mounted.
            return REMOVED if file.parent.is_dir() else UNAVAILABLE

    return Source(
        f"file/{os.path.normpath(file)}",
        load,
        lambda text: f"Instructions from {name}:\n{text}",
        lambda _, text: f"{name} has changed. Its instructions are now:\n{text}",
        lambda _: f"{name} is gone, and its instructions no longer apply.",
        Codec.of(str),
    )


def current_date(today: Callable[[], date] = date.today) -> Source[date]:
    """Return a source for the date.

    Args:
        today: The clock.
    """
    return Source(
        "evs/date",
        today,
        lambda day: f"Today's date is {day}.",
        lambda _, day: f"The date is now {day}.",
        codec=Codec.of(date),
    )


@dataclass(frozen=True)
class GitState:
    branch: str
    commit: str
    paths: tuple[str, ...]
    """The first few paths that differ from the commit."""
    more_paths: int


def git_state(folder: Folder = ".") -> Source[GitState]:
    """Return a source for a repository's branch, commit and changed paths.

    Args:
        folder: Any folder of the repository.
    """
    where = Path(folder).expanduser().absolute()

    def load() -> GitState | Absent:
        status = ["status", "--porcelain=v2", "--branch", "--no-renames", "-z"]
        ran = subprocess.run(
            ["git", "--no-optional-locks", "-C", str(where), *status],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_WAIT_S,
            env=os.environ | {"LC_ALL": "C"},
        )
        if ran.returncode:
            return REMOVED if b"not a git repository" in ran.stderr else UNAVAILABLE
        return _parse_status(ran.stdout.decode("utf-8", "replace"))

    return Source(
        "evs/git",
        load,
        lambda state: f"Git is {_describe(state)}",
        lambda _, state: f"Git is now {_describe(state)}",
        lambda _: "The folder is no longer a git repository.",
        Codec.of(GitState),
    )


def _parse_status(output: str) -> GitState:
    fields_before_path = {"1": 8, "u": 10, "?": 1}
    headers, paths = {}, []
    for line in filter(None, output.split("\0")):
        if line[0] == "#":
            _, name, value = line.split(" ", 2)
            headers[name] = value
        else:
            paths.append(line.split(" ", fields_before_path[line[0]])[-1])
    shown = tuple(sorted(paths)[:GIT_MAX_PATHS])
    commit = headers["branch.oid"][:12]
    return GitState(headers["branch.head"], commit, shown, len(paths) - len(shown))


def _describe(state: GitState) -> str:
    # File names are quoted, since anyone who can add a file chooses them.
    paths = ", ".join(map(repr, state.paths))
    more = f" and {state.more_paths} more" if state.more_paths else ""
    changes = f"Changed: {paths}{more}." if paths else "Nothing is changed."
    return f"on branch {state.branch} at {state.commit}. {changes}"
