"""The active context with its text: what a model saw, or would see."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.events import EpochStarted
from evs.eventstore.messages import Message, Origin, Role
from evs.eventstore.records import Record, tools_text
from evs.projections.calibration import (
    Calibration,
    count_unaccounted,
    predict_prompts,
    split_prompt,
)
from evs.projections.gaps import Gap, find_open_gaps
from evs.projections.history import History
from evs.projections.sent import HELD
from evs.projections.state import Call, Frame
from evs.projections.view import Category, Entry, View
from evs.providers.models import ModelCatalog

_ITEM_JSON = ("seq", "kind", "role", "origin", "text", "tokens", "category", "tool", "changed_by")


class ContextItem(Struct, frozen=True, gc=False):
    """One thing in a context. `tokens` is an estimate."""

    seq: int
    kind: str
    role: Role
    origin: Origin
    tokens: int
    category: Category
    message: Message | None = None
    """None for the system text and the tool definitions."""
    tool: str | None = None
    changed_by: int | None = None
    """The truncation or the mask whose text this is."""
    preamble: str = ""
    """The system text or the tool definitions, which are no message."""

    @property
    def text(self) -> str:
        """Everything readable in it."""
        return self.preamble if self.message is None else self.message.text

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ITEM_JSON}


class Context(Struct, frozen=True):
    session: str
    frame: str
    seq: int
    """The last event that it reflects."""
    items: list[ContextItem]
    epoch: Epoch | None = None
    """The system text and the tools, if the log holds them. They are also the first items."""
    epoch_seq: int = 0
    call: int | None = None
    exact: bool = False
    """The items are all that was sent."""
    check: str | None = None
    """`matched` or `differed`, where the agent logged hashes of its request."""
    note: str = ""
    model: str | None = None
    window: int | None = None
    reported_tokens: int | None = None
    """The prompt's size as the provider counted it."""
    last_unaccounted_tokens: int | None = None
    """Between calls: what the log did not account for in the frame's call before."""
    gaps: tuple[Gap, ...] = ()
    """Why the model may have seen something else. With any, it is not `exact`."""
    guessed: bool = False
    """The call's thread was inferred from its text."""
    predicted_tokens: int | None = None
    """Where nothing was reported: its size, going by the reported calls around it."""

    @property
    def tokens(self) -> int:
        """The estimated size of the items."""
        return sum(item.tokens for item in self.items)

    @property
    def unaccounted_tokens(self) -> int | None:
        """Reported tokens that the log has no text for. None if nothing was reported."""
        unaccounted = count_unaccounted(self.reported_tokens, self.tokens, self.exact)
        return self.last_unaccounted_tokens if unaccounted is None else unaccounted

    @property
    def prompt_tokens(self) -> int:
        """The best figure for its size."""
        known = self.reported_tokens or self.predicted_tokens
        return known or self.tokens + (self.unaccounted_tokens or 0)

    @property
    def sizes(self) -> dict[str, int]:
        """The prompt by category, with `unaccounted`. They add up to `prompt_tokens`."""
        return split_prompt(self.by_category(), self.prompt_tokens, self.exact)

    def by_category(self) -> Counter[Category]:
        totals: Counter[Category] = Counter()
        for item in self.items:
            totals[item.category] += item.tokens
        return totals

    def to_json(self) -> dict[str, Any]:
        return {
            "session": self.session,
            "call": self.call,
            "frame": self.frame,
            "seq": self.seq,
            "exact": self.exact,
            "check": self.check,
            "note": self.note,
            "gaps": [structs.asdict(gap) for gap in self.gaps],
            "guessed": self.guessed,
            "model": self.model,
            "window": self.window,
            "reported_tokens": self.reported_tokens,
            "estimated_tokens": self.tokens,
            "unaccounted_tokens": self.unaccounted_tokens,
            "prompt_tokens": self.prompt_tokens,
            "sizes": self.sizes,
            "categories": dict(self.by_category()),
            "items": [item.to_json() for item in self.items],
        }


def replay_context(
    history: History, models: ModelCatalog, call: Call | None, at: int | None, frame: Frame | None
) -> Context:
    """Return what went into a call, or else the context after event `at`, with its window.

    The call is numbered within `frame`. A window that the log does not state comes from `models`.
    """
    context = context_of_call(history, call) if call else context_at(history, at, frame)
    time = (call.record if call else history.record(context.seq)).time
    calls = (each for each in history.state.calls.values() if each.event.model == context.model)
    peak = max((each.reported_tokens or 0 for each in calls), default=0)
    if call:
        predicted = predict_prompts(history.turns(call.frame)).get(call.record.seq)
    else:
        anchor = find_measured_call(history, history.state.frames[context.frame], context.seq)
        predicted = Calibration.anchor(anchor).predict(context.tokens) if anchor else None
    return structs.replace(
        mark_gaps(history, context, call),
        predicted_tokens=predicted,
        call=history.turns(frame).index(call) + 1 if call else None,
        window=context.window or models.window(context.model, peak, time),
    )


