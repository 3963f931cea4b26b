"""An event on its way into the log (`Draft`), and as it comes out (`Record`)."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from evs.errors import EvsError
from evs.eventstore import codec
from evs.eventstore.bodies import Body, Epoch, Placeholders, ToolSpec
from evs.eventstore.events import (
    EVENT_TYPES,
    ROOT,
    EpochStarted,
    Event,
    Kind,
    MessageAdded,
    MessagesMasked,
    OutputTruncated,
)
from evs.eventstore.messages import Message, Origin, Role, Thinking
from evs.eventstore.tokens import MESSAGE_OVERHEAD_TOKENS, estimate_message, estimate_tokens

WriterKind = Literal["runtime", "import", "plugin", "project", "deleted"]

_EVENT_CLASSES = frozenset(EVENT_TYPES.values())
_ORIGIN_OF_ROLE: dict[Role, Origin] = {
    "user": "person",
    "assistant": "model",
    "tool": "tool",
    "system": "harness",
}


class Stream(Struct, frozen=True):
    """One gapless run of events. A session's current stream is its highest generation."""

    id: int
    session: str
    generation: int
    writer: WriterKind
    """Who may append. `project` streams are not sessions, and `deleted` is a tombstone."""
    parent: int | None
    base: int
    """A fork shares its parent's events up to this `seq`, and numbers on from it."""
    created: int


class Draft(Struct, gc=False):
    """An event that is yet to be appended, with its body and its frame."""

    event: Event
    body: Body | Message | None = None
    frame: str = ROOT
    time: int | None = None
    """Microseconds since 1970, UTC. None means now, and 0 means that it is not known."""
    key: str | None = None
    """A reader's stable name for the source record. Never free text."""

    def check(self) -> None:
        """Raise `EvsError` unless the event is one of evs's own, with the body of its type."""
        kind = type(self.event)
        if kind not in _EVENT_CLASSES:
            raise EvsError(
                f"{kind.__name__} is not an event type of evs, and could not be read back. "
                "Use a type from evs.eventstore.events, such as NoteRecorded for your own data."
            )
        given = None if self.body is None else type(self.body)
        if given is not kind.BODY and (given or kind.NEEDS_BODY):
            wanted, got = (body.__name__ if body else "None" for body in (kind.BODY, given))
            raise EvsError(f"The body of a {kind.TYPE} event must be {wanted}, not {got}.")
        if isinstance(self.event, MessagesMasked) and isinstance(self.body, Placeholders):
            sizes = {len(self.event.targets), len(self.event.tokens), len(self.body.texts)}
            if len(sizes) > 1:
                raise EvsError("A mask needs one placeholder for each message. Use `draft_mask`.")


class Record(Struct, frozen=True, gc=False):
    """An envelope: everything about a stored event but its body."""

    seq: int
    time: int
    frame: str
    event: Event
    content: int | None


def draft_message(
    message: Message,
    frame: str = ROOT,
    *,
    origin: Origin | None = None,
    kind: Kind | None = None,
    tool: str | None = None,
    tokens: int | None = None,
    staged: bool = False,
    ref: int | None = None,
    external: str | None = None,
) -> Draft:
    """Return a draft that adds `message`. Origin and kind follow by default from its content."""
    origin = origin or _ORIGIN_OF_ROLE[message.role]
    result = message.tool_result
    calls = message.tool_calls if message.role == "assistant" else ()
    assert (result is not None) == (message.role == "tool"), "a result is a message of its own"
    if kind is None:
        kind = "tool_result" if result else "tool_call" if calls else _kind_of_text(message, origin)
    event = MessageAdded(
        message.role,
        origin,
        estimate_message(message) if tokens is None else tokens,
        kind,
        tuple([call.id for call in calls]) if calls else (),
        result.call_id if result else None,
        calls[0].name if calls else tool,
        result.is_error if result else False,
        staged,
        ref,
        external,
        quotes_user=bool(message.user_text) and kind in ("tool_result", "reminder"),
    )
    return Draft(event, message.answering("") if result else message, frame)


def _kind_of_text(message: Message, origin: Origin) -> Kind:
    if origin == "summary":
        return "summary"
    if origin == "harness":
        return "system_update" if message.role == "system" else "reminder"
    blocks = message.blocks
    if blocks and type(blocks[-1]) is Thinking and all(type(b) is Thinking for b in blocks):
        return "thinking"
    return "message"


def draft_truncation(
    target: int,
    shown: Message,
    frame: str = ROOT,
    *,
    trigger: str = "limit",
    spilled: bool = False,
    whole: bool = True,
) -> Draft:
    """Return a draft that shows a shorter message in place of a logged one.

    Args:
        target: The `seq` of the message.
        shown: What the model sees instead.
        frame: The id of the frame whose context changes.
        trigger: A short name for the cause, which the audit shows.
        spilled: Only a preview is left.
        whole: The log has the message in full.
    """
    event = OutputTruncated(target, estimate_message(shown), trigger, spilled, whole)
    return Draft(event, shown.answering("") if shown.tool_result else shown, frame)


def draft_mask(placeholders: dict[int, str], frame: str = ROOT, *, trigger: str) -> Draft:
    """Return a draft that masks messages, for a custom layer to return.

    Args:
        placeholders: For each message's `seq`, the text that the model sees in its place.
        frame: The id of the frame whose context changes.
        trigger: A short name for the cause, which the audit shows.
    """
    texts = tuple(placeholders.values())
    tokens = tuple(MESSAGE_OVERHEAD_TOKENS + estimate_tokens(text) for text in texts)
    return Draft(MessagesMasked(tuple(placeholders), tokens, trigger), Placeholders(texts), frame)


def draft_epoch(epoch: Epoch, frame: str = ROOT) -> Draft:
    event = EpochStarted(
        sum(map(estimate_tokens, epoch.system)), estimate_tokens(tools_text(epoch.tools))
    )
    return Draft(event, epoch, frame)


def tools_text(tools: Sequence[ToolSpec]) -> str:
    """Return tool definitions as plain text, one to a line."""
    return "\n".join(
        f"{tool.name}: {tool.description} {codec.encode(_get_definition(tool)).decode()}"
        for tool in tools
    )


def _get_definition(tool: ToolSpec) -> object:
    """Return a tool's schema, or else the members of a toolset or the grammar of a custom tool."""
    raw = tool.raw or {}
    return tool.schema or raw.get("tools") or raw.get("format") or {}
