import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evs.agents.importer.batch import import_bytes, import_paths
from evs.eventstore.log import Log
from evs.projections.history import History
from evs.projections.render import render_call
from tests.support.requirements import CORPUS, RECORDINGS, corpus_facts

LONG = "".join(f"line {n} of the output\n" for n in range(40))


def say(role, text):
    return {"role": role, "content": text}


def step(name, output=LONG):
    call = {"id": name, "type": "function", "function": {"name": "read", "arguments": "{}"}}
    answer = {"role": "tool", "tool_call_id": name, "content": output}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, answer]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def imported(log, data):
    result = import_bytes(log, data)
    assert (result.error, result.problems) == (None, [])
    return History(log, log.find(result.session))


def replayed(log, bodies, records=None):
    history = imported(log, lines(records or bodies))
    calls = history.state.calls.values()
    assert [render_call(history, call, call.event.format).body for call in calls] == bodies
    return history


@pytest.mark.corpus
@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode", "pi"])
def test_a_recording_replays_exactly_and_its_lanes_are_told_from_the_bodies(log, agent, wrapped):
    records = [json.loads(line) for line in (RECORDINGS / agent / "requests.jsonl").open()]
    bodies = [record["body"] for record in records]
    history = replayed(log, bodies, records if wrapped else None)
    lanes = [
        {"summary": "compact", "title": "title"}.get(call.event.purpose)
        or ("main" if call.frame.id == "root" else "sub")
        for call in history.state.calls.values()
    ]
    assert lanes == [record["lane"] for record in records]
    [compaction] = [r for r in history.state.reductions if r.kind == "compaction"]
    assert (
        "add() in calc.py subtracted"
        in history.originals([compaction.record.event.summary])[0].text
    )


@pytest.mark.corpus
def test_a_growing_log_keeps_its_id_and_only_adds(log, tmp_path):
    path, results = tmp_path / "requests.jsonl", []
    for line in (RECORDINGS / "opencode" / "requests.jsonl").open():
        with path.open("a") as file:
            file.write(line)
        results += import_paths(log, [path])
    assert [result.status for result in results] == ["new"] + ["grown"] * 14
    assert len({result.session for result in results}) == 1


ASK = say("user", "Fix it.")
BEFORE = [ASK, *step("a"), *step("b"), *step("c")]


@pytest.mark.parametrize(
    ("after", "kinds"),
    [
        ([*BEFORE, *step("d")], []),
        ([ASK, *step("a", "[cleared]"), *step("b", "[cleared]"), *step("c")], ["mask"]),
        ([ASK, *step("a", LONG[:50] + "…"), *step("b"), *step("c")], ["truncation"]),
        ([ASK, *step("c"), *step("d")], ["compaction"]),
        ([say("user", "Summary: read a and b."), *step("c")], ["compaction"]),
        ([ASK, *step("a"), *step("b"), *step("retry")], []),
    ],
)
def test_what_changed_between_two_requests_is_named(log, after, kinds):
    history = replayed(log, [{"model": "m", "messages": m} for m in (BEFORE, after)])
    assert [reduction.kind for reduction in history.state.reductions] == kinds


outputs = st.sampled_from([LONG, LONG[:60], "[cleared]", "", [{"type": "text", "text": LONG[:40]}]])
texts = st.sampled_from(["ok", "Summary: all", LONG, "", "<system-reminder>x</system-reminder>"])
turns = st.builds(step, st.sampled_from("abc"), outputs) | st.builds(
    lambda role, text: [say(role, text)], st.sampled_from(["user", "assistant", "system"]), texts
)


@given(st.lists(st.lists(turns, min_size=1, max_size=6), min_size=2, max_size=8))
def test_any_run_of_requests_replays_exactly(requests):
    bodies = [{"model": "m", "messages": [m for turn in r for m in turn]} for r in requests]
    with Log(":memory:") as log:
        replayed(log, bodies)


def test_a_logged_response_gives_usage_and_a_bad_line_is_reported(log):
    reply = {"choices": [{"message": say("assistant", "Done.")}], "usage": {"prompt_tokens": 9}}
    good = {"request": {"body": json.dumps({"messages": [ASK]})}, "response": {"body": reply}}
    result = import_bytes(log, lines([good, {"messages": [say("robot", "x")]}, {"note": 1}, good]))
    assert "line 2" in result.problems[0]
    assert result.unknown.total() == 1
    calls = History(log, log.find(result.session)).turns()
    assert [call.usage.input for call in calls] == [9, 9]


def test_every_form_of_a_message_list_gives_one_session(log):
    forms = [
        json.dumps(BEFORE[:3]).encode(),
        json.dumps(BEFORE, indent=2).encode("utf-16"),
        lines(BEFORE),
        json.dumps({"messages": BEFORE}, indent=2).encode(),
    ]
    histories = [imported(log, data) for data in forms]
    assert len({history.stream for history in histories}) == 1
    assert [len(history.turns()) for history in histories] == [1, 3, 3, 3]
    assert imported(log, lines([ASK, *step("other")])).session != histories[0].session


def test_a_single_request_body_is_its_own_last_call(log):
    said = [ASK, say("assistant", "Which?"), say("user", "That.")]
    body = {"model": "claude", "max_tokens": 9, "system": "Rules", "messages": said}
    history = imported(log, json.dumps(body).encode())
    assert render_call(history, history.call(2), "anthropic").body == body


@pytest.mark.corpus
def test_mini_swe_agent_totals_and_its_outputs_are_not_the_persons(log):
    [(name, facts)] = corpus_facts("swe-agent").items()
    history = imported(log, (CORPUS / name).read_bytes())
    origins = [entry.added.origin for entry in history.state.root.view.entries()]
    assert (len(origins), len(history.turns())) == (facts["records"], facts["model_calls"])
    assert (origins.count("tool"), origins.count("person")) == (facts["tool_calls"], 1)


GROWING = [{"model": "m", "messages": BEFORE[:size]} for size in (1, 3, 5, 7)]


@pytest.mark.parametrize(
    ("order", "calls"),
    [("012012", 3), ("012012012", 3), ("0120123", 4), ("0011", 4), ("0101", 4), ("01201", 5)],
)
def test_a_log_joined_to_itself_counts_once_and_a_retry_counts_again(log, order, calls):
    result = import_bytes(log, lines(GROWING[int(index)] for index in order))
    assert len(History(log, log.find(result.session)).state.calls) == calls
    assert ("count once" in "".join(result.notices)) == (calls < len(order))


def test_overlapping_logs_with_times_count_each_request_once(log):
    timed = [{"timestamp": 1_767_225_600 + n, "body": body} for n, body in enumerate(GROWING)]
    retry = timed[-1] | {"timestamp": 1_767_225_700}
    replayed(log, [*GROWING, GROWING[-1]], [*timed[:3], *timed[1:], retry])


@pytest.mark.parametrize("records", [BEFORE, GROWING])
def test_the_order_of_keys_does_not_make_another_session(log, records):
    reordered = json.loads(json.dumps(records, sort_keys=True))
    assert imported(log, lines(reordered)).session == imported(log, lines(records)).session
