"""The usual questions, answered without SQL: pressure, contents, compactions, cache and cost.

Each session is summed up once for each day that it ran, and that is cached until it grows.
"""

import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, Literal, Self, TypeVar

from msgspec import Struct, structs

from evs.eventstore.events import UsageReported
from evs.eventstore.log import Log, OnDamage
from evs.eventstore.records import Stream
from evs.projections.calls import CallRow, iter_call_rows
from evs.projections.catalog import find_repeats
from evs.projections.compaction_cost import CompactionCost, price_compactions
from evs.projections.history import History
from evs.projections.reductions import ReductionSize, list_reductions, measure_reductions
from evs.projections.repeated_steps import measure_tool_losses
from evs.projections.selection import ALL_SESSIONS, UNDATED, Selection, local_day
from evs.projections.spans import find_result_paths, iter_spans
from evs.projections.tool_steps import ToolStep, list_tool_steps
from evs.projections.usage import Usage, add_costs, find_omissions
from evs.providers.models import ModelCatalog

Period = Literal["day", "week", "month"]

PERIODS_WANTED_MAX = 31
LOADS_SHOWN = 8


class CallStats(Usage, kw_only=True):
    """Usage, with how full the window ran and how often it was compacted."""

    pressure_sum: float = 0.0
    pressure_calls: int = 0
    """The turns whose window is known."""
    peak_pressure: float = 0.0
    compactions: int = 0
    reread_tokens: int = 0
    """Estimated: what was read or run again after a reduction of any kind had removed it."""

    def add(self, other: Self) -> None:
        super().add(other)
        self.pressure_sum += other.pressure_sum
        self.pressure_calls += other.pressure_calls
        self.peak_pressure = max(self.peak_pressure, other.peak_pressure)
        self.compactions += other.compactions
        self.reread_tokens += other.reread_tokens

    @property
    def mean_pressure(self) -> float | None:
        return self.pressure_sum / self.pressure_calls if self.pressure_calls else None

    def to_json(self) -> dict[str, Any]:
        fields = structs.asdict(self) | self.known_tokens()
        del fields["prompt_tokens"], fields["pressure_sum"], fields["pressure_calls"]
        return fields | {
            "cost_at_least": self.cost_at_least,
            "mean_pressure": self.mean_pressure,
            "peak_pressure": self.peak_pressure if self.pressure_calls else None,
        }


class ResultLoad(Struct, array_like=True):
    """Tool results, and their estimated tokens once for every turn that carried them."""

    results: int = 0
    carried_tokens: int = 0

    def add(self, other: Self) -> None:
        self.results += other.results
        self.carried_tokens += other.carried_tokens


class ToolStats(Struct, array_like=True):
    """What one tool's results cost, as their estimated share of the prompts that held them."""

    calls: int = 0
    unpriced_calls: int = 0
    cost: float | None = None
    peak_tokens: int = 0
    compactions: int = 0
    """Those that removed results of the tool."""
    reread_tokens: int = 0

    def add(self, other: Self) -> None:
        self.calls += other.calls
        self.unpriced_calls += other.unpriced_calls
        self.cost = add_costs(self.cost, other.cost)
        self.peak_tokens = max(self.peak_tokens, other.peak_tokens)
        self.compactions += other.compactions
        self.reread_tokens += other.reread_tokens


class CompactionStats(CompactionCost, kw_only=True):
    """Compactions, their summed sizes and costs, and how many of those are estimates."""

    compactions: int = 0
    tokens_before: int = 0
    tokens_after: int = 0
    estimated: int = 0
    estimated_summaries: int = 0

    def add(self, other: Self) -> None:
        super().add(other)
        self.compactions += other.compactions
        self.tokens_before += other.tokens_before
        self.tokens_after += other.tokens_after
        self.estimated += other.estimated
        self.estimated_summaries += other.estimated_summaries


S = TypeVar("S", CallStats, ResultLoad, ToolStats, CompactionStats)


class Breakdown(Struct):
    total: CallStats
    models: dict[str, CallStats] = {}
    categories: dict[str, int] = {}
    tools: dict[str, ResultLoad] = {}
    files: dict[str, ResultLoad] = {}
    compactions: dict[str, CompactionStats] = {}
    """By trigger."""
    misses: dict[str, Usage] = {}
    """By cause. Its tokens are those that missed, and its cost is that beyond a hit."""
    tool_costs: dict[str, ToolStats] = {}

    def add(self, other: "Breakdown") -> None:
        self.total.add(other.total)
        _count(self.categories, other.categories)
        for name in ("models", "tools", "files", "compactions", "misses", "tool_costs"):
            for key, value in getattr(other, name).items():
                _add(getattr(self, name), key, value)


