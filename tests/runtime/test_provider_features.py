"""The providers' rarer blocks, items and tools go back to them as they define them."""

import json

import pytest

import evs
from evs.eventstore.tokens import ATTACHMENT_TOKENS
from evs.projections.gaps import find_gaps
from evs.providers.lint import lint
from evs.runtime.policies import Policies
from tests.support.messages import assistant, user

CLOSED = {
    "type": "object",
    "properties": {"path": {"type": "string"}},
    "required": ["path"],
    "additionalProperties": False,
}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
LONG = "The tide table says so. " * 30_000
SEARCH = {
    "type": "search_result",
    "source": "s",
    "title": "t",
    "content": [{"type": "text", "text": LONG}],
}
SEARCHING = {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"query": "q"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv", "content": []}
THINKING = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
DONE = {"type": "text", "text": "Done."}


@pytest.fixture
def session():
    session = evs.open(":memory:").session()
    session.append(user("Go."))
    return session


def request(session, fmt, **options):
    body = session.request(fmt, model="mock", max_tokens=100, **{"cache": None} | options)
    assert [problem for problem in lint(body, fmt) if problem.severity == "error"] == []
    return body


def repairs(session):
    return [repair.kind for repair in session.repairs]


def reply(*blocks, stop="end_turn", usage=None):
    return assistant([*blocks]) | {"model": "mock", "usage": usage or {}, "stop_reason": stop}


def use(name="rm", id="c1"):
    return {"type": "tool_use", "id": id, "name": name, "input": {}}


def result(content, **fields):
    return user([{"type": "tool_result", "tool_use_id": "c1", "content": content} | fields])


def function_call(**fields):
    return {"type": "function_call", "call_id": "c1", "name": "rm", "arguments": "{}"} | fields


def chat_call(arguments="{}", **fields):
    function = {"name": "rm", "arguments": arguments}
    return assistant(None) | {"tool_calls": [{"id": "c1", "function": function}]} | fields


@pytest.mark.parametrize(
    ("fmt", "messages"),
    [
        ("anthropic", [user([SEARCH, DONE])]),
        ("anthropic", [reply(use()), result([SEARCH])]),
        ("openai", [reply(use()), result([SEARCH])]),
        ("anthropic", [reply(SEARCHING, FOUND | {"content": [{"encrypted_content": LONG}]})]),
        ("anthropic", [user([{"type": "not_yet_invented", "rows": [LONG]}])]),
        ("responses", [{"type": "mcp_call", "id": "m", "name": "n", "output": LONG}]),
    ],
)
def test_a_block_that_is_not_modelled_counts_by_its_size(session, fmt, messages):
    session.extend(messages)
    assert session.context().tokens > 150_000
    assert len(json.dumps(request(session, fmt, budget=20_000))) < 70_000


def test_a_picture_inside_such_a_block_counts_as_a_picture(session):
    session.append({"type": "image_generation_call", "id": "i", "result": "A" * 2_000_000})
    assert session.context().items[-1].text == "[image_generation_call]"
    assert ATTACHMENT_TOKENS < session.context().tokens < 2 * ATTACHMENT_TOKENS


def test_search_results_reach_another_provider_as_text_and_are_not_the_users_words(session):
    session.append(user([SEARCH]))
    assert LONG.strip() in request(session, "openai")["messages"][-1]["content"]
    assert "tide table" not in str(session.compact(budget=5_000).summary)


CUT_OFF = [
    *(
        reply(use(), stop=stop)
        for stop in ("max_tokens", "refusal", "schema_enforcement_failed", "server_timeout")
    ),
    assistant([use()]) | {"stop_reason": "max_tokens"},
    {"choices": [{"message": chat_call(), "finish_reason": "length"}]},
    {"choices": [{"message": chat_call(), "finish_reason": "content_filter"}]},
    chat_call(refusal="No."),
    chat_call('{"path": "/ho'),
    {"object": "response", "status": "incomplete", "output": [function_call()]},
    {
        "object": "response",
        "status": "failed",
        "output": [{"type": "current_time_reminder", "id": "t"}, function_call()],
    },
    function_call(status="incomplete"),
]


@pytest.mark.parametrize("cut", CUT_OFF)
def test_no_call_runs_from_a_reply_that_was_cut_off_or_refused(tmp_path, cut):
    ran = []
    tools = {"rm": lambda **arguments: ran.append(arguments)}
    with evs.open(tmp_path / "a.db") as store:
        store.session("s").extend([user("Go."), cut])
    with evs.open(tmp_path / "a.db") as store:
        session = store.session("s")
        assert session.open_calls() == []
        assert (session.dispatch(tools), ran) == (1, [])
        assert session.context().items[-1].text.startswith("Error: Not run")
        session.append(assistant([use(id="c2")]))
        assert (session.dispatch(tools), ran) == (1, [{}])


def test_a_failed_result_holds_only_text(session):
    session.extend([reply(use()), result([DONE, PICTURE], is_error=True)])
    failed, _, picture = request(session, "anthropic")["messages"][-1]["content"]
    assert (failed["content"], failed["is_error"]) == (
        [{"type": "text", "text": "Done.\n[image: image/png]"}],
        True,
    )
    assert (picture, repairs(session)) == (PICTURE, ["media_moved"])


def test_a_running_call_stays_open_until_its_last_result(session):
    later = [result("Started.", status="running"), assistant("I wait.")]
    later += [
        result("Half.", status="running"),
        assistant("Still."),
        result("No.", status="failed"),
    ]
    session.extend([reply(use()), *later])
    body = request(session, "anthropic")
    assert (body["messages"][2:], body["tools"][0]["name"]) == (later, "wait")
    assert session.context().items[-1].message.tool_result.is_error
    request(session, "openai")


def test_results_of_one_call_that_the_model_gets_at_once_are_joined(session):
    session.extend([reply(use()), result("Started.", status="running"), result("Passed.")])
    [sent] = request(session, "anthropic")["messages"][-1]["content"]
    assert [part["text"] for part in sent["content"]] == ["Started.", "Passed."]
    assert "status" not in sent


def test_system_messages_that_do_more_than_speak(session):
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "rm"}}
    later = [
        {"role": "system", "content": [removal]},
        {"role": "system", "output_config": {"effort": "low"}},
        {"role": "system", "content": "Just this once.", "clear_at": "next_user_message"},
        assistant("Yes."),
        user("More."),
    ]
    session.extend(later)
    tools = [{"name": "rm", "input_schema": CLOSED}]
    assert request(session, "anthropic", tools=tools)["messages"][1:] == later
    assert request(session, "anthropic", cache="5m")["messages"][1:4] == later[:3]
    body = request(session, "openai")
    assert "tools" not in body
    assert "this once" not in str(body)
    assert {"directive_dropped", "tool_dropped"} <= set(repairs(session))


