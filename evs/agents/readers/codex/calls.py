"""The model calls of a rollout, which does not mark where they begin.

A call is a run of items that the model made. Its usage is the usage record that follows, or in
versions without those, the next token count that moves the running total. Early versions log that
count before the items.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import structs

from evs.agents.readers.fields import call_key, count, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.events import ModelCalled, Purpose, UsageReported
from evs.providers.parser import is_billed_search


class CallTracker:
    def __init__(self, writer: FrameWriter) -> None:
        self.writer = writer
        self.model: str | None = None
        self.provider: str | None = None
        self.tier: str | None = None
        self.window: int | None = None
        self.turn = ""
        """The turn's id, or failing that the thread's. A fork's copy of a call has the same."""
        self.copying = False
        self.inheriting = False
        """The records are another thread's, so they give context and no calls."""
        self._last = self._searches = 0
        self._replying = self._awaits_usage = self._cut_off = False
        self._total: dict[str, Any] = {}
        self._recorded: UsageReported | None = None
        self._responses: dict[str, int] = {}

    def replied(
        self, item: JsonRecord, identity: object, purpose: Purpose, upcoming: Iterable[JsonRecord]
    ) -> None:
        """An item that the model made comes next."""
        if not (self._replying or self._cut_off):
            if self.copying and not self._awaits_usage and self._is_half_copied(upcoming):
                self._cut_off = True
            else:
                self._begin(identity, purpose)
                self._replying = self._awaits_usage = True
        self._searches += is_billed_search(item)

    def _is_half_copied(self, upcoming: Iterable[JsonRecord]) -> bool:
        """Whether the copy ends before this reply's count, which only the original then has."""
        for event in upcoming:
            info = event.get("info")
            if isinstance(info, dict) and info.get("total_token_usage") != self._total:
                return False
            if event.get("type") in ("task_started", "turn_aborted"):
                return True
        return False

    def interrupt(self) -> None:
        """Something entered the context, so the model's next item is of another call."""
        self._replying = False

    def end_turn(self) -> None:
        self._replying = self._awaits_usage = self._cut_off = False

    def recorded(self, record: JsonRecord) -> None:
        """Take a `token_usage_record`, of which there is one for each response."""
        response, usage = optional_text(record.get("response_id")), _parse_usage(record["usage"])
        if self._cut_off or (response in self._responses and usage == self._recorded):
            return
        if not self._awaits_usage:
            self._begin(record["usage"], "turn")
        # The call does not get this id: it may be stored already, while the log grows.
        if response:
            self._responses[response] = self._last
        self._report(usage)
        self._recorded, self._replying = usage, False

    def counted(self, info: dict[str, Any]) -> None:
        """Take a `token_count` event, which may repeat the count or the usage record before it."""
        self.window = count(info.get("model_context_window")) or self.window
        total, usage = info["total_token_usage"], _parse_usage(info["last_token_usage"])
        if total != self._total and (usage.prompt or usage.output) and usage != self._recorded:
            self._replying = not self._awaits_usage
            if self._replying:
                self._begin(info["last_token_usage"], "turn")
            self._report(usage)
        self._total = total

    def compacted(self, response: str | None, *, by_last_reply: bool) -> None:
        """Mark the summariser's call, which only the compaction after it gives away."""
        if call := self._responses.get(response or "", self._last if by_last_reply else 0):
            draft = self.writer.transcript.drafts[call - 1]
            draft.event = structs.replace(draft.event, purpose="summary")
        self.end_turn()

    def _begin(self, identity: object, purpose: Purpose) -> None:
        self._searches = 0
        key = call_key(self.turn, self._total.get("total_tokens"), identity)
        called = ModelCalled(
            self.model,
            purpose,
            window=self.window,
            format="responses",
            key=key,
            copied=self.copying,
            provider=self.provider,
        )
        self._last = 0 if self.inheriting else self.writer.note(called)

    def _report(self, usage: UsageReported) -> None:
        self._awaits_usage = False
        if self._last:
            more = {"call": self._last, "tier": self.tier, "searches": self._searches}
            self.writer.note(structs.replace(usage, **more))


def _parse_usage(usage: JsonRecord) -> UsageReported:
    prompt, output = count(usage["input_tokens"]), count(usage["output_tokens"])
    read = count(usage.get("cached_input_tokens"))
    written = count(usage.get("cache_write_input_tokens"))
    reasoning = count(usage.get("reasoning_output_tokens"))
    return UsageReported(0, max(0, prompt - read - written), read, written, output, reasoning)
