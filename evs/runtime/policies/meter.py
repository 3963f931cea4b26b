"""Sizes in the provider's tokens: the recorded estimate or a tokenizer, corrected by usage."""

from collections.abc import Callable, Sequence
from itertools import islice
from math import ceil

from evs.eventstore.bodies import Epoch
from evs.eventstore.records import Record, tools_text
from evs.eventstore.tokens import estimate_tokens
from evs.projections.calibration import Calibration
from evs.projections.history import History
from evs.projections.state import Call, Frame, epoch_tokens
from evs.projections.view import Entry, View

Tokenizer = Callable[[str], int]
Counts = dict[tuple[int, int], int]
"""What a tokenizer counted, by the `seq` of a text and of the event that changed it."""

_RECENT_CALLS = 8
_COUNTS_MAX = 50_000


class Meter:
    def __init__(
        self,
        history: History,
        frame: Frame,
        tokenizer: Tokenizer | None = None,
        counts: Counts | None = None,
    ) -> None:
        self._history, self._tokenizer = history, tokenizer
        self._counts = {} if counts is None else counts
        self.scale, self.overhead = 1.0, 0
        """A request is `scale` times its count, plus `overhead`."""
        if call := _find_last_measured(history, frame):
            self._learn(call)

    def text(self, text: str) -> int:
        return ceil(self.scale * (self._tokenizer or estimate_tokens)(text))

    def sizes(self, entries: Sequence[Entry]) -> list[int]:
        return [ceil(self.scale * count) for count in self._count(entries)]

    def view(self, view: View) -> int:
        counted = sum(self._count(view.entries())) if self._tokenizer else view.tokens
        return ceil(self.scale * counted)

    def opening(self, epoch: Record | None) -> int:
        """The system text, the tool definitions, and what the provider adds."""
        return ceil(self.scale * self._count_epoch(epoch)) + self.overhead

    def epoch(self, epoch: Epoch | None) -> int:
        """`opening`, for an epoch that is not written yet."""
        return ceil(self.scale * (self._count_opening(epoch) if epoch else 0)) + self.overhead

    def _learn(self, call: Call) -> None:
        counted = call.estimated_tokens
        if self._tokenizer:
            counted = sum(self._count(call.view.entries())) + self._count_epoch(call.epoch)
        fit = Calibration.fit_request(call.prompt_tokens, counted)
        self.scale, self.overhead = fit.scale, fit.overhead

    def _count(self, entries: Sequence[Entry]) -> list[int]:
        if self._tokenizer is None:
            return [entry.tokens for entry in entries]
        counts = self._counts
        if len(counts) > _COUNTS_MAX:
            counts.clear()
        keys = [(e.seq, e.changed_by.seq if e.changed_by else 0) for e in entries]
        new = {key: entry for key, entry in zip(keys, entries, strict=True) if key not in counts}
        messages = self._history.messages(list(new.values()))
        for (key, entry), message in zip(new.items(), messages, strict=True):
            beside_text = max(0, entry.tokens - estimate_tokens(message.text))  # overhead, pictures
            counts[key] = self._tokenizer(message.text) + beside_text
        return [counts[key] for key in keys]

    def _count_epoch(self, epoch: Record | None) -> int:
        if self._tokenizer is None or epoch is None:
            return epoch_tokens(epoch)
        if (epoch.seq, 0) not in self._counts:
            self._counts[epoch.seq, 0] = self._count_opening(self._history.body(epoch, Epoch))
        return self._counts[epoch.seq, 0]

    def _count_opening(self, epoch: Epoch) -> int:
        return sum(
            map(self._tokenizer or estimate_tokens, (*epoch.system, tools_text(epoch.tools)))
        )


def _find_last_measured(history: History, frame: Frame) -> Call | None:
    """The thread's latest call of which both the whole request and its true size are known."""
    recent = islice(reversed(history.state.turns.get(frame.thread, [])), _RECENT_CALLS)
    return next((call for call in recent if call.event.exact and call.reported_tokens), None)
