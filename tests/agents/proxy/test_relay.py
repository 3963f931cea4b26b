"""What passes through the proxy, byte for byte, and what is recorded of it."""

import gzip
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead
from itertools import repeat
from urllib.parse import urlsplit

import brotli
import pytest
import zstandard

from evs.agents import capture
from evs.agents.proxy.manage import ManageMode
from evs.agents.proxy.record import RecordMode
from evs.agents.proxy.routes import Route
from evs.agents.proxy.server import Proxy, Report
from evs.errors import LimitExceeded
from evs.eventstore.log import Log
from evs.projections.history import History
from tests.support.proxy import running, serving
from tests.support.raw_upstream import STREAM, RawUpstream, chunk, whole
from tests.support.requirements import require

WAIT_S = 20
KEY = "planted-key-0123456789abcdef"
CHAT = "/v1/chat/completions"
DONE = b"data: [DONE]\n\n"


class Relay:
    async def answer(self, call):
        await call.relay()

    def close(self):
        return Report()


@contextmanager
def sending(url, target=CHAT, body=b"{}", headers=(), method="POST"):
    """Send exactly these headers, and yield the response before its body is read."""
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=WAIT_S)) as connection:
        named = {name for name, _ in headers}
        connection.putrequest(method, target, "Host" in named, skip_accept_encoding=True)
        length = [("Content-Length", len(body))] if type(body) is bytes else []
        for name, value in [*headers, *length]:
            connection.putheader(name, value)
        connection.endheaders(body, encode_chunked="Transfer-Encoding" in named)
        with connection.getresponse() as response:
            yield response


def send(*arguments, **options):
    with sending(*arguments, **options) as response:
        return response.status, response.read()


def ask(*texts):
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    return json.dumps({"model": "m", "messages": messages}).encode()


