import asyncio
import json
import os
import sqlite3
import subprocess
import sys
from importlib.util import find_spec

import anthropic
import httpx2
import openai
import pytest

from evs.agents.recording import Recorder, record
from evs.errors import NotAClient
from evs.projections.history import History
from evs.projections.render import render_call
from tests.support.mock_model import MockModel, Reply
from tests.support.requirements import CHECKOUT, require

KEY = "sk-test-0123456789-never-stored"
ASK = [{"role": "user", "content": "Fix the bug."}]
REPLY = Reply("Reading é.", [("read", {"path": "a.py"})], "First look.", input_tokens=77)


def client_for(fmt, model, is_async=False):
    options = {"api_key": KEY, "max_retries": 0}
    if fmt == "anthropic":
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(base_url=model.url, **options)
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(
        base_url=model.url + "/v1", **options
    )


def create(client, fmt, messages=ASK, **options):
    if fmt == "anthropic":
        return client.messages.create(model="m", max_tokens=9, messages=messages, **options)
    if fmt == "openai":
        return client.chat.completions.create(model="m", messages=messages, **options)
    return client.responses.create(model="m", input=messages, **options)


def replayed(log, model):
    """The session, once its calls have been compared with what the model received."""
    history = History(log, log.find("s"))
    calls = history.state.calls.values()
    bodies = [render_call(history, call, call.event.format).body for call in calls]
    assert bodies == [request.body for request in model.requests]
    return history


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fmt", ["anthropic", "openai", "responses"])
def test_request_reply_and_usage_are_recorded(log, fmt, stream, is_async):
    async def ask(client):
        answer = await create(client, fmt, stream=stream)
        return [event async for event in answer] if stream else answer

    with MockModel([REPLY]) as model:
        client = record(client_for(fmt, model, is_async), session="s")
        assert asyncio.run(ask(client)) if is_async else list(create(client, fmt, stream=stream))
    history = replayed(log, model)
    said = history.messages(history.state.root.view.entries())
    assert "\n".join(m.text for m in said).splitlines()[:3] == [
        "Fix the bug.",
        "First look.",
        "Reading é.",
    ]
    assert said[-1].tool_calls[0].arguments() == {"path": "a.py"}
    assert (history.call(1).usage.input, history.call(1).usage.output) == (77, 20)


def test_the_stream_helper_and_a_stream_left_early_are_recorded(log):
    with MockModel() as model:
        client = record(client_for("anthropic", model), session="s")
        with client.messages.stream(model="m", max_tokens=9, messages=ASK) as stream:
            assert stream.get_final_text() == "Done."
        with create(client.with_options(timeout=5), "anthropic", stream=True) as stream:
            next(stream)
    assert len(replayed(log, model).state.calls) == 2


def test_keys_and_headers_are_never_stored(log):
    server = {"type": "mcp", "server_label": "x", "authorization": KEY, "headers": {"k": KEY}}
    with MockModel(["Done.", Reply(f"Bad key {KEY}", status=401)]) as model:
        client = record(client_for("responses", model), session="s")
        create(client, "responses", tools=[server], extra_headers={"x-secret": KEY})
        with pytest.raises(openai.AuthenticationError):
            create(client, "responses", tools=[server])
    history = History(log, log.find("s"))
    stored = repr([(r, history.any_body(r)) for r in history.state.records])
    assert KEY not in stored
    assert "HTTP 401" in stored


def test_credentials_anywhere_in_a_body_are_not_stored_and_a_schema_is(log, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", "planted-in-the-environment")
    secrets = [{"domain": "a.example", "name": "T", "value": "planted"}]
    policy = {"type": "allowlist", "domain_secrets": secrets}
    server = {"type": "mcp", "server_url": "https://me:planted@a.example/mcp?key=planted"}
    schema = {"type": "object", "properties": {"headers": {"description": "To send."}}}
    tools = [server, {"type": "shell", "environment": {"network_policy": policy}}]
    tools.append({"type": "function", "name": "get", "parameters": schema})
    added = {"type": "additional_tools", "tools": [server | {"authorization": "planted"}]}
    sources = [{"parameters": {"authentication": {"type": "api_key", "key": "planted"}}}]
    said = [added, {"role": "user", "content": "It is planted-in-the-environment."}]
    with MockModel() as model:
        client = record(client_for("responses", model), session="s")
        create(client, "responses", said, tools=tools, extra_body={"data_sources": sources})
    history = History(log, log.find("s"))
    stored = repr([history.any_body(record) for record in history.state.records])
    assert "planted" not in stored and "To send." in stored and "a.example/mcp" in stored
    assert model.requests[0].text.count("planted") == 8


def test_what_is_not_recorded_is_said(log, caplog, monkeypatch):
    with MockModel() as model:
        client = record(client_for("openai", model), session="s")
        create(client, "openai", n=2)
        with pytest.raises(openai.NotFoundError):
            client.batches.create(
                completion_window="24h", endpoint="/v1/responses", input_file_id="f"
            )
        monkeypatch.setattr("evs.agents.capture.HTTP_BODY_MAX_BYTES", 500)
        assert len(list(create(client, "openai", stream=True))) > 3
    history = History(log, log.find("s"))
    choices, long = (history.any_body(call.record).note for call in history.state.calls.values())
    assert "only the first" in choices and "too long" in long
    assert "evs records the Messages" in caplog.text


def test_a_response_that_the_provider_holds_is_part_of_the_context(log):
    with MockModel() as model:
        client = record(client_for("responses", model), session="s")
        first = create(client, "responses", "One")
        create(client, "responses", "Two", previous_response_id=first.id)
    assert replayed(log, model).call(2).view.length == 3


def test_conversations_background_replies_and_compact_requests_are_recorded(log):
    said = {"type": "message", "role": "assistant", "content": "Done."}
    queued = {"id": "r", "object": "response", "status": "queued", "output": []}
    done = queued | {"status": "completed", "output": [said], "usage": {"input_tokens": 7}}
    sealed = [{"type": "compaction", "encrypted_content": "c2VhbGVk"}]
    compacted = {"id": "z", "output": sealed, "usage": {"input_tokens": 9}}
    answers = iter([{"id": "c"}, queued, queued, done, done, compacted])
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=next(answers)))
    http = httpx2.Client(transport=transport)
    client = record(
        openai.OpenAI(api_key=KEY, base_url="http://127.0.0.1/v1", http_client=http), session="s"
    )
    conversation = client.conversations.create(items=ASK)
    create(client, "responses", "Go.", conversation=conversation.id, background=True)
    assert [client.responses.retrieve("r").status for _ in range(3)][-1] == "completed"
    client.responses.compact(model="m", previous_response_id="r")
    state = History(log, log.find("s")).state
    calls = [(c.view.length, c.event.exact, c.usage.input) for c in state.calls.values()]
    assert calls == [(2, True, 7), (3, True, 9)]
    assert [entry.added.origin for entry in state.root.view.entries()] == ["summary"]


