"""The audit: each reduction in turn, and then what the context lacks now.

A fact whose message has left the context is carried by the summary that replaced it. When that
summary leaves in its turn, the fact is judged again. So a rewind, which drops the summary, also
drops its verdicts, and no reduction looks further back than its own context.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from msgspec import structs

from evs.eventstore import events as ev
from evs.eventstore.bodies import Outcome
from evs.eventstore.events import ROOT, ContextCompacted
from evs.projections.audit.claims import ClaimChecker
from evs.projections.audit.context_index import ContextIndex, IndexedText, SessionIndex
from evs.projections.audit.facts import SessionFacts, SourceFact, extract_errors
from evs.projections.audit.report import (
    STATEMENTS,
    WORKING_STATE,
    Audit,
    Fact,
    ReductionReport,
    Replaced,
)
from evs.projections.audit.rework import measure_rework, sum_rework
from evs.projections.audit.verdicts import Judgement, judge, judge_again
from evs.projections.audit.withdrawals import mark_withdrawals
from evs.projections.calibration import count_unaccounted, fit_sizes
from evs.projections.calls import iter_call_rows
from evs.projections.compaction_cost import price_compactions
from evs.projections.gaps import find_gaps
from evs.projections.history import History
from evs.projections.reductions import (
    ReductionSize,
    find_epoch_after,
    find_next_call,
    measure_reductions,
    number_reductions,
)
from evs.projections.repeated_steps import diff_entries, find_narrowing_push, map_removals
from evs.projections.state import Frame, Reduction, State
from evs.projections.user_messages import list_user_messages
from evs.projections.view import EMPTY, Entry, View
from evs.projections.working_state import find_missing_work
from evs.providers.models import ModelCatalog

# Bounds that keep an audit linear in its log. Past them a statement is still in `Audit.missing`.
EARLIER_LOSSES_RELISTED = 200
RULES_PER_PUSH = 50

_RANK = {kind: rank for rank, kind in enumerate((*STATEMENTS, *WORKING_STATE))}


@dataclass(frozen=True, slots=True)
class _TrackedFact:
    """A fact, and how it has fared so far."""

    source: SourceFact
    judgement: Judgement | None = None
    judged_at: int = 0
    lost_at: int | None = None
    survived: int = 0


class Auditor:
    def __init__(self, history: History) -> None:
        self._history, self._state = history, history.state
        self._sizes = measure_reductions(self._state)
        self._sources = SessionFacts(history)
        self._messages = list_user_messages(history)
        self._own_messages = [m for m in self._messages if m.session == history.session]
        standing = dict.fromkeys(message.seq for message in self._own_messages)
        inherited = self._list_inherited_statements()
        mark_withdrawals([*inherited, *(self._sources.statements.get(s, ()) for s in standing)])
        self._inherited = [each for said in inherited for each in said]
        spoken = [each for said in self._sources.statements.values() for each in said]
        self._session_index = SessionIndex(history, self._inherited + spoken)
        self._claims = ClaimChecker(history, self._sources)
        self._contexts: dict[str, ContextIndex] = {}
        self._carried_by: dict[int, list[_TrackedFact]] = {}
        """By the `seq` of the message that carries them."""
        self._orphaned: dict[str, list[_TrackedFact]] = {}
        """By frame: the facts of a reduction that left no message to carry them."""
        self._removed_by = map_removals(self._state)
        self._at_last_push: dict[str, tuple[View, list[_TrackedFact]]] = {}

    def _list_inherited_statements(self) -> list[list[SourceFact]]:
        """The sentences of each unseen message in the sessions that this one was forked from.

        Those have no event here, so they take the `seq` of the compaction that the fork opens with.
        """
        first, log = next(iter(self._state.reductions), None), self._history.log
        if first is None or first.kind != "compaction":
            return []
        unseen = (m for m in self._messages if m.session != self._history.session)
        places = dict.fromkeys((m.session, m.seq) for m in unseen if not m.is_visible)
        parents = {
            session: SessionFacts(History(log, stream)).statements
            for session in {session for session, _ in places}
            if (stream := log.find(session))
        }
        return [
            [replace(each, seq=first.record.seq) for each in parents[session].get(seq, ())]
            for session, seq in places
        ]

    def run(self, models: ModelCatalog | None) -> Audit:
        reports = [self._build_report(*numbered) for numbered in number_reductions(self._state)]
        rework = measure_rework(self._state, self._sources, self._removed_by)
        reread, costs = {seq: each.tokens for seq, each in rework.items()}, {}
        if models:
            rows = iter_call_rows(self._state, models)
            costs = price_compactions(self._history, models, rows, reread)
        reports = [
            structs.replace(r, rework=rework.get(r.seq, r.rework), cost=costs.get(r.seq))
            for r in reports
        ]
        shown = {entry.seq for entry in self._state.current.view.entries()}
        claims = (fact for report in reports for fact in report.facts if fact.kind == "claim")
        return Audit(
            self._history.session,
            self._history.agent,
            "words",
            self._find_missing(shown),
            [claim for claim in claims if claim.seq in shown],
            sum_rework(repeat for report in reports for repeat in report.rework.repeats),
            reports,
            messages=self._messages,
            programs=find_missing_work(self._history).programs,
            gaps=find_gaps(self._history),
        )

    # One reduction

    def _build_report(self, reduction: Reduction, number: int) -> ReductionReport:
        record, kind = reduction.record, reduction.kind
        left, entered = diff_entries(self._state, reduction)
        summary, summary_seq = self._read_summary(reduction, entered)
        if kind == "push":
            followed = self._judge_facts(reduction, self._list_facts_at_push(reduction))
        else:
            # What a subagent hands back may reach its parent only later.
            report = summary if kind == "pop" and not entered else None
            followed = self._follow(reduction, left, entered, report)
        if kind == "pop":
            self._contexts.pop(record.frame, None)
        facts = [self._build_fact(each) for each in followed]
        if summary and kind in ("compaction", "pop") and self._speaks_to_user(reduction):
            facts += self._claims.unsupported(summary, summary_seq, record.seq - 1)
        size = self._sizes[record.seq]
        return _build_reduction_report(self._state, reduction, number, size, left, summary, facts)

    def _read_summary(self, reduction: Reduction, entered: list[Entry]) -> tuple[str | None, int]:
        record = reduction.record
        if isinstance(record.event, ev.FramePopped):
            outcome = self._history.body(record, Outcome)
            parts = [outcome.summary, outcome.results, *outcome.decisions, *outcome.artifacts]
            return "\n".join(filter(None, parts)), entered[0].seq if entered else record.seq
        seqs = [entry.seq for entry in entered if entry.category == "summary"]
        if isinstance(record.event, ev.ContextCompacted) and record.event.summary:
            seqs = [record.event.summary]
        if not seqs or reduction.kind not in ("compaction", "push"):
            return None, record.seq
        return "\n\n".join(message.text for message in self._history.originals(seqs)), seqs[0]

    def _speaks_to_user(self, reduction: Reduction) -> bool:
        """To a subagent, "the user" is the agent that briefed it."""
        return self._state.frames[reduction.record.frame].thread == ev.ROOT

    def _follow(
        self, reduction: Reduction, left: list[Entry], entered: list[Entry], report: str | None
    ) -> list[_TrackedFact]:
        waiting = self._list_held_facts(left) + self._orphaned.pop(reduction.record.frame, [])
        staying: list[SourceFact] = []
        if reduction.kind == "compaction":
            gone = {entry.seq for entry in left}
            kept = [entry for entry in reduction.before.entries() if entry.seq not in gone]
            staying = [s for entry in kept for s in self._sources.statements.get(entry.seq, ())]
            todos = self._sources.todos(reduction.frame.thread, reduction.record.seq)
            waiting = [each for each in waiting if each.source.kind != "todo"]
            waiting += map(_TrackedFact, todos)
        elif reduction.kind != "pop":
            waiting += map(_TrackedFact, self._find_cut_errors(left))
        waiting = _deduplicate(waiting)
        earlier = [each for each in waiting if each.lost_at and each.source.kind in STATEMENTS]
        relisted = earlier[-EARLIER_LOSSES_RELISTED:] if reduction.kind == "compaction" else []
        live = [each for each in waiting if not each.lost_at]
        judged = self._judge_facts(reduction, relisted + live, report)
        dormant = set(map(id, relisted + live))
        self._carry(reduction, entered, [e for e in waiting if id(e) not in dormant] + judged)
        at = reduction.record.seq
        judged += [_TrackedFact(s, Judgement("kept", s.text, s.seq), at) for s in staying]
        return sorted(
            judged, key=lambda each: (each.source.kind not in STATEMENTS, each.source.seq)
        )

    def _list_held_facts(self, entries: Iterable[Entry]) -> list[_TrackedFact]:
        held: list[_TrackedFact] = []
        for entry in entries:
            held += self._carried_by.get(entry.seq, ())
            if entry.changed_by is None:
                held += map(_TrackedFact, self._sources.by_seq.get(entry.seq, ()))
        return held

    def _find_cut_errors(self, left: list[Entry]) -> Iterator[SourceFact]:
        """Errors printed by commands that did not fail as a whole, such as a piped test run."""
        runs = [e for e in left if e.seq in self._sources.outputs and not e.added.error]
        for entry, message in zip(runs, self._history.messages(runs), strict=True):
            yield from extract_errors(message.text, entry.seq, failed=False)

    def _carry(self, reduction: Reduction, entered: list[Entry], facts: list[_TrackedFact]) -> None:
        if entered:
            carrier = next((e for e in entered if e.category == "summary"), entered[0])
            self._carried_by[carrier.seq] = facts
        else:
            self._orphaned.setdefault(reduction.frame.id, []).extend(facts)

    def _list_facts_at_push(self, reduction: Reduction) -> list[_TrackedFact]:
        """The parent's rules, and what else the user has said since its last push."""
        parent = reduction.frame.parent
        assert parent is not None
        seen, rules = self._at_last_push.get(parent.id, (EMPTY, []))
        left, entered = reduction.before.since(seen)
        gone = {each.source for each in self._list_held_facts(left)}
        new = [
            e
            for e in self._list_held_facts(entered)
            if e.source.kind in STATEMENTS and not e.lost_at
        ]
        said = _deduplicate([each for each in rules if each.source not in gone] + new)
        rules = [each for each in said if each.source.kind == "rule"][-RULES_PER_PUSH:]
        self._at_last_push[parent.id] = reduction.before, rules
        return said

    def _judge_facts(
        self, reduction: Reduction, waiting: list[_TrackedFact], report: str | None = None
    ) -> list[_TrackedFact]:
        if not waiting:
            return []
        at, event = reduction.record.seq, reduction.record.event
        handed_back = (
            self._session_index.add(IndexedText(at, report, True, True)) if report else None
        )
        context = self._get_context_index(reduction.frame)
        context.move_to(reduction.after, find_epoch_after(self._state, reduction), handed_back)
        opaque = isinstance(event, ev.ContextCompacted) and event.opaque
        judged = []
        verdicts: dict[object, Judgement] = {}  # "Go on" may have been said a thousand times
        for each in waiting:
            was_lost = each.judgement is not None and each.judgement.verdict == "lost"
            key = each.source.kind, each.source.text, each.judgement
            if (judgement := verdicts.get(key)) is None:
                judgement = verdicts[key] = judge_again(each.source, each.judgement, context)
            if judgement.survived:
                judged.append(_TrackedFact(each.source, judgement, at, None, each.survived + 1))
                continue
            if opaque and not was_lost:
                judgement = Judgement("unknown")
            lost_at = each.lost_at or at
            judged.append(_TrackedFact(each.source, judgement, at, lost_at, each.survived))
        return judged

    def _get_context_index(self, frame: Frame) -> ContextIndex:
        if frame.id not in self._contexts:
            top = frame
            while top.parent and top.scope == "inherit" and top.id not in self._contexts:
                top = top.parent
            heir_of = None if top is frame else self._get_context_index(top)
            self._contexts[frame.id] = ContextIndex(self._session_index, heir_of)
        return self._contexts[frame.id]

    def _build_fact(self, each: _TrackedFact) -> Fact:
        source, judgement = each.source, each.judgement
        assert judgement is not None
        return Fact(
            source.kind,
            source.text,
            judgement.verdict,
            source.seq,
            self._state.record(source.seq).time,
            source.weight,
            self._sources.is_open(source, each.lost_at or each.judged_at),
            judgement.evidence,
            judgement.evidence_seq,
            judgement.change,
            each.lost_at,
            max(0, each.survived - judgement.survived),
            source.revisited_at,
        )

    # Now

    def _find_missing(self, shown: set[int]) -> list[Fact]:
        frame, head = self._state.current, self._state.head
        waiting = [each for seq in sorted(shown) for each in self._carried_by.get(seq, ())]
        waiting = _deduplicate(
            [*self._find_facts_above(frame), *waiting, *self._orphaned.get(frame.id, ())]
        )
        todos = {todo.text for todo in self._sources.todos(frame.thread, head + 1)}
        waiting = [e for e in waiting if e.source.kind != "todo" or e.source.text in todos]
        visible = {message.seq for message in self._own_messages}
        visible -= {message.seq for message in self._own_messages if not message.is_visible}
        waiting = [
            e for e in waiting if e.source.kind not in STATEMENTS or e.source.seq not in visible
        ]
        waiting += (_TrackedFact(each, lost_at=each.seq) for each in self._inherited)
        context = self._get_context_index(frame)
        missing = []
        for each in waiting:
            evidence = each.judgement.evidence_seq if each.judgement else None
            cut = self._removed_by.get(evidence or 0)
            if not each.lost_at and not (cut and cut.record.seq > each.judged_at):
                continue
            context.move_to(frame.view, frame.epoch)
            judgement = judge(each.source, context, strict=each.judgement is not None)
            if not judgement.survived:
                if cut and not each.lost_at:
                    each = replace(each, judgement=judgement, lost_at=cut.record.seq)
                missing.append(
                    self._build_fact(each if each.judgement else replace(each, judgement=judgement))
                )
        return sorted(missing, key=_rank_fact)

    def _find_facts_above(self, frame: Frame) -> Iterator[_TrackedFact]:
        """The statements that wait in the open frames above this one, behind a narrowing push."""
        push = find_narrowing_push(frame)
        while push is not None:
            parent = self._state.frames[self._state.record(push).frame].parent
            assert parent is not None
            held = self._list_held_facts(parent.view.entries())
            for each in held + self._orphaned.get(parent.id, []):
                if each.source.kind in STATEMENTS:
                    yield each if each.lost_at else _TrackedFact(each.source, lost_at=push)
            push = find_narrowing_push(parent)


