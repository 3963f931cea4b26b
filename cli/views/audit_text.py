"""The phrases and lists that the audit's views share: terminal, Markdown, viewer and report."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from evs.cli.output import abbreviate, format_time, plural
from evs.cli.views.money import format_compaction_cost
from evs.cli.views.sizes import format_change
from evs.projections.audit.report import STATEMENTS, Audit, Fact, ReductionReport, Repeat, Rework
from evs.projections.compaction_cost import CompactionCost
from evs.projections.user_messages import UserMessage

WORK_LABELS = {
    "todo": "to-do items",
    "file": "edited files",
    "error": "errors",
    "decision": "decisions",
    "command": "commands",
    "identifier": "identifiers",
}
GAPS_TITLE = "Not fully known: more may be gone than this audit shows"
UNSEEN = "Your messages that the model can no longer see"
UNMATCHED = "Lines about you that match no words of yours, and may only reword them"
GUESSED = "A guess from the wording. It misses some rules, and a summary may have reworded these."
_TELLING_CHARS = 25
_VERDICTS = ("lost", "unsupported", "unknown", "reworded", "kept")
_CATEGORIES = {"person": "your words", "model": "replies", "harness": "reminders"}


class Section(NamedTuple):
    """Statements that are guessed or judged to be lost, and how far to trust that."""

    title: str
    caution: str
    facts: list[Fact]


def format_headline(report: Audit) -> str:
    kinds = Counter(reduction.kind for reduction in report.reductions)
    parts = [f"{n} pushes" if k == "push" and n > 1 else plural(n, k) for k, n in kinds.items()]
    if parts:
        return ", ".join(parts)
    if report.gaps:
        return "what has been taken out of its context is not known"
    if report.unseen_messages:
        return "it continues a session whose context it does not hold whole"
    return "nothing has been taken out of its context"


def name_reductions(report: Audit) -> dict[int | None, str]:
    return {reduction.seq: reduction.name for reduction in report.reductions}


def pick_messages(report: Audit, most: int | None) -> list[UserMessage]:
    """The unseen messages that matter most, oldest first.

    Those that may hold a rule come first, then the opening one, then the latest that say something.
    """
    unseen = report.unseen_messages
    marked = {fact.seq for section in group_losses(report) for fact in section.facts}

    def rank(index: int) -> tuple[bool, bool, bool, int]:
        message = unseen[index]
        is_marked = message.session == report.session and message.seq in marked
        return is_marked, len(message.text) >= _TELLING_CHARS, index == 0, index

    return [unseen[i] for i in sorted(sorted(range(len(unseen)), key=rank, reverse=True)[:most])]


def format_removals(report: Audit, *, dated: bool = True) -> dict[UserMessage, str]:
    """For each unseen message, when it was written and what removed it.

    A page asks for no date, since it writes every time itself, in its reader's zone.
    """
    named, ends = name_reductions(report), report.find_last_quotations()
    lines = {}
    for message in report.unseen_messages:
        assert message.removal is not None
        said = _format_said(message.time if dated else 0)
        kind, seq = message.removal.kind, message.removal.seq
        if message.session != report.session:
            cause = "not carried over" if kind == "fork" else f"removed there ({kind})"
            lines[message] = f"{said} in the session that this one continues · {cause}"
            continue
        cause = named.get(seq) or f"the {kind} at event {seq}"
        quoted = f", quoted until {named[ends[message]]}" if message in ends else ""
        lines[message] = f"{said} (event {message.seq}) · removed by {cause}{quoted}"
    return lines


def _format_said(time: int) -> str:
    return f"said {format_time(time, '%b %d %H:%M')}" if time else "said"


def format_visibility(report: Audit) -> str:
    """Account for the user's messages that `unseen_messages` does not list."""
    held = sum(message.removal is None for message in report.messages)
    quoted = sum(message.quoted_in is not None for message in report.messages)
    unseen = len(report.messages) - held - quoted
    if not report.messages:
        return "The log has no message of yours."
    counts = {"in place": held, "quoted whole": quoted}
    parts = " and ".join(f"{count:,} {how}" for how, count in counts.items() if count)
    if not unseen and report.gaps:
        return f"Your messages, as far as the log shows: {parts}."
    if not unseen:
        return f"The model can still read every message of yours: {parts}."
    encrypted = any(each.opaque and each.main_thread for each in report.reductions)
    gist = f"{'An encrypted' if encrypted else 'A'} summary may keep parts, or the gist."
    return f"{gist} Your other messages: {parts}." if parts else gist


