"""Bringing an index up to date with the project's files, and noting what git would not keep."""

import os
import stat
import time
from collections import Counter
from functools import cache
from pathlib import Path

from msgspec import Struct, structs

from evs.runtime.workspace.git import Git, join_nul, read_output, split_nul

# Git compares times in whole seconds, so it can miss a change to a file this new.
SETTLE_S = 1.1


class TreeManifest(Struct, omit_defaults=True):
    """What a git tree leaves unsaid."""

    skipped: dict[str, str] = {}
    """Why each file or folder was left out."""
    usual_modes: tuple[int, int] = (0o644, 0o755)
    """The permissions of most plain files, and of most executable ones."""
    modes: dict[str, int] = {}
    """The permissions of all others. Git keeps only whether a file is executable."""

    def mode(self, path: str, git_mode: int) -> int:
        if not stat.S_ISREG(git_mode):
            return git_mode
        return stat.S_IFREG | self.modes.get(path, self.usual_modes[git_mode & 0o100 != 0])

    def why_skipped(self, path: str) -> str | None:
        """The reason if the path, or a folder that holds it, was left out."""
        while path and path not in self.skipped:
            path = os.path.dirname(path)
        return self.skipped.get(path)


class Scan(Struct):
    manifest: TreeManifest
    add: list[str]
    remove: list[str]
    added_bytes: int
    unsettled: list[str]
    """Files to look at again next time, whatever git says."""

    def stage(self, own: Git) -> str:
        """Update the index, and return its tree."""
        if self.remove:
            own("update-index", "-z", "--force-remove", "--stdin", given=join_nul(self.remove))
        if self.add:
            options = ("--add", "--remove", "--replace", "--stdin")
            own("update-index", "-z", *options, given=join_nul(self.add))
        return own.line("write-tree")


def scan_files(
    project: Git,
    own: Git,
    before: TreeManifest | None,
    unsettled: list[str],
    file_max_bytes: int,
    own_folder: Path,
) -> Scan:
    """Compare the files with the index. With no manifest from `before`, every file is looked at."""
    begun = time.time()
    running = [
        project.start("ls-files", "-z", "--cached", "--others", "--exclude-standard"),
        project.start(
            "ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"
        ),
        own.start("ls-files", "-z"),
        own.start("diff-files", "-z", "--name-only"),
    ]
    try:
        wanted, ignored, indexed, dirty = (
            set(split_nul(read_output(process))) for process in running
        )
    finally:
        for process in running:
            if process.returncode is None:
                process.kill()
                process.communicate()

    # Git also lists a folder that no pattern names, if all that it holds just now is ignored.
    listed = {path.rstrip("/") for path in ignored}
    skipped = dict.fromkeys(listed - set(map(os.path.dirname, listed)), "ignored")
    changed = (wanted - indexed) | (dirty & wanted)
    doubted = wanted if before is None else changed | wanted.intersection(unsettled)
    inspector = _Inspector(own.folder, file_max_bytes, own_folder)
    found: dict[str, os.stat_result] = {}
    for path in doubted:
        verdict = inspector.inspect(path, closely=path in changed)
        if isinstance(verdict, str):
            skipped[path.rstrip("/")] = verdict
        elif verdict is not None:
            found[path] = verdict

    remove = (indexed - wanted) | ((doubted - found.keys()) & indexed)
    return Scan(
        structs.replace(
            _record_modes(before, found, remove), skipped=dict(sorted(skipped.items()))
        ),
        add=sorted(changed & found.keys()),
        remove=sorted(remove),
        added_bytes=sum(found[path].st_size for path in changed & found.keys()),
        unsettled=[path for path, facts in found.items() if facts.st_ctime > begun - SETTLE_S],
    )


def _record_modes(
    before: TreeManifest | None, found: dict[str, os.stat_result], removed: set[str]
) -> TreeManifest:
    seen = {p: stat.S_IMODE(f.st_mode) for p, f in found.items() if stat.S_ISREG(f.st_mode)}
    if before is None:
        common = [mode for mode, _ in Counter(seen.values()).most_common()]
        plain = next((mode for mode in common if not mode & 0o100), 0o644)
        before = TreeManifest(usual_modes=(plain, next((m for m in common if m & 0o100), 0o755)))
    modes = {p: mode for p, mode in before.modes.items() if p not in removed and p not in found}
    modes |= {path: mode for path, mode in seen.items() if mode not in before.usual_modes}
    return TreeManifest(usual_modes=before.usual_modes, modes=dict(sorted(modes.items())))


class _Inspector:
    def __init__(self, root: Path, file_max_bytes: int, own_folder: Path) -> None:
        self._root, self._file_max_bytes = str(root), file_max_bytes
        self._own = os.path.join(own_folder, "")
        self._is_real = cache(lambda folder: Path(os.path.realpath(folder)) == Path(folder))

    def inspect(self, path: str, *, closely: bool) -> os.stat_result | str | None:
        """A file's facts if it is to be kept, the reason if it is not, or None if it is gone."""
        full = os.path.join(self._root, *path.rstrip("/").split("/"))
        try:
            facts = os.lstat(full)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not self._is_real(os.path.dirname(full)):
            return None  # a link has taken its folder's place
        if stat.S_ISDIR(facts.st_mode):
            return "another repository" if os.path.lexists(f"{full}/.git") else None
        if stat.S_ISLNK(facts.st_mode):
            return facts
        if not stat.S_ISREG(facts.st_mode):
            return "not a file"
        if facts.st_size > self._file_max_bytes:
            return "too large"
        if full.startswith(self._own):
            return "evs's own"
        return (closely and _unsafe_to_copy(full)) or facts


def _unsafe_to_copy(path: str) -> str | None:
    """Putting back an open database would damage it, and an evs store would lose its events."""
    base = path[:-4] if path.endswith(("-wal", "-shm")) else path
    # Told by name alone: closing such a file would drop this process's own locks on it.
    if os.path.exists(f"{base}-wal") and os.path.exists(base):
        return "an open database"
    try:
        with open(path, "rb") as file:
            is_store = file.read(16) == b"SQLite format 3\0" and b"evs_version" in file.read(
                1 << 18
            )
    except PermissionError:
        return "unreadable"
    except FileNotFoundError:
        return None
    return "evs's own" if is_store else None
