"""A Gemini CLI chat as events.

Nothing marks a compaction, a masking or a cancelled turn: the CLI logs the new history, whole or as
a patch, and what happened is found by comparing it with the old one.
"""

from dataclasses import dataclass
from typing import Any, Literal

from evs.agents.context_diff import diff
from evs.agents.readers import fields, files
from evs.agents.readers.fields import mapping, optional_text, sequence, title_from
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.gemini import messages
from evs.agents.readers.gemini.messages import GeminiMessage
from evs.agents.readers.transcript import Transcript
from evs.eventstore.bodies import Goal
from evs.eventstore.events import ContextCompacted, MessagesMasked, ModelCalled
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft

_MASKED = "<tool_output_masked>"
_PATCH_FIELDS = {"updates", "removeIds", "orderIds", "id", "content", "toolCalls"}


@dataclass
class _Change:
    kind: Literal["message", "history", "patch", "rewind"]
    line: int
    value: Any
    time: object = None
    added: tuple[JsonRecord, ...] = ()
    """The messages that a patch's history has and the old one had not."""


class ChatFile:
    """One file: its header, and its changes in order. A message is as it was last written."""

    def __init__(self, transcript: Transcript, file: str, text: bytes) -> None:
        self.file = file
        self.header: JsonRecord = {}
        self.changes: list[_Change] = []
        self._written: dict[str, _Change] = {}
        records = list(transcript.records(file, text))
        if not records and text.strip() and "/" not in file:
            files.parse_document(text)  # a document that is cut short: this says where
        for line, record in records:
            with transcript.reading(file, line, record):
                if not self._take(line, record):
                    transcript.keep_unknown(file, line, record, min(record, default="{}"))

    @property
    def is_subagent(self) -> bool:
        return self.header.get("kind") == "subagent"

    def _take(self, line: int, record: JsonRecord) -> bool:
        if "$rewindTo" in record:
            self.changes.append(_Change("rewind", line, record["$rewindTo"]))
            self._written.clear()
        elif "$set" in record:
            patch = mapping(record["$set"])
            self.header |= {key: patch[key] for key in patch.keys() & {"summary", "kind"}}
            if "messages" in patch:
                self._history(line, sequence(patch["messages"]), patch.get("lastUpdated"))
        elif "$patch" in record:
            patch = mapping(record["$patch"])
            self._patch(line, patch)
            return patch.keys() <= _PATCH_FIELDS
        elif "id" in record:
            self._message(line, record)
        elif "sessionId" in record:
            self.header = record | self.header
            for message in sequence(record.get("messages")):
                self.changes.append(_Change("message", line, message))
        else:
            return False
        return True

    def _message(self, line: int, record: JsonRecord) -> None:
        earlier = self._written.get(record["id"])
        # An id that a publisher masked stands for many messages, which their times tell apart.
        masked = "REDACTED" in record["id"]
        if earlier and not (masked and earlier.value.get("timestamp") != record.get("timestamp")):
            earlier.value = record
        else:
            self._written[record["id"]] = _Change("message", line, record)
            self.changes.append(self._written[record["id"]])

    def _history(self, line: int, history: list[JsonRecord], time: object) -> None:
        # The CLI may first log each message of the new history as if it had just been said.
        start = len(self.changes) - len(history)
        recent = [c.value for c in self.changes[max(start, 0) :] if c.kind == "message"]
        repeated = [r["id"] for r in recent] == [record["id"] for record in history]
        if start > 0 and repeated and not any(record.get("tokens") for record in recent):
            del self.changes[start:]
        self.changes.append(_Change("history", line, history, time))

    def _patch(self, line: int, patch: JsonRecord) -> None:
        # What is new in the history comes on the lines just before. A message that was really
        # said is followed by a line with its time.
        removed = set(sequence(patch.get("removeIds")))
        added: list[JsonRecord] = []
        while self.changes and (removed or patch.get("orderIds")):
            last = self.changes[-1]
            adjoins = last.kind == "message" and last.line == line - len(added) - 1
            if not adjoins or last.value["id"] in removed or not messages.is_copy(last.value):
                break
            added.append(self.changes.pop().value)
        for name in removed.union(record["id"] for record in added):
            self._written.pop(name, None)
        time = added[0].get("timestamp") if added else None
        self.changes.append(_Change("patch", line, patch, time, tuple(reversed(added))))


@dataclass
class _Item:
    record: str
    """The id of the record that holds it."""
    seq: int
    shown: Message


def _match_key(message: Message) -> tuple[str, ...]:
    """What stays the same when the CLI copies a message into a new history."""
    if result := message.tool_result:
        return "result", result.call_id
    return message.role, *([call.id for call in message.tool_calls] or [message.text.strip()])


