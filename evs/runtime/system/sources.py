"""Sources of system context, and the usual ones: instruction files, the date and git."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from evs._files import read_text
from evs._project import Folder
from evs.errors import EvsError
from evs.eventstore.limits import MIB
from evs.eventstore.log import is_name

T = TypeVar("T")

INSTRUCTIONS_MAX_BYTES = MIB
GIT_WAIT_S = 5.0
GIT_MAX_PATHS = 20


class Absent(Enum):
    UNAVAILABLE = "unavailable"
    """It could not be read just now, so what the model was last told still stands."""
    REMOVED = "removed"
    """It is known to be gone, and the model is told."""


UNAVAILABLE = Absent.UNAVAILABLE
REMOVED = Absent.REMOVED


@dataclass(frozen=True)
class Codec(Generic[T]):
    """Between a value and plain JSON values. Sources are compared decoded, never as prose."""

    encode: Callable[[T], Any]
    decode: Callable[[Any], T]

    @classmethod
    def of(cls, kind: Any) -> "Codec[Any]":
        """The codec of any type that msgspec knows: `date`, `set[str]`, a dataclass…"""
        return cls(msgspec.to_builtins, lambda stored: msgspec.convert(stored, kind))


@dataclass(frozen=True)
class Source(Generic[T]):
    key: str
    load: Callable[[], T | Absent]
    """Called just before each request. An exception counts as `UNAVAILABLE`."""
    render: Callable[[T], str] = str
    changed: Callable[[T, T], str] | None = None
    """The text for a change from the first value to the second. By default `render` restates it."""
    removed: Callable[[T], str] | None = None
    codec: Codec[T] = field(default_factory=lambda: Codec.of(Any))

    def __post_init__(self) -> None:
        if not is_name(self.key):
            raise EvsError(f"{self.key!r} cannot name a system source. Use printable text.")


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
