"""What recorded sessions would have cost under other policies, had the agent done the same."""

from evs.runtime.simulation.compare import simulate
from evs.runtime.simulation.results import Result, Total, totals
from evs.runtime.simulation.variants import Variant, variants

__all__ = ["Result", "Total", "Variant", "simulate", "totals", "variants"]
