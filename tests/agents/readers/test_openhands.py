import json
import os
import subprocess
import time
from pathlib import Path
from unittest.mock import patch

import pytest

from evs.agents.importer.batch import import_default_locations, import_paths
from evs.eventstore.messages import Text
from evs.projections.context import context_at, context_of_call
from evs.projections.gaps import find_gaps
from tests.support.agent_logs import (
    action,
    event,
    imported,
    observation,
    said,
    save_conversation,
    seen,
    text,
    texts,
)
from tests.support.requirements import require

SYSTEM = event("s", "SystemPromptEvent", system_prompt=text("Garden."), tools=[{"title": "dig"}])
STORY = [
    SYSTEM,
    said("1", "user", "Weed."),
    *(action("a", "r"), action("b", "r"), observation("a", "nettles"), observation("b", "docks")),
    said("2", "assistant", "Done."),
]


def condensation(id, forgotten, summary, offset):
    more = {"forgotten_event_ids": forgotten, "summary": summary, "summary_offset": offset}
    return event(id, "Condensation", "environment", llm_response_id=f"r{id}", **more)


def test_the_actions_of_one_response_are_one_call(log, tmp_path):
    history = imported(log, save_conversation(tmp_path, STORY))
    assert texts(history, 2) == ["Weed.", "dig {}\ndig {}", "nettles", "docks"]
    assert context_at(history).epoch.system == ("Garden.",)
    assert (history.session, history.info().folder) == ("c0ffee", "/garden")


def test_any_file_yields_the_conversation_and_new_events_are_appended(log, tmp_path):
    imported(log, save_conversation(tmp_path, STORY[:5]) / "events" / "event-00001-1.json")
    imported(log, save_conversation(tmp_path, STORY) / "base_state.json", status="grown")


def test_a_later_condensation_can_forget_an_earlier_summary(log, tmp_path):
    first = condensation("k", ["a", "b", "oa", "ob"], "Dug.", 2)
    second = condensation("l", ["k-summary", "2"], "Dug and done.", 1)
    history = imported(log, save_conversation(tmp_path, [*STORY, first]))
    assert seen(history) == [("person", "Weed."), ("summary", "Dug."), ("model", "Done.")]
    history = imported(log, save_conversation(tmp_path, [*STORY, first, second]), status="grown")
    assert texts(history) == ["Dug and done.", "Weed."]


def test_a_response_that_is_forgotten_in_part_leaves_whole(log, tmp_path):
    events = [*STORY, condensation("k", ["oa"], None, None)]
    assert texts(imported(log, save_conversation(tmp_path, events))) == ["Weed.", "Done."]


@pytest.mark.parametrize(("thinks", "left"), [(True, ["third"]), (False, ["second", "third"])])
def test_a_loop_that_opens_with_thinking_leaves_whole(log, tmp_path, thinks, left):
    thought = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}
    events = [said("1", "user", "Weed."), action("a", "ra") | (thought if thinks else {})]
    events += [observation("a", "first"), action("b", "rb"), observation("b", "second")]
    events += [action("c", "rc") | thought, observation("c", "third")]
    events += [condensation("k", ["a", "oa"], None, None)]
    history = imported(log, save_conversation(tmp_path, events))
    assert [text for origin, text in seen(history) if origin == "tool"] == left


def test_an_unanswered_action_is_not_sent(log, tmp_path):
    events = [*STORY[:3], said("3", "user", "Stop."), said("4", "assistant", "Yes.")]
    assert texts(imported(log, save_conversation(tmp_path, events)), 2) == ["Weed.", "Stop."]


def test_branches_are_followed_to_the_leaf_of_the_state(log, tmp_path):
    events = [*STORY, said("3", "assistant", "No.", parent_id="1")]
    history = imported(log, save_conversation(tmp_path, events, leaf_event_id="2"))
    assert texts(history, 3) == ["Weed."]
    assert texts(history)[-2:] == ["docks", "Done."]


def test_usage_comes_from_the_state_and_a_call_with_no_event_counts_too(log, tmp_path):
    usage = {"prompt_tokens": 100, "cache_read_tokens": 60, "cache_write_tokens": 30}
    usages = [usage | {"response_id": response} for response in ("r", "title")]
    stats = {"usage_to_metrics": {"agent": {"token_usages": usages}}}
    history = imported(log, save_conversation(tmp_path, STORY, stats=stats))
    calls = [(c.event.purpose, c.usage and c.usage.input) for c in history.state.calls.values()]
    assert calls == [("turn", 10), ("turn", None), ("other", 10)]


def test_terminal_output_is_worded_and_cut_as_the_sdk_does(log, tmp_path):
    result = observation("a", "x" * 40_000, kind="TerminalObservation", metadata={"exit_code": 0})
    history = imported(log, save_conversation(tmp_path, [*STORY[:3], result]))
    shown = texts(history)[-1]
    assert len(shown) == 30_000
    assert shown.endswith("x\n[Command finished with exit code 0]")
    assert [r.kind for r in history.state.reductions] == ["truncation"]


def test_a_subagent_is_linked_by_its_prompt(log, tmp_path):
    task = action("t", "r", "task", json.dumps({"description": "Snails", "prompt": "Count them."}))
    save_conversation(tmp_path, [*STORY[:2], task, observation("t", "Nine.")])
    events = [SYSTEM, said("k1", "user", "Count them."), said("k2", "assistant", "Nine.")]
    history = imported(log, save_conversation(tmp_path / "subagents" / "kid", events, id="kid"))
    child = history.frame("kid")
    assert (history.goal(child).title, history.summary(child)) == ("Snails", "Nine.")
    assert seen(history, 1, "kid") == [("model", "Count them.")]


