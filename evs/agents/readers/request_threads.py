"""The threads of a run of raw requests, and which of them a request belongs to.

An agent's ids decide where it sends them. Without ids, the main thread is the first conversation
and the requests that carry on its history. Every other placement is a guess, and is marked as one.

A client in a program may serve many users. There a request joins a thread only on evidence in its
messages, and otherwise begins a conversation of its own.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from evs.agents.context_diff.diff import identity
from evs.agents.readers import any_agent, heuristics
from evs.agents.readers.fields import title_from
from evs.agents.readers.mirror import AddDraft, ContextMirror
from evs.agents.readers.request_ids import RequestIds
from evs.eventstore import events as ev
from evs.eventstore.bodies import CallInfo, Epoch, Goal, Outcome
from evs.eventstore.messages import Message, Origin, Text, ToolCall
from evs.eventstore.records import Draft
from evs.projections.history import History
from evs.projections.state import Call
from evs.providers.requests import ParsedRequest

THREADS_MAX = 64
"""A request without an id of its own is compared with this many of the latest threads."""

_QUOTE_CHARS = 60
_TASK_MIN_CHARS = 20
"""A shorter argument of a tool call may be inside any prompt by chance."""

CONVERSATION = "conversation"
"""Opens the name of a frame in which a user talks, beside the main thread."""


@dataclass(eq=False)
class Thread:
    mirror: ContextMirror
    key: str = ""
    """The `RequestIds.thread` of its requests."""
    guessed: bool = False
    parent: "Thread | None" = None
    prompt: str = ""
    calls: int = 0
    reply: list[Message] | None = None
    """Its latest reply, if that is known whole."""
    running: bool = False
    """Its latest reply is being written in the background."""
    popped: bool = False
    restarted: bool = False
    children: list["Thread"] = field(default_factory=list)
    """Those that have not been popped."""

    @property
    def waiting(self) -> bool:
        """Whether its reply, or a tool of its own, may be running."""
        if self.reply is None:
            return self.running or bool(self.mirror.epoch.tools)
        return any(message.tool_calls for message in self.reply)


class Threads:
    def __init__(self, history: History | None = None, *, many_users: bool = False) -> None:
        """Start with no thread, or with those of a stored session."""
        self._many_users = many_users
        self._history = history
        self._by_frame: dict[str, Thread] = {} if history else {ev.ROOT: Thread(ContextMirror())}
        self._heads: dict[str, str] = {}
        """The frame that each id names."""
        self._frames = len(history.state.frames) - 1 if history else 0
        self.main = self.latest = self.get(ev.ROOT)
        self._guessed: list[Thread] = []
        if history:
            self._load(history)

    def _load(self, history: History) -> None:
        firsts = [turns[0] for turns in history.state.turns.values() if turns]
        infos = history.bodies([call.record for call in firsts], CallInfo)
        guessed = []
        for call, info in zip(firsts, infos, strict=True):
            key = info.rendering.get("thread", "")
            if call.frame.id == ev.ROOT or (key and key not in self._heads):
                self._heads[key] = call.frame.id
            else:
                guessed.append(call.frame.id)
        self._guessed = [self.get(name) for name in guessed[-THREADS_MAX:]]
        for name in list(self._heads.values())[-THREADS_MAX:]:
            self.get(name)

    def get(self, name: str) -> Thread:
        """Return a frame's thread. One that is only stored is loaded when first needed."""
        if name in self._by_frame:
            return self._by_frame[name]
        history = self._history
        assert history is not None
        frame, turns = history.state.frames[name], history.state.turns.get(name, [])
        talks = name == ev.ROOT or name.startswith(CONVERSATION)
        mirror = ContextMirror.of(history, frame, "person" if talks else "harness")
        thread = self._by_frame[name] = Thread(mirror, calls=len(turns))
        if turns:
            thread.key = history.body(turns[0].record, CallInfo).rendering.get("thread", "")
            thread.guessed = name != ev.ROOT and name not in self._heads.values()
            if frame.view is not turns[-1].view:
                thread.reply = mirror.messages[turns[-1].view.length :]
            thread.running = thread.reply is None and awaits_fetch(turns[-1])
        if frame.parent and not talks:
            thread.parent, thread.popped = self.get(frame.parent.id), frame.status != "active"
            if not thread.popped:
                thread.parent.children.append(thread)
        return thread

    def find_head(self, ids: RequestIds) -> Thread | None:
        """Return the thread that the ids name, or the main one if there are none."""
        if ids.thread in self._heads:
            return self.get(self._heads[ids.thread])
        return self.main if not ids.thread or not (self.main.calls or ids.parent) else None

    def open_head(self, add: AddDraft, ids: RequestIds, messages: Sequence[Message]) -> Thread:
        """Return the thread that the ids name, which is begun if it is new."""
        head = self.find_head(ids)
        if head is None:
            parent = self.get(self._heads.get(ids.parent, ev.ROOT)) if ids.parent else None
            head = self._push(add, parent, messages)
        if ids.thread:
            head.key, self._heads[ids.thread] = ids.thread, head.mirror.frame
        return head

    def _list_family(self, head: Thread) -> list[Thread]:
        return [head, *(thread for thread in reversed(self._guessed) if thread.key == head.key)]

    def find_continued(
        self,
        head: Thread,
        epoch: Epoch,
        messages: Sequence[Message],
        identities: Sequence[Hashable],
    ) -> Thread | None:
        """Return the thread under an id that shares the most with these messages."""
        roles = {
            said: message.role
            for said, message in zip(identities, messages, strict=True)
            if not any_agent.is_injected(message)
        }
        answered = "assistant" in roles.values()
        best, most = None, (False, 0, False, 0)
        apart = self._many_users and not head.key
        for thread in self._list_family(head):
            held = thread.mirror.held
            shared = [roles[each.identity] for each in held if each.identity in roles]
            summarised = thread.mirror.expected_summary is not None
            alike = _is_alike(thread.mirror.epoch, epoch) or (summarised and bool(epoch.tools))
            extends = apart and [each.identity for each in held] == list(identities[: len(held)])
            score = (extends, len(shared), alike, len(shared) - len(held))
            # A title call repeats the user's words too, but nothing of the model's.
            if not (shared and (alike or answered) and score > most):
                continue
            if apart and not _proves(thread, shared, messages, identities):
                continue
            if "assistant" in shared or not _is_twin(thread, messages):
                best, most = thread, score
        return best

    def place_unmatched(
        self, add: AddDraft, head: Thread, sent: ParsedRequest, messages: Sequence[Message]
    ) -> Thread:
        """Return the likeliest thread for a request that carries on none."""
        family, epoch = self._list_family(head), sent.epoch
        alike = [thread for thread in family if _is_alike(thread.mirror.epoch, epoch)]
        if not head.calls:
            return head
        if self._many_users and not head.key:
            return self._place_apart(add, family, messages)
        if summarised := [thread for thread in alike if thread.mirror.expected_summary is not None]:
            return summarised[0]
        if alike and any(map(heuristics.reads_as_summary, messages)):
            return self.latest if self.latest in alike else alike[0]
        prompt = find_prompt(messages)
        caller = next((t for t in family if _find_call(prompt, t.reply or ())), None)
        twin = any(thread.prompt == prompt for thread in family[1:])
        answered = any(message.role == "assistant" for message in messages)
        if head in alike and answered and not (head.restarted or twin):
            return head
        preliminary = head.calls == 1 and not head.mirror.epoch.tools and bool(epoch.tools)
        finished = not head.waiting and (head in alike or not head.mirror.epoch.tools)
        # Where replies are not logged: Claude's agents give a subagent other tools than their own.
        unlogged = head.reply is None and not head.running
        finished |= unlogged and head in alike and sent.format == "anthropic" and not twin
        if (preliminary and not head.running) or (finished and not answered):
            head.mirror.clear(add)
            head.restarted = True
            return head
        return self._push_guessed(add, caller or head, head.key, messages)

    def _place_apart(
        self, add: AddDraft, family: list[Thread], messages: Sequence[Message]
    ) -> Thread:
        """Return the thread whose summary a request holds, or else a new one."""
        if summarised := [thread for thread in family if _holds_summary(thread, messages)]:
            return summarised[0]
        prompt = find_prompt(messages)
        callers = [thread for thread in family if _passes_on(thread.reply or (), prompt)]
        return self._push_guessed(add, callers[0] if len(callers) == 1 else None, "", messages)

    def find_owner(self, messages: Sequence[Message]) -> Thread:
        """Return the thread that a side call is about, where it carries on none."""
        if not self._many_users:
            return self.latest
        text = "\n".join(message.text for message in messages)

        def count_quoted_chars(thread: Thread) -> int:
            said = {held.message.text[:_QUOTE_CHARS] for held in thread.mirror.held}
            return sum(len(opening) for opening in said if opening in text)

        return max([self.latest, *self._list_family(self.main)], key=count_quoted_chars)

    def _push_guessed(
        self, add: AddDraft, parent: Thread | None, key: str, messages: Sequence[Message]
    ) -> Thread:
        thread = self._push(add, parent, messages)
        thread.key, thread.guessed = key, True
        self._guessed = [*self._guessed[1 - THREADS_MAX :], thread]
        return thread

    def _push(self, add: AddDraft, parent: Thread | None, messages: Sequence[Message]) -> Thread:
        """Begin a subagent's thread, or without a parent another conversation of the user's."""
        prompt = find_prompt(messages)
        origin: Origin = "harness" if parent else "person"
        thread = self.begin("agent" if parent else CONVERSATION, origin)
        thread.parent, thread.prompt = parent, prompt
        above = (parent or self.main).mirror.frame
        pushed = ev.FramePushed(above, "isolated", parallel=True, own_system=True)
        title = title_from(prompt) or ("Subagent" if parent else "Conversation")
        add(Draft(pushed, Goal(title, brief=prompt if parent else ""), thread.mirror.frame))
        if parent:
            parent.children.append(thread)
        self._by_frame[thread.mirror.frame] = thread
        return thread

    def begin(self, prefix: str, origin: Origin) -> Thread:
        """Return a thread with a new frame's name. The caller pushes the frame."""
        self._frames += 1
        return Thread(ContextMirror(f"{prefix}-{self._frames}", origin))

    def resume(self, add: AddDraft, thread: Thread) -> None:
        if thread.popped:
            add(Draft(ev.FrameResumed(parallel=True), None, thread.mirror.frame))
            thread.popped = False
            if thread.parent:
                thread.parent.children.append(thread)

    def pop_children(self, add: AddDraft, thread: Thread, messages: Sequence[Message]) -> None:
        """End the subagents that have finished, now that their parent goes on."""
        for child in list(thread.children):
            if child.running or (child.reply is not None and child.waiting):
                continue
            if child.reply is None:
                call = _find_call(child.prompt, messages)
                ending = [m for m in messages if m.tool_result and m.tool_result.call_id == call]
            else:
                ending = [m for m in child.reply if any(type(b) is Text for b in m.blocks)]
            summary = ending[-1].text if ending else ""
            add(Draft(ev.FramePopped(), Outcome(summary), child.mirror.frame))
            thread.children.remove(child)
            child.popped = True


