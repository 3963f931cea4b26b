"""Reasoning after a change of model, which agents do not send back as they logged it."""

from collections.abc import Callable, Hashable

from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.messages import Message, Text, Thinking
from evs.eventstore.records import draft_truncation


class ReasoningTracker:
    """Knows which model wrote each of a frame's replies that hold reasoning."""

    def __init__(self, writer: FrameWriter) -> None:
        self._writer = writer
        self._authors: dict[int, Hashable] = {}

    def add(self, seq: int, model: Hashable) -> None:
        if any(type(block) is Thinking for block in self._writer.get_message(seq).blocks):
            self._authors[seq] = model

    def discard(self, seq: int) -> None:
        self._authors.pop(seq, None)

    def switch(
        self, model: Hashable, convert: Callable[[Message], Message], *, key: str | None = None
    ) -> None:
        """Show `model` its own replies whole, and the others' as `convert` makes them."""
        writer = self._writer
        for entry in writer.view().entries() if self._authors else ():
            if entry.seq in self._authors:
                logged = writer.get_message(entry.seq)
                wanted = logged if self._authors[entry.seq] == model else convert(logged)
                if wanted != writer.get_message((entry.changed_by or entry).seq):
                    draft = draft_truncation(entry.seq, wanted, trigger="reasoning")
                    writer.change(draft, key=key and f"{key}:reasoning")


def make_reasoning_text(reply: Message) -> Message:
    """Return a reply with its readable reasoning as plain text."""
    blocks = (
        Text(block.text) if type(block) is Thinking else block
        for block in reply.blocks
        if type(block) is not Thinking or block.text.strip()
    )
    return join_texts(Message(reply.role, tuple(blocks), reply.provider))


def join_texts(reply: Message) -> Message:
    """Return a reply with one text, if it is of Chat Completions, whose clients send only one."""
    texts = [block.text for block in reply.blocks if type(block) is Text]
    if reply.provider != "openai" or len(texts) < 2:
        return reply
    thinking = [block for block in reply.blocks if type(block) is Thinking]
    rest = [block for block in reply.blocks if not isinstance(block, Text | Thinking)]
    return Message(reply.role, (*thinking, Text("".join(texts)), *rest), reply.provider)
