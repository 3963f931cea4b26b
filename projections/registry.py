"""The projections that call `Log.derive`. `evs verify` checks their cache; `rebuild` fills it."""

from collections.abc import Callable

from evs.eventstore.log import Log, OnDamage
from evs.projections.catalog import list_sessions
from evs.projections.masking import MaskedLog
from evs.projections.stats import compute_stats
from evs.providers.models import ModelCatalog

CACHED_PROJECTIONS: list[Callable[[Log, ModelCatalog, OnDamage], object]] = [
    lambda log, models, on_damage: list_sessions(log, on_damage),
    lambda log, models, on_damage: compute_stats(log, models, on_damage=on_damage),
    lambda log, models, on_damage: MaskedLog(log),
]