def awaits_fetch(call: Call) -> bool:
    """Return whether a stored call got a response's id and no end, as in the background."""
    event = call.event
    return event.format == "responses" and bool(event.response) and not (call.usage or event.stop)


def carries_on(thread: Thread, identities: Sequence[Hashable]) -> bool:
    """Return whether a request holds a thread's whole context, or one of its model's replies."""
    given, held = set(identities), thread.mirror.held
    kept = [each.message.role for each in held if each.identity in given]
    return len(kept) == len(held) or "assistant" in kept


def find_prompt(messages: Sequence[Message]) -> str:
    asked = (m.text for m in messages if m.role == "user" and not any_agent.is_injected(m))
    return next(asked, "")


def _proves(
    thread: Thread,
    shared: Sequence[str],
    messages: Sequence[Message],
    identities: Sequence[Hashable],
) -> bool:
    """Return whether a request is surely a thread's, given the roles of the messages in common.

    Two users may open with the same words, or get the same short reply. Both at once is evidence,
    as is a tool call, which has an id.
    """
    held, given = thread.mirror.held, set(identities)
    if len(shared) == len(held) or "tool" in shared or _holds_summary(thread, messages):
        return True
    if any(each.message.tool_calls and each.identity in given for each in held):
        return True
    if len(held) > 2 and set(shared) == {"assistant"}:  # a window that holds only the last reply
        return held[-1].identity in given and len(held[-1].message.text) >= _QUOTE_CHARS
    return "assistant" in shared and len(set(shared)) > 1


