# ruff: noqa: E501  (one case to a line)
import pytest

from evs.errors import LimitExceeded, MalformedMessage
from evs.eventstore import codec
from evs.eventstore.messages import Message
from evs.providers.parser import ProviderUsage, parse_messages, parse_tools, parse_usage
from evs.providers.tools import render_tools
from evs.providers.verbatim import WRITERS

PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
URL = "data:image/png;base64,AA=="
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{ "x":1'}}
OWN = [
    ("anthropic", {"role": "user", "content": [{"type": "text", "text": "hi"}]}),
    ("anthropic", {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, {"type": "server_tool_use", "id": "s"}]}),
    ("anthropic", {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}, {"type": "tool_result", "tool_use_id": "b", "content": [PNG], "is_error": False}, {"type": "text", "text": "and"}]}),
    ("openai", {"role": "developer", "content": "Be brief.", "name": "ops"}),
    ("openai", {"role": "assistant", "tool_calls": [CALL], "reasoning_content": "hm"}),
    ("openai", {"role": "user", "content": [{"type": "image_url", "image_url": {"url": URL, "detail": "low"}}]}),
    ("openai", {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "ok"}]}),
    ("responses", {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": None}),
    ("responses", {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "*** Begin"}),
    ("responses", {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": "ok"}]}),
    ("responses", {"type": "compaction", "encrypted_content": "x"}),
    ("responses", {"role": "user", "content": [{"type": "input_image", "image_url": URL, "detail": "high"}]}),
]  # fmt: skip


@pytest.mark.parametrize(("fmt", "message"), OWN)
def test_a_stored_message_goes_back_to_its_provider_unchanged(fmt, message):
    for parsed in (parse_messages(message), parse_messages(message, fmt)):
        stored = [codec.decode(codec.encode(part), Message) for part in parsed]
        assert WRITERS[fmt](stored) == [message]


@pytest.mark.parametrize(
    "message",
    [
        "hello",
        {},
        {"type": "banana"},
        {"role": "robot", "content": "x"},
        {"role": "user"},
        {"role": "user", "content": 5},
        {"role": "user", "content": ["x"]},
        {"role": "user", "content": b"x"},
        {"role": "user", "content": [{"type": "text"}]},
        {"role": "user", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
        {"role": "tool", "content": "x"},
        {"role": "assistant", "tool_calls": [{"id": "a"}]},
        {"type": "function_call", "name": "f"},
        {"object": "chat.completion.chunk", "choices": [{"delta": {}}]},
    ],
)
def test_a_malformed_message_is_refused_by_name(message):
    with pytest.raises(MalformedMessage):
        parse_messages(message)


def test_a_message_that_holds_itself_is_refused():
    message = {"role": "user"}
    message["content"] = [message]
    with pytest.raises(LimitExceeded):
        parse_messages(message)


def test_only_openai_counts_the_cache_in_its_input():
    cached = {"input_tokens": 100, "output_tokens": 5}
    assert parse_usage(cached | {"cache_read_input_tokens": 60}) == ProviderUsage(100, 60, 0, 5)
    details = {"input_tokens_details": {"cached_tokens": 60}}
    assert parse_usage(cached | details) == ProviderUsage(40, 60, 0, 5)


def test_tools_are_translated_and_a_providers_own_stay_with_it():
    schema = {"type": "object", "properties": {"x": {"type": "string"}}}
    given = [{"name": "f", "input_schema": schema}, {"type": "bash_20250124", "name": "bash"}]
    tools = parse_tools(given)
    assert render_tools(tools, "anthropic") == given
    function = {"name": "f", "parameters": schema}
    assert render_tools(tools, "openai") == [{"type": "function", "function": function}]
    assert render_tools(tools, "responses") == [{"type": "function", "strict": False} | function]
