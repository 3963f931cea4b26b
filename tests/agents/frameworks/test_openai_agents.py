import asyncio

from evs.agents.frameworks.openai_agents import AgentsSession
from evs.runtime.session import Store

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
