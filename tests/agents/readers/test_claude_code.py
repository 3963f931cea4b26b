import json

import pytest

from evs.agents.importer.batch import import_paths
from evs.agents.readers.claude_code.conversation import CLEARED
from evs.agents.readers.claude_code.origins import parse_attachment
from evs.agents.readers.claude_code.reader import ClaudeCode
from evs.agents.readers.claude_code.request_records import message_hash
from evs.projections.audit.auditor import Auditor
from evs.projections.catalog import list_sessions
from evs.projections.gaps import find_gaps
from evs.projections.history import History
from evs.projections.user_messages import list_user_messages
from evs.providers.models import load_model_catalog
from tests.support.claude_code_logs import SESSION, Records, text, use
from tests.support.imports import imported, items, reductions, texts, write_lines

OTHER = "22222222-2222-4222-8222-222222222222"


@pytest.fixture
def cc():
    records = Records()
    records.user("go")
    return records


@pytest.fixture
def read(log, tmp_path):
    return lambda records: imported(log, records.write(tmp_path))


def test_a_response_over_several_lines_counts_once_with_its_largest_usage(cc, read):
    cc.reply("a", "m", output=1, stop=None)
    cc.reply("b", "m", output=70)
    cc.user("more")
    cc.reply("c", output=1, stop=None)
    usage = [(c.usage.input, c.usage.output, c.usage.partial) for c in read(cc).turns()]
    assert usage == [(100, 70, False), (100, 1, True)]


def test_the_tier_and_the_searches_are_kept(cc, read):
    cc.reply("a")
    usage = {"speed": "fast", "server_tool_use": {"web_search_requests": 3}}
    cc.lines[-1]["message"]["usage"] |= usage
    [call] = read(cc).turns()
    assert (call.usage.tier, call.usage.searches) == ("fast", 3)


def test_an_advisor_is_a_call_and_the_passes_around_it_are_not_one_prompt(cc, read):
    passes = [
        {"type": "message", "input_tokens": 40, "output_tokens": 1},
        {"type": "advisor_message", "model": "wise", "input_tokens": 500, "output_tokens": 9},
        {"type": "message", "input_tokens": 60, "output_tokens": 4},
    ]
    for words in "ab":
        cc.reply(words, "m")
        cc.lines[-1]["message"]["usage"]["iterations"] = passes
    history = read(cc)
    calls = [(c.event.model, c.usage.input, c.usage.output) for c in history.state.calls.values()]
    assert calls == [("claude-test", 40, 1), ("wise", 500, 9), ("claude-test", 60, 4)]
    assert len(history.turns()) == 1


@pytest.mark.parametrize("is_itemised", [False, True])
def test_a_usage_that_sums_a_servers_passes_is_not_one_prompts_size(cc, read, is_itemised):
    response = "msg_" + "a1" * 12
    cc.reply({"type": "server_tool_use", "id": "s", "name": "web_fetch", "input": {}}, response)
    cc.reply({"type": "web_fetch_tool_result", "tool_use_id": "s", "content": {}}, response)
    cc.reply("Read it.", response)
    usage = cc.lines[-1]["message"]["usage"]
    usage["input_tokens"] = 900
    if is_itemised:
        usage["iterations"] = [{"type": "message", "input_tokens": n} for n in (100, 800)]
    history = read(cc)
    [call] = history.turns()
    assert (call.usage.summed, call.usage.input) == ((False, 100) if is_itemised else (True, 900))
    assert sum(each.usage.input for each in history.state.calls.values()) == 900


def test_parallel_results_are_all_kept_and_follow_the_whole_reply(cc, read):
    first = cc.reply(use("t1"), "m")
    second = cc.reply(use("t2"), "m")
    cc.result("t2", "two", parent=second)
    cc.attach("hook_additional_context", content=["noted"])
    cc.reply(use("t3"), "m")
    cc.result("t3", "three")
    cc.result("t1", "one", parent=first)
    cc.reply("done")
    history = read(cc)
    assert texts(history, 2) == ["go", *["Bash {}"] * 3, "two", "noted", "three", "one"]
    assert items(history, 2)[-1].tool == "Bash"


