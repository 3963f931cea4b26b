"""What recorded sessions would have cost under other policies, had the agent done the same."""

from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.runtime.simulation.compare import simulate
from evs.runtime.simulation.results import Accuracy, Prediction, Result, Total, totals
from evs.runtime.simulation.variants import Variant, variants

__all__ = [
    "Accuracy",
    "Log",
    "Prediction",
    "Result",
    "Stream",
    "Total",
    "Variant",
    "simulate",
    "totals",
    "variants",
]
