"""Messages made fit for a provider: only what it takes, and nothing blank."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from evs.eventstore.messages import (
    Block,
    Document,
    Image,
    Message,
    Opaque,
    Part,
    Role,
    Text,
    Thinking,
    ToolResult,
    block_text,
)
from evs.providers.anthropic import is_directive
from evs.providers.formats import (
    FIELD,
    JOINED,
    Format,
    Repair,
    RepairKind,
    get_mark,
    omit_keys,
)
from evs.providers.responses import is_item

SYSTEM_TAG = "system-update"
NO_OUTPUT = "(no output)"

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_TAG_START = re.compile(rf"<(?=\s{{0,20}}/?\s{{0,20}}{SYSTEM_TAG})", re.IGNORECASE)
SURROGATE = re.compile("[\ud800-\udfff]")
_CHAT_REPLY_FIELDS = ("audio", "refusal", "function_call")


class MessageAdapter:
    def __init__(self, fmt: Format, repairs: list[Repair]) -> None:
        self.fmt, self.repairs = fmt, repairs
        self.seq = 0

    def adapt(self, seq: int, message: Message, *, stale: bool) -> Message | None:
        """The message as it can be sent, or None if nothing is left of it.

        `stale` says that its reasoning, or the reasoning that its id refers to, cannot be sent.
        """
        self.seq = seq
        own = message.provider == self.fmt
        blocks = tuple(self._blocks(message, own, stale))
        if is_directive(message):
            effort = get_mark(message.extra, "output_config")
            if own and (blocks or effort):
                return replace(message, blocks=blocks)
            if effort:
                self._note("directive_dropped", "a change of effort is Anthropic's alone")
        spoken = (
            own
            and self.fmt == "openai"
            and any(get_mark(message.extra, name) for name in _CHAT_REPLY_FIELDS)
        )
        if not blocks and not spoken:
            if not any(type(block) is Thinking for block in message.blocks):
                self._note("blank_dropped", "a message with nothing in it was left out")
            return None
        extra = message.extra and omit_keys(message.extra, JOINED, "annotations")
        if self.fmt == "anthropic":
            extra = None if not extra else {k: v for k, v in extra.items() if k[0] == "$"}
        elif stale and own and self.fmt == "responses":
            extra = None
            blocks = tuple(map(_drop_id, blocks))
        return Message(message.role, blocks, message.provider, extra or None)

    def _note(self, kind: RepairKind, detail: str) -> None:
        self.repairs.append(Repair(kind, self.seq, detail))

    def _blocks(self, message: Message, own: bool, stale: bool) -> Iterator[Block]:
        for block in message.blocks:
            if isinstance(block, Thinking):
                if reason := self._unsendable(block, own, stale):
                    self._note("reasoning_dropped", f"reasoning was left out: {reason}")
                else:
                    yield block
            elif isinstance(block, ToolResult):
                yield self._result(block, own)
            elif isinstance(block, Part):
                yield from self._parts([block], message.role, own, len(message.blocks) > 1)
            else:
                yield block

    def _unsendable(self, thinking: Thinking, own: bool, stale: bool) -> str | None:
        if not own:
            return "it is another provider's"
        if self.fmt == "openai":
            return None if get_mark(thinking.extra, FIELD) else "Chat Completions takes none"
        if self.fmt == "responses":
            if stale:
                return "the item that followed it is gone"
            return None if get_mark(thinking.extra, "id") else "the log does not hold its id"
        if not thinking.signature or SURROGATE.search(thinking.text):
            return "it has no valid signature"
        return "the context before it has changed" if stale else None

    def _result(self, result: ToolResult, own: bool) -> ToolResult:
        parts = result.content
        if result.is_error and self.fmt == "anthropic":  # it may hold only text
            parts = tuple(self._as_text(p) if type(p) is Opaque else p for p in parts)
        content = tuple(self._parts(parts, "tool", own, len(parts) > 1))
        if not content and (result.is_error or result.content or not own or self.fmt == "openai"):
            blank = "".join(map(block_text, result.content))
            if self.fmt == "anthropic" and (blank or result.is_error):
                self._note("blank_dropped", "a blank result was sent as " + NO_OUTPUT)
                content = (Text(NO_OUTPUT),)
            elif self.fmt != "anthropic":
                content = (Text(blank),)
        return result if content == result.content else replace(result, content=content)

    def _parts(self, parts: Iterable[Part], role: Role, own: bool, several: bool) -> Iterator[Part]:
        for part in parts:
            if not isinstance(part, Text) and not self._takes(part, role, own):
                part = self._as_text(part)
            if not isinstance(part, Text):
                yield part
            elif part.text.strip():
                yield self._escaped(part) if role != "assistant" else part
            elif several and (part.text or self.fmt == "anthropic"):
                self._note("blank_dropped", "a blank text was left out")

    def _takes(self, part: Image | Document | Opaque, role: Role, own: bool) -> bool:
        if isinstance(part, Opaque):
            return (
                own and isinstance(part.data, dict) and ("type" in part.data or is_item(part.data))
            )
        if role in ("assistant", "system"):
            return False
        if part.data:
            return part.media_type in (
                _IMAGE_TYPES if isinstance(part, Image) else ("application/pdf",)
            ) or (own and self.fmt != "anthropic")
        if isinstance(part, Document) and part.text is not None:
            return self.fmt == "anthropic" and bool(part.text.strip())
        linked = (part.url or "").startswith(("https://", "http://"))
        return linked and (isinstance(part, Image) or self.fmt != "openai")

    def _as_text(self, part: Image | Document | Opaque) -> Text:
        if isinstance(part, Document) and part.text is not None:
            return Text(part.text)
        text = block_text(part)
        name, *readable = text.split("\n", 1)
        how = "sent as text" if readable else "only named"
        self._note("content_replaced", f"{name} cannot be sent in this format and is {how}")
        return Text(text)

    def _escaped(self, part: Text) -> Text:
        """Only the renderer writes the tag of a system update."""
        if self.fmt != "anthropic" or not _TAG_START.search(part.text):
            return part
        self._note("tag_escaped", f"a <{SYSTEM_TAG}> tag in the text was escaped")
        return Text(_TAG_START.sub("&lt;", part.text), part.extra)


def wrap_system_message(message: Message) -> Message:
    """An adapted system message as user text, for an API that has no place for one."""
    return Message.of("user", f"<{SYSTEM_TAG}>\n{message.text}\n</{SYSTEM_TAG}>")


def _drop_id(block: Block) -> Block:
    if isinstance(block, Opaque | Thinking) or not block.extra or FIELD in block.extra:
        return block
    return replace(block, extra=omit_keys(block.extra, "id") or None)
