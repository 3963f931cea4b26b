"""Setting the user's words apart from what an agent sends with them.

Each reader knows its own agent's wrappers. These are the steps that the readers share.
"""

import re
from collections.abc import Callable, Iterable

from msgspec import structs

from evs.eventstore.messages import Message, Origin, Text, UserText

_ANSWERS_OPENINGS = (
    'User has answered your questions: "', 'Your questions have been answered: "',
    'The user answered: "',
)  # fmt: skip


def mark_user_text(message: Message, parts: Iterable[UserText]) -> Message:
    """Return a tool result or an injected message, with the user's part if it has one."""
    written = tuple(part for part in parts if part.text.strip())
    return structs.replace(message, user_text=written) if written else message


def attribute_prompt(message: Message, extract: Callable[[str], str]) -> tuple[Message, Origin]:
    """Return a user-role message with its origin. `extract` gives the user's part of a text."""
    texts = [block.text for block in message.blocks if type(block) is Text]
    typed = [extract(text) for text in texts]
    if typed == texts:
        return message, "person"
    words = "\n".join(text for text in typed if text.strip())
    if not words and len(texts) == len(message.blocks):
        return message, "harness"
    return structs.replace(message, user_text=(UserText(words),) if words else ()), "person"


def strip_elements(text: str, names: str) -> str:
    """Remove the elements that open or end a text, if their name matches the pattern `names`.

    Agents add them before or after a prompt. One in the midst of it is quoted by the user.
    """
    if "</" not in text:
        return text
    opening = re.compile(rf"\s*<({names})(?: [^<>]*)?>")
    start, end = 0, len(text.rstrip())
    while (tag := opening.match(text, start)) and (at := text.find(f"</{tag[1]}>", tag.end())) >= 0:
        start = at + len(tag[1]) + 3
    while start < end and text[end - 1] == ">":
        name = text[text.rfind("</", start, end) + 2 : end - 1]
        at = text.rfind(f"\n<{name}", start, end)
        if at < 0 or not re.fullmatch(names, name):
            break
        end = at
        while end > start and text[end - 1].isspace():
            end -= 1
    return text if (start, end) == (0, len(text.rstrip())) else text[start:end].strip()


def parse_quoted_answers(output: str) -> list[UserText]:
    """Return the answers in `"question"="answer"` pairs, as Claude Code and OpenCode word them."""
    if not output.startswith(_ANSWERS_OPENINGS):
        return []
    question, *pieces = output.partition('"')[2].split('"="')
    answers = []
    for number, piece in enumerate(pieces, 1):
        answer, _, following = piece.rpartition('", "' if number < len(pieces) else '"')
        answers.append(UserText(answer, question))
        question = following
    return answers
