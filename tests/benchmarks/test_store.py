"""Appending and loading, against other stores at the same durability."""

import shutil
import sqlite3
import sys
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice

import pytest

import evs
from evs.eventstore.log import Log
from tests.benchmarks import workloads
from tests.benchmarks.peers import STORES
from tests.support.requirements import CHECKOUT, require

PEERS = ("eventsourcing", "openai-agents")
QUICK = ("evs", "raw sqlite3", *PEERS)
"""LangGraph's writes grow with the conversation, so it races in shorter ones."""


@pytest.fixture(params=["synthetic", "real"])
def kind(request):
    return request.param


@pytest.fixture
def messages(kind):
    return getattr(workloads, kind)()


def best_peer(times):
    return min(PEERS, key=times.get)


def time_to_add(bench, folder, names, messages, *, batch, each_round):
    """Each store's time for one call to `add`."""

    def adding(store):
        batches = (messages[start : start + batch] for start in range(0, len(messages), batch))
        return lambda: [store.add(some) for some in islice(batches, each_round)]

    with ExitStack() as stack:
        stores = {name: stack.enter_context(closing(STORES[name](folder / name))) for name in names}
        rounds = len(messages) // (batch * each_round) - 1
        times = bench.race({name: adding(store) for name, store in stores.items()}, rounds)
        assert {len(store.load()) for store in stores.values()} == {len(messages)}
    return {name: taken / each_round for name, taken in times.items()}


def time_to_load(bench, folder, names, messages, count=None):
    """Each store's time to open its file and give the messages."""

    def load(name):
        with closing(STORES[name](folder / name)) as store:
            loaded = store.load(count) if count else store.load()
        assert len(loaded) == (count or len(messages))
        return loaded

    for name in names:
        with closing(STORES[name](folder / name)) as store:
            store.add(messages)
    rounds = 7 if len(messages) > 10_000 else 21
    return bench.race({name: partial(load, name) for name in names}, rounds)


def test_one_append(bench, tmp_path, kind, messages):
    times = time_to_add(bench, tmp_path, QUICK, messages[:6_000], batch=1, each_round=200)
    bench.compare(f"One append, {kind}", times, {best_peer(times): 0.85, "raw sqlite3": 1.6})


def test_one_append_beside_langgraph(bench, tmp_path, kind, messages):
    names = ("evs", "LangGraph")
    times = time_to_add(bench, tmp_path, names, messages[:400], batch=1, each_round=40)
    bench.compare(f"One append of the first 400, {kind}", times, {})


def test_syncs_for_one_append(bench, program, tmp_path):
    require(shutil.which("strace"), "needs strace")
    script = (
        "import os, sys; from tests.benchmarks.peers import STORES\n"
        "for name, kind in STORES.items():\n"
        "    store = kind(f'{sys.argv[1]}/{name}')\n"
        "    for turn in range(101):\n"
        "        store.add([{'role': 'user', 'content': f'Step {turn}'}])\n"
        "        if turn in (0, 100): os.getppid()\n"
        "    store.close()"
    )
    trace = ("strace", "-f", "--seccomp-bpf", "-e", "fsync,fdatasync,getppid", "-o", tmp_path / "t")
    run = partial(program, *trace, sys.executable, "-c", script, tmp_path, cwd=CHECKOUT)
    bench.race({"all": run}, 1, warm_up=False)
    between_marks = (tmp_path / "t").read_text().split("getppid(")[1::2]
    syncs = {n: calls.count("sync(") / 100 for n, calls in zip(STORES, between_marks, strict=True)}
    assert min(syncs.values()) >= 1, "a store is less durable than the others"
    bench.compare("Syncs for one append", syncs, {"raw sqlite3": 1}, unit="")


def test_batches(bench, tmp_path, kind, messages):
    times = time_to_add(bench, tmp_path, QUICK, messages, batch=100, each_round=10)
    bench.compare(f"A batch of 100, {kind}", times, {best_peer(times): 0.9})


def test_batches_beside_langgraph(bench, tmp_path, kind, messages):
    names = ("evs", "LangGraph")
    times = time_to_add(bench, tmp_path, names, messages[:2_000], batch=100, each_round=2)
    bench.compare(f"A batch of the first 2,000, {kind}", times, {})


@pytest.mark.parametrize("count", [2_000, 20_000])
def test_open_and_load(bench, tmp_path, kind, messages, count):
    times = time_to_load(bench, tmp_path, STORES, messages[:count])
    best = min([*PEERS, "LangGraph"], key=times.get)
    bench.compare(f"Open and load {count:,}, {kind}", times, {best: 0.7})
    if count == 2_000:
        sizes = {name: (tmp_path / name).stat().st_size for name in ("evs", *PEERS)}
        bench.compare(f"Disk for {count:,}, {kind}", sizes, {}, "B")


def test_a_past_context(bench, tmp_path, kind, messages):
    names = ("evs", "raw sqlite3", "eventsourcing")
    times = time_to_load(bench, tmp_path, names, messages[:2_000], count=1_000)
    bench.compare(f"Open at message 1,000 of 2,000, {kind}", times, {"eventsourcing": 0.25})


def test_a_past_call_of_a_long_session(bench, tmp_path):
    path = tmp_path / "evs.db"
    with Log(path) as log:
        log.start("long", workloads.tool_loop(0, 100_000))

    def replay():
        with evs.open(path) as store:
            context = store.session("long").context(call=24_000)
        assert len(context.items) > 400

    def fetch():
        query = "SELECT seq, time, frame, type, version, data, content FROM events WHERE stream = 1"
        with closing(sqlite3.connect(path)) as connection:
            assert len(connection.execute(query).fetchall()) == 100_000

    times = bench.race({"evs": replay, "fetching the envelopes": fetch}, 11)
    bench.compare("Open at a late call of 100,000 events", times, {"fetching the envelopes": 2})
