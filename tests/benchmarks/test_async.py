"""100 conversations at once on one event loop: what evs adds to a call, and how the loop fares."""

import asyncio
import gc
import itertools
import random
import time
from statistics import median, quantiles

import evs

CONVERSATIONS = 100
CALLS = 8
MODEL_S = 2.0
"""The mean time of a reply or a summary, which is short for a real model."""
BUDGET = 6_000
OUTPUT = "def handler(request):\n    return respond(request, status=200)\n" * 60
TICK_S = 0.005


def read():
    return OUTPUT


async def read_async():
    return OUTPUT


async def summarise(request):
    await asyncio.sleep(MODEL_S)
    return "The handlers were read."


def reply(number):
    thought = {"type": "text", "text": "The next file may hold the cause. " * 60}
    use = {"type": "tool_use", "id": f"t{number}", "name": "read", "input": {}}
    return {"role": "assistant", "model": "m", "content": [thought, use], "usage": {}}


class OnThreads:
    """A `Session` used through `asyncio.to_thread`."""

    def __init__(self, session):
        self.session = session

    def __getattr__(self, name):
        return lambda *args, **options: asyncio.to_thread(
            getattr(self.session, name), *args, **options
        )


class Load:
    def __init__(self):
        self.added, self.stalls, self.summaries = [], [], 0

    async def watch_the_loop(self):
        while True:
            begun = time.perf_counter()
            await asyncio.sleep(TICK_S)
            self.stalls.append(time.perf_counter() - begun - TICK_S)

    async def converse(self, session, tool, summarised, seed):
        """Time `request`, `append` and `dispatch`. A call that makes a summary is left out."""
        chance = random.Random(seed)
        await asyncio.sleep(chance.uniform(0, MODEL_S))
        await session.append({"role": "user", "content": "Find the bug."})
        for number in range(CALLS):
            before, begun = len(summarised), time.perf_counter()
            await session.request("anthropic", model="m", max_tokens=500)
            taken = time.perf_counter() - begun
            await asyncio.sleep(chance.uniform(0.5, 1.5) * MODEL_S)
            begun = time.perf_counter()
            await session.append(reply(number))
            assert await session.dispatch({"read": tool}) == 1
            if len(summarised) == before:
                self.added.append(taken + time.perf_counter() - begun)
        self.summaries += len(summarised)

    async def run(self, store, name, wrap, tool):
        policies, talks = evs.Policies(budget=BUDGET, summariser=summarise), []
        for seed in range(CONVERSATIONS):
            session, summarised = await store.session(f"{name}-{seed}", policies=policies), []
            session.sync.listen(summarised.append)
            talks.append(self.converse(wrap(session), tool, summarised, seed))
        watch = asyncio.create_task(self.watch_the_loop())
        gc.freeze()  # as in `Bench.race`
        begun = time.process_time()
        await asyncio.gather(*talks)
        self.cpu_s = time.process_time() - begun
        gc.unfreeze()
        watch.cancel()
        assert self.summaries >= CONVERSATIONS
        return self


def test_100_conversations_at_once(bench, benchmark):
    numbers = itertools.count()

    async def run(wrap, tool):
        async with evs.open_async() as store:
            return await Load().run(store, next(numbers), wrap, tool)

    theirs = asyncio.run(run(lambda session: OnThreads(session.sync), read))
    ours = benchmark.pedantic(lambda: asyncio.run(run(lambda s: s, read_async)), rounds=1)
    for work, measure in {
        "Added to a call, median": lambda load: median(load.added),
        "Added to a call, 99th percentile": lambda load: quantiles(load.added, n=100)[-1],
        "Processor time for a call": lambda load: load.cpu_s / (CONVERSATIONS * CALLS),
        "Longest stall of the event loop": lambda load: max(load.stalls),
    }.items():
        bench.report(
            f"100 conversations: {work.lower()}", measure(ours), "to_thread", measure(theirs)
        )
