"""What one step of a trajectory holds."""

from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.fields import count, mapping, optional_text, sequence, string
from evs.agents.readers.files import JsonRecord
from evs.eventstore import events as ev
from evs.eventstore.bodies import ToolSpec
from evs.eventstore.messages import (
    Block,
    Message,
    Opaque,
    Origin,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)


def boundary_of(step: Any) -> str | None:
    match step:
        case {"extra": {"context_management": {"boundary": str(boundary)}}}:
            return boundary
    return None


def count_copied_steps(steps: list[Any]) -> int:
    """How many opening steps are context from another run.

    Some exporters also mark their own steps as copied, once a compaction has replaced them.
    """
    for index, step in enumerate(steps):
        if boundary_of(step) == "replace":
            return 0
        if not isinstance(step, dict) or not step.get("is_copied_context"):
            return index
    return len(steps)


def content_of(value: object) -> tuple[Part, ...]:
    if not isinstance(value, list):
        return (Text(string(value)),) if value else ()
    return tuple(map(_part, value))


def _part(part: JsonRecord) -> Part:
    if part["type"] == "text":
        return Text(string(part.get("text")))
    if part["type"] == "image":
        source = mapping(part.get("source"))
        return fields.attachment(string(source.get("path")), string(source.get("media_type")))
    return Opaque(string(part["type"]), part)


def results_of(step: JsonRecord) -> list[JsonRecord]:
    return [mapping(result) for result in sequence(mapping(step.get("observation")).get("results"))]


def messages_of(step: JsonRecord) -> list[tuple[Message, Origin]]:
    """What a step adds to the context: its message, its tool results, then other observations."""
    content = content_of(step.get("message"))
    calls = [
        ToolCall(string(call["tool_call_id"]), string(call["function_name"]), call.get("arguments"))
        for call in sequence(step.get("tool_calls"))
    ]
    said: tuple[Message, Origin]
    if step["source"] == "agent":
        thought = string(step.get("reasoning_content"))
        thinking: list[Block] = [Thinking(thought)] if thought else []
        said = Message("assistant", (*thinking, *content, *calls)), "model"
    elif step["source"] == "user":
        said = Message("user", content), "person"
    else:
        said = Message("system", content), "harness"
    found: list[tuple[Message, Origin]] = [said] if said[0].blocks else []
    waiting = dict.fromkeys(call.id for call in calls)
    answers: dict[str, tuple[Part, ...]] = {}
    others: list[tuple[Message, Origin]] = []
    for result in results_of(step):
        call = optional_text(result.get("source_call_id")) or (
            calls[0].id if len(calls) == 1 else ""
        )
        if call in waiting:
            answers[call] = answers.get(call, ()) + content_of(result.get("content"))
        elif observed := content_of(result.get("content")):
            origin: Origin = "tool" if step["source"] == "agent" else "harness"
            others.append((Message("user", observed), origin))
    found += [(Message("tool", (ToolResult(c, parts),)), "tool") for c, parts in answers.items()]
    return found + others


def usage_of(metrics: JsonRecord) -> ev.UsageReported | None:
    if metrics.get("prompt_tokens") is None and metrics.get("completion_tokens") is None:
        return None
    extra = mapping(metrics.get("extra"))
    read = count(metrics.get("cached_tokens"))
    uncached = max(0, count(metrics.get("prompt_tokens")) - read)
    written = min(uncached, count(extra.get("cache_creation_input_tokens")))
    output, cost = count(metrics.get("completion_tokens")), fields.cost(metrics.get("cost_usd"))
    reasoning = count(extra.get("reasoning_tokens"))
    return ev.UsageReported(0, uncached - written, read, written, output, reasoning, cost=cost)


def tool_of(definition: JsonRecord) -> ToolSpec:
    function = mapping(definition.get("function")) or definition
    schema = mapping(function.get("parameters") or function.get("input_schema")) or None
    return ToolSpec(string(function["name"]), string(function.get("description")), schema)
