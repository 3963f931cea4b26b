"""Running git: on the project to list its files, and on evs's own repository for all else."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from evs.errors import WorkspaceError

# The user's settings must not convert, sign, cache or hook anything in evs's own repository.
_OWN_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "evs",
    "GIT_AUTHOR_EMAIL": "",
    "GIT_COMMITTER_NAME": "evs",
    "GIT_COMMITTER_EMAIL": "",
}
_EXACT_BYTES = "* -text -filter -ident -working-tree-encoding !eol !diff\n"


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def own(cls, repository: Path, folder: Path) -> "Git":
        """evs's repository, with the project as its work tree."""
        places = {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(folder)}
        return cls(folder, _OWN_SETTINGS | places)

    def setting(self, **variables: str | Path) -> "Git":
        added = {name: str(value) for name, value in variables.items()}
        return replace(self, variables={**self.variables, **added})

    def __call__(self, *arguments: str, given: bytes = b"") -> bytes:
        return read_output(self.start(*arguments), given)

    def line(self, *arguments: str, given: bytes = b"") -> str:
        return os.fsdecode(self(*arguments, given=given)).removesuffix("\n")

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        """Begin a command, to run it beside others. `read_output` returns its output."""
        # A git hook that runs evs has GIT_DIR and GIT_INDEX_FILE set to the user's own.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(("GIT_CONFIG_", "GIT_EXEC_PATH"))
        }
        quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
        try:
            return subprocess.Popen(
                ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments],
                cwd=self.folder,
                env={**inherited, **quiet, **self.variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except FileNotFoundError as error:
            if error.filename != "git":
                raise
            raise WorkspaceError("Snapshots need git. Install it, and put it on PATH.") from None


def read_output(process: "subprocess.Popen[bytes]", given: bytes = b"") -> bytes:
    printed, complaint = process.communicate(given)
    # A folder that cannot be listed is only a warning to git, but its files would seem deleted.
    if process.returncode or b"could not open directory" in complaint:
        raise WorkspaceError(f"git failed: {complaint.decode(errors='replace').strip()}")
    return printed


def split_nul(printed: bytes) -> list[str]:
    """The fields of what a command printed under `-z`."""
    return os.fsdecode(printed).split("\0")[:-1]


def join_nul(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(path + "\0" for path in paths))


def create_repository(repository: Path) -> None:
    """Make the repository beside its place, so that it appears whole or not at all."""
    staging = repository.with_suffix(".new")
    Git(repository.parent, _OWN_SETTINGS)("init", "-q", "--bare", "--template=", str(staging))
    (staging / "info").mkdir(exist_ok=True)
    (staging / "info" / "attributes").write_text(_EXACT_BYTES)
    with (staging / "config").open("a") as config:
        config.write("[core]\n\tlooseCompression = 1\n\tquotePath = false\n[gc]\n\tauto = 0\n")
    staging.rename(repository)
