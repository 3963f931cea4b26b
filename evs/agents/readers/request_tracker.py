"""A run of raw requests as one session: the events for each exchange.

Subagents and side calls (titles, summaries) arrive between the main thread's requests. Each gets
a frame, so that it replays exactly and is not counted as a main call. What is written for a
request depends only on those before it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from evs.agents.context_diff.diff import identity
from evs.agents.readers import heuristics
from evs.agents.readers.exchange import ConversationEdit, Exchange, FetchedResponse, ModelExchange
from evs.agents.readers.fields import call_key, optional_text, response_key, title_from
from evs.agents.readers.mirror import AddDraft, ContextMirror, MirrorSnapshot
from evs.agents.readers.request_threads import (
    Thread,
    Threads,
    awaits_fetch,
    carries_on,
    find_prompt,
)
from evs.eventstore import events as ev
from evs.eventstore.bodies import CallInfo, Goal, Outcome, Remark, SessionInfo
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft
from evs.projections.history import History
from evs.projections.state import Frame
from evs.providers import server_state
from evs.providers.streams import WireResponse
from evs.providers.verbatim import describe_call

_SIDE_TITLES = {"summary": "Summariser call", "title": "Title call", "other": "Side call"}
_UNSEEN = "The provider held earlier messages that were not recorded."
_CLEARED = "The provider cleared parts of this request; it reports how many, but not which."
_CHOICES = "It asked for several replies, and only the first is recorded."
_EDITED = "The provider edited the context in a way that evs does not know."


@dataclass(eq=False)
class _Point:
    """A thread's context just after a response, which the provider holds for later requests."""

    load_thread: Callable[[], Thread]
    load_mirror: Callable[[], MirrorSnapshot]
    seq: int
    known: bool
    """All that came before the response was recorded."""
    whole: bool
    """The response itself was."""
    running_call: int | None = None
    """The call whose reply is still being written in the background."""


@dataclass
class _Request:
    """A request's messages, and what the provider holds before them."""

    exchange: ModelExchange
    messages: list[Message]
    """With the held ones, except while they are just its thread's context."""
    held: int = 0
    ignored: int = 0
    """How many more it sent, which the provider drops for the summary that follows them."""
    known: bool = True
    guessed: bool = False


