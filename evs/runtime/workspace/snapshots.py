"""The snapshots of one project: each a commit with no parent, held by a ref."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from evs.errors import WorkspaceError
from evs.eventstore import codec
from evs.runtime.workspace.changes import FileTree
from evs.runtime.workspace.git import Git
from evs.runtime.workspace.scan import TreeManifest

ID_CHARS = 12
_REFS = "refs/snapshots/"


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
