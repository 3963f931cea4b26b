"""Where an Anthropic request's cache breakpoints go. OpenAI's caches need none."""

from collections.abc import Iterator
from typing import Any, Literal

from evs.providers.anthropic import as_blocks
from evs.providers.formats import Json

CacheTtl = Literal["5m", "1h"]
BREAKPOINTS_MAX = 4


def place_breakpoints(body: Json, cache: CacheTtl) -> None:
    """Mark the ends of the prefixes that later requests will share, in place of any old marks.

    Those are the system text with the tools; the opening message, which holds a frame's outline
    or a summary and outlives every mask; the previous request, which a large batch of tool calls
    would put beyond the provider's look-back; and this request.
    """
    remove_breakpoints(body)
    messages = body["messages"]
    # Always as blocks, so that a message is spelt the same when a breakpoint has moved on.
    for message in messages:
        message["content"] = as_blocks(message["content"])
    if "system" in body:
        body["system"] = as_blocks(body["system"])
    prefixes = [messages[0], *messages[-3:-2], messages[-1]]
    front = body.get("system") or body.get("tools") or []
    for blocks in (front, *(message["content"] for message in prefixes)):
        if last := next((b for b in reversed(blocks) if not b.get("defer_loading")), None):
            last["cache_control"] = {"type": "ephemeral"} | ({"ttl": "1h"} if cache == "1h" else {})


def remove_breakpoints(body: Json) -> None:
    for block in _find_breakpoints(body):
        del block["cache_control"]


def limit_breakpoints(body: Json) -> None:
    """Keep the caller's own marks, the last ones if there are too many."""
    room = BREAKPOINTS_MAX - bool(body.get("cache_control"))
    for block in list(_find_breakpoints(body))[:-room]:
        del block["cache_control"]


def _find_breakpoints(body: Json) -> Iterator[Json]:
    for part in ("tools", "system", "messages"):
        yield from _find_breakpoints_in(body.get(part))


def _find_breakpoints_in(blocks: Any) -> Iterator[Json]:
    for block in blocks if type(blocks) is list else ():
        if type(block) is dict:
            yield from _find_breakpoints_in(block.get("content"))
            if "cache_control" in block:
                yield block
