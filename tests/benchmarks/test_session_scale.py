"""A step in a live session costs what its context does, whatever came before."""

from functools import partial

import pytest

import evs
from tests.benchmarks.timer import FLAT
from tests.support.messages import user

MESSAGE = user("x" * 200)


def append(session):
    session.append(MESSAGE)


def request(session):
    session.request("anthropic", budget=500_000)


def push_request_pop(session):
    session.push("Subtask")
    session.request("anthropic", budget=50_000)
    session.pop("Done.")


def session_with(store, *, forgotten, active):
    session = store.session()
    with session.frame("Earlier work"):
        session.extend([MESSAGE] * forgotten)
    session.extend([MESSAGE] * active)
    return session


@pytest.mark.parametrize(
    ("step", "work", "forgotten"),
    [
        (append, "An append", False),
        (request, "A request", True),
        (push_request_pop, "Push, request and pop", False),
    ],
)
def test_a_step_in_a_long_session(bench, step, work, forgotten):
    with evs.open() as store:
        if forgotten:
            long = session_with(store, forgotten=100_000, active=100)
        else:
            long = session_with(store, forgotten=0, active=100_000)
        short = session_with(store, forgotten=0, active=100)
        assert long.head > 100_000
        times = bench.race({"evs": partial(step, long), "after 100": partial(step, short)}, 200)
    bench.compare(f"{work} after 100,000 events", times, {"after 100": FLAT})


def test_a_request_with_a_large_context(bench):
    with evs.open() as store:
        large, small = (session_with(store, forgotten=0, active=n) for n in (1_000, 100))
        times = bench.race({"evs": partial(request, large), "of 100": partial(request, small)}, 50)
    bench.compare("A request of 1,000 messages", times, {"of 100": 12})
