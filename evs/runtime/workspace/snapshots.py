"""A project's snapshots, each a commit with no parent: store, compare and apply them."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from evs._files import lock_folder, read_content, replace_file
from evs.errors import FileChanged, WorkspaceError
from evs.eventstore import codec
from evs.runtime.workspace.git import Git, split_nul
from evs.runtime.workspace.scan import TreeManifest

ID_CHARS = 12
_REFS = "refs/snapshots/"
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
    git: Git, old: FileTree, new: FileTree, paths: Sequence[str], patch: bool
) -> Difference:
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
    holding = {str(up): why for path, why in old.skipped.items() for up in Path(path).parents}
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


def apply(git: Git, changes: Sequence[FileChange]) -> None:
    """Make the changes on the disk, each only if its file is still as `old` says."""
    root = git.folder
    blobs = _read_blobs(git, [v.blob for change in changes for v in (change.old, change.new) if v])
    _check_folders(root, changes)
    # Deletions go first, since a file may be where a folder or a link to one must come.
    for change in sorted(changes, key=lambda change: change.new is not None):
        path = root / change.path
        if os.path.realpath(path.parent) != str(path.parent):
            raise FileChanged(f"A link has taken the place of {path.parent}. Preview again.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock_folder(path.parent):
            if read_content(path) != (change.old and blobs[change.old.blob]):
                raise FileChanged(f"{change.path} changed during the restore. Preview again.")
            if change.new is None:
                path.unlink()
            else:
                _remove_empty_folders(path)
                replace_file(path, blobs[change.new.blob], change.new.mode)
        if change.new is None:
            with suppress(OSError):
                for parent in Path(change.path).parents[:-1]:
                    (root / parent).rmdir()


def _check_folders(root: Path, changes: Sequence[FileChange]) -> None:
    """Refuse before the first write if a file or a link is where a folder is needed."""
    deleted = {change.path for change in changes if change.new is None}
    for folder in {up for change in changes if change.new for up in Path(change.path).parents}:
        if any(str(up) in deleted for up in (folder, *folder.parents)):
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

    @property
    def skipped(self) -> dict[str, str]:
        """Why each file or folder that the snapshot lacks was left out."""
        return self.files.manifest.skipped


class _CommitMessage(Struct):
    time: int
    label: str
    manifest: TreeManifest


class SnapshotStore:
    def __init__(self, git: Git, repository: Path) -> None:
        self._git, self._repository = git, repository

    def add(self, files: FileTree, label: str) -> Snapshot:
        message = _CommitMessage(time.time_ns() // 1000, label, files.manifest)
        commit = self._git.line("commit-tree", files.tree, given=codec.encode(message))
        self._git("update-ref", _REFS + commit[:ID_CHARS], commit)
        return Snapshot(commit[:ID_CHARS], message.time, label, files)

    def all(self, prefix: str = "") -> list[Snapshot]:
        """The oldest first."""
        if not self._repository.exists():
            return []
        form = "--format=%(refname:lstrip=2) %(tree) %(contents)"
        snapshots = []
        for line in self._git("for-each-ref", form, f"{_REFS}{prefix}*").split(b"\n"):
            if line:
                name, tree, text = line.split(b" ", 2)
                said = codec.decode(text, _CommitMessage)
                files = FileTree(tree.decode(), said.manifest)
                snapshots.append(Snapshot(name.decode(), said.time, said.label, files))
        return sorted(snapshots, key=lambda snapshot: snapshot.time)

    def get(self, prefix: str) -> Snapshot:
        found = self.all(prefix) if re.fullmatch("[0-9a-f]+", prefix) else []
        if len(found) > 1:
            raise WorkspaceError(
                f"{len(found)} snapshots start with {prefix}. Type more of the id."
            )
        if not found:
            raise WorkspaceError(
                f"{self._git.folder} has no snapshot {prefix!r}; a clean-up may have dropped it. "
                "`evs snapshot list` shows those there are."
            )
        return found[0]

    def drop(self, snapshots: Sequence[Snapshot]) -> None:
        """Forget these, and free what only they held, with the debris of interrupted commands."""
        orders = "".join(f"delete {_REFS}{snapshot.id}\n" for snapshot in snapshots)
        self._git("update-ref", "--stdin", given=orders.encode())
        for debris in self._repository.glob("objects/*/*tmp[_-]*"):
            debris.unlink()
        self._git("pack-refs", "--all")
        self._git("repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index")
        self._git("prune", "--expire=now")

    def disk_bytes(self) -> int:
        return sum(
            os.lstat(os.path.join(folder, name)).st_blocks * 512
            for folder, _, files in os.walk(self._repository)
            for name in files
        )
