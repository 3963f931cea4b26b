import subprocess
import sys
from datetime import UTC, date, datetime

import genai_prices
import pytest

from evs.errors import EvsError
from evs.eventstore.events import UsageReported
from evs.providers.models import Cost, find_window, load_model_catalog
from evs.providers.price_list import to_microseconds
from tests.support.priced_sessions import PRICES, use_toy_prices

FEBRUARY, APRIL = to_microseconds(date(2026, 2, 1)), to_microseconds(date(2026, 4, 1))
NOON = 12 * 3600 * 1_000_000


@pytest.mark.parametrize("model", ["claude-opus-4-6", "gpt-5.4", "gemini-2.5-pro", "deepseek-chat"])
@pytest.mark.parametrize("time", [FEBRUARY, APRIL + NOON])
@pytest.mark.parametrize("read", [50_000, 400_000])
def test_costs_equal_those_of_genai_prices(model, time, read):
    usage = UsageReported(1, input=900, cache_read=read, cache_write=7_000, output=300)
    theirs = genai_prices.Usage(
        input_tokens=usage.prompt,
        cache_read_tokens=read,
        cache_write_tokens=7_000,
        output_tokens=300,
    )
    when = datetime.fromtimestamp(time / 1e6, UTC)
    expected = genai_prices.calc_price(theirs, model, genai_request_timestamp=when).total_price
    assert load_model_catalog().cost(model, usage, time) == (
        pytest.approx(float(expected)),
        "listed",
        False,
    )


@pytest.mark.parametrize(
    "name",
    [
        "claude-sonnet-4-5-20250929",
        "anthropic/claude-sonnet-4.5",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    ],
)
def test_a_model_is_found_as_gateways_spell_it(name):
    assert find_window(name) == 200_000


def test_windows_are_dated_and_a_larger_prompt_shows_a_larger_one():
    assert find_window("claude-opus-4-6", time=FEBRUARY) == 200_000
    assert find_window("claude-opus-4-6", time=APRIL) == 1_000_000
    assert find_window("claude-opus-4-6", 200_001, FEBRUARY) == 1_000_000


def test_only_a_model_with_a_long_option_has_its_window_raised():
    assert find_window("claude-sonnet-4-5", 200_001) == 1_000_000
    assert find_window("gpt-4o", 128_001) == 128_000
    assert find_window("claude-haiku-4-5", 200_001) == 200_000


def test_a_window_is_the_room_for_input():
    assert find_window("gpt-5") == 272_000
    assert find_window("gemini-2.5-pro") == find_window("gemini-3.1-pro-preview") == 1_048_576


def price(model, time=APRIL, provider=None, **fields):
    usage = UsageReported(1, input=10_000, output=2_000, **fields)
    return load_model_catalog().cost(model, usage, time, provider)


@pytest.mark.parametrize(
    ("model", "provider", "context"),
    [
        ("gpt-oss-120b", "cerebras", {}),
        ("gpt-5", "openai", {"service_tier": "flex"}),
        ("gpt-5.4", None, {"service_tier": "priority"}),
        ("claude-opus-4-8", None, {"speed": "fast"}),
        ("gemini-2.5-pro", None, {"processing": "batch"}),
    ],
)
def test_providers_and_tiers_cost_what_genai_prices_says(model, provider, context):
    expected = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=10_000, output_tokens=2_000),
        model,
        provider_id=provider,
        genai_request_timestamp=datetime(2026, 12, 5, tzinfo=UTC),
        price_context=context,
    )
    tier = next(iter(context.values()), None)
    found = price(model, to_microseconds(date(2026, 12, 5)), provider, tier=tier)
    assert found == (pytest.approx(float(expected.total_price)), "listed", False)


def test_a_tier_has_its_price_before_the_list_knew_it_and_after_the_list_dropped_it():
    assert price("gpt-5", tier="priority").amount == pytest.approx(2 * price("gpt-5").amount)
    assert price("gpt-5", tier="flex").amount == pytest.approx(price("gpt-5").amount / 2)
    assert price("claude-opus-4-6", tier="fast") == (pytest.approx(0.6), "listed", False)


