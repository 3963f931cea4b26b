"""What the readers of branching, compacting logs share: a frame's context while it is read."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from evs.agents.readers import files
from evs.agents.readers.fields import call_key
from evs.agents.readers.transcript import Transcript
from evs.errors import MalformedMessage
from evs.eventstore import codec
from evs.eventstore.bodies import Body, SessionInfo
from evs.eventstore.events import ROOT, ContextRewritten, Event, Rewound, SessionDescribed
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, draft_message
from evs.projections.state import State
from evs.projections.view import View


def read_records(
    transcript: Transcript,
    file: str,
    records: Iterable[tuple[int, files.JsonRecord]],
    read: Callable[[files.JsonRecord], str | None],
) -> None:
    """Read each record. `read` returns the type of one that it does not know, which is kept."""
    for line, record in records:
        with transcript.reading(file, line, record):
            try:
                unknown = read(record)
            except MalformedMessage as error:
                transcript.keep_broken(file, line, codec.encode(record), str(error))
                continue
            if unknown:
                transcript.keep_unknown(file, line, record, unknown)


class FrameWriter:
    """Writes the events of one frame, keyed by the place of their record in its file."""

    def __init__(self, transcript: Transcript, frame: str = ROOT) -> None:
        self.transcript = transcript
        self.frame = frame
        self.mark = 0
        """The event after which the context was as it is now."""
        self._prefix = "" if frame == ROOT else call_key(frame)[:6] + ":"
        self._records = 0
        self._key = self._prefix + "0"

    def next_record(self, time: object) -> None:
        self._records += 1
        self._key = f"{self._prefix}{self._records}"
        if time is not None:
            self.transcript.at(time)

    def note(self, event: Event, body: Body | None = None) -> int:
        """Add an event that leaves the context as it is."""
        return self.transcript.put(self._key, Draft(event, body, self.frame))

    def change(self, draft: Draft) -> int:
        """Add an event that changes the context."""
        draft.frame = self.frame
        self.mark = self.transcript.put(self._key, draft)
        return self.mark

    def say(self, message: Message, **details: Any) -> int:
        """Add a message at the end of the context. `details` are those of `draft_message`."""
        self.mark = self.transcript.put(self._key, draft_message(message, self.frame, **details))
        return self.mark

    def stage(self, message: Message, **details: Any) -> int:
        """Log a message without placing it in the context."""
        return self.transcript.message(self._key, message, self.frame, staged=True, **details)

    def go_to(self, mark: int) -> None:
        if mark != self.mark:
            self.note(Rewound(mark))
            self.mark = mark

    def rewrite(self, keep: int, items: Iterable[int], trigger: str) -> None:
        self.change(Draft(ContextRewritten(keep, tuple(items), trigger)))

    def describe(self, info: SessionInfo) -> None:
        if self.frame == ROOT:
            self.note(SessionDescribed(), info)

    def message(self, seq: int) -> Message:
        body = self.transcript.drafts[seq - 1].body
        assert isinstance(body, Message)
        return body

    def view(self) -> View:
        """The context now, by the same fold that replay uses."""
        return _fold(self.transcript).frames[self.frame].view


_FOLDS: WeakKeyDictionary[Transcript, State] = WeakKeyDictionary()


def _fold(transcript: Transcript) -> State:
    """A transcript's state so far. It catches up only when asked, which most records never do."""
    state = _FOLDS.get(transcript) or _FOLDS.setdefault(transcript, State())
    new = enumerate(transcript.drafts[state.head :], state.head + 1)
    state.apply([Record(seq, 0, draft.frame, draft.event, None) for seq, draft in new])
    return state
