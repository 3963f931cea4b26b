"""The text that OpenCode sends under the user's role, and the user's words in a tool's result.

Its log flags the text that it adds to a prompt. A raw request does not, and needs `extract_typed`.
"""

import re

from evs.agents.readers.authorship import parse_quoted_answers
from evs.eventstore.messages import ToolResult, UserText, block_text

# OpenCode sends these in place of parts, and does not log them.
COMPACTION_QUESTION = "What did we do so far?"
MEDIA_CAPTION = "Attached media from tool result:"
SUBTASK_NOTICE = "The following tool was executed by the user"

_INJECTED = re.compile(
    r"Continue if you have next steps|Called the Read tool with the following input: "
    r"|<path>[^\n]*</path>\n<type>|<file>\n\d{5}\| "
)
_REJECTION = (
    "The user rejected permission to use this specific tool call with the following feedback: "
)


def extract_typed(text: str) -> str:
    """Return the text, or nothing if OpenCode wrote it."""
    added = text.strip() in (COMPACTION_QUESTION, MEDIA_CAPTION, SUBTASK_NOTICE) or _INJECTED.match(
        text
    )
    return "" if added else text


def find_in_result(result: ToolResult, tool: str) -> list[UserText]:
    """Return the user's answers to a question, or their reason for rejecting a call."""
    if result.is_error:
        text = block_text(result).removeprefix("Error: ")
        return [UserText(text[len(_REJECTION) :])] if text.startswith(_REJECTION) else []
    answers = parse_quoted_answers(block_text(result)) if tool == "question" else []
    return [answer for answer in answers if answer.text != "Unanswered"]
