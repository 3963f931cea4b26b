"""Carry out a compaction: plan, run hooks, summarise, restore recent work, record it all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from evs.eventstore.bodies import HookReport, Remark
from evs.eventstore.events import ContextCompacted, HookRan, MessageAdded, SummaryWritten
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, draft_epoch, draft_message, draft_truncation
from evs.projections.activity import parse_activity
from evs.projections.context import load_items
from evs.projections.history import History
from evs.projections.user_messages import UserMessage
from evs.projections.view import Entry
from evs.runtime.cuts import (
    MARKED_MIN_TOKENS,
    TokenCounter,
    clip,
    clip_message,
)
from evs.runtime.markup import nest_tags, quote_tag
from evs.runtime.note import NoteWriter, list_frame_messages
from evs.runtime.policies.compaction.plan import Compact, CompactionPlan, Window, plan_compaction
from evs.runtime.policies.compaction.state import SummaryState, build_summary_state
from evs.runtime.policies.compaction.summary import (
    MODEL_FREE,
    NOTE_SHARE,
    Summary,
    ask_for_summary,
    measure_prose_room,
    render_summary,
)
from evs.runtime.policies.compaction.timing import find_trigger
from evs.runtime.policies.conversation import Conversation
from evs.runtime.policies.situation import Situation
from evs.runtime.writer import Batch, Writer

_FILES_MAX = 5
MANUAL = "manual"


@dataclass(frozen=True)
class HookState:
    seq: int
    name: str
    state: str

    def text(self, state: str | None = None) -> str:
        return quote_tag("state", self.state if state is None else state, hook=self.name)


def load_hook_states(
    history: History, entries: Sequence[Entry], ran: Sequence[Record]
) -> list[HookState]:
    """Each hook's latest state. For one that has not answered this time, the one before stands."""
    refs = (e.added.ref for e in entries if e.added.kind == "restored")
    records = [*(history.record(ref) for ref in refs if ref), *ran]
    records = [r for r in records if type(r.event) is HookRan and r.event.outcome == "ok"]
    latest = {
        report.name: HookState(record.seq, report.name, report.state)
        for record, report in zip(records, history.bodies(records, HookReport), strict=True)
    }
    return [state for state in latest.values() if state.state.strip()]


def render_hook_states(
    states: Sequence[HookState], tokens: int, count: TokenCounter
) -> dict[int, str]:
    """By the `seq` of each report: its state whole if there is room, and marked as cut if not."""
    texts = {}
    for done, state in enumerate(sorted(states, key=lambda state: len(state.state))):
        each = tokens // (len(states) - done) - count(state.text("")) - MARKED_MIN_TOKENS // 8
        texts[state.seq] = state.text(clip(state.state, each, count))
        tokens -= count(texts[state.seq]) + MARKED_MIN_TOKENS // 8
    return dict(sorted(texts.items()))


def render_recent_work(
    history: History, carried: SummaryState, tail: Sequence[Entry], tokens: int, count: TokenCounter
) -> str:
    """Files come from the log as they were last read, and only if no later call touches them."""
    left = tokens - count(nest_tags("restored")) - MARKED_MIN_TOKENS // 8
    heading = "The last tool calls before the messages below:"
    room = left // 2 - count(quote_tag("calls", heading))
    totals = accumulate(count(call) + 1 for call in reversed(carried.calls))
    calls = carried.calls[sum(total > room for total in totals) :]
    parts = [quote_tag("calls", "\n".join([heading, *calls]))] if calls else []
    left -= sum(map(count, parts))

    replies = history.originals([entry.seq for entry in tail if entry.added.calls])
    later = [parse_activity(call) for reply in replies for call in reply.tool_calls]
    touched = {path for done in later for path in done.reads + done.edits}
    current = [(path, seq) for path, seq in carried.files.items() if seq and path not in touched]
    for path, seq in reversed(current[-_FILES_MAX:]):
        if history.state.entry(seq).tokens < left:
            text = quote_tag("file", history.originals([seq])[0].text, path=path, read_at=seq)
            if count(text) < left:
                parts.append(text)
                left -= count(text) + 1
    return nest_tags("restored", *parts) if parts else ""


@dataclass(frozen=True)
class CompactionReport:
    seq: int
    """The `context.compacted` event. If cutting messages was enough, the last of those cuts."""
    tokens_before: int
    tokens_after: int
    summary: str
    summariser: str | None
    fallback: str | None
    detail: str


