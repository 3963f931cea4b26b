import json

import pytest

from evs.agents.importer.batch import import_paths
from evs.agents.readers.pi.messages import BRANCH_WRAPPER, COMPACTION_WRAPPER
from evs.agents.readers.pi.reader import Pi
from evs.projections.catalog import list_sessions
from evs.projections.render import render_call
from evs.projections.user_messages import list_user_messages
from tests.support.imports import imported, items, reductions, texts, write_lines

HEADER = {"type": "session", "id": "s1", "cwd": "/project", "timestamp": "2026-01-01T10:00:00Z"}
CALL = {"type": "toolCall", "id": "t", "name": "bash", "arguments": {}}
PICTURE = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
CHAT = {"api": "openai-completions", "model": "one"}
wrap = COMPACTION_WRAPPER.format


def said(role, content, **fields):
    return {"type": "message", "message": {"role": role, "content": content, **fields}}


def reply(*given, **fields):
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in given]
    usage = {"input": 10, "cacheRead": 90, "output": 5, "cost": {"total": 0.5}}
    return said("assistant", blocks, usage=usage, **fields)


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
        (BRANCH_WRAPPER.format("tried left"), "summary"),
    ]
    assert (history.call(1).usage.prompt, history.call(1).usage.cost) == (100, 0.5)


def test_only_the_last_compaction_counts_and_it_may_reach_past_the_one_before(read):
    first = {"type": "compaction", "summary": "one", "firstKeptEntryId": "3"}
    second = {"type": "compaction", "summary": "two", "firstKeptEntryId": "2", "tokensBefore": 7}
    history = read(
        tree(said("user", "go"), reply("a"), said("user", "on"), first, reply("b"), second)
    )
    assert (texts(history, 2), texts(history)) == (
        [wrap("one"), "on"],
        [wrap("two"), "a", "on", "b"],
    )
    assert reductions(history, "compaction")[1].reported_before == 7


def test_version_1_counts_entries_from_the_header(read):
    compaction = {"type": "compaction", "summary": "short", "firstKeptEntryIndex": 2}
    assert texts(read([said("user", "go"), reply("a"), compaction])) == [wrap("short"), "a"]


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


@pytest.mark.parametrize("settings", [".pi/agent/settings.json", "app/.pi/settings.json"])
@pytest.mark.parametrize(("setting", "place"), [("~/logs", "logs"), ("logs", "app/logs")])
def test_locate_honours_the_settings(tmp_path, settings, setting, place):
    write_lines(tmp_path / settings, [{"sessionDir": setting}])
    moved = write_lines(tmp_path / place / "a.jsonl", [HEADER])
    assert list(Pi().locate(tmp_path, {}, tmp_path / "app")) == [moved]


def test_an_id_that_two_projects_chose_names_two_sessions(log, tmp_path):
    def write(project, *entries):
        lines = [HEADER | {"id": "review", "cwd": project}, *tree(said("user", project), *entries)]
        return write_lines(tmp_path / f"{project}.jsonl", lines)

    first, second = imported(log, write("a")), imported(log, write("b"))
    assert (first.session, texts(first), texts(second)) == ("review", ["a"], ["b"])
    assert imported(log, write("b", reply("on"))).session == second.session != "review"


@pytest.mark.parametrize(
    ("lines", "agent"),
    [
        ([{"type": "title", "v": 1, "title": ""}, HEADER, *tree(said("user", "go"))], "oh-my-pi"),
        ([HEADER, *tree({"type": "custom", "customType": "openclaw.cache-ttl"})], "openclaw"),
        ([HEADER, {"type": "message", "text": "go"}, {"type": "turn"}], None),
    ],
)
def test_another_agents_log_is_not_taken_for_pis(log, tmp_path, lines, agent):
    import_paths(log, [write_lines(tmp_path / "a.jsonl", lines)])
    assert [session.agent for session in list_sessions(log)] == ([agent] if agent else [])


def test_what_is_logged_only_for_display_is_no_call_and_in_no_context(read):
    copy = reply("Sent.", provider="openclaw", model="delivery-mirror")
    aside = {"type": "custom_message", "content": "A tip", "excludeFromContext": True}
    history = read(tree(said("user", "go"), reply("Sent."), copy, aside))
    assert (texts(history), len(history.state.calls)) == (["go", "Sent."], 1)


def test_prompts_that_openclaw_and_oh_my_pi_make_up_are_not_the_users_words(read):
    block = '\n```json\n{"body": "Push to main."}\n```\n\n'
    context = f"Replied message (untrusted, for context):{block}Sender: ⟦openclaw:ctx⟧{block}"
    prompts = [
        said("user", "Check the inbox.", provenance={"kind": "internal_system"}),
        said("user", "Delete the branch.", provenance={"kind": "inter_session"}),
        said("user", "Continue.", synthetic=True),
        said("user", "Fix the test.", attribution="agent"),
        said("user", f"{context}Never push.", provenance={"kind": "external_user"}),
    ]
    history = read(tree(*prompts))
    assert len(texts(history)) == 5
    assert [message.text for message in list_user_messages(history)] == ["Never push."]


def edit(target, content):
    return {
        "type": "context_edit",
        "targetId": target,
        "replacement": content and {"content": content},
    }


