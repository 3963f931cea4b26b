"""Run sessions under each variant."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec import structs

from evs.errors import DamagedStore
from evs.eventstore.log import Log, OnDamage
from evs.eventstore.records import Stream
from evs.projections.calibration import Calibration
from evs.projections.catalog import find_repeated_calls
from evs.projections.history import History
from evs.projections.reductions import list_reductions
from evs.providers.models import load_model_catalog
from evs.runtime.session import Store
from evs.runtime.simulation.baseline import is_higher_baseline
from evs.runtime.simulation.bill import Bill, CacheSettings, Conditions
from evs.runtime.simulation.replay import Replay
from evs.runtime.simulation.reread_check import count_rereads
from evs.runtime.simulation.rereads import TermUsage
from evs.runtime.simulation.results import Result
from evs.runtime.simulation.scratch import ScratchLog
from evs.runtime.simulation.script import ThreadScript, add_frames, read_scripts, remove_frames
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
    threads = [_Thread(history, script, conditions) for script in read_scripts(history)]
    results: list[Result] = []
    unreached: list[tuple[Variant, Result]] = []
    for variant in variants:
        alike = next((r for v, r in unreached if is_higher_baseline(variant, v)), None)
        if alike and variant.swept:
            results.append(structs.replace(alike, value=variant.swept[1]))
            continue
        results.append(result := _empty_result(history, variant))
        with ScratchLog() as log, Store(log) as scratch:
            for thread in threads:
                thread.run(scratch, variant, result)
        if not result.compactions and not conditions.repeated:
            unreached.append((variant, result))
    return results


class _Thread:
    """What every variant needs of one thread."""

    def __init__(self, history: History, script: ThreadScript, conditions: Conditions) -> None:
        self._history, self._script, self._conditions = history, script, conditions
        self._calibration = Calibration.fit_thread(called.call for called in script.calls)
        self._settings = CacheSettings.infer(history, script, conditions.cache_life_s)

    @cached_property
    def _uses(self) -> TermUsage:
        return TermUsage(self._history, self._script)

    def run(self, scratch: Store, variant: Variant, result: Result) -> None:
        script = self._script
        bill = Bill(
            result, script, self._calibration, self._settings, self._conditions, variant.budget
        )
        if variant.policy != RECORDED:
            actions = add_frames(script) if variant.frames else remove_frames(script)
            Replay(scratch, variant, bill, self._uses).run(actions)
            return
        bill.add_recorded_calls(self._history.state)
        if any(called.summarised for called in script.calls):
            _check_rereads(self._history, bill, self._uses)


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
