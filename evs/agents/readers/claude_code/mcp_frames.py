"""The frames that a model opens with the tools of `evs mcp`.

Claude Code goes on with the same context after such a push or pop. So the frame only marks a
stretch of its conversation: it stands beside the thread, and the messages stay in the thread.
"""

import re
from dataclasses import dataclass
from typing import Any

from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.bodies import Goal, Remark
from evs.eventstore.events import FrameInvalidated, FramePopped, FramePushed
from evs.runtime.tools.registry import McpPop, McpPush

_PUSHED = re.compile(r'<evs-pushed frame="(f[0-9a-f]{6})">')
_POPPED = re.compile(r'<evs-popped status="(completed|failed|blocked)">')


@dataclass(frozen=True, slots=True)
class _OpenMcpFrame:
    frame: str
    seq: int


class McpFrames:
    def __init__(self, writer: FrameWriter) -> None:
        self._writer = writer
        self._asked: dict[str, tuple[str, dict[str, Any]]] = {}
        self._stack: list[_OpenMcpFrame] = []
        self._used: set[str] = set()

    def called(self, block: dict[str, Any]) -> None:
        tool = block["name"].rpartition("__")[2]
        if tool in (McpPush.NAME, McpPop.NAME) and isinstance(block.get("input"), dict):
            self._asked[block["id"]] = tool, block["input"]

    def answered(self, call: str, answer: str) -> int | None:
        """Take the step that the server has acknowledged. Returns the event, if it is a pop."""
        if call not in self._asked:
            return None
        tool, given = self._asked.pop(call)
        add = self._writer.transcript.add
        if tool == McpPush.NAME and (found := _PUSHED.match(answer)) and found[1] not in self._used:
            frame, parent = found[1], self._stack[-1].frame if self._stack else self._writer.frame
            asked = McpPush.salvage(given, title="")
            goal = Goal(asked.title, asked.criteria)
            pushed = FramePushed(parent, "inherit", call, parallel=True)
            self._stack.append(_OpenMcpFrame(frame, add(f"{frame}:push", pushed, goal, frame)))
            self._used.add(frame)
        elif tool == McpPop.NAME and (found := _POPPED.match(answer)) and self._stack:
            frame = self._stack.pop().frame
            done = McpPop.salvage(given | {"status": found[1]}, summary="")
            return add(f"{frame}:pop", FramePopped(done.status), done.outcome, frame)
        return None

    def rewound(self, mark: int) -> None:
        while self._stack and self._stack[-1].seq > mark:
            frame, reason = self._stack.pop().frame, Remark("The conversation was rewound.")
            self._writer.transcript.add(f"{frame}:rewound", FrameInvalidated(), reason, frame)
