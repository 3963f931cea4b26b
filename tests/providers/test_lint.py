# ruff: noqa: E501  (one case to a line)
import json

import pytest

from evs.providers.lint import lint
from tests.support.requirements import RECORDINGS

ASK = {"role": "user", "content": "Fix it."}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CASES = [
    ("anthropic", [ASK, USE, ASK], "messages[1].content[0]", "unanswered-call"),
    ("anthropic", [{"role": "user", "content": [RESULT]}], "messages[0].content[0]", "orphan-result"),
    ("anthropic", [ASK, USE, ASK, {"role": "user", "content": [RESULT]}], "messages[3].content[0]", "result-order"),
    ("anthropic", [ASK, {"role": "assistant", "content": "So"}], "messages[1]", "last-role"),
    ("anthropic", [{"role": "user", "content": " "}], "messages[0].content", "blank"),
    ("anthropic", [ASK, 5], "messages[1]", "wrong-type"),
    ("openai", [ASK, {"role": "assistant", "tool_calls": [CALL]}, ASK], "messages[1].tool_calls[0]", "unanswered-call"),
    ("openai", [{"role": "tool", "tool_call_id": "a", "content": ""}], "messages[0]", "orphan-result"),
    ("openai", [{"role": "user", "content": "\ud83d"}], "messages[0].content", "lone-surrogate"),
    ("responses", [{"type": "reasoning", "id": "r", "summary": []}, ASK], "input[0]", "lone-reasoning"),
    ("responses", [{"type": "function_call_output", "call_id": "a", "output": ""}], "input[0]", "orphan-result"),
    ("responses", [], "input", "no-messages"),
]  # fmt: skip


@pytest.mark.parametrize(("fmt", "items", "where", "rule"), CASES)
def test_each_fault_is_named_where_it_is(fmt, items, where, rule):
    body = {"model": "m", "max_tokens": 9, "input" if fmt == "responses" else "messages": items}
    assert [(problem.where, problem.rule) for problem in lint(body, fmt)] == [(where, rule)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_the_command_tells_the_format_however_the_file_was_saved(run, tmp_path, encoding, indent):
    path = tmp_path / "request.json"
    path.write_text(json.dumps({"messages": [ASK, USE, ASK]}, indent=indent), encoding)
    assert "messages[1].content[0]: error: call a has no" in run("lint", path, status=1).stdout


@pytest.mark.parametrize("text", ["", "{", '{\n"messages": [', "{}", "hello"])
def test_what_is_no_request_is_refused(run, text):
    assert "Error: " in run("lint", "-", input=text, status=1).stderr


@pytest.mark.corpus
@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode", "pi"])
def test_what_real_agents_sent_has_no_errors(run, agent):
    assert run.json("lint", RECORDINGS / agent / "requests.jsonl")["valid"]
