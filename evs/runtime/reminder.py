"""`evs remind`: the note for a session, and on request, pins for what looks like a lost rule."""

from msgspec import Struct

from evs.eventstore.tokens import estimate_tokens
from evs.projections.gaps import Gap, find_open_gaps
from evs.projections.history import History
from evs.runtime.note import build_note


class Reminder(Struct, frozen=True):
    session: str
    text: str
    tokens: int
    messages: int
    """How many of the user's messages the note quotes."""
    messages_cut: int
    messages_left_out: int
    rules_left_out: int
    """The same as `messages_left_out`, since any message may hold a rule."""
    pinned: list[str]
    pin_ids: list[str]
    gaps: list[Gap]
    """What is not known of the context, so that the note may lack something."""


def remind(history: History, budget_tokens: int, *, pin: bool = False) -> Reminder:
    """Build a session's note. With `pin`, also pin the sentences that seem to be lost rules."""
    note, pins = build_note(history, budget_tokens), {}
    if pin:
        from evs.runtime.rule_pins import pin_lost_rules  # slow to load

        pins = {each.id: each.text for each in pin_lost_rules(history)}
    return Reminder(
        session=history.session,
        text=note.text,
        tokens=estimate_tokens(note.text),
        messages=len(note.quoted),
        messages_cut=note.cut,
        messages_left_out=len(note.left_out),
        rules_left_out=len(note.left_out),
        pinned=list(pins.values()),
        pin_ids=list(pins),
        gaps=find_open_gaps(history),
    )
