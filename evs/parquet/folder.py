"""A dataset's files, on a disk or behind a `pyarrow.fs` URL, and the manifest that lists them."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from posixpath import dirname
from typing import Annotated

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Meta, Struct, structs
from pyarrow import fs

from evs._files import PRIVATE, lock_folder, move_into_place
from evs.errors import EvsError, FileChanged, LimitExceeded, NewerRelease
from evs.eventstore.limits import MANIFEST_MAX_BYTES, MIB
from evs.eventstore.records import Stream
from evs.projections.dataset.schema import VERSION
from evs.providers.adapter import SURROGATE

MANIFEST = "_manifest.json"
STAGING = "_staging"
_STAGED = re.compile(r"(?:_manifest\.json|\w+_(?:month=[a-z0-9-]+|latest)_part-\d+\.parquet)\.tmp")

PartName = Annotated[str, Meta(pattern=r"^month=[a-z0-9-]+/part-[0-9]+\.parquet$")]


class ManifestEntry(Struct, frozen=True, array_like=True):
    """What a part holds of one session."""

    stamp: str
    """Names everything that its rows depend on. Empty while they are being replaced."""
    events: int
    repeated_calls: int


class Manifest(Struct, forbid_unknown_fields=True):
    version: int
    content: str
    parts: dict[PartName, dict[str, ManifestEntry]]
    """A part is a file of that name in each table. It holds all the rows of its sessions."""
    store: str = ""
    """The fingerprint of the store's latest stream, which only that store and its copies hold."""
    deleted: frozenset[str] = frozenset()
    """`hash_session` of each session that the store deleted."""
    redacted: frozenset[str] = frozenset()
    """Likewise for those that it erased text from."""
    checksums: dict[str, frozenset[str]] = {}
    """Of each Parquet file, by its path. One that is being replaced has the old and the new."""


def add_checksums(manifest: Manifest, new: dict[str, frozenset[str]]) -> Manifest:
    """Return the manifest that holds while files are replaced by those with these checksums."""
    old = manifest.checksums
    either = {name: old[name] | new[name] for name in old.keys() & new.keys()}
    return structs.replace(manifest, checksums=old | either)


def hash_session(session: str, started: int | None = None) -> str:
    """Return what stands for a session in a manifest. `started` tells namesakes apart."""
    return hashlib.sha256(repr((session, started)).encode()).hexdigest()[:16]


def hash_store(streams: Iterable[Stream]) -> str:
    """Return what stands for the store with these streams in a manifest."""
    latest = max(streams, key=lambda stream: stream.id, default=None)
    return hash_session(latest.session, latest.created) if latest else ""


