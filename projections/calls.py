"""One row for each model call: what filled it, how full it was, and what it cost."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from evs.eventstore.events import Purpose, UsageReported
from evs.projections.calibration import count_unaccounted, predict_prompts, split_prompt
from evs.projections.context import count_epoch
from evs.projections.reductions import EDIT_KINDS, EditKind
from evs.projections.state import Call, Frame, State
from evs.projections.view import EMPTY, Category, View
from evs.providers.models import Cost, ModelCatalog
from evs.providers.prompt_cache import CACHE_LIFE_S, CACHE_MIN_TOKENS, get_cache_life_s

MissCause = EditKind | Literal["first", "uncached", "model", "idle", "system", "request", "unknown"]

# Providers cache in blocks, so a smaller shortfall is no miss.
MISS_MIN_SHARE = 0.05


class CallRow(Struct, gc=False):
    call: Call
    seq: int
    time: int
    number: int | None
    purpose: Purpose
    model: str | None
    prompt_tokens: int
    """As the provider reported it, or else estimated from the reported calls around it."""
    reported: bool
    window: int | None
    categories: dict[Category, int]
    """Estimated tokens of the logged part of the prompt."""
    tools: dict[str, int]
    """The part of `tool_results` that each tool returned."""
    idle_s: float | None
    """Since the call before it on its thread."""
    cost: float | None = None
    cost_source: str | None = None
    cost_at_least: bool = False
    prompt_cost: float | None = None
    """The part of `cost` that is for the prompt, by the ratio of the prices."""
    miss_cause: MissCause | None = None
    missed_tokens: int = 0
    """Tokens that a warm cache and an unchanged context would have read."""
    miss_cost: float | None = None
    """What they cost beyond the price of reading them."""

    @property
    def pressure(self) -> float | None:
        return self.prompt_tokens / self.window if self.window else None

    @property
    def estimated_tokens(self) -> int:
        return sum(self.categories.values())

    @property
    def unaccounted_tokens(self) -> int | None:
        """Reported tokens that the log has no text for. None if nothing was reported."""
        call = self.call
        return count_unaccounted(call.reported_tokens, self.estimated_tokens, call.event.exact)

    @property
    def sizes(self) -> dict[str, int]:
        """The prompt by category, with `unaccounted`. They add up to `prompt_tokens`."""
        return split_prompt(self.categories, self.prompt_tokens, self.call.event.exact)


class _FrameTotals:
    """A frame's running totals, and the last of its calls that left something in the cache."""

    def __init__(self, inherited: "_FrameTotals | None" = None) -> None:
        self.view: View = inherited.view if inherited else EMPTY
        self.categories: Counter[Category] = Counter(inherited.categories if inherited else ())
        self.tools: Counter[str] = Counter(inherited.tools if inherited else ())
        self.cached: Call | None = inherited.cached if inherited else None
        self.life_s: int = inherited.life_s if inherited else CACHE_LIFE_S

    def move_to(self, view: View) -> None:
        left, entered = view.since(self.view)
        self.view = view
        for sign, entries in ((-1, left), (1, entered)):
            for entry in entries:
                category = entry.category
                self.categories[category] += sign * entry.tokens
                if category == "tool_results":
                    self.tools[entry.added.tool or "unknown"] += sign * entry.tokens
        if left:
            self.categories, self.tools = +self.categories, +self.tools


def price_call(call: Call, models: ModelCatalog) -> Cost:
    """Return what a call cost, at the prices of its day, provider and tier."""
    if call.usage is None:
        return Cost()
    return models.cost(call.event.model, call.usage, call.record.time, call.event.provider)


def iter_call_rows(state: State, models: ModelCatalog) -> Iterator[CallRow]:
    """Yield every call in order, those of subagents and summarisers too, in linear time."""
    return iter(_CallRows(state, models))


