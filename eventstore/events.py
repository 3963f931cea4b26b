"""The event vocabulary: frozen facts in the past tense.

An event holds only numbers, ids and words from fixed lists. Its free text is its *body*, of the
class named in `BODY`, and may be left out unless `NEEDS_BODY`. `REFS` lists the fields that hold
the `seq` of other events.

Only `MessageAdded` brings text into a context. A push, a pop or a pin is followed, in the same
batch, by the messages that it put there, so replay never has to word anything again.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct, structs

from evs.eventstore import bodies
from evs.eventstore.messages import Message, Origin, Role

ROOT = "root"

Scope = Literal["outline", "inherit", "isolated"]
Ending = Literal["completed", "failed", "blocked"]
Purpose = Literal["turn", "summary", "title", "other"]
PinScope = Literal["frame", "session", "project"]
Kind = Literal[
    "message",  # what the user or the model said
    "thinking",
    "tool_call",  # a reply with at least one call, whatever else it holds
    "tool_result",
    "reminder",  # text that the agent injected
    "summary",  # of a compaction, or of a popped frame
    "outline",
    "brief",
    "pin",
    "system_update",
    "restored",  # given back after a compaction
]


class Event(Struct, frozen=True, omit_defaults=True, gc=False):
    TYPE: ClassVar[str]
    VERSION: ClassVar[int] = 1
    BODY: ClassVar[type[Any] | None] = None
    NEEDS_BODY: ClassVar[bool] = True
    REFS: ClassVar[tuple[str, ...]] = ()

    def renumbered(self, new_seq: Callable[[int], int]) -> Self:
        """Return this event with its references to other events translated."""
        changes: dict[str, Any] = {}
        for name in self.REFS:
            value = getattr(self, name)
            if value:
                many = isinstance(value, tuple)
                changes[name] = tuple(map(new_seq, value)) if many else new_seq(value)
        return structs.replace(self, **changes) if changes else self


# Session


class SessionStarted(Event, frozen=True):
    TYPE = "session.started"
    BODY = bodies.SessionInfo
    NEEDS_BODY = False
    agent: str
    agent_version: str | None = None
    forked_at: int | None = None


class SessionDescribed(Event, frozen=True):
    TYPE = "session.described"
    BODY = bodies.SessionInfo
    NEEDS_BODY = False


class Rewound(Event, frozen=True):
    """The frame's context is again what it was just after event `to`; 0 empties it."""

    TYPE = "session.rewound"
    REFS = ("to",)
    to: int


class RecordKept(Event, frozen=True):
    """A source record that the reader does not know, or that is broken."""

    TYPE = "session.record_kept"
    BODY = bodies.SourceRecord
    reason: Literal["unknown", "broken"]
    line: int = 0


class GapFound(Event, frozen=True):
    """From here on the frame's context is not fully known. The body says why, in a sentence.

    The reason is `parent` if the log that this one continues is missing, `history` if the model had
    other earlier messages that the log lacks, and `change` for an edit that the log does not show.
    """

    TYPE = "session.gap_found"
    BODY = bodies.Remark
    NEEDS_BODY = False
    reason: Literal["parent", "history", "change"]


# Frames. These events are written in the frame that they are about.


class FramePlanned(Event, frozen=True):
    TYPE = "frame.planned"
    BODY = bodies.Goal
    parent: str
    scope: Scope = "outline"


class FramePushed(Event, frozen=True):
    """A frame begins, new or planned earlier."""

    TYPE = "frame.pushed"
    BODY = bodies.Goal
    parent: str
    scope: Scope = "outline"
    call: str | None = None
    """The parent's tool call that this frame's summary will answer."""
    parallel: bool = False
    """It runs beside its parent, on a thread of its own, as a subagent does."""
    own_system: bool = False
    """It does not share the parent's system text and tools."""


class FramePopped(Event, frozen=True):
    TYPE = "frame.popped"
    BODY = bodies.Outcome
    NEEDS_BODY = False
    status: Ending = "completed"
    summariser: str | None = None


class FrameResumed(Event, frozen=True):
    TYPE = "frame.resumed"
    BODY = bodies.Remark
    NEEDS_BODY = False
    call: str | None = None
    parallel: bool = False


class FrameInvalidated(Event, frozen=True):
    """A cascade writes one of these for each frame that it reaches."""

    TYPE = "frame.invalidated"
    BODY = bodies.Remark
    NEEDS_BODY = False


# Content


class MessageAdded(Event, frozen=True):
    TYPE = "message.added"
    BODY = Message
    REFS = ("ref",)
    role: Role
    origin: Origin
    tokens: int
    kind: Kind = "message"
    calls: tuple[str, ...] = ()
    """The ids of the tool calls that it makes."""
    answers: str | None = None
    """The id of the call that it answers. Not in the body, so equal outputs are stored once."""
    tool: str | None = None
    """The name of the tool that answered, or of the first one called."""
    error: bool = False
    staged: bool = False
    """Logged but not placed in the context, until a compaction or a rewrite lists it."""
    ref: int | None = None
    """The event that it speaks for: a pin, a pop, a system change, a hook's report."""
    external: str | None = None
    """Its id in the agent that a plugin records."""
    quotes_user: bool = False
    """A tool result or injected text whose body has `user_text`, such as a rejection's reason."""


