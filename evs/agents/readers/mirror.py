"""From the messages of one request to those of the next: what was added, cut, masked or replaced.

The mirror writes the same events as the runtime, so every projection works on its sessions.
Whatever it makes of a change, the frame's context afterwards holds exactly the messages given,
less what the provider reports that it took out.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec import structs

from evs.agents.context_diff import diff
from evs.agents.context_diff.diff import ContextMessage, identity
from evs.agents.readers import any_agent, heuristics
from evs.eventstore.bodies import Epoch
from evs.eventstore.events import ROOT, ContextCompacted, ContextRewritten, Kind, Rewound
from evs.eventstore.messages import Message, Origin, Thinking, ToolCall
from evs.eventstore.records import Draft, draft_epoch, draft_message
from evs.projections.history import History
from evs.projections.sent import PROVIDER_TRIGGER, is_cleared, list_ignored, load_as_sent
from evs.projections.state import NEW_CONVERSATION, Frame
from evs.providers import server_state
from evs.providers.server_state import Clearing, is_compaction

AddDraft = Callable[[Draft], int]
"""Writes an event, and returns the `seq` that it has."""

RETRY_MAX_MESSAGES = 4
"""Up to this many messages taken off the end are a retry or an edit, and no reduction."""

CLEARED = "[cleared by the provider]"


@dataclass(frozen=True)
class MirrorSnapshot:
    epoch: Epoch
    held: list[ContextMessage]
    """The mirror's own list. It is only ever extended, so its first `length` stay as they are."""
    length: int
    cleared: frozenset[int]


