"""What a model holds and what it charges: the listed figures, under the user's own.

The listed figures are those that ship in `genai-prices`. The user's are in the file that
`EVS_MODELS` names, or else in `models.toml` in evs's configuration folder.
"""

import os
import re
import zlib
from datetime import date
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct
from platformdirs import user_config_path

from evs._files import read_text
from evs.errors import EvsError
from evs.eventstore.events import UsageReported
from evs.providers import price_list
from evs.providers.price_list import ModelListing, Prices, Tariff, to_microseconds

OVERRIDES_MAX_BYTES = 1 << 20
LONG_WINDOW_TOKENS = 1_000_000
_HAS_LONG_WINDOW = re.compile(r"(sonnet|opus)-4|4(\W\d)?-(sonnet|opus)", re.IGNORECASE)
_DISCOUNT_TIERS = ("flex", "batch")

CostSource = Literal["override", "logged", "listed"]

_Price = Annotated[float, Meta(ge=0, le=1e6)]


class Cost(NamedTuple):
    """What a call cost, in US dollars. The amount is None if it is not known."""

    amount: float | None = None
    source: CostSource | None = None
    at_least: bool = False
    """It leaves out part of the output, a fee or the surcharge of a tier."""


class _Override(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    tier: str | None = None
    since: date | None = None
    above: Annotated[int, Meta(ge=0)] = 0
    window: Annotated[int, Meta(gt=0, le=10**12)] | None = None
    input: _Price | None = None
    output: _Price | None = None
    cache_read: _Price | None = None
    cache_write: _Price | None = None
    cache_write_1h: _Price | None = None
    search: _Price | None = None

    def __post_init__(self) -> None:
        prices = (self.input, self.output, *self._other_prices())
        if None in prices[:2] and any(price is not None for price in prices):
            raise ValueError("prices need both `input` and `output`")

    def tariff(self) -> Tariff | None:
        if self.input is None or self.output is None:
            return None
        prices = Prices.filled(self.input, self.output, *self._other_prices())
        return Tariff(prices, to_microseconds(self.since), self.above)

    def _other_prices(self) -> tuple[float | None, float | None, float | None, float | None]:
        return self.cache_read, self.cache_write, self.cache_write_1h, self.search


class _Overrides(Struct, forbid_unknown_fields=True):
    model: tuple[_Override, ...] = ()


class ModelCatalog:
    """Windows and prices as they are now configured. Times are microseconds, 0 if unknown."""

    def __init__(self, overrides: tuple[_Override, ...] = ()) -> None:
        self._overrides = sorted(overrides, key=lambda o: (to_microseconds(o.since), o.above))
        self._own: dict[tuple[str, str | None], ModelListing] = {}

    @property
    def version(self) -> str:
        """Changes whenever a figure may have, so that results derived from them can be cached."""
        return f"{price_list.get_version()}-{zlib.crc32(msgspec.json.encode(self._overrides)):08x}"

    def window(self, model: str | None, prompt_tokens: int = 0, time: int = 0) -> int | None:
        """Return the room for a prompt, in tokens.

        For a model with a long-context option, a prompt that would not fit shows that it was on.
        """
        if not model:
            return None
        if own := self._users(model, None).window(time):
            return own
        window = price_list.find_listing(model).window(time)
        if window and prompt_tokens > window and _HAS_LONG_WINDOW.search(model):
            return max(window, LONG_WINDOW_TOKENS)
        return window

    def prices(
        self,
        model: str | None,
        time: int = 0,
        prompt_tokens: int = 0,
        provider: str | None = None,
        tier: str | None = None,
    ) -> Prices | None:
        """Return the prices for a request of this size at this time. None if they are unknown."""
        if not model:
            return None
        own = self._users(model, tier).prices(time, prompt_tokens)
        return own or price_list.find_listing(model, provider, tier).prices(time, prompt_tokens)

    def cost(
        self, model: str | None, usage: UsageReported, time: int = 0, provider: str | None = None
    ) -> Cost:
        """Return a call's cost.

        Agents log a cost of 0 for a model that they have no price for, so that says nothing.
        """
        cost = self._cost_at_size(model, usage, time, provider, usage.prompt)
        if not usage.summed:
            return cost
        # No one of the prompts need have been long enough for a higher price.
        least = self._cost_at_size(model, usage, time, provider, 0)
        return cost if least == cost else least._replace(at_least=least.amount is not None)

    def _cost_at_size(
        self, model: str | None, usage: UsageReported, time: int, provider: str | None, size: int
    ) -> Cost:
        tier = usage.tier
        if model and (own := self._users(model, tier).prices(time, size)):
            return _price(usage, own, "override")
        if model and tier and (own := self._users(model, None).prices(time, size)):
            # The user's price, at the multiple that the list has for the tier.
            base = price_list.find_listing(model, provider).prices(time, size)
            listed = price_list.find_listing(model, provider, tier).prices(time, size)
            if base and base.input and listed:
                return _price(usage, own.scale(listed.input / base.input), "override")
            return _price_below_tier(usage, own, "override")
        if usage.cost:
            return Cost(usage.cost, "logged", usage.partial)
        if listed := self.prices(model, time, size, provider, tier):
            return _price(usage, listed, "listed")
        return _price_below_tier(usage, self.prices(model, time, size, provider), "listed")

    def _users(self, model: str, tier: str | None) -> ModelListing:
        if (model, tier) not in self._own:
            matches = [
                override
                for override in self._overrides
                if override.tier == tier
                and (override.name == model or fnmatchcase(model.lower(), override.name.lower()))
            ]
            self._own[model, tier] = ModelListing(
                tuple(
                    (to_microseconds(match.since), match.window)
                    for match in matches
                    if match.window
                ),
                tuple(tariff for match in matches if (tariff := match.tariff())),
            )
        return self._own[model, tier]


def _price(usage: UsageReported, prices: Prices, source: CostSource) -> Cost:
    lacks_fee = usage.searches > 0 and prices.search is None
    return Cost(prices.cost(usage), source, usage.partial or lacks_fee)


def _price_below_tier(usage: UsageReported, standard: Prices | None, source: CostSource) -> Cost:
    """Price a call in an unlisted tier. The standard prices bound it, unless it is cheaper."""
    if standard is None or usage.tier in _DISCOUNT_TIERS:
        return Cost()
    return Cost(standard.cost(usage), source, at_least=True)


def load_model_catalog() -> ModelCatalog:
    """The figures in force. The user's file is read again when it has changed."""
    named = os.environ.get("EVS_MODELS")
    path = Path(named or user_config_path("evs", appauthor=False) / "models.toml").expanduser()
    try:
        status = path.stat()
        return _read_overrides(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        if not named and isinstance(error, FileNotFoundError | NotADirectoryError):
            return ModelCatalog()
        raise EvsError(f"Cannot read the prices in {path}: {error.strerror}.") from error


def find_window(model: str | None, prompt_tokens: int = 0, time: int = 0) -> int | None:
    """A model's window in tokens, or None. Pass the largest prompt that it is known to have got."""
    return load_model_catalog().window(model, prompt_tokens, time)


@lru_cache(maxsize=4)
def _read_overrides(path: Path, _changed_ns: int, _size: int) -> ModelCatalog:
    import tomllib

    text = read_text(path, OVERRIDES_MAX_BYTES)
    try:
        return ModelCatalog(msgspec.convert(tomllib.loads(text), _Overrides).model)
    except (ValueError, RecursionError) as error:
        raise EvsError(
            f"Cannot use the prices in {path}: {error}. Each entry is a [[model]] table with a "
            "`name`, and a `window` or `input` and `output` prices."
        ) from error
