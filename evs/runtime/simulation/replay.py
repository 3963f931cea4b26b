"""Run one thread again in a scratch store, with the runtime's own frames and policies."""

from contextlib import suppress

from msgspec import structs

from evs.errors import BudgetTooSmall
from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_epoch, draft_message
from evs.eventstore.tokens import BYTES_PER_TOKEN, estimate_tokens
from evs.projections.state import Frame, epoch_tokens
from evs.projections.view import View
from evs.runtime.policies import Policies
from evs.runtime.session import Session, Store
from evs.runtime.simulation.bill import Bill, Prompt
from evs.runtime.simulation.rereads import ContextTerms, Reread, TermUsage
from evs.runtime.simulation.script import (
    Action,
    CallAction,
    DropAction,
    MessageAction,
    PopAction,
    PushAction,
    has_written_summary,
    measure_summary,
)
from evs.runtime.simulation.variants import Variant
from evs.runtime.tools import registry


class Replay:
    def __init__(self, store: Store, variant: Variant, bill: Bill, uses: TermUsage) -> None:
        self._variant, self._bill, self._uses = variant, bill, uses
        self._now = 0
        policies = Policies(layers=variant.layers, clock=lambda: self._now)
        self._session: Session = store.session(
            policies=policies, outline_tokens=variant.outline_tokens
        )
        self._runner = self._session._handle.runner
        self._writer = self._runner.writer
        self._state = self._writer.history.state
        self._at_hand = ContextTerms(self._writer.history, uses)
        self._waiting: list[Draft] = []
        self._seqs: dict[int, int] = {}
        """Where each recorded message is in the replay."""
        self._openings: dict[Frame, int] = {}
        self._reductions_billed = 0
        self._last_turn: CallAction | None = None
        """The latest call, until its reply is known to end the turn or not."""
        self._summarised_ahead = False

    def run(self, actions: list[Action]) -> None:
        turns = [action for action in actions if type(action) is CallAction and action.call.number]
        done = 0
        self._add_unlogged_talk()
        for action in actions:
            match action:
                case MessageAction():
                    if action.entry.added.role not in ("assistant", "tool"):
                        self._end_reply()
                    self._add_message(action)
                case CallAction() if action.call.number:
                    self._call(action)
                    done += 1
                case CallAction() if action.call.event.purpose != "summary":
                    self._bill.add_side_call(action)
                case DropAction():
                    self._drop(action.seqs)
                case PushAction() if turns:
                    self._push(action, turns[min(done, len(turns) - 1)])
                case PopAction() if turns:
                    self._pop(action, turns[max(done - 1, 0)])
        self._end_reply()

    def _end_reply(self) -> None:
        """`Collapse` has its summary written as a turn ends, whether another follows or not."""
        last, self._last_turn = self._last_turn, None
        frame = self._flush()
        if last and (policy := self._runner.find_coming_collapse(frame.id)):
            tokens = round(policy.summary_tokens / self._bill.calibration.scale)
            self._bill.add_summary_call(last, self._measure_prompt(frame, frame.view), tokens)
            self._summarised_ahead = True

    def _add_unlogged_talk(self) -> None:
        if tokens := round(self._bill.unlogged_talk_tokens / self._bill.calibration.scale):
            blank = Message.of("user", "(not logged)")
            self._add(draft_message(blank, origin="harness", tokens=tokens))

    def _push(self, push: PushAction, following: CallAction) -> None:
        """The model pushes an imposed frame with a call in the parent, which the pop answers."""
        goal, call_id = push.goal, None
        title = goal.title.strip() or "Untitled"
        if push.imposed:
            self._now, call_id = following.sent, f"push-{self._state.head}"
            self._start_epoch(following)
            prompt = self._request(following)
            ask = _draft_call(call_id, registry.FramePush.NAME, {"title": title})
            self._record(following, self._bill.add_frame_call(following, prompt, _get_tokens(ask)))
            self._add(ask)
        opening = self._openings.get(self._flush(), -1)
        self._session.push(title, goal.criteria, scope=push.scope, brief=goal.brief, call=call_id)
        self._openings[self._state.current] = opening
        self._bill.result.frames += 1

    def _pop(self, pop: PopAction, last: CallAction) -> None:
        """A pop follows the frame's last call at once, so it finds the cache as that left it."""
        frame, bill = self._flush(), self._bill
        prompt = self._measure_prompt(frame, frame.view)
        summary = self._session.pop(pop.summary).summary or ""
        if pop.summary is None:
            written = summary if bill.conditions.model_summaries else ""
            ask = _draft_call("pop", registry.FramePop.NAME, {"summary": written})
            bill.add_frame_call(last, prompt, round(bill.calibration.scale * _get_tokens(ask)))
        elif pop.summarised:
            bill.add_summary_call(last, prompt, estimate_tokens(summary))

    def _add(self, draft: Draft, time: int | None = None) -> int:
        draft.frame, draft.time = self._state.current.id, self._now if time is None else time
        self._waiting.append(draft)
        return self._state.head + len(self._waiting)

    def _flush(self) -> Frame:
        if self._waiting:
            self._writer.append(self._waiting)
            self._waiting = []
        return self._state.current

    def _add_message(self, said: MessageAction) -> None:
        added = said.entry.added
        kind = "reminder" if added.kind == "pin" else added.kind
        draft = draft_message(
            said.message, origin=added.origin, kind=kind, tool=added.tool, tokens=said.entry.tokens
        )
        seq = self._seqs[said.entry.seq] = self._add(draft, said.time)
        self._at_hand.note(seq, self._uses.held[said])

    def _drop(self, recorded: frozenset[int]) -> None:
        gone = {self._seqs[seq] for seq in recorded if seq in self._seqs}
        kept = view = self._flush().view
        first = min(gone, default=self._state.head + 1)
        while kept.length and kept.last.seq >= first:
            kept = kept.earlier
        if kept is not view:
            items = tuple(e.seq for e in view.entries(kept.length) if e.seq not in gone)
            self._add(Draft(ev.ContextRewritten(kept.length, items)))

    def _call(self, called: CallAction) -> None:
        self._now = called.sent
        self._start_epoch(called)
        prompt = self._request(called)
        if rereads := self._at_hand.missing(called, prompt.view):
            self._read_again(called, prompt, rereads)
            prompt = self._request(called)
        self._record(called, self._bill.add_turn(called, prompt))
        self._last_turn, self._summarised_ahead = called, False

    def _start_epoch(self, called: CallAction) -> None:
        """Stand in for the system text and the tools with blanks of their size, logged or not."""
        calibration, frame = self._bill.calibration, self._state.current
        unlogged = calibration.overhead - self._bill.unlogged_talk_tokens
        tokens = self._bill.thread.opening_tokens(called) + round(unlogged / calibration.scale)
        if self._openings.get(frame) != tokens:
            self._openings[frame] = tokens
            blanks = " " * int(tokens * BYTES_PER_TOKEN)
            framing = self._variant.frames and self._bill.thread.id == ev.ROOT
            epoch = (
                Epoch((blanks, registry.INSTRUCTIONS), registry.TOOLS)
                if framing
                else Epoch((blanks,))
            )
            self._add(draft_epoch(epoch))

    def _request(self, called: CallAction) -> Prompt:
        frame = self._flush()
        if self._variant.layers:
            with suppress(BudgetTooSmall):  # the bill counts the calls that are over the budget
                budget = self._bill.get_budget(called)
                self._runner.before_request(frame.id, budget=budget)
        self._bill_reductions(called)
        return self._measure_prompt(frame, frame.view)

    def _measure_prompt(self, frame: Frame, view: View) -> Prompt:
        scale, opening = self._bill.calibration.scale, epoch_tokens(frame.epoch)
        return Prompt(frame, view, round(scale * (opening + view.tokens)), round(scale * opening))

    def _read_again(self, called: CallAction, prompt: Prompt, rereads: list[Reread]) -> None:
        """One more call asks for all of it, and the results then stay like any others."""
        pairs = [r.messages(f"again-{self._state.head}-{n}") for n, r in enumerate(rereads)]
        asks = [draft_message(ask) for ask, _ in pairs]
        scale, result = self._bill.calibration.scale, self._bill.result
        self._record(called, self._bill.add_extra_call(called, prompt, sum(map(_get_tokens, asks))))
        for ask in asks:
            self._at_hand.note(self._add(ask), frozenset())
        for reading, (_, answer) in zip(rereads, pairs, strict=True):
            draft = draft_message(answer, tool=reading.tool)
            self._at_hand.note(self._add(draft), reading.terms)
            result.reread_tokens += round(scale * _get_tokens(draft)) * self._bill.is_counted(
                called
            )
        result.reread_calls += self._bill.is_counted(called)

    def _record(self, called: CallAction, usage: ev.UsageReported) -> None:
        """The policies learn the provider's sizes and its cache from usage, as they do live."""
        seq = self._add(Draft(ev.ModelCalled(called.call.event.model, exact=True)))
        self._add(Draft(structs.replace(usage, call=seq)))

    def _bill_reductions(self, called: CallAction) -> None:
        made = self._state.reductions[self._reductions_billed :]
        self._reductions_billed += len(made)
        result = self._bill.result
        for reduction in made if self._bill.is_counted(called) else ():
            result.masks += reduction.kind == "mask"
            result.compactions += reduction.kind == "compaction"
            if reduction.kind != "compaction" or not has_written_summary(reduction):
                continue
            if self._summarised_ahead:
                self._summarised_ahead = False
            else:
                prompt = self._measure_prompt(reduction.frame, reduction.before)
                self._bill.add_summary_call(called, prompt, measure_summary(self._state, reduction))


def _draft_call(call_id: str, tool: str, arguments: dict[str, object]) -> Draft:
    return draft_message(Message("assistant", (ToolCall(call_id, tool, arguments),)))


def _get_tokens(draft: Draft) -> int:
    assert isinstance(draft.event, ev.MessageAdded)
    return draft.event.tokens
