"""Cutting where a piece of work ends."""

import threading

import pytest

from evs.errors import BadPolicy
from evs.eventstore.events import MessagesMasked, SummaryWritten
from evs.eventstore.messages import Message, ToolCall
from evs.runtime.policies import Collapse, Compact, Mask, Policies
from tests.support.agent_loop import (
    ask,
    events,
    extends,
    filler,
    reply,
    say,
    sent,
    start,
    step,
    summary,
    texts,
    work,
)

BUDGET = 20_000


def triggers(session):
    return [event.trigger for event in events(session)]


def todos(*states):
    return [{"content": f"Item {n}", "status": state} for n, state in enumerate(states)]


def test_finished_turns_stay_whole_and_cached_while_there_is_room():
    session, before = start(Collapse()), None
    for _ in range(3):
        work(session, 2)
        reply(session)
        say(session, "Go on.")
        body = ask(session, BUDGET, "openai")
        assert before is None or extends(body, before)
        before = body
    assert triggers(session) == []


def test_past_the_threshold_it_waits_for_the_end_of_the_turn():
    session = start(Collapse())
    session.pin("Never push to main.")
    work(session, 4)
    reply(session)
    say(session, "Use tabs.")
    work(session, 10)
    ask(session, BUDGET)
    assert triggers(session) == []
    reply(session, "Shall I (1) revert or (2) patch?")
    say(session, "The second.")
    assert "Never push to main." in sent(session, BUDGET)
    assert triggers(session) == ["collapse"]
    assert texts(session, "tool_result") == []
    assert texts(session, "message")[-2:] == ["Shall I (1) revert or (2) patch?", "The second."]
    assert "Use tabs." in summary(session)
    head = session.head
    ask(session, BUDGET)
    assert session.head == head


def test_messages_that_the_model_has_not_seen_all_stay():
    session = start(Collapse())
    work(session, 12)
    reply(session, filler(5_000))
    for text in ("First this.", "Then that.", "And a third."):
        say(session, text)
    ask(session, BUDGET)
    assert texts(session, "message")[1:] == ["First this.", "Then that.", "And a third."]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("TodoWrite", {"todos": todos("completed", "completed", "in_progress")}, ["collapse"]),
        ("TodoWrite", {"todos": todos("completed", "in_progress", "pending")}, []),
        ("TaskUpdate", {"taskId": "2", "status": "completed"}, ["collapse"]),
        ("TaskUpdate", {"taskId": "2", "status": "in_progress"}, []),
    ],
)
def test_a_to_do_item_ends_when_it_is_ticked_off(tool, arguments, expected):
    session = start(Collapse())
    step(session, "ok", tool="TodoWrite", todos=todos("completed", "in_progress"))
    work(session, 12)
    calls = (ToolCall("a", "bash", {"command": "ls"}), ToolCall("b", tool, arguments))
    results = [Message.result("a", "unseen"), Message.result("b", "ok")]
    session.extend([Message("assistant", calls), *results])
    ask(session, BUDGET)
    assert triggers(session) == expected
    assert texts(session, "tool_result")[-2:] == ["unseen", "ok"]


def test_a_pop_still_returns_at_once_and_is_a_boundary_in_the_parent():
    session = start(Collapse())
    for steps, expected in ((1, []), (11, ["collapse"])):
        work(session, steps)
        session.push("Detour")
        step(session, "raw work")
        session.pop("It is in auth.py.")
        body = sent(session, BUDGET)
        assert "raw work" not in body and "It is in auth.py." in body
        assert triggers(session) == expected


def test_a_reminder_is_no_boundary():
    session = start(Collapse())
    work(session, 12)
    say(session, "Remember your list.", origin="harness")
    ask(session, BUDGET)
    assert triggers(session) == []


