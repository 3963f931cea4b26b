import pytest

from evs.projections.catalog import list_sessions
from evs.projections.gaps import find_gaps
from tests.support.claude_code_logs import SESSION, Records, use
from tests.support.imports import imported, texts, write_lines

INIT = {"type": "system", "subtype": "init", "cwd": "/project"}


def streamed(records, call=None):
    kept = ("type", "uuid", "message")
    return [{n: line[n] for n in kept} | {"parent_tool_use_id": call} for line in records.lines]


@pytest.fixture
def read(log, tmp_path):
    def read(*lines):
        named = [{"session_id": SESSION, "uuid": f"u{n}"} | line for n, line in enumerate(lines)]
        return imported(log, write_lines(tmp_path / "run.jsonl", named))

    return read


def test_a_run_says_that_it_lacks_its_prompt_and_leaves_the_sessions_log_alone(read, log, tmp_path):
    records = Records()
    records.user("go")
    records.reply(use("t"))
    records.result("t", "ok")
    records.reply("done", prompt=200)
    own = imported(log, records.write(tmp_path))
    history = read(INIT, *streamed(records)[1:], {"type": "result", "subtype": "success"})
    assert (history.session, history.info().folder) == (f"{SESSION}-run-u0", "/project")
    assert texts(history, 2) == ["Bash {}", "ok"]
    assert [gap.kind for gap in find_gaps(history)] == ["history"]
    assert log.find(SESSION) == own.stream
    assert sum(session.input_tokens for session in list_sessions(log)) == 300


def test_a_subagents_messages_make_one_frame(read):
    main, child = Records(), Records(agent="a1")
    main.reply(use("t", "Agent", prompt="look"))
    main.result("t", "found")
    child.user("look")
    child.reply("found")
    asked, answered = streamed(main)
    answered["tool_use_result"] = {"agentId": "a1", "status": "completed"}
    history = read(INIT, asked, *streamed(child, "t"), answered)
    [frame] = history.state.root.children
    assert (frame.status, texts(history, frame=frame.id)) == ("completed", ["look", "found"])


def test_a_compaction_and_a_reset_replace_the_context(read):
    records = Records()
    for words in "ab":
        records.reply(words)
    records.user("short")
    for words in "cd":
        records.reply(words)
    a, b, summary, c, d = streamed(records)
    facts = {"trigger": "auto", "preserved_messages": {"anchor_uuid": "x", "uuids": [b["uuid"]]}}
    boundary = {"type": "system", "subtype": "compact_boundary", "compact_metadata": facts}
    summary["isSynthetic"] = True
    history = read(INIT, a, b, boundary, summary, c, {"type": "conversation_reset"}, d)
    assert (texts(history, 3), texts(history)) == (["short", "b"], ["d"])
