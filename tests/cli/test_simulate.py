import duckdb
import pytest

from evs.agents.sample import write_sample
from evs.cli.views.simulation import render
from evs.runtime.simulation import Result, totals
from tests.support.session_builder import SessionBuilder
from tests.support.simulated_agent import SimulatedAgent


@pytest.fixture
def two(log):
    for name, agent_name in (("one", "pi"), ("two", "codex")):
        agent = SimulatedAgent(log, name, agent=agent_name)
        for _ in range(3):
            agent.turn()


def test_a_log_is_compared_under_the_usual_policies(run, tmp_path):
    path = write_sample(tmp_path)
    rows = run.json("simulate", path)
    names = ["recorded", "none", "window", "mask", "summary", "frames", "frames+mask"]
    assert [row["policy"] for row in rows] == [*names, "collapse+mask"]
    assert rows[1]["peak_prompt_tokens"] > rows[0]["peak_prompt_tokens"]
    assert rows[0]["prompt_tokens"] > rows[-2]["prompt_tokens"] > rows[-2]["cost"] > 0
    shown = run("simulate", path, "--policy", "recorded").stdout
    assert "takes the same steps" in shown and "cache writes" in shown


def test_a_window_that_is_guessed_is_said_to_be(run, log):
    story = SessionBuilder(log, "local")
    story.say("Hello.")
    story.call(prompt=900, model="my-own-model")
    words = "simulate", "local", "--policy", "none"
    assert "is a guess" in run(*words).stdout
    assert "is a guess" not in run(*words, "--budget", "8k").stdout


def test_sessions_are_named_or_selected(run, two):
    def sessions(*words):
        return {row["session"] for row in run.json("simulate", "--by-session", *words)}

    assert sessions("one", "two", "one") == sessions("--all") == {"one", "two"}
    assert sessions("--all", "--agent", "pi") == sessions("--agent", "pi") == {"one"}
    assert sessions("--all", "--project", "/elsewhere") == set()
    assert "2 sessions" in run("simulate", "--all", "--policy", "none").stdout
    assert "two" in run("simulate", "--all", "--policy", "none", "--by-session").stdout


def test_a_sweep_repeats_only_the_policies_that_it_bears_on(run, two):
    rows = run.json("simulate", "one", "--policy", "none,summary", "--sweep", "budget=10k,15_000")
    assert [(row["policy"], row["value"]) for row in rows] == [
        ("none", None), ("summary", 10_000), ("summary", 15_000),
    ]  # fmt: skip
    assert rows[1]["peak_prompt_tokens"] <= 10_000 < rows[2]["peak_prompt_tokens"] <= 15_000
    assert rows[1]["peak_ratio"] < 0.5
    options = (
        "--policy",
        "mask",
        "--set",
        "mask.batch_tokens=2k",
        "--sweep",
        "mask.at_tokens=9k,1m",
    )
    assert [row["masks"] > 0 for row in run.json("simulate", "one", *options)] == [True, False]


def test_the_rows_are_saved_beside_an_export_and_outlast_the_next(run, two, tmp_path):
    run("export", tmp_path)
    for policy in ("mask", "frames"):
        run("simulate", "--all", "--policy", policy, "--save", tmp_path)
    run("export", tmp_path)
    table = duckdb.read_parquet(f"{tmp_path}/simulations/*/*.parquet")
    found = table.aggregate("policy, count(*), max(len(prompts))").order("policy").fetchall()
    assert found == [("frames", 2, 18), ("recorded", 2, 18)]
    assert len(duckdb.read_parquet(f"{tmp_path}/baselines/*/*.parquet")) == 26


def test_each_policy_is_held_against_compaction_at_its_cost(run, log):
    agent = SimulatedAgent(log)
    for turn in range(12):
        agent.hear("Go on.")
        agent.use("Edit", "ok", file_path=f"part{turn - 5}")
        agent.use("Read", 9_000, file_path=f"part{turn}")
        for _ in range(2):
            agent.use(output=10_000)
        agent.reply()
    recorded, framed = run.json("simulate", "work", "--policy", "recorded,frames")
    assert recorded["baseline_reread_calls"] is None
    assert framed["reread_calls"] == 7 >= framed["baseline_reread_calls"] > 0
    shown = run("simulate", "work", "--policy", "frames").stdout
    assert f"{7 / framed['baseline_reread_calls']:.2f}×" in shown and "same cost" in shown


@pytest.mark.parametrize(
    ("cost", "calls", "shown"),
    [(1, 5, "*0.50×"), (2, 5, " 0.50×"), (3, 5, "dearer"), (3, 20, "2.00×")],
)
def test_a_comparison_at_another_cost_is_marked(cost, calls, shown):
    mine = Result(policy="mine", session="s", agent="a", cost=cost, reread_calls=calls)
    other = Result(policy="baseline", session="s", agent="a", cost=2, reread_calls=10)
    assert shown in "".join(render(totals([mine, other])[:1], [mine], False, True))


def test_a_session_without_calls_says_so(run, log):
    SessionBuilder(log).say("Hello.")
    assert "no model call" in run("simulate", "story").stderr
    assert run.json("simulate", "story") == []


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("--policy frames+masks", "There is no policy 'frames+masks'"),
        ("--policy none,", "There is no policy ''"),
        ("--budget lots", "'lots' is not a number"),
        ("--budget 0", "budget must be at least 1"),
        ("--budget 1.5", "whole number"),
        ("--set mask.at", "a name and a value"),
        ("--set mask.at=2", "from 0 to 1"),
        ("--set mask.idle=2", "mask.idle_s"),
        ("--sweep budget=", "is not a number"),
        ("--policy frames --sweep mask.at=0.5", "changes none of these"),
        ("--sweep " + ",".join(map(str, range(1, 99))), "over 200 runs"),
        ("one --all", "not both"),
    ],
    ids=lambda text: text[:30],
)
def test_wrong_usage_is_explained(run, words, told):
    assert told in run("simulate", *words.split(), status=2).stderr