class _CallRows:
    def __init__(self, state: State, models: ModelCatalog) -> None:
        self.state, self.models = state, models
        self.totals: dict[Frame, _FrameTotals] = {}
        self.edits: dict[str, list[int]] = defaultdict(list)
        for record in state.records:
            if type(record.event) in EDIT_KINDS:
                self.edits[record.frame].append(record.seq)
        self.predicted = predict_prompts(state.calls.values())
        self.peaks: Counter[str | None] = Counter()
        self.caching: set[str | None] = set()
        for call in state.calls.values():
            if usage := call.usage:
                self.peaks[call.event.model] = max(
                    self.peaks[call.event.model], call.reported_tokens or 0
                )
                if usage.cache_read or usage.cache_write:
                    self.caching.add(call.event.model)

    def __iter__(self) -> Iterator[CallRow]:
        last_times: dict[str, int] = {}
        for call in self.state.calls.values():
            time, thread = call.record.time, call.frame.thread
            before = last_times.get(thread)
            last_times[thread] = time
            yield self._build_row(call, max(0, time - before) / 1e6 if time and before else None)

    def _build_row(self, call: Call, idle_s: float | None) -> CallRow:
        event, time, usage = call.event, call.record.time, call.usage
        totals = self._get_totals(call.frame)
        categories: dict[Category, int] = {}
        tools: dict[str, int] = {}
        # Titles and other side calls have prompts of their own, which no log holds.
        if event.purpose in ("turn", "summary"):
            totals.move_to(call.view)
            categories, tools = dict(totals.categories), dict(totals.tools)
            for category, tokens in count_epoch(call.epoch).items():
                categories[category] = categories.get(category, 0) + tokens
        reported = call.reported_tokens
        row = CallRow(
            call,
            call.record.seq,
            time,
            call.number,
            event.purpose,
            event.model,
            reported or self.predicted.get(call.record.seq) or sum(categories.values()),
            reported is not None,
            event.window or self.models.window(event.model, self.peaks[event.model], time),
            categories,
            tools,
            idle_s,
        )
        if usage:
            row.cost, row.cost_source, row.cost_at_least = price_call(call, self.models)
            row.prompt_cost = self._price_prompt(row, usage)
            if reported and event.purpose == "turn":
                self._explain_miss(row, usage, totals)
                totals.cached, totals.life_s = call, get_cache_life_s(usage, totals.life_s)
        return row

    def _price_prompt(self, row: CallRow, usage: UsageReported) -> float | None:
        prices = self.models.prices(row.model, row.time, usage.prompt, row.call.event.provider)
        if prices is None or row.cost is None:
            return None
        whole, prompt = prices.cost(usage), prices.token_cost(usage)
        return whole and row.cost * (prompt - usage.output * prices.output / 1e6) / whole

    def _get_totals(self, frame: Frame) -> _FrameTotals:
        if frame not in self.totals:
            source = frame
            while source not in self.totals and source.scope == "inherit" and source.parent:
                source = source.parent
            self.totals[frame] = _FrameTotals(self.totals.get(source))
        return self.totals[frame]

    def _explain_miss(self, row: CallRow, usage: UsageReported, totals: _FrameTotals) -> None:
        if totals.cached is None:
            row.miss_cause = None if usage.cache_read else "first"
            return
        earlier = totals.cached.usage
        assert earlier is not None
        if earlier.summed or usage.summed:
            return
        # Where writes are reported, plain input is the part that was never offered to the cache.
        reusable = min(earlier.prompt - (earlier.input if earlier.cache_write else 0), usage.prompt)
        missed = reusable - usage.cache_read
        if missed < max(CACHE_MIN_TOKENS, reusable * MISS_MIN_SHARE):
            return
        row.miss_cause = self._find_cause(row.call, totals.cached, totals.life_s)
        row.missed_tokens = missed
        provider = row.call.event.provider
        if prices := self.models.prices(row.model, row.time, usage.prompt, provider, usage.tier):
            fresh = prices.token_cost(usage) * 1e6 - usage.output * prices.output
            fresh -= usage.cache_read * prices.cache_read
            paid = fresh / (usage.input + usage.cache_write)
            row.miss_cost = missed * max(0.0, paid - prices.cache_read) / 1e6

    def _find_cause(self, call: Call, before: Call, life_s: int) -> MissCause:
        if call.event.model not in self.caching:
            return "uncached"
        if call.event.model != before.event.model:
            return "model"
        if before.record.time and call.record.time - before.record.time > life_s * 1e6:
            return "idle"
        if call.epoch and before.epoch and call.epoch.content != before.epoch.content:
            return "system"
        if call.view.shared_with(before.view).length == before.view.length:
            added = call.view.entries(before.view.length)
            return "request" if any(e.added.origin == "person" for e in added) else "unknown"
        edits = self.edits[call.frame.id]
        first, last = (bisect_right(edits, c.record.seq) for c in (before, call))
        kinds = {type(self.state.record(seq).event) for seq in edits[first:last]}
        return next((cause for kind, cause in EDIT_KINDS.items() if kind in kinds), "edit")
