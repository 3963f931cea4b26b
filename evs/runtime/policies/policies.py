"""The policies of a session, and the few points at which the session consults them."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from evs.errors import BadPolicy, EvsError, FrameClosed
from evs.eventstore.log import now
from evs.eventstore.records import Draft
from evs.eventstore.tokens import estimate_tokens
from evs.projections.context import load_items
from evs.projections.history import History
from evs.runtime.policies.compaction.engine import MANUAL, Compaction, CompactionReport
from evs.runtime.policies.compaction.plan import Compact, CompactionPlan, Window, plan_compaction
from evs.runtime.policies.compaction.rolling import RollingSummary
from evs.runtime.policies.compaction.state import SummaryState, build_summary_state, own_entries
from evs.runtime.policies.compaction.summary import render_plain_summary
from evs.runtime.policies.conversation import Conversation, Render, Summariser
from evs.runtime.policies.deadline import Deadline
from evs.runtime.policies.hooks import Hook, run_hooks
from evs.runtime.policies.mask import Mask
from evs.runtime.policies.meter import Counts, Meter, Tokenizer
from evs.runtime.policies.situation import UNLIMITED, Budget, Situation, ViewPrefix, check_range
from evs.runtime.policies.summarise import Summary, ask_for_summary
from evs.runtime.policies.truncate import Truncate
from evs.runtime.system.sources import Source
from evs.runtime.system.updates import read_sources, sync_drafts
from evs.runtime.writer import Batch, Writer

logger = logging.getLogger("evs")

DEFAULT_LAYERS = (Truncate(), Mask(), Compact())
_POP_SUMMARY_TOKENS = 600
_UNASKED_ROOM_MIN_TOKENS = 16_000


class Layer(Protocol):
    """A policy that needs no model: it looks at a context and returns events."""

    def decide(self, situation: Situation) -> Sequence[Draft]: ...


@dataclass
class _SessionCache:
    """What is worth keeping about one open session. Losing it changes no decision."""

    counts: Counts = field(default_factory=dict)
    fronts: dict[str, ViewPrefix] = field(default_factory=dict)
    threads: list[threading.Thread] = field(default_factory=list)
    rolling: set[str] = field(default_factory=set)
    """The frames whose rolling summary is being written."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Policies:
    """How a session keeps within its budget. One object can serve any number of sessions."""

    budget: int | None = None
    """For requests that name none."""
    layers: Sequence[Layer | Compact | Window] = DEFAULT_LAYERS
    """Run in order before each request. The default ones run only if there is a budget."""
    summariser: Summariser | None = None
    summary_timeout_s: float = 120.0
    rolling: RollingSummary | None = None
    pre_compaction: Sequence[Hook] = ()
    post_turn: Sequence[Hook] = ()
    hook_timeout_s: float = 30.0
    sources: Sequence[Source[Any]] = ()
    tokenizer: Tokenizer | None = None
    clock: Callable[[], int] = now
    """Microseconds since 1970. Only the length of an idle gap depends on it."""
    _memories: WeakKeyDictionary[Writer, _SessionCache] = field(
        default_factory=WeakKeyDictionary, init=False, repr=False
    )

    def __post_init__(self) -> None:
        check_range(self, 0.001, 86_400, "summary_timeout_s", "hook_timeout_s")
        if self.budget is not None:
            check_range(self, 1, UNLIMITED, "budget")
        for layer in self.layers:
            decides = hasattr(layer, "decide") and not isinstance(layer, type)
            if not decides and not isinstance(layer, Compact | Window):
                raise BadPolicy(f"{layer!r} is no layer. Use one such as Truncate() or Mask().")
        functions = (self.summariser, self.tokenizer, *self.pre_compaction, *self.post_turn)
        for function in functions:
            if function is not None and not callable(function):
                raise BadPolicy(f"{function!r} cannot be called. Give a function in its place.")
        keys = [source.key for source in self.sources]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise BadPolicy(f"Two system sources are named {twice}. Give each a key of its own.")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policies":
        """The policies that a TOML file describes."""
        from evs.runtime.policies.config import load

        return load(path, cls)

    def before_request(
        self,
        writer: Writer,
        frame: str,
        *,
        budget: int | None = None,
        reserve_tokens: int = 0,
        render: Render | None = None,
    ) -> None:
        """Bring the system context up to date, and the context within the budget."""
        if self.sources:
            readings = read_sources(self.sources)
            writer.write(partial(self._sync, frame, readings))
        budget = self.budget if budget is None else budget
        if budget is None and self.layers is DEFAULT_LAYERS:
            return
        limit = Budget(UNLIMITED if budget is None else budget, reserve_tokens)
        look = partial(self._look, self._memory(writer), frame, limit)
        with writer.reading() as history:
            situation = look(history)
        for layer in self.layers:
            if isinstance(layer, Compact | Window):
                if not situation.above(layer.at) or (situation.fits and situation.is_cramped):
                    continue
                trigger = "window" if isinstance(layer, Window) else "budget"
                self._compaction(writer, frame, layer, trigger, look, render).run()
            elif not _apply(writer, layer, situation, look):
                continue
            with writer.reading() as history:
                situation = look(history)
        if not situation.fits:
            advice = "Raise the budget, or end the layers with Compact or Window."
            raise situation.too_small(situation.conversation_tokens, advice)

    def after_response(self, writer: Writer, frame: str, *, render: Render | None = None) -> None:
        """Start the post-turn hooks and the rolling summary, and return at once."""
        if not self.post_turn and not self.rolling:
            return
        memory = self._memory(writer)
        with writer.reading() as history:
            conversation = self._converse(writer, frame, render, history.state.head)
            jobs = [self._run_post_turn] if self.post_turn else []
            idle = frame not in memory.rolling
            if self.rolling and idle and self.rolling.is_due(history.frame(frame)):
                memory.rolling.add(frame)
                jobs.append(self._roll)
            memory.threads = [thread for thread in memory.threads if thread.is_alive()]
            for job in jobs:
                arguments = (job, writer, conversation)
                memory.threads.append(
                    threading.Thread(target=_log_errors, args=arguments, daemon=True)
                )
                memory.threads[-1].start()

    def wait(self, writer: Writer) -> None:
        """Let the background work end. None of it outlasts its own timeout."""
        deadline = Deadline(max(self.summary_timeout_s, self.hook_timeout_s) + 1)
        for thread in list(self._memory(writer).threads):
            thread.join(deadline.left_s)

    def summarise_frame(
        self, writer: Writer, frame: str, *, render: Render | None = None
    ) -> Summary:
        """A summary of the frame's own work, for a pop that brings none."""
        with writer.reading() as history:
            popped, state = history.frame(frame), history.state
            own = own_entries(state, popped, state.head)
            ledger = build_summary_state(history, own)
            worked = any(
                e.added.origin in ("model", "summary") and e.added.kind != "outline" for e in own
            )
            items = load_items(history, own) if self.summariser and worked else []
            subject = f"the work in the frame {history.goal(popped).title!r} alone"
            conversation = self._converse(writer, frame, render, state.head)
        summary = Summary()
        if items:
            summary = ask_for_summary(conversation, items, _POP_SUMMARY_TOKENS // 2, (), subject)
        if summary.text:
            ledger = SummaryState(rules=ledger.rules, account=summary.text)
        text = render_plain_summary(ledger, _POP_SUMMARY_TOKENS, estimate_tokens)
        text = text or "\n".join(ledger.calls) or "Nothing was done in this frame."
        # A pop has no field for a fallback, so the name carries the reason.
        name = summary.summariser + (f" ({summary.fallback})" if summary.fallback else "")
        return replace(summary, text=text, summariser=name)

    def compact(
        self,
        writer: Writer,
        frame: str,
        *,
        budget: int | None = None,
        instructions: str = "",
        render: Render | None = None,
    ) -> CompactionReport | None:
        """Compact now, whatever the pressure. None if that would not make the context smaller."""
        memory = self._memory(writer)
        with writer.reading() as history:
            if history.frame(frame).status != "active":
                raise FrameClosed(f"Frame {frame} is not active, so it cannot be compacted.")
            policy, limit = self._on_demand(history, frame, budget, memory)
        look = partial(self._look, memory, frame, limit)
        compaction = self._compaction(writer, frame, policy, MANUAL, look, render)
        return replace(compaction, instructions=instructions).run()

    def plan(self, history: History, frame: str, *, budget: int | None = None) -> CompactionPlan:
        """What `compact` would do. It writes nothing, and calls no hook and no model."""
        memory = _SessionCache()
        policy, limit = self._on_demand(history, frame, budget, memory)
        return plan_compaction(self._look(memory, frame, limit, history), policy)

    def _on_demand(
        self, history: History, frame: str, budget: int | None, memory: _SessionCache
    ) -> tuple[Compact, Budget]:
        policy = next((layer for layer in self.layers if isinstance(layer, Compact)), Compact())
        if (budget := self.budget if budget is None else budget) is not None:
            return policy, Budget(budget)
        seen = self._look(memory, frame, Budget(), history)
        talk = seen.conversation_tokens
        keep = min(policy.keep_tokens, int(policy.keep_share * talk))
        tokens = seen.tokens - talk + max(talk, _UNASKED_ROOM_MIN_TOKENS)
        return replace(policy, keep_tokens=keep), Budget(tokens)

    def _look(
        self, memory: _SessionCache, frame: str, budget: Budget, history: History
    ) -> Situation:
        found = history.frame(frame)
        meter = Meter(history, found, self.tokenizer, memory.counts)
        front = memory.fronts[frame] = memory.fronts.get(frame, ViewPrefix()).of(found.view)
        return Situation(history, found, meter, budget, self.clock(), front)

    def _sync(self, frame: str, readings: dict[str, Any], batch: Batch) -> None:
        batch.extend(sync_drafts(batch.history, batch.history.frame(frame), self.sources, readings))

    def _compaction(
        self,
        writer: Writer,
        frame: str,
        policy: Compact | Window,
        trigger: str,
        look: Callable[[History], Situation],
        render: Render | None,
    ) -> Compaction:
        def hooks(conversation: Conversation) -> list[Draft]:
            stage = self.pre_compaction
            return run_hooks(stage, "pre_compaction", conversation, self.hook_timeout_s)

        converse = partial(self._converse, writer, frame, render)
        return Compaction(writer, policy, trigger, look, converse, hooks)

    def _converse(
        self, writer: Writer, frame: str, render: Render | None, seq: int
    ) -> Conversation:
        return Conversation(writer, frame, seq, render, self.summariser, self.summary_timeout_s)

    def _run_post_turn(self, writer: Writer, conversation: Conversation) -> None:
        ran = run_hooks(self.post_turn, "post_turn", conversation, self.hook_timeout_s)
        if told := [d for d in ran if getattr(d.body, "error", "") or getattr(d.body, "state", "")]:
            writer.append(told)

    def _roll(self, writer: Writer, conversation: Conversation) -> None:
        assert self.rolling is not None
        try:
            self.rolling.update(writer, conversation)
        finally:
            self._memory(writer).rolling.discard(conversation.frame)

    def _memory(self, writer: Writer) -> _SessionCache:
        return self._memories.get(writer) or self._memories.setdefault(writer, _SessionCache())


def _apply(
    writer: Writer, layer: Layer, situation: Situation, look: Callable[[History], Situation]
) -> bool:
    """Write what the layer decides. Most of the time that is nothing, which needs no lock."""
    with writer.reading():
        drafts = layer.decide(situation)

    def decide(batch: Batch) -> None:
        unchanged = situation.frame.view is situation.view
        batch.extend(drafts if unchanged else layer.decide(look(batch.history)))

    return bool(drafts and writer.write(decide))


def _log_errors(
    job: Callable[[Writer, Conversation], None], writer: Writer, conversation: Conversation
) -> None:
    try:
        job(writer, conversation)
    except EvsError as error:  # such as a store that was closed meanwhile
        logger.warning("Work after a turn was not recorded: %s", error)
