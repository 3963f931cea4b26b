import subprocess
import sys
from datetime import UTC, date, datetime

import genai_prices
import pytest

from evs.errors import EvsError
from evs.eventstore.events import UsageReported
from evs.providers.models import find_window, load_model_catalog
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


def test_an_unknown_model_is_not_free_even_if_the_agent_logs_zero():
    models = load_model_catalog()
    assert find_window("homemade") is None
    assert models.cost("homemade", UsageReported(1, input=5, cost=0.0)) == (None, None)
    assert models.cost("homemade", UsageReported(1, input=5, cost=0.5)) == (0.5, "logged")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_users_prices_win_from_their_date_on(tmp_path, monkeypatch, encoding):
    later = '[[model]]\nname = "toy"\nsince = 2026-03-01\ninput = 4\noutput = 4\n'
    text = (later + PRICES).replace("\n", "\r\n")
    use_toy_prices(tmp_path, monkeypatch).write_bytes(text.encode(encoding))
    usage = UsageReported(1, input=1_000_000, cost=99.0)
    assert load_model_catalog().cost("toy", usage, FEBRUARY) == (1, "override")
    assert load_model_catalog().cost("toy", usage, APRIL) == (4, "override")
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
