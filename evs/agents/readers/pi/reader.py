"""The reader for pi: where it keeps its sessions."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from evs.agents.readers.base import Files, Reader, Sample
from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord, parse_document
from evs.agents.readers.pi.session import AGENT, PiSession
from evs.agents.readers.transcript import SHAPE_ERRORS, Transcript
from evs.errors import EvsError
from evs.eventstore.source_text import read_file, to_utf8

_SHARED_TYPES = ("session", "model_change", "thinking_level_change", "session_info", "custom")


class Pi(Reader):
    name = AGENT
    version = 2

    def detect(self, sample: Sample) -> bool:
        entries = [r for r in sample.records if r.get("type") not in _SHARED_TYPES]
        has_header = any(
            r.get("type") == "session" and "id" in r and "cwd" in r for r in sample.records
        )
        return has_header and (not entries or any(map(_is_entry, entries)))

    def read(self, files: Files) -> Transcript:
        transcript = Transcript()
        transcript.start(self.name)
        records = transcript.records(files.main, files.text())
        transcript.read_records(files.main, records, PiSession(transcript).read)
        return transcript

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterator[Path]:
        here = folder or Path.cwd()

        def resolve(value: str) -> Path:
            return home / value[2:] if value == "~" or value.startswith("~/") else here / value

        root = resolve(environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
        if sessions := environ.get("PI_CODING_AGENT_SESSION_DIR"):
            yield from sorted(resolve(sessions).rglob("*.jsonl"))
        for place in (here / ".pi", root):
            if sessions := _read_session_dir(place / "settings.json"):
                yield from sorted(resolve(sessions).glob("*.jsonl"))
        wanted = re.sub(r"[/\\:]", "-", str(folder or "")).strip("-")
        for project in sorted((root / "sessions").glob("*/")):
            name = project.name.strip("-")
            if name.startswith(wanted) or wanted.startswith(name):
                yield from sorted(project.glob("*.jsonl"))


def _is_entry(record: JsonRecord) -> bool:
    """Other programs open their logs with a `session` record too, and go on in their own way."""
    if record.get("type") == "message":
        return isinstance(record.get("message"), dict)
    return "parentId" in record or record.get("type") in ("compaction", "custom_message", "title")


def _read_session_dir(settings: Path) -> str | None:
    with suppress(OSError, EvsError, *SHAPE_ERRORS):  # then pi goes by its defaults too
        return optional_text(parse_document(to_utf8(read_file(settings))).get("sessionDir"))
    return None
