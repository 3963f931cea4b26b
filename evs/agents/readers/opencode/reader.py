"""Finding OpenCode's sessions, each with its child sessions and its spilled outputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from evs.agents.readers import fields
from evs.agents.readers.base import Files, Reader, Sample, Source
from evs.agents.readers.opencode import database, exports, storage
from evs.agents.readers.opencode.sessions import SPILL_FOLDER, read_family, spill_name
from evs.agents.readers.transcript import Transcript
from evs.errors import UnreadableLog


class OpenCode(Reader):
    name = "opencode"
    version = 2
    portable_side_files = True

    def detect(self, sample: Sample) -> bool:
        if database.may_be_opencode(sample.raw) or exports.is_export(sample.text):
            return True
        return b'"ses_' in sample.text and storage.is_piece(sample.records)

    def read(self, files: Files) -> Transcript:
        if files.data[files.main].startswith(database.MAGIC):
            raise UnreadableLog("a database cannot be read from a pipe. Give its path.")
        return read_family(files)

    def sources(self, path: Path) -> Iterator[Source]:
        with path.open("rb") as file:
            is_database = file.read(len(database.MAGIC)) == database.MAGIC
        if is_database:
            listed = database.sessions(path)
            for session, row in listed.items():
                if row.family[0] == session:
                    yield _in_database(path, listed, row.family)
        elif root := storage.root_of(path):
            yield _in_storage(root, storage.session_of(root, path))
        else:
            yield _of_export(path)

    def frame_in(self, path: Path) -> str | None:
        if root := storage.root_of(path):
            return storage.session_of(root, path)
        return exports.neighbours(path.parent).get(path, (None, None))[0]

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        data = Path(environ.get("XDG_DATA_HOME") or home / ".local" / "share", "opencode")
        chosen = [data / environ["OPENCODE_DB"]] if environ.get("OPENCODE_DB") else []
        yield from (path for path in (*chosen, *_databases(data)) if path.is_file())
        for session, listed in storage.sessions(data / "storage").items():
            is_near = folder is None or Path(listed.directory or folder) == folder
            if is_near and not _moved_to(data, session):
                yield listed.file


def _databases(data: Path) -> list[Path]:
    return sorted(data.glob("opencode*.db"))


def _moved_to(data: Path, session: str) -> Path | None:
    """OpenCode copies old sessions into its database, and leaves the files behind."""
    for path in _databases(data):
        with suppress(UnreadableLog):
            if session in database.sessions(path):
                return path
    return None


def _in_database(
    path: Path, listed: Mapping[str, database.SessionRow], family: list[str]
) -> Source:
    parts: dict[str, Path | Callable[[], bytes]] = {
        f"{fields.name(session)}.json": partial(
            database.export, path, session, is_v2=listed[session].is_v2
        )
        for session in family
    }
    parts.update(_spills(path.parent, (name for s in family for name in listed[s].spills)))
    fingerprint = fields.hash_values(repr([listed[session].marks for session in family]))
    return Source(next(iter(parts)), parts, f"{path}#{family[0]}", fingerprint)


def _in_storage(root: Path, session: str) -> Source:
    listed = storage.sessions(root)
    family = listed[session].family
    pieces = tuple(piece for member in family for piece in storage.pieces(listed[member].file))
    if path := _moved_to(root.parent, family[0]):
        rows = database.sessions(path)
        return replace(_in_database(path, rows, rows[family[0]].family), covers=pieces)
    parts: dict[str, Path | Callable[[], bytes]] = {
        f"{fields.name(member)}.json": partial(storage.export, listed[member].file)
        for member in family
    }
    if (root.parent / SPILL_FOLDER).is_dir():
        parts.update(
            _spills(root.parent, (name for p in pieces for name in exports.find_spill_paths(p)))
        )
    stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, pieces)]
    origin = str(listed[family[0]].file)
    return Source(next(iter(parts)), parts, origin, fields.hash_values(repr(stats)), pieces)


def _of_export(path: Path) -> Source:
    nearby = exports.neighbours(path.parent)
    members = [path]
    if path in nearby:
        session, parent = nearby[path]
        paths = {other: file for file, (other, _) in nearby.items()} | {session: path}
        if parent in paths or any(above == session for _, above in nearby.values()):
            family = database.group_families(dict(nearby.values()))[session]
            members = [paths[member] for member in family]
    spills = _spills(
        path.parent, (name for file in members for name in exports.find_spill_paths(file))
    )
    return Source.of(*members, *spills.values())


def _spills(folder: Path, logged_paths: Iterable[str]) -> dict[str, Path]:
    """Spilled outputs are looked for beside the log only: a log must not choose what is read."""
    if not (folder / SPILL_FOLDER).is_dir():
        return {}
    names = filter(None, map(spill_name, logged_paths))
    return {name: folder / name for name in names if (folder / name).is_file()}
