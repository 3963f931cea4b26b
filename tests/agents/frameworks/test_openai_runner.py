import asyncio

import pytest

import evs
from evs.runtime.session import Store
from tests.support.frameworks import make_agents_model, read, reading, require_framework
from tests.support.mock_model import MockModel, Reply

pytestmark = pytest.mark.slow

PUSH = Reply(calls=[("frame_push", {"title": "Dig", "criteria": "Found"})])
POP = Reply(calls=[("frame_pop", {"status": "completed", "summary": "It expires."})])


@pytest.fixture
def sdk():
    require_framework("agents")
    import agents

    return agents


def list_logged(session):
    added = [event for event in session.events(types="message") if event.data.kind != "pin"]
    return [e.text for e in added if e.data.origin in ("person", "model") and not e.data.calls]


@pytest.mark.parametrize("limit", [None, 5])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fmt", ["responses", "openai"])
def test_with_agents_session_nothing_is_doubled(sdk, session, fmt, stream, limit):
    async def run():
        tools = [sdk.function_tool(read)]
        agent = sdk.Agent("A", tools=tools, model=make_agents_model(fmt, model))
        runner = evs.AgentsRunner(session, budget=4000)
        memory = evs.AgentsSession(session, sdk.SessionSettings(limit=limit))
        for _ in range(6):
            if stream:
                result = runner.run_streamed(agent, "again", session=memory)
                assert [event async for event in result.stream_events()]
            else:
                await runner.run(agent, "again", session=memory)

    session.pin("Never push.")
    script = [PUSH, reading("a.py"), "Stuck.", POP, reading("b.py", thinking="Hm."), "Ok."] * 3
    with MockModel(script) as model:
        asyncio.run(run())
    assert not model.refused and len(model.requests) == 18
    said = [text for text in list_logged(session) if text != "Hm."]
    assert said == ["again", "Stuck.", "again", "Ok."] * 3
    added = [event.data for event in session.events(types="message")]
    assert sum(bool(each.calls) for each in added) == 12
    assert sum(each.tool == "read" and each.role == "tool" for each in added) == 6
    assert [child.status for child in session.tree().children] == ["completed"] * 3
    assert all(request.text.count("Never push.") == 1 for request in model.requests)
    assert "It expires." in model.requests[-1].text
    assert not list(session.events(types=["session.rewound", "context.rewritten"]))


@pytest.mark.parametrize("stored", [False, True])
def test_a_run_that_waits_for_approval_goes_on_from_its_stored_state(sdk, tmp_path, stored):
    async def run():
        tool = sdk.function_tool(read, needs_approval=True)
        agent = sdk.Agent("A", tools=[tool], model=make_agents_model("responses", model))
        with evs.open(tmp_path / "evs.db") as store:
            session = store.session("s")
            memory = evs.AgentsSession(session) if stored else None
            paused = await evs.AgentsRunner(session).run(agent, "Go.", session=memory)
            saved = paused.to_state().to_json()
        with evs.open(tmp_path / "evs.db") as store:
            session = store.session("s")
            runner = evs.AgentsRunner(session)
            with pytest.raises(evs.IllegalStep, match=r"runner\.manage"):
                await runner.run(agent, await sdk.RunState.from_json(agent, saved))
            state = await sdk.RunState.from_json(runner.manage(agent), saved)
            state.approve(state.get_interruptions()[0])
            await runner.run(agent, state, session=evs.AgentsSession(session) if stored else None)
            return [item.text[:9] for item in session.context().items if item.origin != "harness"]

    with MockModel([reading("a.py"), "Done."]) as model:
        assert asyncio.run(run()) == ["Go.", 'read {"pa', "a.py line", "Done."]


@pytest.mark.parametrize("wrapped", [False, True])
def test_handoffs_are_managed_and_agents_run_as_tools_are_not(sdk, session, wrapped):
    async def run():
        helper = sdk.Agent("helper", instructions="You help.").as_tool("ask", "Ask.")
        second = sdk.Agent("second", instructions="You finish.", tools=[helper])
        first = sdk.Agent("first", handoffs=[sdk.handoff(second) if wrapped else second])
        second.handoffs = [first]
        config = sdk.RunConfig(model=make_agents_model("responses", model))
        runner = evs.AgentsRunner(session)
        result = await runner.run(first, "Go.", run_config=config)
        more = [*result.to_input_list(), {"role": "user", "content": "More."}]
        await runner.run(result.last_agent, more, run_config=config)
        assert first.model is None and not first.tools

    session.pin("Never push.")
    asks = Reply(calls=[("ask", {"input": "Well?"})])
    with MockModel([Reply(calls=[("transfer_to_second", {})]), asks, "So.", "A", "B"]) as model:
        asyncio.run(run())
    assert ["Never push." in r.text for r in model.requests] == [True, True, False, True, True]
    assert list_logged(session) == ["Go.", "A", "More.", "B"]
    assert "You finish." in session.replay(2)["instructions"]
    assert session.replay(4)["tools"] == model.requests[4].body["tools"]
    assert [(node.title, node.status) for node in session.tree().children] == [("ask", "completed")]


@pytest.mark.parametrize("undone", [False, True])
def test_a_cost_without_an_agent_that_ran_as_a_tool_is_a_lower_bound(sdk, log, run, undone):
    async def talk():
        agent = sdk.Agent("first", tools=[sdk.Agent("helper").as_tool("ask", "Ask.")])
        config = sdk.RunConfig(model=make_agents_model("responses", model))
        runner = evs.AgentsRunner(Store(log).session("s"))
        history = (await runner.run(agent, "Go.", run_config=config)).to_input_list()
        more = [*history[: 1 if undone else None], {"role": "user", "content": "More."}]
        await runner.run(agent, more, run_config=config)

    with MockModel([Reply(calls=[("ask", {"input": "Well?"})]), "So.", "A", "B"]) as model:
        asyncio.run(talk())
    total = run.json("stats")
    assert (total["calls"], total["unlogged_calls"], total["cost_at_least"]) == (3, 1, True)
    assert ("So." in model.requests[-1].text) is not undone
    run("verify")


def test_a_named_model_comes_from_the_runs_provider_and_mcp_keys_are_not_stored(sdk, session):
    from openai import AsyncOpenAI

    sdk.set_tracing_disabled(True)
    with MockModel() as model:
        server = {
            "type": "mcp",
            "server_label": "m",
            "server_url": model.url,
            "authorization": "k3y",
        }
        agent = sdk.Agent("A", model="gpt-4.1", tools=[sdk.HostedMCPTool(server)])
        client = AsyncOpenAI(base_url=model.url + "/v1", api_key="none")
        config = sdk.RunConfig(model_provider=sdk.OpenAIProvider(openai_client=client))
        asyncio.run(evs.AgentsRunner(session).run(agent, "Go.", run_config=config))
    assert "k3y" in model.requests[0].text and "k3y" not in str(session.replay(1))


def test_a_history_on_the_server_is_refused(sdk, session):
    with pytest.raises(evs.IllegalStep, match="previous_response_id"):
        evs.AgentsRunner(session).run_sync(sdk.Agent("A"), "Go.", previous_response_id="resp_1")
