"""One conversation, the main one or a subagent's: from a tree of records to a run of events.

Records are read in file order. Each names its parent, and where that is not the end of the
context, the context is first rewound to it. The lines of one response, its results and what is
attached to them share one position, so the forks that parallel tool calls make are no rewinds.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from evs.agents.context_diff.diff import draft_rewrite
from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.claude_code import origins
from evs.agents.readers.claude_code.calls import SideCalls
from evs.agents.readers.claude_code.compaction import Boundary
from evs.agents.readers.claude_code.frames import McpFrames, Subagents
from evs.agents.readers.claude_code.origins import Blocks, blocks_of, text_of
from evs.agents.readers.claude_code.replies import CallLedger, Replies, is_zeroed
from evs.agents.readers.claude_code.request_records import RequestRecords, parse_blocks
from evs.agents.readers.claude_code.tree import RecordTree, TreePosition
from evs.agents.readers.claude_code.user_text import CAVEATS
from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.events import ContextRewritten
from evs.eventstore.messages import Origin
from evs.eventstore.records import Draft, draft_mask, draft_truncation

CLEARED = "[cleared by Claude Code, which does not log the text that it sent instead]"
# The system records that are for the screen or for a program that hosts Claude Code.
_NOTICES = frozenset({
    None, "agents_killed", "api_error", "api_retry", "away_summary", "background_tasks_changed",
    "bridge_state", "bridge_status", "commands_changed", "control_request_progress",
    "elicitation_complete", "file_snapshot", "files_persisted", "hook_progress", "hook_response",
    "hook_started", "informational", "init", "local_command_output", "memory_recall",
    "memory_saved", "mirror_error", "model_refusal_fallback", "model_refusal_no_fallback",
    "notification", "permission_denied", "permission_retry", "plugin_install",
    "scheduled_task_fire", "session_state_changed", "status", "stop_hook_summary",
    "subagent_file_changes", "task_notification", "task_progress", "task_started", "task_updated",
    "thinking_tokens", "turn_duration", "worker_shutting_down",
})  # fmt: skip
_TRANSCRIPT = re.compile(r"read the full transcript at: [^\n]*[/\\]([\w-]+)\.jsonl")
_SPILL_NAME = re.compile(r"saved to: [^\n]*?([^/\\\n]+)\n")


@dataclass(slots=True)
class SharedState:
    """What the threads of one session have in common."""

    subagents: Subagents
    side_calls: SideCalls
    files: Files
    spills: dict[str, str]
    """The paths of the outputs that went to files, by their last part."""
    ledger: CallLedger = field(default_factory=CallLedger)


class ClaudeThread:
    def __init__(self, shared: SharedState, writer: FrameWriter) -> None:
        self.shared, self.writer = shared, writer
        self.requests, self.mcp_frames = RequestRecords(writer), McpFrames(writer)
        self.tree, self._start = RecordTree(self.requests), TreePosition(0)
        self.queue = origins.PromptQueue()
        self._replies = Replies(shared.ledger, writer, self.requests)
        self._new_seqs: list[int] = []
        self._replacements: dict[str, str] = {}
        self._tools: dict[str, tuple[str, TreePosition]] = {}
        self._results: dict[str, int] = {}
        self._boundary: Boundary | None = None
        self._just_compacted = False

    def read(self, record: JsonRecord) -> bool:
        """Read a record of the tree. False if it is of an unknown type."""
        uuid, kind = record["uuid"], record["type"]
        if uuid in self.tree.positions:
            if kind == "assistant":
                self._replies.count_again(record["message"])
            return True
        parent = record.get("parentUuid")
        position = self.tree.locate(parent) if parent else self._start
        self._retract(fields.sequence(record.get("retractedMessageUuids")))
        self._new_seqs = []
        before = self.writer.mark
        # This stands if the record is malformed.
        self.tree.positions[uuid] = position if parent else self.tree.here
        known = True
        if self._boundary and record.get("copyOf") in self.tree.seqs_of:
            # A plugin's compaction writes the records that it keeps a second time.
            self._new_seqs = self.tree.get_seqs(record["copyOf"])
            self._boundary.items += self._new_seqs
        elif kind == "assistant":
            self._assistant(record, position)
        elif kind == "user":
            self._user(record, position)
        elif kind == "attachment":
            known = self._attachment(record, position)
        elif kind == "system":
            known = self._system(record, position)
        else:
            known = kind == "progress"
        if self._new_seqs or self.writer.mark != before:
            self.tree.positions[uuid], self.tree.seqs_of[uuid] = self.tree.here, self._new_seqs
            self.tree.here.mark = self.writer.mark
        return known

    def brief(self, prompt: str) -> None:
        """Open with the parent's prompt, which version 2.0 left out of a subagent's file."""
        self._add("user", blocks_of(prompt))
        self.tree.here, self._start = TreePosition(self.writer.mark), TreePosition(self.writer.mark)

    def rewind(self, uuid: str | None) -> None:
        """Go back to a record, or to the start, as the user did."""
        self._move(self.tree.locate(uuid) if uuid else self._start)

    def replace_results(self, replacements: list[dict[str, Any]]) -> bool:
        """Note the stubs that go out in place of results. False if one is of an unknown kind."""
        known = [each for each in replacements if each["kind"] == "tool-result"]
        self._replacements |= {r["toolUseId"]: fields.string(r["replacement"]) for r in known}
        return len(known) == len(replacements)

    def _move(self, position: TreePosition, *, join: bool = False) -> None:
        """Go to a record's parent. With `join`, the record becomes a part of its tool calls."""
        if self._boundary:
            return
        if position is not self.tree.here and position.mark != self.writer.mark:
            self.writer.rewind(position.mark)
            self.mcp_frames.rewound(position.mark)
            self.requests.epoch = None
        if position.keep is not None:
            self.writer.change(Draft(ContextRewritten(position.keep, (), "rewind")))
        self.tree.here = position if join and position.has_calls else TreePosition(self.writer.mark)

    def _add(
        self,
        role: str,
        blocks: Blocks,
        record: JsonRecord | None = None,
        *,
        staged: bool = False,
        **details: Any,
    ) -> int:
        """Add a message. Only one that comes with its user `record` can quote the user."""
        message = parse_blocks(role, blocks)
        if record is not None:
            origin, tool = details.get("origin", "person"), details.get("tool") or ""
            message = origins.mark_authorship(message, origin, record, tool)
        seq = self.writer.add_message(message, staged=staged or bool(self._boundary), **details)
        if self._boundary:
            self._boundary.items.append(seq)
        elif not staged and role != "assistant":
            self.tree.here.behind.append(seq)
        self.requests.blocks[seq] = blocks
        self._new_seqs.append(seq)
        return seq

    # Responses

    def _assistant(self, record: JsonRecord, position: TreePosition) -> None:
        message = record["message"]
        blocks = blocks_of(message["content"])
        if self._boundary and message.get("id") in self._replies.by_id and is_zeroed(message):
            self._add("assistant", blocks)
            return
        if self._boundary:
            self._compact()
            position = self.tree.here
        if message.get("model") == "<synthetic>":
            if record.get("isApiErrorMessage"):  # shown to the user, but never sent
                self.writer.add_message(
                    parse_blocks("assistant", blocks), staged=True, origin="harness"
                )
            elif blocks:
                self._move(position)
                self._add("assistant", blocks, origin="harness")
            return
        response = optional_text(message.get("id")) or record["uuid"]
        reply = self._replies.find_continued(record, response, self.tree.here)
        if reply and self.tree.here.response == response:
            self._continue_response(blocks)
        else:
            self._move(position)
            if reply is None and not self._replies.is_copy(record, response):
                self._prepare_request()
            reply = reply or self._replies.start(record, response)
            self.tree.here = TreePosition(self.writer.mark, response)
            if blocks:
                self._add("assistant", blocks)
        self._replies.is_copy(record, response)  # a copy may begin at any of a response's lines
        reply.blocks.add(message)
        self._replies.count(reply, message)
        for block in blocks:
            if block.get("type") == "tool_use":
                self.tree.here.has_calls = True
                self._tools[block["id"]] = block["name"], self.tree.here
                if reply.passes:
                    self.shared.subagents.called(self.writer, block)
                    self.mcp_frames.called(block)

    def _continue_response(self, blocks: Blocks) -> None:
        """Tools start while the reply streams, but a request has the whole reply first."""
        behind = self.tree.here.behind
        if blocks:
            seq = self._add("assistant", blocks, staged=bool(behind))
            if behind:
                keep = self.writer.view().length - len(behind)
                self.writer.change(Draft(ContextRewritten(keep, (seq, *behind), "order")))

    def _prepare_request(self) -> None:
        """Make the changes that the log shows only by the next call."""
        self._send_stubs()
        for blocks in self.queue.take_sent():
            self._add_runs(list(origins.split_by_origin(blocks, typed=True)))
        self._just_compacted = False

    # Prompts, results and injected text

    def _user(self, record: JsonRecord, position: TreePosition) -> None:
        blocks = blocks_of(record["message"]["content"])
        if record.get("isCompactSummary"):
            if not self._boundary and self.writer.mark:  # early versions log no boundary
                self._move(self.tree.here)
                self._boundary = Boundary(self.writer, self.tree, {})
            if not self.writer.mark and (named := _TRANSCRIPT.findall(text_of(blocks))):
                self.shared.ledger.parent = named[-1]
            summary = self._add("user", blocks, origin="summary")
            if self._boundary:
                self._boundary.summary = summary
                self._compact()
            return
        if self._boundary and record.get("rowSource") == "hook":
            self._boundary.summary = self._add("user", blocks, origin="summary")
            return
        runs = list(origins.split_by_origin(blocks, origins.is_typed(record)))
        if not runs:
            return
        origin, first = runs[0][0], blocks[0]
        if self._boundary and not record.get("isMeta"):
            self._compact()
            position = self.tree.here
        if origin == "tool":
            position = self._position_of_result(first["tool_use_id"], position)
        elif origin == "harness" and position.is_caveat:
            position = self.tree.here  # 1.0 logs one caveat, and hangs every later command off it
        self._move(position, join=origin == "tool" or bool(record.get("isMeta")))
        if origin == "harness" and not self.tree.here.has_calls:
            self.tree.here.is_caveat = first.get("text", "").startswith(CAVEATS)
        self._add_runs(runs, record)
        if origin == "person":
            self._replies.prompted = self.writer.mark

    def _position_of_result(self, call: str, parent: TreePosition) -> TreePosition:
        asked = self._tools.get(call)
        return self.tree.here if asked and asked[1] is self.tree.here else parent

    def _add_runs(
        self, runs: list[tuple[Origin, Blocks]], record: JsonRecord | None = None
    ) -> None:
        for origin, blocks in runs:
            if origin == "tool":
                self._result(blocks[0], record or {})
            elif origin == "harness":
                pop = self.shared.subagents.notified(blocks[0].get("text", ""))
                self._add("user", blocks, record or {}, origin=origin, ref=pop)
            else:
                self._add("user", blocks, record or {})

    def _result(self, block: dict[str, Any], record: JsonRecord) -> None:
        call, content = block["tool_use_id"], block.get("content")
        tool = self._tools[call][0] if call in self._tools else None
        pop = self.shared.subagents.answered(self.writer, block, record.get("toolUseResult"))
        stub = content if isinstance(content, str) else text_of(content)
        pop = pop or self.mcp_frames.answered(call, stub)
        if not stub.startswith("<persisted-output>"):
            self._results[call] = self._add("user", [block], record, tool=tool, ref=pop)
            return
        named = _SPILL_NAME.search(stub, 0, 5000)
        spill = self.shared.spills.get(named[1]) if named else None
        output = self.shared.files.output(spill) if spill else None
        whole = block if output is None else {**block, "content": output}
        seq = self._results[call] = self._add("user", [whole], tool=tool, ref=pop)
        self.requests.blocks[seq] = [block]
        shown = parse_blocks("user", [block])
        self.writer.change(draft_truncation(seq, shown, spilled=True, whole=output is not None))

    def _attachment(self, record: JsonRecord, position: TreePosition) -> bool:
        runs = origins.parse_attachment(record)
        if not runs:
            return runs is not None
        self._move(position, join=True)
        kind = record["attachment"]["type"]
        if kind == "queued_command":
            self._add_runs(runs, record["attachment"])
            self.requests.queued.update(self._new_seqs)
            return True
        role = "system" if record.get("renderedRole") == "system" else "user"
        restored = kind in origins.RESTORING and (self._just_compacted or self._boundary)
        for origin, blocks in runs:
            self._add(role, blocks, origin=origin, kind="restored" if restored else "reminder")
        return True

    # Reductions

    def _system(self, record: JsonRecord, position: TreePosition) -> bool:
        kind = record.get("subtype")
        if kind == "compact_boundary":
            if self._boundary:
                self._compact()
            self._move(self.tree.locate(record.get("logicalParentUuid") or ""))
            self.tree.positions[record["uuid"]] = self.tree.here
            self.shared.side_calls.write_due(self.writer.frame, self.tree.positions)
            self._boundary = Boundary(self.writer, self.tree, record)
        elif kind == "microcompact_boundary":
            self._move(position, join=True)
            self._microcompact(record["microcompactMetadata"])
        elif kind == "local_command":
            self._move(position)
            self._add("user", blocks_of(record["content"]), record, origin="harness")
        else:
            return kind in _NOTICES and "snipMetadata" not in record
        return True

    def _retract(self, uuids: list[str]) -> None:
        """Take out a refused or unreadable reply, which Claude Code asks for again."""
        if gone := {seq for uuid in uuids for seq in self.tree.get_seqs(uuid)}:
            old = [entry.seq for entry in self.writer.view().entries()]
            if rewrite := draft_rewrite(old, [seq for seq in old if seq not in gone], "retracted"):
                self.tree.here.mark = self.writer.change(rewrite)
                self.tree.here.behind = [seq for seq in self.tree.here.behind if seq not in gone]

    def _send_stubs(self) -> None:
        """Results that together pass a message's budget are logged whole, but sent as stubs."""
        for call in [call for call in self._replacements if call in self._results]:
            seq, stub = self.requests.get_current(self._results[call]), self._replacements.pop(call)
            blocks = self.requests.blocks[seq] = [self.requests.blocks[seq][0] | {"content": stub}]
            self.writer.change(draft_truncation(seq, parse_blocks("user", blocks), spilled=True))

    def _compact(self) -> None:
        assert self._boundary is not None
        self._boundary.write()
        self._boundary, self._just_compacted = None, True

    def _microcompact(self, facts: dict[str, Any]) -> None:
        targets = [
            self._results[c] for c in facts.get("compactedToolIds", ()) if c in self._results
        ]
        for uuid in facts.get("clearedAttachmentUUIDs", ()):
            targets += self.tree.seqs_of.get(uuid, ())
        if targets:
            trigger = "manual" if facts.get("trigger") == "manual" else "auto"
            self.writer.change(draft_mask(dict.fromkeys(targets, CLEARED), trigger=trigger))
