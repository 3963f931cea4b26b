"""Messages that steer a provider, and what becomes of them where it would not understand."""

from collections.abc import Iterable, Sequence

from evs.eventstore.bodies import ToolSpec
from evs.eventstore.messages import Message, Opaque
from evs.providers.anthropic import TOOL_CHANGES
from evs.providers.formats import Format, Repair, get_mark


def drop_expired(
    messages: Sequence[tuple[int, Message]], fmt: Format, repairs: list[Repair]
) -> list[tuple[int, Message]]:
    """Leave out a one-turn instruction that the provider would not clear, and a spent trigger."""
    kept = []
    user_spoke = False
    for index, (seq, message) in enumerate(reversed(messages)):
        cleared = user_spoke and get_mark(message.extra, "clear_at") == "next_user_message"
        if cleared and fmt != "anthropic":
            repairs.append(
                Repair("directive_dropped", seq, "an instruction for one turn has expired")
            )
        elif index and _is_trigger(message):
            repairs.append(Repair("directive_dropped", seq, "a compaction trigger must come last"))
        else:
            kept.append((seq, message))
        user_spoke = user_spoke or message.role in ("user", "tool")
    return kept[::-1]


def _is_trigger(message: Message) -> bool:
    first = message.blocks[0] if message.blocks else None
    return type(first) is Opaque and first.label == "compaction_trigger"


def drop_removed_tools(
    tools: Sequence[ToolSpec], messages: Iterable[Message], repairs: list[Repair]
) -> list[ToolSpec]:
    """Apply Anthropic's `tool_removal` blocks, for a provider that has no such thing."""
    changes = {
        str(tool.get("name")): block.label
        for message in messages
        if message.role == "system"
        for block in message.blocks
        if type(block) is Opaque and block.label in TOOL_CHANGES and type(block.data) is dict
        if type(tool := block.data.get("tool")) is dict and tool.get("type") == "tool_reference"
    }
    removed = [tool.name for tool in tools if changes.get(tool.name) == "tool_removal"]
    repairs += [Repair("tool_dropped", None, f"a system message removed {n}") for n in removed]
    return [tool for tool in tools if tool.name not in removed]