class Stats(Struct):
    sessions: int
    period: Period
    periods: dict[date, CallStats]
    """By the first day of each, in order. `UNDATED` comes last."""
    days: tuple[date, date] | None
    breakdown: Breakdown

    def to_json(self, top: int) -> dict[str, Any]:
        parts = self.breakdown
        return {
            "sessions": self.sessions,
            **parts.total.to_json(),
            "period": self.period,
            "periods": [
                {"start": None if day == UNDATED else day, **usage.to_json()}
                for day, usage in self.periods.items()
            ],
            "models": [{"model": name, **usage.to_json()} for name, usage in parts.models.items()],
            "categories": parts.categories,
            "tools": [{"tool": k, **structs.asdict(v)} for k, v in rank_loads(parts.tools, top)],
            "files": [{"path": k, **structs.asdict(v)} for k, v in rank_loads(parts.files, top)],
            "triggers": [{"trigger": k, **structs.asdict(v)} for k, v in parts.compactions.items()],
            "cache_misses": [
                {
                    "cause": cause,
                    "calls": miss.calls,
                    "tokens": miss.input_tokens,
                    "cost": miss.cost,
                }
                for cause, miss in parts.misses.items()
            ],
        }


def compute_stats(
    log: Log,
    models: ModelCatalog,
    selection: Selection = ALL_SESSIONS,
    period: Period | None = None,
    on_damage: OnDamage | None = None,
) -> Stats:
    """The selected sessions on the selected days. Without a `period`, one that fits a screen."""
    loaded = load_breakdowns(log, models, selection.streams(log, on_damage), on_damage)
    return sum_stats((days for _, days in loaded), selection, period)


def sum_stats(
    selected: Iterable[Mapping[date, Breakdown]], selection: Selection, period: Period | None
) -> Stats:
    """Add up sessions, each given as its figures for each day, over the selected days."""
    whole, sessions = Breakdown(CallStats()), 0
    by_day: dict[date, CallStats] = {}
    for days in selected:
        chosen = {day: part for day, part in days.items() if selection.overlaps(day, day)}
        sessions += bool(chosen) or not days
        for day, part in chosen.items():
            whole.add(part)
            if part.total.calls or part.total.compactions:
                _add(by_day, day, part.total)
    dated = by_day.keys() - {UNDATED}
    period = period or _choose_period(dated)
    periods: dict[date, CallStats] = {}
    for day in sorted(by_day, key=lambda day: (day == UNDATED, day)):
        _add(periods, _start_of(period, day), by_day[day])
    return Stats(sessions, period, periods, (min(dated), max(dated)) if dated else None, whole)


def usage_by_session(
    log: Log, models: ModelCatalog, on_damage: OnDamage | None = None
) -> dict[str, CallStats]:
    usages: dict[str, CallStats] = {}
    for stream, days in load_breakdowns(log, models, log.sessions(), on_damage):
        for part in days.values():
            _add(usages, stream.session, part.total)
    return usages


def sum_compactions(parts: Breakdown) -> CompactionStats:
    total = CompactionStats()
    for each in parts.compactions.values():
        total.add(each)
    return total


def rank_loads(loads: Mapping[str, ResultLoad], count: int) -> list[tuple[str, ResultLoad]]:
    return sorted(loads.items(), key=lambda pair: (-pair[1].carried_tokens, pair[0]))[:count]


def _choose_period(days: Set[date]) -> Period:
    if len(days) <= PERIODS_WANTED_MAX:
        return "day"
    weeks = {_start_of("week", day) for day in days}
    return "week" if len(weeks) <= PERIODS_WANTED_MAX else "month"


def _start_of(period: Period, day: date) -> date:
    if period == "week":
        return day - timedelta(days=day.weekday())
    return day.replace(day=1) if period == "month" else day


def load_breakdowns(
    log: Log, models: ModelCatalog, streams: list[Stream], on_damage: OnDamage | None
) -> Iterator[tuple[Stream, dict[date, Breakdown]]]:
    """Yield each session with its figures for each local day."""
    repeated = find_repeats(log)

    def compute(stream: Stream, head: int) -> dict[date, Breakdown]:
        return _DailyBreakdowns(
            History(log, stream, head), repeated.get(stream.id, set()), models
        ).days

    named: dict[str, list[Stream]] = defaultdict(list)
    for stream in streams:
        inputs = (models.version, time.tzname, time.timezone, sorted(repeated.get(stream.id, ())))
        named[f"stats.8.{zlib.crc32(repr(inputs).encode()):08x}"].append(stream)
    for name, some in named.items():
        yield from log.derive(name, dict[date, Breakdown], some, compute, on_damage)


