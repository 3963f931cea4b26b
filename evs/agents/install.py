"""The options, results and helpers that every agent's installer shares."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn, Protocol

from evs._files import write_atomically
from evs.errors import InstallRefused

VERSION_WAIT_S = 20


@dataclass(frozen=True, slots=True)
class InstallOptions:
    """`project` is the folder to install for, or None for the user. `store` is None for the
    default store. `boot` loads the project's hand-off text when a session starts. `fold` lets
    the plugin take popped frames out of the context."""

    project: Path | None = None
    store: str | None = None
    boot: bool = False
    fold: bool = True


@dataclass(frozen=True, slots=True)
class InstalledFile:
    path: Path
    action: Literal["wrote", "removed", "unchanged"]


@dataclass(frozen=True, slots=True)
class HealthCheck:
    """One line of `evs doctor`. The `detail` of a warning or a failure names the way out."""

    name: str
    state: Literal["ok", "absent", "warning", "failed"]
    detail: str


class Installer(Protocol):
    """The functions of an agent's setup module."""

    def install(self, options: InstallOptions) -> list[InstalledFile]: ...

    def uninstall(self, project: Path | None) -> list[InstalledFile]: ...

    def check(self, project: Path) -> list[HealthCheck]:
        """What is installed for the user and for this project, and whether it works."""


def build_python_command(module: str) -> list[str]:
    """Runs a module of this installation, whatever the agent's PATH and folder hold."""
    return [sys.executable, "-P", "-m", module]


def install_file(path: Path, data: bytes, *, private: bool = False) -> InstalledFile:
    """Write a file, unless it holds these bytes already."""
    if path.is_file() and path.read_bytes() == data:
        return InstalledFile(path, "unchanged")
    write_atomically(path, data, private=private)
    return InstalledFile(path, "wrote")


def refuse_edited(path: Path) -> NoReturn:
    raise InstallRefused(
        f"{path} has been edited, so nothing was changed. Move it away, then try again."
    )


def query_version(program: str) -> str | None:
    """What a program on the PATH says to `--version`, or None if it is absent or does not say."""
    found = shutil.which(program)
    if found is None:
        return None
    try:
        done = subprocess.run(
            [found, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_WAIT_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return next(iter(done.stdout.decode(errors="replace").split()), None)
