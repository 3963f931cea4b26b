"""`evs run --replay`: a recorded run, played to a client with no model."""

import json
import os
import random
import sys
import uuid
from contextlib import contextmanager

import anthropic
import pytest

from evs.agents.capture import CaptureWriter, HttpCapture, parse_capture
from evs.agents.proxy.replay import ReplayMode
from evs.errors import NotFound
from evs.projections.history import History
from evs.providers.formats import FORMATS
from evs.providers.stream_writer import write_error_event, write_stream
from evs.providers.streams import parse_wire_response
from evs.runtime.session import Store
from tests.support import http_agent, mock_replies
from tests.support.http_agent import PATHS, post
from tests.support.mock_model import MockModel, Reply, Request
from tests.support.proxy import evs_run, run_environ, serving


@pytest.fixture
def store():
    with Store(os.environ["EVS_STORE"]) as opened:
        yield opened


def ask(text, fmt="anthropic", **params):
    field = "input" if fmt == "responses" else "messages"
    return {"model": "m", "max_tokens": 9, field: [{"role": "user", "content": text}]} | params


def answer(reply, fmt="anthropic", number=1):
    reply = Reply(reply) if isinstance(reply, str) else reply
    return mock_replies.FORMATS[fmt][0](Request(number, fmt, "", {}, {}), reply, 50, "signed")


def record(store, *exchanges, path=PATHS["anthropic"], folder="."):
    """Each exchange is a request, a response as an object or bytes, and perhaps a status."""
    writer = CaptureWriter(store.log, "run", folder, "run")
    for body, response, *status in exchanges:
        data = response if isinstance(response, bytes) else json.dumps(response).encode()
        capture = HttpCapture("POST", path, {}, json.dumps(body).encode(), chunks=[data])
        capture.status = status[0] if status else 200
        writer.write(parse_capture(capture), capture.began)


@contextmanager
def playing(store, path=PATHS["anthropic"]):
    """Yield the URL and the mode. The upstream is a mock, which must see nothing."""
    mode = ReplayMode(History(store.log, store.log.find("run")))
    with MockModel() as model, serving(mode, model.url) as url:
        yield url + path, mode
    assert not model.requests + model.refused


def said(text):
    return json.loads(text)["content"][0]["text"]


def read_files(calls):
    def script(request):
        if request.number == calls:
            return "All read."
        return Reply(calls=[("read", {"name": f"f{request.number}"})], thinking="Next.")

    return script


@pytest.mark.slow
def test_a_run_of_120_calls_plays_with_the_mock_stopped():
    command = [sys.executable, http_agent.__file__, "anthropic"]
    with MockModel(read_files(120), check_signatures=False) as model:
        environ = run_environ(model.url)
        first = evs_run("-s", "long", *command, "Read all.", environ=environ)
    assert (first.returncode, len(model.requests)) == (0, 120)
    again = evs_run("--replay", "long", *command, "Read all.", environ=environ)
    assert (again.returncode, again.stdout) == (0, first.stdout)
    assert "Played 120 of the 120 calls in session long." in again.stderr
    assert "1 id (" in again.stderr and "1 time (" in again.stderr
    other = evs_run("--replay", "long", *command, "Read none.", environ=environ)
    assert other.returncode == 1
    assert 'call 1 at messages[0].content[0].text:\n  recorded: "Read all."' in other.stderr


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("stream", [False, True])
def test_each_format_gets_its_reply_and_usage(store, fmt, stream):
    whole = answer(Reply("Nine.", [("read", {"name": "a"})], thinking="Hm."), fmt)
    record(store, (ask("Go", fmt, stream=stream), whole), path=PATHS[fmt])
    with playing(store, PATHS[fmt]) as (url, mode):
        status, text = post(url, ask("Go", fmt, stream=stream))
    assert (status, text.startswith("{")) == (200, not stream)
    assert (
        parse_wire_response(text, fmt).response.messages
        == parse_wire_response(whole, fmt).response.messages
    )
    assert parse_wire_response(text, fmt).response.usage.input == 50
    assert mode.close().summary == "Played 1 of the 1 calls in session run."


