"""The reader for Codex."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from evs.agents.readers.base import Files, Reader, Sample, Source
from evs.agents.readers.codex import layout
from evs.agents.readers.codex.rollout import CodexSession
from evs.agents.readers.transcript import Transcript


class Codex(Reader):
    name = "codex"

    def detect(self, sample: Sample) -> bool:
        return any(
            (record.get("type") == "session_meta" and "payload" in record)
            or _is_bare_header(record)
            for record in sample.records
        )

    def read(self, files: Files) -> Transcript:
        return CodexSession(files).read()

    def sources(self, path: Path) -> Iterator[Source]:
        paths = layout.family(path)
        yield Source(paths[0].name, {member.name: member for member in paths}, str(paths[0]))

    def frame_in(self, path: Path) -> str | None:
        header = layout.header_of(path)
        return header.thread if header else None

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        return layout.rollouts(home, environ, folder)


def _is_bare_header(record: Mapping[str, object]) -> bool:
    """The earliest rollouts have no envelope around their records."""
    return record.keys() - {"git"} == {"id", "timestamp", "instructions"}