@dataclass
class ContextMirror:
    """Keeps one frame's context equal to the latest request."""

    frame: str = ROOT
    prompt_origin: Origin = "person"
    """Who writes this frame's user messages. A subagent's come from the agent that runs it."""
    epoch: Epoch = field(default_factory=Epoch)
    held: list[ContextMessage] = field(default_factory=list)
    expected_summary: str | None = None
    """Set after a summariser's call: its reply, or an empty text if that is not known."""
    _calls: dict[str, ToolCall] = field(default_factory=dict)
    _cleared: frozenset[int] = frozenset()
    """Messages that the agent sends whole, and the provider clears."""
    _ignored: list[Message] = field(default_factory=list)
    """What the provider's own compactions took out. The agent may go on sending it."""

    @classmethod
    def of(
        cls, history: History, frame: Frame, origin: Origin = "person", at: int | None = None
    ) -> "ContextMirror":
        """A mirror that carries on from a frame's stored context: now, or just after an event."""
        at = history.state.head if at is None else at
        entries, mirror = frame.view_at(at).entries(), cls(frame.id, origin)
        if epoch := frame.epoch_at(at):
            mirror.epoch = history.body(epoch, Epoch)
        originals = history.originals([entry.seq for entry in entries])
        for entry, message, whole in zip(
            entries, load_as_sent(history, entries), originals, strict=True
        ):
            mirror.held.append(ContextMessage(entry.seq, message, identity(message), whole))
            mirror._calls |= {call.id: call for call in message.tool_calls}
        mirror._cleared = frozenset(entry.seq for entry in entries if is_cleared(entry))
        mirror._ignored = history.originals(list_ignored(history, frame, at))
        return mirror

    def snapshot(self) -> "MirrorSnapshot":
        """Return the context as it is now, without copying it."""
        return MirrorSnapshot(self.epoch, self.held, len(self.held), self._cleared)

    def is_at(self, snapshot: "MirrorSnapshot") -> bool:
        if (len(self.held), self._cleared) != (snapshot.length, snapshot.cleared):
            return False
        return self.held is snapshot.held or self.held == snapshot.held[: snapshot.length]

    def inherit(self, other: "ContextMirror") -> None:
        self.held, self._cleared = list(other.held), other._cleared
        self._calls |= {call.id: call for message in self.messages for call in message.tool_calls}

    def rewind(self, add: AddDraft, seq: int, earlier: "MirrorSnapshot") -> None:
        """Go back to the context just after an event, unless it is that still."""
        if not self.is_at(earlier):
            add(Draft(Rewound(seq), None, self.frame))
            held = earlier.held[: earlier.length]
            self.inherit(ContextMirror(held=held, _cleared=earlier.cleared))
            self.epoch = self.epoch if earlier.epoch == Epoch() else earlier.epoch

    def list_as_sent(self, held: int, ignored: int) -> list[Message]:
        """Return what `load_request_messages` will return for a call that is written now.

        The first `held` are left out: the provider had them, so they were not sent.
        """
        sent = [h.original if h.seq in self._cleared else h.message for h in self.held[held:]]
        return (self._ignored[-ignored:] if ignored else []) + sent

    @property
    def messages(self) -> list[Message]:
        return [held.message for held in self.held]

    def open_with(self, add: AddDraft, epoch: Epoch) -> None:
        if epoch != self.epoch:
            add(draft_epoch(epoch, self.frame))
            self.epoch = epoch

    def append(self, add: AddDraft, messages: Sequence[Message]) -> None:
        self.held += [self._log(add, message) for message in messages]

    def stage(self, add: AddDraft, messages: Sequence[Message]) -> None:
        """Log messages that never entered the context."""
        for message in messages:
            self._log(add, message, staged=True)

    def update(
        self,
        add: AddDraft,
        messages: Sequence[Message],
        identities: Sequence[Hashable] | None = None,
    ) -> None:
        """Write the events after which the frame's context is `messages`."""
        identities = identities or [identity(message) for message in messages]
        keep = diff.count_common([held.identity for held in self.held], identities)
        if keep == len(self.held):
            self.append(add, messages[keep:])
            return
        old, new = self.held[keep:], messages[keep:]
        sources = diff.align_messages(
            old,
            new,
            identities[keep:],
            is_injected=any_agent.is_injected,
            is_summary=heuristics.reads_as_summary,
        )
        self._shorten(add, old, new, sources)
        self._arrange(add, keep, old, new, sources)

    def update_from(
        self, add: AddDraft, messages: Sequence[Message], identities: Sequence[Hashable], start: int
    ) -> None:
        """Like `update`, where the provider reads only from its summary at `start` on."""
        if start and all(held.identity != identities[start] for held in self.held):
            earlier = server_state.find_last_compaction(messages[:start]) or 0
            self.update(add, messages[earlier:start])
            self.compact_by_provider(add, messages[start])
        self.update(add, messages[start:], identities[start:])

    def compact_by_provider(self, add: AddDraft, summary: Message) -> int:
        self._ignored += [held.original for held in self.held]
        return self.replace(add, [summary], PROVIDER_TRIGGER)

    def replace(self, add: AddDraft, messages: Sequence[Message], trigger: str = "manual") -> int:
        """Write a compaction that is known to leave these messages, and return its `seq`."""
        old = self.held
        sources = diff.pair_equal((h.identity for h in old), map(identity, messages), forward=True)
        self.held = [
            self._log(add, message, staged=True) if source is None else old[source]
            for message, source in zip(messages, sources, strict=True)
        ]
        index = server_state.find_last_compaction(messages)
        return self._write_compaction(add, None if index is None else self.held[index], trigger)

    def _write_compaction(self, add: AddDraft, summary: ContextMessage | None, trigger: str) -> int:
        seqs = tuple(held.seq for held in self.held)
        opaque = summary is not None and server_state.is_encrypted(summary.message)
        self.expected_summary = None
        event = ContextCompacted(seqs, trigger, summary.seq if summary else None, opaque)
        return add(Draft(event, None, self.frame))

    def apply_clearing(self, add: AddDraft, clearing: Clearing) -> None:
        """Show the context as the provider says that it cut this one request down."""
        if not (clearing.inexact or self._cleared):
            return
        kept = {call.id for call in self._calls.values() if call.name in clearing.kept_tools}
        results = [h for h in self.held if (r := h.message.tool_result) and r.call_id not in kept]
        thoughts = [h for h in self.held if any(type(b) is Thinking for b in h.message.blocks)]
        targets = results[: clearing.tool_uses] + thoughts[: clearing.thinking_turns]
        before, self._cleared = self._cleared, frozenset(held.seq for held in targets)
        if whole_again := (before - self._cleared).intersection(h.seq for h in self.held):
            seqs = [held.seq for held in self.held]
            self.held = [
                self._log(add, held.message, staged=True) if held.seq in whole_again else held
                for held in self.held
            ]
            now = [held.seq for held in self.held]
            if rewrite := diff.draft_rewrite(seqs, now, PROVIDER_TRIGGER, self.frame):
                add(rewrite)
        changes = [_shorten_as_provider(held) for held in targets if held.seq not in before]
        for draft in diff.draft_shortenings(changes, PROVIDER_TRIGGER, self.frame):
            add(draft)

    def clear(self, add: AddDraft) -> None:
        """The agent has begun another conversation."""
        add(Draft(ContextRewritten(0, (), NEW_CONVERSATION), None, self.frame))
        self.held = []

    def _log(
        self, add: AddDraft, message: Message, origin: Origin | None = None, *, staged: bool = False
    ) -> ContextMessage:
        kind: Kind | None = None
        self._calls |= {call.id: call for call in message.tool_calls}
        result = message.tool_result
        call = self._calls.get(result.call_id) if result else None
        marked = message
        origin = "summary" if is_compaction(message) else origin
        if origin is None:
            marked, origin = any_agent.attribute(message, call)
            if origin == "person" and self.prompt_origin != "person":
                origin, kind = self.prompt_origin, "brief"
        tool = call.name if call else None
        draft = draft_message(
            marked, self.frame, origin=origin, kind=kind, tool=tool, staged=staged
        )
        return ContextMessage(add(draft), message, identity(message), message)

    def _shorten(
        self,
        add: AddDraft,
        old: list[ContextMessage],
        new: Sequence[Message],
        sources: list[int | None],
    ) -> None:
        """Mask or truncate the messages that are still there in another form."""
        changes = []
        for message, source in zip(new, sources, strict=True):
            if source is None or (said := identity(message)) == old[source].identity:
                continue
            before = old[source]
            mask = before.original.with_text(message.text)
            masked = identity(mask) == said and not diff.is_truncation(
                before.message.text, message.text
            )
            trigger = "reasoning" if diff.only_lost_thinking(before.message, message) else "limit"
            changes.append(diff.Shortening(before.seq, message, masked, trigger))
            shown = mask if masked else message
            old[source] = ContextMessage(before.seq, shown, said, before.original)
            self._cleared -= {before.seq}
        for draft in diff.draft_shortenings(changes, "unknown", self.frame):
            add(draft)

    def _arrange(
        self,
        add: AddDraft,
        keep: int,
        old: list[ContextMessage],
        new: Sequence[Message],
        sources: list[int | None],
    ) -> None:
        kept = [source for source in sources if source is not None]
        gone = sorted(set(range(len(old))) - set(kept))
        lost = [index for index in gone if _is_substance(old[index].message)]
        summary = self._summary(new, sources, len(lost)) if lost else None
        anchors = [i for i, source in enumerate(sources) if source is not None or i == summary]
        end = anchors[-1] + 1 if anchors else 0
        items = [
            self._log(add, message, "summary" if index == summary else None, staged=True)
            if source is None
            else old[source]
            for index, (message, source) in enumerate(zip(new[:end], sources, strict=False))
        ]
        self.held = self.held[:keep] + items
        retried = len(lost) <= RETRY_MAX_MESSAGES and all(i > max(kept, default=-1) for i in lost)
        replaced = len(items) - len(kept) >= len(lost)
        if summary is not None or not (retried or replaced):
            if summary is None:
                self._write_compaction(add, None, "trimmed")
            else:
                self._write_compaction(add, items[summary], "unknown")
        elif gone or len(items) > len(kept) or any(a > b for a, b in pairwise(kept)):
            seqs = tuple(held.seq for held in items)
            add(Draft(ContextRewritten(keep, seqs), None, self.frame))
        self.append(add, new[end:])

    def _summary(self, new: Sequence[Message], sources: list[int | None], lost: int) -> int | None:
        """Which of the new messages stands for those that are gone."""
        candidates = [
            index
            for index, message in enumerate(new)
            if sources[index] is None and message.role != "tool" and not message.tool_calls
        ]
        written = max((self.expected_summary or "").splitlines(), key=len, default="").strip()
        last_kept = max((i for i, source in enumerate(sources) if source is not None), default=-1)
        tests: list[Callable[[int], bool]] = [
            lambda index: is_compaction(new[index]),
            lambda index: bool(written) and written in new[index].text,
            lambda index: heuristics.reads_as_summary(new[index]),
            lambda index: (
                (self.expected_summary is not None or (lost > 1 and index < last_kept))
                and not (new[index].role == "user" and any_agent.is_injected(new[index]))
            ),
        ]
        return next((index for test in tests for index in candidates if test(index)), None)


def _shorten_as_provider(held: ContextMessage) -> diff.Shortening:
    message = held.message
    if message.tool_result:
        return diff.Shortening(held.seq, message.with_text(CLEARED), masked=True)
    blocks = tuple(block for block in message.blocks if type(block) is not Thinking)
    shown = structs.replace(message, blocks=blocks)
    return diff.Shortening(held.seq, shown, masked=False, trigger=PROVIDER_TRIGGER)


def _is_substance(message: Message) -> bool:
    thinking = all(type(block) is Thinking for block in message.blocks)
    return not thinking and not any_agent.is_injected(message)
