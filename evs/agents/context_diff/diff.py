"""The diff of two message lists: which message is which, and the events that record a change."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from evs.eventstore.events import ROOT, ContextRewritten
from evs.eventstore.messages import Block, Message, Opaque, Text, Thinking, ToolCall, ToolResult
from evs.eventstore.records import Draft, draft_mask, draft_truncation
from evs.providers.formats import JOINED, get_mark
from evs.providers.server_state import get_summary

PLACEHOLDER_MAX_CHARS = 300
SHARED_MIN_CHARS = 24
"""A shorter text that begins or ends with this much of the longer one was cut from it."""


@dataclass(frozen=True, slots=True)
class ContextMessage:
    """A message in the context, as the model now sees it."""

    seq: int
    message: Message
    identity: Hashable
    original: Message
    """As it was added, which is what a mask is laid over."""


@dataclass(frozen=True, slots=True)
class Shortening:
    """A message that stays in the context in another form."""

    seq: int
    shown: Message
    masked: bool
    """Whether a placeholder stands for it. Otherwise it is truncated, for `trigger`."""
    trigger: str = "limit"


def count_common(old: Sequence[object], new: Sequence[object]) -> int:
    """Return the length of the prefix that two lists share."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def pair_equal(
    old: Iterable[Hashable], new: Iterable[Hashable], *, forward: bool = False
) -> list[int | None]:
    """Return, for each new key, the index of the first equal old one that is still unpaired.

    With `forward`, one that comes after the previous pair is preferred.
    """
    places: dict[Hashable, deque[int]] = {}
    for index, key in enumerate(old):
        places.setdefault(key, deque()).append(index)
    sources: list[int | None] = []
    after = -1
    for key in new:
        waiting = places.get(key)
        while forward and waiting and len(waiting) > 1 and waiting[0] < after:
            waiting.popleft()
        sources.append(source := waiting.popleft() if waiting else None)
        after = after if source is None else source
    return sources


def draft_shortenings(
    changes: Sequence[Shortening], mask_trigger: str, frame: str = ROOT
) -> Iterator[Draft]:
    """Yield an event for each truncation, then one for all the masks."""
    for change in changes:
        if not change.masked:
            yield draft_truncation(change.seq, change.shown, frame, trigger=change.trigger)
    if masks := {change.seq: change.shown.text for change in changes if change.masked}:
        yield draft_mask(masks, frame, trigger=mask_trigger)


def draft_rewrite(
    old: Sequence[int], new: Sequence[int], trigger: str, frame: str = ROOT, *, start: int = 0
) -> Draft | None:
    """Return the event that turns the items from `start` on from `old` to `new`, if they differ."""
    keep = count_common(old, new)
    if keep == len(old) == len(new):
        return None
    return Draft(ContextRewritten(start + keep, tuple(new[keep:]), trigger), None, frame)


def identity(message: Message) -> Hashable:
    """What a message says, whatever its spelling on the wire."""
    blocks = [_said(block) for block in message.blocks if type(block) is not Text or block.text]
    return (message.role, get_mark(message.extra, JOINED), *blocks)


def _said(block: Block) -> Hashable:
    if isinstance(block, Text):
        return block.text
    if isinstance(block, ToolResult):
        return (block.call_id, block.is_error, *map(_said, block.content))
    if isinstance(block, ToolCall):
        return (block.id, block.name, repr(block.arguments()))
    if isinstance(block, Thinking):
        return ("thinking", block.text, block.signature)
    if isinstance(block, Opaque):
        return get_summary(block) or (block.label, repr(block.data))
    return msgspec.structs.replace(block, extra=None)


def align_messages(
    old: Sequence[ContextMessage],
    new: Sequence[Message],
    identities: Sequence[Hashable],
    *,
    is_injected: Callable[[Message], bool],
    is_summary: Callable[[Message], bool],
) -> list[int | None]:
    """For each new message, the place of the old one that it is, whole or shortened.

    `is_injected` and `is_summary` rule out old and new messages as the two ends of a shortening.
    """
    # Equal messages, such as "ok" or a placeholder, are matched in order.
    sources = pair_equal((held.identity for held in old), identities, forward=True)
    free = set(range(len(old))).difference(sources)
    by_call = {_calls(old[index].message): index for index in sorted(free)}
    for index, message in enumerate(new):
        if sources[index] is not None:
            continue
        before = sources[index - 1] if index else -1
        source = by_call.get(calls) if (calls := _calls(message)) else None
        if not calls and before is not None and _stays_in_step(before + 1, index, sources, old):
            source = before + 1
        if source is None or source not in free or is_injected(old[source].message):
            continue
        if _shortens(old[source].message, message, is_summary):
            sources[index] = source
            free.remove(source)
    return sources


def _stays_in_step(
    source: int, index: int, sources: list[int | None], old: Sequence[ContextMessage]
) -> bool:
    """Whether what follows a changed message is what followed it before."""
    if source + 1 == len(old):
        return old[source].message.role == "assistant"
    return index + 1 < len(sources) and sources[index + 1] == source + 1


def _calls(message: Message) -> tuple[str, ...]:
    if result := message.tool_result:
        return ("result", result.call_id)
    return tuple(call.id for call in message.tool_calls)


def _shortens(before: Message, after: Message, is_summary: Callable[[Message], bool]) -> bool:
    if before.role != after.role:
        return False
    if get_mark(before.extra, JOINED) != get_mark(after.extra, JOINED):
        return False
    if after.role == "tool":
        return len(after.text) < max(len(before.text), PLACEHOLDER_MAX_CHARS)
    if only_lost_thinking(before, after):
        return True
    if len(after.text) >= len(before.text) or is_summary(after):
        return False
    return bool(after.tool_calls) or after.role == "user" or is_truncation(before.text, after.text)


def only_lost_thinking(before: Message, after: Message) -> bool:
    blocks = tuple(block for block in before.blocks if type(block) is not Thinking)
    return blocks != before.blocks and identity(Message(before.role, blocks)) == identity(after)


def is_truncation(whole: str, part: str) -> bool:
    enough = min(SHARED_MIN_CHARS, len(part))
    shared = whole.startswith(part[:enough]) or whole.endswith(part[-enough:])
    return shared and 0 < len(part) < len(whole)
