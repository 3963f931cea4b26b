"""Run a session's policies: before a request, after a response, at a pop, and on demand."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from evs.errors import BudgetTooSmall, EvsError, FrameClosed
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.context import load_items
from evs.projections.history import History
from evs.runtime.note import list_frame_messages
from evs.runtime.policies.compaction.engine import MANUAL, Compaction, CompactionReport
from evs.runtime.policies.compaction.plan import (
    Collapse,
    Compact,
    PlanPreview,
    Window,
    plan_compaction,
    preview_plan,
)
from evs.runtime.policies.compaction.state import (
    SummaryState,
    build_summary_state,
    list_own_entries,
)
from evs.runtime.policies.compaction.summary import (
    Summary,
    ask_for_summary,
    is_summary_due,
    render_plain_summary,
    update_summary,
)
from evs.runtime.policies.compaction.timing import find_trigger, will_collapse
from evs.runtime.policies.conversation import Conversation, Render, run_hooks
from evs.runtime.policies.layers import Mask
from evs.runtime.policies.policies import DEFAULT_LAYERS, Layer, Policies
from evs.runtime.policies.situation import UNLIMITED, Budget, Counts, Meter, Situation, ViewPrefix
from evs.runtime.system.updates import draft_updates, read_sources
from evs.runtime.waiting import Deadline, start_thread, this_thread, wait_for
from evs.runtime.writer import Batch, Writer

logger = logging.getLogger("evs")

T = TypeVar("T")

_POP_SUMMARY_TOKENS = 600
_UNASKED_ROOM_MIN_TOKENS = 16_000


class PolicyRunner:
    """Applies one `Policies` to one open session. Losing its caches changes no decision."""

    def __init__(self, policies: Policies, writer: Writer) -> None:
        self.policies, self.writer = policies, writer
        self._counts: Counts = {}
        self._prefixes: dict[str, ViewPrefix] = {}
        self._threads: list[threading.Thread] = []
        self._rolling: set[str] = set()
        """The frames whose rolling summary is being written."""
        self._budgets: dict[str, Budget] = {}
        """That of each frame's last request."""
        self._ahead: dict[str, Future[Any]] = {}
        """The summaries that are being written for a collapse."""

    def before_request(
        self,
        frame: str,
        *,
        budget: int | None = None,
        reserve_tokens: int = 0,
        render: Render | None = None,
    ) -> None:
        """Bring the system context up to date, and the context within the budget."""
        if self.policies.sources:
            with this_thread.waiter.aside():
                readings = read_sources(self.policies.sources)
            self.writer.write(partial(self._sync_sources, frame, readings))
        budget = self.policies.budget if budget is None else budget
        if budget is None and self.policies.layers is DEFAULT_LAYERS:
            return
        limit = Budget(UNLIMITED if budget is None else budget, reserve_tokens)
        self._budgets[frame] = limit
        if ahead := self._ahead.pop(frame, None):
            with suppress(TimeoutError):
                wait_for(ahead, Deadline(self.policies.summary_timeout_s + 1))
        look = partial(self._measure, frame, limit)
        with self.writer.reading() as history:
            situation = look(history)
        for layer in _arrange(self.policies.layers):
            if isinstance(layer, Compact | Window):
                with self.writer.reading():
                    trigger = find_trigger(situation, layer)
                if trigger is None:
                    continue
                self._prepare_compaction(frame, layer, trigger, look, render).run()
            elif not _apply(self.writer, layer, situation, look):
                continue
            with self.writer.reading() as history:
                situation = look(history)
        if not situation.fits:
            advice = "Raise the budget, or end the layers with Compact or Window."
            raise situation.too_small(situation.conversation_tokens, advice)

    def after_response(self, frame: str, *, render: Render | None = None) -> None:
        """Start the post-turn hooks and the summaries written between turns, and return at once."""
        if self.policies.summariser and not (self.policies.rolling or self.policies.pre_compaction):
            self._start_summary_ahead(frame, render)
        if not self.policies.post_turn and not self.policies.rolling:
            return
        with self.writer.reading() as history:
            conversation = self._open_conversation(frame, render, history.state.head)
            jobs = [self._run_post_turn] if self.policies.post_turn else []
            rolling = None if frame in self._rolling else self.policies.rolling
            if rolling and is_summary_due(rolling, history.frame(frame)):
                self._rolling.add(frame)
                jobs.append(self._update_rolling_summary)
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            self._threads += [start_thread(_log_errors, job, conversation) for job in jobs]

    def find_coming_collapse(self, frame: str) -> Collapse | None:
        """Return the layer that will collapse the turn which has just ended, if one will."""
        policy, budget = _find_collapse(self.policies.layers), self._budgets.get(frame)
        if policy is None or budget is None:
            return None
        with self.writer.reading() as history, suppress(BudgetTooSmall):
            if will_collapse(self._measure(frame, budget, history), policy):
                return policy
        return None

    def _start_summary_ahead(self, frame: str, render: Render | None) -> None:
        """The provider's cache is warm now. By the user's next message it may not be."""
        if frame in self._ahead or not (policy := self.find_coming_collapse(frame)):
            return
        look = partial(self._measure, frame, self._budgets[frame])
        compaction = self._prepare_compaction(frame, policy, "collapse", look, render)
        done = self._ahead[frame] = Future()
        done.set_running_or_notify_cancel()

        def write() -> None:
            try:
                _log_errors(Compaction.write_ahead, compaction)
            finally:
                done.set_result(None)

        self._threads = [*filter(threading.Thread.is_alive, self._threads), start_thread(write)]

    def wait(self) -> None:
        """Let the background work end. None of it outlasts its own timeout."""
        deadline = Deadline(max(self.policies.summary_timeout_s, self.policies.hook_timeout_s) + 1)
        for thread in list(self._threads):
            thread.join(deadline.left_s)

    def summarise_frame(self, frame: str, *, render: Render | None = None) -> Summary:
        """A summary of the frame's own work, for a pop that brings none."""
        with self.writer.reading() as history:
            popped, state = history.frame(frame), history.state
            own = list_own_entries(state, popped, state.head)
            carried = build_summary_state(history, own)
            said = list_frame_messages(history, popped, (), inherited=False)
            worked = any(
                e.added.origin in ("model", "summary") and e.added.kind != "outline" for e in own
            )
            items = load_items(history, own) if self.policies.summariser and worked else []
            subject = f"the work in the frame {history.goal(popped).title!r} alone"
            conversation = self._open_conversation(frame, render, state.head)
        summary = Summary()
        if items and not this_thread.waiter.cancelled.done():
            summary = ask_for_summary(conversation, items, _POP_SUMMARY_TOKENS // 2, (), subject)
        if summary.text:
            carried = SummaryState(account=summary.text)
        text = render_plain_summary(carried, said, _POP_SUMMARY_TOKENS, history.session)
        text = text or "\n".join(carried.calls) or "Nothing was done in this frame."
        # A pop has no field for a fallback, so the name carries the reason.
        name = summary.summariser + (f" ({summary.fallback})" if summary.fallback else "")
        return replace(summary, text=text, summariser=name)

    def compact(
        self,
        frame: str,
        *,
        budget: int | None = None,
        instructions: str = "",
        render: Render | None = None,
    ) -> CompactionReport | None:
        """Compact now, whatever the pressure. None if that would not make the context smaller."""
        with self.writer.reading() as history:
            if history.frame(frame).status != "active":
                raise FrameClosed(f"Frame {frame} is not active, so it cannot be compacted.")
            policy, limit = self._size_manual_compaction(history, frame, budget)
        look = partial(self._measure, frame, limit)
        compaction = self._prepare_compaction(frame, policy, MANUAL, look, render)
        return replace(compaction, instructions=instructions).run()

    def preview(self, frame: str, *, budget: int | None = None) -> PlanPreview:
        """Return what `compact` would do. It writes nothing, and calls no hook and no model."""
        with self.writer.reading() as history:
            policy, limit = self._size_manual_compaction(history, frame, budget)
            plan = plan_compaction(self._measure(frame, limit, history), policy)
            return preview_plan(history, frame, plan)

    def _size_manual_compaction(
        self, history: History, frame: str, budget: int | None
    ) -> tuple[Compact, Budget]:
        compacts = (layer for layer in self.policies.layers if isinstance(layer, Compact))
        usual = next((layer for layer in compacts if not isinstance(layer, Collapse)), Compact())
        policy = replace(usual, boundary_reach=0)
        if (budget := self.policies.budget if budget is None else budget) is not None:
            return policy, Budget(budget)
        seen = self._measure(frame, Budget(), history)
        talk = seen.conversation_tokens
        keep = min(policy.keep_tokens, int(policy.keep_share * talk))
        tokens = seen.tokens - talk + max(talk, _UNASKED_ROOM_MIN_TOKENS)
        return replace(policy, keep_tokens=keep), Budget(tokens)

    def _measure(self, frame: str, budget: Budget, history: History) -> Situation:
        found = history.frame(frame)
        meter = Meter(history, found, self.policies.tokenizer, self._counts)
        front = self._prefixes[frame] = self._prefixes.get(frame, ViewPrefix()).of(found.view)
        return Situation(history, found, meter, budget, self.policies.clock(), front)

    def _sync_sources(self, frame: str, readings: dict[str, Any], batch: Batch) -> None:
        found, sources = batch.history.frame(frame), self.policies.sources
        batch.extend(draft_updates(batch.history, found, sources, readings, self.writer.redact))

    def _prepare_compaction(
        self,
        frame: str,
        policy: Compact | Window,
        trigger: str,
        look: Callable[[History], Situation],
        render: Render | None,
    ) -> Compaction:
        given, timeout_s = self.policies.pre_compaction, self.policies.hook_timeout_s
        hooks = partial(run_hooks, given, "pre_compaction", timeout_s=timeout_s)
        converse = partial(self._open_conversation, frame, render)
        rolling = self.policies.rolling is not None or self.policies.summariser is None
        return Compaction(self.writer, policy, trigger, look, converse, hooks, rolling=rolling)

    def _open_conversation(self, frame: str, render: Render | None, seq: int) -> Conversation:
        summariser, timeout_s = self.policies.summariser, self.policies.summary_timeout_s
        return Conversation(self.writer, frame, seq, render, summariser, timeout_s)

    def _run_post_turn(self, conversation: Conversation) -> None:
        ran = run_hooks(
            self.policies.post_turn, "post_turn", conversation, self.policies.hook_timeout_s
        )
        if told := [d for d in ran if getattr(d.body, "error", "") or getattr(d.body, "state", "")]:
            self.writer.append(told)

    def _update_rolling_summary(self, conversation: Conversation) -> None:
        assert self.policies.rolling is not None
        try:
            update_summary(self.policies.rolling, self.writer, conversation)
        finally:
            self._rolling.discard(conversation.frame)


def _find_collapse(layers: Sequence[Layer | Compact | Window]) -> Collapse | None:
    return next((layer for layer in layers if isinstance(layer, Collapse)), None)


def _arrange(layers: Sequence[Layer | Compact | Window]) -> Sequence[Layer | Compact | Window]:
    """While `Collapse` waits for a boundary, the size alone is no reason to mask in mid-work."""
    if (collapse := _find_collapse(layers)) is None:
        return layers
    return [
        replace(layer, at_tokens=max(layer.at_tokens, collapse.limit_tokens))
        if isinstance(layer, Mask)
        else layer
        for layer in layers
    ]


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


def _log_errors(job: Callable[[T], None], argument: T) -> None:
    try:
        job(argument)
    except EvsError as error:  # such as a store that was closed meanwhile
        logger.warning("Work after a turn was not recorded: %s", error)


def compact_session(
    log: Log, stream: Stream, policies: Policies, frame: str | None, budget: int | None, focus: str
) -> CompactionReport | None:
    """Compact a stored session's frame, by default the current one, unless an agent owns it."""
    writer = Writer(log, stream)
    writer.check_owner("runtime")
    chosen = writer.history.frame(frame) if frame else writer.history.state.current
    return PolicyRunner(policies, writer).compact(chosen.id, budget=budget, instructions=focus)


def preview_compaction(
    log: Log, stream: Stream, policies: Policies, frame: str | None, budget: int | None
) -> PlanPreview:
    """Return what `compact_session` would do. Any session will do, an imported one too."""
    writer = Writer(log, stream)
    chosen = writer.history.frame(frame) if frame else writer.history.state.current
    return PolicyRunner(policies, writer).preview(chosen.id, budget=budget)
