import json

import pytest

from evs.agents.importer.batch import import_paths
from evs.agents.readers.codex.reader import Codex
from evs.eventstore import imports
from evs.projections.catalog import list_sessions
from evs.projections.gaps import find_gaps
from tests.support.imports import imported, items, reductions, texts, write_lines


def uuid7(time):
    return f"{time:08x}-0000-7000-8000-000000000000"


PARENT, CHILD = uuid7(1), uuid7(50)


def message(role, words):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": words}]}


class Rollout:
    def __init__(self, thread=PARENT, **meta):
        self.thread, self.lines, self.total = thread, [], 0
        self.add("session_meta", id=thread, cwd="/project", **meta)

    def write(self, folder):
        return write_lines(folder / f"rollout-{self.thread}.jsonl", self.lines)

    def write_segment(self, folder, segment=None):
        """Write it as newer versions do, with ordinals that go on from its base's."""
        first = self.lines[0]["payload"].get("history_base", {}).get("end_ordinal_exclusive", 0)
        lines = [{"ordinal": n, **line} for n, line in enumerate(self.lines, first)]
        name = f"{self.thread}_{segment}" if segment else self.thread
        return write_lines(folder / f"rollout-{name}.jsonl", lines)

    def get_place(self, segment=None):
        """A `history_base` for what it holds so far."""
        first = self.lines[0]["payload"].get("history_base", {}).get("end_ordinal_exclusive", 0)
        end = first + len(self.lines)
        return {"thread_id": segment or self.thread, "end_ordinal_exclusive": end}

    def add(self, kind, **payload):
        time = f"2026-01-01T10:00:{len(self.lines):02}Z"
        self.lines.append({"timestamp": time, "type": kind, "payload": payload})

    def say(self, role, words):
        self.add("response_item", **message(role, words))

    def count(self, prompt=100):
        self.total += prompt
        last = {"input_tokens": prompt, "cached_input_tokens": 60, "output_tokens": 5}
        info = {"total_token_usage": {"total_tokens": self.total}, "last_token_usage": last}
        self.add("event_msg", type="token_count", info=info)

    def turn(self, prompt, answer):
        started = int(self.thread[:8], 16) + len(self.lines)
        self.add("event_msg", type="task_started", turn_id=uuid7(started))
        self.say("user", prompt)
        self.say("assistant", answer)
        self.count()

    def tool(self, name, output, **given):
        call = f"call_{len(self.lines)}"
        arguments = json.dumps(given)
        self.add(
            "response_item", type="function_call", call_id=call, name=name, arguments=arguments
        )
        self.count()
        self.add("response_item", type="function_call_output", call_id=call, output=output)


@pytest.fixture
def codex():
    rollout = Rollout()
    rollout.say("user", "<environment_context>here</environment_context>")
    rollout.turn("go", "a")
    return rollout


@pytest.fixture
def read(log, tmp_path):
    return lambda rollout: imported(log, rollout.write(tmp_path))


def test_a_count_is_a_call_only_when_the_total_moves(codex, read):
    codex.add("event_msg", **codex.lines[-1]["payload"])
    codex.add("event_msg", type="token_count", info=None)
    history = read(codex)
    assert [(c.usage.input, c.usage.cache_read) for c in history.turns()] == [(40, 60)]
    assert [item.origin for item in items(history, 1)] == ["harness", "person"]


def test_early_versions_log_the_count_before_the_reply(read):
    rollout = Rollout()
    for words in ("one", "two"):
        rollout.say("user", words)
        rollout.count()
        rollout.say("assistant", "ok")
    history = read(rollout)
    assert [texts(history, n) for n in (1, -1)] == [["one"], ["one", "ok", "two"]]
    assert len(history.turns()) == 2


def test_an_interrupted_reply_is_a_call_without_usage(codex, read):
    codex.say("user", "on")
    codex.say("assistant", "half")
    codex.add("event_msg", type="turn_aborted")
    codex.turn("again", "b")
    history = read(codex)
    assert [call.reported_tokens for call in history.turns()] == [100, None, 100]
    assert texts(history, 3)[-2:] == ["half", "again"]


def test_the_earliest_form_has_no_envelopes(log, tmp_path):
    header = {"id": PARENT, "timestamp": "2025-06-01T10:00:00Z", "instructions": None}
    lines = [header, {"record_type": "state"}, message("user", "go"), message("assistant", "a")]
    assert texts(imported(log, write_lines(tmp_path / "old.jsonl", lines)), 1) == ["go"]


def test_an_encrypted_summary_is_unknown_and_kept_prompts_keep_their_events(codex, read):
    secret = {"type": "compaction", "encrypted_content": "xyz"}
    codex.add("compacted", message="", replacement_history=[message("user", "go"), secret])
    history = read(codex)
    (compacted,) = reductions(history, "compaction")
    assert (compacted.opaque, compacted.summary) == (True, None)
    assert items(history)[0].seq == items(history, 1)[1].seq
    assert [item.origin for item in items(history)] == ["person", "summary"]