@pytest.mark.parametrize(("budget", "most"), [(BUDGET, BUDGET), (None, 65_000)])
def test_work_that_never_ends_is_compacted_as_a_last_resort(budget, most):
    session, sizes = start(Collapse()), []
    for _ in range(40):
        step(session, 2_000)
        ask(session, budget)
        sizes.append(session.context().tokens)
    assert set(triggers(session)) == {"budget"}
    assert 0.75 * most < max(sizes) <= most


def test_what_would_free_little_is_left_alone():
    session = start(Collapse())
    work(session, 1)
    reply(session)
    say(session, filler(9_000))
    ask(session, BUDGET)
    assert triggers(session) == []


def test_beside_it_size_alone_masks_nothing():
    masks = []
    for layers in ([Mask()], [Mask(), Collapse()]):
        session = start(*layers)
        work(session, 20, 2_500)
        ask(session, 200_000)
        masks.append(len(events(session, MessagesMasked)))
    assert masks == [1, 0]


def end_a_long_turn(summariser, **settings):
    session = start(Collapse(), summariser=summariser, **settings)
    work(session, 12)
    ask(session, BUDGET)
    reply(session, "Mended.")
    return session


def test_the_summary_is_written_as_the_turn_ends_and_only_once():
    asked, begun, go_on = [], threading.Event(), threading.Event()

    def summariser(request):
        asked.append(request)
        begun.set()
        assert go_on.wait(10)
        return "The token expired early."

    session = end_a_long_turn(summariser)
    assert begun.wait(10)
    say(session, "Now the docs.")
    threading.Timer(0.05, go_on.set).start()
    ask(session, BUDGET)
    assert len(asked) == len(events(session, SummaryWritten)) == 1
    assert "The token expired early." in summary(session)
    assert [(e.trigger, e.summariser) for e in events(session)] == [("collapse", "summariser")]


def test_a_summary_from_before_more_work_is_not_used():
    answers = iter(["Stale.", "Fresh."])
    session = end_a_long_turn(lambda request: next(answers))
    say(session, "A hook says that the tests fail.", origin="harness")
    ask(session, BUDGET)
    work(session, 2)
    say(session, "Stop. Do the docs.")
    ask(session, BUDGET)
    assert "Fresh." in summary(session) and "Stale." not in summary(session)


def test_if_that_summary_fails_the_collapse_asks_again():
    answers = iter(["", "Second try."])
    session = end_a_long_turn(lambda request: next(answers))
    say(session, "Now the docs.")
    ask(session, BUDGET)
    assert "Second try." in summary(session)


def test_hooks_still_reach_the_summariser():
    session = end_a_long_turn(
        lambda request: request.instructions[-200:], pre_compaction=[lambda _: "Ticket T-7"]
    )
    say(session, "Now the docs.")
    ask(session, BUDGET)
    assert "Ticket T-7" in summary(session)


def test_the_default_compaction_comes_no_earlier_but_cuts_where_a_turn_began():
    def run(*layers):
        session = start(*layers)
        for turn in range(99):
            for _ in range(5):
                ask(session, BUDGET)
                if events(session):
                    return events(session)[0].summary, [i.kind for i in session.context().items]
                step(session, 10, text=filler(850))
            reply(session)
            say(session, f"Turn {turn}.")
        raise AssertionError("It never compacted.")

    (when, kept), (plain_when, plain_kept) = run(), run(Compact(boundary_reach=0))
    assert when == plain_when
    assert kept[-4:] == ["restored", "message", "tool_call", "tool_result"]
    assert plain_kept[plain_kept.index("restored") + 1] == "tool_call"


def test_it_is_read_from_a_policies_file(tmp_path):
    (file := tmp_path / "evs.toml").write_text('layers = ["collapse"]\n[collapse]\nat = 0.3')
    assert Policies.load(file).layers == [Collapse(at=0.3)]


@pytest.mark.parametrize("settings", [{"at": 40}, {"limit": 0}, {"limit_tokens": 0}])
def test_a_setting_out_of_range_is_refused(settings):
    with pytest.raises(BadPolicy, match="Collapse"):
        Collapse(**settings)
