"""What each reduction of a context took away, and what that cost. It needs no model or network."""

from evs.projections.audit.auditor import Auditor
from evs.projections.audit.note import reminder
from evs.projections.audit.report import Audit, Fact, ReductionReport
from evs.projections.audit.semantic import semantics
from evs.projections.history import History

__all__ = ["Audit", "Fact", "ReductionReport", "audit", "reminder"]


def audit(history: History, *, semantic: bool | None = None) -> Audit:
    """Judge every reduction of a session.

    The `semantic` extra is used if it is installed and its models are on this machine. True insists
    on it, and downloads them if need be; False matches words alone, which is much quicker.
    """
    return Auditor(history, semantics(semantic)).run()
