"""Send one thread's prompts through the cache, price them, and add them to a result."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

from msgspec import structs

from evs.eventstore.bodies import CallInfo
from evs.eventstore.events import ROOT, SessionStarted, UsageReported
from evs.eventstore.messages import Thinking
from evs.projections.calibration import Calibration
from evs.projections.history import History
from evs.projections.state import Frame, Reduction, State, epoch_tokens
from evs.projections.view import View
from evs.providers.models import Cost, ModelCatalog
from evs.providers.prompt_cache import (
    CACHE_LIFE_S,
    LONG_CACHE_LIFE_S,
    NO_WRITE_CHARGE,
    CacheRules,
    get_cache_rules,
)
from evs.runtime.simulation.results import Result
from evs.runtime.simulation.script import CallAction, MessageAction, ThreadScript, measure_summary

# Anthropic looks for an entry this far before a request's breakpoint.
_LOOKBACK_MESSAGES = 20
# OpenAI caches any prefix, in steps of this size.
_BLOCK_TOKENS = 128
# On a subscription, Claude Code asks for an hour on its main thread. This is the first release
# that has been seen to. The log does not say how the user paid.
_CLAUDE_CODE_LONG_CACHE = [2, 1, 25]

_Opening = tuple[str | None, int]
"""A model, and a checksum of the system text and tools."""
UNKNOWN_WINDOW_TOKENS = 200_000
# What a request for a summary adds to the conversation.
_INSTRUCTION_TOKENS = 200
# A smaller drop in the unlogged part of a prompt may be only the estimate's error.
_UNLOGGED_TALK_MIN_TOKENS = 5_000


@dataclass(frozen=True)
class CacheSettings:
    """How an agent uses the cache, from what is known of it and never from reported usage."""

    life_s: int = CACHE_LIFE_S
    stock_tokens: int = 0
    """System text that every session of the agent sends, and that is therefore always cached."""
    thinking: frozenset[CallAction] = frozenset()
    """The calls that were made with thinking switched on."""

    @classmethod
    def infer(cls, history: History, thread: ThreadScript, life_s: int | None) -> Self:
        """`life_s` is what the user says, if anything."""
        first = thread.calls[0].call
        stock = getattr(first.epoch.event, "system_tokens", 0) if first.epoch else 0
        long = history.body(first.record, CallInfo).rendering.get("cache") == "1h" or (
            history.agent == "claude-code"
            and thread.id == ROOT
            and _parse_agent_version(history) >= _CLAUDE_CODE_LONG_CACHE
        )
        usual = LONG_CACHE_LIFE_S if long else CACHE_LIFE_S
        return cls(
            life_s or usual, stock if history.agent == "codex" else 0, _find_thinking_calls(thread)
        )


@dataclass(frozen=True, slots=True)
class Prompt:
    frame: Frame
    view: View
    tokens: int
    opening_tokens: int
    """The system text and the tools, which come before the messages."""


@dataclass(slots=True)
class _CachedPrompt:
    prompt: Prompt
    used: int
    earlier: "_CachedPrompt | None"
    """The longest request before it that is a prefix of it."""


class PromptCache:
    """One thread's cache. It never looks at what a provider reported."""

    def __init__(self, models: ModelCatalog, settings: CacheSettings) -> None:
        self._models, self._settings = models, settings
        self._latest: dict[tuple[Frame, _Opening, bool], _CachedPrompt] = {}
        self._openings: dict[_Opening, int] = {}

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Forget the prompts of this block when it ends."""
        kept = dict(self._latest), dict(self._openings)
        yield
        self._latest, self._openings = kept

    def predict_usage(self, called: CallAction, prompt: Prompt, output: int) -> UsageReported:
        """What a provider would report for this prompt, at the time and to the model of a call."""
        model, time = called.call.event.model, called.sent
        rules = get_cache_rules(model)
        if prompt.tokens < rules.min_tokens:
            return UsageReported(0, input=prompt.tokens, output=output)
        key, thinking = (model, called.opening), called in self._settings.thinking
        explicit = self._charges_for_writes(called)
        warm = key in self._openings and self._is_alive(self._openings[key], time, rules)
        opening = prompt.opening_tokens if warm else self._settings.stock_tokens
        last = self._find_last(prompt.frame, key, thinking)
        read, earlier = self._find_longest_hit(last, prompt, time, explicit, rules)
        read = min(prompt.tokens, max(read, opening))
        read = 0 if read < rules.min_tokens else read
        self._latest[prompt.frame, key, thinking] = _CachedPrompt(
            prompt, called.call.record.time, earlier
        )
        self._openings[key] = called.call.record.time
        if not explicit:
            read -= read % _BLOCK_TOKENS
            return UsageReported(0, input=prompt.tokens - read, cache_read=read, output=output)
        written = prompt.tokens - read
        long = written if self._settings.life_s > CACHE_LIFE_S else 0
        return UsageReported(0, 0, read, written, output, cache_write_1h=long)

    def _find_longest_hit(
        self,
        last: _CachedPrompt | None,
        prompt: Prompt,
        time: int,
        explicit: bool,
        rules: CacheRules,
    ) -> tuple[int, _CachedPrompt | None]:
        """The tokens that can be read, and the latest request that the prompt begins with."""
        if last is None or not self._is_alive(last.used, time, rules):
            return 0, None
        before = last.prompt
        shared = prompt.view.shared_with(before.view)
        if rules.sheds_thinking:
            shared = _before_shed_thinking(shared, prompt.view)
        entry: _CachedPrompt | None = last
        while entry and entry.prompt.view.length > shared.length:
            entry = entry.earlier
        if entry is not last and not explicit:
            talk = before.tokens - before.opening_tokens
            return before.opening_tokens + talk * shared.tokens // max(before.view.tokens, 1), entry
        if entry is None or not self._is_alive(entry.used, time, rules):
            return 0, None
        if entry is not last and prompt.view.length - entry.prompt.view.length > _LOOKBACK_MESSAGES:
            return 0, entry
        entry.used = time
        return entry.prompt.tokens, entry

    def _find_last(self, frame: Frame, key: _Opening, thinking: bool) -> _CachedPrompt | None:
        while not (entry := self._latest.get((frame, key, thinking))):
            if frame.scope != "inherit" or not frame.parent:
                break
            frame = frame.parent
        return entry

    def _is_alive(self, used: int, time: int, rules: CacheRules) -> bool:
        return not (used and time) or time - used <= (self._settings.life_s + rules.grace_s) * 1e6

    def _charges_for_writes(self, called: CallAction) -> bool:
        model = called.call.event.model
        if called.call.event.provider in NO_WRITE_CHARGE:
            return False
        prices = self._models.prices(model, called.sent)
        return prices.cache_write > prices.input if prices else "claude" in (model or "").lower()


def _find_thinking_calls(thread: ThreadScript) -> frozenset[CallAction]:
    """Logs seldom hold the switch. With it on, though, a turn's first reply begins by thinking."""
    found: set[CallAction] = set()
    on, new_turn = False, True
    for action, following in pairwise([*thread.actions, None]):
        if type(action) is MessageAction:
            new_turn |= action.entry.added.origin == "person"
        elif (
            type(action) is CallAction
            and get_cache_rules(action.call.event.model).thinks_on_request
        ):
            if (
                new_turn
                and type(following) is MessageAction
                and following.message.role == "assistant"
            ):
                on, new_turn = any(type(b) is Thinking for b in following.message.blocks), False
            if on:
                found.add(action)
    return frozenset(found)


