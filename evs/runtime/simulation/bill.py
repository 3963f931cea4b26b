"""Send one thread's prompts through the cache, price them, and add them to a result."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

from evs.eventstore.events import ROOT, UsageReported
from evs.projections.calibration import Calibration
from evs.projections.state import epoch_tokens
from evs.providers.models import ModelCatalog
from evs.runtime.simulation.cache import CacheSettings, Prompt, PromptCache
from evs.runtime.simulation.results import Prediction, Result
from evs.runtime.simulation.script import CallAction, ThreadScript

UNKNOWN_WINDOW_TOKENS = 200_000


@dataclass(frozen=True)
class Conditions:
    """What holds for every variant of one session."""

    models: ModelCatalog
    cache_life_s: int | None
    model_summaries: bool
    repeated: Container[int]
    """The calls that another session pays for. They are replayed, and not counted."""


@dataclass
class Bill:
    result: Result
    thread: ThreadScript
    calibration: Calibration
    cache_settings: CacheSettings
    conditions: Conditions
    budget: int | None

    @cached_property
    def _cache(self) -> PromptCache:
        return PromptCache(self.conditions.models, self.cache_settings)

    @cached_property
    def _recorded_peak(self) -> int:
        return max(called.call.prompt_tokens for called in self.thread.calls)

    def get_budget(self, called: CallAction) -> int:
        event, time = called.call.event, called.call.record.time
        return (
            self.budget
            or event.window
            or self.conditions.models.window(event.model, self._recorded_peak, time)
            or max(UNKNOWN_WINDOW_TOKENS, self._recorded_peak)
        )

    def is_counted(self, called: CallAction) -> bool:
        return called.call.record.seq not in self.conditions.repeated

    def add_turn(self, called: CallAction, prompt: Prompt) -> UsageReported:
        """A recorded call, made with this prompt."""
        if self.is_counted(called) and called.call.number:
            self.result.over_budget_calls += prompt.tokens > self.get_budget(called)
            if self.thread.id == ROOT:
                self.result.prompts.append(prompt.tokens)
        return self.add_extra_call(called, prompt, called.output_tokens)

    def add_extra_call(
        self, called: CallAction, prompt: Prompt, output_tokens: int
    ) -> UsageReported:
        """A call that a policy brings about, just before a recorded one."""
        return self._add(called, self._cache.predict_usage(called, prompt, output_tokens))

    def add_side_call(self, called: CallAction) -> UsageReported:
        """A call with a prompt of its own, such as for a title."""
        tokens = called.call.reported_tokens or 0
        return self._add(called, UsageReported(0, input=tokens, output=called.output_tokens))

    def add_recorded_calls(self) -> None:
        """Predict the thread as it ran. Only `_check` sees how the provider split each prompt."""
        for called in self.thread.calls:
            call = called.call
            if call.event.purpose in ("turn", "summary"):
                tokens = call.reported_tokens or self.calibration.predict(call.estimated_tokens)
                opening = min(tokens, self.calibration.predict(epoch_tokens(call.epoch)))
                usage = self.add_turn(called, Prompt(call.frame, call.view, tokens, opening))
            else:
                usage = self.add_side_call(called)
            if call.usage and call.reported_tokens and self.is_counted(called):
                self._check(called, usage, call.usage)

    def _add(self, called: CallAction, usage: UsageReported) -> UsageReported:
        if self.is_counted(called):
            self.result.add_call(usage, self._price(called, usage))
        return usage

    def _price(self, called: CallAction, usage: UsageReported) -> float | None:
        call = called.call
        return self.conditions.models.cost(call.event.model, usage, call.record.time)[0]

    def _check(self, called: CallAction, predicted: UsageReported, reported: UsageReported) -> None:
        checks = self.result.checks
        for name, mine, theirs in (
            ("cache_read_tokens", predicted.cache_read, reported.cache_read),
            ("cache_write_tokens", predicted.cache_write, reported.cache_write),
            ("cost", self._price(called, predicted), self._price(called, reported)),
        ):
            if mine is not None and theirs is not None:
                so_far = checks.get(name, Prediction(0, 0))
                checks[name] = Prediction(so_far.predicted + mine, so_far.reported + theirs)
