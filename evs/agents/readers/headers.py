"""The first records of a folder's logs, for agents whose file names do not say what is whose."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from evs.agents.readers import files
from evs.agents.readers.transcript import SHAPE_ERRORS
from evs.errors import EvsError
from evs.eventstore.source_text import to_utf8

T = TypeVar("T")

HEADER_MAX_BYTES = 512 * 1024
_FOLDERS_MAX = 64


class HeaderCache(Generic[T]):
    """Reads each header once. A log's first record never changes, and a new file shows in its
    folder's time, so asking again costs one `stat`.
    """

    def __init__(self, pattern: str, extract: Callable[[files.JsonRecord], T]) -> None:
        self._pattern, self._extract = pattern, extract
        self._folders: dict[Path, tuple[int, dict[Path, T], list[Path]]] = {}

    def in_folder(self, folder: Path) -> dict[Path, T]:
        try:
            changed_ns = folder.stat().st_mtime_ns
        except OSError:
            return {}
        seen_ns, known, waiting = self._folders.pop(folder, (None, {}, []))
        if seen_ns != changed_ns:
            paths = sorted(folder.glob(self._pattern))
            known = {path: known[path] for path in paths if path in known}
            waiting = [path for path in paths if path not in known]
        known.update((path, found) for path in waiting if (found := self.of(path)) is not None)
        self._folders[folder] = changed_ns, known, [path for path in waiting if path not in known]
        if len(self._folders) > _FOLDERS_MAX:
            del self._folders[next(iter(self._folders))]
        return known

    def of(self, path: Path) -> T | None:
        """None if it cannot be read, which the importer reports when it comes to that file."""
        try:
            with path.open("rb") as file:
                head = file.readline(HEADER_MAX_BYTES)
                if not (head.startswith(b'{"') and head.endswith(b"}\n")):
                    head = to_utf8(head + file.read(HEADER_MAX_BYTES), HEADER_MAX_BYTES)
            for _, record in files.records(head, lambda *_: None):
                return self._extract(record)
        except (OSError, EvsError, *SHAPE_ERRORS):
            pass
        return None
