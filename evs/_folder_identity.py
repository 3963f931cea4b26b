"""The fingerprints by which a folder is recognised under another path, or on another disk."""

import hashlib
import os
import re
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

ENTRIES_MAX = 200
"""How many of a folder's files and subfolders are looked at."""

_GENERATED = ("node_modules", "__pycache__", "venv")
_REMOTE = re.compile(rb"^\s*url = (\S+)", re.MULTILINE)
_STATX_BTIME, _STATX_BTIME_OFFSET, _STATX_BYTES, _AT_FDCWD = 0x800, 80, 256, -100


class FileStamp(NamedTuple):
    size: int
    modified_ns: int


class FolderIdentity:
    """What is at a path now. Each part is read when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.born_ns = 0
        """When the folder was made, or 0 if the filesystem does not say."""
        self.inode: str | None = None
        """Its identity on its disk, or None if nothing but a link is there."""
        with suppress(OSError, ValueError):
            if not path.is_symlink():
                facts = path.stat()
                self.born_ns = _read_birth_time(path, facts)
                # A new folder often gets a deleted one's inode, so that alone proves nothing.
                self.inode = f"{facts.st_ino}:{self.born_ns or facts.st_mtime_ns}"

    @cached_property
    def repository(self) -> frozenset[str]:
        """What a git repository shares with its copies and its remote's other clones."""
        found, git = set(), self.path / ".git"
        with suppress(OSError, ValueError):
            created = (git / "description").stat().st_mtime_ns
            if created % 10**9:  # whole seconds come from an archive, and may be any repository's
                found.add(f"git:{created}")
        if reflog := _read_start(git / "logs/HEAD"):
            found.add(f"reflog:{_hash(reflog.splitlines()[0])}")
        if remote := _REMOTE.search(_read_start(git / "config")):
            found.add(f"remote:{_hash(remote[1].removesuffix(b'.git'))}")
        return frozenset(found)

    @cached_property
    def files(self) -> dict[str, FileStamp]:
        """The files nearest to the top, by a digest of their paths. None is opened."""
        found = {}
        for name, entry in islice(_walk(self.path), ENTRIES_MAX):
            with suppress(OSError):
                if entry.is_file(follow_symlinks=False) and (facts := entry.stat()).st_size:
                    found[_hash(os.fsencode(name))] = FileStamp(facts.st_size, facts.st_mtime_ns)
        return found

    def read_arrival_ns(self) -> int:
        """Return the latest time at which the folder can have got this path."""
        try:
            return min(self.path.stat().st_ctime_ns, self.path.parent.stat().st_mtime_ns)
        except OSError:
            return 0


def _walk(top: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    folders = [""]
    for folder in folders:
        with suppress(OSError, ValueError):
            for entry in sorted(os.scandir(top / folder), key=lambda entry: entry.name):
                if not entry.name.startswith(".") and entry.name not in _GENERATED:
                    yield folder + entry.name, entry
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")


def _read_start(path: Path) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with path.open("rb") as file:
                return file.read(4096)
    return b""


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _read_birth_time(path: Path, facts: os.stat_result) -> int:
    """Return when a file was made, in nanoseconds, or 0 if the filesystem does not say."""
    if sys.platform == "linux":  # where only statx has it, which Python does not offer
        import ctypes

        statx, result = _load_statx(), ctypes.create_string_buffer(_STATX_BYTES)
        if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, result):
            return 0
        seconds, nanoseconds = struct.unpack_from("qI", result, _STATX_BTIME_OFFSET)
        return int(seconds * 10**9 + nanoseconds)
    return int(getattr(facts, "st_birthtime", 0) * 1e9)


@cache
def _load_statx() -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None)