class _DailyBreakdowns:
    """One session's figures for each local day."""

    def __init__(self, history: History, repeated: Set[int], models: ModelCatalog) -> None:
        self._history, self._repeated = history, repeated
        state, base = history.state, history.stream.base
        self._started = min((r.time for r in state.records[base:] if r.time), default=0)
        self.days: dict[date, Breakdown] = {}
        rows, steps = list(iter_call_rows(state, models)), list_tool_steps(history)
        for row in rows:
            if row.seq > base and row.seq not in repeated:
                self._add_call(row)
        for record in find_omissions(history, repeated):
            self._get_day(record.time).total.add_omission(record)
        if state.reductions:
            self._add_reductions(models, rows, steps)
        self._add_results(steps)

    def _get_day(self, moment: int) -> Breakdown:
        day = _day_of_minute((moment or self._started) // 60_000_000, time.timezone)
        if day not in self.days:
            self.days[day] = Breakdown(CallStats())
        return self.days[day]

    def _add_call(self, row: CallRow) -> None:
        day, usage = self._get_day(row.time), _measure_call(row)
        day.total.add(usage)
        _add(day.models, row.model or "unknown", usage)
        if row.number:
            _count(day.categories, {**row.categories, "unaccounted": row.unaccounted_tokens or 0})
        whole, unpriced = max(row.prompt_tokens, row.estimated_tokens), int(row.prompt_cost is None)
        for tool, tokens in row.tools.items():
            if tokens:
                cost = None if row.prompt_cost is None else row.prompt_cost * tokens / whole
                held = tokens * row.prompt_tokens // whole  # no part is larger than the prompt
                _add(day.tool_costs, tool, ToolStats(1, unpriced, cost, held))
        if row.miss_cause and row.missed_tokens:
            missed = UsageReported(row.seq, input=row.missed_tokens)
            day.misses.setdefault(row.miss_cause, Usage()).add_call(missed, row.miss_cost)

    def _add_reductions(
        self, models: ModelCatalog, rows: list[CallRow], steps: list[ToolStep]
    ) -> None:
        history = self._history
        sizes, losses = measure_reductions(history.state), measure_tool_losses(history, steps)
        reread = {seq: lost.reread_tokens for seq, lost in losses.items()}
        costs = price_compactions(history, models, rows, reread)
        for reduction in list_reductions(history.state):
            seq = reduction.record.seq
            if seq <= history.stream.base or seq in self._repeated:
                continue
            if reread[seq]:
                day = self._get_day(reduction.record.time)
                day.total.reread_tokens += reread[seq]
                for tool, tokens in losses[seq].reread.items():
                    _add(day.tool_costs, tool, ToolStats(reread_tokens=tokens))
            if reduction.kind == "compaction":
                day = self._get_day(reduction.record.time)
                day.total.compactions += 1
                _add(
                    day.compactions, reduction.trigger, _measure_compaction(sizes[seq], costs[seq])
                )
                for tool in losses[seq].removed:
                    _add(day.tool_costs, tool, ToolStats(compactions=1))

    def _add_results(self, steps: list[ToolStep]) -> None:
        history = self._history
        carried: dict[int, int] = defaultdict(int)
        for span in iter_spans(history, self._repeated):
            if span.calls and span.entry.category == "tool_results":
                carried[span.entry.seq] += span.entry.tokens * span.calls
        paths = find_result_paths(history, steps)
        for seq, tokens in carried.items():
            day, load = self._get_day(history.state.record(seq).time), ResultLoad(1, tokens)
            _add(day.tools, history.state.entry(seq).added.tool or "unknown", load)
            if seq in paths:
                _add(day.files, paths[seq], load)


@lru_cache(maxsize=1024)
def _day_of_minute(minute: int, _zone: int) -> date:
    return local_day(minute * 60_000_000)


def _measure_call(row: CallRow) -> CallStats:
    usage = CallStats()
    usage.add_call(row.call.usage, row.cost, row.cost_at_least)
    if row.number and (pressure := row.pressure) is not None:
        usage.pressure_sum = usage.peak_pressure = pressure
        usage.pressure_calls = 1
    return usage


def _measure_compaction(size: ReductionSize, cost: CompactionCost) -> CompactionStats:
    return CompactionStats(
        **structs.asdict(cost),
        compactions=1,
        tokens_before=size.before,
        tokens_after=size.after,
        estimated=int(not size.reported),
        estimated_summaries=int(cost.summary_estimated),
    )


def _add(sums: dict[Any, S], key: object, value: S) -> None:
    if key in sums:
        sums[key].add(value)
    else:
        sums[key] = structs.replace(value)


def _count(counts: dict[str, int], more: Mapping[Any, int]) -> None:
    for key, number in more.items():
        if number:
            counts[key] = counts.get(key, 0) + number
