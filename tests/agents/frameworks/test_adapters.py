"""What every adapter does, with the real frameworks against the mock model."""

import asyncio
import json
import threading

import pytest

import evs
from evs.agents.context_diff.managed import RECEIPT
from evs.eventstore.messages import Text, ToolCall
from evs.providers.parser import parse_messages, parse_tools
from tests.support.frameworks import FORMATS, SYSTEM, reading, start_chat
from tests.support.mock_model import MockModel, Reply

pytestmark = pytest.mark.slow

PIN = "Never push to main."
EVERY_FORMAT = [(name, fmt) for name, formats in FORMATS.items() for fmt in formats]
each_framework = pytest.mark.parametrize(("name", "fmt"), [(n, f[0]) for n, f in FORMATS.items()])


def talk(name, fmt, script, session, *prompts, stream=False, **options):
    async def run():
        chat = start_chat(name, fmt, model, session, **options)
        return [await chat.say(prompt, stream) for prompt in prompts]

    with MockModel(script) as model:
        answers = asyncio.run(run())
    assert not model.refused
    return model.requests, answers


def read_body(body, fmt):
    """What a body says to the model, however it is spelt."""
    said = []
    for item in body.get("messages") or body["input"]:
        for message in parse_messages(item, fmt):
            for block in message.blocks:
                if type(block) is ToolCall:
                    said.append((block.id, block.name, block.arguments()))
                elif type(block) is Text and block.text:
                    said.append((message.role, block.text))
                elif result := message.tool_result:
                    said.append((result.call_id, message.text))
    system = body.get("system") or body.get("instructions") or []
    system = [system] if isinstance(system, str) else [part["text"] for part in system]
    system += [each[1] for each in said if each[0] == "system"]
    tools = sorted((tool.name, tool.description) for tool in parse_tools(body.get("tools", [])))
    return "\n\n".join(system), tools, [each for each in said if each[0] != "system"]


def check_replay(session, requests, numbers):
    for number in numbers:
        sent = requests[number - 1]
        replayed = session.replay(number, sent.format)
        assert read_body(replayed, sent.format) == read_body(sent.body, sent.format)


@each_framework
def test_a_task_of_200_calls_stays_within_its_budget(name, fmt, session):
    session.pin(PIN)

    def script(request):
        thinking = f"File {request.number} is next."
        return (
            reading(f"f{request.number}.py", thinking=thinking) if request.number < 200 else "Ok."
        )

    requests, answers = talk(name, fmt, script, session, "Read it all.", budget=20_000)
    assert (len(requests), answers) == (200, ["Ok."])
    assert all(PIN in request.text for request in requests)
    assert all(f"f{r.number - 1}.py line 59" in r.text for r in requests[1:])
    prompts = [session.context(call=number).reported_tokens for number in range(1, 201)]
    assert 12_000 < max(prompts) <= 20_000
    check_replay(session, requests, range(1, 201, 11))
    assert sum(event.type == "message.added" for event in session.events()) < 700


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("name", "fmt"), EVERY_FORMAT)
def test_the_model_works_in_frames(name, fmt, stream, session):
    session.pin(PIN)
    push = ("frame_push", {"title": "Find the cause", "criteria": "Known", "scope": "isolated"})
    script = [
        Reply("First.", [push, ("read", {"path": "outer.py"})], thinking="Split it."),
        reading("inner.py", thinking="Look."),
        Reply(calls=[("frame_pop", {"status": "completed", "summary": "It expires early."})]),
        Reply(calls=[("recall", {"frame": "f1"})], thinking="Check."),
        Reply("Fixed.", thinking="Done."),
        "Welcome.",
    ]
    requests, answers = talk(name, fmt, script, session, "Fix it.", "Thanks.", stream=stream)
    assert answers == ["Fixed.", "Welcome."]
    assert all(bool(request.body.get("stream")) == stream for request in requests)
    _, entered, inside, popped, recalled, last = (request.text for request in requests)
    assert "Find the cause" in entered and "outer.py" not in entered
    assert "inner.py line" in inside
    assert "It expires early." in popped and "outer.py line" in popped
    assert "inner.py line" not in popped and "inner.py line" in recalled
    assert last.count("Fixed.") == last.count("Fix it.") == 1
    if fmt != "openai":
        assert last.count("signature" if fmt == "anthropic" else '"rs_') == 3
    for request in requests:
        assert PIN in request.text and SYSTEM in request.text and RECEIPT not in request.text
    check_replay(session, requests, range(1, 7))
    [child] = session.tree().children
    assert (child.title, child.status) == ("Find the cause", "completed")
    assert session.context().items[-1].text == "Welcome."
    usage = [event.data for event in session.events(types="usage")]
    assert [each.output for each in usage] == [20] * 6
    assert not list(session.events(types="session.rewound"))


