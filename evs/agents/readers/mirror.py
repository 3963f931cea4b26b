"""From the messages of one request to those of the next: what was added, cut, masked or replaced.

The mirror writes the same events as the runtime, so every projection works on its sessions.
Whatever it makes of a change, the frame's context afterwards holds exactly the messages given.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from evs.agents.context_diff import diff
from evs.agents.context_diff.diff import ContextMessage, identity
from evs.agents.readers import any_agent, heuristics
from evs.eventstore.bodies import Epoch
from evs.eventstore.events import ROOT, ContextCompacted, ContextRewritten, Kind
from evs.eventstore.messages import Message, Origin, Thinking, ToolCall
from evs.eventstore.records import Draft, draft_epoch, draft_message
from evs.projections.history import History
from evs.projections.state import Frame

AddDraft = Callable[[Draft], int]
"""Writes an event, and returns the `seq` that it has."""

RETRY_MAX_MESSAGES = 4
"""Up to this many messages taken off the end are a retry or an edit, and no reduction."""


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

    @classmethod
    def of(cls, history: History, frame: Frame) -> "ContextMirror":
        """A mirror that carries on from a frame's stored context."""
        entries = frame.view.entries()
        mirror = cls(frame.id, "person" if frame.thread == ROOT else "harness")
        if frame.epoch:
            mirror.epoch = history.body(frame.epoch, Epoch)
        originals = history.originals([entry.seq for entry in entries])
        for entry, message, whole in zip(
            entries, history.messages(entries), originals, strict=True
        ):
            mirror.held.append(ContextMessage(entry.seq, message, identity(message), whole))
            mirror._calls |= {call.id: call for call in message.tool_calls}
        return mirror

    @property
    def messages(self) -> list[Message]:
        return [held.message for held in self.held]

    def open_with(self, add: AddDraft, epoch: Epoch) -> None:
        if epoch != self.epoch:
            add(draft_epoch(epoch, self.frame))
            self.epoch = epoch

    def append(self, add: AddDraft, messages: Sequence[Message]) -> None:
        self.held += [self._log(add, message) for message in messages]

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

    def clear(self, add: AddDraft) -> None:
        """The agent has begun another conversation."""
        add(Draft(ContextRewritten(0, (), "new conversation"), None, self.frame))
        self.held = []

    def _log(
        self, add: AddDraft, message: Message, origin: Origin | None = None, *, staged: bool = False
    ) -> ContextMessage:
        kind: Kind | None = None
        self._calls |= {call.id: call for call in message.tool_calls}
        result = message.tool_result
        call = self._calls.get(result.call_id) if result else None
        marked = message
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
        self.held[keep:] = items
        retried = len(lost) <= RETRY_MAX_MESSAGES and all(i > max(kept, default=-1) for i in lost)
        replaced = len(items) - len(kept) >= len(lost)
        if summary is not None or not (retried or replaced):
            seqs = tuple(held.seq for held in self.held)
            if summary is None:
                add(Draft(ContextCompacted(seqs, "trimmed"), None, self.frame))
            else:
                add(Draft(ContextCompacted(seqs, summary=items[summary].seq), None, self.frame))
            self.expected_summary = None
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
            lambda index: bool(written) and written in new[index].text,
            lambda index: heuristics.reads_as_summary(new[index]),
            lambda index: (
                (self.expected_summary is not None or (lost > 1 and index < last_kept))
                and not (new[index].role == "user" and any_agent.is_injected(new[index]))
            ),
        ]
        return next((index for test in tests for index in candidates if test(index)), None)


def _is_substance(message: Message) -> bool:
    thinking = all(type(block) is Thinking for block in message.blocks)
    return not thinking and not any_agent.is_injected(message)
