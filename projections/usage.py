"""Token usage and cost, summed over any number of model calls."""

from collections.abc import Set
from typing import Self

from msgspec import Struct, structs

from evs.eventstore.events import FramePushed, RecordKept, UsageReported
from evs.eventstore.records import Record
from evs.projections.history import History

TOKEN_FIELDS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "peak_prompt_tokens",
)


class Usage(Struct, kw_only=True):
    """Totals over model calls. They add up: `sum(parts, Usage())`."""

    calls: int = 0
    prompt_tokens: int = 0
    input_tokens: int = 0
    """The part of the prompts that was neither read from the cache nor written to it."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    peak_prompt_tokens: int = 0
    cost: float | None = None
    """US dollars, over the calls whose cost is known. None if there are none."""
    unpriced_calls: int = 0
    partly_priced_calls: int = 0
    """Calls whose cost leaves out part of the output, a fee or the surcharge of a tier."""
    partial_output_calls: int = 0
    """Calls whose final output count was never logged."""
    unlogged_calls: int = 0
    """Compactions and subagents whose calls the log lacks. Each stands for one call or more."""
    unread_records: int = 0
    """Source records that were not understood, any of which may hold a call."""

    @property
    def cost_at_least(self) -> bool:
        """Whether `cost` leaves something out, and so is a lower bound."""
        short = self.unpriced_calls or self.partly_priced_calls
        return self.cost is not None and bool(short or self.unlogged_calls or self.unread_records)

    def add_call(
        self, reported: UsageReported | None, cost: float | None = None, at_least: bool = False
    ) -> None:
        """Count one call, with the provider's figures and its cost where they are known."""
        self.calls += 1
        self.unpriced_calls += cost is None
        self.partly_priced_calls += at_least
        self.cost = add_costs(self.cost, cost)
        if reported is not None:
            prompt = reported.prompt
            self.partial_output_calls += reported.partial
            self.prompt_tokens += prompt
            self.input_tokens += reported.input
            self.cache_read_tokens += reported.cache_read
            self.cache_write_tokens += reported.cache_write
            self.output_tokens += reported.output
            if not reported.summed:
                self.peak_prompt_tokens = max(self.peak_prompt_tokens, prompt)

    def add_omission(self, record: Record) -> None:
        """Count one of `find_omissions`."""
        if isinstance(record.event, RecordKept):
            self.unread_records += 1
        else:
            self.unlogged_calls += 1

    def add(self, other: Self) -> None:
        self.calls += other.calls
        self.unpriced_calls += other.unpriced_calls
        self.partly_priced_calls += other.partly_priced_calls
        self.partial_output_calls += other.partial_output_calls
        self.unlogged_calls += other.unlogged_calls
        self.unread_records += other.unread_records
        self.cost = add_costs(self.cost, other.cost)
        self.prompt_tokens += other.prompt_tokens
        self.input_tokens += other.input_tokens
        self.cache_read_tokens += other.cache_read_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.output_tokens += other.output_tokens
        self.peak_prompt_tokens = max(self.peak_prompt_tokens, other.peak_prompt_tokens)

    def __add__(self, other: Self) -> Self:
        total = structs.replace(self)
        total.add(other)
        return total

    def known_tokens(self) -> dict[str, int | None]:
        """Return `TOKEN_FIELDS` by name. They are None if calls were made and none has a count."""
        unknown = self.calls and not (self.prompt_tokens or self.output_tokens)
        return {name: None if unknown else getattr(self, name) for name in TOKEN_FIELDS}


def find_omissions(history: History, repeated: Set[int] = frozenset()) -> list[Record]:
    """Return the session's own events that stand for calls which its log lacks, or may lack.

    They are compactions with no summariser's call, subagents with no call, and records that were
    not understood. What comes before one of the `repeated` calls is left to the session it is from.
    """
    state, stream = history.state, history.stream
    found = [record for record in state.gap_marks if isinstance(record.event, RecordKept)]
    if stream.writer != "runtime":  # which logs each call that it makes
        compactions = [r.record for r in state.reductions if r.kind == "compaction"]
        logged = sum(call.event.purpose == "summary" for call in state.calls.values())
        found += compactions[logged:]
    called = {call.frame.thread for call in state.calls.values()}
    found += (
        frame.pushed
        for frame in state.frames.values()
        if frame.pushed and frame.closed and frame.scope == "isolated"
        if frame.thread == frame.id and frame.id not in called
        if stream.writer != "runtime" or _is_other_agent(frame.pushed)
    )
    shared = max(repeated, default=stream.base)
    return [record for record in found if record.seq > shared]


def _is_other_agent(pushed: Record) -> bool:
    return isinstance(pushed.event, FramePushed) and pushed.event.own_system


def add_costs(first: float | None, second: float | None) -> float | None:
    """Add the costs that are known. An unknown cost never becomes 0."""
    return first if second is None else second + (first or 0.0)
