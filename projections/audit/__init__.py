"""What each reduction of a context took away, and what that cost. It needs no model or network.

`auditor` follows each fact through the reductions and fills the structs of `report`. `facts`
extracts what to follow, `verdicts` and `claims` judge it, and `rework` measures the
cost. `context_index`, `passages`, `matcher` and `contradictions` find a statement in what remained;
`sentences`, `grammar`, `terms` and `cues` parse text for them.
`pastes` and `withdrawals` say what is no rule. `gate` uses the result.
"""

from evs.eventstore.log import gc_paused
from evs.projections.audit.auditor import Auditor
from evs.projections.audit.report import Audit, Fact, ReductionReport
from evs.projections.history import History
from evs.providers.models import ModelCatalog

__all__ = ["Audit", "Fact", "ReductionReport", "audit"]


def audit(history: History, models: ModelCatalog | None = None) -> Audit:
    """Judge every reduction of a session, from its events alone. `models` prices compactions."""
    with gc_paused():
        return Auditor(history).run(models)