def delta(text, finish=None):
    choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": finish}
    event = {"id": "c1", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
    return f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


@contextmanager
def recording(answer):
    """Yield the proxy's URL and the upstream, which has the mode's `report` afterwards."""
    mode = RecordMode(None, "s")
    with RawUpstream(answer) as upstream:
        try:
            with serving(mode, upstream.url) as url:
                yield url, upstream
        finally:
            upstream.report = mode.close()


def said(run):
    return [item["text"] for item in run.json("replay", "s")["items"]]


def test_headers_and_a_compressed_error_arrive_as_they_were_sent():
    error = gzip.compress(b'{"error": {"message": "prompt is too long"}}')
    back = ["Content-Encoding: gzip", "Set-Cookie: a=1", "Set-Cookie: b=2", "x-invented: yes"]
    out = [("anthropic-beta", "oauth-2025-04-20,new"), ("X-Twice", "1"), ("X-Twice", "2")]
    out += [("X-Long", "x" * 20_000)]
    body = b'{ "b":1.0,\n"a":"\\u65e5\xe6\x9c\xac" }'
    answer = whole(error, "400 Too Long", *back)
    with RawUpstream(answer) as upstream, serving(Relay(), upstream.url) as url:
        for _ in range(2):  # the second would carry the first one's cookies
            with sending(url, CHAT, body, out) as response:
                assert (response.status, response.reason) == (400, "Too Long")
                assert response.read() == error
                lines = [f"{name}: {value}" for name, value in response.getheaders()]
                assert lines == [*back, f"Content-Length: {len(error)}"]
    ends = ("Host", urlsplit(upstream.url).netloc), ("Content-Length", str(len(body)))
    expected = ([ends[0], *out, ends[1]], body)
    assert [(got.headers, got.body) for got in upstream.requests] == [expected] * 2


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("POST", "/v1/responses/compact", b"{}"),
        ("POST", "/v1/messages/count_tokens?beta=true", b""),
        ("GET", "/v1/models?a=%2f+b&a=%7E&c", None),
        ("HEAD", "/", None),
        ("DELETE", "//a/../b%2Fc%0A", None),
        ("PUT", "/v1/files", b"\0\xff" * 1_500_000),
        ("PROPFIND", "/elsewhere", b"x"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_any_method_path_and_query_reaches_the_upstream(method, target, body):
    answer = whole(b"", "307 Moved", "Location: /other")
    with RawUpstream(answer) as upstream, serving(Relay(), f"{upstream.url}/v1") as url:
        assert send(url, target, body, method=method) == (307, b"")
    [got] = upstream.requests
    assert (got.method, got.target, got.body) == (method, target, body or b"")
    assert {name for name, _ in got.headers} <= {"Host", "Content-Length"}


def test_an_upload_of_unknown_length_passes():
    with RawUpstream(whole()) as upstream, serving(Relay(), upstream.url) as url:
        send(url, "/v1/files", iter([b"one", b"two"]), [("Transfer-Encoding", "chunked")])
    assert upstream.requests[0].body == b"onetwo"


@pytest.mark.slow
def test_each_chunk_arrives_before_the_next_is_sent_even_inside_a_character(run):
    event = delta("日本語", "stop")
    cut = event.index("本".encode()) + 1
    pieces, taken = [b": ping\n\n", event[:cut], event[cut:], DONE], threading.Semaphore(0)

    def answer():
        for piece in [STREAM, *map(chunk, pieces)]:
            yield piece
            assert taken.acquire(timeout=WAIT_S)
        yield chunk(b"")

    with recording(answer) as (url, _), sending(url, body=ask("Hi")) as response:
        for piece in pieces:
            taken.release()
            assert response.read1() == piece
        taken.release()
        assert response.read() == b""
    assert said(run) == ["Hi", "日本語"]


@pytest.mark.slow
def test_bodies_pass_in_any_encoding_and_are_recorded_if_they_decode(run):
    packers = {"zstd": zstandard.compress, "gzip": gzip.compress, "br": brotli.compress}
    texts = []
    with recording(b"") as (url, upstream):
        for name, pack in packers.items():
            texts.append(f"Is this {name}?")
            body, reply = pack(ask(*texts)), pack(delta(f"It is {name}.", "stop") + DONE)
            upstream.answer = whole(reply, "200 OK", f"Content-Encoding: {name}")
            assert send(url, CHAT, body, [("Content-Encoding", name)]) == (200, reply)
            assert upstream.requests[-1].body == body
            texts.append(f"It is {name}.")
        upstream.answer = whole(b"fine")
        assert send(url, CHAT, b"junk", [("Content-Encoding", "zstd")]) == (200, b"fine")
        assert send(url, CHAT, b"[1") == (200, b"fine")
        assert send(url, "/v1beta/models/g:streamGenerateContent?alt=sse") == (200, b"fine")
        assert send(url, CHAT, ask(*texts, "And this?")) == (200, b"fine")
    assert said(run) == [*texts, "And this?"]
    assert upstream.report == Report(
        "4 calls were recorded in session s.",
        [
            "1 call was not recorded. A body does not decode as 'zstd'.",
            "1 call was not recorded. A request's body is no JSON object.",
            "1 call was not recorded. "
            "evs records the Messages, Chat Completions and Responses APIs.",
            "1 call was recorded without the reply, which evs cannot read.",
        ],
    )


@pytest.mark.slow
@pytest.mark.parametrize("hangs_up", [True, False])
def test_a_call_is_saved_in_order_when_its_stream_stays_open_after_the_last_event(run, hangs_up):
    over = threading.Event()

    def lingering():
        yield STREAM + chunk(delta("One.", "stop") + DONE)
        over.wait(WAIT_S)

    with recording(lingering) as (url, upstream), sending(url, body=ask("A")) as first:
        assert first.read1().endswith(DONE)
        if hangs_up:
            first.fp.raw._sock.shutdown(2)
        upstream.answer = whole(delta("Two.", "stop") + DONE)
        send(url, body=ask("A", "One.", "B"))
    over.set()
    assert said(run) == ["A", "One.", "B", "Two."]
    assert upstream.report == Report("2 calls were recorded in session s.")


@pytest.mark.slow
def test_a_stream_that_breaks_off_does_so_for_the_client_and_is_not_sent_again(run):
    with (
        recording(lambda: [STREAM, chunk(delta("Half")), None]) as (url, upstream),
        pytest.raises(IncompleteRead) as broken,
    ):
        send(url, body=ask("Hi"))
    assert broken.value.partial == delta("Half")
    assert len(upstream.requests) == 1
    assert said(run) == ["Hi", "Half"]
    with Log() as log:
        [call] = History(log, log.find("s")).turns()
    assert "broke off" in run("show", call.record.seq, "-s", "s").stdout


def test_a_client_that_hangs_up_ends_the_upstream_call():
    ended = threading.Event()

    def endless():
        try:
            yield STREAM
            while not ended.wait(0.01):
                yield chunk(b": ping\n\n")
        finally:
            ended.set()

    with RawUpstream(endless) as upstream, serving(Relay(), upstream.url) as url:
        with sending(url) as response:
            response.read1()
        assert ended.wait(WAIT_S)


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_an_upstream_that_hangs_up_is_named_and_asked_once(method):
    with RawUpstream(whole()) as upstream, serving(Relay(), upstream.url) as url:
        send(url)
        upstream.answer = lambda: [None]
        status, body = send(url, f"{CHAT}?key={KEY}", b"", method=method)
    assert (status, len(upstream.requests)) == (502, 2)
    assert json.loads(body)["error"]["message"] == (
        f"evs could not reach {urlsplit(upstream.url).netloc} (ServerDisconnectedError)."
    )


@pytest.mark.slow
def test_keys_reach_the_upstream_and_no_file(run, home, monkeypatch):
    other, cookie = "another-key-0123456789", "cookie-0123456789abcdef"
    monkeypatch.setenv("OTHER_API_KEY", other)
    headers = [("Authorization", f"Bearer {KEY}"), ("Cookie", f"id={cookie}")]
    body = ask(f"env says {KEY} and {other} for call_0123456789abcdef")
    answer = whole(delta(f"So {KEY[:9]}") + delta(KEY[9:], "stop") + DONE)
    with recording(answer) as (url, upstream):
        send(url, f"{CHAT}?key={cookie}", body, headers)
        upstream.answer = whole(f"Wrong key {KEY}".encode(), "401 No", f"Set-Cookie: {cookie}")
        assert send(url, CHAT, body, headers) == (401, f"Wrong key {KEY}".encode())
    assert upstream.requests[0].body == body
    assert set(headers) < set(upstream.requests[0].headers)
    dump = run("dump", "s").stdout
    assert "env says [not stored] and [not stored] for call_0123456789abcdef" in dump
    assert "So [not stored]" in dump
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert [key for key in (KEY, other, cookie) if key in dump or key.encode() in stored] == []
    assert upstream.report.warnings == [
        "2 calls were recorded without a key that the messages held."
    ]


@pytest.mark.parametrize("length", [("Content-Length", 1 << 40), ("Transfer-Encoding", "chunked")])
def test_a_request_past_the_limit_is_refused_before_its_end(monkeypatch, length):
    monkeypatch.setattr(capture, "HTTP_BODY_MAX_BYTES", 1 << 20)
    with (
        recording(whole()) as (url, upstream),
        closing(HTTPConnection(urlsplit(url).netloc, timeout=WAIT_S)) as connection,
    ):
        connection.putrequest("POST", CHAT)
        connection.putheader(*length)
        connection.endheaders(chunk(b" " * (1 + (1 << 20))))
        response = connection.getresponse()
        assert (response.status, b"limit of 1 MiB" in response.read()) == (413, True)
    assert not upstream.requests


@pytest.mark.parametrize(
    ("name", "pack"),
    [("gzip", gzip.compress), ("zstd", zstandard.compress), ("br", brotli.compress)],
)
def test_a_body_is_not_unpacked_past_the_limit(monkeypatch, name, pack):
    monkeypatch.setattr(capture, "HTTP_BODY_MAX_BYTES", 1 << 20)
    assert len(capture.decompress(pack(bytes(1 << 20)), name)) == 1 << 20
    with pytest.raises(LimitExceeded):
        capture.decompress(pack(bytes(3 << 20)), name)


def test_a_reply_past_the_limit_passes_unrecorded_or_is_refused_if_evs_must_hold_it(
    monkeypatch, run
):
    monkeypatch.setattr(capture, "HTTP_BODY_MAX_BYTES", 10_000)
    with recording(whole(long := delta("More. ") * 100)) as (url, _):
        assert send(url, body=ask("Go.")) == (200, long)
    assert "too long" in run.json("replay", "s", "--call", 1)["note"]

    def endless():
        yield STREAM
        yield from repeat(chunk(long))

    with Log(None) as log, RawUpstream(endless) as upstream:
        mode = ManageMode(log, "held", budget=None, frames=True)
        with serving(mode, upstream.url) as url:
            status, body = send(url, body=ask("Go."))
        mode.close()
    assert status == 502 and b"over evs's limit" in body


def test_users_who_open_alike_are_not_recorded_as_one(run):
    talks = [["Hi.", "Yes.", f"I am {name}.", "Yes.", "Bye."] for name in ("Ada", "Lin")]
    with recording(whole(delta("Yes.", "stop"))) as (url, upstream):
        for length in (1, 3, 5):
            for talk in talks:
                send(url, body=ask(*talk[:length]))
    frame = upstream.report.summary.partition("Read it with --frame ")[2].rstrip(".")
    beside = [item["text"] for item in run.json("replay", "s", "--frame", frame)["items"]]
    assert sorted([said(run), beside]) == [[*talk, "Yes."] for talk in talks]


@pytest.mark.slow
def test_recording_goes_on_after_its_process_dies(run):
    mode = RecordMode(None, "s")
    with RawUpstream(whole(delta("Yes.", "stop"))) as upstream, serving(mode, upstream.url) as url:
        send(url, "/v1/models")
        while mode._process is None:
            send(url, "/v1/models")
        mode._process.kill()
        assert send(url, body=ask("A"))[0] == send(url, body=ask("A", "Yes.", "B"))[0] == 200
    report = mode.close()
    [warning] = report.warnings
    assert report.summary == "1 call was recorded in session s."
    assert warning.startswith("1 call was kept outside the store. The recording process ended.")
    assert said(run) == ["A", "Yes.", "B", "Yes."]


@pytest.mark.slow
def test_the_user_is_told_where_a_second_conversation_went(run):
    with recording(whole(delta("Yes.", "stop"))) as (url, upstream):
        for name in ("first", "second"):
            send(url, body=ask(name), headers=[("thread-id", name)])
    frame = upstream.report.summary.partition("Read it with --frame ")[2].rstrip(".")
    assert run.json("replay", "s", "--frame", frame, "--call", 1)["items"][0]["text"] == "second"


def test_a_websocket_is_refused_at_once_and_so_is_a_web_page():
    with RawUpstream(whole()) as upstream, serving(Relay(), upstream.url) as url:
        upgrade = [("Connection", "Upgrade"), ("Upgrade", "websocket")]
        assert send(url, "/v1/responses", None, upgrade, "GET")[0] == 426
        assert send(url, headers=[("Host", "page.example")])[0] == 403
    assert upstream.requests == []


def test_only_the_runs_plugin_may_name_an_upstream():
    proxy = Proxy(Relay(), {})
    url = proxy.open_plugin_port()
    with RawUpstream(whole()) as upstream, running(proxy):
        for token, status in (("wrong", 403), ("", 403), (proxy.token, 200)):
            assert send(url, headers=[("x-evs-upstream", f"{token} {upstream.url}")])[0] == status
    [got] = upstream.requests
    assert proxy.token not in str(got)


def test_a_chatgpt_login_goes_to_its_own_backend():
    with RawUpstream(whole()) as api, RawUpstream(whole()) as chatgpt:
        route = Route(f"{api.url}/v1", chatgpt=f"{chatgpt.url}/codex")
        with serving(Relay(), route) as url:
            send(url, "/v1/responses?a=1", headers=[("ChatGPT-Account-ID", "7")])
            send(url, "/v1/responses")
    assert [got.target for got in chatgpt.requests] == ["/codex/responses?a=1"]
    assert [got.target for got in api.requests] == ["/v1/responses"]


def test_the_users_http_proxy_is_used_and_their_netrc_is_not(home):
    (home / ".netrc").write_text("default login me password secret\n")
    with (
        RawUpstream(whole(b"direct"), host="127.0.0.2") as remote,
        RawUpstream(whole(b"direct")) as local,
        RawUpstream(whole(b"proxied")) as company,
    ):
        for upstream, exempt, way in (
            (remote, "", b"proxied"),
            (remote, "127.0.0.2", b"direct"),
            (local, "", b"direct"),
        ):
            environ = {"HTTP_PROXY": company.url, "NO_PROXY": exempt}
            with serving(Relay(), upstream.url, environ) as url:
                assert send(url) == (200, way)
    assert [got.target for got in company.requests] == [remote.url + CHAT]
    assert "Authorization" not in str(company.requests + remote.requests + local.requests)


def test_a_certificate_is_checked_against_the_authorities_that_the_agent_has(tmp_path):
    require(shutil.which("openssl"), "needs the openssl command")
    pem, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=m -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", pem, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    with RawUpstream(whole(b"fine"), tls=tls) as upstream:
        # Node passes over a file that is missing.
        with serving(Relay(), upstream.url, {"NODE_EXTRA_CA_CERTS": str(tmp_path / "no")}) as url:
            status, body = send(url)
        assert (status, upstream.requests) == (502, [])
        assert b"signed certificate" in body
        with serving(Relay(), upstream.url, {"NODE_EXTRA_CA_CERTS": str(pem)}) as url:
            assert send(url) == (200, b"fine")