@each_framework
def test_the_tools_count_towards_the_budget(name, fmt, session):
    async def verbose() -> str:
        return ""

    verbose.__doc__ = "Does a great many things. " * 1500
    with pytest.raises(evs.BudgetTooSmall):
        talk(name, fmt, ["Hello."], session, "Hi.", tools=[verbose], budget=4000)


@each_framework
def test_huge_and_empty_results_and_wrong_frame_calls_give_valid_requests(name, fmt, session):
    async def repeat(times: int) -> str:
        """Repeat a line."""
        return "a line\n" * times

    calls = [("repeat", {"times": 40_000}), ("repeat", {"times": 0}), ("frame_push", {"bad": 1})]
    requests, _ = talk(
        name, fmt, [Reply(calls=calls), "Ok."], session, "Go.", tools=[repeat], budget=8000
    )
    assert len(requests[1].text) // 4 < 8000 and "Error: " in requests[1].text


@each_framework
def test_without_frame_tools_nothing_is_added(name, fmt, session):
    [request], _ = talk(name, fmt, ["Hello."], session, "Hi.", frame_tools=False)
    assert read_body(request.body, fmt) == (SYSTEM, [("read", "Read a file.")], [("user", "Hi.")])


@each_framework
def test_a_restarted_program_goes_on_and_a_failed_call_doubles_nothing(name, fmt, tmp_path):
    async def run():
        async with evs.open_async(tmp_path / "evs.db") as store:
            chat = start_chat(name, fmt, model, await store.session("s"))
            await chat.say("Fix it.")
        async with evs.open_async(tmp_path / "evs.db") as store:
            session, history = await store.session("s"), chat.history
            chat = start_chat(name, fmt, model, session)
            chat.history = history
            with pytest.raises(Exception, match="overloaded"):
                await chat.say("Go on.")
            await chat.say("Go on.")
            return [(item.origin, item.text[:9]) for item in (await session.context()).items]

    with MockModel([reading("a.py"), "Fixed.", Reply("overloaded", status=400), "Ok."]) as model:
        said = [text for origin, text in asyncio.run(run()) if origin != "harness"]
    assert said == ["Fix it.", 'read {"pa', "a.py line", "Fixed.", "Go on.", "Ok."]
    assert model.requests[2].messages == model.requests[3].messages


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@each_framework
def test_a_failed_call_is_recorded_without_its_text_and_none_is_exact(name, fmt, stream, session):
    with pytest.raises(Exception, match="planted-key"):
        script = [reading("a.py"), Reply("Wrong key planted-key", status=401)]
        talk(name, fmt, script, session, "Fix it.", stream=stream)
    first, failed = (session.context(call=number) for number in (1, 2))
    cause = "No whole response" if stream and name == "pydantic" else "HTTP 401"
    assert cause in failed.note and "a.py line" in failed.items[-1].text
    assert not (first.exact or failed.exact or "failed" in first.note)
    assert "planted-key" not in repr([event.body for event in session.events()])


@each_framework
def test_a_cancelled_call_is_recorded(name, fmt, session):
    asked, over = threading.Event(), threading.Event()

    def script(request):
        asked.set()
        over.wait(20)
        return "Late."

    async def run():
        task = asyncio.create_task(start_chat(name, fmt, model, session).say("Fix it."))
        await asyncio.to_thread(asked.wait, 20)
        task.cancel()
        await asyncio.wait([task])
        over.set()

    with MockModel(script) as model:
        asyncio.run(run())
    assert "No whole response" in session.context(call=1).note


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # LangChain's, without the beta API
@pytest.mark.parametrize(("name", "fmt"), [pair for pair in EVERY_FORMAT if pair[1] != "openai"])
def test_the_providers_own_compaction_is_followed(name, fmt, stream, session):
    session.pin(PIN)
    script = [reading("a.py"), reading("b.py", compaction="One is read."), reading("c.py"), "Ok."]
    requests, _ = talk(name, fmt, script, session, "Read all.", stream=stream)
    for request in requests[2:]:
        before, after = request.text.split("One is read.")
        assert "a.py line" not in before and PIN in after and after.count("b.py line 0") == 1
    assert [event.data.trigger for event in session.events(types="context")] == ["provider"]


@each_framework
def test_an_async_summariser_runs_on_the_applications_loop(name, fmt):
    loops = []

    async def summarise(request):
        loops.append(asyncio.get_running_loop())
        return "The files were read in order."

    async def run():
        from evs.runtime.policies import Compact

        policies = evs.Policies(budget=6000, layers=[Compact()], summariser=summarise)
        async with evs.open_async(":memory:") as store:
            chat = start_chat(name, fmt, model, await store.session("s", policies=policies))
            await chat.say("Read it all.")
        return asyncio.get_running_loop()

    with MockModel(lambda r: reading(f"f{r.number}.py") if r.number < 12 else "Ok.") as model:
        loop = asyncio.run(run())
    assert set(loops) == {loop} and not model.refused
    assert "read in order" in json.dumps(model.requests[-1].body)
