"""The four real agents under `evs run`: each request that the mock got replays as it was sent."""

import base64
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from evs.eventstore.log import Log
from evs.projections.history import History
from tests.support import codex_process, mock_replies, pi_process
from tests.support.claude_code_process import ClaudeCode
from tests.support.mock_model import MockModel, Reply, Request
from tests.support.opencode_process import OpenCode, calls, echo
from tests.support.proxy import evs_run, run_environ
from tests.support.raw_upstream import RawUpstream, whole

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


def make_login_token():
    """Return an unsigned token that has the claims of a ChatGPT login."""
    account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"}
    parts = [{"alg": "none"}, {"exp": 2**32, "https://api.openai.com/auth": account}, "none"]
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return ".".join(part.decode().rstrip("=") for part in encoded)


@pytest.mark.parametrize("agent", ["codex", "pi"])
def test_under_a_chatgpt_login_the_websocket_gives_way_and_zstd_is_read(run, home, tmp_path, agent):
    asked, token = Request(1, "responses", "", {}, {"model": "m"}), make_login_token()
    response = mock_replies.responses_reply(asked, Reply("Done."), 9, "")
    stream = "".join(f"data: {json.dumps(e)}\n\n" for e in mock_replies.responses_events(response))

    def answer():
        found = upstream.requests[-1].target.endswith("/responses")
        yield whole(stream.encode(), "200 OK") if found else whole(b"{}", "404 Not Found")

    with RawUpstream(answer) as upstream:
        if agent == "pi":
            environ = pi_process.configure(home, upstream, token, "openai-codex-responses")
            words, settings = [*pi_process.command(), "-p"], home / ".pi/agent/models.json"
        else:
            environ = codex_process.configure(home, upstream, "", built_in=True)
            del environ["CODEX_API_KEY"]
            tokens = dict.fromkeys(("id_token", "access_token", "refresh_token"), token)
            login = {"auth_mode": "chatgpt", "tokens": tokens | {"account_id": "account"}}
            settings = home / ".codex/auth.json"
            settings.write_text(json.dumps(login | {"last_refresh": "2099-01-01T00:00:00Z"}))
            words = [codex_process.program(), "exec", "--skip-git-repo-check"]
            words += ["-c", f'chatgpt_base_url="{upstream.url}/backend-api"']
        record([*words, "Work."], environ, tmp_path, settings)
    [call] = [got for got in upstream.requests if got.target.endswith("/responses")]
    headers = {name.lower(): value for name, value in call.headers}
    assert headers["chatgpt-account-id"] == "account"
    assert headers["authorization"] == f"Bearer {token}"
    sent = json.loads(zstandard.ZstdDecompressor().decompressobj().decompress(call.body))
    assert json.loads(run("replay", "real", "--call", 1, "--format", "responses").stdout) == sent


def test_killing_the_run_leaves_the_settings_and_the_history(home, tmp_path):
    def kill(request):
        os.killpg(process.pid, signal.SIGKILL)
        return "Too late."

    with MockModel(kill) as model:
        environ = run_environ(model.url) | codex_process.configure(home, model, KEY)
        before = (settings := home / ".codex/config.toml").read_bytes()
        command = [sys.executable, "-m", "evs", "run", codex_process.program(), "exec"]
        command += ["--skip-git-repo-check", "Remember me."]
        options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL, "start_new_session": True}
        process = subprocess.Popen(command, env=environ | {"TMPDIR": str(tmp_path)}, **options)
        assert process.wait(240) == -signal.SIGKILL
    assert settings.read_bytes() == before
    [rollout] = (home / ".codex/sessions").rglob("*.jsonl")
    assert "Remember me." in rollout.read_text()
