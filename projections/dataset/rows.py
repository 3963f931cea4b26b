"""One session's rows. Each method is named for its table, and follows the order of its columns."""

from collections import Counter
from collections.abc import Iterator, Set
from functools import cached_property
from typing import Any

from evs._repository import Checkout
from evs.eventstore.bodies import Outcome
from evs.eventstore.events import (
    ContextCompacted,
    FramePopped,
    MessageAdded,
    RecordKept,
    UsageReported,
)
from evs.eventstore.records import Record
from evs.projections.audit import audit
from evs.projections.calibration import predict_prompts
from evs.projections.calls import iter_call_rows, price_call
from evs.projections.catalog import summarise_session
from evs.projections.compaction_cost import CompactionCost, price_compactions
from evs.projections.dataset.schema import CATEGORY_COLUMNS
from evs.projections.gaps import Gap, find_gaps, map_call_gaps
from evs.projections.history import History
from evs.projections.projects import Project
from evs.projections.reductions import list_reductions, measure_reductions
from evs.projections.repeated_steps import measure_tool_losses
from evs.projections.repeats import key_call, key_reductions
from evs.projections.spans import find_result_paths, iter_spans
from evs.projections.state import Call, Frame, Reduction
from evs.projections.tags import Tags, merge_tags
from evs.projections.tool_steps import BODIES_AT_ONCE, ToolStep, list_tool_steps
from evs.projections.usage import Usage, find_omissions
from evs.projections.view import Entry
from evs.providers.models import ModelCatalog

TableRow = tuple[Any, ...]

TOKENS_AT_ONCE = 2_000_000


