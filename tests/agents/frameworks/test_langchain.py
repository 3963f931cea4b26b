import asyncio

import pytest

import evs
from tests.support.frameworks import (
    PICTURE,
    make_langchain_model,
    reading,
    require_framework,
    start_chat,
)
from tests.support.mock_model import MockModel, Reply

pytestmark = pytest.mark.slow


@pytest.fixture
def create_agent():
    require_framework("langchain")
    from langchain.agents import create_agent

    return create_agent


def test_one_agent_serves_many_users_each_in_a_session(create_agent):
    from langgraph.checkpoint.memory import InMemorySaver

    async def run():
        async with evs.open_async(":memory:") as store:
            manager = evs.LangChainMiddleware(lambda r: store.session(r.execution_info.thread_id))
            llm = make_langchain_model("openai", model)
            agent = create_agent(llm, middleware=[manager], checkpointer=InMemorySaver())

            async def talk(name):
                for text in ("Hi.", f"I am {name}."):
                    await agent.ainvoke({"messages": text}, {"configurable": {"thread_id": name}})
                context = await (await store.session(name)).context()
                return [item.text for item in context.items if item.role == "user"]

            return await asyncio.gather(talk("ann"), talk("bob"))

    with MockModel() as model:
        assert asyncio.run(run()) == [["Hi.", "I am ann."], ["Hi.", "I am bob."]]


@pytest.mark.parametrize("fmt", ["openai", "responses", "anthropic"])
def test_without_pressure_the_request_is_langchains_own(create_agent, session, fmt):
    from langchain.agents.structured_output import ToolStrategy
    from langchain_core.messages import SystemMessage
    from pydantic import BaseModel

    class Verdict(BaseModel):
        fixed: bool

    picture = {"type": "image", "base64": PICTURE, "mime_type": "image/png"}

    def look() -> list:
        """Take a screenshot."""
        return "It is blank." if fmt == "openai" else [{"type": "text", "text": "Here."}, picture]

    def run(middleware):
        script = [Reply("Look.", [("look", {})], "Hm."), Reply(calls=[("Verdict", {"fixed": 1})])]
        marked = {"type": "text", "text": "Fix.", "cache_control": {"type": "ephemeral"}}
        with MockModel([*script, script[1]]) as model:
            agent = create_agent(
                make_langchain_model(fmt, model),
                [look],
                system_prompt=SystemMessage([marked]) if fmt == "anthropic" else "Fix.",
                response_format=ToolStrategy(Verdict),
                middleware=middleware,
            )
            first = {"role": "user", "content": [{"type": "text", "text": "See."}, picture]}
            state = agent.invoke({"messages": [first]})
            state = agent.invoke({"messages": [*state["messages"], ("user", "Sure?")]})
        assert state["structured_response"].fixed and not model.refused
        return [request.body for request in model.requests]

    assert run([evs.LangChainMiddleware(session, frame_tools=False)]) == run([])
    assert "Verdict" in str(session.replay(1)["tools"]) and PICTURE in str(session.replay(1))


def test_langchains_own_summary_is_no_users_words_and_the_pin_outlasts_it(create_agent, session):
    from langchain.agents.middleware import SummarizationMiddleware

    def script(request):
        if not request.body.get("tools"):
            return "Several files were read."
        return reading(f"f{request.number}.py") if request.number < 9 else "Done."

    session.pin("Never push.")
    with MockModel(script) as model:
        llm = make_langchain_model("openai", model)
        summarise = SummarizationMiddleware(llm, trigger=("messages", 6), keep=("messages", 2))
        asyncio.run(
            start_chat("langchain", "openai", model, session, before=[summarise]).say("Go.")
        )
    last = model.requests[-1].text
    assert not model.refused and "Never push." in last and "f1.py" not in last
    assert last.count("Several files were read.") == 1
    added = [event for event in session.events(types="message") if event.data.kind == "message"]
    assert [event.text for event in added if event.data.origin == "person"] == ["Go."]
    summaries = sum(not request.body.get("tools") for request in model.requests)
    assert len(list(session.events(types="context.compacted"))) == summaries > 1


def test_what_is_no_session_is_refused(create_agent):
    with pytest.raises(evs.IllegalStep, match=r"store\.session"):
        evs.LangChainMiddleware("my-session")
