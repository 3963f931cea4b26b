import json

import pytest

from evs.agents.readers.codex.reader import Codex
from evs.projections.catalog import list_sessions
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


def test_an_interrupted_reply_stays_in_the_context_but_is_not_counted(codex, read):
    codex.say("user", "on")
    codex.say("assistant", "half")
    codex.add("event_msg", type="turn_aborted")
    codex.turn("again", "b")
    history = read(codex)
    assert (len(history.turns()), texts(history, 2)[-2:]) == (2, ["half", "again"])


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
