"""One session, open for reading: its folded state, and its bodies on demand."""

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import force_setattr

from evs._project import locate_folder
from evs.errors import DamagedStore, NotFound
from evs.eventstore import content
from evs.eventstore.bodies import Goal, Outcome, Placeholders, Remark, SessionInfo
from evs.eventstore.events import ROOT, FramePopped, MessageAdded, MessagesMasked, SessionStarted
from evs.eventstore.log import Log, gc_paused
from evs.eventstore.messages import Message
from evs.eventstore.records import Record, Stream
from evs.projections.state import Call, Frame, State
from evs.projections.view import Entry

T = TypeVar("T")

PAGE_BODIES = 200
"""So few that their bytes are still in the processor's cache when they are decoded."""


class History:
    def __init__(self, log: Log, stream: Stream, upto: int | None = None) -> None:
        self.log = log
        self.stream = stream
        self.state = State()
        self.refresh(upto)

    @property
    def session(self) -> str:
        return self.stream.session

    def refresh(self, upto: int | None = None) -> list[Record]:
        """Fold what has been appended since, or only up to a `seq`, and return it."""
        if upto is not None and upto <= self.state.head:
            return []
        with gc_paused():
            records = self.log.read(self.stream, self.state.head, upto)
            self.state.apply(records)
        return records

    # Look-ups that raise `NotFound`

    def record(self, seq: int) -> Record:
        try:
            return self.state.record(seq)
        except KeyError:
            raise NotFound(
                f"Session {self.session} has events 1 to {self.state.head}, and no event {seq}."
            ) from None

    def frame(self, name: str) -> Frame:
        """Return the frame with this id, or the only one whose id starts with it."""
        frames = self.state.frames
        if name in frames:
            return frames[name]
        matches = [frame for key, frame in frames.items() if key.startswith(name)]
        if len(matches) != 1:
            problem = f"{len(matches)} frames that start with" if matches else "no frame"
            raise NotFound(f"Session {self.session} has {problem} {name!r}. `evs tree` lists them.")
        return matches[0]

    def turns(self, frame: Frame | None = None) -> list[Call]:
        """Return the numbered calls of the main thread, or those made in one frame."""
        if frame is None:
            return self.state.turns[ROOT]
        return [c for c in self.state.calls.values() if c.frame is frame and c.number is not None]

    def call(self, number: int, frame: Frame | None = None) -> Call:
        """Return one of `turns`, counting from 1, or back from the last at -1."""
        turns = self.turns(frame)
        if not 0 < abs(number) <= len(turns):
            where = f"Frame {frame.id}" if frame else f"Session {self.session}"
            has = f"calls 1 to {len(turns)}, and no call {number}" if turns else "no model calls"
            aside = [seq for seq, call in self.state.calls.items() if call.frame is frame]
            if aside and not turns:
                has = f"only a side call, which has no number. `--at {aside[0]}` shows it"
            raise NotFound(f"{where} has {has}.")
        return turns[number - 1 if number > 0 else number]

    # Bodies

    def body(self, record: Record, kind: type[T]) -> T:
        return self.bodies([record], kind)[0]

    def bodies(self, records: Sequence[Record], kind: type[T]) -> list[T]:
        """Return the bodies of events of one kind, with defaults for any that has none."""
        bodies: list[T] = []
        try:
            for start in range(0, len(records), PAGE_BODIES):
                ids = [record.content for record in records[start : start + PAGE_BODIES]]
                bodies += content.decode_bodies(self.log.contents(ids), kind)
        except ValueError as error:
            raise _damage_error(self.stream, error) from error
        return bodies

    def any_body(self, record: Record) -> Any:
        """Return the body of an event of any type, or None. A message comes as it was added."""
        return load_bodies(self.log, self.stream, [record])[0]

    def originals(self, seqs: Sequence[int]) -> list[Message]:
        """Return messages whole, as they were added, whatever has happened to them since."""
        return self.messages([self.state.entry(seq) for seq in seqs])

    def messages(self, entries: Sequence[Entry]) -> list[Message]:
        """Return messages as the model sees them, truncations and masks applied."""
        records = self.state.records
        sources = [
            records[entry.seq - 1]
            if entry.changed_by is None or type(entry.changed_by.event) is MessagesMasked
            else entry.changed_by
            for entry in entries
        ]
        messages = self.bodies(sources, Message)
        placeholders: dict[int, dict[int, str]] = {}
        for index, entry in enumerate(entries):
            if entry.added.answers is not None:
                # Nobody else has this message yet, and a copy would cost as much as decoding it.
                force_setattr(messages[index].blocks[0], "call_id", entry.added.answers)
            mask = entry.changed_by
            if mask is not None and type(mask.event) is MessagesMasked:
                if mask.seq not in placeholders:
                    texts = self.body(mask, Placeholders).texts
                    placeholders[mask.seq] = dict(zip(mask.event.targets, texts, strict=True))
                messages[index] = messages[index].with_text(placeholders[mask.seq][entry.seq])
        return messages

    # Descriptions of the session and its frames

    @property
    def agent(self) -> str:
        starts = [r.event for r in self.state.described if isinstance(r.event, SessionStarted)]
        return starts[-1].agent if starts else "unknown"

    def info(self) -> SessionInfo:
        fields: dict[str, Any] = {}
        for said in self.bodies(self.state.described, SessionInfo):
            values = {name: getattr(said, name) for name in said.__struct_fields__}
            fields |= {name: value for name, value in values.items() if value is not None}
        return SessionInfo(**fields)

    def locate_folder(self) -> str | None:
        """Return where the session's folder is now. Its project may have moved since."""
        started = min((record.time for record in self.state.records if record.time), default=0)
        return locate_folder(self.info().folder, started)

    def goal(self, frame: Frame) -> Goal:
        if frame.opened is None:
            return Goal(self.info().title or self.session)
        return self.body(frame.opened, Goal)

    def outcome(self, frame: Frame) -> Outcome | None:
        """Return what a closed frame reported. An invalidated one has the reason as summary."""
        closed = frame.closed
        if closed is None:
            return None
        if isinstance(closed.event, FramePopped):
            return self.body(closed, Outcome)
        return Outcome("" if closed.content is None else self.body(closed, Remark).text)

    def summary(self, frame: Frame) -> str | None:
        """Return a closed frame's summary, or else the latest one of the work so far."""
        if outcome := self.outcome(frame):
            return outcome.summary
        if frame.summary is None:
            return None
        text: str = self.any_body(frame.summary).text
        return text


def load_bodies(log: Log, stream: Stream, records: Sequence[Record]) -> list[Any]:
    """Return the bodies of events of any types: None for one without, and a message as added."""
    bodies = []
    for record, data in zip(records, log.contents([r.content for r in records]), strict=True):
        event, body = record.event, None
        if record.content is not None and event.BODY is not None:
            try:
                body = content.decode_body(data, event.BODY)
            except ValueError as error:
                raise _damage_error(stream, error) from error
            if type(event) is MessageAdded and event.answers is not None:
                body = body.answering(event.answers)
        bodies.append(body)
    return bodies


def _damage_error(stream: Stream, error: ValueError) -> DamagedStore:
    return DamagedStore(
        f"Content of session {stream.session} is damaged ({error}). Run `evs verify`."
    )