@pytest.mark.parametrize("blocks", [[SEARCHING], [SEARCHING, FOUND]])
def test_a_paused_reply_goes_back_as_the_last_message(session, blocks):
    request(session, "anthropic")
    session.append(reply(THINKING, *blocks, stop="pause_turn"))
    assert request(session, "anthropic")["messages"][-1] == assistant([THINKING, *blocks])
    rest = [*[FOUND][len(blocks) - 1 :], THINKING, DONE]
    session.extend([reply(*rest), user("Thanks.")])
    assert request(session, "anthropic")["messages"][1]["content"] == [THINKING, *blocks, *rest]


@pytest.mark.parametrize("half", [SEARCHING, FOUND])
def test_half_of_a_server_call_is_sent_as_text(session, half):
    session.extend([reply(half), user("Never mind.")])
    assert request(session, "anthropic")["messages"][1]["content"].startswith(f"[{half['type']}]")


def test_the_callers_system_breakpoints_are_kept(session):
    mark = {"type": "ephemeral", "ttl": "1h"}
    system = [DONE | {"cache_control": mark}, {"type": "text", "text": "It is Monday."}]
    assert request(session, "anthropic", system=system)["system"] == system
    body = request(session, "anthropic")
    session.append(reply(DONE))
    assert (body["system"], session.replay(1)) == (system, body)
    assert "cache_control" not in str(request(session, "openai"))


def test_anthropics_tools_without_a_name_or_a_date(session):
    tools = [
        {"type": "mcp_toolset", "mcp_server_name": "a"},
        {"type": "mcp_toolset", "mcp_server_name": "b", "tools": [{"description": "word " * 999}]},
        {"type": "browser_toolset_20260801"},
        {"type": "tool_search_tool_regex", "name": "tool_search_tool_regex"},
    ]
    assert request(session, "anthropic", tools=tools)["tools"] == tools
    assert session.context().tokens > 1_000
    assert "tools" not in request(session, "responses")


