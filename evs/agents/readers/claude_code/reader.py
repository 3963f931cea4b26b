"""The reader for Claude Code, and where it keeps a session's files."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from evs.agents.readers.base import Files, HeaderCache, Reader, Sample, Source
from evs.agents.readers.claude_code.stream import opens_stream
from evs.agents.readers.files import COMPRESSED_SUFFIXES, JsonRecord, stem
from evs.agents.readers.foreign import name_foreign_agent
from evs.agents.readers.transcript import Transcript

_OPENING_TYPES = (
    "agent-name", "ai-title", "api-request-route", "custom-title", "mode", "permission-mode",
    "queue-operation",
)  # fmt: skip
_NAMELESS_TYPES = ("file-history-snapshot", "summary")
FOLDER_NAME_MAX_CHARS = 200
# Version 2.0 put subagents beside the sessions, and only their content says whose they are.
_OWNERS = HeaderCache("agent-*.jsonl*", lambda record: Path(record["sessionId"]).name)


class ClaudeCode(Reader):
    name = "claude-code"
    version = 2
    has_shared_ids = True

    def detect(self, sample: Sample) -> bool:
        if sample.records and sample.records[0].get("type") in _NAMELESS_TYPES:
            return b'"sessionId"' in sample.text  # there can be hundreds before the first message
        return any(map(_is_claudes, sample.records)) and not name_foreign_agent(sample)

    def read(self, files: Files) -> Transcript:
        # Every import asks this reader to detect, and most have nothing new to read.
        from evs.agents.readers.claude_code.session import ClaudeSession

        return ClaudeSession(files).read()

    def sources(self, path: Path) -> Iterator[Source]:
        main = main_file(path)
        yield Source.of(main, *side_files(main))

    def frame_in(self, path: Path) -> str | None:
        return stem(path.name).removeprefix("agent-")

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        configured = environ.get("CLAUDE_CONFIG_DIR")
        usual = [home / ".claude", home / ".config" / "claude"]
        chosen = environ.get("CLAUDE_CODE_PROJECT_DIR_NAME")
        for root in [Path(configured)] if configured else usual:
            for project in sorted((root / "projects").glob("*/")):
                if folder is None or project.name == chosen or _may_be_of(project.name, folder):
                    yield from sorted(project.glob("*.jsonl"))


def _is_claudes(record: JsonRecord) -> bool:
    if "sessionId" not in record:
        return opens_stream(record)
    return record.get("type") in _OPENING_TYPES or {"uuid", "parentUuid"} <= record.keys()


def _may_be_of(project: str, folder: Path) -> bool:
    """A project is named after its folder, with a hash in place of the end of a long name."""
    if not re.match("-|[a-zA-Z]--", project):
        return True  # the user chose this name, and only the records say whose it is
    name = re.sub(r"[^a-zA-Z0-9]+", "-", project[:FOLDER_NAME_MAX_CHARS]).rstrip("-")
    for path in (folder, folder.resolve()):
        wanted = re.sub(r"[^a-zA-Z0-9]+", "-", str(path)).rstrip("-")
        if wanted.startswith(name) or name.startswith(wanted):
            return True
    return False


def main_file(path: Path) -> Path:
    """The log of the session that a file belongs to, or the file itself if that is lost."""
    if "subagents" in path.parts[:-1]:
        session = next(parent.parent for parent in path.parents if parent.name == "subagents")
    elif path.name.startswith("agent-") and (name := _OWNERS.of(path)):
        session = path.with_name(name)
    else:
        return path
    logs = (Path(f"{session}.jsonl{suffix}") for suffix in ("", *COMPRESSED_SUFFIXES))
    return next((log for log in logs if log.is_file() and log.stat().st_size), path)


def side_files(main: Path) -> list[Path]:
    """Subagents' logs and descriptions, the summariser's calls and the spilled outputs."""
    folder, session = main.parent, stem(main.name)
    found = [
        Path(parent, name)
        for kind in ("subagents", "tool-results")
        for parent, _, names in os.walk(os.path.join(folder, session, kind))
        for name in names
    ]
    found += [path for path, owner in _OWNERS.in_folder(folder).items() if owner == session]
    return sorted(path for path in found if path != main and path.is_file())
