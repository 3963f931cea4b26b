"""Token usage and cost, summed over any number of model calls."""

from typing import Self

from msgspec import Struct, structs

from evs.eventstore.events import UsageReported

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

    def add_call(self, reported: UsageReported | None, cost: float | None = None) -> None:
        """Count one call, with the provider's figures and its cost where they are known."""
        self.calls += 1
        self.unpriced_calls += cost is None
        self.cost = add_costs(self.cost, cost)
        if reported is not None:
            prompt = reported.prompt
            self.prompt_tokens += prompt
            self.input_tokens += reported.input
            self.cache_read_tokens += reported.cache_read
            self.cache_write_tokens += reported.cache_write
            self.output_tokens += reported.output
            self.peak_prompt_tokens = max(self.peak_prompt_tokens, prompt)

    def add(self, other: Self) -> None:
        self.calls += other.calls
        self.unpriced_calls += other.unpriced_calls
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


def add_costs(first: float | None, second: float | None) -> float | None:
    """Add the costs that are known. An unknown cost never becomes 0."""
    return first if second is None else second + (first or 0.0)
