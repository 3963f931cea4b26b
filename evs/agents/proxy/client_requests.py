"""A client's request as its own history: the messages, whose they are, and what stands for good."""

from collections.abc import Sequence

from msgspec.structs import replace

from evs.agents.context_diff.client_history import ClientMessage
from evs.agents.readers import any_agent, heuristics
from evs.eventstore.bodies import Epoch
from evs.eventstore.messages import Message, Origin, Text, ToolCall
from evs.providers import server_state
from evs.providers.anthropic import IN_PLACE, is_directive
from evs.providers.formats import Json
from evs.providers.requests import ParsedRequest
from evs.runtime.tools.registry import FRAME_TOOLS

CLIENT = "client"
"""Marks the rendering of a managed call: `same` as the client's request, or else `changed`.

One whose reply only evs answered is `hidden`.
"""
QUOTE_MIN_CHARS = 24


def list_client_messages(sent: ParsedRequest, summary: str = "") -> list[ClientMessage]:
    """Return a request's messages, with their origins.

    Args:
        sent: The request.
        summary: What the model wrote when the client last asked it for a summary.
    """
    calls: dict[str, ToolCall] = {}
    found = []
    spoken = answered = False
    for message in server_state.split_compactions(heuristics.split_injected(sent)):
        calls |= {call.id: call for call in message.tool_calls}
        result = message.tool_result
        marked, origin = any_agent.attribute(message, calls.get(result.call_id) if result else None)
        answered |= message.role == "assistant"
        if server_state.is_compaction(message) or (
            message.role == "user" and not answered and _is_summary(message, origin, summary)
        ):
            marked, origin = message, "summary"
        spoken |= message.role != "system" and origin != "harness"
        if message.role == "system" and sent.format == "anthropic":
            extra = (message.extra or {}) | {IN_PLACE: True}
            marked = replace(marked, provider=sent.format, extra=extra)
            # Claude Code sends its passing reminders under this role.
            origin = "harness" if answered and not is_directive(marked) else origin
        # An agent opens with its environment and the project's instructions.
        found.append(ClientMessage(marked, origin, standing=not spoken))
    return found


def _is_summary(message: Message, origin: Origin | None, summary: str) -> bool:
    presented = origin == "harness" and heuristics.presents_summary(message.text)
    return presented or quotes_summary(message.text, summary)


def quotes_summary(text: str, summary: str) -> bool:
    """Return whether a text holds a summary, of which agents may leave out the opening."""
    lines = [line.strip() for line in summary.replace("<summary>", "\n").splitlines()]
    lines = [line.removesuffix("</summary>") for line in lines]
    last = next((line for line in reversed(lines) if len(line) >= QUOTE_MIN_CHARS), None)
    return last is not None and last in text


def outline_request(params: Json, epoch: Epoch, messages: Sequence[Message]) -> Json:
    """Return what a managed session keeps of a client's request, in a form that can be compared.

    That is neither its spelling, nor what the client has since done to older tool results.
    """
    last = max((n for n, message in enumerate(messages) if message.role == "assistant"), default=0)
    return params | {
        "tools": [tool.raw for tool in epoch.tools if tool.name not in FRAME_TOOLS],
        "system": [text for text in epoch.system if text],
        "messages": [_outline(message, n > last) for n, message in enumerate(messages)],
    }


def _outline(message: Message, is_new: bool) -> Json:
    if result := message.tool_result:
        return {"tool_call_id": result.call_id} | ({"content": message.text} if is_new else {})
    if calls := message.tool_calls:
        return {"calls": [[call.id, call.name] for call in calls]}
    if message.role == "assistant":
        words = (word for b in message.blocks if type(b) is Text for word in b.text.split())
        return {"role": "assistant", "content": "".join(words)}
    return {"role": message.role, "content": message.text}
