import inspect
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

import evs
from evs.agents.importer.batch import import_paths
from evs.agents.sample import SESSION
from evs.cli.web.api import ENDPOINTS
from evs.eventstore import events as ev
from tests.support.requirements import CHECKOUT, CORPUS
from tests.support.session_builder import SessionBuilder
from tests.support.viewer import serving


def every_item(site, name, **query):
    items, total = [], 1
    while len(items) < total:
        page = site.get(name, offset=len(items), **query)
        items, total = items + page["items"], page["total"]
    return items


@pytest.mark.parametrize("path", ["/", *(f"/api/{function.__name__}" for function in ENDPOINTS)])
def test_nothing_is_served_without_the_token(site, path):
    for query in ({}, {"token": ""}, {"token": site.viewer.token[:-1]}, {"token": "é"}):
        response = site.client.get(path, params=query)
        assert (response.status_code, "evs serve" in response.text) == (401, True)


def test_only_a_loopback_host_is_answered(site):
    def status(host):
        headers = {"Host": host, "Authorization": f"Bearer {site.viewer.token}"}
        return site.client.get("/api/sessions", headers=headers).status_code

    foreign = ["evs.invalid", "localhost.invalid:80", "127.0.0.1.invalid", "localhost:80@a.invalid"]
    assert [status(host) for host in foreign] == [403] * 4
    assert [status(host) for host in ("localhost", "LOCALHOST:9000", "[::1]:1")] == [200] * 3


def test_it_answers_get_alone_under_a_strict_policy(site):
    query = {"token": site.viewer.token}
    for method in ("POST", "PUT", "DELETE"):
        assert site.client.request(method, "/api/sessions", params=query).status_code == 405
    assert site.client.get("/static/%2e%2e/server.py").status_code == 404
    for response in (site.client.get("/", params=query), site.client.get("/nothing")):
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert "unsafe" not in policy
        assert response.headers["referrer-policy"] == "no-referrer"


def test_a_request_cannot_name_a_file(site, sample):
    assert "has no session" in site.get("session", 404, session=str(sample))["error"]


@pytest.mark.parametrize(
    ("name", "query", "status", "words"),
    [
        ("call", {"call": "x"}, 400, "call"),
        ("call", {"call": 0}, 404, "no call 0"),
        ("call", {"call": 999}, 404, "has made 48"),
        ("call", {"cal": 1}, 400, "cal"),
        ("chart", {"thread": "zz"}, 404, "no frame"),
        ("items", {"part": "left", "offset": -1}, 400, "offset"),
        ("event", {"seq": 10**30}, 400, "seq"),
        ("event", {"seq": 3, "changed_by": 4}, 404, "did not truncate"),
        ("reduction", {"seq": 3}, 404, "no reduction"),
        ("side", {"seq": 3, "part": "after"}, 404, "no reduction"),
        ("why", {"q": " "}, 400, "nothing to look for"),
        ("why", {}, 400, "`q`"),
    ],
)
def test_a_bad_query_gets_its_cause(site, sample, name, query, status, words):
    assert words in site.get(name, status, session=SESSION, **query)["error"]


def test_the_figures_are_those_of_the_command_line(site, sample, run):
    [listed], stats = site.get("sessions")["sessions"], run.json("stats")
    assert listed.items() >= run.json("sessions")[0].items()
    for shown in (listed, site.get("session", session=SESSION)):
        assert shown["cost"] == pytest.approx(stats["cost"])
        assert shown["peak_pressure"] == stats["peak_pressure"]
    chart, timeline = site.get("chart", session=SESSION), run.json("replay", SESSION, "--timeline")
    assert chart["prompt_tokens"] == [call["prompt_tokens"] for call in timeline["calls"]]
    results = [layer["tokens"] for layer in chart["layers"] if layer["category"] == "tool_results"]
    assert list(map(sum, zip(*results, strict=True))) == [
        call["categories"].get("tool_results", 0) for call in timeline["calls"]
    ]
    assert [miss["cause"] for miss in chart["misses"]] == ["mask", "idle"]