def test_another_process_carries_the_session_on(log, home):
    with MockModel() as model:
        create(record(client_for("openai", model), session="s"), "openai")
        again = record(client_for("openai", model), session="s", store=home / "evs.db")
        create(again, "openai", [*ASK, {"role": "assistant", "content": "Done."}, *ASK])
    history = replayed(log, model)
    assert (history.state.root.view.length, history.state.reductions) == (4, [])


def test_a_shared_http_client_and_a_second_wrapping_record_nothing_more(log):
    with MockModel() as model:
        one = client_for("openai", model)
        other = one.with_options(timeout=5)
        create(record(record(one, session="s"), session="s"), "openai")
        create(other, "openai")
    assert len(History(log, log.find("s")).state.calls) == 1


def test_a_broken_store_gives_one_warning_and_the_agent_carries_on(tmp_path, caplog):
    (tmp_path / "bad.db").write_text("not a database" * 100)
    with MockModel() as model:
        client = record(client_for("anthropic", model), store=tmp_path / "bad.db")
        assert [create(client, "anthropic").content[0].text for _ in range(3)] == ["Done."] * 3
    assert [r.levelname for r in caplog.records if r.name == "evs"] == ["WARNING"]


def test_a_locked_store_is_written_once_it_is_free(log, home, caplog, monkeypatch):
    monkeypatch.setattr("evs.agents.recording.WAIT_S", 0.05)
    submitted, submit = [], Recorder.submit
    monkeypatch.setattr(Recorder, "submit", lambda self, c: submitted.append(c) or submit(self, c))
    log.sessions()
    holder = sqlite3.connect(home / "evs.db", isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    with MockModel() as model:
        client = record(client_for("anthropic", model), session="s")
        assert [create(client, "anthropic").content[0].text for _ in range(3)] == ["Done."] * 3
    assert len(caplog.messages) == 1
    holder.close()
    assert submitted[-1].written.wait(60)
    assert len(replayed(log, model).state.calls) == 3


def test_something_else_is_refused_by_name():
    with pytest.raises(NotAClient, match="not dict"):
        record({})


def run_example(name, model, folder):
    """Run the guide's example that holds this name against the mock, in a process of its own."""
    variables = {"OPENAI_BASE_URL": model.url + "/v1", "OPENAI_API_KEY": KEY}
    variables |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
    page = (CHECKOUT / "docs/guides/python-agents.md").read_text()
    [code] = [
        b.partition("```")[0]
        for b in page.split("```python\n")[1:]
        if name in b.partition("```")[0]
    ]
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, cwd=folder, capture_output=True
    )
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert not model.refused


@pytest.mark.slow
def test_langgraph_with_summarisation(log, run, tmp_path):
    require(find_spec("langchain_openai"), "needs langchain, langgraph and langchain-openai")

    def script(request):
        if not request.body.get("tools"):
            return "The files were read one by one."
        return (
            Reply("", [("read", {"path": f"f{request.number}.py"})])
            if request.number < 8
            else "Done."
        )

    with MockModel(script) as model:
        run_example("SummarizationMiddleware", model, tmp_path)
    history = History(log, log.find("graph"))
    calls = list(history.state.calls.values())
    assert [render_call(history, c, "openai").body for c in calls] == [
        r.body for r in model.requests
    ]
    purposes = ["turn" if r.body.get("tools") else "summary" for r in model.requests]
    assert [call.event.purpose for call in calls] == purposes
    compactions = [r for r in history.state.reductions if r.kind == "compaction"]
    assert len(compactions) == purposes.count("summary") > 0
    assert "read one by one" in history.summary(history.state.root)
    assert "never push" not in json.dumps(model.requests[-1].body).lower()
