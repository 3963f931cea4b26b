"""The tools that the plugin offers, and what OpenCode itself stores as their results."""

from typing import Any

from msgspec import structs

from evs.eventstore.bodies import ToolSpec
from evs.runtime.tools.registry import INSTRUCTIONS, TOOLS

RUN = "frame_run"

# The model reads evs's own answer in their place, unless evs has stopped.
_RECEIPTS = {
    "frame_push": "The frame is open. Work on it, then call frame_pop.",
    "frame_pop": "The frame is closed. Go on with the work around it.",
    "frame_plan": "The frames are planned.",
    "frame_start": "The frame is open. Work on it, then call frame_pop.",
    "frame_invalidate": "The frame is invalidated.",
    "context_pin": "Pinned.",
}
_RUN_DESCRIPTION = (
    "Like frame_push, but the frame runs as a child session, and its last reply is its summary. "
    "Several of these calls in one reply run side by side."
)


def select_tools(frames: bool) -> tuple[ToolSpec, ...]:
    """Return the tools. One has the instructions: the system hook also sees title calls."""
    push, *others = TOOLS
    if not frames:
        return tuple(tool for tool in others if not tool.name.startswith("frame_"))
    explained = structs.replace(push, description=f"{push.description}\n\n{INSTRUCTIONS}")
    return (explained, ToolSpec(RUN, _RUN_DESCRIPTION, push.schema), *others)


def describe_tools(frames: bool) -> dict[str, dict[str, Any]]:
    return {
        tool.name: {
            "description": tool.description,
            "schema": tool.schema,
            "receipt": _RECEIPTS.get(tool.name),
            "session": tool.name == RUN,
        }
        for tool in select_tools(frames)
    }
