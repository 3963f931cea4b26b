"""The windows and prices that ship in `genai-prices`, which needs no network.

That package takes most of a second to load, so each answer is kept in the user's cache folder.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct
from platformdirs import user_cache_path

from evs._files import write_atomically
from evs.eventstore import codec
from evs.eventstore.events import UsageReported

DAY_S = 86_400
_CACHE_FORMAT = 1
_PRICE_NAMES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")


class Prices(Struct, frozen=True):
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    @classmethod
    def filled(
        cls,
        input: float,
        output: float,
        read: float | None,
        write: float | None,
        write_1h: float | None,
    ) -> Self:
        """Prices where a cache that has none of its own charges as plain input does."""
        write = input if write is None else write
        read = input if read is None else read
        return cls(input, output, read, write, write if write_1h is None else write_1h)

    def cost(self, usage: UsageReported) -> float:
        return (
            usage.input * self.input
            + usage.cache_read * self.cache_read
            + (usage.cache_write - usage.cache_write_1h) * self.cache_write
            + usage.cache_write_1h * self.cache_write_1h
            + usage.output * self.output
        ) / 1e6


class PriceTier(Struct, frozen=True):
    prices: Prices
    since: int = 0
    above: int = 0
    """It is for prompts larger than this, and then for all their tokens."""
    hours: tuple[int, int] | None = None
    """The part of each day that it is for, in seconds of UTC. It may span midnight."""

    def applies(self, time: int, prompt_tokens: int) -> bool:
        if time < self.since or (self.above and prompt_tokens <= self.above):
            return False
        if self.hours is None:
            return True
        start, end = self.hours
        return (time // 1_000_000 - start) % DAY_S < (end - start) % DAY_S


class ModelListing(Struct, frozen=True):
    """One model's figures. Of those that apply, the last wins."""

    windows: tuple[tuple[int, int], ...] = ()
    """Since when, and how many tokens."""
    tariffs: tuple[PriceTier, ...] = ()

    def window(self, time: int) -> int | None:
        """The window at that time; the latest if the time is unknown."""
        for since, tokens in reversed(self.windows):
            if since <= time or not time:
                return tokens
        return None

    def prices(self, time: int, prompt_tokens: int) -> Prices | None:
        """The prices at that time; the undated ones if the time is unknown."""
        for tariff in reversed(self.tariffs):
            if tariff.applies(time, prompt_tokens):
                return tariff.prices
        return None


def to_microseconds(day: date | None) -> int:
    """The start of a day in UTC, in microseconds. No day is 0."""
    return (day - date(1970, 1, 1)).days * DAY_S * 1_000_000 if day else 0


@cache
def get_version() -> str:
    """Return a name for the installed list, without loading it."""
    spec = find_spec("genai_prices")
    assert spec is not None and spec.origin is not None, "genai-prices is a dependency"
    return f"{_CACHE_FORMAT}.{Path(spec.origin).with_name('data.py').stat().st_size}"


@cache
def find_listing(model: str) -> ModelListing:
    """What is listed for a model; an empty listing if nothing is."""
    path = user_cache_path("evs", appauthor=False) / f"models-{get_version()}.json"
    known: dict[str, ModelListing] = {}
    with suppress(OSError, ValueError):
        known = codec.decode(path.read_bytes(), dict[str, ModelListing])
    if model not in known:
        known[model] = _look_up(model)
        with suppress(OSError, UnicodeError):  # without the cache, the next start is only slower
            write_atomically(path, msgspec.json.encode(known))
    return known[model]


def _look_up(model: str) -> ModelListing:
    from genai_prices.data_snapshot import get_snapshot

    for provider, name in _spellings(model):
        with suppress(LookupError):
            seller, found = get_snapshot().find_provider_model(name, None, provider, None)
            tariffs = tuple(_price_tiers(found.prices))
            return ModelListing(_windows(seller.id, found.context_window, tariffs), tariffs)
    return ModelListing()


def _spellings(model: str) -> Iterator[tuple[str | None, str]]:
    """The name as logged, then as gateways write it: `openai/gpt-4o`, `us.anthropic.claude-…`."""
    yield None, model
    if "/" in model:
        provider, name = model.split("/", 1)
        yield provider, name
        yield None, name.rsplit("/", 1)[-1]
    if re.search(r"(^|[./])anthropic\.", model):
        yield "aws", model.rsplit("/", 1)[-1]


def _windows(
    provider: str, window: int | None, tariffs: tuple[PriceTier, ...]
) -> tuple[tuple[int, int], ...]:
    """The listed window, but for the time in which Anthropic's long one had to be asked for.

    That is the time in which it cost extra.
    """
    if window is None:
        return ()
    standard = next((tariff.above for tariff in tariffs if tariff.above and not tariff.since), 0)
    if provider == "anthropic" and standard and not tariffs[-1].above:
        return (0, standard), (tariffs[-1].since, window)
    return ((0, window),)


def _price_tiers(listed: Any) -> Iterator[PriceTier]:
    periods = [(p.constraint, p.prices) for p in listed] if type(listed) is list else []
    for constraint, prices in periods or [(None, listed)]:
        since, hours = to_microseconds(getattr(constraint, "start_date", None)), None
        if constraint is not None and hasattr(constraint, "start_time"):
            hours = _seconds(constraint.start_time), _seconds(constraint.end_time)
        values = [getattr(prices, f"{name}_mtok", None) for name in _PRICE_NAMES]
        steps = {tier.start for value in values for tier in getattr(value, "tiers", ())}
        for above in sorted({0, *steps}):
            input, output, read, write, write_1h = (_price(value, above) for value in values)
            if input is not None:
                filled = Prices.filled(input, output or 0.0, read, write, write_1h)
                yield PriceTier(filled, since, above, hours)


def _price(value: Any, above: int) -> float | None:
    if hasattr(value, "tiers"):
        value = [value.base, *(tier.price for tier in value.tiers if tier.start <= above)][-1]
    return None if value is None else float(value)


def _seconds(moment: Any) -> int:
    offset = moment.utcoffset()
    return int(moment.hour * 3600 + moment.minute * 60 - (offset.total_seconds() if offset else 0))
