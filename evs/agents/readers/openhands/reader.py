"""Finding an OpenHands conversation's files."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from evs.agents.readers import fields
from evs.agents.readers.base import Files, Reader, Sample, Source
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.openhands.conversation import (
    STATE_FILE,
    ConversationFiles,
    OpenHandsThread,
    event_number,
    load,
)
from evs.agents.readers.transcript import Transcript, has_no_zone
from evs.eventstore.bodies import SessionInfo

_SUBAGENTS = "subagents"


class OpenHands(Reader):
    name = "openhands"
    version = 4

    def detect(self, sample: Sample) -> bool:
        if len(sample.records) != 1:
            return False
        record = sample.records[0]
        if record.keys() >= {"id", "agent", "workspace"}:
            return "llm" in record["agent"]
        return record.keys() >= {"id", "kind", "source", "timestamp"} and (
            record["source"] in ("agent", "user", "environment", "hook")
        )

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        data = Path(environ.get("OPENHANDS_PERSISTENCE_DIR") or home / ".openhands")
        conversations = Path(environ.get("OPENHANDS_CONVERSATIONS_DIR") or data / "conversations")
        return [
            state
            for state in sorted(conversations.glob(f"*/{STATE_FILE}"))
            if any(state.parent.glob("events/event-*"))
        ]

    def sources(self, path: Path) -> Iterator[Source]:
        if event_number(path.name) is None and not path.name.startswith(STATE_FILE):
            yield Source.of(path)
            return
        folder = _folder_of(path)
        while folder.parent.name == _SUBAGENTS and _own_files(folder.parent.parent):
            folder = folder.parent.parent
        found, folders = [], [folder]
        for member in folders:
            found += _own_files(member)
            below = sorted(member.glob(f"{_SUBAGENTS}/*"))
            folders += [child for child in below if not child.is_symlink()]
        parts = {file.relative_to(folder).as_posix(): file for file in found or [path]}
        yield Source(next(iter(parts)), parts, str(folder))

    def frame_in(self, path: Path) -> str | None:
        return _folder_of(path).name

    def read(self, files: Files) -> Transcript:
        transcript = Transcript()
        transcript.start(self.name)
        saved = load(files, transcript)
        main = saved.pop("", None) or ConversationFiles()
        if not main.events:
            return Transcript()
        first = main.events[0][1]
        started = first.get("timestamp")
        transcript.session = fields.name(main.state.get("id") or first.get("id"), started)
        transcript.at(main.time_of(first))
        if main.zone is None and has_no_zone(started):
            transcript.assumed_zone = "this machine's time"
        transcript.start(self.name, info=SessionInfo(main.setting("workspace", "working_dir")))
        usages = {key: u for one in (main, *saved.values()) for key, u in one.usages.items()}
        conversation = OpenHandsThread(FrameWriter(transcript, by_id=True), "", main, saved, usages)
        conversation.read()
        conversation.add_other_calls()
        return transcript


def _folder_of(file: Path) -> Path:
    return file.parent.parent if file.parent.name == "events" else file.parent


def _own_files(folder: Path) -> list[Path]:
    events = [*folder.glob("events/event-*"), *folder.glob("event-*")]
    numbered = sorted(path for path in events if event_number(path.name) is not None)
    return [*sorted(folder.glob(f"{STATE_FILE}*"))[:1], *numbered]
