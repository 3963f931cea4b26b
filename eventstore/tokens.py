"""The size estimate that is recorded with each message. It needs no tokenizer and no download."""

from math import ceil

from evs.eventstore.messages import (
    Block,
    Document,
    Image,
    Message,
    Opaque,
    Text,
    ToolResult,
    block_text,
)

# Agent transcripts average 3.5 characters a token. Counting UTF-8 bytes instead keeps the
# estimate from being several times too low for scripts such as Chinese.
BYTES_PER_TOKEN = 3.5
MESSAGE_OVERHEAD_TOKENS = 4
# Providers scale pictures down to about this size, whatever the size of the file.
ATTACHMENT_TOKENS = 1_500
_BYTES_PER_BASE64_CHAR = 0.75
_UNREAD_FIELDS = ("signature", "fingerprint")


def estimate_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))
    return ceil(size / BYTES_PER_TOKEN)


def estimate_message(message: Message) -> int:
    tokens = MESSAGE_OVERHEAD_TOKENS
    for block in message.blocks:
        tokens += estimate_tokens(block.text) if type(block) is Text else _estimate_block(block)
    return tokens


def _estimate_block(block: Block) -> int:
    if type(block) is Text:
        return estimate_tokens(block.text)
    if type(block) is ToolResult:
        return sum(map(_estimate_block, block.content))
    if type(block) is Image or (type(block) is Document and block.text is None):
        return ATTACHMENT_TOKENS
    if type(block) is Opaque:
        return _estimate_opaque(block)
    return estimate_tokens(block_text(block))


def _estimate_opaque(block: Opaque) -> int:
    """Count every field, since nothing says which of them the model is shown."""
    tokens = estimate_tokens(f"[{block.label}]")
    for name, value in block.iter_values():
        if type(value) is dict:
            tokens += ATTACHMENT_TOKENS
        elif name.startswith("encrypted"):
            tokens += ceil(_BYTES_PER_BASE64_CHAR * estimate_tokens(str(value)))
        elif name not in _UNREAD_FIELDS:
            tokens += estimate_tokens(f"{name} {value}")
    return tokens
