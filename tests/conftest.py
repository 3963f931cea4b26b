"""What every test gets: a throw-away home and store, and a way to run the command line."""

import json
import os

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from evs.cli.main import cli
from evs.eventstore.log import Log
from tests.support.postgres import location, pooler, server  # noqa: F401
from tests.support.requirements import CHECKOUT, require_corpus

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Compiling the rules for secrets takes seconds, so the throw-away homes share one cache.
os.environ.setdefault("KF_RULE_CACHE_DIR", str(CHECKOUT / ".pytest_cache" / "rules"))

AGENT_VARIABLES = ("EVS_", "CLAUDE_", "CODEX_", "PI_CODING", "GEMINI_", "OPENHANDS_", "OPENCODE_")
MODEL_VARIABLES = ("ANTHROPIC_", "OPENAI_")


def pytest_configure(config):
    config.addinivalue_line("markers", "corpus: needs the real logs in ../shared")
    config.addinivalue_line("markers", "slow: left out of `make quick`")


def pytest_itemcollected(item):
    """Marks a test as slow if it needs real logs, a database server or a browser."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if (
        item.get_closest_marker("corpus")
        or {"server", "browser"} & set(getattr(item, "fixturenames", ()))
        or parameters.get("location") == "postgresql"
    ):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("corpus"):
        require_corpus()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home folder, so that no test reads the user's logs or writes to their store."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith((*AGENT_VARIABLES, *MODEL_VARIABLES, "XDG_")) and "_TEST_" not in name:
            monkeypatch.delenv(name)
    for name in ("NO_COLOR", "FORCE_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("EVS_STORE", str(folder / "evs.db"))
    return folder


@pytest.fixture
def log():
    """The log of the store that the `run` fixture uses too."""
    with Log() as opened:
        yield opened


class Command:
    def __call__(self, *arguments, input=None, status=0):
        """Run `evs`, and check its exit status. The result has `stdout` and `stderr`."""
        words = [str(word) for word in arguments]
        result = CliRunner().invoke(cli, words, input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture
def run():
    return Command()
