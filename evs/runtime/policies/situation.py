"""What a policy looks at: one frame's context against a budget, sized in the provider's tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, islice, takewhile
from math import ceil
from typing import Any

from evs.errors import BadPolicy, BudgetTooSmall
from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.events import MessageAdded, ModelCalled
from evs.eventstore.records import Record, tools_text
from evs.eventstore.tokens import estimate_tokens
from evs.projections.calibration import DAMPING_TOKENS, Calibration
from evs.projections.history import History
from evs.projections.sent import PROVIDER_TRIGGER
from evs.projections.state import Call, Frame, epoch_tokens
from evs.projections.view import EMPTY, Entry, View
from evs.providers.server_state import list_labels, runs_server_tool

UNLIMITED = 1 << 50
ROOM_MIN_TOKENS = 400
"""With less room than this, no summary is worth writing."""
FRAMEWORK = "framework"
"""In a call's rendering: a framework wrote the body, from what evs gave it."""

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
        if call := find_last_measured(history, frame):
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


def find_last_measured(history: History, frame: Frame) -> Call | None:
    """Return the thread's latest call of which both the request and its true size are known."""
    for call in islice(reversed(history.state.turns.get(frame.thread, [])), _RECENT_CALLS):
        known = call.reported_tokens and (call.event.exact or _is_frameworks(history, call))
        if known and not (_sums_passes(history, call) or _is_compacted_within(history, call)):
            return call
    return None


def _is_frameworks(history: History, call: Call) -> bool:
    return call.event.saw is not None and FRAMEWORK in history.body(call.record, CallInfo).rendering


def _is_compacted_within(history: History, call: Call) -> bool:
    """Whether the provider compacted during a call, whose reported prompt is then the summary."""
    later = takewhile(lambda r: r.record.seq > call.record.seq, reversed(history.state.reductions))
    return any(r.trigger == PROVIDER_TRIGGER and r.record.time == call.record.time for r in later)


def _sums_passes(history: History, call: Call) -> bool:
    """Whether a large reported prompt is due to the provider's own tools, not to the request."""
    if call.prompt_tokens <= call.estimated_tokens + DAMPING_TOKENS:
        return False
    state, reply = history.state, []
    for seq in range(call.record.seq + 1, state.head + 1):
        event = state.record(seq).event
        if type(event) is MessageAdded and event.role == "assistant":
            reply.append(seq)
        elif reply or (type(event) is ModelCalled and event.purpose == "turn"):
            break
    return runs_server_tool(list_labels(history.originals(reply)))


def check_range(policy: Any, low: float, high: float, *names: str) -> None:
    for name in names:
        value = getattr(policy, name)
        if not isinstance(value, int | float) or not low <= value <= high:
            wanted = f"at least {low:g}" if high == UNLIMITED else f"from {low:g} to {high:g}"
            raise BadPolicy(f"{type(policy).__name__}: {name} must be {wanted}, not {value!r}.")


@dataclass(frozen=True)
class Budget:
    tokens: int = UNLIMITED
    reserve_tokens: int = 0
    """The part that is kept free for the model's answer."""

    def __post_init__(self) -> None:
        check_range(self, 1, UNLIMITED, "tokens")
        check_range(self, 0, UNLIMITED, "reserve_tokens")

    @property
    def prompt_tokens(self) -> int:
        return self.tokens - self.reserve_tokens


@dataclass(frozen=True)
class ViewPrefix:
    """The system messages and the pins that a view opens with."""

    view: View = EMPTY
    entries: tuple[Entry, ...] = ()

    def of(self, view: View) -> "ViewPrefix":
        """The same for a later view. Only one that differs near its beginning is read again."""
        if view.shared_with(self.view).length > len(self.entries):
            return ViewPrefix(view, self.entries)
        return ViewPrefix(view, tuple(takewhile(_opens, view.entries())))


def _opens(entry: Entry) -> bool:
    added = entry.added
    standing = added.kind == "system_update" and not added.ref
    return standing or added.role == "system" or added.kind == "pin"


class Situation:
    """A frame's context as envelopes. It is valid only while the history stands still.

    Most requests need no more than its size, so the entries are listed only when asked for.
    """

    def __init__(
        self,
        history: History,
        frame: Frame,
        meter: Meter,
        budget: Budget,
        now: int,
        front: ViewPrefix,
    ) -> None:
        self.history, self.frame, self.meter, self.budget = history, frame, meter, budget
        self.now = now
        """Microseconds since 1970."""
        self.view = frame.view
        self.tokens = meter.opening(frame.epoch) + meter.view(self.view)
        self.system = [e for e in front.entries if e.added.kind != "pin" and not e.added.ref]
        """System text that came as the first messages. It is never cut."""
        self.opening_tokens = meter.opening(frame.epoch) + sum(meter.sizes(self.system))
        in_force = history.state.pins
        pins = {
            entry.added.ref: entry
            for entry in (self.entries if in_force else ())
            if entry.added.kind == "pin" and entry.added.ref in in_force
        }
        self.pins = list(pins.values())
        self.pin_tokens = sum(meter.sizes(self.pins))

    @cached_property
    def entries(self) -> list[Entry]:
        return self.view.entries()

    @cached_property
    def sizes(self) -> list[int]:
        return self.meter.sizes(self.entries)

    def backwards(self) -> Iterator[Entry]:
        view = self.view
        while view.length:
            yield view.last
            view = view.earlier

    @property
    def room(self) -> int:
        """What the budget leaves for the conversation."""
        return self.budget.prompt_tokens - self.opening_tokens - self.pin_tokens

    @property
    def conversation_tokens(self) -> int:
        return self.tokens - self.opening_tokens - self.pin_tokens

    @property
    def fits(self) -> bool:
        return self.tokens <= self.budget.prompt_tokens

    @property
    def is_cramped(self) -> bool:
        return self.room < ROOM_MIN_TOKENS

    def above(self, share: float) -> bool:
        """Whether the conversation takes more than this share of its room."""
        return self.conversation_tokens > share * self.room

    def tool_of(self, entry: Entry) -> str:
        """The name of the tool that gave this result, or "" if its call is gone."""
        result = entry.added
        if result.tool:
            return result.tool
        earlier = dropwhile(lambda other: other.seq != entry.seq, self.backwards())
        reply = next((other for other in earlier if result.answers in other.added.calls), None)
        if reply is None or reply.added.calls[0] == result.answers:
            return (reply and reply.added.tool) or ""
        calls = self.history.originals([reply.seq])[0].tool_calls
        return next((call.name for call in calls if call.id == result.answers), "")

    def too_small(self, conversation_tokens: int, advice: str) -> BudgetTooSmall:
        parts = {
            "the system text and tools": self.opening_tokens,
            "pins": self.pin_tokens,
            "the answer": self.budget.reserve_tokens,
            "the conversation": conversation_tokens,
        }
        needs = ", ".join(f"{tokens:,} for {name}" for name, tokens in parts.items() if tokens)
        return BudgetTooSmall(
            f"A budget of {self.budget.tokens:,} tokens is too small. "
            f"The request needs {sum(parts.values()):,}: {needs}. {advice}"
        )
