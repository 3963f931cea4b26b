"""Every reader gives the same answers for the story in tests/fixtures."""

import shutil

import pytest

from tests.support.imports import import_in_pieces, imported, outcome
from tests.support.requirements import fixture_agents, fixture_log

RULE = "Never edit the files in vendor/."
REQUEST = f"The timetable drops the last sailing of the day. Fix it. {RULE}"
OUTPUT = "Départs from the north pier."
SUMMARY = "The slice is gone and 12 tests pass."
LINE_LOGS = [agent for agent in fixture_agents() if fixture_log(agent).suffix == ".jsonl"]

each_agent = pytest.mark.parametrize("agent", fixture_agents())


def replay(run, agent, call):
    items = run.json("replay", fixture_log(agent), "--call", call)["items"]
    return [(item["origin"], item["text"]) for item in items]


@each_agent
def test_the_log_is_recognised_whole_and_imported_once(run, agent):
    [first], [second] = (run.json("import", fixture_log(agent)) for _ in range(2))
    assert (first["status"], first["problems"], first["unknown"]) == ("new", [], {})
    assert second["status"] == "unchanged"
    assert [session["agent"] for session in run.json("sessions")] == [agent]
    run("verify")


@each_agent
def test_the_totals_are_those_of_the_story(run, agent):
    run("import", fixture_log(agent))
    [session] = run.json("sessions")
    # Two agents log the summariser's call as well, and OpenCode logs its usage.
    calls = 5 if agent in ("opencode", "openhands") else 4
    usage = [2580, 7700, 150] if agent == "opencode" else [2480, 5600, 120]
    assert (session["calls"], session["compactions"]) == (calls, 1)
    assert [session[f"{kind}_tokens"] for kind in ("input", "cache_read", "output")] == usage


@each_agent
def test_a_call_sees_only_what_came_before_it(run, agent):
    seen = replay(run, agent, 2)
    assert [text for origin, text in seen if origin == "person"] == [REQUEST]
    assert OUTPUT in seen[-1][1]
    assert not any("12 passed" in text for _, text in seen)


@each_agent
def test_after_the_compaction_the_summary_replaces_the_tool_output(run, agent):
    seen = replay(run, agent, 4)
    [summary] = [text for origin, text in seen if origin == "summary"]
    assert SUMMARY in summary
    assert seen[-1] == ("person", "Which pier does it leave from?")
    assert not any(OUTPUT in text for _, text in seen)


@each_agent
def test_the_audit_reports_the_rule_unless_the_agent_kept_it(run, agent):
    missing = run.json("audit", fixture_log(agent))["missing"]
    rules = [fact["text"] for fact in missing if fact["kind"] == "rule"]
    assert rules == ([] if agent == "codex" else [RULE])


@pytest.mark.parametrize("agent", LINE_LOGS)
def test_a_log_imported_while_it_grows_ends_as_the_whole_does(agent, log, tmp_path):
    path = tmp_path / fixture_log(agent).name
    shutil.copy(fixture_log(agent), path)
    whole, size = outcome(imported(log, path)), path.stat().st_size
    statuses, pieces = import_in_pieces(path, range(size // 3, size, 397), tmp_path / "pieces.db")
    assert pieces == whole
    assert "grown" in statuses
