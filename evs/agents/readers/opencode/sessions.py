"""An OpenCode session and its children as events.

OpenCode overwrites rows where other agents append. A prune is a time on an old row, so it is put
back where it happened, and a reply is left out until it has stopped changing.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from evs.agents.context_diff.diff import draft_rewrite
from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.fields import mapping, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.model_switch import ReasoningTracker, make_reasoning_text
from evs.agents.readers.opencode import exports, messages, v2, wording
from evs.agents.readers.opencode.messages import V2_TYPE, OpenCodeMessage, time_of, tool_metadata
from evs.agents.readers.transcript import Transcript, parse_time
from evs.errors import UnreadableLog
from evs.eventstore.bodies import Goal, SessionInfo
from evs.eventstore.events import (
    ContextCompacted,
    FrameResumed,
    ModelCalled,
    SessionDescribed,
    UsageReported,
)
from evs.eventstore.records import Draft, draft_mask, draft_truncation

SPILL_FOLDER = "tool-output"
_SPILL_FILE = re.compile(r"tool_\w{1,100}\Z", re.ASCII)
UNTITLED = re.compile(r"(New|Child) session - \d{4}-")
_UNFINISHED_NOTE = "The reply was cut off, and its usage was not logged."
SUMMARY_NOTE = "The summariser was sent the older messages as text, with a prompt of its own."


def spill_name(logged_path: object) -> str | None:
    """The name, among a session's files, of the output that OpenCode saved at this path."""
    found = _SPILL_FILE.search(logged_path) if isinstance(logged_path, str) else None
    return f"{SPILL_FOLDER}/{found[0]}" if found else None


@dataclass
class _SessionExport:
    file: str
    info: JsonRecord
    messages: list[Any]


@dataclass
class _Family:
    files: Files
    exports: dict[str, _SessionExport] = field(default_factory=dict)
    children: dict[str | None, list[str]] = field(default_factory=lambda: defaultdict(list))
    begun: set[str] = field(default_factory=set)


def read_family(files: Files) -> Transcript:
    main = _load(files, files.main)
    info = main.info
    transcript = Transcript(fields.name(info.get("id"), time_of(info)), unit="message")
    transcript.time = time_of(info)
    location = info.get("location")
    folder = (location if isinstance(location, dict) else info).get("directory")
    place = SessionInfo(optional_text(folder))
    transcript.start("opencode", optional_text(info.get("version")), place)
    if (title := optional_text(info.get("title"))) and not UNTITLED.match(title):
        described = SessionInfo(title=title)
        transcript.add("title", SessionDescribed(), described)
    family = _Family(files, begun={str(info.get("id"))})
    others = []
    for name in files.data:
        if name != files.main and not name.startswith(f"{SPILL_FOLDER}/"):
            try:
                others.append(_load(files, name))
            except UnreadableLog as error:
                transcript.problems.append(f"{name}: {error}")
    # Of two copies of a child, the later one counts.
    for other in sorted(others, key=lambda export: time_of(export.info, "updated")):
        family.exports[str(other.info.get("id"))] = other
    for session, other in sorted(family.exports.items(), key=lambda p: (time_of(p[1].info), p[0])):
        family.children[optional_text(other.info.get("parentID"))].append(session)
    _OpenCodeThread(family, FrameWriter(transcript, by_id=True), main).finish()
    return transcript


def _load(files: Files, name: str) -> _SessionExport:
    export = exports.parse(files.text(name))
    return _SessionExport(name, export["info"], v2.convert_all(export["messages"]))


def _settled(records: list[Any]) -> int:
    """How many messages are final: all but a last reply that is streaming, and what it queues."""
    for index in reversed(range(len(records))):
        match records[index]:
            case {"info": {"role": "assistant"} as info, "parts": list(parts)}:
                ended = info.get("error") or time_of(info, "completed")
                ends = (isinstance(p, dict) and p.get("type") == "step-finish" for p in parts)
                return len(records) if ended or any(ends) else index
    return len(records)


def _get_model(info: JsonRecord) -> tuple[object, object]:
    return optional_text(info.get("providerID")), optional_text(info.get("modelID"))


