"""The filters mean the same in every command that has them."""

import time

import pytest

from tests.support.session_builder import START_US, SessionBuilder

DAY_US = 86_400_000_000
FILTERING = ["sessions", "stats", "simulate", "search weed", "export out"]


@pytest.fixture(autouse=True)
def sessions(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    three_days_ago = int(time.time() * 1e6) - 3 * DAY_US
    for name, start in (("old", START_US + DAY_US // 2), ("recent", three_days_ago)):
        story = SessionBuilder(log, name, f"/plots/{name}", start)
        story.say("Weed the beds.")
        story.call(prompt=100)


def found(run, *filters):
    listed = {summary["id"] for summary in run.json("sessions", *filters)}
    assert {hit["session"] for hit in run.json("search", "weed", "--all", *filters)} == listed
    assert run.json("stats", *filters)["sessions"] == len(listed)
    return listed


def test_a_day_counts_whole_at_both_ends(run):
    day = time.strftime("%Y-%m-%d", time.localtime((START_US + DAY_US // 2) / 1e6 + 60))
    assert found(run, "--since", day, "--until", day) == {"old"}


@pytest.mark.parametrize(
    ("since", "names"), [("1w", {"recent"}), ("5d", {"recent"}), ("Yesterday", set())]
)
def test_a_day_can_be_counted_back_from_today(run, since, names):
    assert found(run, "--since", since) == names


def test_a_project_chooses_among_all_sessions(run):
    assert found(run, "--project", "/plots/old") == {"old"}
    assert len(run.json("search", "weed", "--agent", "test")) == 2


@pytest.mark.parametrize("command", FILTERING)
def test_a_filter_that_matches_nothing_says_what_would(run, command):
    assert "The agents are test." in run(*command.split(), "--agent", "tset").stderr
    assert "such as /plots/old." in run(*command.split(), "--project", "old").stderr


@pytest.mark.parametrize("text", ["01/02/2026", "0001-01-01", "9" * 30 + "d", ""])
def test_what_is_no_day_gets_the_forms(run, text):
    assert "2026-01-31" in run("search", "weed", "--since", text, status=2).stderr


@pytest.mark.parametrize("command", ["sessions", "log old", "search weed --all"])
def test_a_limit_of_0_means_all(run, command):
    assert run.json(*command.split(), "-n", 0) == run.json(*command.split())
    assert len(run.json(*command.split(), "-n", 1)) == 1
