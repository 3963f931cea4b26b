"""The text that Claude Code sends under the user's role, and the user's words inside it."""

import re

from evs.agents.readers.authorship import parse_quoted_answers, strip_elements
from evs.agents.readers.files import JsonRecord
from evs.eventstore.messages import ToolResult, UserText, block_text

CAVEATS = ("Caveat: The messages below were generated", "<local-command-caveat>")

_NOTICES = (
    *CAVEATS, "[Request interrupted by user", "Stop hook feedback:", "Tool loaded.",
    "[Image: source: ", "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools.",
)  # fmt: skip
_TASK_NOTICE = re.compile(r'\{"task_id":"\w+",.*"task_type":"\w+".*\}')
_EVS_COMMAND = "/compact evs: "
_ELEMENTS = (
    r"system-reminder|(?:local-)?command-[a-z]+|bash-[a-z]+|ide_[a-z_]+|[a-z-]+-hook"
    r"|(?:teammate|cross-session)-message|user-memory-input|tick"
)
_NOTIFICATION = re.compile(r"\s*<(?:task|agent)-notification[ >]")
_COMMAND_NAME = re.compile(r"<command-name>/?([^<\s]*)</command-name>")
_QUEUED = re.compile(
    r"\s*(?:<system-reminder>\s*)?The user sent (?:a new|the following) message[^:\n]{0,40}:\n"
)
_QUEUED_ENDINGS = (
    "</system-reminder>", "\n\nIMPORTANT: After completing", "\n\nPlease address this message",
    "\n\nThis is how Claude Code surfaces",
)  # fmt: skip
_REJECTION = re.compile(
    r"(?:The user doesn't want to proceed with this tool use"
    r"|Permission for this tool use was denied)\. "
    r"(?:The tool use was rejected[^\n]{0,120}?\. )?"
    r"(?:To tell you how to proceed, the|The) user said:\s"
)
_REJECTION_ENDING = "\n\nNote: The user's next message"
# Leaving a question's dialogue counts as a rejection, with a reason that Claude Code writes.
_DIALOGUE_EXITS = ("The user wants to clarify these", "The user has indicated they have provided")
_LISTED_ANSWER = re.compile(r'^- "(.*)"\n  Answer: (.*)', re.MULTILINE)
_PLAN_OPENING = "Implement the following plan:\n\n"
_PLAN_FEEDBACK = "\n\nUser feedback on this plan: "
_PLAN_FOOTER = "\n\nIf you need specific details from before exiting plan mode"


def extract_typed(text: str) -> str:
    """Return what the user typed of a prompt, which is nothing if Claude Code wrote it all."""
    if text.startswith(_NOTICES) or _NOTIFICATION.match(text) or _QUEUED.match(text):
        return ""
    return strip_elements(text, _ELEMENTS)


def is_task_notice(queued: str) -> bool:
    """Whether an entry of the prompt queue only announces a background task."""
    return len(queued) < 2000 and _TASK_NOTICE.fullmatch(queued) is not None


def find_plan_feedback(text: str, record: JsonRecord | None = None) -> list[UserText] | None:
    """For the prompt that carries the model's approved plan, what the user added. Else None."""
    logged = record is not None and "planContent" in record
    if not (text.startswith(_PLAN_OPENING) and (logged or _PLAN_FOOTER in text)):
        return None
    _, found, feedback = text.rpartition(_PLAN_FEEDBACK)
    return [UserText(feedback.partition(_PLAN_FOOTER)[0])] if found else []


def find_wrapped(text: str) -> list[UserText]:
    """Return a slash command with its arguments, a `#` memory, or a prompt queued in mid-turn."""
    opening = text.lstrip()
    if opening.startswith("<command-") and (name := _COMMAND_NAME.search(text)):
        arguments = _read_element(text, "command-args")
        typed = f"/{name[1]} {arguments}"
        return [UserText(typed)] if arguments and not typed.startswith(_EVS_COMMAND) else []
    if opening.startswith("<user-memory-input>"):
        return [UserText(_read_element(text, "user-memory-input"))]
    if not (queued := _QUEUED.match(text)):
        return []
    prompt = text[queued.end() :]
    for ending in _QUEUED_ENDINGS:
        prompt = prompt.rsplit(ending, 1)[0]
    return [UserText(extract_typed(prompt))]


def find_in_result(result: ToolResult, tool: str, record: JsonRecord) -> list[UserText]:
    """Return the user's answers to a question, or their reason for rejecting a call."""
    if tool == "AskUserQuestion" and not result.is_error:
        return _list_answers(record.get("toolUseResult")) or parse_quoted_answers(
            extract_typed(block_text(result))
        )
    # An MCP server words its own errors, so there the record must say who refused.
    if not (result.is_error and record.get("toolDenialByPerson", not tool.startswith("mcp__"))):
        return []
    text = block_text(result)
    if not (rejection := _REJECTION.match(text)):
        return []
    reason = extract_typed(text[rejection.end() :]).partition(_REJECTION_ENDING)[0]
    if reason.startswith(_DIALOGUE_EXITS):
        return [UserText(answer, asked) for asked, answer in _LISTED_ANSWER.findall(reason)]
    return [UserText(reason)]


def _list_answers(logged: object) -> list[UserText]:
    if not (isinstance(logged, dict) and isinstance(answers := logged.get("answers"), dict)):
        return []
    found = []
    annotations = logged.get("annotations")
    for question, answer in answers.items():
        remarks = annotations.get(question) if isinstance(annotations, dict) else None
        notes = remarks.get("notes") if isinstance(remarks, dict) else None
        lines = [*(answer if isinstance(answer, list) else [answer]), notes]
        text = "\n".join(dict.fromkeys(line for line in lines if line and isinstance(line, str)))
        found.append(UserText(text, question))
    return found


def _read_element(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].rpartition(f"</{name}>")[0].strip()