def test_a_rewind_and_a_return_to_the_abandoned_branch(cc, read):
    fork = cc.reply("a")
    cc.user("left")
    left = cc.reply("b")
    cc.user("right", parent=fork)
    cc.reply("c")
    cc.user("back", parent=left)
    cc.reply("d")
    history = read(cc)
    assert texts(history, 3) == ["go", "a", "right"]
    assert texts(history, 4) == ["go", "a", "left", "b", "back"]


def test_a_prompt_that_was_edited_before_any_reply_is_gone(cc, read):
    cc.reply(use("t"))
    fork = cc.result("t", "out")
    cc.user("typo")
    cc.user("fixed", parent=fork)
    assert texts(read(cc))[-2:] == ["out", "fixed"]


def test_progress_records_and_missing_parents_do_not_break_the_chain(cc, read):
    cc.add("progress", data={"type": "hook_progress"})
    cc.reply("a")
    cc.user("on", parent="not in the file")
    assert texts(read(cc)) == ["go", "a", "on"]


def test_records_appended_twice_add_nothing(cc, read):
    cc.reply("a")
    cc.lines += cc.lines
    cc.user("on")
    history = read(cc)
    assert (texts(history), len(history.turns())) == (["go", "a", "on"], 1)


@pytest.mark.parametrize("form", ["preservedMessages", "preservedSegment"])
def test_preserved_messages_follow_the_summary(cc, read, form):
    kept = [cc.reply(use("t")), cc.result("t", "out")]
    listed = {"uuids": kept} if form == "preservedMessages" else {}
    cc.boundary(**{form: {"headUuid": kept[0], "tailUuid": kept[1], **listed}})
    cc.attach("compact_file_reference", "a.py was read")
    cc.user("the summary", isCompactSummary=True)
    cc.reply("on")
    history = read(cc)
    assert texts(history, 2) == ["a.py was read", "the summary", "Bash {}", "out"]
    assert [item.kind for item in items(history, 2)[:2]] == ["restored", "summary"]
    (compacted,) = reductions(history, "compaction")
    assert (compacted.trigger, compacted.reported_before) == ("auto", 900)


@pytest.mark.parametrize(("parent", "kept"), [(2, ["a", "on", "b"]), (0, ["a"])])
def test_a_child_of_a_preserved_record_follows_the_compaction(cc, read, parent, kept):
    uuids = [cc.reply("a"), cc.user("on"), cc.reply("b")]
    cc.boundary(preservedMessages={"anchorUuid": "summary", "uuids": uuids})
    cc.user("short", isCompactSummary=True, uuid="summary")
    cc.user("next", parent=uuids[parent])
    assert texts(read(cc)) == ["short", *kept, "next"]


def test_a_rewind_shows_before_the_next_prompt_comes(cc, read):
    leaf = cc.reply("a")
    cc.user("oops")
    cc.reply("b")
    cc.aside("last-prompt", leafUuid=leaf, explicit=True, rewound=True)
    assert texts(read(cc)) == ["go", "a"]


def test_a_retracted_reply_is_paid_for_but_not_sent_again(cc, read):
    refused = cc.reply("no")
    cc.add("system", subtype="model_refusal_fallback", retractedMessageUuids=[refused])
    cc.reply("yes")
    history = read(cc)
    assert (texts(history, 2), texts(history)) == (["go"], ["go", "yes"])


def test_a_result_over_its_messages_budget_goes_out_as_the_logged_stub(cc, read):
    cc.reply(use("t"))
    stub = {"kind": "tool-result", "toolUseId": "t", "replacement": "saved"}
    cc.aside("content-replacement", replacements=[stub], uuid="given-by-a-fork")
    cc.result("t", "long " * 50)
    cc.reply("a")
    history = read(cc)
    assert (texts(history, 2)[-1], find_gaps(history)) == ("saved", [])
    assert [reduction.kind for reduction in history.state.reductions] == ["truncation"]


