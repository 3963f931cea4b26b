"""A session for a client that keeps its own history: it takes that whole, and gives what fits."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from evs.agents.context_diff import client_edits
from evs.agents.context_diff.client_history import (
    HIDDEN,
    ClientHistory,
    ClientMessage,
    HeldMessage,
    differs,
    is_erased,
    make_key,
    match_history,
)
from evs.agents.context_diff.diff import PLACEHOLDER_MAX_CHARS, Shortening, draft_shortenings
from evs.errors import BudgetTooSmall
from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.events import Kind, ModelCalled
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, draft_message
from evs.eventstore.tokens import estimate_message
from evs.projections.context import ContextItem
from evs.projections.render import Request
from evs.projections.sent import HELD
from evs.projections.state import Frame, State
from evs.providers import server_state
from evs.providers.failures import Failure
from evs.providers.formats import Format
from evs.providers.models import find_window
from evs.providers.parser import Response
from evs.providers.repair import INTERRUPTED
from evs.providers.responses import is_bare_item, is_setting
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
        self._follow_arguments = follow_arguments
        with handle.reading() as (_, frame):
            fresh = ClientHistory(frame.thread), threading.RLock()
            threads = _clients.setdefault(handle.shared, {})
            self._client, self._lock = threads.setdefault(frame.thread, fresh)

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
            self.handle.step(lambda steps: new.extend(self._reconcile(steps.batch, given)))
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
                seq = batch.add(_draft(each, sent.frame, hidden=echo is not None))
                if each.origin == "summary":
                    frame = batch.state.frames[sent.frame]
                    request.follow_provider_compaction(batch, frame, seq, None)
            for each in _split_compactions(map(ClientMessage, echo or ())):
                batch.add(_draft(each, sent.frame, staged=True))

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

    def _reconcile(self, batch: Batch, given: list[ClientMessage]) -> list[ClientMessage]:
        """Follow the changes to what was known, and return the messages that come after it."""
        client, frame = self._client, self.handle.current(batch.history)
        client.catch_up(batch.history)
        groups = list(_group_by_key(given))
        lasts = [group[-1].message for group in groups]
        held, places = client.held, match_history(client.held, lasts)
        borrowed = False
        if client.lent is not None:
            among_lent = match_history(client.lent, lasts)
            if borrowed := _count_matched(client.lent, among_lent) >= _count_matched(held, places):
                held, places = client.lent, among_lent
        known = _count_known(places)
        cut = 0 < known < len(held) and places[:known] == list(range(known)) and not borrowed
        first_gone = client.list_messages(held[known:])[0] if cut else 0
        undoes = first_gone > client.edited_at
        undoes = undoes and client_edits.can_undo(batch.state, frame, first_gone)
        # Words such as "yes" recur, so they count as known only where the model answered them.
        while known and not undoes and places[known - 1] != len(held) - 1:
            if lasts[known - 1].role in ("assistant", "tool"):
                break
            known = _count_known(places[: known - 1])
        summarised = any(each.origin == "summary" for each in given)
        if not known and held and summarised:
            known = 1 + max(i for i, group in enumerate(groups) if group[-1].origin == "summary")
        if not (borrowed or undoes or summarised) and _leaves_trace(
            batch.state, frame, client, places[:known]
        ):
            known = 0
        order: list[int] = []
        staged: list[int] = []
        if borrowed:  # the session is the history, so what the client left out is not gone
            taken = [held[place] for place in places[:known] if place is not None]
            numbers = count()
            places = [None if place is None else next(numbers) for place in places[:known]]
            order, staged = self._edit(batch, frame, taken, groups[:known], places)
        elif undoes:
            client_edits.undo(batch, batch.state.frames[frame.thread], first_gone)
            order = [each.seq for each in held[:known]]
        elif not known and held:
            client_edits.restart(batch, frame)
        else:
            order, staged = self._edit(batch, frame, held, groups[:known], places[:known])
        batch.extend(client.draft_order(staged, order, frame.thread))
        return [each for group in groups[known:] for each in group]

    def _edit(
        self,
        batch: Batch,
        frame: Frame,
        held: list[HeldMessage],
        groups: list[list[ClientMessage]],
        places: list[int | None],
    ) -> tuple[list[int], list[int]]:
        """Return the client's history as it is now, and which of its messages were added."""
        edits, changed = [client_edits.Edit()], []
        order, staged = [], []
        start, summary = 0, None
        for group, place in zip(groups, places, strict=True):
            if place is None:
                edits[-1].new += [batch.add(_draft(each, frame.id, staged=True)) for each in group]
                order.append(seq := edits[-1].new[-1])
                staged.append(seq)
                summary = seq if group[-1].origin == "summary" else summary
                continue
            if place > start or edits[-1].new:
                edits[-1].gone = self._client.list_messages(held[start:place])
                edits[-1].before = self._client.list_messages([held[place]])[0]
                edits.append(client_edits.Edit())
            start = place + 1
            order.append(held[place].seq)
            echo = group[-1].message
            followed = echo.tool_result or (echo.tool_calls and self._follow_arguments)
            if followed and differs(held[place].message, echo):
                held[place].message = echo
                changed.append(held[place])
                self._client.edited_at = batch.next_seq
        edits[-1].gone = self._client.list_messages(held[start:])
        _show_changes(batch, frame, changed)
        if edits := [edit for edit in edits if edit.gone or edit.new]:
            client_edits.apply_edits(batch, frame, edits, summary)
        return order, staged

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
            seq = batch.add(_draft(each, name, tool=tool or None))
            # What precedes a summary of OpenAI's may have been kept for the model to read.
            if each.message.provider == "anthropic" and server_state.is_compaction(each.message):
                request.follow_provider_compaction(batch, batch.state.frames[name], seq, None)

    def _list_held(self, records: Sequence[Record]) -> list[HeldMessage]:
        with self._writer.reading() as history:
            self._client.catch_up(history)
        seqs = {record.seq for record in records}
        return [each for each in self._client.held[-len(seqs) :] if each.seq in seqs]


