"""Rollouts into events: the main one, and its subagents' as frames."""

import sys
from bisect import bisect_left
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import takewhile, tee
from typing import Any

from evs._repository import parse_remote
from evs.agents.context_diff.diff import draft_rewrite, pair_equal
from evs.agents.readers import fields, files
from evs.agents.readers.authorship import mark_user_text
from evs.agents.readers.base import Files
from evs.agents.readers.codex import items, user_text
from evs.agents.readers.codex.calls import CallTracker
from evs.agents.readers.codex.lineage import HistoryBase, RolloutHeader
from evs.agents.readers.fields import optional_text, title_from
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.transcript import SHAPE_ERRORS, Transcript
from evs.eventstore import codec
from evs.eventstore.bodies import Epoch, Goal, Remark, SessionInfo
from evs.eventstore.events import ROOT, ContextCompacted, GapFound
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_epoch, draft_truncation
from evs.providers.parser import parse_tier, parse_tools

AGENT = "codex"
# Deeper subagents are still imported, after the rest.
NESTING_MAX_LEVELS = 50
_BOOKKEEPING = frozenset({
    "inter_agent_communication_metadata", "realtime_item", "retained_context",
    "security_risk_score", "state", "world_state",
})  # fmt: skip
# Every other event is an echo of a response item, or is for the screen.
_EVENTS = frozenset({
    "task_complete", "task_started", "thread_rolled_back", "thread_settings_applied",
    "token_count", "turn_aborted",
})  # fmt: skip
_CUT_GAP = "An output is over Codex's limit, and the log does not say how much of it was sent."


@dataclass(frozen=True, slots=True)
class _Checkpoint:
    """The context just before a record, to which a later segment may go back."""

    ordinal: int
    mark: int
    turn_marks: tuple[int, ...]


class CodexSession:
    def __init__(self, source: Files) -> None:
        self.files = source
        self.transcript = Transcript()
        self.children: dict[str, Rollout] = {}
        self.headers: dict[str, RolloutHeader] = {}
        """By file, in the order in which the files were begun."""
        self._threads: dict[str, list[str]] = {}
        self._reported: dict[str, str] = {}
        self._depth = 0
        for name in [source.main, *sorted(source.data.keys() - {source.main})]:
            try:
                first = next(files.records(source.text(name), lambda *_: None))[1]
                header = self.headers[name] = RolloutHeader.of(first)
            except (StopIteration, *SHAPE_ERRORS):
                continue  # its first line is still being written
            self._threads.setdefault(header.thread, []).append(name)
        self.segments = {h.get_segment(name): name for name, h in self.headers.items()}

    def read(self) -> Transcript:
        self.transcript.start(AGENT)
        root, main = Rollout(self, FrameWriter(self.transcript)), self.files.main
        own = self._threads.pop(self.headers[main].thread) if main in self.headers else [main]
        root.read(own)
        for agent, names in self._threads.items():
            header = self.headers[names[0]]
            # No tool call started it, as with a review.
            if agent not in self.children and header.frame_of and names[0] not in root.inherited:
                parent = self.children.get(header.frame_of, root)
                self.spawn(agent, parent, None, Goal(f"Subagent {agent[-8:]}"))
                if answer := self.children[agent].answer:
                    self.report(agent, True, answer)
        return self.transcript

    def spawn(self, agent: str, parent: "Rollout", call: str | None, goal: Goal) -> None:
        if agent in self.children or self._depth >= NESTING_MAX_LEVELS:
            return
        writer = parent.writer.push(fields.name(agent), goal, call)
        child = self.children[agent] = Rollout(self, writer)
        if agent in self._threads:
            time = self.transcript.time
            self._depth += 1
            child.read(self._threads[agent])
            self._depth -= 1
            self.transcript.time = time

    def report(self, agent: str, succeeded: bool, summary: str) -> int | None:
        """End a subagent's frame, once for each answer. Returns the pop."""
        if agent not in self.children or self._reported.get(agent) == summary:
            return None
        self._reported[agent] = summary
        return self.children[agent].writer.pop(summary, failed=not succeeded)


