"""The text that pi sends under the user's role, and the user's words inside it."""

import re

from evs.agents.readers.authorship import strip_elements

# pi sends this before the pictures that Chat Completions takes in no tool result.
PICTURES_CAPTION = "Attached image(s) from tool result:"

_SHELL_RUN = re.compile(r"Ran `[^\n]*`\n(?:```\n|\(no output\))")
_EXPANSIONS = ('<skill name="', '<file name="')


def is_injected(text: str) -> bool:
    """Whether a text in a raw request is pi's caption, or its report of a user's command."""
    return text == PICTURES_CAPTION or _SHELL_RUN.match(text) is not None


def extract_typed(text: str) -> str:
    """Return a prompt without the skills and files that pi has put before it."""
    return strip_elements(text, "skill|file") if text.startswith(_EXPANSIONS) else text