@pytest.mark.parametrize("name", ["files.read", "x" * 70])
def test_a_renamed_tool_is_chosen_and_run_under_its_own_name(session, name):
    tools = [{"name": name, "input_schema": CLOSED, "strict": True}]
    body = request(session, "anthropic", tools=tools, tool_choice={"type": "tool", "name": name})
    [sent] = body["tools"]
    assert sent == tools[0] | {"name": body["tool_choice"]["name"]} != tools[0]
    session.append(reply(use(sent["name"])))
    assert [call.name for call in session.open_calls()] == [name]
    session.dispatch({name: lambda: "ran"})
    assert session.context().items[-1].text == "ran"


def test_a_union_at_a_schemas_root_becomes_one_object(session):
    other = {"properties": {"path": {"type": "null"}, "url": {}}, "required": ["path", "url"]}
    schema = {"oneOf": [CLOSED, {"$ref": "#/$defs/other"}], "$defs": {"other": other}}
    tools = [{"name": "open", "input_schema": schema}]
    assert "tool-schema" in [problem.rule for problem in lint({"tools": tools}, "anthropic")]
    sent = request(session, "anthropic", tools=tools)["tools"][0]["input_schema"]
    either = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    assert (sent["properties"], sent["required"]) == ({"path": either, "url": {}}, ["path"])
    assert repairs(session) == ["schema_changed"]


def test_strict_is_carried_over_where_the_provider_can_enforce_it(session):
    tools = [
        {"name": "a", "input_schema": CLOSED, "strict": True},
        {"name": "b", "input_schema": CLOSED | {"required": []}, "strict": True},
    ]
    sent = request(session, "responses", tools=tools)["tools"]
    assert ([t["strict"] for t in sent], repairs(session)) == ([True, False], ["strict_dropped"])
    assert request(session, "openai")["tools"][0]["function"]["strict"] is True
    assert request(session, "anthropic", tools=sent[:1])["tools"] == tools[:1]


def test_an_mcp_tool_keeps_its_schema(session):
    body = request(session, "anthropic", tools=[{"name": "read", "inputSchema": CLOSED}])
    assert body["tools"] == [{"name": "read", "input_schema": CLOSED}]


OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "42"}
ITEMS = {
    "program": [
        {"type": "reasoning", "id": "rs", "summary": []},
        {"type": "program", "id": "p", "call_id": "p1", "code": "rm()", "fingerprint": "f"},
        function_call(caller={"type": "program", "caller_id": "p1"}),
        OUTPUT,
        {
            "type": "program_output",
            "id": "o",
            "call_id": "p1",
            "result": "7",
            "status": "completed",
        },
    ],
    "async, running": [function_call(**{"async": True}), assistant("Meanwhile."), user("And?")],
    "async, done": [function_call(**{"async": True}), assistant("Soon."), user("And?"), OUTPUT],
    "local shell": [
        {"type": "local_shell_call", "id": "l", "call_id": "c1", "action": {"command": ["ls"]}},
        {"type": "local_shell_call_output", "id": "c1", "output": "{}"},
    ],
    "settings": [
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
        {"type": "additional_tools", "role": "developer", "tools": []},
        {"type": "current_time_reminder", "id": "t", "current_time": "noon"},
        {"type": "reasoning_deadline", "id": "d", "deadline": "soon", "reason": "updated"},
        {"id": "msg_1"},
        {"type": "function_call_output", "name": "notify", "output": "The build is done."},
        {"type": "compaction_trigger"},
    ],
}


@pytest.mark.parametrize("items", ITEMS.values(), ids=ITEMS)
def test_responses_items_go_back_as_they_came(session, items):
    session.extend(items)
    assert (request(session, "responses")["input"][1:], repairs(session)) == (items, [])
    said = [item.text for item in session.context().items if item.origin == "person"]
    assert set(said) <= {"Go.", "And?"}
    request(session, "anthropic")
    request(session, "openai")


def test_a_spent_compaction_trigger_is_left_out(session):
    session.extend([{"type": "compaction_trigger"}, user("More.")])
    assert request(session, "responses")["input"] == [user("Go."), user("More.")]


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"refusal": "No."}, {"refusal": "No."}),
        ({"audio": {"id": "a", "data": "AA==", "transcript": "No."}}, {"audio": {"id": "a"}}),
    ],
)
def test_a_chat_reply_without_content_is_kept(session, fields, sent):
    session.extend([{"choices": [{"message": assistant(None) | fields}]}, user("Why?")])
    assert request(session, "openai")["messages"][1] == assistant(None) | sent
    assert request(session, "anthropic")["messages"][1] == assistant("No.")


