"""The async API: the same calls, a free event loop, and safe cancellation."""

import asyncio
import inspect
import os
import re
import subprocess
import sys
import threading
from functools import wraps

import pytest

import evs
from evs.runtime.aio import workers
from tests.support.mock_model import MockModel, Reply
from tests.support.requirements import CHECKOUT

LONG_S = 20
"""A wait that ends only if a test fails."""


def on_loop(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), LONG_S))

    return run


def user(text):
    return {"role": "user", "content": text}


def calls(*names, **inputs):
    uses = [
        {"type": "tool_use", "id": f"t{n}", "name": name, "input": inputs.get(name, {})}
        for n, name in enumerate(names)
    ]
    return [user("Go."), {"role": "assistant", "content": uses}]


async def results(session):
    return [item.text for item in (await session.context()).items if item.kind == "tool_result"]


async def fill(session, turns=12):
    for n in range(turns):
        await session.extend([user(f"Step {n}."), {"role": "assistant", "content": "word " * 400}])
    await session.append(user("Go on."))


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


class Model:
    """An async summariser that answers once it is let go."""

    def __init__(self):
        self.asked, self.go = asyncio.Semaphore(0), asyncio.Event()
        self.loops, self.cancelled = set(), asyncio.Event()

    async def __call__(self, request):
        self.loops.add(asyncio.get_running_loop())
        self.asked.release()
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return "THE SUMMARY"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.db"


@pytest.mark.parametrize(
    ("sync", "awaited"), [(evs.Session, evs.AsyncSession), (evs.Store, evs.AsyncStore)]
)
def test_the_calls_are_the_same(sync, awaited):
    names = {name for name in dir(sync) if not name.startswith("_")}
    assert {name for name in dir(awaited) if not name.startswith("_")} - {"sync"} == names
    for name in names - {"id", "frame_id", "repairs", "store"}:
        ours, theirs = (
            getattr(getattr(k, name), "fget", getattr(k, name)) for k in (awaited, sync)
        )
        assert inspect.signature(ours).parameters == inspect.signature(theirs).parameters, name
        inner = inspect.unwrap(ours)
        assert inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner), name


@on_loop
async def test_each_argument_reaches_the_sync_call_off_the_loop(path, monkeypatch):
    async with evs.open_async(path) as store:
        session, seen = await store.session("s"), {}
        own = {"append", "dispatch", "events", "frame", "listen", "tag"}
        for name, method in inspect.getmembers(evs.Session, inspect.isfunction):
            if name.startswith("_") or name in own:
                continue
            signature = inspect.signature(method)

            def spy(*args, signature=signature, **kwargs):
                assert threading.current_thread() is not threading.main_thread()
                seen.update(signature.bind(*args, **kwargs).arguments)

            monkeypatch.setattr(evs.Session, name, spy)
            named = [p for p in signature.parameters.values() if "VAR" not in p.kind.name]
            given = {p.name: object() for p in named[1:]}
            seen.clear()
            await getattr(session, name)(**given)
            assert seen == given | {"self": session.sync}, name


@on_loop
async def test_a_conversation(path):
    async with evs.open_async(path) as store:
        session = await store.session("s")
        await session.append(user("Fix it."))
        async with session.frame("Look") as inside:
            assert (await session.current).id == inside.frame_id
            body = await session.request("anthropic", model="m", max_tokens=9)
            await session.append({"role": "assistant", "content": "Found."})
        assert await session.replay(1) == body
        assert (await inside.info()).status == "completed"
        assert [e.seq async for e in session.events()] == list(range(1, await session.head + 1))
    again = await evs.open_async(path)
    assert await again.sessions() == ["s"]
    await again.close()
    with pytest.raises(evs.StoreError, match="closed"):
        await again.sessions()


