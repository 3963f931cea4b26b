"""Verifying a whole store, and rebuilding everything that is derived from its events."""

from msgspec import Struct

from evs.eventstore.integrity import VerifyResult, check_store, reset_derived
from evs.eventstore.log import Log, OnDamage
from evs.projections.registry import CACHED_PROJECTIONS
from evs.projections.state import State
from evs.providers.models import load_model_catalog


class RebuildResult(Struct, frozen=True):
    sessions: int
    guards_restored: list[str]
    damaged: list[str]
    """The sessions that could not be folded."""


def verify(log: Log) -> VerifyResult:
    """Check the database, every session and the cache. Nothing is written, and writers go on."""
    return check_store(log, lambda records: State().apply(records), _run_cached)


def rebuild(log: Log) -> RebuildResult:
    """Empty the derived tables and fill them again. Indexes and triggers are recreated too."""
    restored = reset_derived(log)
    damaged: set[str] = set()
    _run_cached(log, lambda stream, _: damaged.add(stream.session))
    sound = sum(stream.session not in damaged for stream in log.sessions())
    return RebuildResult(sound, restored, sorted(damaged))


def _run_cached(log: Log, on_damage: OnDamage = lambda *_: None) -> None:
    models = load_model_catalog()
    for projection in CACHED_PROJECTIONS:
        projection(log, models, on_damage)
