"""What recorded sessions would have cost under other policies, had the agent done the same.

`compare.simulate` is the entry point. It turns each thread into a `script` of actions, adds or
removes frames, and has `replay` run the script under each of the `variants`. `rereads` predicts
what the agent would fetch again. `bill` predicts what the provider would have cached, and adds
each call to the `results`, which are held against the `baseline`. `reread_check` tests `rereads`.
"""

from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.runtime.simulation.baseline import baselines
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
    "baselines",
    "simulate",
    "totals",
    "variants",
]