@on_loop
async def test_appends_keep_the_order_of_their_calls_and_outlive_a_cancellation(path):
    async with evs.open_async(path) as store:
        session = await store.session("s")
        tasks = [asyncio.create_task(session.append(user(str(n)))) for n in range(30)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        assert [item.text for item in (await session.context()).items] == list(map(str, range(30)))


@pytest.mark.parametrize("when", ["pushing", "inside", "popping"])
@on_loop
async def test_a_cancelled_block_leaves_no_frame_open(path, when):
    model, inside = Model(), asyncio.Event()

    async def work():
        async with session.frame("Work", parallel=True) as frame:
            await frame.append({"role": "assistant", "content": "Half done."})
            if when == "inside":
                await frame.push("Deeper")
                inside.set()
                await asyncio.sleep(LONG_S)

    async with evs.open_async(path) as store:
        session = await store.session("s", policies=evs.Policies(summariser=model))
        task = asyncio.create_task(work())
        await {
            "pushing": lambda: asyncio.sleep(0),
            "inside": inside.wait,
            "popping": model.asked.acquire,
        }[when]()
        task.cancel()
        await asyncio.sleep(0)
        await cancel(task)
        (child,) = (await session.tree()).children
        assert child.status == ("completed" if when == "popping" else "failed")
        assert [below.status for below in child.children] == ["failed"] * (when == "inside")


@on_loop
async def test_summaries_run_on_the_callers_loop_and_hold_up_nobody(path):
    model, count = Model(), 3 * workers.GENERAL_THREADS
    async with evs.open_async(path) as store:
        policies = evs.Policies(summariser=model, budget=4_000)
        sessions = [await store.session(f"s{n}", policies=policies) for n in range(count)]
        await asyncio.gather(*map(fill, sessions))
        requests = asyncio.gather(*(session.request("openai") for session in sessions))
        for _ in sessions:
            await model.asked.acquire()
        other = await store.session("other", policies=policies)
        for session in (other, sessions[0]):
            await session.append(user("Hello."))
        assert (await other.request("openai"))["messages"] == [user("Hello.")]
        model.go.set()
        assert all("THE SUMMARY" in str(body) for body in await requests)
    assert model.loops == {asyncio.get_running_loop()}


@on_loop
async def test_a_cancelled_request_cancels_its_summary_and_writes_no_worse_one(path):
    model = Model()
    async with evs.open_async(path) as store:
        session = await store.session("s", policies=evs.Policies(summariser=model, budget=4_000))
        await fill(session)
        task = asyncio.create_task(session.request("openai"))
        await model.asked.acquire()
        await cancel(task)
        await model.cancelled.wait()
        assert not [event async for event in session.events(types="context.compacted")]
        model.go.set()
        assert "THE SUMMARY" in str(await session.request("openai"))


@on_loop
async def test_hooks_and_listeners_run_on_the_callers_loop(path):
    model, heard = Model(), []
    model.go.set()

    async def hook(conversation):
        with pytest.raises(evs.Unanswered, match="to_thread"):
            conversation.ask("Sum up.")
        heard.append(await asyncio.to_thread(conversation.ask, "Sum up."))

    async def listener(change):
        heard.append((change.kind, await session.head > change.seq))

    async with evs.open_async(path) as store:
        policies = evs.Policies(summariser=model, post_turn=[hook])
        session = await store.session("s", policies=policies)
        await session.listen(listener)
        await session.push("Work")
        await session.append({"role": "assistant", "content": "Done."})
    assert heard == [("push", True), "THE SUMMARY"]
    assert model.loops == {asyncio.get_running_loop()}


@on_loop
async def test_async_tools_run_side_by_side_with_results_in_order(path):
    last_ran = asyncio.Event()

    async def first():
        await last_ran.wait()
        return "first"

    def blocking():
        return threading.current_thread() is threading.main_thread()

    async def last():
        last_ran.set()
        raise ValueError("no")

    async with evs.open_async(path) as store:
        session = await store.session("s")
        await session.extend(calls("first", "unknown", "blocking", "wrapped", "last"))
        tools = {"first": first, "blocking": blocking, "wrapped": lambda: first(), "last": last}
        assert await session.dispatch(tools) == 5
        got = await results(session)
        assert "no tool 'unknown'" in got.pop(1)
        assert got == ["first", "false", "first", "Error: ValueError: no"]
        assert await session.dispatch(tools) == 0


@on_loop
async def test_a_frame_tool_is_a_barrier(path):
    async def count_pins():
        await asyncio.sleep(0.02)
        return len(await session.pins())

    async with evs.open_async(path) as store:
        session = await store.session("s")
        await session.extend(calls("count", "context_pin", "count", context_pin={"text": "Rule."}))
        assert await session.dispatch({"count": count_pins}) == 3
        assert (await results(session))[::2] == ["0", "1"]


@on_loop
async def test_a_cancelled_dispatch_keeps_what_ended_and_leaves_the_rest_open(path):
    running, go = threading.Event(), threading.Event()

    def charge():
        running.set()
        go.wait(LONG_S)
        return "paid"

    async def quick():
        return "quick"

    async with evs.open_async(path) as store:
        session = await store.session("s")
        await session.extend(calls("hang", "charge", "quick", "charge"))
        tools = {"hang": lambda: asyncio.sleep(LONG_S), "charge": charge, "quick": quick}
        task = asyncio.create_task(session.dispatch(tools))
        await asyncio.to_thread(running.wait)
        task.cancel()
        await asyncio.sleep(0.02)
        go.set()
        await cancel(task)
        assert await results(session) == ["paid", "quick"]
        assert [call.id for call in await session.open_calls()] == ["t0", "t3"]
        assert await session.dispatch(tools | {"hang": quick}) == 2


@on_loop
async def test_two_dispatches_run_a_tool_once(path):
    runs = []

    async def charge():
        runs.append(await asyncio.sleep(0.05))

    async with evs.open_async(path) as one, evs.open_async(path) as two:
        sessions = [await store.session("s") for store in (one, one, two)]
        await sessions[0].extend(calls("charge"))
        counts = await asyncio.gather(*(s.dispatch({"charge": charge}) for s in sessions))
        assert (sorted(counts), len(runs)) == ([0, 0, 1], 1)
    assert not list(path.parent.glob("*-claim-*"))


@pytest.mark.slow
def test_the_guides_agent_runs(tmp_path, run):
    def answer(request):
        asked = len(request.messages) == 1
        return Reply(calls=[("track", {"order": 7})]) if asked else "It has shipped."

    page = (CHECKOUT / "docs/guides/async.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    assert max(example.count("\n") for example in examples) < 25
    with MockModel(answer) as model:
        env = os.environ | {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "none"}
        command = [sys.executable, "-c", examples[0] + examples[1]]
        said = subprocess.check_output(command, env=env, cwd=tmp_path)
    assert (said.count(b"It has shipped."), model.refused) == (2, [])
    (listed,) = run.json("sessions", "--store", tmp_path / "agent.db", "--tag", "user=ada")
    assert listed["calls"] == 2


@on_loop
async def test_conversations_that_wait_for_a_summary_hold_no_connection(location):
    model, count = Model(), 12
    async with evs.open_async(location) as store:
        policies = evs.Policies(summariser=model, budget=4_000)
        sessions = [await store.session(f"s{n}", policies=policies) for n in range(count)]
        await asyncio.gather(*(fill(session, 8) for session in sessions))
        requests = asyncio.gather(*(session.request("openai") for session in sessions))
        for _ in sessions:
            await model.asked.acquire()
        database = store.sync.log.database
        if not database.is_sqlite:
            query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            assert database.execute(query)[0][0] < count
        model.go.set()
        assert all("THE SUMMARY" in str(body) for body in await requests)
