"""Shorten a text to a size, saying what is missing."""

from collections.abc import Callable

from evs.eventstore.messages import Document, Message, Opaque, Thinking

TokenCounter = Callable[[str], int]

MARKED_MIN_TOKENS = 80
"""A message cut to less would be little more than its marker."""


def format_recall_hint(seq: int) -> str:
    return f"recall(seq={seq})"


def clip(text: str, tokens: int, count: TokenCounter, seq: int | None = None) -> str:
    """The text's beginning and end within `tokens`, around a marker. `seq` has the whole of it."""
    size = count(text)
    if size <= tokens:
        return text
    chars = len(text) * max(0, tokens) // size
    while True:
        head, tail = _take_ends(text, chars // 2)
        end = len(text) - len(tail)
        missing, lines = end - len(head), text.count("\n", len(head), end)
        amount = f"{missing:,} characters" + (f" ({lines:,} lines)" if lines > 1 else "")
        where = f"; {format_recall_hint(seq)} has it all" if seq else ""
        clipped = f"{head}\n[… {amount} cut here{where} …]\n{tail}"
        size = count(clipped)
        if size <= tokens or not chars:
            return clipped
        chars = max(0, min(chars * tokens // size, chars - 8))


def _take_ends(text: str, chars: int) -> tuple[str, str]:
    """Both ends, each cut at a line break if there is one near."""
    head, tail = text[:chars], text[len(text) - chars :]
    if (end := head.rfind("\n")) > chars * 0.8:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < chars * 0.2:
        tail = tail[start + 1 :]
    # A text that came from UTF-16 may hold a character as two halves.
    if "\ud800" <= head[-1:] <= "\udbff":
        head = head[:-1]
    return head, tail[1:] if "\udc00" <= tail[:1] <= "\udfff" else tail


def clip_message(message: Message, seq: int, tokens: int, count: TokenCounter) -> Message:
    """A message of at most `tokens`, its envelope included. Pictures give way to their names."""
    text = message.text
    if count(text) <= tokens - MARKED_MIN_TOKENS // 2:
        return message.with_text(f"{text}\n[attachments cut; {format_recall_hint(seq)} has it all]")
    return message.with_text(clip(text, tokens - MARKED_MIN_TOKENS // 4, count, seq))


def split_attachments(message: Message) -> tuple[str, str]:
    """Return a user's own text, and that of the files and search results sent with it."""
    own = tuple(b for b in message.blocks if not isinstance(b, Document | Opaque))
    attached = tuple(b for b in message.blocks if isinstance(b, Document | Opaque))
    return Message(message.role, own).text, Message(message.role, attached).text


def get_visible_text(message: Message) -> str:
    """Leave out reasoning, which must not reach a model other than the one that wrote it."""
    return Message(message.role, tuple(b for b in message.blocks if type(b) is not Thinking)).text
