"""The text that Codex sends under the user's role, and the user's words inside it."""

import re
from contextlib import suppress

from evs.eventstore import codec
from evs.eventstore.messages import ToolCall, UserText

_INJECTED = re.compile(
    r"\s*(?:# AGENTS\.md instructions|Warning: (?:apply_patch|The maximum number)"
    r"|<(?:environment_context|user_instructions|turn_aborted|subagent_notification|(?P<common>"
    r"user_shell_command|user_action|skill|hook_prompt|goal_context|recommended_plugins"
    r"|codex_\w+|/?image))[ >])"
)
_EDITOR_CONTEXT = re.compile(r"\s*# (?:Context from my IDE setup|Files mentioned by the user):")
_REQUEST_HEADING = re.compile(r"^## My request(?: for Codex)?:\s*", re.MULTILINE)


def extract_typed(text: str) -> str:
    """Return what the user typed of a prompt, which is nothing if Codex wrote it all."""
    # A user may open a prompt with a common word in angle brackets too.
    if (found := _INJECTED.match(text)) and (not found["common"] or text.rstrip().endswith(">")):
        return ""
    if _EDITOR_CONTEXT.match(text):
        # The selected lines come first, and may hold the heading themselves.
        *context, request = _REQUEST_HEADING.split(text)
        return request if context else ""
    return text


def find_answers(call: ToolCall, output: str) -> list[UserText]:
    """Return the answers to `request_user_input`, without those that were asked as secrets."""
    if call.name == "request_user_input":
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # it failed or was aborted
            answers = codec.loads(output)["answers"]
            return [
                UserText(
                    "\n".join(
                        text.removeprefix("user_note: ") for text in answers[asked["id"]]["answers"]
                    ),
                    str(asked["question"]),
                )
                for asked in call.arguments()["questions"]
                if asked["id"] in answers and not asked.get("isSecret")
            ]
    return []