@pytest.mark.parametrize(
    ("fmt", "given", "left"),
    [
        ("anthropic", {"output_config": {"format": {"schema": CLOSED}, "effort": "low"}}, "low"),
        ("responses", {"text": {"format": {"schema": CLOSED}, "verbosity": "low"}}, "low"),
        ("openai", {"response_format": {"json_schema": CLOSED}}, "Go."),
    ],
)
def test_a_summary_is_not_bound_to_the_agents_schema(fmt, given, left):
    forks = []
    policies = Policies(summariser=lambda asked: forks.append(asked.fork(fmt)) or "It went well.")
    session = evs.open(":memory:").session(policies=policies)
    session.extend([user("Go."), assistant("word " * 5_000), user("On."), assistant("Done.")])
    request(session, fmt, **given)
    session.compact()
    assert left in str(forks[0])
    assert "additionalProperties" not in str(forks[0])


@pytest.mark.parametrize("itemised", [True, False])
def test_usage_summed_over_a_replys_passes_is_not_taken_for_the_contexts_size(session, itemised):
    for _ in range(20):
        session.extend([assistant("word " * 980), user("Go on.")])
    request(session, "anthropic", budget=50_000)
    size = session.context().tokens
    one = {"type": "message", "input_tokens": size, "output_tokens": 20}
    usage = {"input_tokens": 2 * size, "output_tokens": 40}
    if itemised:
        usage["iterations"] = [one, one | {"type": "advisor_message", "model": "wise"}, one]
    blocks = [DONE] if itemised else [SEARCHING, FOUND, DONE]
    session.extend([reply(*blocks, usage=usage), user("Go on.")])
    assert str(request(session, "anthropic", budget=50_000)).count("word " * 980) == 20
    assert session.context(call=1).reported_tokens == (size if itemised else None)
    assert session.tree().calls == (3 if itemised else 1)


def test_search_results_are_not_quoted_as_the_users_request():
    prompts = []
    policies = Policies(summariser=lambda asked: prompts.append(asked.prompt) or "It went well.")
    session = evs.open(":memory:").session(policies=policies)
    session.append(user([SEARCH, DONE]))
    session.push("Look closer")
    assert "tide table" not in str(request(session, "openai"))
    session.extend([user([SEARCH, DONE]), assistant("Yes.")])
    session.pop()
    said, _, attached = prompts[0].partition("<evs-attachment>")
    assert ("Done." in said, "tide table" in said, "tide table" in attached) == (True, False, True)


@pytest.mark.parametrize(
    ("fmt", "setting"),
    [
        ("responses", {"type": "additional_tools", "role": "developer", "tools": []}),
        ("anthropic", {"role": "system", "output_config": {"effort": "low"}}),
    ],
)
def test_a_change_of_tools_or_effort_outlasts_a_compaction(session, fmt, setting):
    session.append(setting)
    for _ in range(10):
        session.extend([assistant("word " * 980), user("Go on.")])
    body = request(session, fmt, budget=5_000)
    assert str(body).count("word " * 980) < 4
    assert setting in body.get("input", body.get("messages"))


SUMMARY = {"type": "compaction", "content": "We went on."}


@pytest.mark.parametrize("fmt", ["anthropic", "responses"])
def test_the_context_begins_at_a_providers_own_summary_and_pins_follow_it(session, fmt):
    session.pin("Never push.")
    session.extend([assistant("word " * 4000), user("More.")])
    request(session, fmt)
    item = {"type": "compaction", "id": "cmp", "encrypted_content": "sealed"}
    said = {"type": "message", "role": "assistant", "content": [DONE | {"type": "output_text"}]}
    response = {"object": "response", "id": "r", "status": "completed", "output": [item, said]}
    session.append(reply(SUMMARY, DONE) if fmt == "anthropic" else response)
    session.append(user("And then?"))
    body = json.dumps(request(session, fmt, budget=3_000))
    assert "word word" not in body and "Done." in body
    assert body.index("Never push.") > body.index('"compaction"')
    assert [each.data.trigger for each in session.events(types="compacted")] == ["provider"]


def test_usage_that_sums_the_passes_of_a_server_tool_is_no_prompt_size(session):
    fetch, fetched = SEARCHING | {"name": "web_fetch"}, FOUND | {"type": "web_fetch_tool_result"}
    for blocks, tokens in (([DONE], 5_000), ([fetch, fetched, DONE], 60_000), ([DONE], 5_200)):
        request(session, "anthropic")
        session.extend([reply(*blocks, usage={"input_tokens": tokens}), user("More.")])
    with session._handle.reading() as (history, _):
        assert [call.reported_tokens for call in history.turns()] == [5_000, None, 5_200]
        assert history.call(2).usage.input == 60_000 and not find_gaps(history)
