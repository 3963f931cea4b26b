import pytest

from evs.agents.readers.pi import Pi
from evs.projections.catalog import list_sessions
from tests.support.imports import imported, items, reductions, texts, write_lines

HEADER = {"type": "session", "id": "s1", "cwd": "/project", "timestamp": "2026-01-01T10:00:00Z"}
CALL = {"type": "toolCall", "id": "t", "name": "bash", "arguments": {}}


def said(role, content, **fields):
    return {"type": "message", "message": {"role": role, "content": content, **fields}}


def reply(block, **fields):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    usage = {"input": 10, "cacheRead": 90, "output": 5, "cost": {"total": 0.5}}
    return said("assistant", [block], usage=usage, **fields)


def tree(*entries):
    """Entries numbered from 1, each the child of the one before unless it says otherwise."""
    return [
        {"id": str(n), "parentId": str(n - 1) if n > 1 else None, **entry}
        | {"timestamp": f"2026-01-01T10:00:{n:02}Z"}
        for n, entry in enumerate(entries, 1)
    ]


@pytest.fixture
def read(log, tmp_path):
    def read(entries, **header):
        header = HEADER | header
        return imported(log, write_lines(tmp_path / f"{header['id']}.jsonl", [header, *entries]))

    return read


def test_a_branch_leaves_the_other_behind_and_brings_its_summary(read):
    branch = {"type": "branch_summary", "summary": "tried left", "parentId": "2"}
    history = read(tree(said("user", "go"), reply("a"), said("user", "left"), branch, reply("b")))
    assert [(i.text, i.origin) for i in items(history, 2)] == [
        ("go", "person"),
        ("a", "model"),
        ("tried left", "summary"),
    ]
    assert (history.call(1).usage.prompt, history.call(1).usage.cost) == (100, 0.5)


def test_only_the_last_compaction_counts_and_it_may_reach_past_the_one_before(read):
    first = {"type": "compaction", "summary": "one", "firstKeptEntryId": "3"}
    second = {"type": "compaction", "summary": "two", "firstKeptEntryId": "2", "tokensBefore": 7}
    history = read(
        tree(said("user", "go"), reply("a"), said("user", "on"), first, reply("b"), second)
    )
    assert (texts(history, 2), texts(history)) == (["one", "on"], ["two", "a", "on", "b"])
    assert reductions(history, "compaction")[1].reported_before == 7


def test_version_1_counts_entries_from_the_header(read):
    compaction = {"type": "compaction", "summary": "short", "firstKeptEntryIndex": 2}
    assert texts(read([said("user", "go"), reply("a"), compaction])) == ["short", "a"]


def test_an_aborted_reply_is_a_call_but_is_never_sent(read):
    history = read(tree(said("user", "go"), reply("half", stopReason="aborted"), reply("a")))
    assert texts(history, 2) == ["go"]


def test_an_unanswered_call_gets_a_stand_in(read):
    history = read(tree(said("user", "go"), reply(CALL), said("user", "on")))
    stand_in = items(history)[2]
    assert (stand_in.message.tool_result.call_id, stand_in.origin) == ("t", "harness")


def test_shell_commands_and_extensions_are_not_the_persons_words(read):
    ran = said("bashExecution", None, command="ls", output="a", exitCode=1)
    hidden = said("bashExecution", None, command="env", excludeFromContext=True)
    history = read(tree(ran, hidden, {"type": "custom_message", "content": "note"}))
    assert [(i.text[:8], i.origin) for i in items(history)] == [
        ("Ran `ls`", "harness"),
        ("note", "harness"),
    ]


def test_repeated_entries_and_missing_parents(read):
    entries = tree(said("user", "go"), reply("a"), said("user", "on") | {"parentId": "gone"})
    assert texts(read([*entries, HEADER, *entries])) == ["go", "a", "on"]


def test_a_fork_leaves_its_copied_calls_to_the_original(read, log):
    entries = tree(said("user", "go"), reply("a"), said("user", "on"), reply("b"))
    fork = read(entries, id="s2", parentSession="/x/t_s1.jsonl", timestamp="2026-01-01T10:00:03Z")
    read(entries[:2])
    assert fork.info().continues == "s1"
    assert {s.id: s.input_tokens for s in list_sessions(log)} == {"s1": 10, "s2": 10}


def test_locate_honours_the_variables_and_narrows_by_folder(tmp_path):
    mine = write_lines(tmp_path / "pi/sessions/--home-me-app--/a.jsonl", [HEADER])
    write_lines(tmp_path / "pi/sessions/--srv--/b.jsonl", [HEADER])
    moved = write_lines(tmp_path / "moved/c.jsonl", [HEADER])
    environ = {"PI_CODING_AGENT_DIR": "~/pi", "PI_CODING_AGENT_SESSION_DIR": str(moved.parent)}
    assert list(Pi().locate(tmp_path, environ, tmp_path / "/home/me/app")) == [moved, mine]