def test_an_unlisted_provider_charges_as_the_maker_does():
    assert price("gpt-5", provider="house-gateway") == price("gpt-5")


def test_an_unlisted_tier_is_a_lower_bound_or_unknown():
    assert price("claude-haiku-4-5", tier="fast") == (pytest.approx(0.02), "listed", True)
    assert price("claude-haiku-4-5", tier="flex") == Cost()


def test_searches_add_their_fee_or_make_the_cost_a_lower_bound(tmp_path, monkeypatch):
    assert price("claude-sonnet-4-5", searches=6) == (pytest.approx(0.12), "listed", False)
    use_toy_prices(tmp_path, monkeypatch)
    assert price("toy", searches=6) == (pytest.approx(0.03), "override", True)


def test_the_users_prices_for_tiers(tmp_path, monkeypatch):
    own = '[[model]]\nname = "gpt-5"\ninput = 1\noutput = 1\nsearch = 1000\n'
    use_toy_prices(tmp_path, monkeypatch, own + own.replace("= 1\n", "= 7\n") + 'tier = "flex"')
    assert price("gpt-5", searches=1).amount == pytest.approx(1.012)
    assert price("gpt-5", tier="priority").amount == pytest.approx(0.024)
    assert price("gpt-5", tier="flex").amount == pytest.approx(0.084)


def test_an_unknown_model_is_not_free_even_if_the_agent_logs_zero():
    models = load_model_catalog()
    assert find_window("homemade") is None
    assert models.cost("homemade", UsageReported(1, input=5, cost=0.0)) == Cost()
    assert models.cost("homemade", UsageReported(1, input=5, cost=0.5)) == Cost(0.5, "logged")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_users_prices_win_from_their_date_on(tmp_path, monkeypatch, encoding):
    later = '[[model]]\nname = "toy"\nsince = 2026-03-01\ninput = 4\noutput = 4\n'
    text = (later + PRICES).replace("\n", "\r\n")
    use_toy_prices(tmp_path, monkeypatch).write_bytes(text.encode(encoding))
    usage = UsageReported(1, input=1_000_000, cost=99.0)
    assert load_model_catalog().cost("toy", usage, FEBRUARY) == Cost(1, "override")
    assert load_model_catalog().cost("toy", usage, APRIL) == Cost(4, "override")
    assert find_window("toy-2") == 100_000


def test_a_window_alone_keeps_the_listed_prices(tmp_path, monkeypatch):
    listed = load_model_catalog().prices("gpt-4o")
    use_toy_prices(tmp_path, monkeypatch, '[[model]]\nname = "gpt-4o"\nwindow = 7')
    assert (find_window("gpt-4o"), load_model_catalog().prices("gpt-4o")) == (7, listed)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [("input = 1", "both"), ("windw = 1", "windw"), ("window = -1", "window"), ("=", "line 3")],
)
def test_a_bad_price_file_is_named_with_its_fault(tmp_path, monkeypatch, entry, cause):
    use_toy_prices(tmp_path, monkeypatch, f'[[model]]\nname = "toy"\n{entry}')
    with pytest.raises(EvsError, match=rf"models\.toml: .*{cause}"):
        find_window("toy")


def test_a_second_process_does_not_load_the_price_list():
    code = (
        "import sys; from evs.providers.models import find_window;"
        "print(find_window('gpt-4o'), 'genai_prices' in sys.modules)"
    )
    said = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)]
    assert said == ["128000 True\n", "128000 False\n"]


def test_a_sum_of_prompts_is_not_charged_as_one_long_prompt():
    cost = load_model_catalog().cost
    short = cost("gemini-2.5-pro", UsageReported(1, input=100_000, summed=True), APRIL)
    total = cost("gemini-2.5-pro", UsageReported(1, input=300_000, summed=True), APRIL)
    assert not short.at_least
    assert total == (pytest.approx(3 * short.amount), "listed", True)
