"""How a thread's agent uses the cache, from what is known of it and never from reported usage."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from evs.eventstore.bodies import CallInfo
from evs.eventstore.events import ROOT, SessionStarted
from evs.eventstore.messages import Thinking
from evs.projections.history import History
from evs.providers.prompt_cache import CACHE_LIFE_S, LONG_CACHE_LIFE_S, get_cache_rules
from evs.runtime.simulation.script import CallAction, MessageAction, ThreadScript

# On a subscription, Claude Code asks for an hour on its main thread. This is the first release
# that has been seen to. The log does not say how the user paid.
_CLAUDE_CODE_LONG_CACHE = [2, 1, 25]


@dataclass(frozen=True)
class CacheSettings:
    life_s: int = CACHE_LIFE_S
    stock_tokens: int = 0
    """System text that every session of the agent sends, and that is therefore always cached."""
    thinking: frozenset[CallAction] = frozenset()
    """The calls that were made with thinking switched on."""

    @classmethod
    def of(cls, history: History, thread: ThreadScript, life_s: int | None) -> Self:
        """`life_s` is what the user says, if anything."""
        first = thread.calls[0].call
        stock = getattr(first.epoch.event, "system_tokens", 0) if first.epoch else 0
        long = history.body(first.record, CallInfo).rendering.get("cache") == "1h" or (
            history.agent == "claude-code"
            and thread.id == ROOT
            and _version(history) >= _CLAUDE_CODE_LONG_CACHE
        )
        usual = LONG_CACHE_LIFE_S if long else CACHE_LIFE_S
        return cls(life_s or usual, stock if history.agent == "codex" else 0, _thinking(thread))


def _thinking(thread: ThreadScript) -> frozenset[CallAction]:
    """Logs seldom hold the switch. With it on, though, a turn's first reply begins by thinking."""
    found: set[CallAction] = set()
    on, new_turn = False, True
    for action, following in pairwise([*thread.actions, None]):
        if type(action) is MessageAction:
            new_turn |= action.entry.added.origin == "person"
        elif (
            type(action) is CallAction
            and get_cache_rules(action.call.event.model).thinks_on_request
        ):
            if (
                new_turn
                and type(following) is MessageAction
                and following.message.role == "assistant"
            ):
                on, new_turn = any(type(b) is Thinking for b in following.message.blocks), False
            if on:
                found.add(action)
    return frozenset(found)


def _version(history: History) -> list[int]:
    start = history.state.records[0].event
    text = start.agent_version if isinstance(start, SessionStarted) else None
    return [int(part) for part in re.findall(r"\d{1,9}", text or "")[:3]]
