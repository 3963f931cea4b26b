"""What a compaction cost: its summary, the cache written again, and what was read again."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Self

from msgspec import Struct

from evs.eventstore.events import ROOT, ContextCompacted, UsageReported
from evs.projections.calls import CallRow
from evs.projections.history import History
from evs.projections.reductions import list_reductions, measure_reductions
from evs.projections.state import Call, Reduction
from evs.projections.usage import add_costs
from evs.providers.models import ModelCatalog
from evs.providers.price_list import Prices
from evs.providers.prompt_cache import CACHE_LIFE_S, get_cache_life_s

CACHED_SUMMARY_AGENTS = ("claude-code", "codex")
"""They ask for a summary at the end of the conversation. Others send it in a prompt of its own."""
SUMMARY_MAX_S = 300
"""A compaction is logged once its summary is written, up to this long after the request."""


class CompactionCost(Struct, kw_only=True):
    """The cost of one compaction or of several, in US dollars. A part is None if it is unknown."""

    summary_cost: float | None = None
    """The summariser's calls."""
    summary_estimated: bool = False
    """The log lacks them, so no total of calls includes this cost."""
    rewritten_tokens: int = 0
    """Reported: the part of the next prompt that missed the cache because of it."""
    rewrite_cost: float | None = None
    """What those tokens cost beyond the price of a hit."""
    reread_tokens: int = 0
    """Estimated: files read again and commands run again, whose output it had removed."""
    reread_cost: float | None = None
    """Estimated: what it cost to send those tokens once."""
    cost_at_least: bool = False
    """A part is unknown, or leaves out the summary's output."""

    @property
    def total(self) -> float | None:
        known = add_costs(add_costs(self.summary_cost, self.rewrite_cost), self.reread_cost)
        return None if self.cost_at_least and not known else known

    @property
    def is_estimated(self) -> bool:
        return self.summary_estimated or bool(self.reread_cost)

    def add(self, other: Self) -> None:
        self.summary_cost = add_costs(self.summary_cost, other.summary_cost)
        self.summary_estimated |= other.summary_estimated
        self.rewritten_tokens += other.rewritten_tokens
        self.rewrite_cost = add_costs(self.rewrite_cost, other.rewrite_cost)
        self.reread_tokens += other.reread_tokens
        self.reread_cost = add_costs(self.reread_cost, other.reread_cost)
        self.cost_at_least |= other.cost_at_least


def price_compactions(
    history: History, models: ModelCatalog, rows: Iterable[CallRow], reread: Mapping[int, int]
) -> dict[int, CompactionCost]:
    """Return the cost of each compaction, by its `seq`.

    Args:
        history: The session.
        models: The prices.
        rows: All of its calls. They are read only if it was compacted.
        reread: The tokens read again after each reduction, by its `seq`.
    """
    compactions = [r for r in list_reductions(history.state) if r.kind == "compaction"]
    if not compactions:
        return {}
    pricer = _Pricer(history, models, rows, compactions)
    return {c.record.seq: pricer.price(c, reread.get(c.record.seq, 0)) for c in compactions}


