"""Every command takes a session in the same ways."""

import pytest

from tests.support import agent_logs
from tests.support.requirements import CORPUS, RECORDINGS

READING = ["replay", "tree", "log", "status", "audit", "dump", "boot", "why one", "show 2"]


@pytest.fixture
def two_sessions(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("append", "--session", "older", "Task one.")
    run("append", "--session", "newer", "Task two.")


@pytest.mark.parametrize("command", READING)
def test_the_argument_the_option_and_the_variable_agree(run, two_sessions, monkeypatch, command):
    words = command.split()
    named = run(*words, "older").stdout
    assert named != run(*words).stdout
    assert run(*words, "-s", "older").stdout == named
    monkeypatch.setenv("EVS_SESSION", "older")
    assert run(*words).stdout == named
    assert run(*words, "newer").stdout != named


def test_two_sessions_at_once_are_wrong_usage(run, two_sessions):
    assert "not both" in run("replay", "older", "--session", "newer", status=2).stderr


def test_a_subagents_log_means_its_frame(run, tmp_path):
    task = agent_logs.tool("t", "Nine.", "task", 2, sessionId="ses_b")
    parent = agent_logs.export("ses_a", agent_logs.prompt(1, "Weed."), agent_logs.reply(2, task))
    said = agent_logs.prompt(2.1, "Count."), agent_logs.reply(2.2, "Nine.")
    main = agent_logs.save(tmp_path / "one.json", parent)
    child = agent_logs.save(
        tmp_path / "two.json", agent_logs.export("ses_b", *said, parent="ses_a")
    )

    assert [item["text"] for item in run.json("replay", child, "--call", 1)["items"]] == ["Count."]
    assert run.json("replay", child, "--frame", "root")["frame"] == "root"
    assert "is frame ses_b of session ses_a" in run("audit", child).stderr
    assert not run("audit", main).stderr


@pytest.mark.parametrize(
    "pattern", ["claude-code/log/*/subagents/agent-*.jsonl", "codex/log/*-d4c5-*.jsonl"]
)
@pytest.mark.corpus
def test_a_recorded_subagents_log_replays_its_own_calls(run, pattern):
    [path] = RECORDINGS.glob(pattern)
    context = run.json("replay", path, "--call", 1)
    assert path.stem.endswith(context["frame"])


@pytest.mark.corpus
def test_a_side_file_without_a_frame_says_whose_it_is(run):
    [path] = CORPUS.glob("claude-code/*/*/subagents/agent-acompact-*")
    assert "This is the whole session." in run("replay", path).stderr


def test_a_log_that_ends_in_its_first_record_says_so(run, tmp_path):
    (tmp_path / "new.jsonl").write_text('{"type": "session_meta", "payl')
    assert "no whole JSON record" in run("replay", tmp_path / "new.jsonl", status=1).stderr


def test_an_agent_that_the_store_lacks_gets_the_names_that_it_has(run, two_sessions):
    assert "The agents are evs." in run("sessions", "--agent", "claude").stderr


def test_a_prefix_still_names_a_session_after_it_is_forked(run, two_sessions):
    fork = run("fork", "old").stdout.strip()
    assert run.json("replay", "old")["session"] == "older"
    assert run.json("replay", "older-f")["session"] == fork


def family(folder, parent, child):
    task = agent_logs.tool("t", "Nine.", "task", 2, sessionId=child)
    said = agent_logs.prompt(2.1, "Count."), agent_logs.reply(2.2, "Nine.")
    asked = agent_logs.export(parent, agent_logs.prompt(1, "Weed."), agent_logs.reply(2, task))
    agent_logs.save(folder / f"{child}.json", agent_logs.export(child, *said, parent=parent))
    return agent_logs.save(folder / f"{parent}.json", asked)


@pytest.mark.parametrize("name", ["ses_child1", "ses_chi", "agent-ses_child1"])
def test_a_subagents_own_id_means_its_frame(run, tmp_path, name):
    run("import", family(tmp_path, "ses_a", "ses_child1"))
    run("fork", "ses_a")
    context = run.json("replay", name, "--call", 1)
    assert (context["session"], context["frame"]) == ("ses_a", "ses_child1")
    assert "is frame ses_child1 of session ses_a" in run("audit", name).stderr


def test_a_prefix_of_two_subagents_gets_both(run, tmp_path):
    run("import", family(tmp_path, "ses_a", "ses_child1"), family(tmp_path, "ses_b", "ses_child2"))
    assert "ses_b --frame ses_child2" in run("replay", "ses_child", status=1).stderr


def test_naming_a_subagent_does_not_delete_its_parent(run, tmp_path):
    run("import", family(tmp_path, "ses_a", "ses_child1"))
    for name in ("ses_child1", tmp_path / "ses_child1.json"):
        assert "only a frame of session ses_a" in run("delete", name, "--yes", status=1).stderr
    assert len(run.json("sessions")) == 1


def test_an_id_whose_log_has_gone_on_says_so_until_it_is_imported(run, tmp_path):
    path = agent_logs.save(
        tmp_path / "a.json", agent_logs.export("ses_a", agent_logs.prompt(1, "Weed."))
    )
    run("import", path)
    assert not run("replay", "ses_a").stderr
    agent_logs.save(
        path, agent_logs.export("ses_a", agent_logs.prompt(1, "Weed."), agent_logs.reply(2, "No."))
    )
    assert "has changed since it was imported" in run("replay", "ses_a").stderr
    run("import", path)
    assert not run("replay", "ses_a").stderr
    run("rebuild")
    assert "may have changed since it was imported" in run("replay", "ses_a").stderr


@pytest.mark.parametrize("command", ["why", "search"])
def test_a_phrase_without_quotes_gets_a_hint(run, two_sessions, command):
    assert "in quotes" in run(command, "never", "push", status=1).stderr


def test_simulate_takes_the_option_too(run, two_sessions):
    assert run("simulate", "-s", "older").output == run("simulate", "older").output


def test_an_id_copied_from_the_agent_needs_no_import_first(run, home):
    asked = agent_logs.export("ses_abc", agent_logs.prompt(1, "Weed."))
    agent_logs.save_database(home / ".local/share/opencode/opencode.db", asked)
    assert run.json("replay", "ses_ab")["session"] == "ses_abc"


def test_a_pin_on_an_agents_session_says_how_it_reaches_the_agent(run, tmp_path, two_sessions):
    run("import", family(tmp_path, "ses_a", "ses_child1"))
    assert "plugin" in run("pin", "Never push.", "-s", "ses_a").stderr
    assert not run("pin", "Never push.", "-s", "older").stderr
