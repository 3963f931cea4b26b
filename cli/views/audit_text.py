"""The phrases that an audit's terminal view and its Markdown share."""

from collections import Counter

from evs.cli.output import abbreviate, format_time, plural
from evs.projections.audit.report import STATEMENTS, Audit, Fact, ReductionReport, Rework

WORK_LABELS = {
    "todo": "to-do items",
    "file": "edited files",
    "error": "errors",
    "decision": "decisions",
    "command": "commands",
    "identifier": "identifiers",
}
CHANGES = {
    "reversed": "says the opposite",
    "number": "has another number",
    "name": "has another name",
}
_CATEGORIES = {"person": "your words", "model": "replies", "harness": "reminders"}


def format_headline(report: Audit) -> str:
    kinds = Counter(reduction.kind for reduction in report.reductions)
    parts = [f"{n} pushes" if k == "push" and n > 1 else plural(n, k) for k, n in kinds.items()]
    return ", ".join(parts) or "nothing has been taken out of its context"


def name_reductions(report: Audit) -> dict[int | None, str]:
    return {reduction.seq: reduction.name for reduction in report.reductions}


def group_losses(report: Audit) -> list[tuple[str, list[Fact]]]:
    """What the user said and the agent no longer has, in the order in which it matters."""
    unsure = [fact for fact in report.missing if fact.standing and fact.verdict == "unknown"]
    return [
        ("Rules that are no longer in the context", report.lost_rules),
        ("Open requests that are no longer in the context", report.open_requests),
        ("The summary credits you with this, and no source was found", report.unsupported),
        ("Left the readable context; an encrypted summary may still hold it", unsure),
    ]


def list_answered(report: Audit) -> list[Fact]:
    return [fact for fact in report.missing if fact.kind == "request" and not fact.open]


def format_fate(fact: Fact, named: dict[int | None, str]) -> str:
    """When it was said and what removed it."""
    time = f" {format_time(fact.time, '%b %d %H:%M')}" if fact.time else ""
    if fact.kind == "claim":
        return f"in the summary at event {fact.seq}"
    said = f"said{time} (event {fact.seq})"
    if fact.lost_at not in named:
        return said
    survived = f"survived {plural(fact.survived, 'reduction')}, " if fact.survived else ""
    return f"{said} · {survived}removed by {named[fact.lost_at]}"


def format_contrast(fact: Fact) -> str | None:
    """The text that departs from a fact, with how it does, or that comes nearest to a lost one."""
    if not fact.evidence or fact.verdict in ("kept", "reworded"):
        return None
    if not fact.change:
        return f"nearest in the summary: {fact.evidence}"
    who = "you said" if fact.kind == "claim" else f"the summary {CHANGES[fact.change]}"
    return f"{who}: {fact.evidence}"


def format_sizes(reduction: ReductionReport) -> str:
    """The prompt before and after. `~` marks estimates."""
    about = "" if reduction.before_reported else "~"
    sizes = reduction.tokens_before, reduction.tokens_after
    return " → ".join(about + abbreviate(tokens) for tokens in sizes)


def format_replaced(reduction: ReductionReport, max_chars: int = 1_000) -> str:
    """What was taken out, with as many of its largest parts as fit."""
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
    """What became of the user's statements that the context held before it."""
    facts = [f for f in reduction.facts if f.lost_at in (None, reduction.seq)]
    verdicts = Counter[str](fact.verdict for fact in facts if fact.kind in STATEMENTS)
    order = ("kept", "reworded", "lost", "unknown")
    return ", ".join(f"{verdicts[v]} {v}" for v in order if v in verdicts)


def format_rework(rework: Rework) -> str:
    calls = Counter[str]()
    for repeat in rework.repeats:
        calls[repeat.kind] += repeat.calls
    parts = [plural(n, kind) for kind, n in calls.most_common()]
    return f"{' and '.join(parts)} repeated, ~{abbreviate(rework.tokens)} tokens"


def format_caveat(report: Audit) -> str | None:
    last = next((r for r in reversed(report.reductions) if r.kind == "compaction"), None)
    if last is None or last.opaque or (last.unaccounted_tokens or 0) < 1_000:
        return None
    return (
        f"The log has no text for {abbreviate(last.unaccounted_tokens)} tokens of the prompt after "
        f"{last.name} (system prompt, tools, files sent again), so the agent may have had more."
    )