def group_losses(report: Audit) -> list[Section]:
    """What a judge found lost, or else the sentences that are worded like rules. None is empty."""
    rules = [fact for fact in report.missing if fact.kind == "rule"]
    if not report.judge:
        return [Section("Possibly a rule", GUESSED, rules)] if rules else []
    requests = [fact for fact in report.missing if fact.kind == "request" and fact.open]
    caution = "A model's opinion. Each quotation was found in the message that it cites."
    unsure = any(fact.verdict == "unknown" for fact in (*rules, *requests))
    fate = f"that {'may be' if unsure else 'are'} gone, says {report.judge}"
    sections = [
        Section(f"Rules {fate}", caution, rules),
        Section(f"Open requests {fate}", caution, requests),
    ]
    return [section for section in sections if section.facts]


def format_judge(report: Audit) -> str | None:
    """What a judge's verdicts come to, beyond the losses that are listed."""
    if not report.judge:
        return None
    parts = [] if group_losses(report) else [f"{report.judge} found no rule or open request lost."]
    if report.judge_dropped:
        dropped = plural(report.judge_dropped, "verdict")
        parts.append(f"Dropped {dropped} whose quotation is not in the cited message.")
    return " ".join(parts) or None


def group_work(report: Audit, everything: bool) -> dict[str, list[str]]:
    """The working state that the context omits. Without `everything`, only what calls show."""
    groups = {"programs": [f"{name} ({runs} runs)" for name, runs in report.programs.items()]}
    for kind, label in WORK_LABELS.items():
        if everything or kind in ("todo", "file"):
            groups[label] = [fact.text for fact in report.missing if fact.kind == kind]
    return {label: texts for label, texts in groups.items() if texts}


def format_fate(fact: Fact, named: dict[int | None, str], *, dated: bool = True) -> str:
    """When it was said and what removed it."""
    parts = [f"{_format_said(fact.time if dated else 0)} (event {fact.seq})"]
    if fact.seq == fact.lost_at:  # a fork's first compaction stands for its parent's messages
        parts = ["said in the session that this one continues"]
    if fact.lost_at in named:
        survived = f"survived {plural(fact.survived, 'reduction')}, " if fact.survived else ""
        how = "unreadable" if fact.verdict == "unknown" else "not found"
        parts.append(f"{survived}{how} since {named[fact.lost_at]}")
    if fact.revisited_at:
        parts.append(f"you may have changed it at event {fact.revisited_at}")
    return " · ".join(parts)


def format_contrast(fact: Fact) -> str | None:
    """The text that comes nearest to a fact that was not found. Words cannot tell who is right."""
    if not fact.evidence or fact.verdict in ("kept", "reworded"):
        return None
    return (
        f"nearest in {'your messages' if fact.kind == 'claim' else 'the summary'}: {fact.evidence}"
    )


def label_kind(fact: Fact) -> str:
    return "possibly a rule" if fact.kind == "rule" else ""


def list_statements(reduction: ReductionReport) -> list[Fact]:
    """The user's sentences that the context held before a reduction, the lost ones first."""
    facts = [f for f in reduction.facts if f.lost_at in (None, reduction.seq)]
    return sorted(
        (fact for fact in facts if fact.kind in STATEMENTS),
        key=lambda fact: (_VERDICTS.index(fact.verdict), fact.kind != "rule", fact.seq),
    )


