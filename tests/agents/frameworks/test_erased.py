"""Text that another process erases stays out of a session that a framework goes on with."""

import asyncio

import pytest

import evs
from evs.runtime.maintenance.erasure import erase
from tests.support.frameworks import (
    FORMATS,
    make_agents_model,
    reading,
    require_framework,
    start_chat,
)
from tests.support.mock_model import MockModel
from tests.support.stores import stored_bytes

pytestmark = pytest.mark.slow

SECRET = "maple-heron-9921-candle"
PROMPTS = (f"Log in to the shop with {SECRET}, and wait.", f"Is {SECRET} right?")


def quote(log, during):
    """A model that repeats the text. It is erased while the model writes one of its replies."""

    def answer(request):
        if request.number == during:
            erase(log, [SECRET], confirmed=True)
        return reading(f"{SECRET}.txt") if request.number % 2 else f"I used {SECRET}."

    return answer


@pytest.mark.parametrize("during", [None, 1, 2])
@pytest.mark.parametrize("name", FORMATS)
def test_an_adapter_does_not_bring_it_back(log, name, during):
    async def run():
        history = []
        for prompt in PROMPTS:
            with evs.open() as store:
                chat = start_chat(name, FORMATS[name][0], model, store.session("s"))
                chat.history = history
                await chat.say(prompt)
            if not history and not during:
                erase(log, [SECRET], confirmed=True)
            history = chat.history
            assert SECRET.encode() not in stored_bytes(log)

    with MockModel(quote(log, during)) as model:
        asyncio.run(run())
    assert len(model.requests) == 4 and b" right?" in stored_bytes(log)


@pytest.mark.parametrize("during", [None, 3])
def test_a_run_whose_history_is_the_session_does_not_bring_it_back(log, during):
    require_framework("agents")
    import agents

    async def run():
        agent = agents.Agent("Fixer", model=make_agents_model("responses", model))
        for prompt in ("Hello.", *PROMPTS):
            await agents.Runner.run(agent, prompt, session=session)
            if prompt == PROMPTS[0] and not during:
                await session.get_items()
                erase(log, [SECRET], confirmed=True)

    answer = quote(log, during)
    with evs.open() as store, MockModel(lambda r: answer(r) and f"I used {SECRET}.") as model:
        session = evs.AgentsSession(store.session("s"))
        asyncio.run(run())
    assert SECRET.encode() not in stored_bytes(log) and b" right?" in stored_bytes(log)
