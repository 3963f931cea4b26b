"""The text that pi sends under the user's role, and the user's words inside it."""

import re

from evs.agents.readers.authorship import strip_elements
from evs.agents.readers.files import JsonRecord

# pi sends this before the pictures that Chat Completions takes in no tool result.
PICTURES_CAPTION = "Attached image(s) from tool result:"

_SHELL_RUN = re.compile(r"Ran `[^\n]*`\n(?:```\n|\(no output\))")
_EXPANSIONS = ('<skill name="', '<file name="')
# OpenClaw puts these before a prompt: who sent it, and what others wrote in the chat.
_CHAT_CONTEXT = re.compile(
    r"(?:[^\n]*(?:\(untrusted[ ,][a-z ]+\):|⟦openclaw:ctx⟧)\n```json\n.*?\n```(?:\n+|\Z))+",
    re.DOTALL,
)


def is_injected(text: str) -> bool:
    """Whether a text in a raw request is pi's caption, or its report of a user's command."""
    return text == PICTURES_CAPTION or _SHELL_RUN.match(text) is not None


def is_generated(message: JsonRecord) -> bool:
    """Whether OpenClaw or oh-my-pi marks a user-role message as not the user's."""
    match message:
        case {"provenance": {"kind": "inter_session" | "internal_system"}}:
            return True
    return bool(message.get("synthetic")) or message.get("attribution") == "agent"


def extract_typed(text: str) -> str:
    """Return a prompt without the skills, files and chat context that were put before it."""
    if context := _CHAT_CONTEXT.match(text):
        text = text[context.end() :]
    return strip_elements(text, "skill|file") if text.startswith(_EXPANSIONS) else text
