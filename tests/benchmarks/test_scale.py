"""Ten times the usual size: a 40 MB log, and a store of 10,000 sessions and 10 million events.

Without `--full`, the two stores are a tenth as large.
"""

import json
import os
import sqlite3
from contextlib import closing
from functools import partial
from itertools import count

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore.bodies import Note, SessionInfo
from evs.eventstore.events import NoteRecorded
from evs.eventstore.log import Log
from evs.eventstore.records import Draft
from evs.parquet.writer import export_dataset
from tests.benchmarks import workloads
from tests.benchmarks.timer import EVS, FLAT, GIB, seconds
from tests.support.requirements import CORPUS, require_corpus
from tests.support.session_builder import START_US

SESSION_EVENTS = 1_000
TEAM_SESSION_EVENTS = 40


def fill(path, sessions):
    with Log(path) as log:
        for number in range(sessions):
            log.start(f"s{number}", workloads.tool_loop(number, SESSION_EVENTS), writer="import")
    return path


@pytest.fixture(scope="module")
def sessions(full):
    return 10_000 if full else 1_000


@pytest.fixture(scope="module")
def stores(tmp_path_factory, sessions):
    """A large store, and one with a tenth of its sessions."""
    folder = tmp_path_factory.mktemp("stores")
    return fill(folder / "large.db", sessions), fill(folder / "small.db", sessions // 10)


@pytest.fixture
def fresh(tmp_path):
    """Paths that are not used yet."""
    return (tmp_path / f"new{number}" for number in count())


def race_tenfold(bench, program, work, command, large, small, rounds):
    """Report the time and the memory of `command(large)`, and its time for `small`."""
    peaks = []
    program(EVS, *command(small))
    actions = {
        "evs": lambda: peaks.append(program.peak_bytes(EVS, *command(large))),
        "a tenth of it": lambda: program.peak_bytes(EVS, *command(small)),
    }
    bench.compare(work, bench.race(actions, rounds, warm_up=False), {"a tenth of it": 12})
    bench.report("Its memory", max(peaks), "the limit", GIB, 1, "B")


@pytest.mark.parametrize("name", ["import", "audit", "simulate", "export"])
def test_a_long_log(bench, program, tmp_path, fresh, name):
    real = max(workloads.claude_logs(), key=os.path.getsize).read_bytes()
    sessions = {}
    for times in (10, 1):
        log = tmp_path / f"{times}.jsonl"
        log.write_bytes(workloads.longer(real, times))
        said = program(EVS, "import", log, "--store", log.with_suffix(".db"), "--json")
        sessions[log] = json.loads(said)[0]["session"]

    def command(log):
        if name == "import":
            return name, log, "--store", next(fresh)
        target = next(fresh) if name == "export" else sessions[log]
        return name, target, "--store", log.with_suffix(".db")

    race_tenfold(bench, program, f"`evs {name}` of a 40 MB log", command, *sessions, rounds=3)


def test_replay_in_a_large_store(bench, program, stores, sessions, fresh):
    replay = partial(program, EVS, "replay", "s0", "--call", 200, "--store")
    actions = {
        "evs": partial(replay, stores[0]),
        "alone in one": partial(replay, fill(next(fresh), 1)),
    }
    work = f"`evs replay` among {sessions * SESSION_EVENTS:,} events"
    bench.compare(work, bench.race(actions, 15), {"alone in one": FLAT})


def test_export_of_a_large_store(bench, program, stores, sessions, fresh):
    def command(store):
        return "export", next(fresh), "--store", store

    for store in stores:
        program(EVS, "sessions", "--store", store)  # so that both have their summaries cached
    work = f"`evs export` of {sessions:,} sessions"
    race_tenfold(bench, program, work, command, *stores, rounds=1)
    assert bench.rows[-1].ours < GIB


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    """Stores of 10,000 and 1,000 short sessions, a hundred to a repository, over 100 days."""
    folder = tmp_path_factory.mktemp("teams")
    for sessions in (10_000, 1_000):
        with Log(folder / f"{sessions}.db") as log:
            for number in range(sessions):
                drafts = workloads.tool_loop(number, TEAM_SESSION_EVENTS)
                place = f"/home/u{number % 7}/app{number // 100}/.worktrees/{number}"
                drafts[0].body = SessionInfo(place)
                drafts.append(Draft(NoteRecorded(), Note("tag:user", f"u{number % 7}")))
                for draft in drafts:
                    draft.time = START_US + number % 100 * 86_400_000_000
                log.start(f"s{number}", drafts, writer="import")
    return folder / "10000.db", folder / "1000.db"


def measure_children():
    """The CPU time of the commands that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def test_stats_by_group_in_a_large_store(bench, program, teams):
    """The first run sums up every session. Later ones, whatever their `--by`, find that cached."""
    large, small = teams

    def run(store, *groupings):
        for by in groupings:
            said = program(EVS, "stats", "--no-import", "--json", "--by", by, "--store", store)
            assert json.loads(said)["sessions"] == int(store.stem)

    def measure(*groupings):
        sizes = {"evs": large, "1,000 sessions": small}
        return {
            name: seconds(partial(run, store, *groupings), measure_children)
            for name, store in sizes.items()
        }

    program(
        EVS, "stats", "--no-import", "--by", "tool", "--store", fill(small.with_stem("warm"), 1)
    )
    work, goal = "`evs stats --by {}` over 10,000 sessions (CPU time)", {"1,000 sessions": 12}
    bench.compare(work.format("project") + ", the first time", measure("project"), goal)
    for by in ("agent", "tool", "tag:user"):
        bench.compare(work.format(by), measure(by), goal)
    actions = {
        "evs": partial(run, large, "project"),
        "1,000 sessions": partial(run, small, "project"),
    }
    bench.compare(
        work.format("project"), bench.race(actions, 3, warm_up=False, clock=measure_children), goal
    )


def test_export_of_one_very_long_session(bench, program, full, fresh):
    events, store, peaks = 1_000_000 if full else 100_000, next(fresh), []
    with Log(store) as log:
        log.start("long", workloads.tool_loop(0, events), writer="import")
    run = partial(program.peak_bytes, EVS, "export", next(fresh), "--store", store)
    bench.race({"evs": lambda: peaks.append(run())}, 1, warm_up=False)
    bench.report(
        f"Memory to export one session of {events:,} events", *peaks, "the limit", GIB, 1, "B"
    )


def test_the_events_table_against_a_bare_fetch(bench, stores, full, fresh):
    million = stores[1] if full else stores[0]

    def fetch():
        query = "SELECT stream, seq, time, frame, type, version, data FROM events"
        with closing(sqlite3.connect(million)) as connection:
            cursor = connection.execute(query)
            while cursor.fetchmany(20_000):
                pass

    with Log(million) as log:
        actions = {
            "evs": lambda: export_dataset(log, next(fresh), tables=["events"]),
            "fetching them": fetch,
        }
        times = bench.race(actions, 3)
    bench.compare("Export a million events' table", times, {"fetching them": 2.5})
    assert bench.rows[-1].verdict == "met"


def test_a_full_export_beside_the_import(bench, log, fresh):
    require_corpus()
    import_paths(log, [CORPUS])

    def first_import():
        with Log(next(fresh)) as empty:
            import_paths(empty, [CORPUS])

    actions = {
        "evs": lambda: export_dataset(log, next(fresh)),
        "importing it": first_import,
        "with `--show-secrets`": lambda: export_dataset(log, next(fresh), content="raw"),
        "with `--no-content`": lambda: export_dataset(log, next(fresh), content="none"),
    }
    bench.compare("Export the corpus", bench.race(actions, 2), {})
