"""What a provider does to a context on its own side: holds it, compacts it, or clears parts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct, structs

from evs.eventstore.events import Purpose
from evs.eventstore.messages import Block, Message, Opaque
from evs.providers.formats import CONTENT, JOINED, Json
from evs.providers.parser import ProviderUsage, Response, parse_usage

_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
_SERVER_CALLS = (
    "web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call",
    "mcp_call", "program",
)  # fmt: skip
# What `usage.iterations` lists beside the model's own passes. The reply's usage leaves them out.
_INNER_PURPOSES: dict[str, Purpose] = {"advisor_message": "other", "compaction": "summary"}


class Clearing(Struct, frozen=True):
    """What Anthropic took out of one request before the model read it, oldest first."""

    tool_uses: int = 0
    kept_tools: tuple[str, ...] = ()
    thinking_turns: int = 0
    inexact: bool = False
    """It changed something, if only in ways that the counts leave out."""
    unknown: bool = False
    """It made a kind of edit that evs does not know."""


def get_previous_response(body: Json) -> str | None:
    """Return the id of the response whose history the provider puts before this request."""
    thread = body.get("thread")
    named = thread.get("previous_message_id") if type(thread) is dict else None
    return _get_text(body.get("previous_response_id") or named)


def get_conversation(body: Json) -> str | None:
    named = body.get("conversation")
    return _get_text(named.get("id") if type(named) is dict else named)


def is_held(body: Json) -> bool:
    """Return whether a later request can name this one's response in place of its history."""
    return bool(body.get("thread")) if "messages" in body else body.get("store") is not False


def asks_for_compaction(body: Json) -> bool:
    last = _list_objects(body.get("input"))[-1:]
    return bool(body.get("compaction")) or any(i.get("type") == "compaction_trigger" for i in last)


def is_compaction(message: Message) -> bool:
    """Return whether a message is a provider's own summary, and nothing else."""
    return len(message.blocks) == 1 and _is_compaction(message.blocks[0])


def is_encrypted(message: Message) -> bool:
    """Return whether a message is a provider's summary that only its model can read."""
    block = message.blocks[0] if is_compaction(message) else None
    return type(block) is Opaque and not block.data.get("content")


def get_summary(block: Block) -> str | None:
    """Return the summary in a provider's compaction block: its text, or else its cipher text."""
    if type(block) is not Opaque or block.label not in _COMPACTIONS or type(block.data) is not dict:
        return None
    # Anthropic's block has no content when the compaction failed, and the server ignores it.
    return _get_text(block.data.get("content" if "content" in block.data else "encrypted_content"))


def _is_compaction(block: Block) -> bool:
    return get_summary(block) is not None


def split_compactions(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with each compaction block as a message of its own."""
    return [piece for message in messages for piece in _split(message)]


def _split(message: Message) -> Iterator[Message]:
    if len(message.blocks) < 2 or not any(map(_is_compaction, message.blocks)):
        yield message
        return
    extra = message.extra or {}
    for _, blocks in groupby(message.blocks, _is_compaction):
        yield Message(message.role, tuple(blocks), message.provider, extra | {CONTENT: "list"})
        extra = {name: mark for name, mark in extra.items() if name[0] == "$"} | {JOINED: True}


def find_last_compaction(messages: Sequence[Message]) -> int | None:
    return next((i for i in reversed(range(len(messages))) if is_compaction(messages[i])), None)


def parse_clearing(request: Json, response: Json) -> Clearing:
    applied = _list_edits(response, "applied_edits")
    uses = sum(_get_count(edit, "cleared_tool_uses") for edit in applied)
    turns = sum(_get_count(edit, "cleared_thinking_turns") for edit in applied)
    kept = (edit.get("exclude_tools") for edit in _list_edits(request, "edits"))
    changes = [
        change.get("type") for change in _list_objects(response.get("input_transformations"))
    ]
    changes = [kind for kind in changes if kind != "thinking_mismatch_allowed"]
    unknown = any(kind != "thinking_dropped" for kind in changes) or any(
        not edit.keys() & {"cleared_tool_uses", "cleared_thinking_turns"} for edit in applied
    )
    names = tuple(str(name) for each in kept if type(each) is list for name in each)
    return Clearing(uses, names, turns, bool(uses or turns or changes or unknown), unknown)


def list_passes(response: Response | None) -> list[tuple[Purpose, str | None, ProviderUsage]]:
    """Return a response's own usage, then that of each call which the provider made inside it."""
    if not (response and response.usage):
        return []
    if runs_server_tool(list_labels(response.messages)) and not is_itemised(response.raw_usage):
        return [("turn", response.model, structs.replace(response.usage, summed=True))]
    if response.format != "anthropic" or response.raw_usage is None:
        return [("turn", response.model, response.usage)]
    passes = split_usage({"model": response.model, "usage": response.raw_usage})
    return [(why, model, parse_usage(usage) or ProviderUsage()) for why, model, usage in passes]


def is_itemised(usage: Any) -> bool:
    """Return whether a usage lists the passes that it adds up."""
    return type(usage) is dict and bool(usage.get("iterations"))


def list_labels(messages: Iterable[Message]) -> list[str]:
    """Return each block's type at the provider, or "" for a block that evs models."""
    return [b.label if type(b) is Opaque else "" for message in messages for b in message.blocks]


def runs_server_tool(labels: Iterable[str], start: int = 0) -> bool:
    """Return whether the provider ran a tool in mid-reply, and so read the prompt again.

    Args:
        labels: The types of a reply's blocks.
        start: How many of its blocks come before these. A result that opens a reply is of a tool
            that ran before it.
    """
    return any(
        label in _SERVER_CALLS or (index and label.endswith("_tool_result"))
        for index, label in enumerate(labels, start)
    )


def split_usage(message: Json) -> Iterator[tuple[Purpose, str | None, Json]]:
    """Yield the purpose, model and usage of each model pass in a response, the turn's own first.

    An advisor or a server tool interrupts the model, whose usage then sums its passes. Taken as
    one prompt, that would overstate the context, so each pass after the first is a call of its own.
    """
    usage, model = message.get("usage") or {}, _get_text(message.get("model"))
    passes = _list_objects(usage.get("iterations"))
    inner = [each for each in passes if str(each.get("type")) in _INNER_PURPOSES]
    # After a fallback, the passes are attempts by different models, and not steps of one.
    stepped = inner or all(each.get("type") == "message" for each in passes)
    own = [each for each in passes if each.get("type") == "message"] if stepped else []
    yield "turn", model, _with_counts(usage, own[0]) if len(own) > 1 else usage
    for each in inner:
        yield _INNER_PURPOSES[each["type"]], _get_text(each.get("model")) or model, each
    for each in own[1:]:
        yield "other", model, _with_counts(usage | {"server_tool_use": None}, each)


def _with_counts(usage: Json, counts: Json) -> Json:
    kept = ("speed", "service_tier", "server_tool_use")
    return {name: usage.get(name) for name in kept} | counts


def _list_edits(body: Json, name: str) -> list[Json]:
    management = body.get("context_management")
    return _list_objects(management.get(name) if type(management) is dict else None)


def _list_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def _get_text(value: Any) -> str | None:
    return value if type(value) is str and value else None


def _get_count(data: Json, name: str) -> int:
    return max(0, data[name]) if type(data.get(name)) is int else 0