class _OpenCodeThread:
    """One session, read in stretches: a child runs until each task that it is given returns."""

    def __init__(self, family: _Family, writer: FrameWriter, export: _SessionExport) -> None:
        self.family, self.writer, self.export = family, writer, export
        self.transcript = writer.transcript
        self.position, self.settled = 0, _settled(export.messages)
        self.sent: list[int] = []
        """Every message that entered the context, in the order of the log."""
        self.starts: dict[str, int] = {}
        """Where in `sent` each OpenCode message begins."""
        self.markers: dict[str, tuple[JsonRecord, int, int]] = {}
        """Each compaction part by its message's id, and that message's span in `sent`."""
        self.prunes: dict[int, tuple[int, str]] = {}
        """The time and the key of each pruned result that is not masked yet, by seq."""
        self.children: dict[str, _OpenCodeThread] = {}
        self.reasoning = ReasoningTracker(writer)
        self.model: tuple[object, object] | None = None
        self.plans: set[int] = set()
        """The replies of the plan agent."""
        self.reminder: int | None = None
        self.saves_reminders = False

    def finish(self) -> None:
        self._read()
        streaming = self.export.messages[self.settled : self.settled + 1]
        if streaming:
            self.transcript.notices.append(
                f"{self.export.file}: the last reply has not ended, so the messages from number "
                f"{self.settled + 1} on are left out until it does. `evs source` has them."
            )
        self._prune(time_of(streaming[0]["info"]) if streaming else None)
        for part in streaming[0]["parts"] if streaming else ():
            with self.transcript.reading(self.export.file, self.settled + 1, part):
                self._task(mapping(part))
        # A plugin can start a child without the task tool.
        for session in self.family.children.get(str(self.export.info.get("id")), ()):
            if session not in self.family.begun:
                info = self.family.exports[session].info
                self.transcript.time = time_of(info)
                self._begin(session, Goal(optional_text(info.get("title")) or session), None)
        for child in self.children.values():
            child.finish()

    def _read(self, until: int | None = None) -> None:
        while self.position < self.settled:
            record = self.export.messages[self.position]
            created = time_of(record.get("info")) if isinstance(record, dict) else 0
            if until and created > until:
                return
            self.position += 1
            self._prune(created)
            self.transcript.time = created or self.transcript.time
            with self.transcript.reading(self.export.file, self.position, record):
                self._message(record)

    def _message(self, record: JsonRecord) -> None:
        info, file = record["info"], self.export.file
        if info["role"] not in ("user", "assistant"):
            self.transcript.keep_unknown(file, self.position, record, f"role {info['role']}")
            return
        parts = []
        for part in fields.sequence(record["parts"]):
            with self.transcript.reading(file, self.position, part):
                if part["type"] in messages.KNOWN_PARTS:
                    parts.append(part)
                else:
                    self.transcript.keep_unknown(file, self.position, part, f"part {part['type']}")
        version = optional_text(self.export.info.get("version")) or ""
        steps = messages.convert({"info": info, "parts": parts}, version)
        key = str(info.get("id", self.position))
        start = self.starts[key] = len(self.sent)
        marker = self.markers.get(str(info.get("parentID")))
        if info.get(V2_TYPE) == "compaction":
            marker = info["compaction"], start, start
        compacts = marker and messages.is_summary(info) and info.get("finish")
        compacts = compacts and not info.get("error")
        is_prompt = info["role"] == "user"
        if is_prompt:
            self._drop_reminder(key)
        is_chat = not is_prompt and wording.uses_chat(info, parts)
        begun = sum(part["type"] == "step-start" for part in parts)
        for number, step in enumerate(steps):
            if step.usage or (number < begun and info.get("error")):
                self._add_call(f"{key}.{number}", info, step)
            worded = wording.reword(info, step.messages, is_chat=is_chat)
            self._step(f"{key}.{number}", info, worded, staged=bool(compacts))
        for part in parts:
            if part["type"] == "compaction":
                self.markers[key] = part, start, len(self.sent)
        if marker and compacts:
            self._compact(key, *marker, summary=self.sent[start:])
        elif is_prompt and key not in self.markers and V2_TYPE not in info:
            self._remind(key, info, parts)

    def _add_call(self, key: str, info: JsonRecord, step: messages.OpenCodeStep) -> None:
        summary, model = messages.is_summary(info), _get_model(info)
        # OpenCode 2 sends any model the reasoning as it is.
        if not summary and model != self.model and V2_TYPE not in info:
            self.reasoning.switch(model, make_reasoning_text, key=key)
            self.model = model
        called = ModelCalled(
            optional_text(info.get("modelID")),
            "summary" if summary else "turn",
            key=messages.call_key(info, replace(step, usage=step.usage or UsageReported(0))),
            provider=optional_text(info.get("providerID")),
        )
        note = SUMMARY_NOTE if summary else "" if step.usage else _UNFINISHED_NOTE
        self.writer.add_call(called, step.usage, note, key=key)

    def _step(
        self, key: str, info: JsonRecord, items: list[OpenCodeMessage], *, staged: bool
    ) -> None:
        for number, item in enumerate(items):
            if item.part:
                seq = self._result(f"{key}.{number}", item, item.part)
            else:
                hidden = staged or not item.sent
                seq = self.writer.add_message(
                    item.message, item.origin, key=f"{key}.{number}", staged=hidden
                )
            if item.sent:
                self.sent.append(seq)
            if item.message.role == "assistant":
                self.reasoning.add(seq, _get_model(info))
                if info.get("agent") == "plan":
                    self.plans.add(seq)

    def _remind(self, key: str, info: JsonRecord, parts: list[JsonRecord]) -> None:
        """OpenCode adds a reminder to the latest prompt during and after plan mode."""
        self.saves_reminders |= wording.saves_reminders(parts)
        if self.saves_reminders:
            return
        if info.get("agent") == "plan":
            reminder = wording.PLAN_REMINDER
        elif info.get("agent") == "build" and self.plans and self.plans & set(self._list_context()):
            reminder = wording.BUILD_REMINDER
        else:
            return
        self.reminder = self.writer.add_message(reminder, "harness", key=f"{key}:reminder")

    def _drop_reminder(self, key: str) -> None:
        if self.reminder:
            old = self._list_context()
            if draft := draft_rewrite(old, [s for s in old if s != self.reminder], "reminder"):
                self.writer.change(draft, key=f"{key}:unremind")
            self.reminder = None

    def _list_context(self) -> list[int]:
        return [entry.seq for entry in self.writer.view().entries()]

    def _result(self, key: str, item: OpenCodeMessage, part: JsonRecord) -> int:
        before = self.transcript.time
        child = self._task(part)
        self.transcript.time = time_of(part["state"], "end") or before
        result = item.message.tool_result
        if child and result and not tool_metadata(part).get("background"):
            summary = messages.task_answer(item.message.text)
            child.writer.pop(summary, failed=result.is_error)
        spill = spill_name(tool_metadata(part).get("outputPath"))
        files = self.family.files
        whole = files.output(spill) if spill and spill in files.data else None
        message = item.message if whole is None else item.message.with_text(whole)
        seq = self.writer.add_message(message, key=key, tool=item.tool, staged=not item.sent)
        if spill and item.sent:
            cut = draft_truncation(seq, item.message, spilled=True, whole=whole is not None)
            self.writer.change(cut, key=f"{key}:cut")
        if item.sent and (moment := parse_time(messages.pruned_at(part))):
            self.prunes[seq] = moment, key
        return seq

    def _task(self, part: JsonRecord) -> "_OpenCodeThread | None":
        """If a tool part ran a child session, read the child as far as that task went."""
        session = optional_text(tool_metadata(part).get("sessionId"))
        if session is None or (part.get("tool") != "task" and session not in self.family.exports):
            return None
        call, state = optional_text(part.get("callID")), part["state"]
        self.transcript.time = time_of(state, "start") or self.transcript.time
        if child := self.children.get(session):
            child.writer.note(FrameResumed(call, parallel=True), key="resume")
        elif session in self.family.begun:
            return None
        else:
            asked = state.get("input") if isinstance(state.get("input"), dict) else {}
            title = optional_text(asked.get("description")) or session
            child = self._begin(
                session, Goal(title, brief=optional_text(asked.get("prompt")) or ""), call
            )
        child._read(until=time_of(state, "end") or None)
        return child

    def _begin(self, session: str, goal: Goal, call: str | None) -> "_OpenCodeThread":
        self.family.begun.add(session)
        export = self.family.exports.get(session) or _SessionExport("", {"id": session}, [])
        writer = self.writer.push(fields.name(session), goal, call)
        child = self.children[session] = _OpenCodeThread(self.family, writer, export)
        return child

    def _prune(self, now: int | None) -> None:
        due = {seq: p for seq, p in self.prunes.items() if now is None or p[0] <= now}
        if due:
            draft = draft_mask(dict.fromkeys(due, messages.PRUNED), trigger="prune")
            draft.time, key = max(due.values())
            self.writer.change(draft, key=f"{key}:prune")
            self.prunes = {seq: p for seq, p in self.prunes.items() if seq not in due}

    def _compact(
        self, key: str, part: JsonRecord, start: int, end: int, summary: list[int]
    ) -> None:
        tail = self.sent[self.starts.get(str(part.get("tail_start_id")), start) : start]
        items = tuple(chain(self.sent[start:end], summary, tail))
        compacted = ContextCompacted(
            items, messages.trigger_of(part), summary[0] if summary else None, opaque=not items
        )
        self.writer.change(Draft(compacted), key=f"{key}:compact")
