"""Opening a session in the viewer, and one step through its calls, by the session's length."""

from functools import partial
from itertools import count

import pytest

from evs.cli.web import api
from evs.cli.web.session_cache import SessionCache
from evs.eventstore.log import Log
from tests.benchmarks.timer import FLAT
from tests.support.viewer import long_session


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    """For a session of 100,000 events and one of 10,000: its store and its number of calls."""
    folder = tmp_path_factory.mktemp("viewer")
    with Log(folder / "long.db") as long, Log(folder / "short.db") as short:
        yield {
            "evs": (long, long_session(long, 100_000)),
            "a tenth of them": (short, long_session(short, 10_000)),
        }


def test_open(bench, sessions):
    def first_page(log, calls):
        served = SessionCache(log)
        session, *_ = [answer(served, "long") for answer in (api.session, api.chart, api.call)]
        assert session["events"] > calls

    times = bench.race({name: partial(first_page, *one) for name, one in sessions.items()}, 3)
    bench.compare("Viewer, open 100,000 events", times, {"a tenth of them": 12})


def test_step(bench, sessions):
    def stepping(log, calls):
        served, numbers = SessionCache(log), count(calls // 1000 * 1000 - 1, -1)

        def step():
            assert len(api.call(served, "long", next(numbers))["context"]["items"]) == 50

        return step

    times = bench.race({name: stepping(*one) for name, one in sessions.items()}, 200)
    bench.compare("Viewer, step to a call among them", times, {"a tenth of them": FLAT})
