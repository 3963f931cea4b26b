"""One row for each model call: what filled it, how full it was, and what it cost."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from evs.eventstore import events as ev
from evs.eventstore.events import Purpose, UsageReported
from evs.projections.state import Call, Frame, State
from evs.projections.view import EMPTY, Category, View
from evs.providers.models import ModelCatalog, load_model_catalog

MissCause = Literal[
    "first", "uncached", "model", "idle", "system", "compaction", "rewind", "mask", "truncation",
    "edit", "request", "unknown",
]  # fmt: skip

CACHE_LIFE_S = 300
LONG_CACHE_LIFE_S = 3600
# Providers cache nothing shorter, and cache in blocks, so a smaller shortfall is no miss.
CACHE_MIN_TOKENS = 1024
MISS_MIN_SHARE = 0.05

# The events that change a context other than at its end, the most sweeping first.
EDITS: dict[type[ev.Event], MissCause] = {
    ev.ContextCompacted: "compaction",
    ev.Rewound: "rewind",
    ev.MessagesMasked: "mask",
    ev.OutputTruncated: "truncation",
    ev.ContextRewritten: "edit",
}


class CallRow(Struct, gc=False):
    call: Call
    seq: int
    time: int
    number: int | None
    purpose: Purpose
    model: str | None
    prompt_tokens: int
    """As the provider reported it, or else the estimate."""
    reported: bool
    window: int | None
    categories: dict[Category, int]
    """Estimated tokens of the logged part of the prompt."""
    tools: dict[str, int]
    """The part of `tool_results` that each tool gave."""
    idle_s: float | None
    """Since the call before it on its thread."""
    cost: float | None = None
    cost_source: str | None = None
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
        if self.call.event.exact:
            return 0
        return max(0, self.prompt_tokens - self.estimated_tokens) if self.reported else None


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


def list_call_rows(state: State, models: ModelCatalog | None = None) -> list[CallRow]:
    """Every call in order, those of subagents and summarisers too, in time linear in the events."""
    return list(iter_call_rows(state, models or load_model_catalog()))


def iter_call_rows(state: State, models: ModelCatalog) -> Iterator[CallRow]:
    """`list_call_rows` one at a time, for a session too long to keep them all."""
    return iter(_CallRows(state, models))


def cache_life_s(usage: UsageReported, before: int = CACHE_LIFE_S) -> int:
    """How long a call's cache entry lasts. One that wrote nothing renews what was there."""
    if not usage.cache_write:
        return before
    return LONG_CACHE_LIFE_S if usage.cache_write_1h else CACHE_LIFE_S


class _CallRows:
    def __init__(self, state: State, models: ModelCatalog) -> None:
        self.state, self.models = state, models
        self.tallies: dict[Frame, _FrameTotals] = {}
        self.edits: dict[str, list[int]] = defaultdict(list)
        for record in state.records:
            if type(record.event) in EDITS:
                self.edits[record.frame].append(record.seq)
        self.peaks: Counter[str | None] = Counter()
        self.caching: set[str | None] = set()
        for call in state.calls.values():
            if usage := call.usage:
                self.peaks[call.event.model] = max(self.peaks[call.event.model], usage.prompt)
                if usage.cache_read or usage.cache_write:
                    self.caching.add(call.event.model)

    def __iter__(self) -> Iterator[CallRow]:
        last_times: dict[str, int] = {}
        for call in self.state.calls.values():
            time, thread = call.record.time, call.frame.thread
            before = last_times.get(thread)
            last_times[thread] = time
            yield self._row(call, max(0, time - before) / 1e6 if time and before else None)

    def _row(self, call: Call, idle_s: float | None) -> CallRow:
        event, time, usage = call.event, call.record.time, call.usage
        tally = self._tally(call.frame)
        categories: dict[Category, int] = {}
        tools: dict[str, int] = {}
        # Titles and other side calls have prompts of their own, which no log holds.
        if event.purpose in ("turn", "summary"):
            tally.move_to(call.view)
            categories, tools = dict(tally.categories), dict(tally.tools)
            if call.epoch and isinstance(sizes := call.epoch.event, ev.EpochStarted):
                categories["system"] = categories.get("system", 0) + sizes.system_tokens
                categories["tools"] = sizes.tool_tokens
        reported = call.reported_tokens
        row = CallRow(
            call,
            call.record.seq,
            time,
            call.number,
            event.purpose,
            event.model,
            reported or sum(categories.values()),
            reported is not None,
            event.window or self.models.window(event.model, self.peaks[event.model], time),
            categories,
            tools,
            idle_s,
        )
        if usage:
            row.cost, row.cost_source = self.models.cost(event.model, usage, time)
            if reported and event.purpose == "turn":
                self._explain_miss(row, usage, tally)
                tally.cached, tally.life_s = call, cache_life_s(usage, tally.life_s)
        return row

    def _tally(self, frame: Frame) -> _FrameTotals:
        if frame not in self.tallies:
            source = frame
            while source not in self.tallies and source.scope == "inherit" and source.parent:
                source = source.parent
            self.tallies[frame] = _FrameTotals(self.tallies.get(source))
        return self.tallies[frame]

    def _explain_miss(self, row: CallRow, usage: UsageReported, tally: _FrameTotals) -> None:
        if tally.cached is None:
            row.miss_cause = None if usage.cache_read else "first"
            return
        earlier = tally.cached.usage
        assert earlier is not None
        # Where writes are reported, plain input is the part that was never offered to the cache.
        reusable = min(earlier.prompt - (earlier.input if earlier.cache_write else 0), usage.prompt)
        missed = reusable - usage.cache_read
        if missed < max(CACHE_MIN_TOKENS, reusable * MISS_MIN_SHARE):
            return
        row.miss_cause = self._cause(row.call, tally.cached, tally.life_s)
        row.missed_tokens = missed
        if prices := self.models.prices(row.model, row.time, usage.prompt):
            fresh = prices.cost(usage) * 1e6 - usage.output * prices.output
            fresh -= usage.cache_read * prices.cache_read
            paid = fresh / (usage.input + usage.cache_write)
            row.miss_cost = missed * max(0.0, paid - prices.cache_read) / 1e6

    def _cause(self, call: Call, before: Call, life_s: int) -> MissCause:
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
        return next((cause for kind, cause in EDITS.items() if kind in kinds), "edit")


def prompts_around(state: State) -> dict[int, tuple[int | None, int | None]]:
    """By the `seq` of a compaction, its frame's reported prompt just before it and just after."""
    compactions = {r.record.seq: r.frame for r in state.reductions if r.kind == "compaction"}
    around: dict[int, tuple[int | None, int | None]] = {}
    last: dict[Frame, int | None] = {}
    waiting: dict[Frame, int] = {}
    for seq in sorted([*compactions, *state.calls]):
        if frame := compactions.get(seq):
            around[seq] = last.pop(frame, None), None
            waiting[frame] = seq
        elif (call := state.calls[seq]).number and call.reported_tokens:
            last[call.frame] = call.reported_tokens
            if compacted := waiting.pop(call.frame, None):
                around[compacted] = around[compacted][0], call.reported_tokens
    return around