def _draft(
    given: ClientMessage,
    frame: str,
    *,
    hidden: bool = False,
    staged: bool = False,
    tool: str | None = None,
) -> Draft:
    message, origin = given.message, given.origin
    if message.role == "user" and is_bare_item(message) and origin != "summary":
        origin = "harness"
    kind: Kind | None = "system_update" if given.standing or is_setting(message) else None
    if not kind and message.role == "system" and origin == "harness":
        kind = "reminder"  # which a compaction need not keep
    return draft_message(
        message,
        frame,
        origin=origin if message.role == "user" or origin == "summary" else None,
        kind=kind,
        tool=tool,
        staged=staged,
        external=HIDDEN if hidden else HELD if make_key(message) else None,
    )


def _split_compactions(messages: Iterable[ClientMessage]) -> Iterator[ClientMessage]:
    """Yield a provider's own summary as a message of its own."""
    for each in messages:
        for piece in server_state.split_compactions([each.message]):
            origin = "summary" if server_state.is_compaction(piece) else each.origin
            yield ClientMessage(piece, origin, each.standing)


def _leaves_trace(
    state: State, frame: Frame, client: ClientHistory, places: Sequence[int | None]
) -> bool:
    """Return whether a summary would go on telling of messages that this history never had.

    It may be another user's, with some words in common. A tool call, which has an id, proves what
    precedes it, and so do two replies in a history that has only lost messages.
    """
    held, matched = client.held, {place for place in places if place is not None}
    if None not in places and len(held) - 1 in matched and _count_matched(held, places) > 1:
        return False
    proven = max((place for place in matched if held[place].message.role == "tool"), default=-1)
    gone = (each for place, each in enumerate(held) if place > proven and place not in matched)
    stack = client_edits.get_stack(frame)
    unshown = set(client.list_messages(gone)) - {e.seq for f in stack for e in f.view.entries()}
    lost = (state.entry(seq).added for seq in unshown)
    return any(added.origin != "harness" and not added.staged for added in lost)


def _is_receipt(message: Message) -> bool:
    return message.role == "tool" and message.text == RECEIPT


def _count_known(places: Sequence[int | None]) -> int:
    return max((index + 1 for index, place in enumerate(places) if place is not None), default=0)


def _count_matched(held: Sequence[HeldMessage], places: Sequence[int | None]) -> int:
    """Count the matches but for the user's words, which can recur by chance."""
    roles = [held[place].message.role for place in places if place is not None]
    return len(roles) - roles.count("user")


def _group_by_key(messages: Iterable[ClientMessage]) -> Iterator[list[ClientMessage]]:
    """Yield each message together with the reasoning before it, which clients keep or drop."""
    group = []
    for each in messages:
        group.append(each)
        if each.message.role == "tool" or make_key(each.message) is not None:
            yield group
            group = []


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


def _show_changes(batch: Batch, current: Frame, changed: Sequence[HeldMessage]) -> None:
    """Show the client's new form of a message, unless evs has made the message smaller still."""
    for frame in client_edits.get_stack(current) if changed else ():
        entries = {entry.seq: entry for entry in frame.view.entries()}
        changes = []
        for held in changed:
            entry, echo = entries.get(held.seq), held.message
            if entry is None or (entry.changed_by and entry.tokens <= estimate_message(echo)):
                continue
            [shown] = batch.history.messages([entry])
            if is_erased(shown) or not differs(shown, echo):
                continue
            masked = echo.role == "tool" and len(echo.text) < min(
                PLACEHOLDER_MAX_CHARS, len(shown.text)
            )
            changes.append(Shortening(held.seq, echo, masked, client_edits.TRIGGER))
        batch.extend(draft_shortenings(changes, client_edits.TRIGGER, frame.id))
