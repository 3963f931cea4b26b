"""Reading, replacing and locking files."""

import hashlib
import os
import re
import stat
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evs._text import decode_text, normalise_newlines
from evs.errors import FileChanged, LimitExceeded

PRIVATE = 0o600
"""The store's mode, and that of every file with unmasked text."""

CHECKSUM_MARK = b"evs sha256:"
_CHECKSUM = re.compile(CHECKSUM_MARK + rb"([0-9a-f]{64})[^\n]{0,8}\s*\Z")
_CHECKSUM_LINE_MAX_BYTES = 200


def data_folder() -> Path:
    """Return evs's own folder, which holds the default store and the snapshots."""
    from platformdirs import user_data_path

    return user_data_path("evs", appauthor=False)


def read_text(path: Path, max_bytes: int, *, warn: bool = True) -> str:
    """Read a small text file, whatever encoding and line ends an editor gave it."""
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise LimitExceeded(f"{path} is over the limit of {max_bytes:,} bytes. Shorten it.")
    return normalise_newlines(decode_text(data, path, warn=warn))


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
    with _stage(path) as staging:
        if mode is not None and stat.S_ISLNK(mode):
            staging.symlink_to(os.fsdecode(data))
        else:
            _create(staging, [data], mode)
        staging.replace(path)


def move_into_place(staged: Path, path: Path) -> None:
    """Replace a file in one step with one that is complete, and on the disk."""
    # Windows flushes only a file that is open for writing. A read-only one goes unflushed.
    with suppress(PermissionError), staged.open("rb+") as file:
        os.fsync(file.fileno())
    staged.replace(path)


def write_output(
    path: str | os.PathLike[str],
    chunks: Iterable[bytes],
    is_own: Callable[[Path], bool],
    *,
    private: bool = False,
) -> None:
    """Write a file for the user, whole or not at all, replacing only what evs wrote there.

    A link stays a link, and a file keeps its mode. A terminal or a pipe is written to as it is.

    Args:
        path: The file. Missing folders are created.
        chunks: Its content.
        is_own: Says whether the file that is there is evs's earlier output, with no edit.
        private: The content is unmasked, so only the owner may read it.

    Raises:
        FileChanged: Something else is there, and was left alone.
    """
    if _is_stream(path):
        with suppress(BrokenPipeError), open(path, "ab") as stream:
            stream.writelines(chunks)
        return
    target = Path(os.path.realpath(path))
    before = _read_version(target)
    if before and (not target.is_file() or (target.stat().st_size and not is_own(target))):
        raise FileChanged(
            f"{path} was not written by this command, or has been edited since, so it was left "
            "alone. Choose another name, or remove it."
        )
    mode = PRIVATE if private else target.stat().st_mode if before else None
    target.parent.mkdir(parents=True, exist_ok=True)
    with _stage(target) as staging:
        _create(staging, chunks, mode)
        if _read_version(target) != before:
            raise FileChanged(f"{path} changed meanwhile, so it was left alone. Try again.")
        move_into_place(staging, target)


def write_atomically(path: str | os.PathLike[str], data: bytes, *, private: bool = False) -> None:
    """Write a file that is known to be evs's to replace."""
    write_output(path, [data], lambda _: True, private=private)


def add_checksum(data: bytes, comment: str) -> bytes:
    """Append a line by which `verify_checksum` tells an edit. `comment` is such as `# {}`."""
    data = data.removesuffix(b"\n") + b"\n"
    return data + comment.format(CHECKSUM_MARK.decode() + hash_content(data)).encode() + b"\n"


def verify_checksum(path: Path) -> bool:
    """Return whether a file is as `add_checksum` made it."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _CHECKSUM_LINE_MAX_BYTES))
        if not (found := _CHECKSUM.search(file.read())):
            return False
    return (
        hash_content(path.read_bytes().rstrip().rpartition(b"\n")[0] + b"\n") == found[1].decode()
    )


def hash_content(data: bytes) -> str:
    """Return a checksum that ignores the line ends and the byte order mark of an editor or git."""
    return hashlib.sha256(data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")).hexdigest()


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

    The lock ends with its holder, so none is stale, and leaves nothing in the folder.
    """
    with ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            if sys.platform != "win32":  # which opens no folder
                from fcntl import LOCK_EX, flock

                flock(descriptor, LOCK_EX)
        except (ImportError, OSError):  # Windows and some network disks cannot lock a folder
            from filelock import FileLock

            identity, own = os.stat(folder), data_folder()
            own.mkdir(parents=True, exist_ok=True, mode=0o700)
            name = f"{identity.st_dev}-{identity.st_ino}.lock"
            stack.enter_context(FileLock(own / "locks" / name))
        yield


@contextmanager
def _stage(path: Path) -> Iterator[Path]:
    staging = path.with_name(f".evs-{os.urandom(16).hex()}")
    try:
        yield staging
    except OSError as error:
        if error.filename == str(staging):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            staging.unlink()


def _create(path: Path, chunks: Iterable[bytes], mode: int | None) -> None:
    path.touch(0o666 if mode is None else PRIVATE, exist_ok=False)
    with path.open("wb") as file:
        file.writelines(chunks)
    if mode is not None:
        path.chmod(stat.S_IMODE(mode))


def _read_version(path: Path) -> tuple[int, int, int] | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """Return whether it is a pipe or a terminal, or the file that /dev/stdout or /dev/stderr is."""
    try:
        found = os.stat(path)
        if stat.S_ISFIFO(found.st_mode) or stat.S_ISCHR(found.st_mode):
            return True
        return any(os.path.samestat(found, os.fstat(descriptor)) for descriptor in (1, 2))
    except OSError:
        return False
