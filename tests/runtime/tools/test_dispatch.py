"""The model drives its frames through tools."""

import re

import pytest

import evs
from evs.errors import IllegalStep
from evs.runtime.tools.registry import tool_definitions
from tests.support.messages import assistant, call, calling, kinds, seen, user, valid_requests


@pytest.fixture
def session():
    session = evs.open(":memory:").session()
    session.append(user("Fix the login bug."))
    return session


def push(title, **more):
    return "frame_push", {"title": title, "criteria": "Done", **more}


def test_a_batch_of_a_read_and_two_pushes(session):
    session.append(calling(("read", {}), push("A", scope="inherit"), push("B")))
    assert session.dispatch({"read": lambda: "the file"}) == 2
    results = [item.text for item in session.context().items if item.role == "tool"]
    assert results[0] == "the file" and "f1: A" in results[1] and "in the parent" in results[2]
    valid_requests(session)
    assert session.repairs == ()
    call(session, "frame_pop", summary="A is done.")
    assert session.current.title == "B" and "A is done." in seen(session)
    call(session, "frame_pop", summary="B failed.", status="failed")
    *_, a, b = valid_requests(session)["anthropic"]["messages"][-1]["content"]
    assert "A is done." in str(a) and "B failed." in str(b) and b["type"] == "tool_result"
    assert session.dispatch() == 0


def test_a_resume_has_a_call_of_its_own(session):
    assert "f1: Deploy" in call(session, "frame_plan", frames=[{"title": "Deploy"}]).text
    call(session, "frame_start", frame="f1")
    blocked = call(session, "frame_pop", summary="No key.", status="blocked")
    assert "in the vault" in call(session, "frame_start", frame="f1", note="in the vault").text
    valid_requests(session)
    done = call(session, "frame_pop", summary="Deployed.")
    assert done.message.tool_result.call_id != blocked.message.tool_result.call_id
    call(session, "frame_invalidate", frame="f1", reason="Rolled back.")
    assert session.info("f1").status == "invalidated"


def test_a_pop_waits_for_ordinary_calls_and_hands_frame_calls_back(session):
    session.push("A")
    pop = ("frame_pop", {"summary": "Written."})
    session.append(calling(pop, ("write_file", {"path": "a.py"}), push("Next one")))
    session.dispatch({"write_file": lambda path: None})
    assert session.info("f1").artifacts == ("a.py",)
    assert session.current.id == "root" and "Next one" in session.context().items[-1].text


def test_dispatch_goes_on_after_the_process_died(tmp_path):
    with evs.open() as store:
        store.session("s").extend([user("Go."), calling(push("A"), push("B"))])
        store.session("s").dispatch()
    with evs.open() as store:
        call(store.session("s"), "frame_pop", summary="Done.")
        assert store.session("s").current.title == "B"


def test_an_interrupted_call_is_not_run_after_the_next_reply(session):
    session.append(calling(("delete", {})))
    session.request("anthropic")
    session.append(assistant("I will leave that."))
    assert session.open_calls() == []


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("frame_pop", {"summary": "Done."}, "nothing to pop"),
        ("frame_pop", {}, "missing required field `summary`"),
        ("frame_push", {"title": 7}, "Expected `str`, got `int` - at `$.title`"),
        ("frame_push", {"name": "A"}, "takes: title, criteria"),
        ("frame_push", {"title": "A", "scope": ["all"]}, "outline, inherit, isolated"),
        ("frame_plan", {"frames": "A"}, "Expected `array`"),
        ("frame_plan", {"frames": ["A", 3]}, "`$.frames[1]`"),
        ("frame_start", {"frame": "f7"}, "no frame 'f7'. recall"),
        ("frame_invalidate", {"frame": "root", "reason": "No."}, "is open"),
        ("context_pin", {"text": "A", "scope": "project"}, "scope (session, frame)"),
        ("context_search", {"query": " "}, "`$.query`"),
        ("frame_pop", {"summary": "A", "status": "\ud800"}, "completed, failed, blocked"),
        ("recall", {}, "either"),
        ("recall", {"seq": 2, "page": 5}, "The last is 1"),
        ("recall", {"seq": 1}, "no message"),
        ("reed", {}, "The tools are: read, frame_push"),
        ("read", {"size": 1}, "unexpected keyword argument 'size'"),
    ],
)
def test_a_wrong_call_gets_an_error_result_and_changes_nothing(session, name, arguments, advice):
    result = call(session, name, {"read": lambda: ""}, **arguments)
    assert result.message.tool_result.is_error and advice in result.text
    assert session.head == 4


