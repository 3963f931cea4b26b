"""`Workspace`: capture, compare and restore a project's files."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TypeVar

from msgspec import Struct, structs

from evs._files import data_folder, replace_file
from evs._moves import follow_move
from evs._project import find_project_key, holds_home, list_project_folders, remember_project
from evs.errors import FileChanged, WorkspaceError
from evs.eventstore import codec
from evs.eventstore.limits import MIB
from evs.runtime.workspace.git import Git, borrow_index, create_repository, remove_read_only
from evs.runtime.workspace.scan import Scan, TreeManifest, scan_files
from evs.runtime.workspace.snapshots import (
    PREVIEW_FILE,
    SCRATCH_FOLDER,
    STATE_FILE,
    Difference,
    FileChange,
    FileTree,
    Snapshot,
    SnapshotStore,
    apply,
    compare,
)

FILE_MAX_MIB = 10
BUDGET_MIB = 1024
# What a capture costs on disk besides its files: a commit, a ref and some trees.
CAPTURE_OVERHEAD_BYTES = 32 * 1024

Paths = Sequence[str | os.PathLike[str]]


class Preview(Struct, frozen=True):
    """What a restore would do."""

    snapshot: str
    paths: list[str]
    changes: list[FileChange]
    skipped: dict[str, str]
    """Paths that it will leave alone, with the reason."""
    patch: str = ""


class Restored(Struct, frozen=True):
    changes: list[FileChange]
    skipped: dict[str, str]
    undo: str | None
    """The snapshot of the files just before. None if there was nothing to do."""


_Changes = TypeVar("_Changes", Difference, Preview, Restored)


class _CaptureState(Struct):
    """What the next capture needs to know besides the index."""

    manifest: TreeManifest | None = None
    unsettled: list[str] = []
    used_bytes: int = 0
    """No less than what counts against the budget, so that the disk is measured only near it."""


class Workspace:
    """A project's files: the git repository that `folder` is in, or else `folder` itself.

    Snapshots are kept in the user's data folder. The project's own `.git` is only ever read.
    If `folder` was a project before it became part of the repository, its snapshots from then are
    there too. They cover only its own files.

    Args:
        folder: Any folder of the project.
        file_max_bytes: Larger files are skipped. Default: `EVS_SNAPSHOT_FILE_MIB`, or 10 MiB.
        budget_bytes: Disk space for automatic snapshots. Default: `EVS_SNAPSHOT_BUDGET_MIB`, or
            1 GiB.

    Raises:
        WorkspaceError: The folder is missing or holds the home folder, or a limit is no number.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = ".",
        *,
        file_max_bytes: int | None = None,
        budget_bytes: int | None = None,
    ) -> None:
        *self._subfolders, root = _list_folders(Path(folder))
        self._file_max_bytes = _resolve_limit(file_max_bytes, "EVS_SNAPSHOT_FILE_MIB", FILE_MAX_MIB)
        self._budget_bytes = _resolve_limit(budget_bytes, "EVS_SNAPSHOT_BUDGET_MIB", BUDGET_MIB)
        self._data = data_folder().resolve()
        self._open(root)
        if self._home.exists():
            remember_project(self.root)

    def _open(self, root: Path) -> None:
        self.root = root
        self._is_repository = (root / ".git").exists()
        self._home = self._data / "snapshots" / find_project_key(root)
        self._preview_file = self._home / PREVIEW_FILE
        self._repository = self._home / "objects.git"
        self._git = Git.own(self._repository, self.root)
        self._snapshots = SnapshotStore(self._git, self._repository)

    def capture(self, label: str = "", *, automatic: bool = False) -> Snapshot:
        """Take a snapshot.

        Args:
            label: Shown in the list of snapshots.
            automatic: It may be dropped, oldest first, when such snapshots pass the disk budget.
        """
        with self._locked():
            snapshot, state = self._capture(self._git, label, automatic)
            if state.used_bytes > self._budget_bytes:
                self._clean(None)
        return snapshot

    def snapshots(self) -> list[Snapshot]:
        """Return the snapshots, oldest first."""
        found = (one for each in (self, *self._earlier) for one in each._snapshots.all())
        return sorted(found, key=lambda snapshot: snapshot.time)

    def diff(
        self, old: str, new: str | None = None, paths: Paths = (), *, patch: bool = False
    ) -> Difference:
        """Return what changed between two snapshots.

        Args:
            old: A snapshot's id.
            new: Another, or None for the files as they are now.
            paths: Compare only these. A relative one starts at the project's root.
            patch: Include the lines that changed.

        Raises:
            WorkspaceError: There is no such snapshot, or a path is outside the project.
        """
        earlier = self._find_earlier(old)
        if new is not None and self._find_earlier(new) is not earlier:
            self._snapshots.get(new if earlier else old)  # an unknown id has its own error
            raise WorkspaceError(
                f"{old} and {new} are snapshots of different folders, since the project became "
                "part of a repository between them. Compare each with the files as they are now."
            )
        if earlier:
            found = earlier.diff(old, new, self._to_paths_in(earlier, paths), patch=patch)
            return _rebase(found, earlier.root, self.root)
        before, within = self._snapshots.get(old).files, self._to_git_paths(paths)
        if new is not None:
            return compare(self._git, before, self._snapshots.get(new).files, within, patch)
        with self._locked(), self._stage_current() as (git, now):
            return compare(git, before, now, within, patch)

    def preview(self, snapshot: str, paths: Paths = (), *, patch: bool = False) -> Preview:
        """Return what restoring a snapshot would do.

        Args:
            snapshot: Its id.
            paths: As for `diff`.
            patch: As for `diff`.

        Raises:
            WorkspaceError: There is no such snapshot or path.
        """
        if earlier := self._find_earlier(snapshot):
            planned = earlier.preview(snapshot, self._to_paths_in(earlier, paths), patch=patch)
            return _rebase(planned, earlier.root, self.root)
        target, within = self._snapshots.get(snapshot), self._to_git_paths(paths)
        with self._locked(), self._stage_current() as (git, now):
            found = compare(git, now, target.files, within, patch, restoring=True)
            for path in sorted(set(within) - {change.path for change in found.changes}):
                if why := target.files.manifest.why_skipped(path) or now.manifest.why_skipped(path):
                    found.skipped[path] = why
                elif not any(git("ls-tree", f.tree, "--", path) for f in (now, target.files)):
                    raise WorkspaceError(f"{path} is in neither the snapshot nor the project.")
        return Preview(target.id, within, found.changes, found.skipped, found.patch)

    def restore(self, preview: Preview) -> Restored:
        """Restore files, after a capture that can undo it. Only `clean` drops either snapshot.

        Args:
            preview: What to do, from `preview`.

        Raises:
            FileChanged: A file has changed since the preview. Nothing was restored.
            WorkspaceError: A file cannot be written. Those before it were taken back.
        """
        if earlier := self._find_earlier(preview.snapshot):
            restored = earlier.restore(_rebase(preview, self.root, earlier.root))
            return _rebase(restored, earlier.root, self.root)
        with self._locked():
            target = self._snapshots.get(preview.snapshot)
            if target.automatic:
                self._snapshots.replace(structs.replace(target, automatic=False))
            if not preview.changes:
                return Restored([], preview.skipped, None)
            synced = self._git.setting(
                GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="core.fsync", GIT_CONFIG_VALUE_0="all"
            )
            undo, _ = self._capture(synced, f"before restoring {target.id}", automatic=False)
            found = compare(self._git, undo.files, target.files, preview.paths, restoring=True)
            _refuse_unseen(found.changes, preview.changes)
            try:
                apply(self._git, found.changes)
            except WorkspaceError as error:
                problem = f"{error} Snapshot {undo.id} has the files as they were."
                raise type(error)(problem) from error
        return Restored(found.changes, preview.skipped, undo.id)

    def clean(self, *, keep: int | None = None) -> list[Snapshot]:
        """Drop and return the oldest automatic snapshots beyond the budget, never the latest.

        Args:
            keep: Also drop all but this many snapshots, automatic or not.
        """
        with self._locked():
            return self._clean(keep)

    def disk_bytes(self) -> int:
        return self._snapshots.disk_bytes()

    @cached_property
    def _earlier(self) -> list["Workspace"]:
        """The workspaces that folders below the root had while they were projects."""
        found = [copy(self) for _ in self._subfolders]
        for workspace, folder in zip(found, self._subfolders, strict=True):
            workspace._subfolders = []
            workspace._open(folder)
        return [workspace for workspace in found if workspace._repository.exists()]

    def _find_earlier(self, snapshot: str) -> "Workspace | None":
        """Return the earlier workspace that has a snapshot, unless this one has it."""
        holder = next((each for each in self._earlier if each._snapshots.find(snapshot)), None)
        return None if holder is None or self._snapshots.find(snapshot) else holder

    def _to_paths_in(self, earlier: "Workspace", paths: Paths) -> list[Path]:
        inside = [self.root / path for path in self._to_git_paths(paths)]
        return [] if any(map(earlier.root.is_relative_to, inside)) else inside

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._data.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._home.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self._snapshots.locked():
            if not self._repository.exists():
                remember_project(self.root)
                create_repository(self._repository)
            yield

    def _capture(self, git: Git, label: str, automatic: bool) -> tuple[Snapshot, _CaptureState]:
        state, index = self._load_state(), self._repository / "index"
        if not index.exists():
            state = _CaptureState()
            if self._is_repository:
                objects = self._repository / "objects"
                borrow_index(Git(self.root), git, index, objects, self._file_max_bytes)
            state.used_bytes = self.disk_bytes()
        found = self._scan(git, state)
        used_bytes = state.used_bytes + found.added_bytes + CAPTURE_OVERHEAD_BYTES
        state = _CaptureState(found.manifest, found.unsettled, used_bytes)
        # State before index: if the process dies in between, git still sees the files as changed.
        self._save_state(state)
        return SnapshotStore(git, self._repository).add(
            FileTree(found.stage(git), found.manifest), label, automatic
        ), state

    @contextmanager
    def _stage_current(self) -> Iterator[tuple[Git, FileTree]]:
        """The files as they are now, in an index and objects that are thrown away afterwards."""
        scratch = self._home / SCRATCH_FOLDER
        remove_read_only(scratch)
        (scratch / "objects" / "info").mkdir(parents=True)
        try:
            (scratch / "objects/info/alternates").write_bytes(b"../../objects.git/objects\n")
            with suppress(FileNotFoundError):
                shutil.copy2(self._repository / "index", scratch / "index")
            git = self._git.setting(
                GIT_INDEX_FILE=scratch / "index", GIT_OBJECT_DIRECTORY=scratch / "objects"
            )
            found = self._scan(git, self._load_state())
            yield git, FileTree(found.stage(git), found.manifest)
        finally:
            remove_read_only(scratch)

    def _scan(self, git: Git, state: _CaptureState) -> Scan:
        # Without a repository, git lists the files against an index that is always empty.
        lister = (
            Git(self.root)
            if self._is_repository
            else git.setting(GIT_INDEX_FILE=self._home / "none")
        )
        found = scan_files(
            lister, git, state.manifest, state.unsettled, self._file_max_bytes, self._data
        )
        if found.added_bytes > self._budget_bytes:
            raise WorkspaceError(
                f"The new files in {self.root} take {found.added_bytes // MIB} MiB, more than the "
                "snapshots' whole budget. List some in .gitignore, or raise the budget."
            )
        return found

    def _clean(self, keep: int | None) -> list[Snapshot]:
        every = self._snapshots.all()
        dropped = every[: -max(keep, 1)] if keep is not None else []
        self._snapshots.drop(one.id for one in dropped)
        asked_for = [one for one in every[len(dropped) :] if not one.automatic]
        spare = [one for one in every[len(dropped) : -1] if one.automatic]
        while True:
            used = self.disk_bytes() - self._snapshots.count_bytes(asked_for)
            if used <= self._budget_bytes or not spare:
                break
            oldest = spare[: max(1, len(spare) // 4)]
            self._snapshots.drop(one.id for one in oldest)
            dropped, spare = dropped + oldest, spare[len(oldest) :]
        state = self._load_state()
        self._save_state(_CaptureState(state.manifest, state.unsettled, used))
        return dropped

    def _load_state(self) -> _CaptureState:
        try:
            return codec.decode((self._home / STATE_FILE).read_bytes(), _CaptureState)
        except (FileNotFoundError, ValueError):
            return _CaptureState()

    def _save_state(self, state: _CaptureState) -> None:
        replace_file(self._home / STATE_FILE, codec.encode(state), 0o600)

    def _to_git_paths(self, paths: Paths) -> list[str]:
        """Paths as git names them. A relative one starts at the project's root."""
        inside = []
        for given in paths:
            path = Path(os.path.normpath(self.root / given))
            if not path.is_relative_to(self.root):
                raise WorkspaceError(f"{given} is outside the project, {self.root}.")
            if path == self.root:
                return []
            inside.append(path.relative_to(self.root).as_posix())
        return inside


def save_preview(workspace: Workspace, preview: Preview) -> None:
    """Keep the preview that the user was shown, until a later command confirms it."""
    workspace._home.mkdir(exist_ok=True, mode=0o700)  # the snapshot may be an earlier workspace's
    replace_file(workspace._preview_file, codec.encode(structs.replace(preview, patch="")), 0o600)


def check_saved_preview(workspace: Workspace, planned: Preview) -> None:
    """Refuse if a file that the last preview of this snapshot covered has changed since."""
    try:
        shown = codec.decode(workspace._preview_file.read_bytes(), Preview)
    except (FileNotFoundError, ValueError):
        return
    if shown.snapshot == planned.snapshot:
        covered = [
            change
            for change in planned.changes
            if any(map(PurePosixPath(change.path).is_relative_to, shown.paths or ["."]))
        ]
        _refuse_unseen(covered, shown.changes)


def discard_preview(workspace: Workspace) -> None:
    workspace._preview_file.unlink(missing_ok=True)


def _refuse_unseen(planned: Sequence[FileChange], previewed: Sequence[FileChange]) -> None:
    """Raise `FileChanged` if a restore would now do anything that the preview did not show."""
    if unseen := sorted(change.path for change in set(planned) - set(previewed)):
        more = f" and {len(unseen) - 1} more" if len(unseen) > 1 else ""
        raise FileChanged(
            f"{unseen[0]}{more} changed since the preview, so nothing was restored. Preview again."
        )


def _rebase(found: _Changes, old_root: Path, new_root: Path) -> _Changes:
    """Return a result with its paths relative to another folder."""

    def move(path: str) -> str:
        return (old_root / path).relative_to(new_root).as_posix()

    changes = [structs.replace(change, path=move(change.path)) for change in found.changes]
    skipped = {move(path): why for path, why in found.skipped.items()}
    if isinstance(found, Preview):
        found = structs.replace(found, paths=list(map(move, found.paths)))
    return structs.replace(found, changes=changes, skipped=skipped)


def _list_folders(folder: Path) -> list[Path]:
    """Return a folder and those above it, up to the root that is captured."""
    if not follow_move(folder.absolute()).is_dir():
        raise WorkspaceError(f"{folder} is not a folder, so it has no files to capture.")
    folders = list_project_folders(folder)
    if holds_home(root := folders[-1]):
        raise WorkspaceError(f"evs will not capture all of {root}. Go to a project's folder.")
    return folders


def _resolve_limit(given_bytes: int | None, variable: str, default_mib: int) -> int:
    if given_bytes is not None:
        return given_bytes
    value = os.environ.get(variable) or str(default_mib)
    if not value.isdecimal():
        raise WorkspaceError(f"{variable} must be a whole number of MiB, not {value!r}.")
    return int(value) * MIB
