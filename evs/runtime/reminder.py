"""The note that returns what a context has lost, and pinning the rules in it."""

from msgspec import Struct

from evs.eventstore.tokens import estimate_tokens
from evs.projections.audit import audit, build_reminder
from evs.projections.audit.note import find_quoted_rules
from evs.projections.history import History


class Reminder(Struct, frozen=True):
    session: str
    text: str
    pinned: list[str]
    tokens: int
    rules_left_out: int
    full_tokens: int
    """The size that the note would have with no budget."""


def remind(history: History, budget_tokens: int, *, pin: bool = False) -> Reminder:
    """Build a session's note. With `pin`, pin each of its rules that is not pinned yet."""
    report = audit(history)
    note, full = build_reminder(report, budget_tokens), build_reminder(report, None)
    rules = find_quoted_rules(report, note)
    if pin and rules:
        from evs.runtime.session import Store  # slow to load, and needed only to write

        session = Store(history.log).session(history.session)
        pinned = {each.text for each in session.pins()}
        for rule in rules:
            if rule not in pinned:
                session.pin(rule)
    return Reminder(
        session=history.session,
        text=note,
        pinned=rules if pin else [],
        tokens=estimate_tokens(note),
        rules_left_out=len(find_quoted_rules(report, full)) - len(rules),
        full_tokens=estimate_tokens(full),
    )
