"""A session's frames: its subagents, and those that a model opens with the tools of `evs mcp`.

Claude Code goes on with the same context after a push or a pop over MCP. So such a frame only marks
a stretch of its conversation: it stands beside the thread, and the messages stay in the thread.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evs.agents.readers import fields, files
from evs.agents.readers.base import Files
from evs.agents.readers.claude_code.origins import text_of
from evs.agents.readers.fields import optional_text, title_from
from evs.agents.readers.files import stem
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.transcript import SHAPE_ERRORS, Transcript
from evs.eventstore.bodies import Goal, Remark
from evs.eventstore.events import FrameInvalidated, FramePopped, FramePushed
from evs.runtime.tools.registry import McpPop, McpPush

# Deeper subagents are still imported, as children of the root.
NESTING_MAX_LEVELS = 50
_SIDE_QUESTION = "aside_question-"
_TOOLS = frozenset({"Task", "Agent"})
_NOTIFICATION = re.compile(r"<(task-id|status|summary|result)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_PUSHED = re.compile(r'<evs-pushed frame="(f[0-9a-f]{6})">')
_POPPED = re.compile(r'<evs-popped status="(completed|failed|blocked)">')


@dataclass(frozen=True, slots=True)
class _SubagentFile:
    name: str
    agent: str
    started: str
    prompt: str
    meta: dict[str, Any]


class Subagents:
    """Which file answers which call, and how each subagent ended.

    `start` is called with each new subagent's writer, its file, and a brief that this lacks.
    """

    def __init__(
        self,
        transcript: Transcript,
        source: Files,
        names: list[str],
        start: Callable[[FrameWriter, str | None, str], None],
    ) -> None:
        self.transcript, self._files, self._start = transcript, source, start
        self.started: dict[str, FrameWriter] = {}
        self._unread: dict[str, _SubagentFile] = {}
        self._expected: dict[str, list[_SubagentFile]] = {}
        """The files that may answer a call, by the call's id or else by its prompt."""
        self._asked: dict[str, tuple[FrameWriter, dict[str, Any]]] = {}
        self._unstarted: dict[str, list[str]] = {}
        """The calls that no subagent is known for, by their prompt."""
        self._agent_of: dict[str, str] = {}
        self._depth = 0
        for file in sorted(map(self._peek, names), key=lambda file: (file.started, file.name)):
            self._unread[file.agent] = file
            link = optional_text(file.meta.get("toolUseId")) or file.prompt
            if not file.agent.startswith(_SIDE_QUESTION):
                self._expected.setdefault(link, []).append(file)
        self.with_files = frozenset(self._unread)

    def _peek(self, name: str) -> _SubagentFile:
        source = self._files
        started, prompt, meta = "", "", {}
        try:
            # What is malformed here is reported when the file is read.
            records = files.records(source.text(name), lambda *_: None)
            first = next((r for _, r in records if "uuid" in r and "message" in r), None)
            if first:
                started = str(first.get("timestamp"))
                prompt = text_of(first["message"]["content"]) if first["type"] == "user" else ""
        except SHAPE_ERRORS:
            pass
        described = name[: name.rindex(".jsonl")] + ".meta.json"
        if described in source.data:
            records = self.transcript.records(described, source.text(described))
            meta = next((record for _, record in records), {})
        return _SubagentFile(name, stem(name).removeprefix("agent-"), started, prompt, meta)

    def called(self, parent: FrameWriter, block: dict[str, Any]) -> None:
        """Note a tool call, and read the subagent that it started, if its file is there."""
        call = block["id"]
        if block["name"] not in _TOOLS and call not in self._expected:
            return
        given = block["input"] if isinstance(block.get("input"), dict) else {}
        self._asked[call] = parent, given
        prompt = optional_text(given.get("prompt")) or call
        waiting = self._expected.get(call) or self._expected.get(prompt) or []
        if waiting:
            self.link(waiting.pop(0).agent, call, parent)
        else:
            self._unstarted.setdefault(prompt, []).append(call)

    def inline(self, agent: str, prompt: str, root: FrameWriter) -> FrameWriter:
        """Start a subagent whose records are in its parent's file, as in version 1.0."""
        calls = self._unstarted.get(prompt)
        self.link(
            agent, calls.pop(0) if calls else None, root, Goal(title_from(prompt), "", prompt)
        )
        return self.started[agent]

    def link(
        self, agent: str, call: str | None, parent: FrameWriter, goal: Goal | None = None
    ) -> None:
        if call:
            self._agent_of[call] = agent
        if agent in self.started or self._depth >= NESTING_MAX_LEVELS:
            return
        if call in self._asked:
            parent, given = self._asked[call]
            prompt = optional_text(given.get("prompt")) or ""
            goal = Goal(optional_text(given.get("description")) or title_from(prompt), "", prompt)
        child = self.started[agent] = parent.push(
            fields.name(agent), goal or Goal("Subagent"), call
        )
        file = self._unread.pop(agent, None)
        brief = goal.brief if goal and file and file.started and not file.prompt else ""
        time = self.transcript.time
        self._depth += 1
        self._start(child, file.name if file else None, brief)
        self._depth -= 1
        self.transcript.time = time

    def answered(self, parent: FrameWriter, block: dict[str, Any], result: Any) -> int | None:
        """End the subagent that a tool result speaks for. Returns the pop."""
        call = block["tool_use_id"]
        if call not in self._asked and call not in self._agent_of:
            return None
        facts = result if isinstance(result, dict) else {}
        if agent := optional_text(facts.get("agentId")):
            self.link(agent, call, parent)
        has_ended = facts.get("status", "completed") in ("completed", "forked")
        if call not in self._agent_of or not has_ended:
            return None  # it runs in the background, and a notification will say how it ended
        summary = text_of(facts.get("content") or block.get("content"))
        return self._pop(self._agent_of[call], not block.get("is_error"), summary)

    def notified(self, text: str) -> int | None:
        if not self.started or not text.startswith("<task-notification>"):
            return None
        said = dict(_NOTIFICATION.findall(text))
        summary = said.get("result") or said.get("summary", "")
        return self._pop(said.get("task-id", ""), said.get("status") == "completed", summary)

    def _pop(self, agent: str, succeeded: bool, summary: str) -> int | None:
        child = self.started.get(agent)
        return child.pop(summary, failed=not succeeded) if child else None

    def read_remaining(self, root: FrameWriter) -> None:
        """Subagents that no call asked for, such as warm-ups and those of forked skills."""
        for file in list(self._unread.values()):
            parent = self.started.get(str(file.meta.get("parentAgentId")), root)
            title = optional_text(file.meta.get("description")) or title_from(file.prompt)
            goal = Goal(title or "Subagent", "", file.prompt)
            if file.agent.startswith(_SIDE_QUESTION):
                goal = Goal("Side question")  # its file may open with the whole conversation
            self.transcript.at(file.started)
            self.link(file.agent, None, parent, goal)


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
