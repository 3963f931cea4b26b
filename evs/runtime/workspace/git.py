"""Running git: on the project to list its files, and on evs's own repository for all else."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping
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
_EXACT_BYTES = b"* -text -filter -ident -working-tree-encoding !eol !diff\n"

_CONVERTING = ("filter", "ident", "working-tree-encoding")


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
        except FileNotFoundError:
            if shutil.which("git"):
                raise
            raise WorkspaceError("Snapshots need git. Install it, and put it on PATH.") from None


def read_output(process: "subprocess.Popen[bytes]", given: bytes = b"") -> bytes:
    printed, complaint = process.communicate(given)
    # A folder that cannot be listed is only a warning to git, but its files would seem deleted.
    if process.returncode or b"could not open directory" in complaint:
        raise WorkspaceError(f"git failed: {complaint.decode(errors='replace').strip()}")
    return printed


def iter_objects(git: Git) -> Iterator[tuple[str, str, bytes]]:
    """Yield the id, type and content of every object, reachable or not, one at a time."""
    with git.start("cat-file", "--batch", "--batch-all-objects", "--unordered") as process:
        assert process.stdout
        while header := process.stdout.readline():
            name, kind, *size = header.decode().split()
            if not size:
                raise WorkspaceError(f"The object {name} is damaged.")
            yield name, kind, process.stdout.read(int(size[0]) + 1)[:-1]
        read_output(process)


def split_nul(printed: bytes) -> list[str]:
    """The fields of what a command printed under `-z`."""
    return os.fsdecode(printed).split("\0")[:-1]


def join_nul(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(path + "\0" for path in paths))


def remove_read_only(path: Path) -> None:
    """Remove a file of git's, or a folder of them. Windows removes none that is read-only."""
    if path.is_dir():
        for child in list(path.iterdir()):
            remove_read_only(child)
        path.rmdir()
    elif path.exists():
        path.chmod(stat.S_IWRITE)
        path.unlink()


def create_repository(repository: Path) -> None:
    """Make the repository beside its place, so that it appears whole or not at all."""
    staging = repository.with_suffix(".new")
    Git(repository.parent, _OWN_SETTINGS)("init", "-q", "--bare", "--template=", str(staging))
    (staging / "info").mkdir(exist_ok=True)
    (staging / "info" / "attributes").write_bytes(_EXACT_BYTES)
    with (staging / "config").open("ab") as config:
        config.write(b"[core]\n\tlooseCompression = 1\n\tquotePath = false\n[gc]\n\tauto = 0\n")
    staging.rename(repository)


def borrow_index(project: Git, own: Git, index: Path, objects: Path, file_max_bytes: int) -> None:
    """Start `index` as the project's, less each entry whose blob may not be the file's bytes.

    This is a head start for the first capture. The project's objects are an alternate for this one
    step. They are copied into a pack, still compressed, so that no snapshot depends on them, and
    git never refreshes their times.
    """
    places = project.line("rev-parse", "--git-path", "index", "--git-path", "objects")
    their_index, their_objects = (project.folder / line for line in places.split("\n"))
    staging = index.with_suffix(".borrowed")
    lender = own.setting(
        GIT_INDEX_FILE=staging,
        GIT_ALTERNATE_OBJECT_DIRECTORIES='"{}"'.format(
            str(their_objects).replace("\\", "\\\\").replace('"', '\\"')
        ),
    )
    try:
        # With its time kept, git still doubts the entries that are as new as the index.
        shutil.copy2(their_index, staging)
        blobs, doubtful = _sort_entries(project, lender, file_max_bytes)
        if not blobs:
            return
        lender("update-index", "-z", "--force-remove", "--stdin", given=join_nul(doubtful))
        wanted = "".join(f"{blob}\n" for blob in blobs).encode()
        lender("pack-objects", "-q", "--window=0", str(objects / "pack" / "pack"), given=wanted)
        staging.replace(index)
    except (WorkspaceError, FileNotFoundError):
        return  # no index yet, a split one, or another hash function: every file is read instead
    finally:
        staging.unlink(missing_ok=True)


def _sort_entries(project: Git, lender: Git, file_max_bytes: int) -> tuple[set[str], set[str]]:
    """The blobs that are worth copying, and the paths that must be read from the disk."""
    entries, doubtful = {}, set()
    for entry in split_nul(lender("ls-files", "-z", "--stage", "-v")):
        facts, path = entry.split("\t", 1)
        tag, mode, blob, stage = facts.split()
        # Other tags mark entries that git does not compare with the disk.
        if tag == "H" and stage == "0" and mode != "160000":
            entries[path] = blob
        else:
            doubtful.add(path)

    fields = split_nul(
        project("check-attr", "-z", "--stdin", *_CONVERTING, given=join_nul(entries))
    )
    for path, value in zip(fields[::3], fields[2::3], strict=True):
        if value not in ("unspecified", "unset"):
            doubtful.add(path)

    asked = "".join(f"{blob}\n" for blob in entries.values()).encode()
    sizes = lender("cat-file", "--batch-check=%(objectsize)", "--buffer", given=asked).splitlines()
    for path, size in zip(entries, sizes, strict=True):
        # Converted line ends show as a different size.
        if not size.isdigit() or not _read_size(lender.folder, path) == int(size) <= file_max_bytes:
            doubtful.add(path)
    return {blob for path, blob in entries.items() if path not in doubtful}, doubtful


def _read_size(folder: Path, path: str) -> int | None:
    try:
        return os.lstat(os.path.join(folder, path)).st_size
    except OSError:
        return None