class SessionRows:
    """What a fork shares with its parent, and what is `repeated`, are left to their owners."""

    def __init__(
        self,
        history: History,
        repeated: Set[int],
        models: ModelCatalog,
        content: bool,
        project_tags: Tags,
        added_tags: Tags,
        place: tuple[Project, Checkout] | None,
    ) -> None:
        self._history, self._state = history, history.state
        self._session, self._base = history.session, history.stream.base
        self._repeated, self._models, self._content = repeated, models, content
        self._project_tags, self._added_tags = project_tags, added_tags
        self._place = place

    @cached_property
    def _calls(self) -> list[Call]:
        return [call for seq, call in self._state.calls.items() if self._owns(seq)]

    @cached_property
    def _gaps(self) -> list[Gap]:
        return find_gaps(self._history)

    @cached_property
    def _steps(self) -> list[ToolStep]:
        return list_tool_steps(self._history)

    def _owns(self, seq: int) -> bool:
        return seq > self._base and seq not in self._repeated

    def sessions(self) -> Iterator[TableRow]:
        history, summary = self._history, summarise_session(self._history, self._repeated)
        parent = history.stream.parent
        usage = Usage()
        for call in self._calls:
            cost = price_call(call, self._models)
            usage.add_call(call.usage, cost.amount, cost.at_least)
        own_tags = (summary.tags, self._project_tags) if self._content else ()
        tags = list(merge_tags(*own_tags, self._added_tags).items())
        omissions = find_omissions(history, self._repeated)
        for record in omissions:
            usage.add_omission(record)
        yield (
            self._session,
            summary.agent,
            summary.model,
            summary.folder,
            summary.title,
            summary.started,
            summary.ended,
            summary.continues if parent is None else history.log.stream(parent).session,
            self._base or None,
            summary.events,
            usage.calls,
            summary.repeated_calls,
            summary.compactions,
            summary.frames,
            *usage.known_tokens().values(),
            usage.cost,
            usage.unpriced_calls,
            usage.cost_at_least,
            len(self._gaps),
            tags if tags or self._content else None,
            [(r.seq, r.time or None, isinstance(r.event, RecordKept)) for r in omissions],
            *self._describe_place(),
        )

    def _describe_place(self) -> TableRow:
        if self._place is None:
            return (None,) * 4
        project, checkout = self._place
        return project.key, project.name, checkout.folder, checkout.origin

    def frames(self) -> Iterator[TableRow]:
        calls = Counter(call.frame for call in self._calls)
        peaks: dict[Frame, int] = {}
        predicted = predict_prompts(self._state.calls.values())
        for call in self._calls:
            prompt = predicted.get(call.record.seq, call.prompt_tokens)
            peaks[call.frame] = max(peaks.get(call.frame, 0), prompt)
        for frame in self._state.frames.values():
            opened, closed = frame.opened, frame.closed
            if closed and closed.seq <= self._base:
                continue
            goal = self._history.goal(frame) if self._content else None
            yield (
                self._session,
                frame.id,
                frame.parent and frame.parent.id,
                frame.depth,
                frame.thread,
                frame.parent and frame.scope,
                frame.status,
                opened and opened.seq,
                closed and closed.seq,
                opened and opened.time,
                closed and closed.time,
                calls[frame],
                peaks.get(frame),
                goal and goal.title,
                goal and (goal.criteria or None),
                goal and self._history.summary(frame),
            )

    def messages(self) -> Iterator[TableRow]:
        paths = find_result_paths(self._history, self._steps) if self._content else {}
        for records, entries in self._batch_messages():
            texts: list[Any] = [None] * len(entries)
            if self._content:
                texts = [message.text for message in self._history.messages(entries)]
            for record, entry, text in zip(records, entries, texts, strict=True):
                added = entry.added
                yield (
                    self._session,
                    record.seq,
                    record.time,
                    record.frame,
                    added.role,
                    added.origin,
                    added.kind,
                    entry.category,
                    added.tool,
                    len(added.calls),
                    added.error,
                    added.tokens,
                    paths.get(record.seq),
                    text,
                )

    def _batch_messages(self) -> Iterator[tuple[list[Record], list[Entry]]]:
        """The messages in groups whose bodies fit in memory together."""
        records: list[Record] = []
        entries: list[Entry] = []
        tokens = 0
        for record in self._state.records[self._base :]:
            if type(added := record.event) is MessageAdded:
                records.append(record)
                entries.append(Entry(record.seq, added, added.tokens))
                tokens += added.tokens
                if len(records) >= BODIES_AT_ONCE or tokens >= TOKENS_AT_ONCE:
                    yield records, entries
                    records, entries, tokens = [], [], 0
        yield records, entries

    def calls(self) -> Iterator[TableRow]:
        agent, gaps = self._history.agent, map_call_gaps(self._state, self._gaps)
        for row in iter_call_rows(self._state, self._models):
            if not self._owns(row.seq):
                continue
            frame, usage, gap = row.call.frame, row.call.usage, gaps.get(row.seq)
            keyed, saw = key_call(self._history, row.call), row.call.event.saw
            yield (
                self._session,
                row.seq,
                row.time,
                agent,
                frame.id,
                frame.thread,
                frame.depth,
                row.number,
                row.purpose,
                row.model,
                row.prompt_tokens,
                row.reported,
                row.window,
                row.pressure,
                *_usage(row.call.usage),
                *[row.categories.get(category, 0) for category in CATEGORY_COLUMNS],
                row.unaccounted_tokens,
                list(row.tools.items()),
                row.cost,
                row.cost_source,
                row.idle_s,
                row.miss_cause,
                row.missed_tokens,
                row.miss_cost,
                row.cost_at_least,
                row.call.event.provider,
                usage and usage.tier,
                usage and usage.searches,
                row.call.event.exact and gap is None,
                gap and gap.kind,
                row.seq - 1 if saw is None else saw,
                keyed.key,
                keyed.response_key,
                keyed.copied,
                row.prompt_cost,
            )

    def spans(self) -> Iterator[TableRow]:
        for span in iter_spans(self._history, self._repeated):
            entry = span.entry
            yield (
                self._session,
                entry.seq,
                span.frame.id,
                span.entered,
                span.left,
                span.left_by,
                entry.changed_by and entry.changed_by.seq,
                entry.category,
                entry.added.tool,
                entry.tokens,
                span.calls,
            )

    def reductions(self) -> Iterator[TableRow]:
        if not self._state.reductions:
            return
        sizes = measure_reductions(self._state)
        losses = measure_tool_losses(self._history, self._steps)
        reread = {seq: lost.reread_tokens for seq, lost in losses.items()}
        rows = iter_call_rows(self._state, self._models)
        costs = price_compactions(self._history, self._models, rows, reread)
        keyed = {each.seq: each for each in key_reductions(self._history)}
        for reduction in list_reductions(self._state):
            record, size = reduction.record, sizes[reduction.record.seq]
            if self._owns(record.seq):
                yield (
                    self._session,
                    record.seq,
                    record.time,
                    reduction.frame.id,
                    reduction.kind,
                    reduction.trigger,
                    reduction.before.length,
                    reduction.after.length,
                    size.known_before,
                    size.after,
                    *((size.before, size.after) if size.reported else (None, None)),
                    self._summary(reduction) if self._content else None,
                    keyed[record.seq].next_call,
                    keyed[record.seq].key,
                    list(losses[record.seq].removed.items()),
                    list(losses[record.seq].reread.items()),
                    reread[record.seq],
                    *_describe_cost(costs.get(record.seq)),
                )

    def _summary(self, reduction: Reduction) -> str | None:
        match reduction.record.event:
            case ContextCompacted(summary=int(seq), opaque=False):
                return self._history.originals([seq])[0].text
            case FramePopped():
                return self._history.body(reduction.record, Outcome).summary
        return None

    def facts(self) -> Iterator[TableRow]:
        if not self._state.reductions:
            return
        for reduction in audit(self._history).reductions:
            if self._owns(reduction.seq):
                frame = self._state.frames[reduction.frame]
                gap = next(
                    (g.kind for g in self._gaps if g.reaches(frame, reduction.seq - 1)), None
                )
                for fact in reduction.facts:
                    yield (
                        self._session,
                        reduction.seq,
                        fact.seq,
                        fact.kind,
                        fact.verdict,
                        fact.lost_at,
                        fact.survived,
                        fact.standing,
                        fact.text,
                        gap,
                    )


def _describe_cost(cost: CompactionCost | None) -> TableRow:
    if cost is None:
        return (None,) * 7
    return (
        cost.reread_cost,
        cost.summary_cost,
        cost.summary_estimated,
        cost.rewritten_tokens,
        cost.rewrite_cost,
        cost.total,
        cost.cost_at_least,
    )


def _usage(usage: UsageReported | None) -> TableRow:
    if usage is None:
        return (None,) * 7
    return (
        usage.input,
        usage.cache_read,
        usage.cache_write,
        usage.output,
        usage.cache_write_1h,
        usage.reasoning,
        usage.partial,
    )
