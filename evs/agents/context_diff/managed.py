"""A session for a client that keeps its own history: it takes that whole, and gives what fits."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from evs.agents.context_diff.client_history import (
    ClientHistory,
    ClientMessage,
    HeldMessage,
    draft_client_message,
    make_key,
)
from evs.agents.context_diff.reconcile import Reconciler
from evs.errors import BudgetTooSmall
from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.events import ModelCalled
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, draft_message
from evs.projections.context import ContextItem
from evs.projections.render import Request
from evs.providers import server_state
from evs.providers.failures import Failure
from evs.providers.formats import Format
from evs.providers.models import find_window
from evs.providers.parser import Response
from evs.providers.repair import INTERRUPTED
from evs.runtime import request
from evs.runtime.calls import record_call
from evs.runtime.handle import Handle, OpenSession
from evs.runtime.policies.situation import FRAMEWORK, Meter, find_last_measured
from evs.runtime.tools.dispatch import dispatch, find_pending_calls
from evs.runtime.tools.registry import FRAME_TOOLS
from evs.runtime.waiting import this_thread
from evs.runtime.writer import Batch

RECEIPT = "evs answers this call in the next request."
"""What a framework's copy of a frame tool returns. It never reaches the log or the model."""
UNMEASURED_SCALE = 1.5
"""Until a provider has reported a prompt's size, it is taken to be this many times the estimate."""

_clients: WeakKeyDictionary[OpenSession, dict[str, tuple[ClientHistory, threading.RLock]]]
_clients = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class SentCall:
    """A request that is on its way, and is recorded with its reply."""

    format: Format
    frame: str
    saw: int
    """The `seq` as of which it holds the frame's context."""
    info: CallInfo

    @property
    def model(self) -> str | None:
        name = self.info.params.get("model")
        return name if type(name) is str else None

    @property
    def exact(self) -> bool:
        return FRAMEWORK not in self.info.rendering


