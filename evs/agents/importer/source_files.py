"""Writing a session's kept files back to disk."""

from pathlib import Path

from evs.errors import EvsError, NotFound
from evs.eventstore import imports
from evs.eventstore.log import Log


def write_sources(log: Log, session: str, folder: Path, *, overwrite: bool = False) -> list[Path]:
    """Write every kept file below `folder`, or none if one would replace something else."""
    kept = imports.load_files(log, session)
    if not kept.files:
        raise NotFound(f"Session {session} was not imported from files. Use `evs dump`.")
    files = {_below(folder, name): data for name, data in kept.files.items()}
    for path, data in files.items():
        if not path.resolve().is_relative_to(folder.resolve()):
            raise EvsError(f"{path} leads out of {folder} through a link. Choose another folder.")
        if not overwrite and path.exists() and path.read_bytes() != data:
            raise EvsError(f"{path} exists and differs. Choose another folder, or pass --force.")
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(data)
    return list(files)


def _below(folder: Path, name: str) -> Path:
    return folder.joinpath(*(part for part in name.split("/") if part not in ("", ".", "..")))