def test_nulls_and_the_short_forms_that_models_write_are_accepted(session):
    frames = ["A", ["B", "Done"], {"title": "C", "brief": None, "scope": "isolated"}]
    call(session, "frame_plan", frames=frames)
    planned = [session.info(name) for name in ("f1", "f2", "f3")]
    assert [(frame.title, frame.criteria, frame.scope) for frame in planned] == [
        ("A", "", "outline"),
        ("B", "Done", "outline"),
        ("C", "", "isolated"),
    ]
    call(session, "frame_push", title="Half \ud800", scope=None)
    call(session, "frame_pop", summary="Done.", artifacts="a.py", decisions=["Tabs.", None, ""])
    assert (session.info("f4").artifacts, session.info("f4").decisions) == (("a.py",), ("Tabs.",))


def test_arguments_that_are_cut_off_are_named(session):
    function = {"name": "frame_push", "arguments": '{"title": "A'}
    calls = [{"id": "c1", "type": "function", "function": function}]
    session.append({"role": "assistant", "tool_calls": calls})
    session.dispatch()
    assert "not a JSON object" in session.context().items[-1].text


def test_an_async_function_is_refused_and_its_call_stays_open(session):
    async def fetch():
        return "page"

    with pytest.raises(IllegalStep, match="async"):
        call(session, "fetch", {"fetch": fetch})
    assert [waiting.name for waiting in session.open_calls()] == ["fetch"]


def test_a_result_that_the_caller_appends_is_named_after_its_tool(session):
    session.append(calling(("read", {}), ("fetch", {})))
    session.append({"role": "tool", "tool_call_id": session.open_calls()[1].id, "content": "page"})
    assert session.context().items[-1].tool == "fetch"


def test_a_models_pin_is_not_the_persons(session):
    call(session, "context_pin", text="The port is 8443.")
    assert [(pin.text, pin.origin) for pin in session.pins()] == [("The port is 8443.", "model")]


def test_a_spilled_output_is_found_and_recalled_whole_in_pages(session):
    output = "".join(f"line {number}\n" for number in range(20_000))
    call(session, "read", {"read": lambda: output})
    session.request("openai", budget=50_000)
    assert "line 12345\n" not in seen(session)
    hits = call(session, "context_search", query="LINE 12345").text
    [seq] = map(int, re.findall(r'seq="(\d+)"', hits))
    pages = []
    while not pages or "Next:" in pages[-1]:
        call(session, "recall", seq=seq, page=len(pages) + 1)
        pages.append(session.request("openai", budget=50_000)["messages"][-1]["content"])
    assert "".join(re.search(">(.*)</evs-recalled>", p, re.DOTALL)[1] for p in pages) == output


@pytest.mark.parametrize("fmt", ["anthropic", "openai", "responses"])
def test_the_frame_tools_are_added_once(session, fmt):
    first = session.request(fmt, system="Be brief.", frame_tools=True, cache=None)
    head = session.head
    assert session.request(fmt, frame_tools=True, cache=None) == first
    assert session.request(fmt, cache=None) == first and session.head == head
    assert first["tools"] == tool_definitions(fmt)
    assert kinds(session) == ["system", "tools", "message"]
