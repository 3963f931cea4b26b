"""A tool call means the same in the library, over MCP, and in a Claude Code transcript."""

import asyncio

import pytest
from mcp import Client

import evs
from evs.agents.mcp.server import ProjectServer
from tests.support.claude_code_logs import SESSION, Records, use
from tests.support.messages import call, user

PUSH = {"title": "Find the cause", "criteria": "A failing test"}
POP = {
    "summary": "The token expires early.",
    "status": "blocked",
    "results": "exp=0",
    "artifacts": ["notes.md"],
    "decisions": ["Keep the format."],
}


def over_mcp(folder, *calls, meta=None):
    async def ask():
        async with Client(ProjectServer(None, folder, session="work")) as client:
            return [await client.call_tool(name, given, meta=meta) for name, given in calls]

    results = asyncio.run(ask())
    assert [result.content[0].text for result in results if result.is_error] == []
    return [result.content[0].text for result in results]


def in_the_library(store, folder, *calls):
    session = store.session("work", folder=folder)
    session.append(user("Fix the login bug."))
    for name, given in calls:
        call(session, name, **given)
    return session


def in_a_client(store, folder, *calls):
    session = store.session("work", folder=folder)
    over_mcp(folder, *calls)
    return session


def in_claude_code(store, folder, *calls):
    records = Records()
    records.user("Fix the login bug.")
    answers = over_mcp(folder, *calls, meta={"claudecode/toolUseId": "t"})
    for (name, given), answer in zip(calls, answers, strict=True):
        records.reply(use(name, f"mcp__evs__{name}", **given))
        records.result(name, answer)
    evs.import_logs(records.write(folder), store=store)
    return store.session(SESSION)


@pytest.mark.parametrize("drive", [in_the_library, in_a_client, in_claude_code])
def test_a_pop_keeps_every_field(drive, tmp_path):
    with evs.open() as store:
        session = drive(store, tmp_path, ("frame_push", PUSH), ("frame_pop", POP))
        [child] = session.tree().children
        frame = session.info(child.id)
    found = {name: getattr(frame, name) for name in PUSH | POP}
    assert found == PUSH | POP | {"artifacts": ("notes.md",), "decisions": ("Keep the format.",)}


@pytest.mark.parametrize("drive", [in_the_library, in_a_client])
def test_a_frames_pin_ends_with_the_frame(drive, tmp_path):
    pins = [("context_pin", {"text": scope, "scope": scope}) for scope in ("session", "frame")]
    with evs.open() as store:
        session = drive(store, tmp_path, ("frame_push", PUSH), *pins)
        assert [pin.text for pin in session.pins()] == ["session", "frame"]
        session.pop("Done.")
        assert [(pin.text, pin.origin) for pin in session.pins()] == [("session", "model")]


def test_mcp_takes_a_number_as_text_and_ignores_an_unknown_argument(tmp_path):
    with evs.open() as store:
        seq = store.session("work", folder=tmp_path).append(user("A needle."))
    assert "A needle." in over_mcp(tmp_path, ("recall", {"seq": str(seq), "why": "To see."}))[0]
