"""A run of raw requests as one session: which conversation each belongs to, and why it was made.

Subagents and side calls (titles, summaries) arrive between the main thread's requests. Each gets
a frame, so that it replays exactly and is not counted as a main call. What is written for a
request depends only on those before it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from evs.agents.context_diff.diff import identity
from evs.agents.readers import any_agent, heuristics
from evs.agents.readers.fields import call_key, optional_text, title_from
from evs.agents.readers.mirror import AddDraft, ContextMirror
from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch, Goal, Outcome, SessionInfo
from evs.eventstore.messages import Message, Text
from evs.eventstore.records import Draft
from evs.projections.history import History
from evs.providers.parser import Response
from evs.providers.requests import ParsedRequest
from evs.providers.verbatim import describe_call

THREADS_MAX = 64
"""A request is compared with this many of the latest conversations, and the main one."""

_SIDE_TITLES = {"summary": "Summariser call", "title": "Title call", "other": "Side call"}


@dataclass(frozen=True)
class Exchange:
    sent: ParsedRequest
    response: Response | None = None
    note: str = ""
    """Why there is no response, or what it lacks."""
    answered: int | None = None
    """When the response ended, in microseconds."""


@dataclass(eq=False)
class _Thread:
    mirror: ContextMirror
    parent: "_Thread | None" = None
    prompt: str = ""
    calls: int = 0
    response: str | None = None
    """The id of its latest response."""
    reply: list[Message] | None = None
    """Its latest reply, if that is known."""
    children: list["_Thread"] = field(default_factory=list)
    """Those that have not been popped."""

    @property
    def waiting(self) -> bool:
        """Whether a tool of its own may be running."""
        if self.reply is None:
            return bool(self.mirror.epoch.tools)
        return any(message.tool_calls for message in self.reply)


class RequestTracker:
    def __init__(self) -> None:
        self._main = self._latest = _Thread(ContextMirror())
        self._others: list[_Thread] = []
        self._frames = 0
        self._restarted = False

    @classmethod
    def of(cls, history: History) -> "RequestTracker":
        """A tracker that carries on a stored session."""
        tracker, state = cls(), history.state
        tracker._frames = len(state.frames) - 1
        names = [name for name in state.turns if name != ev.ROOT][-THREADS_MAX:]
        for name in (ev.ROOT, *names):
            frame, turns = state.frames[name], state.turns[name]
            thread = _Thread(ContextMirror.of(history, frame), calls=len(turns))
            thread.response = turns[-1].event.response if turns else None
            if turns and frame.view is not turns[-1].view:
                thread.reply = thread.mirror.messages[turns[-1].view.length :]
            if name == ev.ROOT:
                tracker._main = tracker._latest = thread
                continue
            thread.parent = tracker._main
            tracker._others.append(thread)
            if frame.status == "active":
                tracker._main.children.append(thread)
        return tracker

    def record(self, add: AddDraft, exchange: Exchange) -> None:
        sent = exchange.sent
        messages = heuristics.split_injected(sent)
        thread = self._holder(sent)
        held = len(thread.mirror.held) if thread else 0
        messages = thread.mirror.messages + messages if thread else messages
        identities = [identity(message) for message in messages]
        thread = thread or self._continued(sent.epoch, messages, identities)
        purpose = heuristics.guess_side_purpose(
            sent, continues=bool(thread), first=not self._main.calls
        )
        if purpose and not held:
            self._side_call(add, exchange, purpose, thread, messages)
            return
        self._latest = thread = thread or self._unmatched(add, sent.epoch, messages)
        self._pop_children(add, thread, messages)
        if thread is self._main and not thread.calls and (prompt := _prompt(messages)):
            add(Draft(ev.SessionDescribed(), SessionInfo(title=title_from(prompt))))
        thread.mirror.update(add, messages, identities)
        self._call(add, exchange, thread.mirror, "turn", held)
        thread.calls += 1
        thread.reply = exchange.response.messages if exchange.response else None
        thread.response = exchange.response.id if exchange.response else thread.response

    def _threads(self) -> list[_Thread]:
        return [self._main, *self._others[: -THREADS_MAX - 1 : -1]]

    def _holder(self, sent: ParsedRequest) -> _Thread | None:
        """The conversation that the provider keeps, and that this request only adds to."""
        previous = sent.body.get("previous_response_id")
        if not previous and sent.body.get("conversation") and self._main.calls:
            return self._main
        return next((t for t in self._threads() if previous and t.response == previous), None)

    def _continued(
        self, epoch: Epoch, messages: Sequence[Message], identities: Sequence[Hashable]
    ) -> _Thread | None:
        """The conversation that shares the most with these messages, reminders aside."""
        roles = {
            said: message.role
            for said, message in zip(identities, messages, strict=True)
            if not any_agent.is_injected(message)
        }
        answered = "assistant" in roles.values()
        best, most = None, (0, False)
        for thread in self._threads():
            shared = [roles[h.identity] for h in thread.mirror.held if h.identity in roles]
            alike = _alike(thread.mirror.epoch, epoch)
            # A title call repeats the user's words too, but nothing of the model's.
            if shared and (alike or answered) and (len(shared), alike) > most:
                best, most = thread, (len(shared), alike)
        return best

    def _unmatched(self, add: AddDraft, epoch: Epoch, messages: Sequence[Message]) -> _Thread:
        """Where a request belongs that shares no message with any conversation."""
        main = self._main
        alike = [thread for thread in self._threads() if _alike(thread.mirror.epoch, epoch)]
        if not main.calls:
            return main
        if summarised := [thread for thread in alike if thread.mirror.expected_summary is not None]:
            return summarised[0]
        if alike and any(map(heuristics.reads_as_summary, messages)):
            return self._latest if self._latest in alike else alike[0]
        answered = any(message.role == "assistant" for message in messages)
        if main in alike and answered and not self._restarted:
            return main
        preliminary = main.calls == 1 and not main.mirror.epoch.tools and bool(epoch.tools)
        finished = not main.waiting and (main in alike or not (main.mirror.epoch.tools or answered))
        if preliminary or (finished and not answered):
            main.mirror.clear(add)
            self._restarted = True
            return main
        return self._push(add, messages)

    def _push(self, add: AddDraft, messages: Sequence[Message]) -> _Thread:
        prompt = _prompt(messages)
        callers = (t for t in self._threads() if _call_with(prompt, t.reply or ()))
        parent = next(callers, self._main)
        frame = self._frame("agent")
        pushed = ev.FramePushed(parent.mirror.frame, "isolated", parallel=True, own_system=True)
        add(Draft(pushed, Goal(title_from(prompt) or "Subagent", brief=prompt), frame))
        thread = _Thread(ContextMirror(frame, "harness"), parent, prompt)
        parent.children.append(thread)
        self._others = [*self._others[-THREADS_MAX:], thread]
        return thread

    def _frame(self, prefix: str) -> str:
        self._frames += 1
        return f"{prefix}-{self._frames}"

    def _pop_children(self, add: AddDraft, thread: _Thread, messages: Sequence[Message]) -> None:
        for child in [c for c in thread.children if c.reply is None or not c.waiting]:
            if child.reply is None:
                call = _call_with(child.prompt, messages)
                ending = [m for m in messages if m.tool_result and m.tool_result.call_id == call]
            else:
                ending = [m for m in child.reply if any(type(b) is Text for b in m.blocks)]
            summary = ending[-1].text if ending else ""
            add(Draft(ev.FramePopped(), Outcome(summary), child.mirror.frame))
            thread.children.remove(child)

    def _side_call(
        self,
        add: AddDraft,
        exchange: Exchange,
        purpose: ev.Purpose,
        thread: _Thread | None,
        messages: list[Message],
    ) -> None:
        owner = (thread or self._latest).mirror
        mirror = ContextMirror(self._frame(purpose), "harness")
        known = [held.identity for held in owner.held]
        inherits = bool(known) and [identity(m) for m in messages[:-1][: len(known)]] == known
        if inherits:
            # What the conversation gained since its last turn is what the summary stands for too.
            owner.update(add, messages[:-1])
            mirror.held = list(owner.held)
        scope: ev.Scope = "inherit" if inherits else "isolated"
        pushed = ev.FramePushed(owner.frame, scope, parallel=True, own_system=True)
        add(Draft(pushed, Goal(_SIDE_TITLES[purpose]), mirror.frame))
        mirror.update(add, messages)
        self._call(add, exchange, mirror, purpose, 0)
        reply = "\n".join(m.text for m in exchange.response.messages) if exchange.response else ""
        failed = exchange.response is None and bool(exchange.note)
        add(
            Draft(ev.FramePopped("failed" if failed else "completed"), Outcome(reply), mirror.frame)
        )
        if purpose == "summary" and not failed:
            owner.expected_summary = reply

    def _call(
        self,
        add: AddDraft,
        exchange: Exchange,
        mirror: ContextMirror,
        purpose: ev.Purpose,
        held: int,
    ) -> None:
        sent, response = exchange.sent, exchange.response
        mirror.open_with(add, sent.epoch)
        info = describe_call(sent.body, sent.format, mirror.epoch, mirror.messages, held)
        unseen = bool(sent.body.get("previous_response_id")) and not held
        lack = "The provider held earlier messages that were not recorded." if unseen else ""
        name = response.id if response else None
        model = (response and response.model) or optional_text(sent.body.get("model"))
        usage = response.usage if response else None
        called = ev.ModelCalled(
            model,
            purpose,
            format=sent.format,
            response=name,
            key=call_key(name, usage, mirror.messages[-1:]) if name else None,
            exact=not unseen,
        )
        seq = add(Draft(called, replace(info, note=exchange.note or lack), mirror.frame))
        if response is None:
            return

        def add_later(draft: Draft) -> int:
            draft.time = exchange.answered or draft.time
            return add(draft)

        mirror.append(add_later, response.messages)
        if usage:
            add_later(Draft(usage.reported(seq), None, mirror.frame))


def _alike(one: Epoch, other: Epoch) -> bool:
    """Whether two requests seem to be the same agent's. Its system text may hold the time."""
    names = [tool.name for tool in one.tools]
    same_tools = names == [tool.name for tool in other.tools]
    return same_tools and (bool(names) or one.system == other.system)


def _prompt(messages: Sequence[Message]) -> str:
    asked = (m.text for m in messages if m.role == "user" and not any_agent.is_injected(m))
    return next(asked, "")


def _call_with(prompt: str, messages: Sequence[Message]) -> str | None:
    """The id of the latest tool call that has this prompt as an argument."""
    calls = (call for message in reversed(messages) for call in message.tool_calls)
    return next((call.id for call in calls if prompt in call.arguments().values()), None)
