"""What a policy looks at: one frame's context, measured against a budget."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Any

from evs.errors import BadPolicy, BudgetTooSmall
from evs.projections.history import History
from evs.projections.state import Frame
from evs.projections.view import EMPTY, Entry, View
from evs.runtime.policies.meter import Meter

UNLIMITED = 1 << 50
ROOM_MIN_TOKENS = 400
"""With less room than this, no summary is worth writing."""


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
    return entry.added.role == "system" or entry.added.kind == "pin"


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