@pytest.mark.parametrize("call", [1, 14, 21, 22, 48])
def test_a_call_is_what_replay_shows(site, sample, run, call):
    def seqs(items):
        return [item["seq"] for item in items]

    context, left = (
        every_item(site, "items", session=SESSION, call=call, part=part)[::-1]
        for part in ("context", "left")
    )
    change = run.json("replay", SESSION, "--call", call, "--diff")
    assert seqs(context) == seqs(run.json("replay", SESSION, "--call", call)["items"])
    assert seqs(item for item in context if item["change"]) == seqs(change["entered"])
    assert seqs(left) == seqs(change["left"])


def test_a_frame_spans_its_calls_each_time_that_it_is_open(site, log):
    story = SessionBuilder(log)
    story.call()
    story.push("a")
    story.call("a")
    story.push("sub", "a", parallel=True)
    story.call("sub")
    story.pop("sub")
    story.call("a")
    story.pop("a")
    story.call()
    story.add(ev.FrameResumed(), frame="a")
    story.call("a")
    spans = site.get("chart", session="story")["spans"]
    assert [(span["frame"], span["from"], span["to"]) for span in spans] == [
        ("root", 0.5, 5.5),
        ("a", 1.5, 3.5),
        ("sub", 1.5, 2.5),
        ("a", 4.5, 5.5),
    ]
    assert len(site.get("chart", session="story", thread="sub")["prompt_tokens"]) == 1


def test_a_frames_changed_files_come_from_its_snapshots(site, tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    with evs.open() as store:
        session = store.session("s")
        session.track_files()
        session.push("Write a file")
        assert site.get("tree", session="s")["frames"][1]["changed_files"] == []
        (tmp_path / "new.txt").write_text("new")
        session.pop("Done.")
    assert site.get("tree", session="s")["frames"][1]["changed_files"] == ["new.txt"]


def test_no_follow_leaves_a_growing_log_alone(log, sample):
    with sample.open("a") as file:
        file.write('{"type": "custom-title", "customTitle": "Renamed"}\n')
    heads = []
    for follow in (False, True):
        with serving(log, follow=follow) as site:
            heads.append(site.get("pulse", session=SESSION)["head"])
    assert heads[0] < heads[1]


@pytest.mark.corpus
def test_every_real_session_can_be_shown(site, log):
    import_paths(log, [CORPUS])
    sessions = site.get("sessions")["sessions"]
    assert len(sessions) > 20
    for session in (listed["id"] for listed in sessions):
        chart = site.get("chart", session=session)
        calls = len(chart["prompt_tokens"])
        assert all(0.5 <= s["from"] <= s["to"] <= calls + 0.5 for s in chart["spans"])
        assert all(min(layer["tokens"]) >= 0 for layer in chart["layers"])
        assert site.get("call", session=session)["context"]["items"]
        for frame in site.get("tree", session=session)["frames"]:
            assert site.get("log", session=session, frame=frame["id"])["items"]
        for mark in chart["reductions"][:2]:
            assert site.get("side", session=session, seq=mark["seq"], part="after")["items"]


def test_the_manual_lists_every_endpoint_with_its_parameters():
    rows = (CHECKOUT / "docs/reference/http-api.md").read_text().splitlines()
    for function in ENDPOINTS:
        [row] = [row for row in rows if row.startswith(f"| `/api/{function.__name__}`")]
        assert all(f"`{name}`" in row for name in list(inspect.signature(function).parameters)[1:])


def test_the_command_prints_its_address_and_ends_on_ctrl_c(sample):
    command = [sys.executable, "-m", "evs", "serve", str(sample), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            assert urlsplit(url).hostname == "127.0.0.1"
            assert urlsplit(url).fragment == f"context?session={SESSION}"
            assert "<title>evs</title>" in httpx.get(url, trust_env=False, timeout=60).text
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()
        assert "Traceback" not in server.stderr.read()


def test_a_port_in_use_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on port {port}" in run("serve", "--port", port, status=1).stderr


def test_without_its_extra_the_command_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "`serve` extra" in run("serve", status=1).stderr
