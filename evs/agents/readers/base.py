"""What a reader is, what it is given, and a cache for finding a session's files."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from evs.agents.readers import files
from evs.agents.readers.transcript import SHAPE_ERRORS, Transcript
from evs.errors import EvsError
from evs.eventstore.source_text import is_archive, recode_lines, to_utf8

T = TypeVar("T")

HEADER_MAX_BYTES = 512 * 1024
_FOLDERS_MAX = 64

SAMPLE_MAX_LINES = 20_000


@dataclass(frozen=True)
class Sample:
    """The beginning of a file, from which its format is detected."""

    raw: bytes
    text: bytes
    """Decompressed and in UTF-8. A JSON document may be cut short, so search it as text."""

    @cached_property
    def records(self) -> list[files.JsonRecord]:
        """The first whole JSON objects in it, whether on lines of their own or pretty-printed."""
        text = self.text
        if not files.is_pretty(text):
            # Each line that is no JSON is slow to refuse, and a large text has millions.
            text = b"".join(islice(io.BytesIO(text), SAMPLE_MAX_LINES))
        found = files.records(text, lambda *_: None)
        return [record for _, record in islice(found, 50)]


@dataclass(frozen=True)
class Source:
    """The files of one session, not yet read. Names are relative, with forward slashes."""

    main: str
    parts: Mapping[str, Path | Callable[[], bytes]]
    """Each file, `main` included: its path, or a function that extracts it from a database."""
    origin: str
    """Names this source on this machine, usually by the main file's absolute path."""
    stamp: str | None = None
    """Changes whenever an extracted part does. Files on disk need none."""
    covers: tuple[Path, ...] = ()
    """Files that the parts are extracted from, and that hold no other session."""

    @classmethod
    def of(cls, main: Path, *beside: Path) -> "Source":
        """A log, and the files in or below its folder that belong to it."""
        parts = {path.relative_to(main.parent).as_posix(): path for path in beside}
        return cls(main.name, {main.name: main} | parts, str(main))


@dataclass(frozen=True)
class Files:
    """The files of one session as bytes, from the disk or from the store's kept copy."""

    main: str
    data: Mapping[str, bytes] = field(repr=False)
    _recoded: dict[tuple[str, bool], set[int]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _cut_short: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def text(self, name: str | None = None) -> bytes:
        """Return a file, by default the main one, decompressed and in UTF-8."""
        name = name or self.main
        text = to_utf8(self.data[name], report=partial(self._note_recoded, name))
        # A plain log that ends in mid-record is still being written. An archive is not.
        if is_archive(self.data[name]) and not text.endswith((b"\n", b"}", b"]")):
            self._cut_short.add(name)
        return text

    def output(self, name: str) -> str:
        """Return a tool's output that was saved to a file, with its line ends as they are."""
        text = recode_lines(self.data[name], partial(self._note_recoded, name))
        return text.decode(errors="replace")  # a last character may be half written

    def describe_damage(self) -> Iterator[str]:
        """Yield a warning for each file read so far that was cut short or not valid Unicode."""
        for name in sorted(self._cut_short):
            yield f"{name}: the archive ends in mid-record, so its rest is missing. Copy it again."
        for (name, lost), lines in self._recoded.items():
            more = f" and {len(lines) - 1:,} more" if len(lines) > 1 else ""
            done = "some bytes are shown as \ufffd" if lost else "it was read as Windows-1252"
            yield (
                f"{name}, line {min(lines)}{more}: not valid UTF-8, so {done}. "
                "If that is wrong, save the file as UTF-8."
            )

    def _note_recoded(self, name: str, line: int, lost: bool) -> None:
        self._recoded.setdefault((name, lost), set()).add(line)


class Reader(ABC):
    """A log format. Only `detect` and `read` are needed."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same log would now give other events; sessions are then read again."""
    portable_side_files: ClassVar[bool] = False
    """A session has several forms, and side files that came with one serve the others too."""
    has_shared_ids: ClassVar[bool] = False
    """Files with one id can hold different conversations, each of which is a session."""

    @abstractmethod
    def detect(self, sample: Sample) -> bool:
        """Whether a file that begins like this is in this reader's format."""

    @abstractmethod
    def read(self, files: Files) -> Transcript:
        """One session's events, `SessionStarted` first. A pure function of the bytes."""

    def sources(self, path: Path) -> Iterator[Source]:
        """The sessions that a detected file holds or is a part of, each with all its files.

        This runs for unchanged logs too, so it should list files rather than read them.
        """
        yield Source.of(path)

    def frame_in(self, path: Path) -> str | None:
        """The id that a side file's frame has, if the file is a subagent's log."""
        return path.name.partition(".")[0]

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        """The logs in the agent's usual places.

        With `folder`, logs that are known to be of other projects may be left out.
        """
        return ()


class HeaderCache(Generic[T]):
    """The first records of a folder's logs, for agents whose file names do not say what is whose.

    A first record never changes, and a new file shows in its folder's time, so asking again costs
    one `stat`.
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
