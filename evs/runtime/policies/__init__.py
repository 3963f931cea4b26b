"""Small policies that keep a context within its budget. What each decides is an event."""

from evs.errors import BadPolicy, BudgetTooSmall
from evs.runtime.policies.compaction.engine import CompactionReport
from evs.runtime.policies.compaction.plan import Compact, Window
from evs.runtime.policies.compaction.rolling import RollingSummary
from evs.runtime.policies.conversation import SummaryRequest
from evs.runtime.policies.hooks import HookResult
from evs.runtime.policies.mask import Mask
from evs.runtime.policies.policies import Policies
from evs.runtime.policies.situation import Situation
from evs.runtime.policies.truncate import Truncate

__all__ = [
    "BadPolicy",
    "BudgetTooSmall",
    "Compact",
    "CompactionReport",
    "HookResult",
    "Mask",
    "Policies",
    "RollingSummary",
    "Situation",
    "SummaryRequest",
    "Truncate",
    "Window",
]