class RequestTracker:
    def __init__(
        self,
        history: History | None = None,
        edits: list[ConversationEdit] | None = None,
        *,
        many_users: bool = False,
    ) -> None:
        """Start a session, or carry on a stored one.

        Args:
            history: The stored session.
            edits: Where to keep a conversation's edits until its next call, as they have no event
                before it. Give a later tracker the same list.
            many_users: The requests may be those of unrelated conversations.
        """
        self._history, self._threads = history, Threads(history, many_users=many_users)
        self._points = _load_points(history, self._threads) if history else {}
        self._conversations: dict[str, _Point] = {}
        self._edits = [] if edits is None else edits

    def record(self, add: AddDraft, exchange: Exchange) -> None:
        """Write the events for the next exchange, which may be none."""
        if isinstance(exchange, ConversationEdit):
            self._edits.append(exchange)
        elif isinstance(exchange, FetchedResponse):
            self._finish_background(add, exchange)
        else:
            self._record_call(add, exchange)

    def pop_subagents(self, add: AddDraft) -> None:
        """End the main thread's subagents that have finished, where its own calls are not seen."""
        self._threads.pop_children(add, self._threads.main, [])

    # Which thread, and why

    def _record_call(self, add: AddDraft, exchange: ModelExchange) -> None:
        sent, ids, threads = exchange.sent, exchange.ids, self._threads
        messages = server_state.split_compactions(heuristics.split_injected(sent))
        request = _Request(exchange, messages)
        holder = self._recall(add, request)
        if holder and self._continue_held(add, request, holder):
            return
        request.messages = (holder.mirror.messages if holder else []) + request.messages
        identities = [each.identity for each in holder.mirror.held] if holder else []
        identities += map(identity, request.messages[len(identities) :])
        head, named = threads.find_head(ids), bool(ids.thread) and not ids.shared
        thread = holder
        if head and not holder and (named or request.known):
            thread = threads.find_continued(head, sent.epoch, request.messages, identities)
        if purpose := self._find_side_purpose(request, head, thread):
            owner = thread or (head if named else None) or threads.find_owner(request.messages)
            self._record_side_call(add, request, purpose, owner)
            return
        if holder is None or thread is None:
            head = threads.open_head(add, ids, request.messages)
            proven = not head.calls or (thread is head and carries_on(head, identities))
            thread = head if named else thread
            thread = thread or threads.place_unmatched(add, head, sent, request.messages)
            request.guessed = not (proven or (ids.thread and thread is head))
        request.guessed |= thread.guessed
        threads.latest = thread
        threads.resume(add, thread)
        threads.pop_children(add, thread, request.messages)
        if (
            thread is threads.main
            and not thread.calls
            and (prompt := find_prompt(request.messages))
        ):
            add(Draft(ev.SessionDescribed(), SessionInfo(title=title_from(prompt))))
        request.ignored = _find_start(request, thread.mirror)
        thread.mirror.update_from(add, request.messages, identities, request.ignored)
        self._write_call(add, request, thread, "turn")
        thread.calls += 1

    def _continue_held(self, add: AddDraft, request: _Request, thread: Thread) -> bool:
        """Write a turn that only adds to what the provider holds, without walking that history."""
        threads = self._threads
        if not (request.held and thread.calls) or thread.children:
            return False
        if self._find_side_purpose(request, threads.find_head(request.exchange.ids), thread):
            return False
        request.guessed |= thread.guessed
        threads.latest = thread
        thread.mirror.append(add, request.messages)
        self._write_call(add, request, thread, "turn")
        thread.calls += 1
        return True

    def _find_side_purpose(
        self, request: _Request, head: Thread | None, thread: Thread | None
    ) -> ev.Purpose | None:
        exchange = request.exchange
        sent, stated = exchange.sent, exchange.ids.purpose
        if exchange.replaces_history or server_state.asks_for_compaction(sent.body):
            return "summary"
        if stated in ("turn", "summary") or (request.held and not stated):
            return None if stated == "turn" else stated
        first = not (head and head.calls)
        guess = heuristics.guess_side_purpose(sent, continues=bool(thread), first=first)
        if stated:
            return "title" if guess == "title" else stated
        # An agent that names its threads makes some calls under their ids that are none of theirs.
        apart = exchange.ids.thread and not thread and not sent.epoch.tools
        if not guess and apart and head and head.mirror.epoch.tools:
            guess = "other"
        request.guessed = guess is not None
        return guess

    def _record_side_call(
        self, add: AddDraft, request: _Request, purpose: ev.Purpose, owner: Thread
    ) -> None:
        exchange, side = request.exchange, self._threads.begin(purpose, "harness")
        start = _find_start(request, owner.mirror)
        messages = request.messages[start:]
        shared = messages
        if not (exchange.replaces_history or exchange.sent.body.get("compaction")):
            shared = messages[: heuristics.find_instruction(messages)]
        known = [held.identity for held in owner.mirror.held]
        inherits = bool(known) and [identity(m) for m in shared[: len(known)]] == known
        if (inherits and purpose == "summary") or exchange.replaces_history:
            # What the conversation gained since its last turn is what the summary stands for too.
            inherits = inherits or not known or carries_on(owner, list(map(identity, shared)))
            if inherits:
                owner.mirror.update(add, shared)
        if inherits:
            side.mirror.inherit(owner.mirror)
        scope: ev.Scope = "inherit" if inherits else "isolated"
        pushed = ev.FramePushed(owner.mirror.frame, scope, parallel=True, own_system=True)
        add(Draft(pushed, Goal(_SIDE_TITLES[purpose]), side.mirror.frame))
        side.mirror.update(add, messages)
        side.guessed = request.guessed
        self._write_call(add, request, side, purpose)
        response = exchange.wire.response
        said = response.messages if response and not exchange.replaces_history else []
        reply = "\n".join(message.text for message in said)
        failed = bool(exchange.note) and not exchange.running
        ending = ev.FramePopped("failed" if failed else "completed")
        add(Draft(ending, Outcome(reply), side.mirror.frame))
        side.popped = True
        if purpose == "summary" and not failed:
            owner.mirror.expected_summary = reply
            if exchange.replaces_history and response and inherits:
                seq = owner.mirror.replace(add, response.messages)
                self._hold(request, owner, seq)

    # History that the provider holds

    def _recall(self, add: AddDraft, request: _Request) -> Thread | None:
        """Bring a thread back to the history that a request names, and return that thread."""
        body, point = request.exchange.sent.body, None
        added: list[Message] = []
        if previous := server_state.get_previous_response(body):
            point, request.known = self._points.get(previous), previous in self._points
        elif name := server_state.get_conversation(body):
            point = self._conversations.get(name) or self._find_stored_point(request)
            edits = [edit for edit in self._edits if edit.conversation == name]
            added = [message for edit in edits for message in edit.added or ()]
            begun = point is not None or any(edit.created for edit in edits)
            request.known = begun and all(edit.added is not None for edit in edits)
        thread = point.load_thread() if point else None
        if point and thread:
            self._threads.resume(add, thread)
            thread.mirror.rewind(add, point.seq, point.load_mirror())
            request.known &= point.known and point.whole
        request.messages = added + request.messages
        request.held = len(added) + (len(thread.mirror.held) if thread else 0)
        return thread

    def _find_stored_point(self, request: _Request) -> _Point | None:
        head = self._threads.find_head(request.exchange.ids)
        turns = (
            self._history.state.turns.get(head.mirror.frame, []) if self._history and head else []
        )
        points = (self._points.get(call.event.response or "") for call in reversed(turns))
        return next(filter(None, points), None)

    def _hold(self, request: _Request, thread: Thread, seq: int, call: int | None = None) -> None:
        exchange = request.exchange
        body, wire = exchange.sent.body, exchange.wire
        name = server_state.get_conversation(body)
        if not (wire.response and (name or exchange.running or server_state.is_held(body))):
            return
        running = call if exchange.running else None
        snapshot = thread.mirror.snapshot()
        point = _Point(lambda: thread, lambda: snapshot, seq, request.known, wire.whole, running)
        if wire.response.id:
            self._points[wire.response.id] = point
        if name and not wire.error:
            self._conversations[name] = point
            self._edits[:] = [edit for edit in self._edits if edit.conversation != name]

    def _finish_background(self, add: AddDraft, fetched: FetchedResponse) -> None:
        response = fetched.wire.response
        point = self._points.get(response.id or "") if response else None
        if not (response and point and point.running_call):
            return
        add = partial(_add_at, add, fetched.answered)
        thread, call = point.load_thread(), point.running_call
        mirror, point.running_call = thread.mirror, None
        if mirror.is_at(point.load_mirror()):
            seq = _write_reply(add, mirror, response.messages, fetched.wire, call)
            thread.reply, thread.running = response.messages, False
            snapshot = mirror.snapshot()
            point.load_mirror, point.seq, point.whole = lambda: snapshot, seq or point.seq, True
        else:  # the thread has gone on without it
            mirror.stage(add, response.messages)
            _write_reply(add, mirror, [], fetched.wire, call)

    # One call

    def _write_call(
        self, add: AddDraft, request: _Request, thread: Thread, purpose: ev.Purpose
    ) -> None:
        exchange, mirror = request.exchange, thread.mirror
        sent, wire, response = exchange.sent, exchange.wire, exchange.wire.response
        mirror.open_with(add, sent.epoch)
        if not request.known:
            add(Draft(ev.GapFound("history"), Remark(_UNSEEN), mirror.frame))
        clearing = server_state.parse_clearing(sent.body, wire.body)
        if response:
            mirror.apply_clearing(add, clearing)
        if clearing.unknown:
            add(Draft(ev.GapFound("change"), Remark(_EDITED), mirror.frame))
        name = response.id if response else None
        model = (response and response.model) or optional_text(sent.body.get("model"))
        _write_inner_calls(add, wire, mirror.frame)
        said = response and not (exchange.running or exchange.replaces_history)
        reply = server_state.split_compactions(response.messages) if response and said else []
        if purpose == "turn" and server_state.find_last_compaction(reply) == 0:
            # The provider compacted first, so the summary is all that its model read.
            request.ignored += max(0, len(mirror.held) - request.held)
            mirror.compact_by_provider(add, reply.pop(0))
            request.held = 1
        notes = [exchange.note, _UNSEEN * (not request.known), _CLEARED * clearing.inexact]
        notes.append(_CHOICES * (sent.body.get("n") not in (None, 1)))
        last = [held.message for held in mirror.held[-1:]]
        called = ev.ModelCalled(
            model,
            purpose,
            format=sent.format,
            response=name,
            key=response_key(name, response.usage, last) if response and name else None,
            exact=request.known and not clearing.inexact,
            stop=response.stop_reason if response and wire.whole else None,
            guessed=request.guessed,
        )
        info = replace(_describe(request, thread), note=" ".join(filter(None, notes)))
        end = seq = add(Draft(called, info, mirror.frame))
        if not exchange.running:
            later = partial(_add_at, add, exchange.answered)
            end = _write_reply(later, mirror, reply, wire, seq, compacts=purpose == "turn") or seq
        thread.reply = reply if said and not exchange.note else None
        thread.running = exchange.running
        self._hold(request, thread, end, seq)