@dataclass
class Compaction:
    """One run. The lock is held to plan and to record, never while a hook or a model works."""

    writer: Writer
    policy: Compact | Window
    trigger: str
    look: Callable[[History], Situation]
    converse: Callable[[int], Conversation]
    run_hooks: Callable[[Conversation], list[Draft]]
    instructions: str = ""
    rolling: bool = False
    """Whether a summary written earlier will do although the model has replied since."""
    _ran: list[Record] = field(default_factory=list)

    def run(self) -> CompactionReport | None:
        with self.writer.reading() as history:
            plan = plan_compaction(self.look(history), self.policy)
            conversation = self.converse(history.state.head)
        if plan.changes_nothing:
            return None
        if plan.summary_tokens and (reports := self.run_hooks(conversation)):
            self._ran = self.writer.append(reports)
        drafted, summary = self._summarise()
        records = self.writer.write(lambda batch: self._record(batch, drafted, summary))
        return self._report(records, drafted.plan) if records else None

    def write_ahead(self) -> None:
        """Write the summary now, for a run before the next reply. A failure leaves it to that."""
        drafted, summary = self._summarise()
        frame, plan = drafted.situation.frame, drafted.plan

        def record(batch: Batch) -> None:
            if frame.status == "active" and frame.view.first(plan.view.length) is plan.view:
                written = SummaryWritten(plan.leaving[-1].seq, summary.summariser)
                batch.add(Draft(written, Remark(summary.text), frame.id))

        if summary.text and plan.leaving:
            self.writer.write(record)

    def _draft(self, history: History) -> "_Drafted":
        situation = self.look(history)
        states = load_hook_states(history, situation.entries, self._ran)
        wanted = sum(situation.meter.text(state.text()) + 12 for state in states)
        plan = plan_compaction(situation, self.policy, wanted if states else 0)
        if not plan.summary_tokens:
            return _Drafted(situation, plan, [], SummaryState(), [], None)
        staying, note_tokens = plan.pins + plan.head + plan.tail, plan.summary_tokens * NOTE_SHARE
        enough = _make_note_writer(situation).count_enough(int(note_tokens))
        said = list_frame_messages(history, situation.frame, staying, at_least=enough)
        live = None if self.instructions else situation.frame.summary
        if live and not self.rolling and _has_reply_after(situation.entries, live.seq):
            live = None
        written = live.event if live else None
        if not live or not isinstance(written, SummaryWritten) or written.summariser == MODEL_FREE:
            carried = build_summary_state(history, plan.summarised)
            return _Drafted(situation, plan, states, carried, said, None)
        carried = build_summary_state(history, plan.summarised, written.upto)
        carried.account = history.body(live, Remark).text
        ready = Summary(summariser=f"{written.summariser}{' (rolling)' * self.rolling}")
        return _Drafted(situation, plan, states, carried, said, ready)

    def _summarise(self) -> "tuple[_Drafted, Summary]":
        with self.writer.reading() as history:
            drafted = self._draft(history)
            plan, conversation = drafted.plan, self.converse(history.state.head)
            if drafted.ready or not plan.summary_tokens or conversation.model is None:
                return drafted, drafted.ready or Summary()
            tokens = measure_prose_room(
                drafted.carried, drafted.said, plan.summary_tokens, drafted.note_writer
            )
            cut = [history.state.entry(e.seq) for e in plan.summarised if e.seq in plan.cuts]
            places = {entry.seq: index for index, entry in enumerate(plan.view.entries())}
            told = sorted(plan.head + plan.leaving + cut, key=lambda entry: places[entry.seq])
            items = load_items(history, told)
            additions = [report.prompt for report in history.bodies(self._ran, HookReport)]
            additions += [state.text() for state in drafted.states]
            additions += [self.instructions and quote_tag("focus", self.instructions)]
        return drafted, ask_for_summary(conversation, items, tokens, additions)

    def _record(self, batch: Batch, drafted: "_Drafted", summary: Summary) -> None:
        frame, plan = drafted.situation.frame, drafted.plan
        if frame.status != "active":
            return
        if frame.view.first(plan.view.length) is not plan.view or frame.epoch is not drafted.epoch:
            # Another writer has reduced or rewound the frame, so the summary is of something else.
            if find_trigger(self.look(batch.history), self.policy) is None:
                return
            drafted = self._draft(batch.history)
            plan, summary = drafted.plan, drafted.ready or _mark_stale(summary)
            if plan.changes_nothing:
                return
        arrived = frame.view.entries(plan.view.length)
        count = drafted.situation.meter.text
        for seq, whole in zip(plan.cuts, batch.history.originals(list(plan.cuts)), strict=True):
            shown = clip_message(whole, seq, plan.cuts[seq], count)
            batch.add(draft_truncation(seq, shown, frame.id, trigger="budget"))
        middle = self._stage(batch, drafted, summary) if plan.summary_tokens else []
        if self.trigger == MANUAL and not plan.cuts and _grows(batch, plan):
            batch.drafts.clear()
            return
        before, after = plan.pins + plan.head, plan.tail + arrived
        items = (*(e.seq for e in before), *middle, *(e.seq for e in after))
        if not middle and len(items) == frame.view.length:
            return
        event = ContextCompacted(
            items,
            self.trigger,
            summary=middle[0] if middle else None,
            summariser=summary.summariser if middle else None,
            fallback=summary.fallback,
        )
        batch.add(Draft(event, Remark(summary.detail) if summary.detail else None, frame.id))
        if plan.epoch is not None:
            batch.add(draft_epoch(plan.epoch, frame.id))

    def _stage(self, batch: Batch, drafted: "_Drafted", summary: Summary) -> list[int]:
        """The summary and what is restored, logged for the compaction to list."""
        plan, frame, count = drafted.plan, drafted.situation.frame.id, drafted.situation.meter.text
        carried = drafted.carried.retold(summary.text) if summary.text else drafted.carried
        text = render_summary(carried, drafted.said, plan.summary_tokens, drafted.note_writer)
        message = carried.attached_to(text)
        drafts = [draft_message(message, frame, origin="summary", staged=True)]
        states = render_hook_states(drafted.states, plan.restore_tokens + plan.spare_tokens, count)
        left = plan.restore_tokens - sum(count(text) + 12 for text in states.values())
        work = render_recent_work(batch.history, carried, plan.tail, left, count)
        drafts += [
            draft_message(
                Message.of("user", text),
                frame,
                origin="harness",
                kind="restored",
                staged=True,
                ref=ref,
            )
            for ref, text in [*states.items(), (None, work)]
            if text
        ]
        return [batch.add(draft) for draft in drafts]

    def _report(self, records: Sequence[Record], plan: CompactionPlan) -> CompactionReport:
        with self.writer.reading() as history:
            before, after = plan.tokens_before, self.look(history).tokens
            for record in records:
                if isinstance(event := record.event, ContextCompacted):
                    text = history.originals([event.summary])[0].text if event.summary else ""
                    detail = history.body(record, Remark).text if record.content else ""
                    return CompactionReport(
                        record.seq, before, after, text, event.summariser, event.fallback, detail
                    )
        return CompactionReport(records[-1].seq, before, after, "", None, None, "")


@dataclass
class _Drafted:
    situation: Situation
    plan: CompactionPlan
    states: list[HookState]
    carried: SummaryState
    said: list[UserMessage]
    ready: Summary | None
    """Set if the carried state holds a summary written earlier, so that no call is needed."""

    def __post_init__(self) -> None:
        self.epoch = self.situation.frame.epoch
        self.note_writer = _make_note_writer(self.situation)


def _make_note_writer(situation: Situation) -> NoteWriter:
    return NoteWriter(situation.history.session, situation.meter.text, counts_all=False)


def _has_reply_after(entries: Sequence[Entry], seq: int) -> bool:
    return any(entry.seq > seq and entry.added.role == "assistant" for entry in entries)


def _grows(batch: Batch, plan: CompactionPlan) -> bool:
    """Whether the summary and the restored work are no smaller than what they would replace."""
    staged = (draft.event for draft in batch.drafts)
    added = sum(e.tokens for e in staged if isinstance(e, MessageAdded) and e.ref is None)
    return bool(added) and added >= sum(entry.tokens for entry in plan.leaving)


def _mark_stale(summary: Summary) -> Summary:
    if not summary.text:
        return summary
    return Summary(fallback="stale", detail="The frame was changed while the summariser worked.")
