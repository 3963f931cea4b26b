"""Who wrote a message that does not name its agent, as in a raw request: every reader is asked."""

from msgspec import structs

from evs.agents.readers.authorship import attribute_prompt, mark_user_text, strip_elements
from evs.agents.readers.claude_code import user_text as claude_code
from evs.agents.readers.codex import user_text as codex
from evs.agents.readers.opencode import user_text as opencode
from evs.agents.readers.pi import user_text as pi
from evs.eventstore.messages import Message, Origin, Text, ToolCall

# Of agents that have no reader, and of evs itself.
_OTHER_ELEMENTS = "environment_details|system-update|evs-[a-z-]+"


def extract_typed(text: str) -> str:
    """Return what the user typed of a prompt, which is nothing if an agent wrote it all."""
    if pi.is_injected(text):
        return ""
    if "<" in text:
        text = pi.extract_typed(strip_elements(text, _OTHER_ELEMENTS))
    return opencode.extract_typed(codex.extract_typed(claude_code.extract_typed(text)))


def is_injected(message: Message) -> bool:
    """Whether a program, and no user, wrote this system or user message."""
    if message.role != "user":
        return message.role == "system"
    return attribute_prompt(message, extract_typed)[1] == "harness"


def attribute(message: Message, call: ToolCall | None = None) -> tuple[Message, Origin | None]:
    """Return a message with the user's part marked, and its origin if its role is `user`.

    Args:
        message: A message of any role.
        call: The call that it answers, if it is a tool result.
    """
    if (result := message.tool_result) and call:
        found = (
            claude_code.find_in_result(result, call.name, {})
            or opencode.find_in_result(result, call.name)
            or codex.find_answers(call, message.text)
        )
        return mark_user_text(message, found), None
    if message.role != "user":
        return message, None
    marked, origin = attribute_prompt(message, extract_typed)
    texts = [block.text for block in message.blocks if type(block) is Text]
    if origin == "harness":
        wrapped = (part for text in texts for part in claude_code.find_wrapped(text))
        return mark_user_text(message, wrapped), origin
    if texts and (feedback := claude_code.find_plan_feedback(texts[-1])) is not None:
        marked = structs.replace(message, user_text=tuple(feedback))
    return marked, origin