class _Pricer:
    def __init__(
        self,
        history: History,
        models: ModelCatalog,
        rows: Iterable[CallRow],
        compactions: list[Reduction],
    ) -> None:
        self._history, self._state, self._models = history, history.state, models
        self._rows = {row.seq: row for row in rows}
        self._sizes = measure_reductions(self._state)
        self._between: dict[tuple[str, int], list[int]] = defaultdict(list)
        """The compactions between two turns, by thread and by the number of turns before them."""
        for each in compactions:
            self._between[self._locate(each.frame.thread, each.record.seq)].append(each.record.seq)
        self._summarisers: dict[int, list[CallRow]] = defaultdict(list)
        self._lives: dict[int, int] = {}
        lives: dict[str, int] = {}
        for row in self._rows.values():
            thread = row.call.frame.thread
            if row.purpose == "summary":
                place = self._locate(thread if thread in self._state.turns else ROOT, row.seq)
                if near := self._between.get(place):
                    index = min(bisect_right(near, row.seq), len(near) - 1)
                    self._summarisers[near[index]].append(row)
            elif row.number and row.call.usage:
                life = get_cache_life_s(row.call.usage, lives.get(thread, CACHE_LIFE_S))
                self._lives[row.seq] = lives[thread] = life

    def _locate(self, thread: str, seq: int) -> tuple[str, int]:
        turns = self._state.turns.get(thread, [])
        return thread, bisect_right(turns, seq, key=lambda call: call.record.seq)

    def price(self, compaction: Reduction, reread_tokens: int) -> CompactionCost:
        cost = CompactionCost(reread_tokens=reread_tokens)
        self._price_summary(compaction, cost)
        self._price_rewrite(compaction, cost)
        if not reread_tokens:
            cost.reread_cost = 0.0
        elif (call := self._find_reported(compaction, after=True)) and call.usage:
            prices = self._find_prices(call, call.usage.prompt)
            if prices is not None:
                cost.reread_cost = reread_tokens * prices.fresh_input(call.usage) / 1e6
        cost.cost_at_least |= None in (cost.summary_cost, cost.rewrite_cost, cost.reread_cost)
        return cost

    def _price_summary(self, compaction: Reduction, cost: CompactionCost) -> None:
        event = compaction.record.event
        assert isinstance(event, ContextCompacted)
        if logged := self._summarisers.get(compaction.record.seq):
            for row in logged:
                cost.summary_cost = add_costs(cost.summary_cost, row.cost)
                cost.cost_at_least |= row.cost is None or row.cost_at_least
        elif self._history.stream.writer == "runtime" or not (event.summary or event.opaque):
            cost.summary_cost = 0.0  # no model wrote a summary
        elif call := self._find_reported(compaction, after=False):
            shown = event.summary and not event.opaque
            output = self._state.entry(event.summary).tokens if event.summary and shown else 0
            usage = self._estimate_summary_usage(compaction, call, output)
            if prices := self._find_prices(call, usage.prompt):
                cost.summary_cost, cost.summary_estimated = prices.token_cost(usage), True
                cost.cost_at_least = not shown

    def _estimate_summary_usage(
        self, compaction: Reduction, last: Call, output: int
    ) -> UsageReported:
        assert last.usage is not None
        prompt, cached = self._sizes[compaction.record.seq].before, 0
        if self._history.agent in CACHED_SUMMARY_AGENTS:
            idle_s = (compaction.record.time - last.record.time) / 1e6
            is_warm = idle_s <= self._lives[last.record.seq] + SUMMARY_MAX_S
            if is_warm and (last.usage.cache_read or last.usage.cache_write):
                cached = min(prompt, last.usage.prompt)
        elif compaction.before.tokens:
            left, _ = compaction.after.since(compaction.before)
            prompt = prompt * sum(entry.tokens for entry in left) // compaction.before.tokens
        return UsageReported(0, input=prompt - cached, cache_read=cached, output=output)

    def _price_rewrite(self, compaction: Reduction, cost: CompactionCost) -> None:
        seq, cost.rewrite_cost = compaction.record.seq, 0.0
        thread, first = self._locate(compaction.frame.thread, seq)
        turns = self._state.turns.get(thread, [])
        for index in range(first, len(turns)):  # an aborted call has no usage
            if self._between.get((thread, index), [seq])[-1] != seq:
                return  # a later compaction replaced what it left
            row = self._rows[turns[index].record.seq]
            cost.rewrite_cost = 0.0 if row.reported else None
            # After a pause or a change of model, the cache would have missed without it too.
            if row.miss_cause in ("compaction", "system"):
                cost.rewritten_tokens, cost.rewrite_cost = row.missed_tokens, row.miss_cost
            if row.reported:
                return

    def _find_reported(self, compaction: Reduction, *, after: bool) -> Call | None:
        """The nearest turn with a reported prompt: on the side asked for, or else on the other."""
        thread, index = self._locate(compaction.frame.thread, compaction.record.seq)
        turns = self._state.turns.get(thread, [])
        sides = range(index - 1, -1, -1), range(index, len(turns))
        near = (turns[at] for side in sides[:: -1 if after else 1] for at in side)
        return next((call for call in near if call.reported_tokens), None)

    def _find_prices(self, call: Call, prompt_tokens: int) -> Prices | None:
        event, tier = call.event, call.usage.tier if call.usage else None
        return self._models.prices(
            event.model, call.record.time, prompt_tokens, event.provider, tier
        )