def test_shuffled_requests_with_fresh_ids_get_their_own_answers(store):
    orders = [str(uuid.UUID(int=n * 7919**9)) for n in range(1, 9)]

    def look_up(order):
        return ask(f"Look up {order}", system=f"Session {uuid.uuid4()}")

    record(store, *((look_up(order), answer(order, number=n)) for n, order in enumerate(orders)))
    random.Random(1).shuffle(orders)
    with playing(store) as (url, mode):
        assert [said(post(url, look_up(order))[1]) for order in orders] == orders
    report = mode.close()
    assert not (report.failed or report.warnings)
    assert "8 of them differed only in 8 ids" in report.summary


def test_requests_that_only_fresh_ids_tell_apart_are_reported(store):
    record(store, *((ask(f"Job {uuid.uuid4()}"), answer(text)) for text in "ab"))
    with playing(store) as (url, mode):
        assert [said(post(url, ask(f"Job {uuid.uuid4()}"))[1]) for _ in "ab"] == ["a", "b"]
    assert "1 of the requests fitted several calls" in mode.close().warnings[0]


def test_repeats_play_in_order_and_one_too_many_fails(store):
    record(store, *((ask("Roll"), answer(n, number=int(n))) for n in "361"))
    with playing(store) as (url, mode):
        assert [said(post(url, ask("Roll"))[1]) for _ in range(3)] == list("361")
        assert post(url, ask("Roll"))[0] == 400
    report = mode.close()
    assert report.failed
    assert report.warnings == ["Request 4 departs from the recording, which ends after 3 calls."]


def test_after_a_departure_nothing_more_is_answered(store):
    record(store, (ask("One"), answer("1")), (ask("Two"), answer("2")))
    with playing(store) as (url, mode):
        status, text = post(url, ask("Ono"))
        assert (status, post(url, ask("Two"))[0]) == (400, 400)
    report = mode.close()
    assert report.failed and report.warnings[0].endswith('recorded: "One"\n  sent:     "Ono"')
    assert report.warnings[0] in json.loads(text)["error"]["message"]


def test_a_client_that_stops_early_fails(store):
    record(store, (ask("One"), answer("1")), (ask("Two"), answer("2")))
    with playing(store) as (url, mode):
        post(url, ask("One"))
    report = mode.close()
    assert report.failed and report.warnings == ["The command ended before it made call 2."]


def test_failures_play_as_recorded(store):
    def error(code, message):
        return {"type": "error", "error": {"type": code, "message": message}}

    broken = write_stream(answer("Half"), "anthropic", whole=False)
    broken.append(write_error_event("anthropic", {"type": "overloaded_error", "message": "."}))
    too_long = "prompt is too long: 9 tokens > 8 maximum"
    record(
        store,
        (ask("Retry"), error("rate_limit_error", "Slow down"), 429),
        (ask("Retry"), answer("Now")),
        (ask("Long"), error("invalid_request_error", too_long), 400),
        (ask("Stream", stream=True), b"".join(broken)),
    )
    with playing(store, "") as (url, mode):
        messages, pieces = anthropic.Anthropic(base_url=url, api_key="none").messages, []
        assert messages.create(**ask("Retry")).content[0].text == "Now"
        with pytest.raises(anthropic.BadRequestError, match=too_long):
            messages.create(**ask("Long"))
        with (
            pytest.raises(anthropic.APIStatusError, match="overloaded_error"),
            messages.stream(**ask("Stream")) as stream,
        ):
            pieces += stream.text_stream
    assert pieces == ["Half"] and not mode.close().failed


def test_tools_get_this_runs_folder_and_ids(store):
    old, new = uuid.uuid4(), uuid.uuid4()
    call = Reply(calls=[("read", {"name": f"/recorded/app/{old}.txt"})])
    record(store, (ask(f"In /recorded/app, run {old}"), answer(call)), folder="/recorded/app")
    with playing(store) as (url, _):
        text = post(url, ask(f"In {os.getcwd()}, run {new}"))[1]
    assert json.loads(text)["content"][0]["input"] == {"name": f"{os.getcwd()}/{new}.txt"}