def find_measured_call(history: History, frame: Frame, seq: int) -> Call | None:
    """Return a frame's last reported turn up to an event, unless the context was reduced since."""
    for call in reversed(history.state.turns.get(frame.thread, [])):
        if call.frame is frame and call.record.seq <= seq and call.reported_tokens:
            whole = frame.view_at(seq).shared_with(call.view).length == call.view.length
            return call if whole else None
    return None


def mark_gaps(history: History, context: Context, call: Call | None = None) -> Context:
    """Return a context with the reasons why it is not fully known. Give its call if it has one."""
    seq = call.record.seq if call else context.seq
    gaps = tuple(find_open_gaps(history, history.state.frames[context.frame], seq))
    return structs.replace(context, exact=False, gaps=gaps) if gaps else context


def context_at(history: History, at: int | None = None, frame: Frame | None = None) -> Context:
    """A frame's context just after event `at`. By default: the main thread's, now.

    It depends on no later event, so the history need not be folded any further.
    """
    state = history.state
    seq = state.head if at is None else history.record(at).seq
    frame = frame or state.current_at(seq)
    opening = frame.epoch_at(seq)
    epoch, items = _load_contents(history, frame.view_at(seq), opening)
    turns = state.turns.get(frame.thread, [])
    call = next((call for call in reversed(turns) if call.record.seq <= seq), None)
    last, gap = call.event if call else None, None
    if call and call.frame is frame and (usage := state.usage_at(call, seq)) and not usage.summed:
        gap = count_unaccounted(usage.prompt, call.estimated_tokens, call.event.exact)
    return Context(
        history.session,
        frame.id,
        seq,
        items,
        epoch,
        opening.seq if opening else 0,
        exact=last.exact if last else _is_built_here(history, frame.view_at(seq)),
        model=last.model if last else None,
        window=last.window if last else None,
        last_unaccounted_tokens=gap,
    )


def _is_built_here(history: History, view: View) -> bool:
    """Whether evs builds the whole request, and no client adds its system text and tools."""
    held = (entry.added.external == HELD for entry in view.entries())
    return history.stream.writer == "runtime" and not any(held)


def context_of_call(history: History, call: Call) -> Context:
    """Return what went into a call."""
    event = call.event
    epoch, items = _load_contents(history, call.view, call.epoch)
    return Context(
        history.session,
        call.frame.id,
        call.saw,
        items,
        epoch,
        call.epoch.seq if call.epoch else 0,
        call=call.number,
        exact=event.exact,
        check=event.check,
        note=history.body(call.record, CallInfo).note,
        model=event.model,
        window=event.window,
        reported_tokens=call.reported_tokens,
        guessed=event.guessed,
    )


def count_epoch(epoch: Record | None) -> dict[Category, int]:
    """Return the estimated tokens of an epoch's system text and tool definitions."""
    if epoch is None or not isinstance(sizes := epoch.event, EpochStarted):
        return {}
    return {"system": sizes.system_tokens, "tools": sizes.tool_tokens}


def count_categories(frame: Frame) -> Counter[Category]:
    """Return the estimated tokens of a frame's context by category, without loading its text."""
    totals = Counter(count_epoch(frame.epoch))
    for entry in frame.view.entries():
        totals[entry.category] += entry.tokens
    return totals


def load_items(history: History, entries: Sequence[Entry]) -> list[ContextItem]:
    """Return entries with their text."""
    return [
        ContextItem(
            entry.seq,
            (added := entry.added).kind,
            added.role,
            added.origin,
            entry.tokens,
            entry.category,
            message,
            added.tool,
            entry.changed_by.seq if entry.changed_by else None,
        )
        for entry, message in zip(entries, history.messages(entries), strict=True)
    ]


def _load_contents(
    history: History, view: View, opening: Record | None
) -> tuple[Epoch | None, list[ContextItem]]:
    items = load_items(history, view.entries())
    if opening is None:
        return None, items
    epoch = history.body(opening, Epoch)
    texts = {"system": "\n\n".join(epoch.system), "tools": tools_text(epoch.tools)}
    return epoch, [
        ContextItem(opening.seq, kind, "system", "harness", tokens, kind, preamble=texts[kind])
        for kind, tokens in count_epoch(opening).items()
        if texts[kind]
    ] + items
