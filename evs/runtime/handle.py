"""A place on a session's call stack, and what all handles of one session share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from evs.errors import ReadOnlySession
from evs.eventstore import events as ev
from evs.eventstore.bodies import CallInfo
from evs.eventstore.log import Log
from evs.eventstore.records import Record, Stream
from evs.eventstore.records import WriterKind as Owner
from evs.projections.frame_index import FrameIndex
from evs.projections.history import History
from evs.projections.state import Frame
from evs.providers.formats import Format
from evs.runtime.arguments import check_int
from evs.runtime.frames.outline import OUTLINE_TOKENS
from evs.runtime.frames.steps import Steps, find_top_frame
from evs.runtime.pins import ProjectPins, ProjectStream
from evs.runtime.writer import Batch, Writer, check_version

if TYPE_CHECKING:
    from evs.runtime.policies import Policies


class FrameChange(Struct, frozen=True):
    """What a listener is told, once the step is stored."""

    kind: Literal["push", "pop", "compaction"]
    session: str
    frame: str
    seq: int


class BuiltRequest(Struct, frozen=True):
    """A request that was built. It is recorded as a call when its reply is appended."""

    format: Format
    params: dict[str, Any]
    cache: Any
    saw: int
    info: CallInfo


_CHANGES: dict[type[ev.Event], Literal["push", "pop", "compaction"]] = {
    ev.FramePushed: "push",
    ev.FrameResumed: "push",
    ev.FramePopped: "pop",
    ev.ContextCompacted: "compaction",
}


class OpenSession:
    """A session's state, folded as far as it is needed. A store keeps one for each in use."""

    def __init__(self, log: Log, stream: Stream) -> None:
        self.writer = Writer(log, stream, lazy=True)
        self.ledger = FrameIndex(self.writer.history.state)
        self._project: ProjectStream | None = None
        self.unanswered: dict[str, dict[Format, BuiltRequest]] = {}
        """For each frame, its latest request in each format, the latest of all last."""
        self.last_sent: dict[str, BuiltRequest] = {}
        """For each thread."""
        self._lineage = {stream.session}
        while stream.parent is not None:
            stream = log.stream(stream.parent)
            self._lineage.add(stream.session)

    @property
    def project(self) -> ProjectStream:
        if self._project is None:
            with self.writer.reading() as history:
                folder = history.info().folder or str(Path.cwd())
                self._project = self._project or ProjectStream(history.log, folder)
        return self._project

    def project_pins(self) -> ProjectPins:
        """Call this outside the session's lock: a project's writer may be waiting for it."""
        return self.project.pins(self._lineage)


@dataclass(frozen=True, slots=True)
class Handle:
    """It starts at frame `anchor`, and follows the pushes and pops on that frame's thread."""

    shared: OpenSession
    policies: "Policies"
    anchor: str = ev.ROOT
    owner: Owner = "runtime"
    """The kind of stream that it may write to."""
    outline_tokens: int = OUTLINE_TOKENS
    listeners: list[Callable[[FrameChange], object]] = field(default_factory=list)

    def at(self, frame: str) -> "Handle":
        return replace(self, anchor=frame)

    @property
    def writable(self) -> bool:
        return self.shared.writer.stream.writer == self.owner

    def check_writable(self) -> None:
        if not self.writable:
            stream = self.shared.writer.stream
            whose = "was imported" if stream.writer == "import" else f"is the {stream.writer}'s"
            raise ReadOnlySession(
                f"Session {stream.session} {whose}, so it cannot be written to. "
                "Fork it, with `evs fork` or `session.fork()`, and go on in the fork."
            )

    @contextmanager
    def reading(self) -> Iterator[tuple[History, Frame]]:
        """The history and the current frame. A closed frame can still be read."""
        with self.shared.writer.reading() as history:
            frame = history.state.frames[self.anchor]
            yield history, find_top_frame(history, frame.id) if frame.status == "active" else frame

    def current(self, history: History, expected_version: int | None = None) -> Frame:
        """The frame to write to."""
        frame = find_top_frame(history, self.anchor)
        if expected_version is not None:
            check_version(history, frame.id, check_int("expected_version", expected_version))
        return frame

    def step(
        self,
        take: Callable[[Steps], object],
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[Record]:
        """Take one atomic step in the current frame, and tell the listeners."""
        self.check_writable()
        ledger, project = self.shared.ledger, self.shared.project_pins()
        taken = False

        def decide(batch: Batch) -> None:
            nonlocal taken
            frame = self.current(batch.history, expected_version)
            take(Steps(batch, ledger, frame, project, self.outline_tokens))
            taken = True

        records = self.shared.writer.write(decide, key=key)
        if taken:
            self.announce(records)
        return records

    @contextmanager
    def announcing_compactions(self, frame: str) -> Iterator[None]:
        reductions = self.shared.writer.history.state.reductions
        before = len(reductions)
        try:
            yield
        finally:
            made = [r.record for r in reductions[before:] if r.kind == "compaction"]
            self.announce([record for record in made if record.frame == frame])

    def announce(self, records: list[Record]) -> None:
        session = self.shared.writer.stream.session
        for listener in self.listeners:
            for record in records:
                if kind := _CHANGES.get(type(record.event)):
                    try:
                        listener(FrameChange(kind, session, record.frame, record.seq))
                    except Exception:
                        # The step is stored, so raising would make the caller repeat it.
                        logging.getLogger("evs").exception("A listener failed after a %s.", kind)
