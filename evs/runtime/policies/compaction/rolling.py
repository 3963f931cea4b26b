"""Keep a summary up to date between turns, so that a compaction finds it ready."""

from dataclasses import dataclass

from evs.eventstore.bodies import HookReport, Remark
from evs.eventstore.events import HookRan, SummaryWritten
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft
from evs.eventstore.tokens import estimate_tokens
from evs.projections.context import ContextItem, load_items
from evs.projections.state import Frame
from evs.runtime.policies.compaction.state import build_summary_state
from evs.runtime.policies.compaction.summary import (
    MODEL_FREE,
    Summary,
    ask_for_summary,
    render_plain_summary,
)
from evs.runtime.policies.conversation import Conversation
from evs.runtime.policies.situation import UNLIMITED, check_range
from evs.runtime.writer import Batch, Writer


@dataclass(frozen=True)
class RollingSummary:
    """Update a summary in the background after each turn, for the next compaction to use."""

    every_tokens: int = 3_000
    """How much the context grows between two updates."""
    summary_tokens: int = 1_000

    def __post_init__(self) -> None:
        check_range(self, 0, UNLIMITED, "every_tokens")
        check_range(self, 100, UNLIMITED, "summary_tokens")


def is_summary_due(policy: RollingSummary, frame: Frame) -> bool:
    upto = _summarised_upto(frame)
    return sum(e.tokens for e in frame.view.entries() if e.seq > upto) >= policy.every_tokens


def update_summary(policy: RollingSummary, writer: Writer, conversation: Conversation) -> None:
    with writer.reading() as history:
        frame = history.frame(conversation.frame)
        entries, before = frame.view_at(conversation.seq).entries(), frame.summary
        if conversation.model is None:
            text = render_plain_summary(
                build_summary_state(history, entries), policy.summary_tokens, estimate_tokens
            )
            summary, items = Summary(text), None
        elif before and getattr(before.event, "summariser", MODEL_FREE) != MODEL_FREE:
            text = history.body(before, Remark).text
            message = Message.of("user", text)
            earlier = ContextItem(before.seq, "summary", "user", "summary", 0, "summary", message)
            upto = _summarised_upto(frame)
            items = [earlier, *load_items(history, [e for e in entries if e.seq > upto])]
        else:
            items = load_items(history, entries)
    if items is not None:
        summary = ask_for_summary(conversation, items, policy.summary_tokens)

    def decide(batch: Batch) -> None:
        if frame.status != "active":
            return
        if summary.fallback:
            late = summary.fallback == "timed_out"
            event = HookRan("post_turn", "timed_out" if late else "failed")
            batch.add(Draft(event, HookReport("rolling summary", error=summary.detail), frame.id))
            return
        # After a compaction or a rewind, it would speak of a context that is gone.
        seqs = [entry.seq for entry in frame.view.entries()[: len(entries)]]
        if summary.text and seqs == [entry.seq for entry in entries]:
            written = SummaryWritten(conversation.seq, summary.summariser)
            batch.add(Draft(written, Remark(summary.text), frame.id))

    writer.write(decide)


def _summarised_upto(frame: Frame) -> int:
    event = frame.summary.event if frame.summary else None
    return event.upto if isinstance(event, SummaryWritten) else 0
