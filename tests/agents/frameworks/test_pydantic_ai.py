import asyncio
import base64

import pytest

import evs
from tests.support.frameworks import PICTURE, make_pydantic_model, require_framework
from tests.support.mock_model import MockModel, Reply

pytestmark = pytest.mark.slow


@pytest.fixture
def sdk():
    require_framework("pydantic")
    import pydantic_ai

    return pydantic_ai


@pytest.mark.parametrize("fmt", ["openai", "responses", "anthropic"])
def test_without_pressure_the_request_is_pydantic_ais_own(sdk, session, fmt):
    picture = sdk.BinaryContent(base64.b64decode(PICTURE), media_type="image/png")

    async def look(zoom: int) -> list:
        return ["Here.", picture] if zoom and fmt != "openai" else {"blank": True}

    async def run(capabilities):
        script = [
            Reply("Look.", [("look", {"zoom": "x"})], "Hm."),
            Reply(calls=[("look", {"zoom": 0}), ("look", {"zoom": 1})]),
            "Bad.",
            "Good.",
            "Yes.",
        ]
        # Pydantic AI itself changes the system text when it first asks for a retry.
        with MockModel(script, check_signatures=False) as model:
            agent = sdk.Agent(
                make_pydantic_model(fmt, model),
                system_prompt="Be brief.",
                instructions="Fix.",
                tools=[look],
                capabilities=capabilities,
            )

            @agent.output_validator
            def check(text: str) -> str:
                if text == "Bad.":
                    raise sdk.ModelRetry("Try harder.")
                return text

            first = await agent.run(["See.", picture, sdk.CachePoint()])
            async with agent.run_stream("Sure?", message_history=first.all_messages()) as second:
                assert await second.get_output() == "Yes."
        assert not model.refused
        return [request.body for request in model.requests], len(second.all_messages())

    managed = asyncio.run(run([evs.PydanticAICapability(session, frame_tools=False)]))
    assert managed == asyncio.run(run([]))
    items = session.context().items
    assert [item.text[:4] for item in items if item.origin == "person"] == ["See.", "Sure"]
    assert items[-1].text == "Yes." and PICTURE in str(session.replay(5))


def test_one_agent_serves_many_users_each_in_a_session(sdk):
    async def run():
        async with evs.open_async(":memory:") as store:
            manager = evs.PydanticAICapability(lambda context: store.session(context.deps))
            llm = make_pydantic_model("openai", model)
            agent = sdk.Agent(llm, deps_type=str, capabilities=[manager])

            async def talk(name):
                await agent.run(name, deps=name)
                context = await (await store.session(name)).context()
                return [item.text for item in context.items if item.kind == "message"]

            return await asyncio.gather(talk("ann"), talk("bob"))

    with MockModel(lambda request: "Hi, " + request.messages[-1]["content"]) as model:
        assert asyncio.run(run()) == [["ann", "Hi, ann"], ["bob", "Hi, bob"]]
