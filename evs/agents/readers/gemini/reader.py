"""Finding a Gemini CLI session's files, and the project that it belongs to."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath

from evs.agents.readers import fields
from evs.agents.readers.base import Files, Reader, Sample, Source
from evs.agents.readers.fields import optional_text
from evs.agents.readers.foreign import name_foreign_agent
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.gemini.chat import ChatFile, GeminiThread
from evs.agents.readers.transcript import Transcript
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import SessionDescribed
from evs.eventstore.source_text import read_file, to_utf8

_PROJECT_FILE = ".project_root"
_SIGNATURE = re.compile(rb'"projectHash"\s*:|"type"\s*:\s*"gemini"')
_SESSION_ID = re.compile(rb'"sessionId"\s*:\s*"([\w-]{1,128})"')
# A counter stands before the short id if the name was taken.
_FILE_NAME = re.compile(
    r"session-(\d{4}-\d\d-\d\dT\d\d-\d\d)-(?:(\d+)-(?=[\w-]{8}))?([\w-]+)\.jsonl?"
)
_ABSOLUTE_PATH = re.compile(rb"(?<![\w./])(?:/[\w.@+-]{1,100}){2,30}")
_PATHS_TRIED = 300


class Gemini(Reader):
    name = "gemini"
    version = 2

    def detect(self, sample: Sample) -> bool:
        is_chat = fields.opens_with(sample, {"sessionId", "projectHash"}, _SIGNATURE)
        return is_chat and not name_foreign_agent(sample)

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        home = Path(environ.get("GEMINI_CLI_HOME") or home)
        for root in (home, home / ".cache"):  # the second in the macOS sandbox
            for pattern in ("*/chats/*", "*/chats/*/*"):
                found = sorted((root / ".gemini" / "tmp").glob(pattern))
                yield from (path for path in found if path.suffix in (".json", ".jsonl"))

    def sources(self, path: Path) -> Iterator[Source]:
        if not _FILE_NAME.fullmatch(path.name):
            parents = _listing(path.parent.parent).get(path.parent.name[:8], [])
            path = next((p for p in parents if _session_id(p) == path.parent.name), path)
        chats = _chats(path)
        session = _session_id(chats[0])
        subagents = sorted((path.parent / session).glob("*.json*")) if session else []
        parts: dict[str, Path | Callable[[], bytes]] = dict(Source.of(*chats, *subagents).parts)
        if (project := path.parent.parent / _PROJECT_FILE).is_file():
            parts[_PROJECT_FILE] = project
        yield Source(chats[0].name, parts, str(chats[0]))

    def read(self, files: Files) -> Transcript:
        transcript = Transcript()
        transcript.start(self.name)
        main = ChatFile(transcript, files.main, files.text())
        others = [
            ChatFile(transcript, name, files.text(name))
            for name in sorted(files.data.keys() - {files.main, _PROJECT_FILE}, key=_age)
        ]
        started = main.header.get("startTime")
        transcript.session = fields.name(main.header.get("sessionId"), started)
        transcript.at(started)
        transcript.start(self.name, info=SessionInfo())
        title = None if main.is_subagent else optional_text(main.header.get("summary"))
        if folder := _folder(files, main):
            transcript.add("folder", SessionDescribed(), SessionInfo(folder))
        if title:
            transcript.add("title", SessionDescribed(), SessionInfo(title=title))
        later = [chat for chat in others if "/" not in chat.file and not chat.is_subagent]
        subagents = {PurePosixPath(c.file).name.split(".")[0]: c for c in others if c not in later}
        writer = FrameWriter(transcript, by_id=True)
        writer.is_subagent = main.is_subagent
        conversation = GeminiThread(writer, subagents, set())
        for chat in (main, *later):
            conversation.read(chat)
        conversation.adopt_remaining()
        return transcript


def _listing(folder: Path) -> dict[str, list[Path]]:
    """A folder's chats, oldest first, by the start of the session id that their names hold."""
    return _listing_at(folder, folder.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _listing_at(folder: Path, _version: int) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted(folder.glob("session-*"), key=lambda path: _age(path.name)):
        if named := _FILE_NAME.fullmatch(path.name):
            found[named[3]].append(path)
    return dict(found)


def _age(name: str) -> tuple[str, int, str]:
    named = _FILE_NAME.fullmatch(name)
    return (named[1], int(named[2] or 0), name) if named else (name, 0, name)


def _chats(path: Path) -> list[Path]:
    """A session's files. A fresh history may start a new one; a resumed .json becomes a .jsonl."""
    named = _FILE_NAME.fullmatch(path.name)
    alike = _listing(path.parent).get(named[3], []) if named else []
    if len(alike) < 2 or path not in alike:
        return [path]
    session = _session_id(path)
    same = [other for other in alike if _session_id(other) == session]
    return [other for other in same if other.with_name(f"{other.name}l") not in same]


def _session_id(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(1024)
        found = _SESSION_ID.search(to_utf8(head, 1024)) or _SESSION_ID.search(
            to_utf8(read_file(path))
        )
    return found[1].decode() if found else None


def _folder(files: Files, chat: ChatFile) -> str | None:
    """The project's folder. A chat holds only its hash, which the paths in it are tried against."""
    if _PROJECT_FILE in files.data:
        return files.text(_PROJECT_FILE).decode("utf-8", "replace").strip() or None
    for found in islice(_ABSOLUTE_PATH.finditer(files.text()), _PATHS_TRIED):
        path = found[0]
        while path:
            if hashlib.sha256(path).hexdigest() == chat.header.get("projectHash"):
                return path.decode()
            path = path.rpartition(b"/")[0]
    return None