def test_a_system_record_is_a_notice_only_if_it_is_known(cc, log, tmp_path):
    cc.add("system", subtype="turn_duration")
    cc.add("system", subtype="snip_boundary")
    assert import_paths(log, [cc.write(tmp_path)])[0].unknown == {"system/snip_boundary": 1}


def test_a_rewind_to_before_a_compaction_brings_the_history_back(cc, read):
    before = cc.reply("a")
    cc.boundary()
    cc.user("the summary", isCompactSummary=True)
    cc.user("again", parent=before)
    assert texts(read(cc)) == ["go", "a", "again"]


def test_a_plugins_compaction_copies_records_without_repeating_calls(cc, read):
    prompt, reply = cc.tip, cc.reply("a", "m")
    cc.user("dropped")
    cc.boundary()
    cc.user("go", copyOf=prompt)
    cc.reply("a", "m", prompt=0, output=0, copyOf=reply)
    cc.user("folded", rowSource="hook")
    cc.user("next")
    history = read(cc)
    assert texts(history) == ["go", "a", "folded", "next"]
    assert (items(history)[2].origin, len(history.turns())) == ("summary", 1)


def test_a_microcompaction_masks_results_for_later_calls_only(cc, read):
    cc.reply(use("t"))
    cc.result("t", "long")
    cc.reply("a")
    facts = {"compactedToolIds": ["t", "unknown"]}
    cc.add("system", subtype="microcompact_boundary", microcompactMetadata=facts)
    history = read(cc)
    assert (texts(history, 2)[2], texts(history)[2]) == ("long", CLEARED)


@pytest.mark.parametrize("is_there", [True, False])
def test_a_spilled_output_is_kept_whole_and_replayed_as_its_stub(cc, read, tmp_path, is_there):
    stub = "<persisted-output>\nFull output saved to: /x/tool-results/b1.txt\n\nstart"
    cc.reply(use("t"))
    cc.result("t", stub)
    if is_there:
        (tmp_path / SESSION / "tool-results").mkdir(parents=True)
        (tmp_path / SESSION / "tool-results" / "b1.txt").write_text("start to end")
    history = read(cc)
    (cut,) = reductions(history, "truncation")
    assert (texts(history)[-1], cut.spilled, cut.whole) == (stub, True, is_there)
    assert history.originals([cut.target])[0].text == ("start to end" if is_there else stub)


def test_only_what_the_person_typed_is_the_persons(cc, read):
    cc.user("a skill's text", isMeta=True)
    cc.user("<command-name>/model</command-name>")
    cc.user("<local-command-stdout>Set</local-command-stdout>")
    cc.user("[Request interrupted by user]")
    cc.user("from a peer", origin={"kind": "peer"})
    cc.user("<task-notification>x</task-notification>\nRead the output file.")
    cc.user([text("<system-reminder>r</system-reminder>"), text("typed")])
    cc.user("<system-reminder> is a tag that I see a lot")
    cc.attach("queued_command", "wrapped: queued", prompt="queued")
    cc.attach("queued_command", prompt="job ended", commandMode="task-notification")
    typed = [item.text for item in items(read(cc)) if item.origin == "person"]
    assert typed == ["go", "typed", "<system-reminder> is a tag that I see a lot", "queued"]


def test_old_versions_log_a_prompt_sent_in_mid_turn_only_in_the_queue(cc, read):
    cc.reply(use("t"))
    cc.aside("queue-operation", operation="enqueue", content="<task-notification>x")
    cc.aside("queue-operation", operation="enqueue", content="use tabs")
    cc.aside("queue-operation", operation="remove")
    cc.result("t", "out")
    cc.reply("a")
    assert [(i.text, i.origin) for i in items(read(cc), 2)[-2:]] == [
        ("out", "tool"),
        ("use tabs", "person"),
    ]