def group_facts(reduction: ReductionReport) -> dict[str, list[Fact]]:
    """Every fact of a reduction, by heading."""
    facts = sorted(reduction.facts, key=lambda fact: (_VERDICTS.index(fact.verdict), fact.seq))
    earlier = [fact for fact in facts if fact.lost_at not in (None, reduction.seq)]
    groups = {
        "Your sentences, matched by their words": list_statements(reduction),
        "Your sentences that were gone before it": [f for f in earlier if f.kind in STATEMENTS],
        UNMATCHED: [fact for fact in facts if fact.kind == "claim"],
    }
    for kind, label in WORK_LABELS.items():
        groups[label.capitalize()] = [fact for fact in facts if fact.kind == kind]
    return {title: some for title, some in groups.items() if some}


def format_sizes(reduction: ReductionReport) -> str:
    sizes = reduction.tokens_before, reduction.tokens_after
    return format_change(*sizes, reduction.before_reported, reduction.measured)


def format_replaced(reduction: ReductionReport, max_chars: int = 1_000) -> str:
    """What was taken out, with as many of its largest parts as fit."""
    if reduction.tokens_before is None:
        return "text that the log does not hold"
    gone = reduction.replaced
    parts = [
        f"{_CATEGORIES.get(name, name.replace('_', ' '))} {abbreviate(tokens)}"
        for name, tokens in gone.categories.items()
    ]
    total = f"{plural(gone.messages, 'message')}, ~{abbreviate(gone.tokens)} tokens"
    while len(total) + len(", ".join(parts)) + 3 > max_chars and parts:
        parts.pop()
    return f"{total} ({', '.join(parts)})" if parts else total


def format_tally(reduction: ReductionReport) -> str:
    """How many of `list_statements` have each verdict."""
    verdicts = Counter[str](fact.verdict for fact in list_statements(reduction))
    return ", ".join(f"{verdicts[v]} {v}" for v in reversed(_VERDICTS) if v in verdicts)


def group_unseen(report: Audit) -> dict[int, list[UserMessage]]:
    """The unseen messages, by the `seq` of the reduction that took each or its last quotation."""
    ends, groups = report.find_last_quotations(), defaultdict(list)
    for message in report.unseen_messages:
        if message.removal and message.session == report.session:
            groups[ends.get(message, message.removal.seq)].append(message)
    return groups


def list_costs(report: Audit) -> list[str]:
    """What all the reductions cost: the compactions in dollars, then the repeats."""
    costs, total = [r.cost for r in report.reductions if r.cost], CompactionCost()
    for cost in costs:
        total.add(cost)
    return _list_costs(total, f" for {plural(len(costs), 'compaction')}", report.rework)


def list_reduction_costs(reduction: ReductionReport) -> list[str]:
    return _list_costs(reduction.cost, "", reduction.rework)


def _list_costs(cost: CompactionCost | None, subject: str, rework: Rework) -> list[str]:
    lines = []
    if cost and cost.total:
        total, summary, rewrite, reread = format_compaction_cost(cost)
        parts = f"summary {summary}, cache written again {rewrite}, read again {reread}"
        lines.append(f"{total.replace('≥', 'at least ')}{subject}: {parts}")
    return [*lines, _format_rework(rework)] if rework.calls else lines


def _format_rework(rework: Rework) -> str:
    return f"{_count_repeats(rework.repeats)} repeated, ~{abbreviate(rework.tokens)} tokens"


def format_other_repeats(repeats: tuple[Repeat, ...]) -> str:
    """The part of a cost that its list leaves out."""
    tokens = abbreviate(sum(repeat.tokens for repeat in repeats))
    return f"… and {sum(repeat.calls for repeat in repeats):,} more, ~{tokens} tokens"


def _count_repeats(repeats: Iterable[Repeat]) -> str:
    calls = Counter[str]()
    for repeat in repeats:
        calls[repeat.kind] += repeat.calls
    return " and ".join(plural(n, kind) for kind, n in calls.most_common())


def format_caveat(report: Audit) -> str | None:
    last = next((r for r in reversed(report.reductions) if r.kind == "compaction"), None)
    if last is None or last.opaque or (last.unaccounted_tokens or 0) < 1_000:
        return None
    return (
        f"The log has no text for {abbreviate(last.unaccounted_tokens)} tokens of the prompt after "
        f"{last.name} (system prompt, tools, files sent again), so the agent may have had more."
    )