def test_without_a_replacement_the_prompts_and_the_summary_stay(codex, read):
    codex.say("assistant", "short")
    codex.count()
    codex.add("compacted", message="Summary: short")
    history = read(codex)
    assert texts(history)[1:] == ["go", "Summary: short"]
    assert [call.event.purpose for call in history.state.calls.values()] == ["turn", "summary"]


def test_a_rollback_removes_whole_turns(codex, read):
    codex.turn("two", "b")
    codex.turn("three", "c")
    codex.add("event_msg", type="thread_rolled_back", num_turns=2)
    codex.turn("four", "d")
    assert texts(read(codex), 4)[1:] == ["go", "a", "four"]


def test_records_appended_twice_add_nothing(codex, read):
    codex.turn("go", "a")
    codex.lines += codex.lines
    history = read(codex)
    assert (len(history.turns()), texts(history)[1:]) == (2, ["go", "a"] * 2)


def test_a_child_from_the_next_day_is_a_frame_of_its_parent(codex, log, tmp_path):
    codex.tool("spawn_agent", json.dumps({"agent_id": CHILD}), message="look")
    codex.tool("wait_agent", json.dumps({"status": {CHILD: {"completed": "found"}}}))
    child = Rollout(CHILD, parent_thread_id=PARENT)
    child.turn("look", "found")
    codex.write(tmp_path / "2026/01/31")
    history = imported(log, child.write(tmp_path / "2026/02/01"))
    assert (history.session, history.summary(history.frame(CHILD))) == (PARENT, "found")
    assert [item.kind for item in items(history, 1, CHILD)] == ["brief"]


def test_a_child_without_its_parent_imports_alone(read):
    child = Rollout(CHILD, parent_thread_id=PARENT)
    child.turn("look", "found")
    assert read(child).session == CHILD


@pytest.mark.parametrize("order", [1, -1])
def test_a_forks_copied_calls_count_once(codex, read, log, order):
    fork = Rollout(CHILD, forked_from_id=PARENT, parent_thread_id=PARENT)
    for line in codex.lines:
        fork.add(line["type"], **line["payload"])
    fork.total = codex.total
    fork.turn("mine", "b")
    for rollout in (codex, fork)[::order]:
        read(rollout)
    assert {s.id: s.input_tokens for s in list_sessions(log)} == {PARENT: 40, CHILD: 40}


def test_locate_honours_the_variable_and_narrows_by_folder(codex, tmp_path):
    paths = [codex.write(tmp_path / name) for name in ("sessions/2026/01/01", "archived_sessions")]
    environ = {"CODEX_HOME": str(tmp_path)}
    assert list(Codex().locate(tmp_path, environ, tmp_path / "/project/src")) == paths
    assert list(Codex().locate(tmp_path, environ, tmp_path / "/elsewhere")) == []


def test_a_call_that_was_killed_gets_its_stand_in_before_the_next_prompt(codex, read):
    codex.add("response_item", type="function_call", call_id="c", name="sleep", arguments="{}")
    codex.turn("again", "b")
    history = read(codex)
    assert texts(history, -1)[-3:] == ["sleep {}", "aborted", "again"]
    assert items(history, -1)[-2].origin == "harness"


def test_usage_records_count_once_and_hold_the_summarisers_call(codex, read):
    def record(response, prompt):
        usage = {"input_tokens": prompt, "cached_input_tokens": 60, "output_tokens": 5}
        codex.add("token_usage_record", response_id=response, usage=usage)

    codex.say("user", "on")
    codex.say("assistant", "b")
    record("r1", 200)
    codex.count(200)
    record("r2", 300)
    codex.add("compacted", compaction_response_id="r2", replacement_history=[])
    calls = read(codex).state.calls.values()
    assert [(c.event.purpose, c.usage.prompt) for c in calls] == [
        ("turn", 100),
        ("turn", 200),
        ("summary", 300),
    ]


def test_a_call_has_the_tier_that_was_set_before_it_and_its_searches(codex, read):
    settings = {"service_tier": "priority", "model_provider_id": "azure"}
    codex.add("event_msg", type="thread_settings_applied", thread_settings=settings)
    codex.say("user", "look it up")
    codex.add("response_item", type="web_search_call", action={"type": "search", "query": "q"})
    codex.count()
    assert [(c.event.provider, c.usage.tier, c.usage.searches) for c in read(codex).turns()] == [
        (None, None, 0),
        ("azure", "priority", 1),
    ]


SENT = {"author": "/root", "recipient": "/root/a", "content": "dig", "trigger_turn": True}


