"""Run sessions under each variant."""

from collections.abc import Callable, Iterator, Sequence

from evs.errors import DamagedStore
from evs.eventstore.location import MEMORY
from evs.eventstore.log import Log, OnDamage
from evs.eventstore.records import Stream
from evs.projections.calibration import Calibration
from evs.projections.catalog import find_repeated_calls
from evs.projections.history import History
from evs.projections.reductions import list_reductions
from evs.providers.models import load_model_catalog
from evs.runtime.session import Store
from evs.runtime.simulation.bill import Bill, CacheSettings, Conditions
from evs.runtime.simulation.replay import Replay
from evs.runtime.simulation.reread_check import count_rereads
from evs.runtime.simulation.rereads import TermUsage
from evs.runtime.simulation.results import Result
from evs.runtime.simulation.script import add_frames, read_scripts, remove_frames
from evs.runtime.simulation.variants import RECORDED, Variant


def simulate(
    log: Log,
    streams: Sequence[Stream],
    variants: Sequence[Variant],
    *,
    cache_life_s: int | None = None,
    model_summaries: bool = True,
    on_damage: OnDamage | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[Result]:
    """Yield a result for each session that called a model, under each variant.

    Args:
        log: A store's `log`. It is only read.
        streams: Sessions from `log.sessions()`. A call that a fork repeats counts once.
        variants: The policies to compare.
        cache_life_s: How long the provider keeps a cache. The default is the agent's own.
        model_summaries: Charge every summary as a model's output, the agent's own included.
        on_damage: Called for a damaged session, which otherwise raises `DamagedStore`.
        progress: Called with the number of sessions done, and of all.
    """
    models, several = load_model_catalog(), len(streams) > 1
    repeats = find_repeated_calls(log) if several else {}
    for done, stream in enumerate(streams, 1):
        try:
            history = History(log, stream)
            shared = {seq for seq in history.state.calls if several and seq <= stream.base}
            repeated = shared | repeats.get(stream.id, set())
            results = _run(
                history, variants, Conditions(models, cache_life_s, model_summaries, repeated)
            )
        except DamagedStore as error:
            if on_damage is None:
                raise
            on_damage(stream, error)
        else:
            yield from (result for result in results if result.calls)
        if progress:
            progress(done, len(streams))


def _run(history: History, variants: Sequence[Variant], conditions: Conditions) -> list[Result]:
    results = [_empty_result(history, variant) for variant in variants]
    replays = any(variant.policy != RECORDED for variant in variants)
    with Store(MEMORY) as scratch:
        for thread in read_scripts(history):
            calibration = Calibration.fit_thread(called.call for called in thread.calls)
            settings = CacheSettings.infer(history, thread, conditions.cache_life_s)
            compacted = any(called.summarised for called in thread.calls)
            uses = TermUsage(history, thread) if replays or compacted else None
            for variant, result in zip(variants, results, strict=True):
                bill = Bill(result, thread, calibration, settings, conditions, variant.budget)
                if uses is None or variant.policy == RECORDED:
                    bill.add_recorded_calls(history.state)
                    if uses and compacted:
                        _check_rereads(history, bill, uses)
                else:
                    actions = add_frames(thread) if variant.frames else remove_frames(thread)
                    Replay(scratch, variant, bill, uses).run(actions)
    return results


def _check_rereads(history: History, bill: Bill, uses: TermUsage) -> None:
    scale = bill.calibration.scale
    for called, (predicted, real) in count_rereads(history, bill.thread, uses).items():
        if bill.is_counted(called):
            bill.result.add_check("reread_calls", int(predicted > 0), int(real > 0))
            bill.result.add_check("reread_tokens", round(scale * predicted), round(scale * real))


def _empty_result(history: History, variant: Variant) -> Result:
    setting, value = variant.swept or (None, None)
    result = Result(
        policy=variant.policy,
        setting=setting,
        value=value,
        session=history.session,
        agent=history.agent,
    )
    state = history.state
    pushed = [frame for frame in state.frames.values() if frame.pushed]
    result.frames = sum(frame.id == frame.thread for frame in pushed)
    if variant.policy == RECORDED:
        kinds = [reduction.kind for reduction in list_reductions(state)]
        result.masks, result.compactions = kinds.count("mask"), kinds.count("compaction")
        result.frames = len(pushed)
    return result
