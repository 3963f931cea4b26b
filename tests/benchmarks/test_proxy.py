"""A tool loop whose requests grow to 500 kB: directly, under `evs run`, and under claude-tap."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from evs.eventstore.log import Log
from evs.projections.history import History
from evs.projections.render import render_call
from tests.support import mock_replies
from tests.support.mock_model import Reply, Request
from tests.support.proxy import run_environ
from tests.support.raw_upstream import RawUpstream, whole
from tests.support.requirements import require

CALLS = 120
ROUNDS = 5
RESULT_CHARS = 3_900
HEADERS = {
    "content-type": "application/json",
    "x-api-key": "none",
    "anthropic-version": "2023-06-01",
}


def write_loop():
    """Return each request's bytes and its streamed response. The tool reads Python's own source."""
    source = "".join(p.read_text() for p in sorted(Path(os.__file__).parent.glob("[a-d]*.py")))
    tool = {"name": "read", "description": source[:6_000], "input_schema": {"type": "object"}}
    messages = [{"role": "user", "content": "Read the library."}]
    body = {"model": "claude-sonnet-4-5", "max_tokens": 999, "stream": True, "messages": messages}
    body |= {"system": source[6_000:12_000], "tools": [tool]}
    loop = []
    for number in range(1, CALLS + 1):
        request = json.dumps(body).encode()
        reply = Reply(f"Part {number} is next.", [("read", {"part": number})])
        asked = Request(number, "anthropic", "/v1/messages", {}, body)
        response = mock_replies.anthropic_reply(asked, reply, len(request) // 4, "")
        events = mock_replies.anthropic_events(response)
        stream = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        loop.append((request, stream.encode()))
        result = {"type": "tool_result", "tool_use_id": response["content"][-1]["id"]}
        result["content"] = source[12_000 + number * RESULT_CHARS :][:RESULT_CHARS]
        messages.append({"role": "assistant", "content": response["content"]})
        messages.append({"role": "user", "content": [result]})
    return loop


def time_calls(url, upstream, loop):
    """Return the median time of the later half of the calls, which follow without a pause."""
    times = []
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        for request, stream in loop:
            upstream.answer = whole(stream, "200 OK", "Content-Type: text/event-stream")
            begun = time.perf_counter()
            connection.request("POST", "/v1/messages", request, HEADERS)
            answer = connection.getresponse().read()
            times.append(time.perf_counter() - begun)
            assert (answer, upstream.requests.pop().body) == (stream, request)
    return median(times[CALLS // 2 :])


@contextmanager
def direct(upstream, folder):
    yield upstream


@contextmanager
def under_evs(upstream, folder):
    command = [sys.executable, "-m", "evs", "run", "-s", "loop", "--store", folder / "evs.db"]
    command += ["sh", "-c", "echo $ANTHROPIC_BASE_URL; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=run_environ(upstream), text=True, **pipes) as process:
        yield process.stdout.readline().strip()


@contextmanager
def under_claude_tap(upstream, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["claude-tap", "--tap-no-launch", "--tap-no-live", "--tap-no-open"]
    command += ["--tap-host", "127.0.0.1", "--tap-port", str(port), "--tap-target", upstream]
    environ = run_environ(upstream) | {"CLOUDTAP_DB": str(folder / "traces.sqlite3")}
    environ |= {"HTTPS_PROXY": upstream, "NO_PROXY": "127.0.0.1"}
    with subprocess.Popen(command, env=environ, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(30)
            finally:
                process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_recording_against_claude_tap(bench, benchmark, tmp_path_factory):
    require(shutil.which("claude-tap"), "needs claude-tap, which `make bench` installs")
    loop = write_loop()
    assert len(loop[-1][0]) >= 500_000
    ways = {"evs": under_evs, "claude-tap": under_claude_tap, "direct": direct}
    times, folders = {name: [] for name in ways}, {}

    def each_way():
        for name, way in ways.items():
            folders[name] = tmp_path_factory.mktemp(name)
            with RawUpstream(whole()) as upstream, way(upstream.url, folders[name]) as url:
                times[name].append(time_calls(url, upstream, loop))

    benchmark.pedantic(each_way, rounds=ROUNDS)
    base = median(times.pop("direct"))
    added = {name: median(taken) - base for name, taken in times.items()}
    disk = {name: sum(p.stat().st_size for p in folders[name].glob("*.*")) for name in times}
    with Log(folders["evs"] / "evs.db") as log:
        history = History(log, log.find("loop"))
        assert render_call(history, history.call(CALLS), "anthropic").body == json.loads(
            loop[-1][0]
        )
    bench.compare("`evs run`, time added to a call", added, {"claude-tap": 0.5})
    bench.report("`evs run`, time added to a call", added["evs"], "the call itself", base)
    bench.compare(f"`evs run`, disk for {CALLS} calls", disk, {"claude-tap": 0.25}, "B")
