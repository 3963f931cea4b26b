"""Whether a request is a turn of a conversation that evs manages. In doubt, it is not."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from evs.agents.context_diff.client_history import make_key
from evs.agents.proxy.client_requests import list_client_messages, quotes_summary
from evs.agents.readers import heuristics
from evs.agents.readers.request_ids import RequestIds
from evs.eventstore.messages import Message
from evs.eventstore.records import tools_text
from evs.eventstore.tokens import estimate_message, estimate_tokens
from evs.providers import server_state
from evs.providers.requests import ParsedRequest

TELLING_MIN_CHARS = 40
"""A shorter reply, such as "Done.", may be any conversation's."""

_RANDOM_ID = re.compile(r"(?=[a-zA-Z]*\d)[a-zA-Z\d]{20}|[\da-f]{8}-[\da-f]{4}-")


@dataclass
class ClientRequest:
    sent: ParsedRequest
    ids: RequestIds

    @cached_property
    def keys(self) -> list[Hashable]:
        keyed = ((make_key(message), message) for message in self.sent.messages)
        return [(key, m.text) if m.role == "tool" else key for key, m in keyed if key]

    @cached_property
    def replies(self) -> list[Hashable]:
        keys = (make_key(m) for m in self.sent.messages if m.role == "assistant")
        return list(filter(None, keys))

    @cached_property
    def tools(self) -> list[str]:
        return [tool.name for tool in self.sent.epoch.tools]

    @property
    def estimated_tokens(self) -> int:
        epoch = self.sent.epoch
        opening = sum(map(estimate_tokens, (*epoch.system, tools_text(epoch.tools))))
        return opening + sum(map(estimate_message, self.sent.messages))

    @property
    def asks_for_summary(self) -> bool:
        guess = heuristics.guess_side_purpose(self.sent, continues=bool(self.replies), first=False)
        return (self.ids.purpose or guess) == "summary"

    def list_said(self, summary: str) -> list[Message]:
        """Return what the user and the model said, without the agent's own additions."""
        given = list_client_messages(self.sent, summary)
        own = (each.message for each in given if each.origin not in ("harness", "summary"))
        return [m for m in own if m.role in ("user", "assistant") and make_key(m)]

    def extends(self, other: "ClientRequest") -> bool:
        return self.keys[: len(other.keys)] == other.keys

    def is_side_call(self, *, continues: bool, first: bool) -> bool:
        if self.ids.purpose:
            return self.ids.purpose != "turn"
        if server_state.asks_for_compaction(self.sent.body):
            return True
        return bool(heuristics.guess_side_purpose(self.sent, continues=continues, first=first))


class MainThread:
    """One conversation of the user's, as far as its client has shown it."""

    def __init__(self, opening: ClientRequest) -> None:
        self.last = opening
        """The latest request that was answered, or else the first."""
        self.summary = ""
        """What the model wrote when the client last asked it for a summary."""
        self._is_summary_whole = False
        """That summary is of this conversation, up to its latest request."""
        self._reply: list[Hashable] = []
        self._telling: set[Hashable] = set()
        self._is_reply_unique = False
        """It has a tool call with a random id. Some servers only number their calls."""
        self._has_twin = False
        """Another conversation has opened in the same words."""

    def advance(self, request: ClientRequest, reply: Sequence[Message]) -> None:
        self.last = request
        self._reply = list(filter(None, map(make_key, reply)))
        telling = (m for m in reply if m.tool_calls or len(m.text) >= TELLING_MIN_CHARS)
        self._telling = set(filter(None, map(make_key, telling)))
        ids = (call.id for message in reply for call in message.tool_calls)
        self._is_reply_unique = any(_RANDOM_ID.search(each) for each in ids)

    def note_other(self, request: ClientRequest, own: ClientRequest) -> None:
        """Note a request of another conversation's, beside the latest of this one."""
        self._has_twin |= request.keys == own.keys and request.tools == own.tools

    def note_summary(self, request: ClientRequest, summary: str) -> None:
        """Note the reply to a request for a summary, which without an id may be any user's."""
        text, last = "\n".join(message.text for message in request.sent.messages), self.last
        prompts = [message for message in last.list_said(self.summary) if message.role == "user"]
        latest = (message.text.strip() for message in (*prompts[-1:], *last.sent.messages[-1:]))
        quoted = all(each.partition("\n")[0][:TELLING_MIN_CHARS] in text for each in latest)
        self.summary, self._is_summary_whole = summary, quoted

    def owns(self, request: ClientRequest) -> bool:
        """Return whether a request that has this thread's id, or like it none, is its next turn."""
        last, ids = self.last, request.ids
        if request.is_side_call(continues=bool(ids.thread) or request.extends(last), first=False):
            return False
        if ids.thread and not ids.purpose and last.tools and not request.tools:
            return False
        if ids.thread and not ids.shared:
            return True
        # A subagent that shares its parent's id still has a system text of its own.
        if ids.thread and request.sent.epoch.system[-1:] == last.sent.epoch.system[-1:]:
            return True
        if ids.thread and set(last.replies).intersection(request.replies):
            return True
        return self._is_carried_on(request)

    def _is_carried_on(self, request: ClientRequest) -> bool:
        last = self.last
        if self._telling.intersection(request.replies[-len(self._reply) - 1 :]) and (
            self._is_reply_unique or self._has_same_past(request)
        ):
            return True
        if self.summary and request.tools == last.tools:
            opening = (m.text for m in request.sent.messages[:4] if m.role != "tool")
            if any(quotes_summary(text, self.summary) for text in opening):
                return (
                    bool(request.ids.thread)
                    or self._is_summary_whole
                    or self._has_same_past(request)
                    or request.extends(last)
                )
        if not request.extends(last):
            return False
        new = request.replies[len(last.replies) :]
        if new:
            return not self._has_twin or not self._reply or new[0] in self._reply
        return request.tools == last.tools and request.sent.epoch.system == last.sent.epoch.system

    def _has_same_past(self, request: ClientRequest) -> bool:
        """Two users can get the same reply, so all that led to it must be this one's too."""
        said = list(map(make_key, request.list_said(self.summary)))
        before = [*map(make_key, self.last.list_said(self.summary)), *self._reply]
        end = max((n for n, key in enumerate(said, 1) if key in self._reply), default=0)
        ending = min(end, len(self._reply) + 1)
        return (
            end > 0
            and set(said[:end]) <= set(before)
            and said[end - ending : end] == before[-ending:]
        )
