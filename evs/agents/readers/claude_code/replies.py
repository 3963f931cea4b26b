"""A thread's calls, from the lines of its replies: which lines are one call, and which a copy."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from evs.agents.readers.claude_code.calls import (
    BlockTally,
    UsageTally,
    key_by_line,
    key_of,
    parse_counts,
)
from evs.agents.readers.claude_code.request_records import RequestRecords
from evs.agents.readers.claude_code.tree import TreePosition
from evs.agents.readers.fields import call_key, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.bodies import CallInfo
from evs.eventstore.events import ROOT, ModelCalled
from evs.providers.parser import is_unique_response
from evs.providers.server_state import split_usage


@dataclass(slots=True)
class CallLedger:
    """The calls of all the threads of a session."""

    calls: list[tuple[int, object]] = field(default_factory=list)
    """Each call, and the session that its record names."""
    callers: dict[tuple[str, str], str] = field(default_factory=dict)
    """The frame that first logged each reply, by the ids of the response and of its line."""
    parent: str | None = None
    """The session that this one was forked from, if a record gives that away."""


@dataclass(slots=True)
class Reply:
    """One response, whose lines are being read."""

    first: JsonRecord
    id: str
    passes: list[UsageTally]
    """The turn's own usage, then that of each call made inside it. Empty for a copy."""
    blocks: BlockTally = field(default_factory=BlockTally)

    def has_prompt_of(self, message: dict[str, Any]) -> bool:
        """Whether a line with this response's id may have its prompt's size too."""
        if not self.passes or not message.get("usage"):
            return True
        tally, (_, _, usage) = self.passes[0], next(split_usage(message))
        is_unknown = not any(tally.figures[:3]) and not tally.finished
        return is_unknown or parse_counts(usage)[:3] == tally.figures[:3]

    def is_continued_by(self, record: JsonRecord, here: TreePosition) -> bool:
        """Whether a line with this id is of this response. A gateway may give all the same id."""
        requests = self.first.get("requestId"), record.get("requestId")
        if all(requests) and requests[0] != requests[1]:
            return False
        adjoins = here.response == self.id
        if not is_unique_response(self.id):
            return adjoins and self.has_prompt_of(record["message"])
        # A server's tools make the prompt grow between the lines of one response.
        return (adjoins and not here.behind) or self.has_prompt_of(record["message"])


def is_zeroed(message: dict[str, Any]) -> bool:
    return bool(message.get("usage")) and not any(parse_counts(message["usage"]))


def _is_inherited(record: JsonRecord) -> bool:
    """Whether a reply says that an earlier session asked for it."""
    asker = record.get("requestSessionId")
    return "forkedFrom" in record or asker not in (None, record.get("sessionId"))


class Replies:
    def __init__(self, ledger: CallLedger, writer: FrameWriter, requests: RequestRecords) -> None:
        self._ledger, self._writer, self._requests = ledger, writer, requests
        self.by_id: dict[str, Reply] = {}
        self.prompted = 0
        """The `seq` of the latest prompt. No response goes on across one."""

    def find_continued(self, record: JsonRecord, response: str, here: TreePosition) -> Reply | None:
        """Return the earlier reply that this is another line of, if there is one."""
        if (reply := self.by_id.get(response)) is None:
            return None
        if not reply.passes:
            return reply if self.is_copy(record, response) else None
        goes_on = reply.passes[0].call > self.prompted and reply.is_continued_by(record, here)
        return reply if goes_on else None

    def is_copy(self, record: JsonRecord, response: str) -> bool:
        """Side questions and forked or resumed subagents log another thread's replies again."""
        frame = self._writer.frame
        return self._ledger.callers.setdefault((response, record["uuid"]), frame) != frame

    def start(self, record: JsonRecord, response: str) -> Reply:
        """Begin a reply, and write its call unless it is a copy."""
        namesake = self.by_id.get(response)
        if self.is_copy(record, response):
            calls = []
        elif namesake and namesake.passes and is_unique_response(response):
            # The id only looked unique, so other sessions' calls have it too.
            draft = self._writer.transcript.drafts[namesake.passes[0].call - 1]
            key = key_by_line(namesake.first, response)
            draft.event = structs.replace(draft.event, key=key, response=None)
            calls = [self._write_call(record, None, key_by_line(record, response))]
        else:
            calls = [self._write_call(record, response, key_of(record, response))]
        reply = self.by_id[response] = Reply(record, response, list(map(UsageTally, calls)))
        return reply

    def count(self, reply: Reply, message: dict[str, Any]) -> None:
        """Report what a line adds to its reply's usage."""
        if not reply.passes:
            return
        summed = reply.blocks.is_summed(message.get("usage"))
        for index, (purpose, model, usage) in enumerate(split_usage(message)):
            if index == len(reply.passes):
                key = call_key(key_by_line(reply.first, reply.id), index)
                called = ModelCalled(optional_text(model), purpose, format="anthropic", key=key)
                seq = self._writer.note(structs.replace(called, copied=_is_inherited(reply.first)))
                self._ledger.calls.append((seq, reply.first.get("sessionId")))
                reply.passes.append(UsageTally(seq))
            finished = bool(index or message.get("stop_reason"))
            if report := reply.passes[index].update(usage, finished=finished, summed=summed):
                self._writer.note(report)

    def count_again(self, message: dict[str, Any]) -> None:
        """Take the figures of a line that was written a second time."""
        reply = self.by_id.get(message.get("id", ""))
        if reply and reply.has_prompt_of(message):
            self.count(reply, message)

    def _write_call(self, record: JsonRecord, response: str | None, key: str) -> int:
        ledger, message = self._ledger, record["message"]
        if self._writer.frame == ROOT and _is_inherited(record):
            ledger.parent = optional_text(record.get("requestSessionId")) or ledger.parent
        checked = self._requests.settle(record["requestRef"]) if "requestRef" in record else None
        matched, has_system, params = checked or (False, False, {})
        # A fork copies replies without their requests, and zeroes the usage of some.
        unasked = "requestRef" in record and checked is None and self._requests.is_unused
        called = ModelCalled(
            optional_text(message.get("model")),
            format="anthropic",
            response=response,
            key=key,
            copied=unasked or is_zeroed(message) or _is_inherited(record),
            exact=matched and has_system,
            check=None if checked is None else "matched" if matched else "differed",
        )
        seq = self._writer.note(called, CallInfo(params) if params else None)
        ledger.calls.append((seq, record.get("sessionId")))
        return seq
