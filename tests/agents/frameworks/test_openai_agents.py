import asyncio

import pytest

import evs
from evs.agents.frameworks.openai_agents import AgentsSession
from evs.runtime.session import Store
from tests.support.frameworks import AgentsChat, reading, require_framework
from tests.support.mock_model import MockModel

ITEMS = [
    {"role": "user", "content": "Fix it."},
    {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}", "id": "fc_1"},
]


def test_items_come_back_unchanged_and_clearing_keeps_the_pins_and_the_log(log):
    session = Store(log).session("s")
    memory = AgentsSession(session)

    async def use():
        assert await memory.pop_item() is None
        await memory.add_items(ITEMS)
        assert await memory.get_items() == ITEMS
        assert [await memory.get_items(limit) for limit in (0, 1, 5)] == [[], ITEMS[1:], ITEMS]
        assert await memory.pop_item() == ITEMS[1]
        session.pin("Never push.")
        await memory.clear_session()
        return await memory.get_items()

    [left] = asyncio.run(use())
    assert "Never push." in left["content"]
    assert "Fix it." in session.recall("root")


def test_a_history_without_the_runners_system_text_is_not_called_exact(session):
    asyncio.run(AgentsSession(session).add_items(ITEMS))
    assert not session.context().exact


def test_a_limit_never_leaves_out_a_pin(session):
    session.pin("Never push.")
    session.extend({"role": "user", "content": str(number)} for number in range(9))
    for limit, rest in [(3, ["7", "8"]), (1, ["8"]), (0, [])]:
        pin, *others = asyncio.run(AgentsSession(session).get_items(limit))
        assert "Never push." in pin["content"]
        assert [item["content"] for item in others] == rest


@pytest.mark.slow
def test_the_policies_budget_holds_from_run_to_run():
    require_framework("agents")
    from agents import Runner

    async def run():
        agent = AgentsChat("responses", model, session).agent
        for number in range(20):
            await Runner.run(agent, f"Read file {number}.", session=AgentsSession(session))

    def script(request):
        return reading(f"f{request.number}.py") if request.number % 2 else "Read."

    with evs.open(":memory:") as store, MockModel(script) as model:
        session = store.session("s", policies=evs.Policies(budget=4000))
        session.pin("Never push.")
        asyncio.run(run())
    assert not model.refused and all("Never push." in r.text for r in model.requests)
    assert max(len(request.text) // 4 for request in model.requests) <= 4000


@pytest.mark.slow
def test_the_builder_pushes_and_pops_between_runs(session):
    require_framework("agents")
    from agents import Runner

    async def run():
        agent, memory = AgentsChat("responses", model, session).agent, AgentsSession(session)
        session.push("Find the cause")
        found = await Runner.run(agent, "Why does login fail?", session=memory)
        session.pop(found.final_output)
        await Runner.run(agent, "Now fix it.", session=memory)

    session.pin("Never push.")
    with MockModel([reading("a.py"), "It expires early.", "Fixed."]) as model:
        asyncio.run(run())
    inside, after = model.requests[1].text, model.requests[2].text
    assert "a.py line" in inside and "Never push." in inside
    assert "a.py line" not in after and "It expires early." in after