def _deduplicate(facts: list[_TrackedFact]) -> list[_TrackedFact]:
    """Each fact once. Work that was done again counts as its latest time, and weighs more."""
    found: dict[object, _TrackedFact] = {}
    for each in facts:
        source = each.source
        key = source if source.kind in STATEMENTS else (source.kind, source.text)
        if (earlier := found.pop(key, None)) and earlier.source is not source:
            each = replace(
                each, source=replace(source, weight=source.weight + earlier.source.weight)
            )
        found[key] = each
    return list(found.values())


def _rank_fact(fact: Fact) -> tuple[float, ...]:
    rank = _RANK[fact.kind] if fact.standing or fact.kind != "request" else len(_RANK)
    return rank, fact.change is None, -fact.weight, -fact.seq


def _build_reduction_report(
    state: State,
    reduction: Reduction,
    number: int,
    size: ReductionSize,
    left: list[Entry],
    summary: str | None,
    facts: list[Fact],
) -> ReductionReport:
    record, call = reduction.record, find_next_call(state, reduction)
    prompt = call.reported_tokens if call and call.frame is reduction.frame else None
    unaccounted = None
    if call and prompt:
        unaccounted = count_unaccounted(prompt, call.estimated_tokens, call.event.exact)
    return ReductionReport(
        seq=record.seq,
        kind=reduction.kind,
        number=number,
        trigger=reduction.trigger,
        time=record.time,
        frame=record.frame,
        main_thread=state.frames[record.frame].thread == ROOT,
        call=call.number if call else None,
        tokens_before=size.known_before,
        tokens_after=size.after,
        before_reported=size.reported,
        after_reported=size.reported,
        next_prompt_tokens=prompt,
        unaccounted_tokens=unaccounted,
        summary=summary,
        opaque=isinstance(record.event, ContextCompacted) and record.event.opaque,
        measured=size.measured,
        replaced=_replaced(reduction, left, size.scale),
        facts=facts,
    )


def _replaced(reduction: Reduction, left: list[Entry], scale: float) -> Replaced:
    if reduction.kind == "push":
        return Replaced(reduction.before.length, round(reduction.before.tokens * scale))
    categories: Counter[str] = Counter()
    for entry in left:
        categories[entry.category] += entry.tokens
    seqs = [entry.seq for entry in left]
    total = round(categories.total() * scale)
    sizes = fit_sizes(dict(categories.most_common()), total)
    return Replaced(len(left), total, sizes, min(seqs, default=None), max(seqs, default=None))