@pytest.mark.parametrize(
    ("kind", "payload", "shown"),
    [
        ("inter_agent_communication", SENT, "dig"),
        ("inter_agent_communication", SENT | {"encrypted_content": "x"}, "[encrypted_content]"),
        ("response_item", {"type": "agent_message", "content": [{"text": "dig"}]}, "dig"),
        ("response_item", message("assistant", json.dumps(SENT)), json.dumps(SENT)),
    ],
)
def test_another_agents_message_is_sent_and_begins_a_turn(codex, read, kind, payload, shown):
    codex.add(kind, **payload)
    codex.say("assistant", "b")
    codex.count()
    codex.add("event_msg", type="thread_rolled_back", num_turns=1)
    history = read(codex)
    last = items(history, 2)[-1]
    assert (last.origin, last.text.splitlines()[-1]) == ("harness", shown)
    assert texts(history)[1:] == ["go", "a"]


def test_an_output_without_a_call_and_a_context_compaction_are_read(codex, read):
    output = {"type": "function_call_output", "output": "rain"}
    codex.add("response_item", **output)
    codex.turn("on", "b")
    secret = {"type": "context_compaction", "encrypted_content": "xyz"}
    codex.add("compacted", replacement_history=[output, secret])
    history = read(codex)
    assert texts(history, 2)[-2:] == ["rain", "on"]
    assert [item.origin for item in items(history)] == ["harness", "summary"]


@pytest.mark.parametrize("order", [1, -1])
def test_segments_months_apart_are_one_session_and_may_undo_turns(codex, log, run, tmp_path, order):
    later = Rollout(history_base=codex.get_place())
    codex.turn("wrong", "b")
    later.total = codex.total
    later.turn("right", "c")
    paths = [
        codex.write_segment(tmp_path / "sessions/2026/01/01"),
        later.write_segment(tmp_path / "sessions/2026/05/01", uuid7(99)),
    ]
    import_paths(log, paths[::order])
    assert [(session["id"], session["calls"]) for session in run.json("sessions")] == [(PARENT, 3)]
    history = imported(log, paths[0])
    assert texts(history)[1:] == ["go", "a", "right", "c"]
    assert texts(history, 2)[-1] == "wrong"


def test_a_fork_of_a_fork_inherits_context_but_no_calls(codex, log, tmp_path):
    fork = Rollout(CHILD, forked_from_id=PARENT, history_base=codex.get_place())
    codex.turn("only the parent's", "x")
    fork.turn("on", "b")
    again = Rollout(uuid7(90), forked_from_id=CHILD, history_base=fork.get_place())
    again.turn("further", "c")
    codex.write_segment(tmp_path / "archived_sessions")
    fork.write_segment(tmp_path / "sessions/2026/03/01")
    history = imported(log, again.write_segment(tmp_path / "sessions/2026/06/01"))
    assert (len(history.turns()), find_gaps(history)) == (1, [])
    assert texts(history, 1)[1:] == ["go", "a", "on", "b", "further"]
    kept = imports.load_files(log, history.session).files
    assert b"only the parent's" not in b"".join(kept.values())
    import_paths(log, [tmp_path])
    assert {s.id: s.calls for s in list_sessions(log)} == {PARENT: 2, CHILD: 1, again.thread: 1}


def test_a_fork_says_that_its_parent_is_missing_until_it_is_there(codex, log, tmp_path):
    fork = Rollout(CHILD, forked_from_id=PARENT, history_base=codex.get_place())
    fork.turn("on", "b")
    path = fork.write_segment(tmp_path)
    assert [gap.kind for gap in find_gaps(imported(log, path))] == ["parent"]
    codex.write_segment(tmp_path)
    history = imported(log, path)
    assert (find_gaps(history), texts(history, 1)[1:]) == ([], ["go", "a", "on"])


@pytest.mark.parametrize("metadata", [{"fallback_token_limit_override": 10}, {}])
def test_an_output_over_its_logged_limit_is_sent_without_its_middle(codex, read, metadata):
    codex.add("turn_context", truncation_policy={"mode": "tokens", "limit": 99 if metadata else 8})
    codex.tool("read", "a" * 19 + "é" + "-" * 60 + "z" * 20)
    codex.lines[-1]["metadata"] = metadata
    history = read(codex)
    assert texts(history)[-1] == "a" * 19 + "…16 tokens truncated…" + "z" * 20
    assert not find_gaps(history)


@pytest.mark.parametrize(
    ("policy", "size", "gaps"),
    [
        (None, 48_000, []),
        (None, 48_001, ["change"]),
        ({"mode": "bytes", "limit": 100}, 121, ["change"]),
    ],
)
def test_an_output_that_was_cut_in_an_unlogged_way_is_a_gap(codex, read, policy, size, gaps):
    codex.add("turn_context", truncation_policy=policy)
    codex.tool("read", "x" * size)
    assert [gap.kind for gap in find_gaps(read(codex))] == gaps
