"""Rendered bodies against the request types that the providers' own SDKs declare."""

from collections.abc import Iterator

import anthropic.types
import openai.types.chat
import openai.types.responses
import pytest
from pydantic import ConfigDict, TypeAdapter

from evs.eventstore.bodies import Epoch, ToolSpec
from evs.eventstore.messages import Document, Image, Message, Text, ToolResult
from evs.eventstore.records import draft_epoch
from evs.projections.context import context_at
from evs.projections.render import render
from tests.projections.test_render import ASK, calls, history_of, thought

TYPES = {
    "anthropic": (anthropic.types.MessageParam, anthropic.types.ToolParam),
    "openai": (
        openai.types.chat.ChatCompletionMessageParam,
        openai.types.chat.ChatCompletionFunctionToolParam,
    ),
    "responses": (
        openai.types.responses.ResponseInputItemParam,
        openai.types.responses.FunctionToolParam,
    ),
}


def exhausted(value):
    """Pydantic checks an `Iterable` field only as it is read, and drops unknown fields."""
    if isinstance(value, dict):
        return {key: exhausted(item) for key, item in value.items()}
    return [exhausted(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize("fmt", TYPES)
def test_every_kind_of_block_has_the_sdks_shape(log, fmt):
    picture, paper = Image("image/png", "AA=="), Document("application/pdf", "AA==", name="a.pdf")
    history = history_of(
        log,
        draft_epoch(Epoch(("Rules",), (ToolSpec("read", "Read a file."),))),
        Message("user", (Text("See"), picture, paper, Document(text="notes"))),
        thought(),
        calls("a", "b"),
        Message("tool", (ToolResult("a", (Text("shot"), picture)),)),
        Message.of("system", "It is Monday."),
        ASK,
    )
    body = render(context_at(history), fmt, history=history).body
    sent = (body.get("messages") or body["input"], body["tools"])
    for kind, values in zip(TYPES[fmt], sent, strict=True):
        adapter = TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))
        assert exhausted(adapter.validate_python(values)) == values
