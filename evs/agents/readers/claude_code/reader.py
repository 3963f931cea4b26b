"""The reader for Claude Code."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from evs.agents.readers.base import Files, Reader, Sample, Source
from evs.agents.readers.claude_code import layout
from evs.agents.readers.transcript import Transcript

_OPENING_TYPES = (
    "ai-title", "api-request-route", "custom-title", "mode", "permission-mode", "queue-operation",
)  # fmt: skip
_NAMELESS_TYPES = ("file-history-snapshot", "summary")


class ClaudeCode(Reader):
    name = "claude-code"

    def detect(self, sample: Sample) -> bool:
        if sample.records and sample.records[0].get("type") in _NAMELESS_TYPES:
            return b'"sessionId"' in sample.text  # there can be hundreds before the first message
        return any(
            "sessionId" in record
            and (record.get("type") in _OPENING_TYPES or {"uuid", "parentUuid"} <= record.keys())
            for record in sample.records
        )

    def read(self, files: Files) -> Transcript:
        # Every import asks this reader to detect, and most have nothing new to read.
        from evs.agents.readers.claude_code.session import ClaudeSession

        return ClaudeSession(files).read()

    def sources(self, path: Path) -> Iterator[Source]:
        main = layout.main_file(path)
        yield Source.of(main, *layout.side_files(main))

    def frame_in(self, path: Path) -> str | None:
        return layout.stem(path.name).removeprefix("agent-")

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        return layout.session_logs(home, environ, folder)
