"""Hooks, and the rolling summary."""

import threading

import pytest

from evs.eventstore.events import HookRan, SummaryWritten
from evs.runtime.policies import HookResult, RollingSummary
from tests.support.agent_loop import (  # fmt: skip
    ask,
    bodies,
    compacting,
    events,
    extends,
    filler,
    reply,
    say,
    sent,
    step,
    summary,
    texts,
    work,
)
from tests.support.request_checker import problems

STATE = "Task: T-7\n  Reserved: <auth/*.py> & docs\nNext: run `pytest -k login`"


def settle(session):
    session.store.close()  # the log is the test's own, so this only waits


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_a_hook_adds_to_the_prompt_and_its_state_comes_back_verbatim():
    prompts = []

    async def mail(conversation):
        return {"mail": "2 unread"}

    session = compacting(
        summariser=lambda request: prompts.append(request.instructions) or "Summary.",
        pre_compaction=[lambda conversation: HookResult("Mind the schema.", STATE), mail],
    )
    work(session)
    ask(session)
    assert prompts[0].index("## Next step") < prompts[0].index("Mind the schema.")
    assert STATE in prompts[0]
    first, second = texts(session, "restored")[:2]
    assert STATE in first and "mail: 2 unread" in second
    assert [report.state for report in bodies(session, HookRan)] == [STATE, "mail: 2 unread"]


def test_a_hook_that_fails_or_hangs_is_reported_and_stops_nothing(release):
    hooks = [lambda c: 1 / 0, lambda c: release.wait(30), lambda c: 42, lambda c: STATE]
    session = compacting(pre_compaction=hooks, hook_timeout_s=0.5)
    work(session)
    ask(session)
    assert [e.outcome for e in events(session, HookRan)] == ["failed", "timed_out", "failed", "ok"]
    assert "ZeroDivisionError" in bodies(session, HookRan)[0].error
    assert STATE in texts(session, "restored")[0]


def test_state_stands_until_its_hook_answers_again():
    answers = iter(["first state", ValueError, "third state"])
    session = compacting(pre_compaction=[lambda conversation: next(answers) + ""])
    seen = []
    for _ in range(3):
        work(session)
        body = sent(session)
        seen.append([word for word in ("first state", "third state") if word in body])
    assert seen == [["first state"], ["first state"], ["third state"]]


def test_state_is_not_given_back_twice():
    session = compacting(pre_compaction=[lambda conversation: STATE])
    for _ in range(20):
        reply(session, filler(100))
    step(session, 1_100)
    session.compact(budget=8_000)
    step(session, "ok")
    session.compact(budget=int(sum(i.tokens for i in session.context().items[2:]) / 0.15) + 60)
    assert len(events(session)) == 2
    assert sum(STATE in text for text in texts(session, "restored")) == 1


@pytest.mark.parametrize(("tokens", "whole"), [(2_500, True), (30_000, False)])
def test_large_state_gets_room_but_never_breaks_the_budget(tokens, whole):
    session = compacting(pre_compaction=[lambda conversation: filler(tokens, "state")])
    work(session)
    ask(session)
    restored = texts(session, "restored")[0]
    assert (filler(tokens, "state") in restored, "cut here" in restored) == (whole, not whole)


def test_a_hook_forks_the_very_request_and_leaves_the_conversation_alone():
    forks = []
    session = compacting(post_turn=[lambda conversation: forks.append(conversation.fork("Stuck?"))])
    step(session, "ok")
    before = ask(session, fmt="openai", model="m")
    call = {"id": "open", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    session.append({"role": "assistant", "tool_calls": [call]})
    settle(session)
    fmt, body = forks[-1]
    assert problems(body, fmt) == [] and extends(body, before) and body["model"] == "m"
    assert body["messages"][len(before["messages"]) :] == [{"role": "user", "content": "Stuck?"}]
    assert all("Stuck?" not in item.text for item in session.context().items)


def test_a_hook_can_ask_the_model():
    session = compacting(
        summariser=lambda request: "Run the tests." if "next?" in request.instructions else "Fine.",
        pre_compaction=[lambda conversation: conversation.ask("What is next?")],
    )
    work(session)
    ask(session)
    assert "Run the tests." in texts(session, "restored")[0]


def test_post_turn_work_is_off_the_critical_path(release):
    session = compacting(
        summariser=lambda request: release.wait(30) and "Live.",
        rolling=RollingSummary(every_tokens=1),
        post_turn=[lambda conversation: release.wait(30) and 1 / 0],
    )
    reply(session)
    assert events(session, SummaryWritten) == events(session, HookRan) == []
    release.set()
    settle(session)
    assert [body.text for body in bodies(session, SummaryWritten)] == ["Live."]
    assert [event.outcome for event in events(session, HookRan)] == ["failed"]


def test_with_a_rolling_summary_a_compaction_needs_no_call():
    prompts = []

    def model(request):
        prompts.append(request.prompt)
        return f"Live summary {len(prompts)}."

    session = compacting(summariser=model, rolling=RollingSummary(every_tokens=4_000))
    for number in range(13):
        step(session, 800, text=f"Finding {number}.")
        settle(session)
    assert len(prompts) == 2
    assert "Live summary 1." in prompts[1] and "Finding 0." not in prompts[1]
    ask(session)
    assert len(prompts) == 2 and events(session)[0].summariser == "model (rolling)"
    assert "Live summary 2." in summary(session) and "Finding 10." in summary(session)
    assert "Finding 3." not in summary(session)


def test_a_failed_update_keeps_the_summary_before_it():
    answers = iter(["Good.", ""])
    session = compacting(summariser=lambda r: next(answers), rolling=RollingSummary(every_tokens=1))
    for _ in range(2):
        reply(session)
        settle(session)
    assert [body.text for body in bodies(session, SummaryWritten)] == ["Good."]
    assert "empty" in bodies(session, HookRan)[0].error


def test_a_rolling_summary_needs_no_model():
    session = compacting(rolling=RollingSummary(every_tokens=1))
    say(session, "Never force-push.")
    reply(session, "The cause is in jwt.py.")
    settle(session)
    [live] = bodies(session, SummaryWritten)
    assert live.text == "The cause is in jwt.py."
