"""An audit in the words of the terminal's view, for the viewer and the report alike."""

from collections.abc import Iterable, Iterator, Set

from msgspec import structs

from evs.cli.views import audit_text as words
from evs.projections.audit import Audit, Fact, ReductionReport
from evs.projections.calls import CallRow
from evs.projections.catalog import summarise_session
from evs.projections.history import History
from evs.projections.reductions import list_reductions
from evs.projections.usage import Usage, find_omissions
from evs.projections.user_messages import UserMessage
from evs.providers.formats import Json


def describe_session(history: History, rows: Iterable[CallRow], repeated: Set[int]) -> Json:
    """A session's figures, as the list has them, and the calls that they leave to another."""
    own, shared = [], Usage()
    for row in rows:
        if row.seq > history.stream.base and row.seq not in repeated:
            own.append(row)
        else:
            shared.add_call(row.call.usage, row.cost)
    usage = Usage()
    for row in own:
        usage.add_call(row.call.usage, row.cost, row.cost_at_least)
    for record in find_omissions(history, repeated):
        usage.add_omission(record)
    pressures = [row.pressure for row in own if row.number and row.pressure is not None]
    summary = summarise_session(history, repeated)
    compactions = sum(each.kind == "compaction" for each in list_reductions(history.state))
    return structs.asdict(summary) | {
        "shared_compactions": compactions - summary.compactions,
        "shared_calls": shared.calls,
        "shared_cost": shared.cost,
        "cost": usage.cost,
        "unpriced_calls": usage.unpriced_calls,
        "cost_at_least": usage.cost_at_least,
        "peak_pressure": max(pressures, default=None),
    }


def build_overview(report: Audit, note: str) -> Json:
    named = words.name_reductions(report)
    unseen, removals = words.group_unseen(report), words.format_removals(report, dated=False)
    programs = [{"text": text} for text in words.group_work(report, False).get("programs", ())]
    return {
        "matcher": report.matcher,
        "headline": words.format_headline(report),
        "messages": _describe_messages(report, report.unseen_messages, removals),
        "gaps": report.gaps,
        "visibility": words.format_visibility(report),
        "judge": words.format_judge(report),
        "lost_rules": [_describe_fact(fact, named) for fact in report.lost_rules],
        "sections": [
            {"title": title, "caution": caution, "facts": [_describe_fact(f, named) for f in facts]}
            for title, caution, facts in words.group_losses(report)
        ],
        "work": [{"label": "programs", "facts": programs}] * bool(programs)
        + _group_work(report.missing),
        "cost": "; ".join(words.list_costs(report)) or None,
        "repeats": report.rework.repeats,
        "caveat": words.format_caveat(report),
        "note": note,
        "reductions": [
            _describe_reduction(r) | {"unseen": len(unseen.get(r.seq, ()))}
            for r in report.reductions
        ],
    }


def build_details(report: Audit, reductions: Iterable[ReductionReport]) -> Iterator[Json]:
    """Each reduction. The user's statements come lost first, and rules before requests."""
    named, unseen = words.name_reductions(report), words.group_unseen(report)
    removals = words.format_removals(report, dated=False)
    for reduction in reductions:
        facts = [fact for fact in reduction.facts if fact.lost_at in (None, reduction.seq)]
        yield _describe_reduction(reduction) | {
            "summary": reduction.summary,
            "opaque": reduction.opaque,
            "messages": _describe_messages(report, unseen.get(reduction.seq, []), removals),
            "gaps": report.gaps,
            "caution": words.GUESSED,
            "statements": [_describe_fact(f, named) for f in words.list_statements(reduction)],
            "work": _group_work([fact for fact in facts if fact.verdict == "lost"]),
            "cost": "; ".join(words.list_reduction_costs(reduction)) or None,
        }


def _describe_reduction(reduction: ReductionReport) -> Json:
    copied = ("seq", "kind", "name", "trigger", "time", "frame", "main_thread", "call")
    return {name: getattr(reduction, name) for name in copied} | {
        "sizes": words.format_sizes(reduction),
        "replaced": words.format_replaced(reduction),
        "tally": words.format_tally(reduction),
        "lost_rules": sum(fact.kind == "rule" for fact in reduction.lost),
    }


def _describe_messages(
    report: Audit, messages: list[UserMessage], removals: dict[UserMessage, str]
) -> list[Json]:
    return [
        {
            "seq": message.seq if message.session == report.session else None,
            "text": message.text,
            "time": message.time,
            "question": message.question,
            "fate": removals[message],
        }
        for message in messages
    ]


def _describe_fact(fact: Fact, named: dict[int | None, str]) -> Json:
    return structs.asdict(fact) | {
        "label": words.label_kind(fact),
        "standing": fact.standing,
        "fate": words.format_fate(fact, named, dated=False),
        "contrast": words.format_contrast(fact),
    }


def _group_work(facts: list[Fact]) -> list[Json]:
    groups = {
        label: [{"text": fact.text, "seq": fact.seq} for fact in facts if fact.kind == kind]
        for kind, label in words.WORK_LABELS.items()
    }
    return [{"label": label, "facts": some} for label, some in groups.items() if some]
