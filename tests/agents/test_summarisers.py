"""The SDK summarisers, against a model server on the loopback address."""

import threading

import anthropic
import openai
import pytest

from evs.agents.summarisers import AnthropicSummariser, OpenAISummariser
from evs.errors import BadPolicy
from tests.support.agent_loop import ask, compacting, events, history_of, step, summary, work
from tests.support.mock_model import MockModel, Reply, _without_breakpoints
from tests.support.request_checker import blocks_of

TOOLS = [{"name": "bash", "description": "Run it.", "input_schema": {"type": "object"}}]


def summariser_for(fmt, model, **options):
    options = {"window_tokens": 50_000} | options
    if fmt == "anthropic":
        return AnthropicSummariser("mock", base_url=model.url, **options)
    return OpenAISummariser("mock", base_url=model.url + "/v1", **options)


def units(body, fmt):
    body = _without_breakpoints(body)
    if fmt == "anthropic":
        return [block for message in body["messages"] for block in blocks_of(message)]
    return body.get("messages") or body["input"]


@pytest.mark.parametrize("fmt", ["anthropic", "openai", "responses"])
def test_the_summary_comes_from_a_fork_of_the_very_request_and_its_usage_is_recorded(fmt):
    with MockModel([Reply("We chose JWT.", input_tokens=7_777)]) as model:
        session = compacting(summariser=summariser_for(fmt, model))
        work(session, 8)
        before = ask(session, fmt=fmt, model="mock", system="You write code.", tools=TOOLS)
        step(session, 900)
        ask(session, fmt=fmt, model="mock", stream=True)
    [fork] = model.requests
    assert fork.format == fmt and "## Next step" in str(fork.messages[-1])
    assert units(fork.body, fmt)[: len(units(before, fmt))] == units(before, fmt)
    assert all(fork.body.get(key) == before.get(key) for key in ("system", "instructions", "tools"))
    assert "We chose JWT." in summary(session) and events(session)[0].summariser.endswith(":mock")
    calls = history_of(session).state.calls.values()
    [call] = [call for call in calls if call.event.purpose == "summary"]
    assert call.usage.prompt == 7_777 and call.number is None


@pytest.mark.parametrize("fmt", ["anthropic", "openai"])
def test_another_model_gets_a_transcript(fmt):
    with MockModel() as model:
        session = compacting(summariser=summariser_for(fmt, model))
        step(session, "half \ud83d of an emoji")
        work(session)
        session.request(fmt, budget=8_000, model="larger", tools=TOOLS)
    [request] = model.requests
    assert len(request.messages) == 1 and "tools" not in request.body
    assert "<evs-user>Fix the login bug.</evs-user>" in request.text


@pytest.mark.parametrize("first", [Reply(calls=[("bash", {})]), Reply("too long", status=400)])
def test_a_fork_that_brings_no_summary_is_tried_again_as_a_transcript(first):
    with MockModel([first, "Second try."]) as model:
        session = compacting(summariser=summariser_for("anthropic", model))
        work(session)
        ask(session, tools=TOOLS)
    assert "Second try." in summary(session) and "tools" not in model.requests[1].body


@pytest.mark.slow
@pytest.mark.parametrize("fmt", ["anthropic", "openai"])
@pytest.mark.parametrize("fault", ["failed", "timed_out", "empty", "cut_off"])
def test_the_agent_goes_on_and_the_event_says_what_happened(fmt, fault):
    release = threading.Event()
    scripts = {
        "timed_out": lambda request: release.wait(20) and "Late.",
        "cut_off": lambda request: Reply("The goal w", cut_off=True),
    }
    with MockModel(scripts.get(fault, lambda request: " ")) as model:
        timeout_s = 0.3 if fault == "timed_out" else 20
        session = compacting(summariser=summariser_for(fmt, model), summary_timeout_s=timeout_s)
        work(session)
        if fault != "failed":
            ask(session, fmt=fmt)
        release.set()
    ask(session, fmt=fmt)  # the server is down by now
    assert [(e.summariser, e.fallback) for e in events(session)] == [("model-free", fault)]


@pytest.mark.parametrize("fmt", ["anthropic", "openai"])
def test_an_async_client_serves_one_compaction_after_another(fmt):
    with MockModel() as model:
        client = anthropic.AsyncAnthropic(base_url=model.url, api_key="none")
        if fmt == "openai":
            client = openai.AsyncOpenAI(base_url=model.url + "/v1", api_key="none")
        session = compacting(summariser=summariser_for(fmt, model, client=client))
        for _ in range(2):
            work(session)
            ask(session, fmt=fmt)
    assert [event.fallback for event in events(session)] == [None, None]


@pytest.mark.parametrize("fmt", ["anthropic", "openai"])
def test_the_providers_key_is_not_sent_to_another_server(fmt, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "made-up-key")
    with MockModel() as model:
        session = compacting(summariser=summariser_for(fmt, model))
        work(session)
        ask(session, fmt=fmt)
    assert "made-up-key" not in str(model.requests[0].headers)


def test_a_missing_key_is_a_clear_error():
    with pytest.raises(BadPolicy, match="Cannot set up the summariser openai:gpt-5"):
        OpenAISummariser("gpt-5")