class Rollout:
    def __init__(self, family: CodexSession, writer: FrameWriter) -> None:
        self.family, self.transcript = family, family.transcript
        self.writer = writer
        self.calls = CallTracker(self.writer)
        self.header: RolloutHeader | None = None
        self.answer: str | None = None
        self._tools: dict[str, ToolCall] = {}
        self.inherited: set[str] = set()
        """The other threads' files whose history this one begins with."""
        self._unanswered: dict[str, ToolCall] = {}
        self._new_turn = False
        self._turn_marks: tuple[int, ...] = ()
        self._checkpoints: dict[str, list[_Checkpoint]] = {}
        self._file = ""
        self._last_reply = ""
        self._truncation_policy: JsonRecord = {}
        self._seen: set[int] = set()
        self._latest = ""
        self._repeating = False
        self._records: Iterator[tuple[int, JsonRecord]] = iter(())

    def read(self, segments: list[str]) -> None:
        for name in segments:
            self._read_file(name)

    def _read_file(self, name: str, end: int | None = None) -> None:
        transcript, outer = self.transcript, (self._file, self._records)
        records = transcript.records(name, self.family.files.text(name))
        if end is not None:
            records = takewhile(lambda pair: _get_ordinal(pair[1]) < end, records)
        self._file, (self._records,) = name, tee(records, 1)
        self._checkpoints[name] = []
        transcript.read_records(name, self._records, self._read)
        self._note_checkpoint(sys.maxsize)
        self._file, self._records = outer

    def _note_checkpoint(self, ordinal: int) -> None:
        checkpoint = _Checkpoint(ordinal, self.writer.mark, self._turn_marks)
        self._checkpoints[self._file].append(checkpoint)

    def _continue_from(self, base: HistoryBase) -> None:
        """Make the context what it was at a place in an earlier file."""
        name = self.family.segments.get(base.segment)
        if name is None or name == self._file or len(self.inherited) >= NESTING_MAX_LEVELS:
            why = f"It goes on from the rollout {base.segment[:80]}, which was not found."
            self.writer.note(GapFound("parent"), Remark(why))
        elif name not in self._checkpoints:
            self.inherited.add(name)
            inheriting, self.calls.inheriting = self.calls.inheriting, True
            self._read_file(name, base.end)
            self.calls.inheriting = inheriting
        else:
            earlier = self._checkpoints[name]
            checkpoint = earlier[bisect_left(earlier, base.end, key=lambda c: c.ordinal)]
            self.writer.rewind(checkpoint.mark)
            self._turn_marks = checkpoint.turn_marks
        self.calls.end_turn()

    def _read(self, record: JsonRecord) -> str | None:
        """Read a record. Returns its type if that is unknown."""
        kind = record.get("type") or record.get("record_type")
        payload: Any = record.get("payload")
        if payload is None and kind not in _BOOKKEEPING:  # the earliest versions
            kind, payload = "response_item" if kind else "session_meta", record
        if kind in _BOOKKEEPING or (kind == "event_msg" and payload["type"] not in _EVENTS):
            return None
        self.writer.next_record(record.get("timestamp"))
        if self._is_repeat(record):
            return None
        if (ordinal := _get_ordinal(record)) >= 0:
            self._note_checkpoint(ordinal)
        match kind:
            case "response_item":
                return self._item(payload, record.get("metadata") or {})
            case "inter_agent_communication":
                return self._item(items.convert_communication(payload), {})
            case "token_usage_record":
                self.calls.recorded(payload)
            case "event_msg":
                self._event(payload)
            case "session_meta":
                self._begin(record, payload)
            case "turn_context":
                self.calls.model = optional_text(payload.get("model")) or self.calls.model
                self._truncation_policy = fields.mapping(payload.get("truncation_policy"))
            case "compacted":
                self._compact(payload)
            case _:
                return str(kind)
        return None

    def _is_repeat(self, record: JsonRecord) -> bool:
        """Equal records can be written in one millisecond, but time does not run backwards."""
        time, digest = str(record.get("timestamp", "")), hash(codec.encode(record))
        suspect = self._repeating or time < self._latest or "ordinal" in record
        self._repeating = suspect and digest in self._seen
        self._seen.add(digest)
        self._latest = max(time, self._latest)
        return self._repeating

    def _begin(self, record: JsonRecord, meta: JsonRecord) -> None:
        header = RolloutHeader.of(record)
        self.calls.turn = header.thread
        self.calls.provider = optional_text(meta.get("model_provider")) or self.calls.provider
        # A later header is a resume, another segment, or the start of what a fork copied.
        if self.header is None:
            self._describe(header, meta)
        if header.base and len(self._checkpoints[self._file]) <= 1:
            self._continue_from(header.base)

    def _describe(self, header: RolloutHeader, meta: JsonRecord) -> None:
        self.header, self.writer.is_subagent = header, header.is_subagent
        if self.writer.frame == ROOT:
            self.transcript.session = header.thread
            git = meta.get("git") or {}
            branch, url = (optional_text(git.get(key)) for key in ("branch", "repository_url"))
            info = SessionInfo(header.folder, None, branch, header.forked_from, parse_remote(url))
            self.transcript.start(AGENT, optional_text(meta.get("cli_version")), info)
        given = meta.get("base_instructions")
        if system := optional_text(given.get("text") if isinstance(given, dict) else given):
            tools = parse_tools(meta.get("dynamic_tools") or [])
            self.writer.change(draft_epoch(Epoch((system,), tools)))

    def _event(self, event: JsonRecord) -> None:
        calls = self.calls
        if event["type"] == "token_count":
            if event.get("info"):
                calls.counted(event["info"])
            return
        if event["type"] == "thread_settings_applied":
            settings = fields.mapping(event.get("thread_settings"))
            calls.tier = parse_tier(settings.get("service_tier"))
            calls.provider = optional_text(settings.get("model_provider_id")) or calls.provider
            return
        calls.end_turn()
        self._new_turn = True
        if event["type"] == "task_started":
            calls.window = fields.count(event.get("model_context_window")) or calls.window
            if (turn := optional_text(event.get("turn_id"))) and self.header:
                # Both ids begin with their time, and a copied turn began before the fork did.
                calls.copying = bool(self.header.forked_from) and turn < self.header.thread
                # The prompts that a subagent's fork copied are still the user's.
                self.writer.is_subagent = self.header.is_subagent and not calls.copying
                calls.turn = turn if len(turn) > 30 else f"{calls.turn[:36]} {turn}"
        elif event["type"] == "task_complete":
            self.answer = optional_text(event.get("last_agent_message"))
        elif event["type"] == "thread_rolled_back":
            kept = max(0, len(self._turn_marks) - fields.count(event["num_turns"]))
            if dropped := self._turn_marks[kept:]:
                self.writer.rewind(dropped[0])
                self._turn_marks = self._turn_marks[:kept]

    def _item(self, item: JsonRecord, metadata: JsonRecord) -> str | None:
        if not items.is_known(kind := item["type"]):
            return None if kind in items.NOT_SENT else f"response_item/{kind}"
        message = items.message_of(item)
        from_agent = items.is_from_agent(item, message)
        if message.role == "assistant" and not from_agent:
            self._reply(item, message, bool(metadata.get("compaction_output")))
            return None
        self.calls.interrupt()
        self._last_reply = ""
        if message.role == "tool":
            self._result(message, metadata)
            return None
        origin = "harness" if from_agent else items.origin_of(item, message)
        pop = None
        if origin == "person" or from_agent:
            self._turn_marks += (self.writer.mark,)
        if origin != "person" and self.family.children and message.role == "user":
            pop = self._report_subagents(message.text)
        self.writer.add_message(message, origin, ref=pop)
        return None

    def _reply(self, item: JsonRecord, message: Message, is_summary: bool) -> None:
        identity = item["type"], item.get("call_id") or message.text[:200]
        if self._new_turn and self._unanswered:
            self._answer_aborted_calls()
        self._new_turn = False
        self.calls.replied(item, identity, "summary" if is_summary else "turn", self._upcoming())
        self.writer.add_message(message, staged=is_summary)
        self._last_reply = message.text if item["type"] == "message" else ""
        for call in message.tool_calls:
            self._tools[call.id] = call
            if item["type"] in ("function_call", "custom_tool_call", "local_shell_call"):
                self._unanswered[call.id] = call

    def _answer_aborted_calls(self) -> None:
        """Put a stand-in result right after each call that an earlier turn left without one."""
        entries = self.writer.view().entries()
        answered = {entry.added.answers for entry in entries}
        seqs = []
        for entry in entries:
            seqs.append(entry.seq)
            for call in map(self._unanswered.get, entry.added.calls):
                if call and call.id not in answered:
                    stand_in = items.make_stand_in(call)
                    seqs.append(
                        self.writer.add_message(stand_in, "harness", staged=True, tool=call.name)
                    )
        if draft := draft_rewrite([entry.seq for entry in entries], seqs, "unanswered"):
            self.writer.change(draft)

    def _upcoming(self) -> Iterator[JsonRecord]:
        """The events after this record, without consuming them."""
        for _, record in copy(self._records):
            if record.get("type") == "event_msg" and isinstance(record.get("payload"), dict):
                yield record["payload"]

    def _result(self, message: Message, metadata: JsonRecord) -> None:
        assert message.tool_result is not None
        call, text = self._tools.get(message.tool_result.call_id), message.text
        tool = call.name if call else None
        self._unanswered.pop(message.tool_result.call_id, None)
        pop = self._report_subagents(text) if tool in ("wait", "wait_agent") else None
        if call:
            message = mark_user_text(message, user_text.find_answers(call, text))
        seq = self.writer.add_message(message, tool=tool, ref=pop)
        self._cut(seq, message, metadata)
        if call and tool == "spawn_agent" and not self.calls.inheriting:
            given = call.arguments()
            if agent := optional_text(items.json_object(text).get("agent_id")):
                brief = optional_text(given.get("message")) or ""
                title = optional_text(given.get("task_name")) or title_from(brief) or "Subagent"
                self.family.spawn(agent, self, call.id, Goal(title, "", brief))

    def _cut(self, seq: int, message: Message, metadata: JsonRecord) -> None:
        """A tool may cut its output before it is logged, and Codex cuts a long one again after."""
        result, text = message.tool_result, message.text
        assert result is not None
        max_bytes, is_known = items.find_output_limit(metadata, self._truncation_policy)
        is_over, is_whole = len(text.encode(errors="replace")) > max_bytes, not items.was_cut(text)
        if is_over and is_known and len(result.content) == 1:
            sent = Message.result(result.call_id, items.cut_output(text, max_bytes))
            self.writer.change(draft_truncation(seq, sent, whole=is_whole))
            return
        if not is_whole:
            self.writer.change(draft_truncation(seq, message, whole=False))
        if is_over:
            self.writer.note(GapFound("change"), Remark(_CUT_GAP))

    def _report_subagents(self, text: str) -> int | None:
        pops = [self.family.report(*ending) for ending in items.parse_subagent_results(text)]
        return max(filter(None, pops), default=None)

    def _compact(self, payload: JsonRecord) -> None:
        text, history = optional_text(payload.get("message")), payload.get("replacement_history")
        self.calls.compacted(
            optional_text(payload.get("compaction_response_id")),
            by_last_reply=bool(text and self._last_reply and text.endswith(self._last_reply)),
        )
        if history is not None:
            seqs, summary = self._replacement(history, text)
        else:
            seqs, summary = self._kept_by_default(), None
            if text:
                summary = self.writer.add_message(
                    Message.of("user", text), staged=True, origin="summary"
                )
                seqs.append(summary)
        compacted = ContextCompacted(tuple(seqs), summary=summary, opaque=summary is None)
        self.writer.change(Draft(compacted))
        self._last_reply = ""

    def _replacement(
        self, history: list[JsonRecord], text: str | None
    ) -> tuple[list[int], int | None]:
        """The new history's events, and its readable summary. What stays keeps its old event."""
        entries = self.writer.view().entries()
        old = [e for e in entries if e.added.role != "tool" and e.added.origin != "summary"]
        new = [(i, items.message_of(i)) for i in history if i["type"] not in items.NOT_SENT]
        sources = pair_equal(
            ((entry.added.role, self.writer.get_message(entry.seq).text) for entry in old),
            ((message.role, message.text) for _, message in new),
        )
        seqs, summary = [], None
        for (item, message), source in zip(new, sources, strict=True):
            if source is not None:
                seqs.append(old[source].seq)
                continue
            origin = "summary" if message.text == text else items.origin_of(item, message)
            given = None if message.role == "tool" else origin
            seqs.append(self.writer.add_message(message, given, staged=True))
            if origin == "summary" and not items.is_encrypted(message):
                summary = seqs[-1]
        return seqs, summary

    def _kept_by_default(self) -> list[int]:
        """Old versions log no new history. They kept the opening context and the prompts."""
        seqs, opening = [], True
        for entry in self.writer.view().entries():
            opening = opening and entry.added.origin == "harness"
            if opening or entry.added.origin == "person" or entry.added.kind == "brief":
                seqs.append(entry.seq)
        return seqs


def _get_ordinal(record: JsonRecord) -> int:
    """Return a record's place in its thread's history, or -1 in versions that do not log it."""
    ordinal = record.get("ordinal")
    return ordinal if isinstance(ordinal, int) else -1
