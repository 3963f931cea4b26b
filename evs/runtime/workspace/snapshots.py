"""A project's snapshots, each a commit with no parent: store, compare and apply them."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec import Struct, structs

from evs._files import lock_folder, read_content, replace_file
from evs.errors import FileChanged, WorkspaceError
from evs.eventstore import codec
from evs.runtime.workspace.git import Git, remove_read_only, split_nul
from evs.runtime.workspace.scan import TreeManifest

ID_CHARS = 12
STATE_FILE, PREVIEW_FILE, SCRATCH_FOLDER = "notes.json", "preview.json", "scratch"
_REFS = "refs/snapshots/"
_STEP_LABEL = re.compile(r"(push|pop|compaction) of (root|f\d+) in .+")
_Status = Literal["added", "deleted", "modified", "mode"]
_STATUSES: dict[str, _Status] = {"A": "added", "D": "deleted"}


class FileVersion(Struct, frozen=True):
    blob: str
    mode: int


class FileChange(Struct, frozen=True):
    path: str
    status: _Status
    old: FileVersion | None
    new: FileVersion | None
    lines_added: int | None = 0
    """None for a binary file."""
    lines_removed: int | None = 0


class FileTree(Struct, frozen=True):
    """The project at one moment."""

    tree: str
    manifest: TreeManifest


class Difference(Struct, frozen=True):
    changes: list[FileChange]
    skipped: dict[str, str]
    """Paths that seem to differ only because one side left them out, with the reason."""
    patch: str = ""


def compare(
    git: Git,
    old: FileTree,
    new: FileTree,
    paths: Sequence[str],
    patch: bool = False,
    *,
    restoring: bool = False,
) -> Difference:
    """Return the changes from `old` to `new`. When `restoring`, `old` is what is on the disk."""
    options = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", old.tree, new.tree)
    fields = split_nul(git(*options, "-z", "--raw", "--numstat", "--", *paths))
    total = len(fields) // 3
    found = {}
    for index, counts in enumerate(fields[2 * total :]):
        old_mode, new_mode, old_blob, new_blob, letter = fields[2 * index][1:].split()
        path = fields[2 * index + 1]
        before = _make_version(old, path, old_mode, old_blob)
        after = _make_version(new, path, new_mode, new_blob)
        status = _STATUSES.get(letter, "mode" if old_blob == new_blob else "modified")
        added, removed = (int(n) if n.isdigit() else None for n in counts.split("\t")[:2])
        found[path] = FileChange(path, status, before, after, added, removed)
    for change in _find_mode_changes(git, old, new, paths):
        found.setdefault(change.path, change)

    blocked = _find_blocked(old.manifest, new.manifest, found.values())
    for path in list(blocked) if restoring else ():
        # Where nothing is, a file destroys nothing, even if its folder is now ignored.
        if old.manifest.why_skipped(path) == "ignored" and _is_vacant(git.folder / path):
            del blocked[path]
    changes = [change for path, change in sorted(found.items()) if path not in blocked]
    text = git(*options, "--patch", "--", *paths).decode(errors="replace") if patch else ""
    return Difference(changes, blocked, text)


def _make_version(files: FileTree, path: str, git_mode: str, blob: str) -> FileVersion | None:
    mode = int(git_mode, 8)
    return FileVersion(blob, files.manifest.mode(path, mode)) if mode else None


def _find_mode_changes(
    git: Git, old: FileTree, new: FileTree, paths: Sequence[str]
) -> Iterator[FileChange]:
    """Permissions that differ in ways that git does not see."""
    before, after = old.manifest, new.manifest
    if (before.modes, before.usual_modes) == (after.modes, after.usual_modes):
        return
    for entry in split_nul(git("ls-tree", "-r", "-z", new.tree, "--", *paths)):
        facts, path = entry.split("\t", 1)
        mode, _, blob = facts.split()
        versions = _make_version(old, path, mode, blob), _make_version(new, path, mode, blob)
        if versions[0] != versions[1]:
            yield FileChange(path, "mode", *versions)


def _find_blocked(
    old: TreeManifest, new: TreeManifest, changes: Iterable[FileChange]
) -> dict[str, str]:
    """A path that was left out is not absent: it must be neither deleted nor overwritten."""
    holding = {up: why for path, why in old.skipped.items() for up in _list_parents(path)}
    blocked = {}
    for change in changes:
        path = change.path
        if change.old is None:
            why = old.why_skipped(path) or holding.get(path)
        else:
            why = new.why_skipped(path) if change.new is None else None
        if why:
            blocked[path] = why
    return blocked


def _is_vacant(path: Path) -> bool:
    """Return whether nothing is at a path, and no file or link is in the way to it."""
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    return nearest != path and nearest.is_dir() and nearest.resolve() == nearest


def apply(git: Git, changes: Sequence[FileChange]) -> None:
    """Make the changes on the disk. If one fails, those before it are taken back."""
    root = git.folder
    blobs = _read_blobs(git, [v.blob for change in changes for v in (change.old, change.new) if v])
    _check_folders(root, changes)
    with ExitStack() as undo:
        # Deletions go first, since a file may be where a folder or a link to one must come.
        for change in sorted(changes, key=lambda change: change.new is not None):
            _apply_change(root, change, blobs)
            inverse = structs.replace(change, old=change.new, new=change.old)
            undo.callback(_apply_change, root, inverse, blobs)
        undo.pop_all()


def _apply_change(root: Path, change: FileChange, blobs: dict[str, bytes]) -> None:
    """Write or delete a file, if it is still as `old` says."""
    path = root / change.path
    if Path(os.path.realpath(path.parent)) != path.parent:
        raise FileChanged(f"A link has taken the place of {path.parent}. Preview again.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock_folder(path.parent):
            if read_content(path) != (change.old and blobs[change.old.blob]):
                raise FileChanged(f"{change.path} changed during the restore. Preview again.")
            if change.new is None:
                path.unlink()
            else:
                _remove_empty_folders(path)
                replace_file(path, blobs[change.new.blob], change.new.mode)
    except OSError as error:
        raise WorkspaceError(
            f"Cannot restore {change.path}: {error.strerror}. Mend that, or name the other paths."
        ) from error
    if change.new is None:
        with suppress(OSError):
            for parent in _list_parents(change.path):
                (root / parent).rmdir()


def _list_parents(path: str) -> list[str]:
    """Return the folders above a path as git names them, the nearest first."""
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]


def _check_folders(root: Path, changes: Sequence[FileChange]) -> None:
    """Refuse before the first write if a file or a link is where a folder is needed."""
    deleted = {change.path for change in changes if change.new is None}
    for folder in {up for change in changes if change.new for up in _list_parents(change.path)}:
        if deleted.intersection([folder, *_list_parents(folder)]):
            continue
        with suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISDIR((root / folder).lstat().st_mode):
                raise WorkspaceError(
                    f"{folder} is no longer a folder. Restore {folder} as a whole."
                )


def _remove_empty_folders(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)


def _read_blobs(git: Git, ids: Sequence[str]) -> dict[str, bytes]:
    wanted = list(dict.fromkeys(ids))
    printed = git("cat-file", "--batch", given="".join(f"{blob}\n" for blob in wanted).encode())
    blobs, position = {}, 0
    for blob in wanted:
        start = printed.index(b"\n", position) + 1
        size = printed[position:start].split()[-1]
        if not size.isdigit():
            raise WorkspaceError(f"The snapshot has lost its object {blob}. No file was changed.")
        blobs[blob] = printed[start : start + int(size)]
        position = start + int(size) + 1
    return blobs


class Snapshot(Struct, frozen=True):
    id: str
    time: int
    """Microseconds since 1970."""
    label: str
    files: FileTree
    automatic: bool = False
    """Taken at a session's step, and never restored. Only these go to the disk budget."""

    @property
    def skipped(self) -> dict[str, str]:
        """Why each file or folder that the snapshot lacks was left out."""
        return self.files.manifest.skipped