class GeminiThread:
    """One frame's context, as the chats change it."""

    def __init__(
        self, writer: FrameWriter, subagents: dict[str, ChatFile], begun: set[str]
    ) -> None:
        self.writer, self.transcript = writer, writer.transcript
        self.subagents, self.begun = subagents, begun
        self.context: list[_Item] = []
        self.records: dict[str, JsonRecord] = {}
        """The history as the CLI would load it, which is what a patch changes."""
        self.results: list[_Item] = []
        """What the last reply's calls returned. A prompt may repeat it."""
        self.edits = 0

    def read(self, chat: ChatFile) -> None:
        if self.context:
            self.transcript.at(chat.header.get("startTime"))
            if not chat.changes or chat.changes[0].kind != "history":
                self._arrange([], "clear")
                self.records = {}
        for change in chat.changes:
            with self.transcript.reading(chat.file, change.line, change.value):
                if change.kind == "message":
                    self._message(chat, change.line, change.value)
                elif change.kind == "history":
                    self.transcript.at(change.time)
                    self._history(chat, change.line, change.value)
                elif change.kind == "patch":
                    self.transcript.at(change.time)
                    self._patch(change.value, change.added)
                else:
                    self._rewind(change.value)

    def adopt_remaining(self) -> None:
        """Add the subagents that no call names: a call is logged only when it has returned."""
        for name in sorted(self.subagents):
            if name not in self.begun:
                self._subagent(name)

    def _message(self, chat: ChatFile, line: int, record: JsonRecord) -> None:
        if record["type"] not in ("user", "gemini", *messages.NOTICES):
            self.transcript.keep_unknown(chat.file, line, record, f"type {record['type']}")
            return
        key, converted = str(record.get("id")), messages.convert(record)
        self.transcript.at(record.get("timestamp"))
        self.records[key] = record
        if record["type"] == "gemini":
            self.results = []
        elif any(item.message.tool_result for item in converted):
            self._deliver(key, converted)
            return
        if messages.is_call(record):
            same = fields.hash_values(key, record.get("timestamp"))
            called = ModelCalled(optional_text(record.get("model")), key=f"gemini:{same}")
            self.writer.add_call(called, messages.usage(record), key=key)
        calls = {call.get("id"): call for call in sequence(record.get("toolCalls"))}
        for index, item in enumerate(converted):
            result = item.message.tool_result
            if result and result.call_id in calls:
                self._returned(calls[result.call_id], item.message, failed=result.is_error)
            seq = self._add(f"{key}.{index}", item, staged=not item.sent)
            if item.sent:
                self.context.append(_Item(key, seq, item.message))
            if item.origin == "tool":
                self.results.append(self.context[-1])

    def _deliver(self, key: str, converted: list[GeminiMessage]) -> None:
        """Read the prompt that carries results. It has them as they were sent, and in order."""
        sources = diff.pair_equal(
            [_match_key(item.shown) for item in self.results],
            [_match_key(item.message) for item in converted],
        )
        sent = []
        for index, (item, source) in enumerate(zip(converted, sources, strict=True)):
            if source is None:
                seq = self._add(f"{key}.{index}", item, staged=False)
                sent.append(_Item(key, seq, item.message))
                self.context.append(sent[-1])
                self.results.append(sent[-1])
            else:
                sent.append(self.results[source])
                sent[-1].record = key
                self._shorten(f"{key}.{index}", [(sent[-1], item.message)])
        if self.context[-len(sent) :] != sent:
            seqs = {item.seq for item in sent}
            self._arrange([item for item in self.context if item.seq not in seqs] + sent, "order")

    def _add(self, key: str, item: GeminiMessage, *, staged: bool) -> int:
        return self.writer.add_message(
            item.message, item.origin, key=key, tool=item.tool, staged=staged
        )

    def _returned(self, call: JsonRecord, result: Message, *, failed: bool) -> None:
        now = self.transcript.time
        name = optional_text(call.get("agentId"))
        child = self._subagent(name) if name and name not in self.begun else None
        self.transcript.time = now
        self.transcript.at(call.get("timestamp"))
        if child:
            child.pop(result.text, failed=failed)

    def _subagent(self, name: str) -> FrameWriter:
        """Read a subagent. Its push says only what its own file does, which is there first."""
        self.begun.add(name)
        chat = self.subagents.get(name)
        brief = ""
        if chat:
            self.transcript.at(chat.header.get("startTime"))
            brief = _brief(chat)
        title = title_from(brief) or f"Subagent {name}"
        writer = self.writer.push(fields.name(name), Goal(title, brief=brief))
        if chat:
            GeminiThread(writer, self.subagents, self.begun).read(chat)
        return writer

    def _history(self, chat: ChatFile, line: int, history: list[JsonRecord]) -> None:
        ids = [str(record["id"]) for record in history]
        known = len(ids)
        if {item.record for item in self.context} <= set(ids):
            # Nothing has left, so what is new at the end was simply said.
            while known and ids[known - 1] not in self.records:
                known -= 1
        self.records = dict(zip(ids[:known], history, strict=False))
        self._replace(history[:known])
        for record in history[known:]:
            self._message(chat, line, record)

    def _patch(self, patch: JsonRecord, added: tuple[JsonRecord, ...]) -> None:
        records = self.records
        records.update((str(record["id"]), record) for record in added)
        is_changed = bool(added or patch.get("removeIds") or patch.get("orderIds"))
        for update in (patch, *sequence(patch.get("updates"))):
            if old := records.get(update.get("id", "")):
                new = records[update["id"]] = messages.apply_update(old, update)
                is_changed = is_changed or _sent([old]) != _sent([new])
        for name in sequence(patch.get("removeIds")):
            records.pop(name, None)
        for name in sequence(patch.get("orderIds")):
            if name in records:
                records[name] = records.pop(name)
        if is_changed:
            self._replace(list(records.values()))

    def _rewind(self, name: str) -> None:
        """Remove a record and all after it. An id that is not there empties the history."""
        while self.records and self.records.popitem()[0] != name:
            pass
        self._arrange([item for item in self.context if item.record in self.records], "rewind")

    def _replace(self, history: list[JsonRecord]) -> None:
        wanted = _sent(history)
        new, changed, summary = [], [], None
        for index, ((record, item), old) in enumerate(
            zip(wanted, self._match(wanted), strict=True)
        ):
            if old is None:
                old = _Item(record, self._add(f"{record}+{index}", item, staged=True), item.message)
                summary = old.seq if item.origin == "summary" else summary
            elif item.message.tool_result:
                changed.append((old, item.message))
            old.record = record
            new.append(old)
        # A history can be replaced between a call and the prompt that carries its result.
        asked = {call.id for call in new[-1].shown.tool_calls} if new else set()
        if any(_match_key(item.shown)[-1] in asked for item in self.results):
            for pending in self.results:
                pending.record = new[-1].record
            new += self.results
        # The user can undo only the end. What leaves before that, the CLI took out.
        keeps_end = any(item is self.context[-1] for item in new) if self.context else False
        self._arrange(new, "trim" if keeps_end else "edit", summary)
        self._shorten(f"edit{self.edits}", changed)

    def _match(self, wanted: list[tuple[str, GeminiMessage]]) -> list[_Item | None]:
        """The item that each message was before: by its record's id, or else the last one alike."""
        by_record = {(item.record, _match_key(item.shown)): item for item in self.context}
        found = [by_record.pop((record, _match_key(c.message)), None) for record, c in wanted]
        left = list(reversed(by_record.values()))
        missing = [index for index in reversed(range(len(wanted))) if found[index] is None]
        sources = diff.pair_equal(
            (_match_key(item.shown) for item in left),
            (_match_key(wanted[index][1].message) for index in missing),
        )
        for index, source in zip(missing, sources, strict=True):
            found[index] = None if source is None else left[source]
        return found

    def _arrange(self, new: list[_Item], trigger: str, summary: int | None = None) -> None:
        self.edits += 1
        old, seqs = [item.seq for item in self.context], tuple(item.seq for item in new)
        if summary:
            self.writer.change(
                Draft(ContextCompacted(seqs, summary=summary)), key=f"edit{self.edits}"
            )
        elif rewrite := diff.draft_rewrite(old, seqs, trigger):
            self.writer.change(rewrite, key=f"edit{self.edits}")
        self.context = new
        kept = set(seqs)
        self.results = [item for item in self.results if item.seq in kept]

    def _shorten(self, key: str, results: list[tuple[_Item, Message]]) -> None:
        changes = []
        for item, shown in results:
            # A result that is repeated without its attachments has not been cut.
            if shown.text == item.shown.text or item.shown.text.startswith(f"{shown.text}\n["):
                continue
            item.shown = shown
            changes.append(diff.Shortening(item.seq, shown, masked=_MASKED in shown.text))
        for draft in diff.draft_shortenings(changes, "pressure"):
            kind = "mask" if isinstance(draft.event, MessagesMasked) else "cut"
            self.writer.change(draft, key=f"{key}:{kind}")


def _sent(history: list[JsonRecord]) -> list[tuple[str, GeminiMessage]]:
    """A history's messages with their records' ids. A result that is logged twice comes once."""
    found: list[tuple[str, GeminiMessage]] = []
    reply = 0
    for record in history:
        items = [item for item in messages.convert(record, rewritten=True) if item.sent]
        if record["type"] == "gemini":
            reply = len(found)
        elif any(item.message.tool_result for item in items):
            repeated = {_match_key(item.message) for item in items}
            found[reply:] = [f for f in found[reply:] if _match_key(f[1].message) not in repeated]
        found += [(str(record["id"]), item) for item in items]
    return found


def _brief(chat: ChatFile) -> str:
    for change in chat.changes:
        match change.value:
            case {"type": "user", "content": str(text) | [{"text": str(text)}, *_]}:
                return text
    return ""
