"""`evs compact` and `evs status`."""

import json

import pytest

import evs
from tests.support.agent_loop import reply, say, work

RULE = "Never touch the billing tables."


@pytest.fixture
def session():
    with evs.open() as store:
        session = store.session("fix-auth")
        session.pin("Use tabs.\x1b[2J")
        session.push("Find the cause", "A failing test")
        for text in ("Look into it.", RULE, "Go on."):
            say(session, text)
            reply(session)
        work(session, 20)
        yield session


@pytest.fixture
def imported(tmp_path):
    """A pi log of ten long turns."""
    time = "2026-01-01T00:00:00Z"
    records = [{"type": "session", "version": 3, "id": "pi-1", "timestamp": time, "cwd": "/app"}]
    for n in range(20):
        message = {"role": "user", "content": [{"type": "text", "text": f"Question {n}."}]}
        if n % 2:
            content, usage = (
                [{"type": "text", "text": "word " * 900}],
                {"input": 30_000, "output": 9},
            )
            message = {"role": "assistant", "content": content, "model": "m", "usage": usage}
        parent = str(n - 1) if n else None
        records.append({"type": "message", "id": str(n), "parentId": parent, "timestamp": time,
                        "message": message})  # fmt: skip
    (tmp_path / "pi.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return tmp_path / "pi.jsonl"


def test_a_dry_run_prints_the_plan_that_is_then_carried_out(run, session):
    head = session.head
    shown = run("compact", "fix-auth", "--budget", 8000, "--dry-run").stdout
    plan = run.json("compact", "fix-auth", "--budget", 8000, "--dry-run")
    assert "summarise" in shown and "\x1b" not in shown and session.head == head
    report = run.json("compact", "-s", "fix-auth", "--budget", 8000)
    kept = [row["seq"] for row in plan["messages"] if row["fate"] != "summarised"]
    assert sorted(i.seq for i in session.context().items if i.seq <= head) == sorted(kept)
    assert report["tokens_after"] == session.context().tokens <= plan["tokens_after"] <= 8000


def test_status_shows_the_stack_the_summary_and_the_pressure(run, session):
    before = run.json("status", "fix-auth", "--budget", 20_000)
    assert [level["title"] for level in before["stack"]] == ["fix-auth", "Find the cause"]
    assert before["pressure"] == pytest.approx(session.context().tokens / 20_000, abs=1e-3)
    assert before["summary"] is None
    assert "Compacted" in run("compact", "fix-auth").stdout
    shown = run("status", "fix-auth", "--budget", 20_000).stdout
    assert all(text in shown for text in ("A failing test", "Use tabs.", RULE, "20.0k budget"))
    assert "\x1b" not in shown and "<evs-" not in shown


def test_a_fallback_is_shown(run, session, tmp_path):
    (tmp_path / "p.toml").write_text('[summariser]\nfunction = "builtins:int"')
    assert "TypeError" in run("compact", "fix-auth", "--policies", tmp_path / "p.toml").stdout
    assert run.json("status", "fix-auth")["last_compaction"]["fallback"] == "failed"


def test_a_budget_that_is_too_small_gives_the_numbers(run, session):
    assert "for pins" in run("compact", "fix-auth", "--budget", 100, status=1).stderr


def test_nothing_to_compact(run, session):
    assert "Nothing to compact" in run("compact", "fix-auth", "--budget", 900_000).stderr


def test_an_imported_session_is_only_read(run, imported):
    assert run.json("compact", imported, "--budget", 8000, "--dry-run")["changes"]
    assert "--dry-run" in run("compact", imported, status=1).stderr
    status = run.json("status", imported)
    assert status["reported_tokens"] == 30_000 < status["tokens"] < 32_000
    assert status["reductions"] == {}


@pytest.mark.parametrize("command", ["status", "compact --dry-run", "remind", "boot"])
def test_a_budget_can_be_written_as_evs_prints_it(run, command):
    run("append", "--session", "short", "Fix the login bug.")
    words = *command.split(), "short", "--budget"
    assert run.json(*words, "2.5k") == run.json(*words, 2_500)
    assert "not a valid number of tokens" in run(*words, "lots", status=2).stderr
