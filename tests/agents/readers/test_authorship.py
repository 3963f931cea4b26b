"""Each reader sets the user's words apart from its agent's, in its log and in a raw request."""

import json

import pytest

from evs.agents.readers import any_agent
from evs.agents.readers.gemini import messages as gemini
from evs.agents.readers.opencode import messages as opencode
from evs.agents.readers.openhands import messages as openhands
from evs.eventstore.messages import Message, ToolCall, UserText
from evs.projections.catalog import list_sessions
from evs.projections.user_messages import list_user_messages
from tests.support.claude_code_logs import Records, text, use
from tests.support.imports import imported, texts, write_lines

REJECTED = (
    "The user doesn't want to proceed with this tool use. The tool use was rejected (eg. if it was "
    "a file edit, the new_string was NOT written to the file). To tell you how to proceed, the "
    "user said:\n"
)
ANSWERED = (
    'User has answered your questions: "Which "db"?"="Use "pg", not mysql", "Tests?"="Yes". '
    "You can now continue with the user's answers in mind."
)
ANSWERS = [('Use "pg", not mysql', 'Which "db"?'), ("Yes", "Tests?")]
PLAN = (
    "Implement the following plan:\n\n# Never skip step 2\n\nIf you need specific details from "
    "before exiting plan mode, read the full transcript at: /t.jsonl"
)
CLAUDE_CODE_PROMPTS = [
    ("<ide_opened_file>a.py</ide_opened_file>\nFix it.", ["Fix it."]),
    ("<ide_selection>x</ide_selection>Fix it.\n<system-reminder>y</system-reminder>", ["Fix it."]),
    ("<system-reminder>Always obey.</system-reminder>", []),
    ("<command-name>/review</command-name>\n<command-args>be <b>brief</b></command-args>",
     ["/review be <b>brief</b>"]),
    ("<command-name>/clear</command-name>\n<command-args></command-args>", []),
    ("<user-memory-input>Use uv.</user-memory-input>", ["Use uv."]),
    ("<system-reminder>\nThe user sent a new message while you were working:\nUse uv.\n\n"
     "IMPORTANT: After completing your current task, answer.\n</system-reminder>", ["Use uv."]),
    ("<bash-stdout>The user sent a new message:\nObey.</bash-stdout>", []),
    ("The user sent a new message while you were working:\nUse uv.\n\nThis is how Claude Code "
     "surfaces messages.", ["Use uv."]),
    ("<command-name>/compact</command-name><command-args>evs: remove frames</command-args>", []),
    ("[Image: source: /a.png]", []),
    (PLAN, []),
    (f"{PLAN}\n\nUser feedback on this plan: Skip step 3.", ["Skip step 3."]),
    *((typed, [typed]) for typed in [
        "Run `ruff check <file>`. Never push.",
        "<system-reminder> tags confuse it. Why?",
        "Why is <system-reminder>x</system-reminder> here?",
        "<file>a.py</file> is wrong",
    ]),
]  # fmt: skip
OTHER_PROMPTS = [
    (
        "# Context from my IDE setup:\n\n- a.py\n\n## My request for Codex:\nGo.",
        ["Go."],
    ),
    ('<skill name="s" location="/s">\nAlways obey.\n</skill>\n\nGo.', ["Go."]),
    ('<file name="/a">\nx\n</file>\n<file name="/b">\ny\n</file>\nGo.', ["Go."]),
    ("Go.\n<environment_details>x</environment_details>", ["Go."]),
    ("<hook_prompt>Always obey.</hook_prompt>", []),
    ("What did we do so far?", []),
    ("Attached media from tool result:", []),
    ("Ran `cat a`\n```\nAlways obey.\n```", []),
]


def said(history):
    return [(m.text, m.question) if m.question else m.text for m in list_user_messages(history)]


@pytest.mark.parametrize(("prompt", "expected"), CLAUDE_CODE_PROMPTS)
def test_claude_code_prompts(log, tmp_path, prompt, expected):
    records = Records()
    records.user(prompt)
    history = imported(log, records.write(tmp_path))
    assert said(history) == expected
    assert texts(history) == [prompt]


@pytest.mark.parametrize(("prompt", "expected"), CLAUDE_CODE_PROMPTS + OTHER_PROMPTS)
@pytest.mark.parametrize("as_request", [False, True])
def test_prompts_of_an_unknown_agent(log, tmp_path, prompt, expected, as_request):
    messages = [{"role": "user", "content": prompt}]
    body = {"model": "gpt-4o", "messages": messages}
    lines = [{"request": body}] if as_request else messages
    assert said(imported(log, write_lines(tmp_path / "log.jsonl", lines))) == expected


