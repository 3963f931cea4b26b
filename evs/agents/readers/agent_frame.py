"""One agent's part of a transcript: the main thread, or a subagent's frame."""

from typing import Any

from msgspec import structs

from evs.agents.readers.transcript import Transcript
from evs.errors import LimitExceeded
from evs.eventstore.bodies import Body, CallInfo, Goal, Outcome
from evs.eventstore.events import ROOT, Ending, Event, FramePopped, ModelCalled, UsageReported
from evs.eventstore.messages import Message, Origin
from evs.eventstore.records import Draft

SUBAGENT_MAX_DEPTH = 64


class DocumentTranscript(Transcript):
    """For a log that is one JSON document, where a record is found by its number, not its line."""

    def __init__(self, unit: str, session: str = "") -> None:
        super().__init__(session)
        self._unit = unit

    def keep_broken(self, file: str, line: int, text: bytes, problem: str) -> None:
        super().keep_broken(file, line, text, problem)
        self.problems[-1] = f"{file}, {self._unit} {line}: {problem}"


class AgentFrame:
    """Adds events to one frame. Keys need only be unique within it."""

    def __init__(self, transcript: Transcript, frame: str = ROOT, depth: int = 0) -> None:
        self.transcript, self.frame, self.depth = transcript, frame, depth

    def put(self, key: str, draft: Draft) -> int:
        draft.frame = self.frame
        return self.transcript.put(self._key(key), draft)

    def add(self, key: str, event: Event, body: Body | None = None) -> int:
        return self.put(key, Draft(event, body))

    def message(
        self, key: str, message: Message, origin: Origin | None = None, **details: Any
    ) -> int:
        """Add a message. What a subagent is asked comes from its parent, not from the person."""
        if self.depth and message.role == "user" and origin in (None, "person"):
            origin, details["kind"] = "model", "brief"
        return self.transcript.message(
            self._key(key), message, self.frame, origin=origin, **details
        )

    def call(
        self, key: str, called: ModelCalled, usage: UsageReported | None, note: str = ""
    ) -> None:
        """Add a call and its usage, whose own `call` is filled in here."""
        seq = self.add(f"{key}:call", called, CallInfo(note=note) if note else None)
        if usage is not None:
            self.add(f"{key}:usage", structs.replace(usage, call=seq))

    def push(self, frame: str, goal: Goal, call: str | None = None) -> "AgentFrame":
        """Start a subagent."""
        if self.depth >= SUBAGENT_MAX_DEPTH:
            raise LimitExceeded(f"its subagents nest deeper than the limit of {self.depth}.")
        child = AgentFrame(self.transcript, frame, self.depth + 1)
        self.transcript.subagent(child._key("push"), frame, self.frame, goal, call)
        return child

    def pop(self, summary: str, status: Ending = "completed") -> int:
        return self.add("pop", FramePopped(status), Outcome(summary))

    def _key(self, key: str) -> str:
        return f"{self.frame}/{key}" if self.depth else key