def test_a_locally_made_reply_is_no_call_and_an_error_is_not_sent(cc, read):
    for words, failed in (("No response requested.", False), ("API Error", True)):
        cc.reply(words, isApiErrorMessage=failed)
        cc.lines[-1]["message"]["model"] = "<synthetic>"
    history = read(cc)
    assert (history.turns(), texts(history)) == ([], ["go", "No response requested."])


def test_unknown_and_malformed_records_are_kept_and_the_rest_imports(cc, log, tmp_path):
    cc.aside("novelty")
    cc.attach("novelty")
    cc.add("user", message={"content": 7})
    cc.reply({"type": "tool_use"})
    cc.reply("a")
    (result,) = import_paths(log, [cc.write(tmp_path)])
    assert result.unknown == {"novelty": 1, "attachment/novelty": 1}
    assert [problem.split(":")[0][-6:] for problem in result.problems] == ["line 4", "line 5"]


def test_a_log_may_open_with_many_titles_of_other_sessions(cc, read):
    titles = [{"type": "summary", "summary": str(n), "leafUuid": f"u{n}"} for n in range(200)]
    cc.lines = [
        *titles[:100],
        titles[0] | {"summary": "Mine", "leafUuid": cc.tip},
        *titles,
        *cc.lines,
    ]
    assert read(cc).info().title == "Mine"


# Subagents and the summariser


def helper(agent="a1", prompt="look"):
    records = Records(agent=agent)
    records.user(prompt)
    records.reply("found", prompt=30)
    return records


def test_a_subagent_is_a_frame_whichever_file_is_named(cc, log, tmp_path):
    cc.reply(use("t", "Task", description="Search", prompt="look"))
    cc.result("t", "found", toolUseResult={"agentId": "a1", "status": "completed"})
    cc.write(tmp_path)
    history = imported(log, helper().write(tmp_path))
    frame = history.frame("a1")
    assert (history.session, history.goal(frame).title) == (SESSION, "Search")
    assert (frame.status, history.summary(frame), len(history.turns())) == ("completed", "found", 1)
    assert [(i.kind, i.origin) for i in items(history, 1, "a1")] == [("brief", "model")]


def test_nested_subagents_are_linked_by_their_descriptions(cc, read, tmp_path):
    cc.reply(use("t", "Agent", prompt="look"))
    middle = helper()
    middle.reply(use("inner", "Agent", prompt="as asked"))
    middle.write(tmp_path)
    path = helper("a2", "reworded").write(tmp_path)
    path.with_suffix(".meta.json").write_text(json.dumps({"toolUseId": "inner"}))
    assert [frame.id for frame in read(cc).frame("a2").stack()] == ["root", "a1", "a2"]


def test_a_background_subagent_ends_with_its_notification(cc, read):
    cc.reply(use("t", "Agent", prompt="look"))
    cc.result("t", "launched", toolUseResult={"agentId": "a1", "status": "async_launched"})
    assert read(cc).frame("a1").status == "active"
    cc.user("<task-notification><task-id>a1</task-id><status>failed</status></task-notification>")
    assert read(cc).frame("a1").status == "failed"


def test_version_2_0_keeps_subagents_beside_the_session_without_their_prompt(cc, read, tmp_path):
    for session, agent in ((SESSION, "a1"), (OTHER, "b1")):
        child = Records(session, agent)
        child.reply("found")
        write_lines(tmp_path / f"agent-{agent}.jsonl", child.lines)
    cc.reply(use("t", "Task", prompt="look"))
    cc.result("t", "found", toolUseResult={"agentId": "a1"})
    history = read(cc)
    assert (list(history.state.frames), texts(history, 1, "a1")) == (["root", "a1"], ["look"])


