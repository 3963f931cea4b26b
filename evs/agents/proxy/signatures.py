"""Which signed thinking a provider would refuse, since what precedes it has changed."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

from evs.eventstore.messages import Message, Thinking
from evs.providers.anthropic import BILLING_BLOCK, as_blocks
from evs.providers.formats import Json

_END = ""


class Signatures:
    """Remembers what preceded each thinking block, where evs had changed the request."""

    def __init__(self) -> None:
        self._prefixes: dict[str, str] = {}

    def add(self, body: Json, reply: Iterable[Message]) -> None:
        """Note that Anthropic accepted this body, and answered it so."""
        prefixes = dict(_iter_prefixes(body, set()))
        thoughts = (b for message in reply for b in message.blocks if type(b) is Thinking)
        whole = prefixes.pop(_END)
        self._prefixes |= prefixes | {b.signature: whole for b in thoughts if b.signature}

    def find_broken(self, body: Json, own: Json) -> set[str]:
        """Return the signatures to leave out of a body that stands for the client's `own`."""
        if body is own and not self._prefixes:
            return set()
        broken: set[str] = set()
        clients = cache(lambda: dict(_iter_prefixes(own, set())))
        for signature, prefix in _iter_prefixes(body, broken):
            if signature == _END:
                break
            if prefix != (self._prefixes.get(signature) or clients().get(signature)):
                broken.add(signature)
        return broken


def omit_thinking(body: Json, signatures: Collection[str]) -> Json:
    """Return a body without the thinking blocks that have these signatures."""
    messages = []
    for message in body["messages"]:
        blocks = message.get("content")
        if type(blocks) is not list or not any(_get_signature(b) in signatures for b in blocks):
            messages.append(message)
        elif kept := [block for block in blocks if _get_signature(block) not in signatures]:
            messages.append(message | {"content": kept})
    return body | {"messages": messages}


def _get_signature(block: Json) -> str | None:
    name = {"thinking": "signature", "redacted_thinking": "data"}.get(block.get("type", ""))
    return block.get(name) if name else None


def _iter_prefixes(body: Json, omitted: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each signature with a digest of all before its message, and last that of the whole.

    A signature that the caller adds to `omitted` is no part of the digests after it.
    """
    digest = hashlib.blake2b(digest_size=16)

    def add(value: Any) -> None:
        digest.update(json.dumps(_omit_breakpoints(value), sort_keys=True).encode())

    system = as_blocks(body.get("system") or [])
    add([block for block in system if not block.get("text", "").startswith(BILLING_BLOCK)])
    add(body.get("tools") or [])
    for message in body["messages"]:
        before = digest.hexdigest()
        for block in as_blocks(message.get("content") or []):
            if signature := _get_signature(block):
                yield signature, before
            if signature not in omitted:
                add([message["role"], block])
    yield _END, digest.hexdigest()


def _omit_breakpoints(value: Any) -> Any:
    if type(value) is dict:
        return {k: _omit_breakpoints(v) for k, v in value.items() if k != "cache_control"}
    return [_omit_breakpoints(item) for item in value] if type(value) is list else value
