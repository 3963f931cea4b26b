"""A ten-call turn of the real OpenCode with an instant model, with the plugin and without it."""

import os
import time
from functools import partial
from itertools import pairwise
from statistics import median

import pytest

from evs.agents.opencode import install
from evs.eventstore.log import Log
from tests.support.fake_opencode import FakeOpenCode, work
from tests.support.opencode_process import OpenCode, calls, echo

CALLS = 10
PAIRS = 7
# Python runs this as it starts. OpenCode does not wait for evs to end, so evs reports its own time.
REPORT_CPU = """\
import atexit, time
atexit.register(lambda: print(time.process_time(), file=open(__file__ + ".cpu", "a"), flush=True))
"""


def timed_turn(opencode):
    """In seconds: the run, up to its first request, between two requests, and on the CPU."""
    arrivals = []

    def reply(request):
        arrivals.append(time.perf_counter())
        return calls(echo(f"step{len(arrivals)}")) if len(arrivals) < CALLS else "Done."

    start, before = time.perf_counter(), os.times()
    opencode.run("Work.", *[reply] * CALLS)
    assert opencode.warnings == []
    gap = median(later - earlier for earlier, later in pairwise(arrivals))
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return time.perf_counter() - start, arrivals[0] - start, gap, cpu


def test_a_turn_with_the_plugin_against_one_without(bench, benchmark, tmp_path, log):
    plain, plugged = [], []
    (tmp_path / "sitecustomize.py").write_text(REPORT_CPU)
    with OpenCode(tmp_path) as opencode:
        timed_turn(opencode)  # the first run creates OpenCode's database

        def pair():
            plain.append(timed_turn(opencode))
            opencode.install()
            plugged.append(timed_turn(opencode))
            install.uninstall(None)

        benchmark.pedantic(pair, rounds=PAIRS)
    assert len(log.sessions()) == len(plugged)
    for index, part in enumerate(("the whole turn", "up to the first request", "a call")):
        without, with_it = (median(run[index] for run in runs) for runs in (plain, plugged))
        bench.report(f"OpenCode, {part}", with_it, "no plugin", without)
    own = median(map(float, (tmp_path / "sitecustomize.py.cpu").read_text().split()))
    bench.report("evs's CPU time in that turn", own, "OpenCode's", median(run[3] for run in plain))


@pytest.mark.parametrize("replies", [100, 400])
def test_evss_own_time_for_a_call(bench, tmp_path, log, replies):
    """From encoding OpenCode's messages to decoding the answer, with 2 kB of output in each."""

    def call(agent):
        agent.ask("request", messages=agent.listed)
        agent.ask("sent", system=["Be brief."])

    def next_reply():
        for agent in (long, short):
            agent.reply(work("more"))

    with Log(tmp_path / "short.db") as other:
        long, short = FakeOpenCode(log, str(tmp_path)), FakeOpenCode(other, str(tmp_path))
        for agent, count in ((long, replies), (short, 10)):
            agent.user("Work.")
            for number in range(count):
                agent.reply(work(f"{number} " + "line " * 400))
        actions = {"evs": partial(call, long), "after 10": partial(call, short)}
        times = bench.race(actions, 20, before=next_reply)
    bench.compare(f"OpenCode, evs's part of a call after {replies} replies", times, {})
