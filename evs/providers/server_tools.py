"""Calls that the provider runs itself. It takes such a call back only with its result."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from evs.eventstore.messages import Block, Message, Opaque, Text, ToolCall, block_text
from evs.providers.formats import Repair, get_mark, omit_keys
from evs.providers.repair import AssistantTurn

_CALL_IDS = {"server_tool_use": "id", "mcp_tool_use": "id", "program": "call_id"}


def _get_call_id(block: Block) -> str | None:
    if type(block) is Opaque and block.label in _CALL_IDS:
        return str(block.data.get(_CALL_IDS[block.label]))
    return None


def _get_answered_id(block: Block) -> str | None:
    if type(block) is not Opaque:
        return None
    value = block.data.get("call_id" if block.label == "program_output" else "tool_use_id")
    return value if type(value) is str else None


def _iter_blocks(turns: Iterable[AssistantTurn]) -> Iterator[Block]:
    return (block for turn in turns for _, message in turn.said for block in message.blocks)


def is_unfinished(turn: AssistantTurn) -> bool:
    """Whether the provider has yet to answer a call in this turn, or to go on after compacting."""
    blocks = list(_iter_blocks([turn]))
    if blocks and type(blocks[-1]) is Opaque and blocks[-1].label == "compaction":
        return True
    return bool(set(map(_get_call_id, blocks)) - {None, *map(_get_answered_id, blocks)})


def repair_server_calls(turns: list[AssistantTurn], repairs: list[Repair]) -> None:
    """Send as text a result whose call has left, and a call that the user has interrupted."""
    opaque = [block for block in _iter_blocks(turns) if type(block) is Opaque]
    calls, answered = set(map(_get_call_id, opaque)), set(map(_get_answered_id, opaque))

    def repair(seq: int, block: Block, interrupted: bool) -> Block:
        if type(block) is ToolCall and type(caller := get_mark(block.extra, "caller")) is dict:
            if (
                str(parent := caller.get("tool_id") or caller.get("caller_id")) in calls
                or not parent
            ):
                return block
            detail = f"the program that made call {block.id} has left, so it is sent as direct"
            repairs.append(Repair("content_replaced", seq, detail))
            return replace(block, extra=omit_keys(block.extra or {}, "caller") or None)
        call, result = _get_call_id(block), _get_answered_id(block)
        if (result and result not in calls) or (call and interrupted and call not in answered):
            detail = "half of a call that the provider ran is sent as text"
            repairs.append(Repair("content_replaced", seq, detail))
            return Text(block_text(block))
        return block

    for turn in turns:
        interrupted = not turn.results and any(message.role == "user" for message in turn.after)
        for index, (seq, message) in enumerate(turn.said):
            if opaque or message.tool_calls:
                blocks = tuple(repair(seq, block, interrupted) for block in message.blocks)
                turn.said[index] = (
                    seq,
                    Message(message.role, blocks, message.provider, message.extra),
                )
