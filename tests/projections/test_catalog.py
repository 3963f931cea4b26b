import pytest

from evs.eventstore import events as ev
from evs.eventstore.records import Draft
from evs.projections.catalog import list_sessions
from evs.projections.usage import TOKEN_FIELDS
from evs.runtime.session import Store
from tests.support.session_builder import START_US, SessionBuilder


def totals(log):
    return {s.id: (s.calls, s.input_tokens) for s in list_sessions(log)}


@pytest.mark.parametrize("order", [("parent", "fork"), ("fork", "parent")])
def test_a_repeated_call_belongs_to_the_earlier_session_in_either_order(log, order):
    for name in order:
        story = SessionBuilder(log, name, start=START_US + (name == "fork"))
        story.call(prompt=100, key="shared")
        story.call(prompt=7, key=name)
    assert totals(log) == {"parent": (2, 107), "fork": (1, 7)}


def test_a_call_marked_as_copied_counts_until_its_owner_is_imported(log):
    SessionBuilder(log, "fork").call(prompt=100, key="shared", copied=True)
    assert totals(log) == {"fork": (1, 100)}
    SessionBuilder(log, "parent", start=START_US + 1).call(prompt=100, key="shared")
    assert totals(log) == {"fork": (0, 0), "parent": (1, 100)}


def test_a_fork_does_not_count_the_events_that_it_shares(log):
    parent = SessionBuilder(log, "parent")
    parent.call(prompt=100)
    log.start("fork", [Draft(ev.SessionStarted("evs"))], parent=parent.stream, at=3)
    assert totals(log) == {"parent": (1, 100), "fork": (0, 0)}


def test_the_list_follows_a_session_that_grows(log):
    story = SessionBuilder(log)
    story.say("a reminder", origin="harness")
    story.say("Fix\nthe bug.")
    assert totals(log) == {"story": (0, 0)}
    story.call(prompt=5)
    assert totals(log) == {"story": (1, 5)}
    assert list_sessions(log)[0].title == "Fix the bug."


def test_a_damaged_session_does_not_hide_the_others(log):
    SessionBuilder(log, "good")
    SessionBuilder(log, "bad").add(ev.UsageReported(call=99))
    damaged = []
    listed = list_sessions(log, lambda stream, _: damaged.append(stream.session))
    assert ([summary.id for summary in listed], damaged) == (["good"], ["bad"])


def test_a_title_is_not_cut_inside_a_key_which_could_then_not_be_masked(log):
    SessionBuilder(log).say("word " * 34 + "ghp_" + "a1B2" * 9)
    assert list_sessions(log)[0].title == " ".join(["word"] * 34)


def test_usage_that_the_log_lacks_is_null_everywhere(log, run):
    story = SessionBuilder(log)
    story.say("Fix it.")
    story.call()
    for totals in (run.json("sessions")[0], run.json("stats"), run.json("sql", "FROM sessions")[0]):
        assert [totals[name] for name in TOKEN_FIELDS] == [None] * 5


def test_a_session_without_a_person_is_titled_by_its_task(log):
    story = SessionBuilder(log)
    story.say("<environment>", origin="harness")
    story.say("Review the patch.", origin="harness")
    story.call()
    story.use_tool("a", "ok")
    assert list_sessions(log)[0].title == "Review the patch."


def write_calls(log, name, agent, *calls, minute=0):
    """Write a session of calls, each given as a response id and its output tokens."""
    time = START_US + minute * 60_000_000
    drafts = [Draft(ev.SessionStarted(agent), time=time)]
    for index, (response, output) in enumerate(calls):
        called = ev.ModelCalled("toy", response=response, key=f"{name}{index}")
        usage = ev.UsageReported(len(drafts) + 1, input=5_000, output=output)
        drafts += [Draft(called, time=time), Draft(usage, time=time)]
    log.start(name, drafts, writer="import")


def count_owned(log):
    return {summary.id: (summary.calls, summary.output_tokens) for summary in list_sessions(log)}


def test_a_call_both_recorded_and_imported_counts_once_with_its_fuller_counts(log):
    write_calls(log, "own", "claude-code", ("msg_01" + "a" * 22, 1), ("msg_01" + "b" * 22, 70))
    write_calls(log, "wire", "requests", ("msg_01" + "a" * 22, 50), ("msg_01" + "c" * 22, 70))
    assert count_owned(log) == {"own": (1, 70), "wire": (2, 120)}


def test_without_an_id_a_recorded_call_is_paired_once_by_its_counts_and_time(log):
    write_calls(log, "own", "codex", (None, 50), (None, 60))
    write_calls(log, "twin", "codex", (None, 60))
    write_calls(log, "wire", "python", ("resp_01" + "a" * 22, 50), ("resp_01" + "b" * 22, 50))
    write_calls(log, "later", "requests", ("resp_01" + "c" * 22, 60), minute=60)
    assert count_owned(log) == {"own": (2, 110), "twin": (1, 60), "wire": (1, 50), "later": (1, 60)}


def test_a_mocks_short_ids_join_no_calls(log):
    write_calls(log, "one", "requests", ("msg_1", 50))
    write_calls(log, "two", "requests", ("msg_1", 50))
    assert count_owned(log) == {"one": (1, 50), "two": (1, 50)}


def test_a_pin_is_not_taken_for_the_title(log, run):
    session = Store(log).session("s")
    session.pin("Never push.")
    session.append({"role": "user", "content": "Fix the login."})
    assert run.json("sessions")[0]["title"] == "Fix the login."
