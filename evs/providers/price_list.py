"""The windows and prices that ship in `genai-prices`, which needs no network.

That package takes most of a second to load, so each answer is kept in the user's cache folder.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct, structs
from platformdirs import user_cache_path

from evs._files import write_atomically
from evs.eventstore import codec
from evs.eventstore.events import UsageReported

DAY_S = 86_400
_CACHE_FORMAT = 2
_PRICE_NAMES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
# The list drops a tier when it is withdrawn, but logs of that time remain. By model: the multiple.
_WITHDRAWN_TIERS = {("claude-opus-4-6", "fast"): 6.0, ("claude-opus-4-7", "fast"): 6.0}
# The list has no window for Gemini's Pro models.
_GEMINI_PRO = re.compile(r"gemini-\d+(\.\d+)?-pro(-preview)?")
_GEMINI_WINDOW_TOKENS = 1_048_576
# OpenAI keeps 128,000 tokens of this window for output, and refuses a prompt that needs them.
_OPENAI_INPUT_LIMITS = {400_000: 272_000}


class Prices(Struct, frozen=True):
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    search: float | None = None
    """For a thousand web searches."""

    @classmethod
    def filled(
        cls,
        input: float,
        output: float,
        read: float | None,
        write: float | None,
        write_1h: float | None,
        search: float | None = None,
    ) -> Self:
        """Prices where a cache that has none of its own charges as plain input does."""
        write = input if write is None else write
        read = input if read is None else read
        return cls(input, output, read, write, write if write_1h is None else write_1h, search)

    def scale(self, factor: float) -> Self:
        """Return these prices with those of tokens multiplied."""
        return structs.replace(self, **{n: getattr(self, n) * factor for n in _PRICE_NAMES})

    def cost(self, usage: UsageReported) -> float:
        """Return a call's cost in US dollars: its tokens and its searches."""
        return self.token_cost(usage) + usage.searches * (self.search or 0.0) / 1e3

    def fresh_input(self, usage: UsageReported) -> float:
        """Return the price of a new prompt token, in a call that uses the cache as this one did."""
        if not usage.cache_write:
            return self.input
        return self.cache_write_1h if usage.cache_write_1h else self.cache_write

    def token_cost(self, usage: UsageReported) -> float:
        return (
            usage.input * self.input
            + usage.cache_read * self.cache_read
            + (usage.cache_write - usage.cache_write_1h) * self.cache_write
            + usage.cache_write_1h * self.cache_write_1h
            + usage.output * self.output
        ) / 1e6


class Tariff(Struct, frozen=True):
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
    tariffs: tuple[Tariff, ...] = ()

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
def find_listing(model: str, provider: str | None = None, tier: str | None = None) -> ModelListing:
    """Return what is listed for a model in a tier; an empty listing if nothing is.

    The prices are those of `provider` if the list has the model there, and else its maker's.
    """
    key = f"{provider or ''} {tier or ''} {model}"
    path = user_cache_path("evs", appauthor=False) / f"models-{get_version()}.json"
    known: dict[str, ModelListing] = {}
    with suppress(OSError, ValueError):
        known = codec.decode(path.read_bytes(), dict[str, ModelListing])
    if key not in known:
        known[key] = _look_up(model, provider, tier)
        with suppress(OSError, UnicodeError):  # without the cache, the next start is only slower
            write_atomically(path, msgspec.json.encode(known))
    return known[key]


def _look_up(model: str, served_by: str | None, tier: str | None) -> ModelListing:
    from genai_prices.data_snapshot import get_snapshot

    for provider, name in _spellings(model, served_by):
        with suppress(LookupError):
            seller, found = get_snapshot().find_provider_model(name, None, provider, None)
            tariffs = tuple(_iter_tariffs(found.prices))
            windows = _windows(seller.id, _find_input_limit(found), tariffs)
            return ModelListing(
                windows, _list_tier_tariffs(found, tier, tariffs) if tier else tariffs
            )
    return ModelListing()


def _spellings(model: str, served_by: str | None) -> Iterator[tuple[str | None, str]]:
    """The name as logged, then as gateways write it: `openai/gpt-4o`, `us.anthropic.claude-…`."""
    if served_by:
        yield served_by, model
        yield served_by, model.split("/", 1)[-1]
    yield None, model
    if "/" in model:
        provider, name = model.split("/", 1)
        yield provider, name
        yield None, name.rsplit("/", 1)[-1]
    if re.search(r"(^|[./])anthropic\.", model):
        yield "aws", model.rsplit("/", 1)[-1]


def _find_input_limit(listed: Any) -> int | None:
    window: int | None = listed.context_window
    if window is None:
        return _GEMINI_WINDOW_TOKENS if _GEMINI_PRO.fullmatch(listed.id) else None
    return _OPENAI_INPUT_LIMITS.get(window, window) if "gpt-" in listed.id else window


def _list_tier_tariffs(listed: Any, tier: str, standard: tuple[Tariff, ...]) -> tuple[Tariff, ...]:
    """Return a model's prices in a tier, or none if the list does not know them.

    The list dates a tier from the day on which its prices were checked. Before that day the tier is
    taken to have been the same multiple of the standard prices.
    """
    context = dict.fromkeys(("speed", "service_tier", "processing"), tier)
    variants = [v for v in listed.price_variants or () if v.when.items() <= context.items()]
    if not variants:
        factor = _WITHDRAWN_TIERS.get((listed.id, tier))
        return _scale(standard, factor) if factor else ()
    starts = {to_microseconds(getattr(v.constraint, "start_date", None)) for v in variants}
    first = min(starts)
    dated = [
        structs.replace(tariff, since=start)
        for start in sorted(starts | {t.since for t in standard if t.since > first})
        for tariff in _iter_tariffs(
            listed.get_prices(datetime.fromtimestamp(start / 1e6, UTC), context)
        )
    ]
    base = ModelListing((), standard).prices(first, 0)
    if not (dated and base and base.input):
        return tuple(dated)
    earlier = tuple(tariff for tariff in standard if tariff.since < first)
    return (*_scale(earlier, dated[0].prices.input / base.input), *dated)


def _scale(tariffs: tuple[Tariff, ...], factor: float) -> tuple[Tariff, ...]:
    return tuple(structs.replace(t, prices=t.prices.scale(factor)) for t in tariffs)


def _windows(
    provider: str, window: int | None, tariffs: tuple[Tariff, ...]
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


def _iter_tariffs(listed: Any) -> Iterator[Tariff]:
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
                search = _price(getattr(prices, "web_searches_kcount", None), above)
                filled = Prices.filled(input, output or 0.0, read, write, write_1h, search)
                yield Tariff(filled, since, above, hours)


def _price(value: Any, above: int) -> float | None:
    if hasattr(value, "tiers"):
        value = [value.base, *(tier.price for tier in value.tiers if tier.start <= above)][-1]
    return None if value is None else float(value)


def _seconds(moment: Any) -> int:
    offset = moment.utcoffset()
    return int(moment.hour * 3600 + moment.minute * 60 - (offset.total_seconds() if offset else 0))