class ModelCalled(Event, frozen=True):
    """A request. It held the frame's context as of event `saw`, by default the one before this."""

    TYPE = "model.called"
    BODY = bodies.CallInfo
    NEEDS_BODY = False
    REFS = ("saw",)
    model: str | None = None
    purpose: Purpose = "turn"
    saw: int | None = None
    window: int | None = None
    format: str | None = None
    response: str | None = None
    key: str | None = None
    """The same in every session that repeats this call, so that the store counts it once."""
    copied: bool = False
    """The log says that this call was made by an earlier session."""
    exact: bool = False
    """The log holds the whole request."""
    check: Literal["matched", "differed"] | None = None
    """How the replayed messages compare with the hashes that the agent logged, if it did."""
    provider: str | None = None
    """Who served the model, where the agent says so: its maker, or a gateway."""
    stop: str | None = None
    """Why the reply ended, in the provider's word: `end_turn`, `max_tokens`, `incomplete`."""
    guessed: bool = False
    """Its thread or purpose was inferred from its text, since no id or header gave it."""


class UsageReported(Event, frozen=True):
    """The provider's figures for a call. The last report wins."""

    TYPE = "usage.reported"
    REFS = ("call",)
    call: int
    input: int = 0
    """The part of the prompt that was neither read from the cache nor written to it."""
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    """Reasoning included."""
    reasoning: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour."""
    cost: float | None = None
    partial: bool = False
    """The final output count was never logged, so `output` is a lower bound."""
    tier: str | None = None
    """The price tier, such as `fast`, `priority`, `flex` or `batch`. None is the standard one."""
    searches: int = 0
    """Web searches that the provider ran, and charges for."""
    summed: bool = False
    """The provider's own tools made it read the prompt again, and the counts add up its passes."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


# Reduction


class OutputTruncated(Event, frozen=True):
    """From here on the model sees this event's body in place of message `target`."""

    TYPE = "output.truncated"
    BODY = Message
    REFS = ("target",)
    target: int
    tokens: int
    trigger: str = "limit"
    spilled: bool = False
    whole: bool = True
    """False if the log lacks the full output, so that `target` is itself cut."""


class MessagesMasked(Event, frozen=True):
    TYPE = "messages.masked"
    BODY = bodies.Placeholders
    REFS = ("targets",)
    targets: tuple[int, ...]
    tokens: tuple[int, ...]
    trigger: str = "pressure"


class SummaryWritten(Event, frozen=True):
    """A summary of the frame's work up to event `upto`. It does not change the context."""

    TYPE = "summary.written"
    BODY = bodies.Remark
    REFS = ("upto",)
    upto: int
    summariser: str | None = None


class ContextCompacted(Event, frozen=True):
    """The frame's context is now the messages `items`, in that order."""

    TYPE = "context.compacted"
    BODY = bodies.Remark
    NEEDS_BODY = False
    REFS = ("items", "summary")
    items: tuple[int, ...]
    trigger: str = "unknown"
    summary: int | None = None
    """The item that is the summary."""
    opaque: bool = False
    """The model got a summary that the log does not show, such as an encrypted one."""
    reported_before: int | None = None
    reported_after: int | None = None
    summariser: str | None = None
    fallback: str | None = None
    """Why the configured summariser's answer was not used; the body has the detail."""


class ContextRewritten(Event, frozen=True):
    """An edit that is no compaction: the context is now its first `keep` items, then `items`."""

    TYPE = "context.rewritten"
    REFS = ("items",)
    keep: int
    items: tuple[int, ...] = ()
    trigger: str = "edit"


class HookRan(Event, frozen=True):
    TYPE = "hook.ran"
    BODY = bodies.HookReport
    stage: Literal["pre_compaction", "post_turn"]
    outcome: Literal["ok", "failed", "timed_out"] = "ok"


# Pins and system context


class Pinned(Event, frozen=True):
    TYPE = "pin.added"
    BODY = bodies.Remark
    scope: PinScope = "session"
    origin: Origin = "person"
    session: str | None = None
    """In a project's stream: the one session that the pin is for."""
    project_seq: int | None = None
    """In a session's stream: the event in the project's stream that this one repeats."""


class Unpinned(Event, frozen=True):
    TYPE = "pin.removed"
    REFS = ("pin",)
    pin: int


class SystemSourceChanged(Event, frozen=True):
    TYPE = "system.changed"
    BODY = bodies.SourceValue
    change: Literal["added", "changed", "removed"]


class EpochStarted(Event, frozen=True):
    """The system text and the tool definitions that the frame's requests now open with."""

    TYPE = "epoch.started"
    BODY = bodies.Epoch
    NEEDS_BODY = False
    system_tokens: int = 0
    tool_tokens: int = 0


# Other


class NoteRecorded(Event, frozen=True):
    """A named text that outlives a context. The last one of a name wins."""

    TYPE = "note.recorded"
    BODY = bodies.Note
    origin: Origin = "person"
    session: str | None = None


class WorkspaceCaptured(Event, frozen=True):
    TYPE = "workspace.captured"
    snapshot: str
    cause: str = "manual"
    session: str | None = None
    at: int | None = None
    """The event at which the files were like this: in a project's stream, one of `session`."""


class KeyPlace(Struct, frozen=True, array_like=True):
    content: int
    string: int
    """Which of the content's strings, in the order of `redaction.iter_strings`."""
    start: int
    end: int
    rule: str


class ContentErased(Event, frozen=True):
    """Text was redacted. The event holds nothing from which to guess it."""

    TYPE = "content.erased"
    contents: int = 0
    sources: int = 0
    session: str | None = None
    whole: bool = False
    credential_chars: tuple[int, ...] = ()
    """The lengths of the values that went only where they stood as a credential."""
    checks: tuple[int, ...] | None = None
    """A `redaction.check_key` for each random key, all in an erasure's first event. None if the
    texts were not known."""
    keys: tuple[KeyPlace, ...] = ()
    """Where the keys that a deleted session named still stand, after a deletion or a merge."""


EVENT_TYPES: dict[str, type[Event]] = {kind.TYPE: kind for kind in Event.__subclasses__()}
