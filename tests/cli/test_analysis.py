import csv
import io

import pytest

from evs.agents.sample import SESSION, write_sample
from evs.projections import stats
from tests.support.priced_sessions import PricedSession, use_toy_prices, worked


@pytest.fixture(autouse=True)
def prices(tmp_path, monkeypatch):
    use_toy_prices(tmp_path, monkeypatch)


def test_stats_finds_the_agents_logs_and_answers_each_question(run, home):
    assert "No sessions yet" in run("stats").stderr
    write_sample(home / ".claude/projects/-home-demo-billing")
    assert run.json("stats", "--no-import")["sessions"] == 0
    text = run("stats").stdout
    for heading in ("Pressure by day", "What fills", "Heaviest files", "Compactions", "Cache miss"):
        assert heading in text
    found, [listed] = run.json("stats", SESSION[:8]), run.json("sessions")
    for total in ("calls", "compactions", "cache_read_tokens", "peak_prompt_tokens"):
        assert found[total] == listed[total]
    assert found["tools"][0]["tool"] == "Read"
    assert "idle" in [miss["cause"] for miss in found["cache_misses"]]


def test_stats_counts_a_call_on_its_own_day(run, log):
    story = worked(log, "long")
    story.wait(40 * 24 * 60)
    story.paid(write=50_000)
    late = run.json("stats", "--since", "2026-02-01")
    assert (late["calls"], late["peak_pressure"]) == (1, 0.5)
    assert late["cost"] == pytest.approx(0.101)
    assert [p["calls"] for p in run.json("stats", "--by", "month")["periods"]] == [2, 1]
    assert "No session matches" in run("stats", "--agent", "codex").stderr


def test_an_unknown_cost_is_never_shown_as_zero(run, log):
    PricedSession(log, "odd").paid(input=9, model="homemade\x1b[2J")
    assert run.json("stats")["cost"] is None
    text = run("stats").stdout
    assert "$" not in text
    assert "homemade\\x1b[2J" in text
    worked(log, "known")
    assert (
        "At least $0.02 at API prices. That leaves out:\n  1 call of unknown cost"
        in run("stats").stdout
    )


def test_stats_reads_again_only_what_has_grown(run, log, monkeypatch):
    grown = worked(log, "grown")
    worked(log, "still")
    run("stats")
    grown.paid(input=1)
    read, history = [], stats.History
    monkeypatch.setattr(stats, "History", lambda *a: read.append(a[1].session) or history(*a))
    assert run.json("stats")["calls"] == 5
    assert read == ["grown"]


@pytest.mark.slow
def test_sql_gives_the_same_over_the_store_and_an_export(run, log, tmp_path):
    worked(log, "a")
    out = tmp_path / "out"
    assert "1 session: 1 written" in run("export", out, "--no-content").stdout
    assert run.json("export", out, "--no-content")["written"] == 0
    query = "SELECT sum(prompt_tokens) AS n, min(time) AS t, 1 AS n FROM calls, pressure"
    expected = [{"n": 20_000, "t": "2026-01-01T00:02:00", "n_1": 1}]
    assert run.json("sql", query) == run.json("sql", query, "-d", out) == expected
    assert run.json("sql", "-", input=query.encode("utf-16")) == expected
    assert run("sql", query).stdout.split()[3] == "20000"
    assert "cache_misses" in run("sql", "--list").stdout


def test_csv_cells_stay_text(run, log):
    story = PricedSession(log)
    for text in ("=1+1", " @SUM(A1)", "-2+3", 'a,"b"\nc\x1b'):
        story.say(text)
    printed = run("sql", 'SELECT text, -1 AS "=n" FROM messages', "--csv", "--show-secrets").stdout
    assert list(csv.reader(io.StringIO(printed))) == [
        ["text", "'=n"],
        ["'=1+1", "-1"],
        ["' @SUM(A1)", "-1"],
        ["'-2+3", "-1"],
        ['a,"b"\nc\\x1b', "-1"],
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("sql", "SELEC 1"), 1, "syntax error"),
        (("sql", "FROM nowhere"), 1, "evs sql --list"),
        (("sql", "SELECT error('late') FROM range(9)"), 1, "late"),
        (("sql", "SELECT 1", "-d", "absent"), 1, "holds no dataset"),
        (("sql",), 2, "Give a query"),
        (("export", "models.toml"), 1, "is a file"),
        (("export", "nonsense://x"), 1, "cannot open that URL"),
        (("export", "out", "--table", "cals"), 1, "Choose from sessions"),
        (("stats", "--since", "2026-02-01", "--until", "2026-01-01"), 2, "is after"),
    ],
)
def test_bad_input_is_refused_in_words(run, tmp_path, monkeypatch, arguments, status, said):
    monkeypatch.chdir(tmp_path)
    assert said in run(*arguments, status=status).stderr
