"""A short note that gives an agent back what its context has lost."""

from collections.abc import Callable, Iterator

from evs.eventstore.tokens import estimate_tokens
from evs.projections.audit.report import Audit, Fact

_OPENING = "Notes from earlier in this session, which are no longer in your context."
_ALTERED = " (the summary has this wrong)"
# A heading, and how many lines it may have before every other heading has had its turn.
_WORK = {
    "todo": ("Unfinished items of your to-do list:", 10),
    "file": ("Files that you edited:", 10),
    "decision": ("Decisions that you made:", 3),
    "error": ("Errors that you met, and may since have fixed:", 2),
    "command": ("Commands that you used:", 3),
    "identifier": ("References:", 3),
}


def build_reminder(
    report: Audit, budget_tokens: int | None = 500, *, budget_chars: int | None = None
) -> str:
    """The lost rules, open requests and working state, within both budgets.

    The most important lines are chosen first, and none is ever cut short. What an encrypted summary
    may have dropped is included. The note is empty if nothing is missing, or nothing fits.
    """
    limits: list[tuple[Callable[[str], int], int | None]] = [
        (estimate_tokens, budget_tokens),
        (len, budget_chars),
    ]
    room = [(size, limit - size(_OPENING)) for size, limit in limits if limit is not None]
    chosen: dict[str, dict[str, int]] = {}
    for heading, fact in _rank_lines(report):
        line = "- " + " ".join(fact.text.split()) + (_ALTERED if _is_altered(fact) else "")
        addition = f"\n{line}" if heading in chosen else f"\n\n{heading}\n{line}"
        if line not in chosen.get(heading, ()) and all(size(addition) <= n for size, n in room):
            room = [(size, left - size(addition)) for size, left in room]
            chosen.setdefault(heading, {})[line] = fact.seq
    sections = [
        "\n".join([heading, *sorted(lines, key=lines.__getitem__)])
        for heading, lines in chosen.items()
    ]
    return "\n\n".join([_OPENING, *sections]) if sections else ""


def find_quoted_rules(report: Audit, note: str) -> list[str]:
    """The user's rules that a note gives back."""
    rules = sorted((f for f in report.missing if f.kind == "rule"), key=lambda fact: fact.seq)
    lines = {line.removesuffix(_ALTERED) for line in note.split("\n")}
    texts = (" ".join(rule.text.split()) for rule in rules)
    return list(dict.fromkeys(text for text in texts if f"- {text}" in lines))


def _is_altered(fact: Fact) -> bool:
    return fact.change is not None and fact.kind == "rule"


def _rank_lines(report: Audit) -> Iterator[tuple[str, Fact]]:
    for fact in report.missing:
        if fact.kind == "rule":
            yield "What the user told you, oldest first (a later word overrides an earlier):", fact
        elif fact.standing:
            yield "What the user asked for, which may be unfinished:", fact
    for kind, (heading, most) in _WORK.items():
        facts = [fact for fact in report.missing if fact.kind == kind]
        yield from ((heading, fact) for fact in facts[:most])
