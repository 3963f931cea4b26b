"""The command line, the viewer and the dataset give one figure, however sessions are shared out."""

import random

import pytest

import evs
from evs.eventstore import events as ev
from evs.eventstore.log import Log
from evs.projections.dataset.schema import TABLES
from tests.support.priced_sessions import PricedSession, use_toy_prices, worked
from tests.support.requirements import CORPUS
from tests.support.session_builder import START_US
from tests.support.team import read_table, round_floats, sort_stats
from tests.support.viewer import serving

HOUR_US = 3_600_000_000
FIGURES = ("calls", "compactions", "input_tokens", "cache_read_tokens", "cache_write_tokens")
FIGURES += ("output_tokens", "peak_prompt_tokens")


class Undated(PricedSession):
    def __init__(self, log, name):
        super().__init__(log, name, start=0)

    def put(self, draft):
        draft.time = 0
        return self.log.append(self.stream, [draft])[0].seq


def invent_scripts(rng):
    """Some sessions' steps. Most begin with a part of an earlier one, as a fork's log does."""
    scripts = []
    for number in range(rng.randint(3, 5)):
        steps = list(rng.choice(scripts)) if scripts and rng.random() < 0.7 else []
        steps = steps[: rng.choice([len(steps), rng.randint(0, len(steps))])]
        for index in range(rng.randint(1, 8)):
            kind = rng.choice(["call", "call", "tool", "compact", "unpriced"]) if steps else "call"
            steps.append((kind, f"{number}.{index}", 100 * number + 10 * index + 5))
        scripts.append(steps)
    return scripts


def play(log, number, steps):
    name, start = f"s{number}", START_US + 20 * HOUR_US * number
    story = Undated(log, name) if number == 4 else PricedSession(log, name, "/work", start)
    story.say("Begin.")
    for kind, key, size in steps:
        if kind == "tool":
            story.use_tool(key, "built " * size)
        elif kind == "compact":
            story.compact("so far " * size)
        else:
            story.paid(
                size, 30 * size, 10 * size, key=key, model="toy" if kind == "call" else "odd"
            )


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))]
)
def test_every_view_of_shared_sessions_agrees(log, run, tmp_path, monkeypatch, seed):
    use_toy_prices(tmp_path, monkeypatch)
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    scripts = invent_scripts(rng)
    with Log("a.db") as a, Log("b.db") as b:
        for number, steps in enumerate(scripts):
            play(log, number, steps)
            first, second = rng.sample([a, b], 2)
            play(first, number, steps)
            if number == 0 or rng.random() < 0.4:
                play(second, number, steps[: rng.randint(1, len(steps))])
    for name in "ab":
        evs.export(name, store=f"{name}.db")
    run("import", *rng.sample(["a.db", "b.db"], 2), "--store", "merged.db")

    stats = run.json("stats", "--no-import")
    distinct = {step for steps in scripts for step in steps}
    assert stats["calls"] == sum(kind in ("call", "unpriced") for kind, _, _ in distinct)
    assert stats["compactions"] == sum(kind == "compact" for kind, _, _ in distinct)
    for filters in ((), ("--since", "2026-01-02"), ("--until", "2026-01-01")):
        expected = sort_stats(run.json("stats", "--no-import", *filters))
        for source in (("--store", "merged.db"), ("-d", "a", "-d", "b")):
            assert sort_stats(run.json("stats", "--no-import", *source, *filters)) == expected

    for by in ("project", "tool"):
        expected = round_floats(run.json("stats", "--no-import", "--by", by)["groups"])
        for source in (("--store", "merged.db"), ("-d", "a", "-d", "b")):
            found = run.json("stats", "--no-import", "--by", by, *source)["groups"]
            assert round_floats(found) == expected

    with evs.connect() as one, evs.connect(["b", "a"]) as combined:
        for table in TABLES:
            assert read_table(combined, f"FROM {table}") == read_table(one, f"FROM {table}"), table
        assert one.sql("SELECT count(*) FROM compactions").fetchall() == [(stats["compactions"],)]

    rows = run.json("sql", "FROM sessions ORDER BY session")
    listed = {each["id"]: each for each in run.json("sessions")}
    with serving(log) as site:
        shown = {each["id"]: each for each in site.get("sessions")["sessions"]}
        for row in rows:
            name = row["session"]
            views = [shown[name], site.get("session", session=name), run.json("stats", name)]
            for figure in FIGURES:
                assert {view[figure] for view in [*views, listed[name]]} == {row[figure]}, figure
            for figure in ("cost", "cost_at_least"):
                assert {round_floats(view[figure]) for view in views} == {round_floats(row[figure])}


def test_a_compaction_that_ends_a_log_counts_once_in_its_fork(log, run):
    steps = [("call", "k1", 10), ("compact", "k2", 10)]
    play(log, 0, steps)
    play(log, 1, [*steps, ("call", "k3", 10)])
    play(log, 2, [steps[0], ("compact", "k4", 50), ("call", "k5", 10)])
    assert {s["id"]: s["compactions"] for s in run.json("sessions")} == {"s0": 1, "s1": 0, "s2": 1}


def test_a_log_without_dates_is_in_no_time_range(log, run, tmp_path):
    worked(log, "dated")
    Undated(log, "undated").add(ev.ModelCalled("toy"))
    run("export", tmp_path / "out")
    for bound in (("--since", "2000-01-01"), ("--until", "2999-01-01")):
        assert [each["id"] for each in run.json("sessions", *bound)] == ["dated"]
        for source in ((), ("-d", tmp_path / "out")):
            assert run.json("stats", "--no-import", *source, *bound)["calls"] == 2
            found = run.json("sql", "SELECT session FROM sessions", *source, *bound)
            assert found == [{"session": "dated"}]
    periods = run.json("stats", "--no-import")["periods"]
    assert [(each["start"] is None, each["calls"]) for each in periods] == [(False, 2), (True, 1)]
    assert "undated" in run("stats", "--no-import").stdout
    query = "SELECT started, ended FROM sessions WHERE session = 'undated'"
    assert run.json("sql", query) == [{"started": None, "ended": None}]
    assert list((tmp_path / "out/calls/month=none").iterdir())


@pytest.mark.corpus
@pytest.mark.slow
def test_two_stores_of_real_logs_give_the_totals_of_one(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = sorted({each.path for each in evs.import_logs(CORPUS) if each.session})
    expected = sort_stats(run.json("stats", "--no-import"))
    tables = [
        word
        for t in ("sessions", "calls", "reductions", "messages", "spans")
        for word in ("--table", t)
    ]
    for name, own in (("a", paths[0::2] + paths[1:9:2]), ("b", paths[1::2])):
        evs.import_logs(*own, store=f"{name}.db")
        run("export", name, "--store", f"{name}.db", "--show-secrets", *tables)
    assert sort_stats(run.json("stats", "-d", "a", "-d", "b")) == expected
    run("import", "b.db", "--store", "a.db")
    assert sort_stats(run.json("stats", "--no-import", "--store", "a.db")) == expected