def test_version_1_keeps_subagents_in_the_sessions_own_file(cc, read):
    asked = cc.reply(use("t", "Task", prompt="look"))
    side = cc.user("look", parent=None, isSidechain=True)
    cc.reply("found", isSidechain=True)
    cc.result("t", "found", parent=asked)
    history = read(cc)
    assert texts(history, frame=side) == ["look", "found"]
    assert (len(texts(history)), history.frame(side).status) == (3, "completed")


@pytest.mark.parametrize("has_file", [False, True])
def test_progress_records_stand_in_for_a_subagents_file(cc, read, tmp_path, has_file):
    child = Records(agent="a1")
    child.user("look")
    child.reply(use("u"), prompt=30)
    child.result("u", "seen")
    child.reply(use("v"), prompt=40)
    cc.reply(use("t", "Task", prompt="look"))
    for line in child.lines:
        message = {name: line[name] for name in ("type", "uuid", "message")}
        data = {"type": "agent_progress", "agentId": "a1", "message": message}
        cc.add("progress", data=data, parentToolUseID="t")
    cc.result("t", "found")
    if has_file:
        child.write(tmp_path)
    history = read(cc)
    assert [call.usage.input for call in history.state.calls.values()] == [100, 30, 40]
    assert texts(history, 2, "a1") == ["look", "Bash {}", "seen"]
    assert history.frame("a1").status == "completed"


@pytest.mark.parametrize("agent", ["aside_question-1", "acompact-1", "a1"])
def test_replies_that_a_side_file_repeats_are_its_context_but_no_calls(cc, read, tmp_path, agent):
    cc.reply("a")
    side = Records(agent=agent)
    side.lines = [line | {"isSidechain": True, "agentId": agent} for line in cc.lines]
    side.user("by the way", parent=cc.tip)
    side.reply("b", prompt=300)
    side.write(tmp_path)
    history = read(cc)
    first, second = history.state.calls.values()
    assert (first.frame.id, second.usage.input) == ("root", 300)
    assert second.view.length == (2 if "compact" in agent else 3)


def test_a_subagent_whose_parents_log_is_empty_is_an_orphan(log, tmp_path):
    (tmp_path / f"{SESSION}.jsonl").touch()
    write_lines(tmp_path / "agent-a1.jsonl", helper().lines)
    assert {result.status for result in import_paths(log, [tmp_path])} == {"new", "skipped"}


def test_an_orphan_imports_alone_and_its_calls_count_once_when_the_parent_comes(cc, log, tmp_path):
    assert imported(log, helper().write(tmp_path)).session == "agent-a1-11111111"
    imported(log, cc.write(tmp_path))
    assert sum(session.input_tokens for session in list_sessions(log)) == 30


def test_the_summarisers_call_is_counted_but_is_no_turn_and_no_frame(cc, read, tmp_path):
    summariser = Records(agent="acompact-1")
    summariser.user("summarise", parent=cc.reply("a"))
    summariser.reply("short", prompt=900)
    summariser.write(tmp_path)
    cc.boundary()
    cc.user("short", isCompactSummary=True)
    history = read(cc)
    _, call = history.state.calls.values()
    assert (call.event.purpose, call.usage.input, call.view.length) == ("summary", 900, 2)
    assert list(history.state.frames) == ["root"]


# Several sessions


def test_a_forks_calls_count_once_but_equal_mock_ids_do_not_merge(cc, read, log):
    cc.reply("a", "msg_1")
    fork, stranger = Records(OTHER), Records("33333333")
    fork.lines = [line | {"sessionId": OTHER} for line in cc.lines]
    stranger.user("go")
    stranger.reply("a", "msg_1")
    for records in (fork, cc, stranger):
        read(records)
    assert sum(session.input_tokens for session in list_sessions(log)) == 200


@pytest.mark.parametrize("response", ["msg_from_the_local_relay", "msg_" + "01" * 12])
def test_a_gateways_one_id_for_all_responses_merges_no_calls(log, read, response):
    for session in (SESSION, OTHER):
        records = Records(session)
        records.user("go")
        records.reply(use("t"), response)
        records.result("t", "ok")
        records.reply("a", response, prompt=200)
        records.user("again")
        records.reply("b", response, prompt=200)
        read(records)
    assert [(s.calls, s.input_tokens) for s in list_sessions(log)] == [(3, 500)] * 2


