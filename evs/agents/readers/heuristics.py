"""What a raw request does not label, told from its wording: summaries, reminders, side calls."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from evs.agents.readers import any_agent
from evs.eventstore.events import Purpose
from evs.eventstore.messages import Block, Message, Text
from evs.providers.formats import CONTENT, JOINED
from evs.providers.requests import ParsedRequest
from evs.providers.server_state import is_compaction

PROMPT_MIN_CHARS = 120
"""An agent's instruction to summarise is longer than this; a user's request seldom is."""

_SUMMARY = re.compile(
    r"\bsummary (?:of|below|so far)\b|(?:following|conversation|context|handoff) summary"
    r"|^\W*summary\b|<summary>|continued from a previous"
    r"|\b(?:was|been) (?:compacted|summari[sz]ed)",
    re.IGNORECASE,
)
_SUMMARY_OPENINGS = (
    "summary:", "summary>", "summary of the conversation", "summary of conversation",
    "here is a summary of", "this session is being continued", "the conversation history before",
    "another language model started",
)  # fmt: skip
_ASKS_FOR_SUMMARY = re.compile(
    r"summar(?:y|i[sz]e|i[sz]ing)\b[^.\n]{0,60}\b(?:conversation|chat history|transcript)"
    r"|\bcheckpoint of the user's request"
    r"|(?:handoff|checkpoint) summary|context (?:checkpoint|extraction|summari[sz]ation)",
    re.IGNORECASE,
)
_MENTIONS_SUMMARY = re.compile(r"summar(?:y|i[sz])", re.IGNORECASE)
_ASKS_FOR_TITLE = re.compile(
    r"\btitle\b[^.\n]{0,40}\b(?:conversation|chat|session|thread)\b"
    r"|\b(?:conversation|chat|session|thread) (?:title|topic)\b|\btitle generator\b",
    re.IGNORECASE,
)
# How Claude Code opens what it asks beside a conversation, with the conversation's whole context.
_ASIDE_OPENINGS = (
    "[SUGGESTION MODE:",
    "<system-reminder>This is a side question from the user.",
    "This is a side question from the user.",
    "The user stepped away and is coming back.",
    "Describe your most recent action in",
)


def _is_injected(block: Block) -> bool:
    return type(block) is Text and any_agent.is_injected(Message("user", (block,)))


def split_injected(sent: ParsedRequest) -> list[Message]:
    """The messages, with reminders split from the user's words where one message holds both."""
    if sent.format != "anthropic":
        return sent.messages
    return [piece for message in sent.messages for piece in _pieces(message)]


def _pieces(message: Message) -> Iterator[Message]:
    if message.role != "user" or len(message.blocks) < 2:
        yield message
        return
    extra = message.extra or {}
    for injected, run in groupby(message.blocks, _is_injected):
        for blocks in [(block,) for block in run] if injected else [tuple(run)]:
            yield Message("user", blocks, message.provider, extra | {CONTENT: "list"})
            extra = {JOINED: True}


def reads_as_summary(message: Message) -> bool:
    if is_compaction(message):
        return True
    if message.role == "tool" or message.tool_calls:
        return False
    if message.role == "user" and any_agent.is_injected(message):
        return False
    return bool(_SUMMARY.search(message.text[:400]))


def guess_side_purpose(sent: ParsedRequest, *, continues: bool, first: bool) -> Purpose | None:
    """Why a request was made, if not to take a turn.

    It `continues` if it holds messages of a known conversation, and is `first` if none is known.
    """
    asked = sent.messages[find_instruction(sent.messages) :]
    texts = [
        b.text for m in asked if m.role in ("user", "system") for b in m.blocks if type(b) is Text
    ]
    prompt = "\n".join(texts)
    if any(text.lstrip().startswith(_ASIDE_OPENINGS) for text in (*texts, *sent.epoch.system)):
        return "other"
    if sent.body.get("max_tokens") == 1:
        return "other"
    answered = any(message.role == "assistant" for message in sent.messages)
    if continues and answered:
        asks = len(prompt) >= PROMPT_MIN_CHARS and not presents_summary(prompt)
        return "summary" if asks and _ASKS_FOR_SUMMARY.search(_ends(prompt)) else None
    if sent.epoch.tools or answered:
        return None
    texts = [_ends(text) for text in (*sent.epoch.system, *(m.text for m in sent.messages))]
    if any(_ASKS_FOR_TITLE.search(text[:400]) for text in texts) or _wants_only_title(sent):
        return "title"
    if first or continues or presents_summary(prompt):
        return None
    asks = any(_ASKS_FOR_SUMMARY.search(text) for text in texts)
    quotes = "<conversation>" in prompt and any(_MENTIONS_SUMMARY.search(text) for text in texts)
    return "summary" if asks or quotes else None


def find_instruction(messages: Sequence[Message]) -> int:
    """Return where a request's last instruction is: reminders of the system's may follow it."""
    index = len(messages) - 1
    while index > 0 and messages[index].role == "system":
        index -= 1
    return max(0, index if index >= 0 and messages[index].role == "user" else len(messages) - 1)


def _wants_only_title(sent: ParsedRequest) -> bool:
    match sent.body:
        case {"output_config": {"format": {"schema": {"properties": dict(properties)}}}}:
            return properties.keys() == {"title"}
    return False


def presents_summary(text: str) -> bool:
    """Whether a text opens by presenting a summary, rather than by asking for one."""
    opening = text[:80].lstrip("#*[< \n").lower()
    return opening.startswith(_SUMMARY_OPENINGS)


def _ends(text: str) -> str:
    """Instructions stand before or after a quoted transcript, not within it."""
    return text if len(text) < 4000 else f"{text[:2000]}\n{text[-2000:]}"
