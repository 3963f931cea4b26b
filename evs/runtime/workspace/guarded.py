"""Changing a file only if it still holds what the writer last saw."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evs.errors import FileChanged, WorkspaceError


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Keep out other threads and processes. The lock ends with its holder, so none is stale."""
    try:
        import fcntl
    except ImportError:
        raise WorkspaceError("Snapshots need POSIX file locks. On Windows, use WSL.") from None
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def write_if_unchanged(path: str | os.PathLike[str], expected: bytes | None, data: bytes) -> None:
    """Replace a file's bytes if they are still `expected`; None means that it must not exist.

    Otherwise `FileChanged` is raised. Of several processes that expect the same bytes, one wins.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with folder_lock(target.parent):
        if read_content(target) != expected:
            raise FileChanged(f"{path} has changed since it was read. Read it again, then retry.")
        replace_file(target, data, None if expected is None else target.stat().st_mode)


def read_content(path: Path) -> bytes | None:
    """A file's bytes, where a link points, or None if neither is there."""
    try:
        return os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def replace_file(path: Path, data: bytes, mode: int | None) -> None:
    """Put a file or a link in place in one step, never writing through a link."""
    staging = path.with_name(f".evs-{uuid.uuid4().hex}")
    try:
        if mode is not None and stat.S_ISLNK(mode):
            staging.symlink_to(os.fsdecode(data))
        else:
            staging.touch(0o666 if mode is None else 0o600, exist_ok=False)
            staging.write_bytes(data)
            if mode is not None:
                staging.chmod(stat.S_IMODE(mode))
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)
