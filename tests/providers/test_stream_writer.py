import json

import anthropic
import httpx2
import openai
import pytest

from evs.providers.failures import Failure, parse_failure
from evs.providers.formats import FORMATS
from evs.providers.parser import parse_response
from evs.providers.stream_writer import write_error_event, write_ping, write_response, write_stream
from evs.providers.streams import parse_wire_response
from tests.support import mock_replies
from tests.support.mock_model import Reply, Request

REPLY = Reply("Neun, 九.", [("read", {"path": "a"}), ("list", {})], thinking="Count them.")


def build(fmt):
    return mock_replies.FORMATS[fmt][0](Request(1, fmt, "", {}, {}), REPLY, 70, "signed")


def said(response):
    return response.messages, response.id, response.model, response.usage, response.stop_reason


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_written_reply_reads_as_the_original(fmt):
    original = parse_response(build(fmt))
    body = write_response(original)
    assert said(parse_response(body)) == said(original)
    wire = parse_wire_response(b"".join(write_stream(body, fmt)).decode(), fmt)
    assert wire.whole and said(wire.response) == said(original)


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_stream_can_break_off_with_an_error(fmt):
    events = write_stream(build(fmt), fmt, whole=False)
    assert not parse_wire_response(b"".join(events).decode(), fmt).whole
    events.append(write_error_event(fmt, {"type": "overloaded_error", "message": "Later."}))
    assert parse_wire_response(b"".join(events).decode(), fmt).error == "overloaded_error"


def connect(sdk, fmt):
    stream = b"".join([write_ping(fmt), *write_stream(build(fmt), fmt)])
    answer = httpx2.Response(200, content=stream, headers={"content-type": "text/event-stream"})
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: answer))
    return sdk(base_url="http://127.0.0.1:9", api_key="none", http_client=client)


def test_the_sdks_put_the_streams_together():
    asked = [{"role": "user", "content": "How many?"}]
    with connect(anthropic.Anthropic, "anthropic").messages.stream(
        model="m", max_tokens=9, messages=asked
    ) as stream:
        assert "".join(stream.text_stream) == REPLY.text
        thought, _, call, _ = stream.get_final_message().content
    assert (thought.signature, call.input) == ("signed", {"path": "a"})
    with connect(openai.OpenAI, "openai").chat.completions.stream(model="m", messages=asked) as s:
        message = s.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls[1].function.name) == (REPLY.text, "list")
    with connect(openai.OpenAI, "responses").responses.stream(model="m", input=asked) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(pieces) == stream.get_final_response().output_text == REPLY.text


def test_a_failure_keeps_its_code_and_overflow_but_no_prose():
    too_long = "prompt is too long: 210000 tokens > 200000 maximum"
    error = {"type": "invalid_request_error", "message": f"Key sk-planted: {too_long}"}
    found = parse_failure(400, json.dumps({"type": "error", "error": error}), None)
    assert found == Failure(400, "invalid_request_error", too_long)
    assert parse_failure(502, "<html>sk-planted</html>", None) == Failure(502)