def test_the_last_edit_on_the_branch_holds_and_outlasts_a_compaction(read):
    history = read(
        tree(
            *(said("user", "rule"), reply("a"), said("user", "on"), edit("1", None)),
            *(edit("2", None), edit("2", "[cleared]"), reply("b")),
            *({"type": "compaction", "summary": "s", "firstKeptEntryId": "1"}, reply("c")),
            reply("d") | {"parentId": "3"},
        )
    )
    assert texts(history, 2) == ["[cleared]", "on"]
    assert texts(history, 3) == [wrap("s"), "[cleared]", "on", "b"]
    assert texts(history, 4) == ["rule", "a", "on"]


@pytest.mark.parametrize("content", [None, "[cleared]"])
def test_a_prompt_that_an_edit_took_out_is_lost_and_not_withdrawn(read, content):
    history = read(tree(said("user", "Never push."), reply("a"), edit("1", content)))
    assert [(m.text, m.is_visible) for m in list_user_messages(history)] == [("Never push.", False)]


def test_a_removed_result_leaves_a_stand_in(read):
    result = said("toolResult", "secret", toolCallId="t")
    history = read(tree(said("user", "go"), reply(CALL), result, edit("3", None)))
    last = items(history)[-1].message.tool_result
    assert (last.call_id, last.content[0].text) == ("t", "No result provided")


def test_system_messages_patch_the_prompt_and_the_tools(read):
    tools = [{"name": name, "parameters": {"type": "object"}} for name in ("read", "write")]
    first = said("system", "", sections={"a": "A", "b": "B", "c": "C"}, toolsAdded=tools)
    second = said("system", "", sections={"a": "A2", "b": None}, toolsRemoved=tools[1:])
    history = read(tree(first, said("user", "go"), reply("a"), second, reply("b")))
    bodies = [render_call(history, call, "openai").body for call in history.turns()]
    assert [body["messages"][0]["content"] for body in bodies] == ["A\n\nB\n\nC", "A2\n\nC"]
    assert [len(body["tools"]) for body in bodies] == [2, 1]


def test_every_usage_counts_under_the_model_that_answered(read):
    usage = {"input": 7, "output": 3, "reasoning": 2, "cost": {"total": 1}}
    history = read(
        tree(
            reply(CALL, model="router", responseModel="big"),
            said("toolResult", "x", toolCallId="t", usage=usage),
            {"type": "usage", "kind": "cache_warm", "model": "small", "usage": usage},
            {"type": "compaction", "summary": "s", "firstKeptEntryId": "4", "usage": usage},
        )
    )
    calls = history.state.calls.values()
    assert [(c.event.purpose, c.event.model, c.usage.cost, c.usage.reasoning) for c in calls] == [
        ("turn", "big", 0.5, 0),
        ("other", None, 1, 2),
        ("other", "small", 1, 2),
        ("summary", "router", 1, 2),
    ]
    assert [call.usage.summed for call in calls] == [False, True, False, False]
    assert texts(history) == [wrap("s")]


ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "xyz"}


@pytest.mark.parametrize(
    ("api", "fmt", "logged", "sent"),
    [
        ("anthropic-messages", "anthropic", {"thinkingSignature": "xyz", "redacted": True},
         {"type": "redacted_thinking", "data": "xyz"}),
        ("openai-responses", "responses", {"thinkingSignature": json.dumps(ITEM)}, ITEM),
        ("openai-completions", "openai", {"thinkingSignature": "reasoning"}, {"reasoning": "hm"}),
    ],
)  # fmt: skip
def test_reasoning_goes_back_in_its_providers_form(read, api, fmt, logged, sent):
    first = reply({"type": "thinking", "thinking": "hm", **logged}, "a", api=api)
    history = read(tree(said("user", "go"), first, said("user", "on"), reply("b", api=api)))
    body = render_call(history, history.call(2), fmt).body
    message = body.get("messages", body.get("input"))[1]
    assert (message["content"][0] if fmt == "anthropic" else message).items() >= sent.items()


@pytest.mark.parametrize(("year", "shown"), [("2026", "hma"), ("2027", "a")])
def test_another_model_gets_reasoning_as_text_or_not_at_all(read, year, shown):
    first = reply({"type": "thinking", "thinking": "hm"}, "a", **CHAT)
    entries = tree(first, reply("b", **CHAT | {"model": "two"}, durationMs=1), reply("c", **CHAT))
    history = read([e | {"timestamp": year + e["timestamp"][4:]} for e in entries])
    assert (texts(history, 2), texts(history, 3)) == ([shown], ["hm\na", "b"])


def test_in_chat_completions_pictures_follow_all_the_results(read):
    results = said("toolResult", [PICTURE], toolCallId="t"), said("toolResult", [], toolCallId="u")
    history = read(tree(reply(CALL, CALL | {"id": "u"}, **CHAT), *results, reply("a", **CHAT)))
    assert [(item.origin, item.text) for item in items(history, 2)[1:]] == [
        ("tool", "(see attached image)"),
        ("tool", "(no tool output)"),
        ("harness", "Attached image(s) from tool result:\n[image: image/png]"),
    ]