class ManagedSession:
    """Follows one client on a handle's thread. Any number of these may stand for the same one."""

    def __init__(self, handle: Handle, *, follow_arguments: bool = True) -> None:
        """Without `follow_arguments`, a reply stays as logged if the client changes its calls."""
        handle.check_writable()
        self.handle, self._writer = replace(handle, secluded=True), handle.shared.writer
        with handle.reading() as (_, frame):
            fresh = ClientHistory(frame.thread), threading.RLock()
            threads = _clients.setdefault(handle.shared, {})
            self._client, self._lock = threads.setdefault(frame.thread, fresh)
        self._reconcile = Reconciler(self._client, follow_arguments).reconcile

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep any other run on this thread from changing the context until the block ends."""
        if not self._lock.acquire(blocking=False):
            with this_thread.waiter.aside():  # the holder may be waiting for a summariser
                self._lock.acquire()
        try:
            yield
        finally:
            self._lock.release()

    def follow(self, history: Iterable[ClientMessage]) -> None:
        """Log what is new in the client's whole history, and follow what it changed in the rest.

        Calls of evs's own tools are answered too, after the client's results.
        """
        given = list(_split_compactions(e for e in history if not _is_receipt(e.message)))
        with self.alone():
            with self._writer.reading() as stored:
                self._writer.erased.learn(stored, [each.message for each in given])
            new: list[ClientMessage] = []
            self.handle.step(
                lambda steps: new.extend(self._reconcile(steps.batch, steps.frame, given))
            )
            self._client.lent = None
            self._client.unsaved += self._append(new)
            self.answer_own_calls()

    def build_request(
        self,
        fmt: Format,
        opening: request.EpochOptions,
        budget: int | None,
        params: dict[str, Any],
        *,
        forkable: bool = True,
    ) -> tuple[Request, SentCall]:
        """Run the policies, and return a valid request for the active context."""
        build = partial(
            request.build_request,
            self.handle,
            fmt,
            opening,
            cache=None,
            params=params,
            forkable=forkable,
        )
        built = None
        if lower := self._lower_unmeasured(budget, opening):
            with suppress(BudgetTooSmall):
                built = build(lower)
        built = built or build(budget)
        assert built.context is not None
        self.handle.shared.unanswered.pop(built.context.frame, None)
        return built, SentCall(fmt, built.context.frame, built.context.seq, built.info)

    def record_reply(
        self,
        sent: SentCall,
        response: Response,
        *,
        echo: Sequence[Message] | None = None,
        key: str | None = None,
    ) -> None:
        """Log a call with its reply and usage.

        `echo` is what the client gets, if that is not the reply: nothing, for one that evs hides.
        """
        model = response.model or sent.model
        called = ModelCalled(
            model,
            saw=sent.saw,
            window=find_window(model),
            format=sent.format,
            response=response.id,
            key=key,
            exact=sent.exact,
            stop=response.stop_reason,
        )

        def decide(batch: Batch) -> None:
            record_call(batch, Draft(called, sent.info, sent.frame), response)
            for each in _split_compactions(map(ClientMessage, response.messages)):
                seq = batch.add(draft_client_message(each, sent.frame, hidden=echo is not None))
                if each.origin == "summary":
                    frame = batch.state.frames[sent.frame]
                    request.follow_provider_compaction(batch, frame, seq, None)
            for each in _split_compactions(map(ClientMessage, echo or ())):
                batch.add(draft_client_message(each, sent.frame, staged=True))

        with self.alone():
            self._client.unsaved += self._list_held(self._writer.write(decide))
        self._start_hooks(sent.frame)

    def record_failure(
        self, sent: SentCall, note: str, failure: Failure | None, response: Response | None = None
    ) -> None:
        """Log a call that got no whole reply, with a note on why and the part that arrived."""
        info = CallInfo(
            sent.info.params,
            sent.info.rendering | ({"failure": failure.to_json()} if failure else {}),
            f"{note} {sent.info.note}".strip(),
        )
        called = ModelCalled(
            sent.model,
            saw=sent.saw,
            format=sent.format,
            response=response.id if response else None,
            exact=sent.exact,
        )

        def decide(batch: Batch) -> None:
            record_call(batch, Draft(called, info, sent.frame), response)
            # What arrived enters the context only if the client sends it back.
            said = response.messages if response else ()
            batch.extend(draft_message(message, sent.frame, staged=True) for message in said)

        self._writer.write(decide)

    def answer_own_calls(self) -> int:
        """Answer the open calls of the frame tools, if there are any, and return their number."""
        frame, calls = find_pending_calls(self.handle)
        if not any(call.name in FRAME_TOOLS for call in calls):
            return 0
        self._writer.append(
            draft_message(Message.result(c.id, INTERRUPTED, is_error=True), frame, tool=c.name)
            for c in calls
            if c.name not in FRAME_TOOLS
        )
        return dispatch(self.handle, {})

    # For a client that stores its history here as well

    def lend(self, items: Iterable[ContextItem], *, whole: bool) -> None:
        """Note that the client has taken these items as its history. A part may be only a look."""
        lent = [HeldMessage(i.seq, i.message, make_key(i.message)) for i in items if i.message]
        with self.alone():
            self._client.lent = [each for each in lent if each.key]
            self._writer.sent = [each.message for each in lent], None
            if whole:
                self._client.unsaved = []

    def save(self, messages: Iterable[Message]) -> None:
        """Log the messages that the client stores, but for those that a model call has logged."""
        with self.alone():
            client = self._client
            new: list[ClientMessage] = []
            for message in messages:
                keys = [each.key for each in client.unsaved]
                if (key := make_key(message)) is not None and key in keys:
                    del client.unsaved[: keys.index(key) + 1]
                    while new and make_key(new[-1].message) is None:
                        new.pop()
                elif not _is_receipt(message):
                    new.append(ClientMessage(message))
            appended = self._append(new)
            if client.lent is not None:
                client.lent += appended
        if any(each.message.role == "assistant" for each in new):
            with self.handle.reading() as (_, frame):
                self._start_hooks(frame.id)

    def redact(self, value: Any) -> Any:
        """Return what the client sends beside its history, without the text that was erased."""
        return self._writer.redact(value)

    def _lower_unmeasured(self, budget: int | None, opening: request.EpochOptions) -> int | None:
        """Return a budget that allows for the estimate's error, unless that error is known."""
        policies = self.handle.runner.policies
        budget = budget or policies.budget
        with self.handle.reading() as (history, frame):
            if not budget or policies.tokenizer or find_last_measured(history, frame):
                return None
            fixed = Meter(history, frame).epoch(opening.after(Epoch()))
        # What is cut stays cut, so a guess takes no more than half of the messages' room.
        return min(budget, max(int(budget / UNMEASURED_SCALE), (budget + fixed) // 2))

    def _start_hooks(self, frame: str) -> None:
        render = self.handle.make_renderer(self._writer.history.state.frames[frame])
        self.handle.runner.after_response(frame, render=render)

    def _append(self, messages: Sequence[ClientMessage]) -> list[HeldMessage]:
        """Add messages, each to the frame that is open once the calls before it are answered."""
        appended: list[HeldMessage] = []
        for run in _split_after_own_calls(messages):
            if run[0].message.role != "tool":
                self.answer_own_calls()
            appended += self._list_held(self._writer.write(partial(self._add_run, run)))
        return appended

    def _add_run(self, run: Sequence[ClientMessage], batch: Batch) -> None:
        self._client.catch_up(batch.history)
        current = self.handle.current(batch.history).id
        calls: dict[str, tuple[str, str]] = {}
        for held in reversed(self._client.held):
            if held.message.role == "user" and calls:
                break
            frame = batch.state.frames[batch.state.record(held.seq).frame]
            # A tool may have pushed a frame, and its result still belongs where the call is.
            name = frame.id if frame.status == "active" else current
            calls = {call.id: (call.name, name) for call in held.message.tool_calls} | calls
            answers = (each.message.tool_result for each in run)
            if all(result.call_id in calls for result in answers if result):
                break
        for each in run:
            calls |= {call.id: (call.name, current) for call in each.message.tool_calls}
            result = each.message.tool_result
            tool, name = calls.get(result.call_id, ("", current)) if result else ("", current)
            seq = batch.add(draft_client_message(each, name, tool=tool or None))
            # What precedes a summary of OpenAI's may have been kept for the model to read.
            if each.message.provider == "anthropic" and server_state.is_compaction(each.message):
                request.follow_provider_compaction(batch, batch.state.frames[name], seq, None)

    def _list_held(self, records: Sequence[Record]) -> list[HeldMessage]:
        with self._writer.reading() as history:
            self._client.catch_up(history)
        seqs = {record.seq for record in records}
        return [each for each in self._client.held[-len(seqs) :] if each.seq in seqs]


def _split_compactions(messages: Iterable[ClientMessage]) -> Iterator[ClientMessage]:
    """Yield a provider's own summary as a message of its own."""
    for each in messages:
        for piece in server_state.split_compactions([each.message]):
            origin = "summary" if server_state.is_compaction(piece) else each.origin
            yield ClientMessage(piece, origin, each.standing)


def _is_receipt(message: Message) -> bool:
    return message.role == "tool" and message.text == RECEIPT


def _split_after_own_calls(messages: Sequence[ClientMessage]) -> Iterator[list[ClientMessage]]:
    """Yield runs of messages, so that no step on the call stack falls inside one."""
    run: list[ClientMessage] = []
    waiting, previous = True, "tool"
    for each in messages:
        role = each.message.role
        if waiting and role != "tool" and not (role == previous == "assistant"):
            if run:
                yield run
            run, waiting = [], False
        run.append(each)
        waiting = waiting or any(call.name in FRAME_TOOLS for call in each.message.tool_calls)
        previous = role
    if run:
        yield run