def _load_points(history: History, threads: Threads) -> dict[str, _Point]:
    """Return, by response id, the point after each stored turn. Its messages load on demand."""
    ends, points = _find_reply_ends(history), {}
    lacking: dict[str, int] = {}
    for record in history.state.gap_marks:
        if isinstance(record.event, ev.GapFound) and record.event.reason == "history":
            lacking.setdefault(record.frame, record.seq)
    for seq, call in history.state.calls.items():
        if call.number and call.event.response:
            end = ends.get(seq, seq)
            finished = bool(call.event.stop or (call.usage and not call.usage.partial))
            points[call.event.response] = _Point(
                partial(threads.get, call.frame.id),
                partial(_load_snapshot, history, call.frame, end),
                end,
                known=lacking.get(call.frame.id, seq) >= seq,
                whole=end > seq and finished,
                running_call=seq if end == seq and awaits_fetch(call) else None,
            )
    return points


def _load_snapshot(history: History, frame: Frame, at: int) -> MirrorSnapshot:
    return ContextMirror.of(history, frame, at=at).snapshot()


def _find_reply_ends(history: History) -> dict[int, int]:
    """Return, by a call's `seq`, the last event of the reply that follows it in its frame."""
    ends: dict[int, int] = {}
    replying: dict[str, int] = {}
    for record in history.state.records:
        call = replying.get(record.frame)
        match record.event:
            case ev.ModelCalled():
                replying[record.frame] = record.seq
            case ev.UsageReported(call=reported) if reported == call:
                ends[replying.pop(record.frame)] = record.seq
            case ev.MessageAdded(origin="model", staged=False) if call:
                ends[call] = record.seq
            case ev.MessageAdded(staged=False) | ev.Rewound() | ev.ContextRewritten():
                replying.pop(record.frame, None)
    return ends