def _parse_agent_version(history: History) -> list[int]:
    start = history.state.records[0].event
    text = start.agent_version if isinstance(start, SessionStarted) else None
    return [int(part) for part in re.findall(r"\d{1,9}", text or "")[:3]]


def _before_shed_thinking(shared: View, view: View) -> View:
    """What is left of a cached prefix if `view` starts a new turn after it."""
    if not any(entry.added.origin == "person" for entry in view.entries(shared.length)):
        return shared
    kept = place = shared
    while place.length and place.last.added.origin != "person":
        if place.last.added.kind == "thinking":
            kept = place.earlier
        place = place.earlier
    return kept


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

    @cached_property
    def unlogged_talk_tokens(self) -> int:
        """The conversation from before the log began: the unlogged part that a compaction took."""
        unlogged = [
            tokens - round(self.calibration.scale * called.call.estimated_tokens)
            for called in self.thread.calls
            if called.summarised and (tokens := called.call.reported_tokens)
        ]
        overhead = self.calibration.overhead
        taken = overhead - max(0, min(unlogged, default=overhead))
        return taken if taken >= _UNLOGGED_TALK_MIN_TOKENS else 0

    def get_budget(self, called: CallAction) -> int:
        return self._find_budget(called) or max(UNKNOWN_WINDOW_TOKENS, self._recorded_peak)

    def _find_budget(self, called: CallAction) -> int | None:
        event, time = called.call.event, called.call.record.time
        return (
            self.budget
            or event.window
            or self.conditions.models.window(event.model, self._recorded_peak, time)
        )

    def is_counted(self, called: CallAction) -> bool:
        return called.call.record.seq not in self.conditions.repeated

    def add_turn(self, called: CallAction, prompt: Prompt) -> UsageReported:
        """A recorded call, made with this prompt."""
        if self.is_counted(called) and called.call.number:
            self.result.over_budget_calls += prompt.tokens > self.get_budget(called)
            self.result.unknown_window_calls += not self._find_budget(called)
            if self.thread.id == ROOT:
                self.result.prompts.append(prompt.tokens)
        usage = self._cache.predict_usage(called, prompt, called.output_tokens)
        return self._add(called, _copy_reply(usage, called.call.usage))

    def add_extra_call(
        self, called: CallAction, prompt: Prompt, output_tokens: int
    ) -> UsageReported:
        """A call that a policy brings about, just before a recorded one."""
        return self._add(called, self._cache.predict_usage(called, prompt, output_tokens))

    def add_frame_call(
        self, called: CallAction, prompt: Prompt, output_tokens: int
    ) -> UsageReported:
        """A call whose reply pushes or pops a frame."""
        self.result.frame_calls += self.is_counted(called)
        return self.add_extra_call(called, prompt, output_tokens)

    def add_summary_call(self, called: CallAction, prompt: Prompt, summary_tokens: int) -> None:
        """A call that reads the context and writes its summary. It is no part of the peak."""
        if not self.conditions.model_summaries:
            return
        result, peak = self.result, self.result.peak_prompt_tokens
        asked = replace(prompt, tokens=prompt.tokens + _INSTRUCTION_TOKENS)
        self.add_extra_call(called, asked, round(self.calibration.scale * summary_tokens))
        result.summary_calls += self.is_counted(called)
        result.peak_prompt_tokens = peak

    def add_side_call(self, called: CallAction) -> UsageReported:
        """A call with a prompt of its own, such as for a title."""
        tokens = called.call.reported_tokens or 0
        usage = UsageReported(0, input=tokens, output=called.output_tokens)
        return self._add(called, _copy_reply(usage, called.call.usage))

    def add_recorded_calls(self, state: State) -> None:
        """Predict the thread as it ran. Only `_check` sees how the provider split each prompt."""
        last: Prompt | None = None
        logged = 0  # the summariser's calls since the last turn
        for called in self.thread.calls:
            call = called.call
            for reduction in called.summarised[logged:]:
                prompt = self._measure_summarised(state, reduction, last or self._measure(called))
                with self._cache.aside():  # its real prompt is unknown, so no turn may rely on it
                    self.add_summary_call(called, prompt, measure_summary(state, reduction))
            if call.event.purpose in ("turn", "summary"):
                usage = self.add_turn(called, self._measure(called))
            else:
                usage = self.add_side_call(called)
            if call.number:
                last, logged = self._measure(called), 0
            elif call.event.purpose == "summary":
                logged += 1
                self.result.summary_calls += self.is_counted(called)
            if call.usage and call.reported_tokens and self.is_counted(called):
                self._check(called, usage, call.usage)

    def _measure(self, called: CallAction) -> Prompt:
        call = called.call
        tokens = call.reported_tokens or self.calibration.predict(call.estimated_tokens)
        opening = self.calibration.predict(epoch_tokens(call.epoch)) - self.unlogged_talk_tokens
        return Prompt(call.frame, call.view, tokens, min(tokens, opening))

    def _measure_summarised(self, state: State, reduction: Reduction, near: Prompt) -> Prompt:
        """The context that a summariser read, sized by its difference from a recorded prompt."""
        grown = round(self.calibration.scale * (reduction.before.tokens - near.view.tokens))
        tokens = max(near.tokens + grown, near.opening_tokens)
        frame = state.frames[reduction.record.frame]
        return Prompt(frame, reduction.before, tokens, near.opening_tokens)

    def _add(self, called: CallAction, usage: UsageReported) -> UsageReported:
        if self.is_counted(called):
            cost = self._price(called, usage)
            self.result.add_call(usage, cost.amount, cost.at_least)
        return usage

    def _price(self, called: CallAction, usage: UsageReported) -> Cost:
        """Price a usage in the recorded call's tier and at its provider."""
        call = called.call
        if call.usage and call.usage.tier:
            usage = structs.replace(usage, tier=call.usage.tier)
        models, event = self.conditions.models, call.event
        return models.cost(event.model, usage, call.record.time, event.provider)

    def _check(self, called: CallAction, predicted: UsageReported, reported: UsageReported) -> None:
        for name, mine, theirs in (
            ("cache_read_tokens", predicted.cache_read, reported.cache_read),
            ("cache_write_tokens", predicted.cache_write, reported.cache_write),
            ("cost", self._price(called, predicted).amount, self._price(called, reported).amount),
        ):
            if mine is not None and theirs is not None:
                self.result.add_check(name, mine, theirs)


def _copy_reply(predicted: UsageReported, recorded: UsageReported | None) -> UsageReported:
    """Return a prediction with what no policy changes: the searches, and a missing output count."""
    if recorded is None or not (recorded.partial or recorded.searches):
        return predicted
    return structs.replace(predicted, partial=recorded.partial, searches=recorded.searches)