class _CommitMessage(Struct):
    time: int
    label: str
    manifest: TreeManifest
    automatic: bool | None = None
    """None from 0.1.0, which marked these only by their labels."""


class SnapshotStore:
    def __init__(self, git: Git, repository: Path) -> None:
        self.git, self.repository = git, repository

    @contextmanager
    def locked(self) -> Iterator[None]:
        with lock_folder(self.repository.parent):
            # Nobody else is at work, so whatever git left locked is from a killed process.
            for stale in self.repository.glob("*.lock"):
                stale.unlink()
            yield

    def add(self, files: FileTree, label: str, automatic: bool) -> Snapshot:
        return self.replace(Snapshot("", time.time_ns() // 1000, label, files, automatic))

    def replace(self, snapshot: Snapshot) -> Snapshot:
        """Write a snapshot under its id, which its first commit gives it."""
        files = snapshot.files
        message = _CommitMessage(snapshot.time, snapshot.label, files.manifest, snapshot.automatic)
        commit = self.git.line("commit-tree", files.tree, given=codec.encode(message))
        name = snapshot.id or commit[:ID_CHARS]
        self.git("update-ref", _REFS + name, commit)
        return structs.replace(snapshot, id=name)

    def all(self, prefix: str = "") -> list[Snapshot]:
        """The oldest first."""
        if not self.repository.exists():
            return []
        form = "--format=%(refname:lstrip=2) %(tree) %(contents)"
        snapshots = []
        for line in self.git("for-each-ref", form, f"{_REFS}{prefix}*").split(b"\n"):
            if line:
                name, tree, text = line.split(b" ", 2)
                said = codec.decode(text, _CommitMessage)
                files = FileTree(tree.decode(), said.manifest)
                if said.automatic is None:
                    said.automatic = bool(_STEP_LABEL.fullmatch(said.label))
                snapshots.append(
                    Snapshot(name.decode(), said.time, said.label, files, said.automatic)
                )
        return sorted(snapshots, key=lambda snapshot: snapshot.time)

    def list_ids(self) -> list[str]:
        """Return the ids, also of damaged snapshots."""
        return self.git.line("for-each-ref", "--format=%(refname:lstrip=2)", _REFS).split()

    def find(self, prefix: str) -> list[Snapshot]:
        """Return those whose ids begin with what a user typed."""
        return self.all(prefix) if re.fullmatch("[0-9a-f]+", prefix) else []

    def get(self, prefix: str) -> Snapshot:
        found = self.find(prefix)
        if len(found) > 1:
            raise WorkspaceError(
                f"{len(found)} snapshots start with {prefix}. Type more of the id."
            )
        if not found:
            raise WorkspaceError(
                f"{self.git.folder} has no snapshot {prefix!r}. If it had, `evs snapshot clean` "
                "dropped it, or it was automatic and went to the disk budget. "
                "`evs snapshot list` shows those there are."
            )
        return found[0]

    def drop(self, ids: Iterable[str]) -> None:
        """Forget these, and free what only they held, with the debris of interrupted commands."""
        orders = "".join(f"delete {_REFS}{name}\n" for name in ids)
        self.git("update-ref", "--stdin", given=orders.encode())
        for debris in self.repository.glob("objects/*/*tmp[_-]*"):
            remove_read_only(debris)
        self.git("pack-refs", "--all")
        self.git("repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index")
        self.git("prune", "--expire=now")

    def purge(self, ids: Iterable[str]) -> None:
        """Drop these, and all that describes the latest capture, whose files the index keeps."""
        for name in (STATE_FILE, PREVIEW_FILE, SCRATCH_FOLDER):
            remove_read_only(self.repository.parent / name)
        for index in self.repository.glob("index*"):
            index.unlink()
        self.drop(ids)

    def count_bytes(self, snapshots: Sequence[Snapshot]) -> int:
        """Return the disk space that these snapshots need."""
        refs = "".join(f"{_REFS}{snapshot.id}\n" for snapshot in snapshots).encode()
        return int(self.git("rev-list", "--objects", "--disk-usage", "--stdin", given=refs))

    def disk_bytes(self) -> int:
        found = (
            os.lstat(os.path.join(folder, name))
            for folder, _, files in os.walk(self.repository)
            for name in files
        )
        # Windows does not count blocks.
        return sum(getattr(facts, "st_blocks", 0) * 512 or facts.st_size for facts in found)