def test_a_broken_file_is_reported_and_an_unknown_kind_counted(log, tmp_path):
    save_conversation(tmp_path, [*STORY, event("z", "SongEvent")])
    (tmp_path / "events" / "event-00006-2.json").write_text("{")
    [result] = import_paths(log, [tmp_path])
    assert result.unknown == {"SongEvent": 1}
    assert [problem.split(",")[0] for problem in result.problems] == ["events/event-00006-2.json"]


def test_conversations_are_found_where_the_variable_says(log, tmp_path, monkeypatch):
    save_conversation(tmp_path / "c0ffee", STORY)
    monkeypatch.setenv("OPENHANDS_CONVERSATIONS_DIR", str(tmp_path))
    assert [result.session for result in import_default_locations(log)] == ["c0ffee"]


def pieces_sent(messages):
    """Each text with its role. The SDK joins neighbouring prompts, so messages are not compared."""
    found = []
    for message in messages:
        content = message.get("content") or []
        parts = [content] if isinstance(content, str) else [part["text"] for part in content]
        found += [(message["role"], part) for part in parts]
    return found


def pieces_replayed(context):
    found = [("system", part) for part in context.epoch.system]
    for message in (item.message for item in context.items if item.message):
        blocks = message.tool_result.content if message.tool_result else message.blocks
        found += [(message.role, block.text) for block in blocks if type(block) is Text]
    return found


@pytest.mark.slow
def test_a_conversation_of_the_real_sdk_replays_to_its_requests_and_its_view(log, tmp_path, home):
    python = os.environ.get("EVS_TEST_OPENHANDS_PYTHON")
    require(python, "set EVS_TEST_OPENHANDS_PYTHON to a Python that has the package openhands-sdk")
    script = Path(__file__).parents[2] / "support" / "openhands_run.py"
    environment = {"HOME": str(home), "PATH": os.defpath, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run([python, script, tmp_path], env=environment, check=True, timeout=300)
    truth = json.loads((tmp_path / "truth.json").read_text())
    history = imported(log, tmp_path / "conversations")

    calls = list(history.state.calls.values())
    for number, (call, request) in enumerate(zip(calls, truth["requests"], strict=True), 1):
        assert (call.usage.prompt, call.usage.cache_read) == (1000 + number, 600)
        assert call.event.purpose == ("turn" if request.get("tools") else "summary")
        if call.number:
            context = context_of_call(history, call)
            assert pieces_replayed(context) == pieces_sent(request["messages"])
            made = [c for item in context.items if item.message for c in item.message.tool_calls]
            sent = [c for message in request["messages"] for c in message.get("tool_calls", ())]
            assert [(c.id, c.input) for c in made] == [
                (c["id"], c["function"]["arguments"]) for c in sent
            ]
    assert pieces_replayed(context_at(history)) == pieces_sent(truth["view"])
    triggers = [reduction.trigger for reduction in history.state.reductions]
    assert triggers.count("auto") >= 2
    assert triggers[-1] == "request"


def make_stats(responses, sizes, costs):
    usages = [{"response_id": r, "prompt_tokens": n} for r, n in zip(responses, sizes, strict=True)]
    metrics = {"token_usages": usages, "costs": [{"cost": cost} for cost in costs]}
    return {"usage_to_metrics": {"agent": metrics}}


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([100, 200, 300], [("turn", 100), ("turn", 200), ("turn", 300)]),
        ([100, 300], [("turn", None)] * 3 + [("other", 100), ("other", 300)]),
    ],
)
def test_every_turn_of_an_acp_agent_counts(log, tmp_path, sizes, expected):
    events = [e for n in "abc" for e in (action(n, f"random-{n}"), observation(n, "Done."))]
    stats = make_stats(["session"] * len(sizes), sizes, [])
    agent = {"kind": "ACPAgent", "llm": {"model": "remote"}}
    history = imported(log, save_conversation(tmp_path, events, stats=stats, agent=agent))
    calls = history.state.calls.values()
    assert [(call.event.purpose, call.usage and call.usage.prompt) for call in calls] == expected
    assert not any(call.reported_tokens for call in calls)
    assert [gap.kind for gap in find_gaps(history)] == ["history"]


@pytest.mark.parametrize(
    ("sizes", "expected"), [([100, 0, 300], [0.5, 0, 1.5]), ([100, 100, 200], [0.5, 0.5, 1])]
)
def test_a_free_call_leaves_the_logged_total_as_it_is(log, tmp_path, sizes, expected):
    stats = make_stats("xyz", sizes, [0.5, 1.5])
    history = imported(log, save_conversation(tmp_path, STORY[:2], stats=stats))
    assert [call.usage.cost for call in history.state.calls.values()] == expected


def test_local_times_get_the_zone_that_the_costs_show_or_else_this_machines(log, tmp_path):
    nine_utc, hour = 1_780_304_400, 3600
    try:
        with patch.dict(os.environ, TZ="EST5"):
            time.tzset()
            first = imported(log, save_conversation(tmp_path, STORY))
    finally:
        time.tzset()
    assert first.call(1).record.time == (nine_utc + 5 * hour) * 10**6
    costs = [{"cost": 0.1, "timestamp": nine_utc - 5.5 * hour - 2}]
    metrics = {"agent": {"token_usages": [{"response_id": "r"}], "costs": costs}}
    folder = save_conversation(tmp_path, STORY, stats={"usage_to_metrics": metrics})
    second = imported(log, folder, status="superseded")
    assert second.call(1).record.time == (nine_utc - 5.5 * hour) * 10**6
