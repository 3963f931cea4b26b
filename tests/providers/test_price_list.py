"""The contract with `genai-prices`: evs reads its data directly, and must price as it does."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from evs.eventstore.events import UsageReported
from evs.providers.price_list import find_listing

MODELS = [
    "claude-sonnet-4-5",  # a dearer tier for long prompts
    "claude-opus-4-6",  # a tier that ended on a date
    "gemini-2.5-pro",
    "gpt-4o",  # no price for cache writes
    "o3",  # a price cut on a date
    "deepseek-chat",  # cheaper at night
]
TIMES = [
    datetime(2025, 5, 1, 12, tzinfo=UTC),
    datetime(2026, 2, 10, 20, tzinfo=UTC),
    datetime(2026, 6, 1, 3, tzinfo=UTC),
]


@pytest.mark.parametrize("model", MODELS)
def test_costs_equal_the_packages_own(model):
    for time in TIMES:
        for read in (0, 50_000, 400_000):
            usage = UsageReported(1, input=1_000, cache_read=read, cache_write=2_000, output=300)
            theirs = Usage(
                input_tokens=usage.prompt,
                cache_read_tokens=read,
                cache_write_tokens=usage.cache_write,
                output_tokens=usage.output,
            )
            expected = calc_price(theirs, model, genai_request_timestamp=time).total_price
            prices = find_listing(model).prices(int(time.timestamp() * 1e6), usage.prompt)
            assert prices.cost(usage) == pytest.approx(float(expected)), (time, read)