def test_other_routes_are_answered_here_and_reported(store):
    record(store, (ask("One"), answer("1")))
    with playing(store) as (url, mode):
        assert json.loads(post(url + "/count_tokens", ask("One"))[1])["input_tokens"] > 0
        assert post(url.replace("messages", "embeddings"), {})[0] == 404
        post(url, ask("One"))
    report = mode.close()
    assert (report.failed, len(report.warnings)) == (False, 2)


def test_a_chain_of_held_responses_and_a_compaction_play(store):
    first, second = ask("One", "responses"), ask("Two", "responses", previous_response_id="resp_1")
    replies = [answer(str(n), "responses", n) for n in (1, 2)]
    record(store, *zip((first, second), replies, strict=True), path=PATHS["responses"])
    summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "e30="}
    compact = {"model": "m", "previous_response_id": "resp_2"}
    compacted = {"id": "c", "object": "response.compaction", "output": [*first["input"], summary]}
    record(store, (compact, compacted), path="/v1/responses/compact")
    with playing(store, PATHS["responses"]) as (url, mode):
        got = [json.loads(post(url, body)[1])["output"] for body in (first, second)]
        assert got == [reply["output"] for reply in replies]
        assert json.loads(post(url + "/compact", compact)[1])["output"] == compacted["output"]
    assert not mode.close().failed


def test_erased_text_stays_erased_and_is_no_departure(store, run):
    record(store, (ask("Log in with hunter2222."), answer("I used hunter2222.")))
    run("erase", "hunter2222", "--yes")
    with playing(store) as (url, mode):
        text = post(url, ask("Log in with hunter2222."))[1]
    report = mode.close()
    assert said(text).startswith("I used") and "hunter2222" not in text + report.summary
    assert not report.failed and report.summary.endswith("differed only in erased text.")


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_opens_with_the_providers_compaction_plays_whole(store, stream):
    reply = answer("Next.")
    reply["content"].insert(0, {"type": "compaction", "content": "So far: one."})
    record(store, (ask("One", stream=stream), reply))
    with playing(store) as (url, _):
        wire = parse_wire_response(post(url, ask("One", stream=stream))[1], "anthropic")
    assert wire.body["content"] == reply["content"]


def test_a_session_without_requests_is_refused(store):
    store.session("run").append({"role": "user", "content": "Hi"})
    with pytest.raises(NotFound, match="holds no requests as they were sent"):
        ReplayMode(History(store.log, store.log.find("run")))


def test_a_client_that_sends_a_reply_back_with_its_empty_fields_plays_again(store):
    first, reply = ask("One", "openai"), answer("Done.", "openai")
    reply["choices"][0]["message"] |= {"refusal": None, "annotations": []}

    def follow_up(response):
        said = [response["choices"][0]["message"], {"role": "user", "content": "Two"}]
        return first | {"messages": first["messages"] + said}

    exchanges = (first, reply), (follow_up(reply), answer("Again.", "openai", 2))
    record(store, *exchanges, path=PATHS["openai"])
    with playing(store, PATHS["openai"]) as (url, _):
        assert "Again." in post(url, follow_up(json.loads(post(url, first)[1])))[1]


def test_a_background_call_fails_the_run_and_a_broken_reply_fails_again(store):
    plain, background = ask("One", "responses"), ask("Two", "responses", background=True)
    exchanges = (plain, b'{"id": "re'), (background, answer("Done.", "responses"))
    record(store, *exchanges, path=PATHS["responses"])
    with playing(store, PATHS["responses"]) as (url, mode):
        assert [post(url, body)[0] for body in (plain, background)] == [502, 400]
    report = mode.close()
    assert report.failed and "cannot play background" in report.warnings[0]
