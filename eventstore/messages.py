"""Messages: a role and typed blocks, the same for every provider.

Fields that evs does not model ride along in `extra`, and `Message.provider` says whose they are.
A tool result is always a message of its own, under the role `tool`, so that it can be truncated
or masked by itself.
"""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from evs.eventstore import codec

Role = Literal["system", "user", "assistant", "tool"]
Origin = Literal["person", "model", "tool", "harness", "summary"]
Extra = dict[str, Any] | None

# Where the providers' search results, server tools and MCP blocks keep what the model reads.
_READABLE_FIELDS = frozenset({
    "arguments", "code", "content", "data", "logs", "output", "query", "refusal", "result",
    "source", "stderr", "stdout", "text", "title", "url",
})  # fmt: skip
_MEDIA_TYPES = (
    "audio", "base64", "computer_screenshot", "image", "image_generation_call", "image_url",
    "input_audio", "input_image", "video",
)  # fmt: skip
_MEDIA_FIELDS = ("file_data", "file_id", "mimeType", "mime_type", "audio_url", "image_url")


class _Block(Struct, frozen=True, omit_defaults=True, gc=False, tag_field="type"):
    pass


class Text(_Block, frozen=True, tag="text"):
    text: str
    extra: Extra = None


class Thinking(_Block, frozen=True, tag="thinking"):
    """Reasoning. `signature` is the provider's signature, or the encrypted reasoning itself."""

    text: str
    signature: str | None = None
    extra: Extra = None


class Image(_Block, frozen=True, tag="image"):
    """A picture, as base64 `data` or by `url`."""

    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    extra: Extra = None


class Document(_Block, frozen=True, tag="document"):
    """A file, as base64 `data`, by `url`, or as plain `text`."""

    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    text: str | None = None
    name: str | None = None
    extra: Extra = None


class Opaque(_Block, frozen=True, tag="opaque"):
    """A block that evs does not model, such as a search result. `data` is the original."""

    label: str
    data: Any = None

    def iter_values(self) -> Iterator[tuple[str, Any]]:
        """Yield each scalar in `data` with its field's name. A picture or file is one object."""
        waiting = [("", self.data)]
        while waiting:
            name, value = waiting.pop()
            if type(value) is list:
                waiting += [(name, item) for item in reversed(value)]
            elif type(value) is dict and not _is_media(value):
                waiting += reversed(value.items())
            elif value is not None:
                yield name, value


def _is_media(data: dict[str, Any]) -> bool:
    if "text" in data or "content" in data:
        return False
    return data.get("type") in _MEDIA_TYPES or any(
        type(data.get(name)) is str for name in _MEDIA_FIELDS
    )


class ToolCall(_Block, frozen=True, tag="tool_call"):
    """`input` is an object, or the exact string where the provider gave a string."""

    id: str
    name: str
    input: Any = None
    extra: Extra = None

    def arguments(self) -> dict[str, Any]:
        """Return the input as an object; anything else is wrapped as `{"input": ...}`."""
        value = self.input
        if isinstance(value, str) and value.strip():
            try:
                value = codec.loads(value)
            except ValueError:
                return {"input": self.input}
        if isinstance(value, dict):
            return value
        return {"input": self.input} if self.input else {}

    def input_text(self) -> str:
        if isinstance(self.input, str):
            return self.input
        return codec.encode({} if self.input is None else self.input).decode()


Part = Text | Image | Document | Opaque


class ToolResult(_Block, frozen=True, tag="tool_result"):
    call_id: str
    content: tuple[Part, ...] = ()
    is_error: bool = False
    extra: Extra = None


Block = Text | Thinking | Image | Document | Opaque | ToolCall | ToolResult


class UserText(Struct, frozen=True, omit_defaults=True, gc=False):
    """Words that the user wrote, and the model's question if they answer one."""

    text: str
    question: str = ""


class Message(Struct, frozen=True, omit_defaults=True, gc=False):
    role: Role
    blocks: tuple[Block, ...] = ()
    provider: str | None = None
    """The wire format that `extra` and the signatures belong to: anthropic, openai, responses…"""
    extra: Extra = None
    user_text: tuple[UserText, ...] | None = None
    """The user's part, where the agent has mixed it with text of its own. It is never sent."""

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        return cls(role, (Text(text),))

    @classmethod
    def result(cls, call_id: str, text: str, *, is_error: bool = False) -> "Message":
        return cls("tool", (ToolResult(call_id, (Text(text),), is_error),))

    @property
    def text(self) -> str:
        """Everything readable in the message, as plain text."""
        blocks = self.blocks
        if len(blocks) == 1:
            return block_text(blocks[0])
        return "\n".join(filter(None, map(block_text, blocks)))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if type(block) is ToolCall]

    @property
    def tool_result(self) -> ToolResult | None:
        first = self.blocks[0] if self.blocks else None
        return first if type(first) is ToolResult else None

    def with_text(self, text: str) -> "Message":
        """Return a copy with `text` as its content. A tool result still answers its call."""
        result = self.tool_result
        if result is None:
            return Message(self.role, (Text(text),), self.provider, self.extra)
        block = ToolResult(result.call_id, (Text(text),), result.is_error, result.extra)
        return Message(self.role, (block,), self.provider, self.extra)

    def answering(self, call_id: str) -> "Message":
        """Return this tool result as the answer to another call."""
        result = self.tool_result
        assert result is not None, "only a tool result answers a call"
        block = ToolResult(call_id, result.content, result.is_error, result.extra)
        return Message(self.role, (block,), self.provider, self.extra, self.user_text)


def block_text(block: Block) -> str:
    if isinstance(block, Text):
        return block.text
    if isinstance(block, ToolResult):
        parts = block.content
        return block_text(parts[0]) if len(parts) == 1 else "\n".join(map(block_text, parts))
    if isinstance(block, ToolCall):
        return f"{block.name} {block.input_text()}"
    if isinstance(block, Thinking):
        return block.text
    if isinstance(block, Image):
        return f"[image: {block.media_type}]" if block.media_type else "[image]"
    if isinstance(block, Document):
        return block.text or f"[document: {block.name or block.media_type or 'unnamed'}]"
    values = block.iter_values() if "redacted" not in block.label else ()
    texts = [value for name, value in values if name in _READABLE_FIELDS and type(value) is str]
    return "\n".join([f"[{block.label}]", *filter(None, texts)])
