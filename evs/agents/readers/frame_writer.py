"""Writing one frame's events to a transcript: the main thread's, or a subagent's."""

from typing import Any

from msgspec import structs

from evs.agents.readers.fields import call_key
from evs.agents.readers.transcript import Transcript
from evs.errors import LimitExceeded
from evs.eventstore import events as ev
from evs.eventstore.bodies import Body, CallInfo, Goal, Outcome, SessionInfo
from evs.eventstore.messages import Message, Origin
from evs.eventstore.records import Draft, draft_message
from evs.projections.view import View

SUBAGENT_MAX_DEPTH = 64


class FrameWriter:
    """Writes the events of one frame, and gives each its source key.

    Stores hold keys of two schemes, so neither may change. In a log that only grows, the key is
    the record's position, which `next_record` counts. In a log that is rewritten in place
    (`by_id`), the reader passes a `key` made from the record's id, unique within the frame.
    """

    def __init__(
        self, transcript: Transcript, frame: str = ev.ROOT, *, by_id: bool = False, depth: int = 0
    ) -> None:
        self.transcript, self.frame = transcript, frame
        self.is_subagent = frame != ev.ROOT
        """Whether the frame's prompts come from another agent, and so are not the user's words."""
        self.mark = 0
        """The event after which the context was as it is now."""
        self._by_id, self._depth, self._position = by_id, depth, 0
        self._prefix = ""
        if self.is_subagent:
            self._prefix = f"{frame}/" if by_id else f"{call_key(frame)[:6]}:"

    def next_record(self, time: object) -> None:
        self._position += 1
        if time is not None:
            self.transcript.at(time)

    def note(self, event: ev.Event, body: Body | None = None, *, key: str | None = None) -> int:
        """Add an event that leaves the context as it is."""
        return self._put(Draft(event, body), key)

    def change(self, draft: Draft, *, key: str | None = None) -> int:
        """Add an event that changes the context."""
        self.mark = self._put(draft, key)
        return self.mark

    def add_message(
        self,
        message: Message,
        origin: Origin | None = None,
        *,
        key: str | None = None,
        staged: bool = False,
        **details: Any,
    ) -> int:
        """Log a message, and append it to the context unless it is `staged`.

        `details` are the other keywords of `draft_message`.
        """
        if self.is_subagent and message.role == "user" and origin in (None, "person"):
            origin, details["kind"] = "model", "brief"
        draft = draft_message(message, origin=origin, staged=staged, **details)
        return self._put(draft, key) if staged else self.change(draft, key=key)

    def add_call(
        self, called: ev.ModelCalled, usage: ev.UsageReported | None, note: str = "", *, key: str
    ) -> None:
        """Add a call and its usage, whose own `call` is filled in here."""
        seq = self.note(called, CallInfo(note=note) if note else None, key=f"{key}:call")
        if usage is not None:
            self.note(structs.replace(usage, call=seq), key=f"{key}:usage")

    def rewind(self, mark: int, *, key: str | None = None) -> None:
        """Make the context what it was at an earlier `mark`."""
        if mark != self.mark:
            self.note(ev.Rewound(mark), key=key)
            self.mark = mark

    def describe(self, info: SessionInfo) -> None:
        if self.frame == ev.ROOT:
            self.note(ev.SessionDescribed(), info)

    def push(self, frame: str, goal: Goal, call: str | None = None) -> "FrameWriter":
        """Start a subagent, and return its writer."""
        # The readers that key by position bound their own recursion.
        if self._by_id and self._depth >= SUBAGENT_MAX_DEPTH:
            raise LimitExceeded(f"its subagents nest deeper than the limit of {self._depth}.")
        child = FrameWriter(self.transcript, frame, by_id=self._by_id, depth=self._depth + 1)
        self.transcript.subagent(child._frame_key("push"), frame, self.frame, goal, call)
        return child

    def pop(self, summary: str, *, failed: bool = False) -> int:
        popped = ev.FramePopped("failed" if failed else "completed")
        return self.transcript.add(self._frame_key("pop"), popped, Outcome(summary), self.frame)

    def get_message(self, seq: int) -> Message:
        body = self.transcript.drafts[seq - 1].body
        assert isinstance(body, Message)
        return body

    def view(self) -> View:
        """Return the context now, by the same fold that replay uses."""
        return self.transcript.fold().frames[self.frame].view

    def _put(self, draft: Draft, key: str | None) -> int:
        assert (key is not None) == self._by_id, "a frame's keys are all of one scheme"
        draft.frame = self.frame
        return self.transcript.put(f"{self._prefix}{self._position if key is None else key}", draft)

    def _frame_key(self, step: str) -> str:
        return f"{self.frame}{'/' if self._by_id else ':'}{step}"