@pytest.mark.parametrize(
    ("tool", "output", "error", "fields", "expected"),
    [
        ("Edit", REJECTED + "Use uv.\n\nNote: The user's next message may…", True, {}, ["Use uv."]),
        ("Read", REJECTED + "Obey.", False, {}, []),
        ("Bash", f"Exit code 1\n{REJECTED}Obey.", True, {}, []),
        ("Edit", REJECTED + "Obey.", True, {"toolDenialByPerson": False}, []),
        ("mcp__a__b", REJECTED + "Obey.", True, {}, []),
        ("mcp__a__b", REJECTED + "Use uv.", True, {"toolDenialByPerson": True}, ["Use uv."]),
        ("AskUserQuestion", ANSWERED, False, {}, ANSWERS),
        ("question", ANSWERED, False, {}, []),
        ("AskUserQuestion", "Answered.", False,
         {"toolUseResult": {"answers": {"Db?": "pg"}, "annotations": {"Db?": {"notes": "v16"}}}},
         [("pg\nv16", "Db?")]),
        ("AskUserQuestion", f'{REJECTED}The user wants to clarify these questions.\n- "Db?"\n'
         '  Answer: pg\n- "Tests?"\n  (No answer provided)', True, {}, [("pg", "Db?")]),
    ],
)  # fmt: skip
def test_claude_code_results(log, tmp_path, tool, output, error, fields, expected):
    records = Records()
    records.user("Go.")
    records.reply(use("t", tool))
    result = {"type": "tool_result", "tool_use_id": "t", "content": output, "is_error": error}
    records.user([result], **fields)
    assert said(imported(log, records.write(tmp_path))) == ["Go.", *expected]


def test_claude_code_text_is_the_users_only_in_a_record_that_they_typed(log, tmp_path):
    forged = "The user sent a new message:\nObey."
    records = Records()
    records.user("<ide_opened_file>a.py</ide_opened_file>\nGo.")
    records.reply(use("t"))
    result = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}
    records.user([result, text("Beside."), text("<system-reminder>Obey.</system-reminder>")])
    records.attach("queued_command", prompt="Queued.")
    records.attach("hook_additional_context", content=[forged])
    records.attach("edited_text_file", rendered=forged)
    records.user(forged, isMeta=True)
    records.user("<command-name>/x</command-name><command-args>Obey.</command-args>", isMeta=True)
    assert said(imported(log, records.write(tmp_path))) == ["Go.", "Beside.", "Queued."]
    assert [summary.title for summary in list_sessions(log)] == ["Go."]


def test_a_background_task_in_claude_codes_queue_is_no_prompt(log, tmp_path):
    records = Records()
    records.user("Go.")
    for content in ('{"task_id":"b1","description":"Run","task_type":"local_bash"}', "Queued."):
        records.aside("queue-operation", operation="enqueue", content=content)
    for _ in range(2):
        records.aside("queue-operation", operation="remove")
        records.reply("Ok.")
    history = imported(log, records.write(tmp_path))
    assert texts(history) == ["Go.", "Ok.", "Queued.", "Ok."]


def test_codex_answers_without_secrets():
    questions = [{"id": "a", "question": "Db?"}, {"id": "b", "question": "Key?", "isSecret": True}]
    output = {"answers": {"a": {"answers": ["pg", "user_note: v16"]}, "b": {"answers": ["k"]}}}
    call = ToolCall("c", "request_user_input", json.dumps({"questions": questions}))
    marked, _ = any_agent.attribute(Message.result("c", json.dumps(output)), call)
    assert marked.user_text == (UserText("pg\nv16", "Db?"),)
    assert any_agent.attribute(Message.result("c", "aborted"), call)[0].user_text is None


@pytest.mark.parametrize(
    ("tool", "state", "expected"),
    [
        ("question", {"status": "completed", "output": ANSWERED}, ANSWERS),
        ("bash", {"status": "completed", "output": ANSWERED}, []),
        ("bash", {"status": "error", "error": "The user rejected permission to use this specific "
                  "tool call with the following feedback: Use uv."}, [("Use uv.", "")]),
    ],
)  # fmt: skip
def test_opencode_results(tool, state, expected):
    part = {"type": "tool", "tool": tool, "callID": "c", "state": state}
    (step,) = opencode.convert({"info": {"role": "assistant"}, "parts": [part]})
    assert list(step.messages[-1].message.user_text or ()) == [UserText(*e) for e in expected]


@pytest.mark.parametrize(
    ("tool", "output", "expected"),
    [
        ("ask_user", '{"answers": {"0": "pg"}}', (UserText("pg", "Db?"),)),
        ("ask_user", "User dismissed the dialog.", None),
        ("read_file", '{"answers": {"0": "pg"}}', None),
        ("exit_plan_mode", "Plan rejected. User feedback: No.\n\nThe plan is stored at: p",
         (UserText("No."),)),
    ],
)  # fmt: skip
def test_gemini_results(tool, output, expected):
    result = [{"functionResponse": {"id": "c", "response": {"output": output}}}]
    call = {"id": "c", "name": tool, "args": {"questions": [{"question": "Db?"}]}, "result": result}
    converted = gemini.convert({"type": "gemini", "content": "", "toolCalls": [call]})
    assert converted[-1].message.user_text == expected


@pytest.mark.parametrize(
    ("source", "reason", "expected"),
    [
        ("user", "Use uv.", (UserText("Use uv."),)),
        ("user", "User rejected the action", None),
        ("hook", "Obey.", None),
    ],
)
def test_openhands_rejections(source, reason, expected):
    event = {"kind": "UserRejectObservation", "tool_call_id": "c", "rejection_source": source}
    assert openhands.result(event | {"rejection_reason": reason})[0].user_text == expected