@pytest.mark.parametrize("named_by", ["summary", "reply"])
def test_a_fork_after_a_compaction_finds_its_parents_words(cc, read, named_by):
    cc.reply("a")
    start = len(cc.lines)
    cc.boundary()
    pointer = f"read the full transcript at: /logs/{SESSION}.jsonl" * (named_by == "summary")
    cc.user(f"Short. {pointer}", isCompactSummary=True)
    cc.reply("b", **{"requestSessionId": SESSION} if named_by == "reply" else {})
    fork = Records(OTHER)
    fork.lines = [line | {"sessionId": OTHER} for line in cc.lines[start:]]
    assert [gap.kind for gap in find_gaps(read(fork))] == ["parent"]
    read(cc)
    history = read(fork)
    assert (history.info().continues, find_gaps(history)) == (SESSION, [])
    assert [(m.text, m.is_visible) for m in list_user_messages(history)] == [("go", False)]


@pytest.mark.parametrize(
    ("summary", "lost"), [("Short.", ["Never push to main."]), ("Never push to main.", [])]
)
def test_a_forks_audit_holds_it_to_its_parents_rules(cc, read, summary, lost):
    cc.user("Never push to main.")
    start = len(cc.lines)
    cc.boundary()
    cc.user(summary, isCompactSummary=True)
    cc.reply("b", requestSessionId=SESSION)
    fork = Records(OTHER)
    fork.lines = [line | {"sessionId": OTHER} for line in cc.lines[start:]]
    read(cc)
    assert [fact.text for fact in Auditor(read(fork)).run(load_model_catalog()).lost_rules] == lost


def test_a_session_that_enters_a_worktree_belongs_to_it(cc, read):
    cc.aside("relocated", relocatedCwd="/trees/fix")
    assert read(cc).info().folder == "/trees/fix"


def test_a_continued_file_is_named_by_its_own_records(cc, log, tmp_path):
    cc.reply("a")
    cc.session = OTHER
    cc.user("on")
    cc.reply("b")
    history = imported(log, write_lines(tmp_path / "renamed.jsonl", cc.lines))
    assert (history.session, history.info().continues) == (OTHER, SESSION)
    assert [call.event.copied for call in history.turns()] == [True, False]


@pytest.mark.parametrize("order", [1, -1])
def test_a_stub_with_the_same_id_does_not_hide_the_log(cc, log, tmp_path, order):
    stub = Records()
    stub.aside("custom-title", customTitle="Fix")
    for path in [cc.write(tmp_path / "repo"), stub.write(tmp_path / "worktree")][::order]:
        history = imported(log, path)
    assert texts(history) == ["go"]


def test_locate_honours_the_variable_and_narrows_by_folder(cc, tmp_path):
    mine = cc.write(tmp_path / "projects" / "-home-me-my-app")
    other = cc.write(tmp_path / "projects" / "-srv-other")
    environ = {"CLAUDE_CONFIG_DIR": str(tmp_path)}
    folder = tmp_path / "/home/me/my_app/src"
    assert list(ClaudeCode().locate(tmp_path, environ, None)) == [mine, other]
    assert list(ClaudeCode().locate(tmp_path, environ, folder)) == [mine]
    assert list(ClaudeCode().locate(tmp_path, {}, None)) == []


def test_a_project_folder_with_a_chosen_name_may_be_any_projects(cc, tmp_path):
    path = cc.write(tmp_path / ".claude" / "projects" / "work")
    assert list(ClaudeCode().locate(tmp_path, {}, tmp_path / "app")) == [path]


# Request records


