"""`evs remind --pin`: the one place where a guess reaches a model, because the user asks for it."""

from evs.projections.audit import audit
from evs.projections.history import History
from evs.runtime.pins import Pin
from evs.runtime.session import Store


def pin_lost_rules(history: History) -> list[Pin]:
    """Pin what the audit takes for lost rules, less any that a later message may have changed."""
    rules = [f for f in audit(history).missing if f.kind == "rule" and f.revisited_at is None]
    if not rules:
        return []
    session = Store(history.log).session(history.session)
    present = {pin.text: pin for pin in session.pins()}
    texts = (" ".join(rule.text.split()) for rule in sorted(rules, key=lambda rule: rule.seq))
    return [present.get(text) or session.pin(text) for text in dict.fromkeys(texts)]
