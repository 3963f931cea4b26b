"""The four real agents under `evs run`: each request that the mock got replays as it was sent."""

import json
import os
from pathlib import Path

import pytest

from evs.eventstore.log import Log
from evs.projections.history import History
from tests.support import codex_process, pi_process
from tests.support.claude_code_process import ClaudeCode
from tests.support.mock_model import MockModel, Reply
from tests.support.opencode_process import OpenCode, calls, echo
from tests.support.proxy import evs_run

pytestmark = pytest.mark.slow

KEY = "planted-key-0123456789abcdef"
PRINT = "printf %s-output 日本語"


def in_order(*replies):
    """Return a script that gives these replies to the requests that offer tools."""
    left = list(replies)
    return lambda request: left.pop(0) if request.body.get("tools") else "Aside."


def record(words, environ, folder, settings, prompt=""):
    before = settings.read_bytes()
    done = evs_run("-s", "real", "--", *words, environ=environ, cwd=folder, input=prompt)
    assert done.returncode == 0, done.stderr
    assert "Done." in done.stdout
    assert settings.read_bytes() == before
    return done


def assert_exact(run, model, done, *, turns):
    """Every call replays equal to a request, and the main thread's come in order."""
    assert model.refused == []
    assert done.stderr.endswith(f"{len(model.requests)} calls were recorded in session real.\n")
    with Log() as log:
        made = History(log, log.find("real")).state.calls
    replayed, main = [], []
    for seq, call in made.items():
        when = ("--call", call.number) if call.number else ("--at", seq)
        words = ("--frame", call.frame.id, *when, "--format", call.event.format)
        replayed.append(json.loads(run("replay", "real", *words).stdout))
        main += replayed[-1:] * (call.frame.id == "root")
    sent = [request.body for request in model.requests]
    assert [body for body in sent if body not in replayed] == []
    assert len(main) == turns
    assert main == [body for body in sent if body in main]
    assert "日本語-output" in json.dumps(main, ensure_ascii=False)
    stored = b"".join(p.read_bytes() for p in Path(os.environ["EVS_STORE"]).parent.glob("evs.db*"))
    assert KEY.encode() not in stored
    assert KEY not in run("dump", "real").stdout + done.stdout + done.stderr


def test_claude_code_whose_settings_name_a_gateway(run, home, tmp_path):
    task = {"description": "Look", "prompt": "Look around.", "run_in_background": False}
    script = in_order(
        Reply(thinking="First.", calls=[("Bash", {"command": PRINT}), ("Bash", {"command": "ls"})]),
        Reply(calls=[("Agent", task)]),
        "Nothing here.",
        "Done.",
    )
    with MockModel(script) as model, MockModel() as unused:
        claude = ClaudeCode(home, tmp_path, unused, ANTHROPIC_API_KEY=KEY)
        (settings := home / ".claude/settings.json").parent.mkdir()
        settings.write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": f"{model.url}/gateway"}}))
        own = json.dumps({"env": {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: blue"}})
        words = [claude.program, "-p", "--settings", own, "--permission-mode", "default"]
        words += ["--allowedTools", "Bash", "Agent"]
        done = record(words, claude.environ, tmp_path, settings, "Work.")
    assert unused.requests == []
    assert {r.path.partition("?")[0] for r in model.requests} == {"/gateway/v1/messages"}
    assert {(r.headers["x-api-key"], r.headers["x-team"]) for r in model.requests} == {
        (KEY, "blue")
    }
    assert_exact(run, model, done, turns=3)
    # The same calls, imported from Claude Code's own log, are counted once.
    run("import", home / ".claude/projects")
    totals = run.json("stats")
    assert (totals["sessions"], totals["calls"]) == (2, len(model.requests))


@pytest.mark.parametrize("built_in", [False, True], ids=["own provider", "built-in provider"])
def test_codex(run, home, tmp_path, built_in):
    script = in_order(Reply(calls=[("exec_command", {"cmd": PRINT})]), "Done.")
    with MockModel(script) as model:
        environ = codex_process.configure(home, model, KEY, built_in=built_in)
        words = [codex_process.program(), "exec", "--skip-git-repo-check"]
        words += ["-c", 'model="chosen"'] * built_in
        done = record([*words, "Work."], environ, tmp_path, home / ".codex/config.toml")
    assert_exact(run, model, done, turns=2)
    assert model.requests[0].body["model"] == ("chosen" if built_in else "mock-model")
    assert "Reconnecting" not in done.stderr
    [rollout] = (home / ".codex/sessions").rglob("*.jsonl")
    first = json.loads(rollout.read_text().partition("\n")[0])
    assert first["payload"]["model_provider"] == ("openai" if built_in else "mock")


@pytest.mark.parametrize("sdk", ["openai-compatible", "anthropic"])
def test_opencode(run, home, tmp_path, sdk):
    with OpenCode(tmp_path, sdk, **{"$schema": "none"}) as opencode:
        opencode.replies = [calls(echo("日本語")), "Done."]
        settings = home / ".config/opencode/opencode.json"
        words = [opencode.program, "run"]
        done = record(words, opencode.environ, opencode.project, settings, "Work.")
    assert {request.path.count("/v1") for request in opencode.model.requests} == {1}
    assert all("x-evs-upstream" not in request.headers for request in opencode.model.requests)
    assert_exact(run, opencode.model, done, turns=2)


@pytest.mark.parametrize("api", ["openai-completions", "anthropic-messages", "openai-responses"])
def test_pi(run, home, tmp_path, api):
    with MockModel(in_order(Reply(calls=[("bash", {"command": PRINT})]), "Done.")) as model:
        environ = pi_process.configure(home, model, KEY, api)
        words = [*pi_process.command(), "-p", "Work."]
        done = record(words, environ, tmp_path, home / ".pi/agent/models.json")
    assert_exact(run, model, done, turns=2)
