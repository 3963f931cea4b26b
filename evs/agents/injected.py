"""Text that agents send under the user's role, and that the user did not write."""

import re

CLAUDE_CODE_CAVEATS = ("Caveat: The messages below were generated", "<local-command-caveat>")

_CLAUDE_CODE_NOTICES = (
    *CLAUDE_CODE_CAVEATS, "[Request interrupted by user", "Stop hook feedback:", "Tool loaded.",
)  # fmt: skip
_CLAUDE_CODE_TAG = re.compile(
    r"\s*<(system-reminder|(?:local-)?command-[a-z]+|bash-[a-z]+|ide_[a-z_]+|[a-z-]+-hook"
    r"|(?:task|agent)-notification|teammate-message|user-memory-input|tick)[ >]"
)
_CODEX = re.compile(
    r"\s*(?:# AGENTS\.md instructions|Warning: (?:apply_patch|The maximum number)"
    r"|<(?:environment_context|user_instructions|turn_aborted|subagent_notification|(?P<common>"
    r"user_shell_command|user_action|skill|hook_prompt|goal_context|recommended_plugins"
    r"|codex_\w+|/?image))[ >])"
)
_OTHER_AGENTS = re.compile(
    r"\s*(?:<(?:environment_details|system-update|evs-[a-z-]+)[ >]"
    r"|Continue if you have next steps|What did we do so far\?\s*$)"
)


def is_from_claude_code(text: str) -> bool:
    """Whether Claude Code wrote this text. A prompt that only opens with a tag is the user's."""
    found = _CLAUDE_CODE_TAG.match(text)
    if found is None:
        return text.startswith(_CLAUDE_CODE_NOTICES)
    return found[1].endswith("notification") or text.rstrip().endswith(">")


def is_from_codex(text: str) -> bool:
    return _CODEX.match(text) is not None


def is_from_any_agent(text: str) -> bool:
    """For raw requests, whose agent is not known. There a user may open with `<image>` too."""
    if found := _CODEX.match(text):
        return not found["common"] or text.rstrip().endswith(">")
    return _OTHER_AGENTS.match(text) is not None or is_from_claude_code(text)
