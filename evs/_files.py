"""Reading, replacing and locking files."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evs._text import decode_text, normalise_newlines
from evs.errors import FileChanged, LimitExceeded


def data_folder() -> Path:
    """Return evs's own folder, which holds the default store, the snapshots and the locks."""
    from platformdirs import user_data_path

    return user_data_path("evs", appauthor=False)


def read_text(path: Path, max_bytes: int) -> str:
    """Read a small text file, whatever encoding and line ends an editor gave it."""
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise LimitExceeded(f"{path} is over the limit of {max_bytes:,} bytes. Shorten it.")
    return normalise_newlines(decode_text(data, path))


def read_content(path: Path) -> bytes | None:
    """Return a file's bytes, a link's target, or None if neither is there."""
    try:
        return os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def replace_file(path: Path, data: bytes, mode: int | None) -> None:
    """Put a file in place atomically, never writing through a link.

    `mode` is an `st_mode`, or None for the default. A link's mode makes a link to `data`.
    """
    staging = path.with_name(f".evs-{os.urandom(16).hex()}")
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


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file whole or not at all. A link stays a link, and a file keeps its mode."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    replace_file(target, data, target.stat().st_mode if target.exists() else None)


def write_if_unchanged(path: str | os.PathLike[str], expected: bytes | None, data: bytes) -> None:
    """Replace a file's bytes if they are still as expected. Of several such writers, one wins.

    Args:
        path: The file. Missing folders are created.
        expected: The bytes that were last read, or None if the file must not exist.
        data: The new bytes.

    Raises:
        FileChanged: The file holds something else, and was left alone.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with lock_folder(target.parent):
        if read_content(target) != expected:
            raise FileChanged(f"{path} has changed since it was read. Read it again, then retry.")
        write_atomically(target, data)


@contextmanager
def lock_folder(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Keep other threads and processes out of a folder, by whatever path they reach it.

    The lock file is in evs's own folder, and the lock ends with its holder, so none is stale.
    """
    from filelock import FileLock

    identity, own = os.stat(folder), data_folder()
    own.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(own / "locks" / f"{identity.st_dev}-{identity.st_ino}.lock"):
        yield