def _find_start(request: _Request, mirror: ContextMirror) -> int:
    """Return where the messages begin that the model reads: at the provider's own summary."""
    if request.held:
        return 0  # what the provider holds is cut already
    sent, messages = request.exchange.sent, request.messages
    start = server_state.find_last_compaction(messages)
    if not start or sent.format == "anthropic":
        return start or 0
    # What precedes the summary of OpenAI's compact endpoint was kept, and is read.
    opens = bool(mirror.held) and mirror.held[0].identity == identity(messages[start])
    return start if opens and sent.body.get("context_management") else 0


def _describe(request: _Request, thread: Thread) -> CallInfo:
    sent, mirror = request.exchange.sent, thread.mirror
    messages = mirror.list_as_sent(request.held, request.ignored)
    info = describe_call(sent.body, sent.format, mirror.epoch, messages, request.held)
    failure = request.exchange.failure and request.exchange.failure.to_json()
    more = {"ignored": request.ignored, "thread": thread.key, "failure": failure}
    return replace(info, rendering=info.rendering | {k: v for k, v in more.items() if v})


def _write_inner_calls(add: AddDraft, wire: WireResponse, frame: str) -> None:
    name = wire.response.id if wire.response else None
    for number, (purpose, model, usage) in enumerate(server_state.list_passes(wire.response)[1:]):
        key = call_key(name, usage, number) if name else None
        seq = add(Draft(ev.ModelCalled(model, purpose, format="anthropic", key=key), None, frame))
        add(Draft(usage.reported(seq), None, frame))


def _write_reply(
    add: AddDraft,
    mirror: ContextMirror,
    reply: list[Message],
    wire: WireResponse,
    call: int,
    *,
    compacts: bool = True,
) -> int | None:
    """Write a reply and its usage, and return the `seq` of the last event, if there is one."""
    seq = None
    for message in reply:
        if compacts and server_state.is_compaction(message):
            seq = mirror.compact_by_provider(add, message)
        else:
            mirror.append(add, [message])
            seq = mirror.held[-1].seq
    if passes := server_state.list_passes(wire.response):
        usage = replace(passes[0][2].reported(call), partial=not wire.whole)
        seq = add(Draft(usage, None, mirror.frame))
    return seq


def _add_at(add: AddDraft, time: int | None, draft: Draft) -> int:
    draft.time = time or draft.time
    return add(draft)
