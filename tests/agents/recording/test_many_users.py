"""One recorded client that serves several users."""

import asyncio
import json
import os
import re
import subprocess
import sys

import openai
import pytest

import evs
from evs.projections.history import History
from tests.support.messages import user
from tests.support.mock_model import MockModel, Reply
from tests.support.requirements import CHECKOUT

TOOLS = [{"type": "function", "function": {"name": "ask", "parameters": {"type": "object"}}}]
USERS = ("ada", "grace", "lin")


def connect(model, kind=openai.OpenAI):
    return evs.record(kind(base_url=model.url + "/v1", api_key="none"), session="app")


def say(client, history, *messages, **options):
    history += messages
    answer = client.chat.completions.create(model="m", messages=history, **options)
    history.append(answer.choices[0].message.model_dump(exclude_none=True))
    return history[-1]


def list_threads(log):
    """Return, by frame, who the user-role messages are from and what they say."""
    history = History(log, log.find("app"))
    return {
        name: [
            (entry.added.origin, message.text)
            for entry, message in zip(entries, history.messages(entries), strict=True)
            if message.role == "user"
        ]
        for name, frame in history.state.frames.items()
        if name in history.state.turns and (entries := frame.view.entries())
    }


def test_each_task_says_which_session_its_calls_belong_to(run, monkeypatch):
    monkeypatch.setattr("evs.agents.capture.SESSIONS_KEPT", 2)

    async def chat(client, name):
        history = []
        with evs.record_as(f"chat-{name}", tags={"user": name}):
            for text in ("Hi.", f"I am {name}."):
                history.append(user(text))
                stream = await client.chat.completions.create(
                    model="m", messages=history, stream=True
                )
                with evs.record_as("where the stream is read does not count"):
                    assert [chunk async for chunk in stream]
                history.append({"role": "assistant", "content": "Done."})

    async def serve(client):
        await asyncio.gather(*(chat(client, name) for name in USERS))
        await client.chat.completions.create(model="m", messages=[user("Health check.")])

    with MockModel() as model:
        asyncio.run(serve(connect(model, openai.AsyncOpenAI)))
    listed = {s["id"]: (s["calls"], s["frames"], s["tags"]) for s in run.json("sessions")}
    assert listed == {"app": (1, 1, {})} | {f"chat-{n}": (2, 1, {"user": n}) for n in USERS}
    for name in USERS:
        said = [item["text"] for item in run.json("replay", f"chat-{name}")["items"]]
        assert said == ["Hi.", "Done.", f"I am {name}.", "Done."]


@pytest.mark.parametrize("opening", ["Hi.", "Hi, I am {}."])
@pytest.mark.parametrize("options", [{}, {"tools": TOOLS}])
def test_unlabelled_users_are_neither_merged_nor_subagents(log, opening, options):
    chats = {name: [] for name in USERS}
    texts = (opening, "Help {}.", "Thanks, says {}.")
    with MockModel() as model:
        client = connect(model)
        for text in texts:
            for name, history in chats.items():
                say(client, history, user(text.format(name)), **options)
    expected = [[("person", text.format(name)) for text in texts] for name in USERS]
    assert sorted(list_threads(log).values()) == expected


def test_only_the_call_that_holds_its_task_makes_a_subagent(log):
    task = "Find out why the login fails."
    with MockModel([Reply(calls=[("ask", {"task": task})]), "Hello.", "A typo."]) as model:
        client = connect(model)
        say(client, [], user("Fix the login."), tools=TOOLS)
        say(client, [], user("Hi, I am grace."))
        say(client, [], user(f"Task: {task}"))
    assert list(list_threads(log)) == ["root", "conversation-1", "agent-2"]


def test_a_summary_goes_to_the_conversation_that_it_is_of(log):
    summary = "Ada wants a refund for order 7."
    chats = {"ada": [], "grace": []}
    with MockModel(["Which?", "Hello.", summary, "Hi.", "Refunded."]) as model:
        client = connect(model)
        say(client, chats["ada"], user("I want my money back."))
        say(client, chats["grace"], user("Hi, I am grace."))
        say(client, [], user(f"Summarize the conversation so far:\n{json.dumps(chats['ada'])}"))
        say(client, [], user("Hi, I am lin."))
        say(client, [], user(f"So far: {summary}"), user("Go on."))
    threads = {name: said[-1][1] for name, said in list_threads(log).items()}
    assert threads.pop("root") == "Go on."
    assert sorted(threads.values()) == ["Hi, I am grace.", "Hi, I am lin."]


@pytest.mark.slow
def test_the_guides_example_runs(run):
    page = (CHECKOUT / "docs/guides/python-agents.md").read_text()
    (example,) = [c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "record_as" in c]
    with MockModel() as model:
        env = os.environ | {"OPENAI_BASE_URL": model.url + "/v1", "OPENAI_API_KEY": "none"}
        subprocess.run([sys.executable, "-c", example], env=env, check=True)
    assert sorted(s["id"] for s in run.json("sessions", "--tag", "user")) == [
        "chat-ada",
        "chat-lin",
    ]
