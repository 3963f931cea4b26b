"""`evs run` as a user starts it, around small programs."""

import json
import os
import pty
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import evs
from tests.support.mock_model import MockModel
from tests.support.proxy import evs_run, run_environ

pytestmark = pytest.mark.slow

RUN = [sys.executable, "-m", "evs", "run"]
ASK = """
import json, os, sys, urllib.request
body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": input()}]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
print(json.load(urllib.request.urlopen(url, json.dumps(body).encode()))["content"][0]["text"])
sys.exit(3)
"""
SDKS = """
import anthropic, openai
claude, gpt = anthropic.Anthropic(api_key="none"), openai.OpenAI(api_key="none")
schema = {"type": "object", "properties": {}}
function = {"name": "look", "description": "Look.", "parameters": schema}
history = []
for stream in (False, True):
    for create, field, more in (
        (claude.messages.create, "messages", {
            "max_tokens": 9, "system": "Be brief.", "tools": [{"name": "look", "input_schema": schema}]
        }),
        (gpt.chat.completions.create, "messages", {"tools": [{"type": "function", "function": function}]}),
        (gpt.responses.create, "input", {"instructions": "Be kind.", "tools": [{"type": "function", **function}]}),
    ):
        history.append({"role": "user", "content": f"Never push to branch {len(history)}."})
        list(create(model="m", stream=stream, **{field: history}, **more))
        history.append({"role": "assistant", "content": "Done."})
"""  # noqa: E501
COUNT_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(10 + len(seen))
"""


@pytest.fixture
def model():
    with MockModel() as mock:
        yield mock


def ask(model, *options):
    words = [*options, sys.executable, "-c", ASK]
    done = evs_run(*words, environ=run_environ(model.url), input="Hi")
    assert (done.returncode, done.stdout) == (3, "Done.\n")
    return done.stderr


def test_the_command_keeps_its_streams_and_status_and_a_name_can_be_used_again(model, run):
    assert ask(model, "-s", "one") == "1 call was recorded in session one.\n"
    assert ask(model, "-s", "one").endswith("Read it with --frame conversation-1.\n")
    assert [(each["id"], each["calls"]) for each in run.json("sessions")] == [("one", 2)]


def test_each_api_replays_as_the_sdks_sent_it_and_the_other_commands_work(model, run, tmp_path):
    done = evs_run("--", sys.executable, "-c", SDKS, environ=run_environ(model.url))
    [session] = run.json("sessions")
    name = session["id"]
    assert done.stderr == f"6 calls were recorded in session {name}.\n"
    for request in model.requests:
        replayed = run("replay", name, "--call", request.number, "--format", request.format)
        assert json.loads(replayed.stdout) == request.body
    assert session["output_tokens"] > 0
    assert run.json("why", "branch 10", name)["in_context"]
    for words in ("audit", "tree", "status", "log", "stats", "simulate", "remind", "dump", "fork"):
        run(words, name)
    run("export", tmp_path / "dataset")
    run("verify")


def test_a_store_that_cannot_be_written_is_reported_at_the_end(model, tmp_path):
    (broken := tmp_path / "notes.txt").write_text("no database" * 100)
    said = ask(model, "--store", broken)
    assert said.startswith("Warning: 1 call was kept outside the store. ")
    assert "notes.txt" in said
    assert broken.read_text() == "no database" * 100


def test_the_agent_does_not_wait_for_a_locked_store(model, run):
    evs.open().close()
    command = [*RUN, "-s", "one", sys.executable, "-c", ASK]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with closing(sqlite3.connect(os.environ["EVS_STORE"])) as lock:
        lock.execute("BEGIN IMMEDIATE")
        process = subprocess.Popen(command, env=run_environ(model.url), **pipes)
        process.stdin.write(b"Hi\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"Done.\n"
    process.communicate()
    assert run.json("sessions")[0]["calls"] == 1


def test_a_name_that_is_taken_is_refused_before_the_command_starts(model):
    with evs.open() as store:
        store.session("mine").append({"role": "user", "content": "Hi"})
    done = evs_run("-s", "mine", "echo", "started", environ=run_environ(model.url))
    assert (done.returncode, done.stdout) == (1, "")
    assert "Choose another name" in done.stderr


def test_a_known_bypass_is_announced_and_stops_a_replay(model, tmp_path):
    (agent := tmp_path / "opencode").symlink_to(shutil.which("true"))
    ask(model, "-s", "one")
    for options, status, ending in (
        ((), 0, "."),
        (("--replay", "one"), 1, ". The command was not"),
    ):
        done = evs_run(*options, agent, "--pure", environ=run_environ(model.url))
        assert done.returncode == status
        assert f"so the model calls bypass evs{ending}" in done.stderr


def test_a_run_without_a_call_warns_and_leaves_no_session(model, run):
    done = evs_run("sh", "-c", "kill -KILL $$", environ=run_environ(model.url))
    assert done.returncode == 128 + signal.SIGKILL
    assert done.stderr.startswith("Warning: No model call reached evs")
    assert run.json("sessions") == []


def test_a_command_that_is_not_there(model):
    done = evs_run("no-such-agent", environ=run_environ(model.url))
    assert done.returncode == 127
    assert done.stderr == "Warning: Cannot run no-such-agent: No such file or directory.\n"


def test_a_command_is_found_as_a_windows_shell_finds_it(model, tmp_path):
    (tmp_path / "agent.cmd").write_text('#!/bin/sh\necho "$1"\n')
    (tmp_path / "agent.cmd").chmod(0o755)
    code = (
        "import shutil, sys, types; from evs.cli.main import main;"
        "shutil.sys = types.SimpleNamespace(**vars(sys) | {'platform': 'win32'});"
        "shutil._win_path_needs_curdir = lambda *_: False; main()"
    )
    environ = run_environ(model.url) | {"PATH": str(tmp_path), "PATHEXT": ".exe:.cmd"}
    command = [sys.executable, "-c", code, "run", "--", "agent", "two words"]
    done = subprocess.run(command, env=environ, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "two words\n")


def test_an_agent_is_known_by_its_windows_name(model, tmp_path):
    (program := tmp_path / "npm\\claude.cmd").write_text('#!/bin/sh\necho "$1"\n')
    program.chmod(0o755)
    assert evs_run(str(program), environ=run_environ(model.url)).stdout == "--settings\n"


@pytest.mark.parametrize("typed", [True, False], ids=["Ctrl+C", "kill"])
def test_an_interrupt_reaches_the_command_once(model, typed):
    keyboard, terminal = pty.openpty()
    # A session's leader takes the first terminal that it opens as its own.
    opening = ["sh", "-c", f'exec "$@" <{os.ttyname(terminal)}', "sh"] * typed
    command = [*opening, *RUN, sys.executable, "-c", COUNT_SIGNALS]
    options = {"env": run_environ(model.url), "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        assert process.stdout.readline() == b"ready\n"
        if typed:
            os.write(keyboard, b"\x03")
        else:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 11
    os.close(keyboard)
    os.close(terminal)