def _holds_summary(thread: Thread, messages: Sequence[Message]) -> bool:
    written = max((thread.mirror.expected_summary or "").splitlines(), key=len, default="").strip()
    return bool(written) and any(written in message.text for message in messages)


def _passes_on(reply: Sequence[Message], prompt: str) -> bool:
    """Return whether a prompt is an argument of a reply's tool call, or holds a long one."""
    values = (v for m in reply for call in m.tool_calls for v in call.arguments().values())
    return any(
        value == prompt or (len(value) >= _TASK_MIN_CHARS and value in prompt)
        for value in values
        if type(value) is str
    )


def _is_twin(thread: Thread, messages: Sequence[Message]) -> bool:
    """Whether a request that shares no reply with a thread is another one that opens alike.

    A user can take a reply back and ask again. Nobody does that to a subagent.
    """
    if thread.running:
        return True
    if thread.parent is None or thread.mirror.expected_summary is not None:
        return False
    replies = {_identify_reply(m) for m in messages if m.role == "assistant"}
    if not replies:
        answered = any(held.message.role == "tool" for held in thread.mirror.held)
        over = answered or thread.popped or thread.reply is not None
        return over and not any(map(heuristics.reads_as_summary, messages[1:]))
    own = {_identify_reply(m) for m in thread.mirror.messages if m.role == "assistant"}
    return (
        bool(own) and not own & replies and not any(map(heuristics.reads_as_summary, messages[1:]))
    )


def _identify_reply(message: Message) -> Hashable:
    """What is left of a reply when a framework sends it back without its reasoning."""
    kind = ToolCall if message.tool_calls else Text
    blocks = tuple(block for block in message.blocks if type(block) is kind)
    return identity(Message("assistant", blocks or message.blocks))


def _is_alike(one: Epoch, other: Epoch) -> bool:
    """Whether two requests seem to be the same agent's. Its system text may hold the time."""
    names = [tool.name for tool in one.tools]
    same_tools = names == [tool.name for tool in other.tools]
    return same_tools and (bool(names) or one.system == other.system)


def _find_call(prompt: str, messages: Sequence[Message]) -> str | None:
    """The id of the latest tool call that has this prompt as an argument."""
    calls = (call for message in reversed(messages) for call in message.tool_calls)
    return next((call.id for call in calls if prompt in call.arguments().values()), None)
