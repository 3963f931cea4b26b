"""What simulating ten times the log costs, as a ratio of CPU times."""

import time
from functools import partial

import pytest

from evs.eventstore.log import Log
from tests.support.simulated_agent import SimulatedAgent

POLICIES = ["recorded", "none", "window", "truncate", "mask", "summary", "frames", "frames+mask"]
POLICIES += ["collapse+mask"]


@pytest.fixture(scope="module")
def agents():
    with Log(":memory:") as log:
        made = [SimulatedAgent(log, name) for name in ("short", "long")]
        for agent, turns in zip(made, (20, 200), strict=True):
            for turn in range(turns):
                agent.hear(f"Now mend part_{turn}.")
                for step in range(4):
                    agent.use("Read", 900, file_path=f"part_{turn}_{step}.py")
                    agent.use("Edit", "ok", file_path=f"part_{turn // 2}_{step}.py")
                agent.reply()
        yield made


@pytest.mark.parametrize("policy", POLICIES)
def test_ten_times_the_log(bench, agents, policy):
    short, long = (partial(agent.under, policy, {"budget": 20_000}) for agent in agents)
    assert long().calls >= 1_800
    times = bench.race(
        {"evs": long, "a tenth of them": short}, 3, warm_up=False, clock=time.process_time
    )
    bench.compare(f"Simulate 1,800 calls, `{policy}`", times, {"a tenth of them": 12})