def request(records, name, messages, blobs=(), **fields):
    records.aside("api-request-shape", shapeHash="s", shape={"system": [text("Be brief.")]})
    for message in blobs:
        records.aside("api-request-blob", hash=message_hash(message), message=message)
    tail = [message_hash(message) for message in messages]
    records.aside("api-request", id=name, shapeHash="s", tail=tail, **fields)


def test_request_records_reorder_the_context_and_prove_it(cc, read):
    cc.attach("date", "<system-reminder>today</system-reminder>", "system")
    cc.attach("session_context", "rules")
    first = [
        {"role": "user", "content": [text("rules\n"), text("go")]},
        {"role": "system", "content": "today"},
    ]
    request(cc, "r1", first, first)
    cc.reply("é", requestRef="r1")
    cc.user("on")
    later = [{"role": "assistant", "content": "é"}, {"role": "user", "content": "on"}]
    request(cc, "r2", later, base="r1", keep=2)
    cc.reply("b", requestRef="r2")
    history = read(cc)
    assert texts(history, 2) == ["Be brief.", "rules\n", "go", "today", "é", "on"]
    assert [(c.event.check, c.event.exact) for c in history.turns()] == [("matched", True)] * 2


def test_a_record_that_is_not_what_was_sent_fails_the_check(cc, read):
    request(cc, "r1", [{"role": "user", "content": "something else"}])
    cc.reply("a", requestRef="r1")
    history = read(cc)
    assert (history.call(1).event.check, history.call(1).event.exact) == ("differed", False)
    assert texts(history, 1)[-1] == "go"


def test_a_prompt_replays_with_the_line_break_of_a_merge_and_is_listed_once(cc, read):
    cc.user("and test")
    sent = [{"role": "user", "content": [text("go\n"), text("and test")]}]
    request(cc, "r1", sent, sent)
    cc.reply("a", requestRef="r1")
    history = read(cc)
    assert texts(history, 1)[-2:] == ["go\n", "and test"]
    found = [(message.text, message.is_visible) for message in list_user_messages(history)]
    assert found == [("go", True), ("and test", True)]


def test_a_queued_prompt_stays_the_persons_inside_its_wrapper(cc, read):
    wrapped = "New message:\nuse tabs\nAnswer it."
    cc.attach("queued_command", wrapped, prompt="use tabs")
    sent = [{"role": "user", "content": [text("go"), text(wrapped)]}]
    request(cc, "r1", sent, sent)
    cc.reply("a", requestRef="r1")
    pieces = items(read(cc), 1)[2:]
    assert "\n".join(item.text for item in pieces) == wrapped
    assert [item.origin for item in pieces] == ["harness", "person", "harness"]


def test_an_empty_session_context_is_known_and_sends_nothing():
    # As logged outside a git repository.
    assert parse_attachment({"attachment": {"type": "session_context", "context": {}}}) == []


def test_two_files_that_part_under_one_id_are_two_sessions(log, cc, tmp_path):
    other = Records()
    other.user("go")
    cc.reply("Left.")
    paths = [cc.write(tmp_path / "a"), cc.write(tmp_path / "b")]
    assert {result.session for result in import_paths(log, paths)} == {SESSION}
    other.reply("Left.")
    for turn in ("One", "Two"):
        cc.user(f"{turn} here.")
        other.user(f"{turn} there.")
        for records, folder in ((cc, "a"), (other, "b")):
            [result] = import_paths(log, [records.write(tmp_path / folder)])
            assert result.status in ("new", "grown")
    assert [texts(History(log, log.find(name)))[2:] for name in (SESSION, f"{SESSION}-2")] == [
        ["One here.", "Two here."],
        ["One there.", "Two there."],
    ]
    [moved] = import_paths(log, [other.write(tmp_path / "c")])
    assert (moved.session, moved.status) == (f"{SESSION}-2", "unchanged")


def test_a_folder_that_this_system_cannot_name_does_not_stop_the_import(cc, read):
    cc.lines[0]["cwd"] = "/project/\ud800"
    assert texts(read(cc)) == ["go"]
