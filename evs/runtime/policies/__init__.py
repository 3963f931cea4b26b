"""Small policies that keep a context within its budget. What each decides is an event.

`policies` has the settings and reads them from TOML, and `runner` applies them to a session.
The layers are in `layers` and `compaction`; each sees a `situation`.
`conversation` asks a model and runs the user's hooks, both within a deadline.
"""

from evs.errors import BadPolicy, BudgetTooSmall
from evs.eventstore.records import Draft, Record, draft_mask, draft_truncation
from evs.projections.state import Frame
from evs.projections.view import Entry
from evs.runtime.policies.compaction.engine import CompactionReport
from evs.runtime.policies.compaction.plan import Collapse, Compact, Window
from evs.runtime.policies.compaction.summary import RollingSummary
from evs.runtime.policies.conversation import Conversation, HookResult, SummaryRequest
from evs.runtime.policies.layers import Mask, Truncate
from evs.runtime.policies.policies import Layer, Policies
from evs.runtime.policies.situation import Situation

__all__ = [
    "BadPolicy",
    "BudgetTooSmall",
    "Collapse",
    "Compact",
    "CompactionReport",
    "Conversation",
    "Draft",
    "Entry",
    "Frame",
    "HookResult",
    "Layer",
    "Mask",
    "Policies",
    "Record",
    "RollingSummary",
    "Situation",
    "SummaryRequest",
    "Truncate",
    "Window",
    "draft_mask",
    "draft_truncation",
]