class DatasetFolder:
    def __init__(self, target: str | os.PathLike[str], filesystem: fs.FileSystem = None) -> None:
        text = os.fspath(target)
        if filesystem is None and "://" not in text:
            filesystem = fs.LocalFileSystem()
            text = Path(os.path.abspath(os.path.expanduser(text))).as_posix()
        elif filesystem is None:
            try:
                filesystem, text = fs.FileSystem.from_uri(text)
            except (pa.ArrowException, OSError, ValueError, ImportError):
                # The URL may hold a key, so it is not repeated.
                raise EvsError(
                    "PyArrow cannot open that URL. Give a folder, or a URL such as "
                    "s3://bucket/folder whose bucket exists."
                ) from None
        if SURROGATE.search(text):
            raise EvsError(f"PyArrow cannot open {text}, which is not UTF-8. Choose another path.")
        self.filesystem, self.root = filesystem, text.rstrip("/")
        self.is_local = isinstance(filesystem, fs.LocalFileSystem)

    def path(self, *names: str) -> str:
        return "/".join([self.root, *names])

    def files(self, table: str) -> set[str]:
        """The names of a table's Parquet files, within its folder."""
        top = self.path(table)
        found = self.filesystem.get_file_info(fs.FileSelector(top, True, recursive=True))
        return {info.path[len(top) + 1 :] for info in found if info.extension == "parquet"}

    def manifest(self) -> Manifest | None:
        path = self.path(MANIFEST)
        if not (found := self.filesystem.get_file_info(path)).is_file:
            if self.is_local and os.path.lexists(path):
                raise EvsError(f"{path} is not a file, and was left alone. Choose another folder.")
            return None
        if (found.size or 0) > MANIFEST_MAX_BYTES:
            raise LimitExceeded(
                f"{path} is over the limit of {MANIFEST_MAX_BYTES // MIB} MiB, and was left alone. "
                "Export to a new folder."
            )
        with self.filesystem.open_input_stream(path) as stream:
            data = stream.read()
        try:
            if msgspec.json.decode(data, type=_Versioned).version > VERSION:
                raise NewerRelease(f"{self.root} was exported by a newer evs. Upgrade evs.")
            return msgspec.json.decode(data, type=Manifest)
        except (ValueError, RecursionError) as error:
            raise EvsError(
                f"{path} is damaged or is not evs's ({error}), and was left alone. "
                "Export to a new folder."
            ) from error

    def save(self, manifest: Manifest) -> None:
        with self.filesystem.open_output_stream(self.staged(MANIFEST)) as stream:
            stream.write(msgspec.json.encode(manifest, order="deterministic"))
        self.publish(MANIFEST)

    def staged(self, name: str) -> str:
        """Where a file is written, out of every reader's sight, before it is published."""
        return self.path(STAGING, name.replace("/", "_") + ".tmp")

    def make_private(self, name: str) -> None:
        """Create a staged file that only its owner can read, for unmasked text."""
        if self.is_local:
            Path(self.staged(name)).unlink(missing_ok=True)
            Path(self.staged(name)).touch(PRIVATE)

    def check_store(self, manifest: Manifest, streams: list[Stream]) -> None:
        """Refuse a dataset that is not from the store with these streams, deleted ones included."""
        held = {session for part in manifest.parts.values() for session in part}
        is_own = manifest.store in {"", *(hash_session(s.session, s.created) for s in streams)}
        if (held or manifest.checksums) and not (is_own and held <= {s.session for s in streams}):
            raise EvsError(
                f"{self.root} was exported from another store, and was left alone. "
                "Choose another folder, or remove this one."
            )

    def check_unedited(self, names: Iterable[str], manifest: Manifest) -> None:
        """Raise `FileChanged` if one of these files is there, and is not as evs wrote it."""
        for name in names:
            path = self.path(name)
            if not self.filesystem.get_file_info(path).is_file:
                continue
            known = manifest.checksums.get(name)
            if not (self._hash_file(path) in known if known else self._is_plain_arrow(path)):
                raise FileChanged(
                    f"{path} is damaged, edited or not evs's, and was left alone. "
                    "Move it away, and try again."
                )

    def hash_staged(self, names: Iterable[str]) -> dict[str, frozenset[str]]:
        return {name: frozenset({self._hash_file(self.staged(name))}) for name in names}

    def _hash_file(self, path: str) -> str:
        with self.filesystem.open_input_stream(path) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]

    def _is_plain_arrow(self, path: str) -> bool:
        """0.1.0 kept no checksums, but pandas, DuckDB and the like sign what they write."""
        try:
            footer = pq.read_metadata(path, filesystem=self.filesystem)
        except (pa.ArrowInvalid, OSError):
            return False
        is_arrow = footer.created_by.startswith("parquet-cpp-arrow")
        return is_arrow and b"pandas" not in (footer.metadata or {})

    def publish(self, name: str) -> None:
        """Put a staged file in its place in one step."""
        staged, path = self.staged(name), self.path(name)
        self.filesystem.create_dir(dirname(path))
        if self.is_local:
            move_into_place(Path(staged), Path(path))
        else:
            self.filesystem.move(staged, path)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))
        if self.is_local:
            with suppress(OSError):
                os.removedirs(dirname(self.path(name)))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other exports out, where the filesystem can, and clear what a killed one left."""
        if self.filesystem.get_file_info(self.root).is_file:
            raise EvsError(f"{self.root} is a file. Name a folder to export to.")
        self.filesystem.create_dir(self.root)
        with lock_folder(self.root) if self.is_local else nullcontext():
            if self.is_local:
                Path(self.path(STAGING)).mkdir(0o700, exist_ok=True)
            else:
                self.filesystem.create_dir(self.path(STAGING))
            try:
                yield
            finally:
                with suppress(OSError):
                    self._clear_staging()

    def _clear_staging(self) -> None:
        listing = fs.FileSelector(self.path(STAGING))
        found = self.filesystem.get_file_info(listing)
        own = [info for info in found if _STAGED.fullmatch(info.base_name)]
        for info in own:
            self.filesystem.delete_file(info.path)
        if len(own) == len(found):
            self.filesystem.delete_dir(self.path(STAGING))


class _Versioned(Struct):
    version: int
