"""What each reduction of a context took away, and what that cost. It needs no model or network."""

from collections.abc import Callable
from functools import partial

from evs.eventstore import cache
from evs.projections.audit.auditor import Auditor
from evs.projections.audit.meanings import ANSWERS, Answers, Meanings
from evs.projections.audit.note import build_reminder
from evs.projections.audit.report import Audit, Fact, ReductionReport
from evs.projections.audit.semantic import semantics
from evs.projections.history import History

__all__ = ["Audit", "Fact", "ReductionReport", "audit", "build_reminder"]


def audit(
    history: History, *, semantic: bool | None = None, on_wait: Callable[[], None] | None = None
) -> Audit:
    """Judge every reduction of a session.

    The `semantic` extra is used if it is installed and its models are on this machine. True insists
    on it, and downloads them if need be; False matches words alone, which is much quicker.
    `on_wait` is called once if the models have to be asked something new.
    """
    if (models := semantics(semantic)) is None:
        return Auditor(history).run()
    with cache.memo(history.log, ANSWERS, Answers, history.stream) as answers:
        return Auditor(history, partial(Meanings, models, answers, on_wait)).run()
