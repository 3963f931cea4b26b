"""What providers say of their prompt caches, by model."""

import re
from dataclasses import dataclass
from functools import cache

from evs.eventstore.events import UsageReported

CACHE_LIFE_S = 300
LONG_CACHE_LIFE_S = 3600
CACHE_MIN_TOKENS = 1024
"""No provider caches a shorter prompt."""

_MIN_TOKENS = {
    r"claude-(opus-4[-.][56]|haiku-4[-.]5)|gemini-[3-9]": 4096,
    r"claude-(sonnet-4[-.]6|3-(5-)?haiku)|gemini-2\.5": 2048,
}
_THINKS_ON_REQUEST = r"claude-(3-7|(opus|sonnet|haiku)-4([-.][15]|-20|$))"
_SHEDS_THINKING = r"claude-(3|opus-4([-.]1|-20|$)|(sonnet|haiku)-4([-.]5|-20|$))|gpt-5|^o\d"

# Anthropic's time is a minimum, after which an entry goes "promptly". OpenAI gives 5 to 10 minutes.
_CLAUDE_GRACE_S = 15
_OTHER_GRACE_S = 150

NO_WRITE_CHARGE = frozenset({"github-copilot"})
"""Gateways that cache for any model by themselves, and report reads alone."""


@dataclass(frozen=True)
class CacheRules:
    min_tokens: int
    """Nothing shorter is cached."""
    grace_s: int
    """How long an entry outlasts the time that was promised."""
    thinks_on_request: bool
    """Thinking is a switch, and flipping it loses the cached messages. Later models choose."""
    sheds_thinking: bool
    """A turn's thinking is dropped once the user speaks again."""


def get_cache_life_s(usage: UsageReported, before: int = CACHE_LIFE_S) -> int:
    """Return how long a call's cache entry lasts. One that wrote nothing renews what was there."""
    if not usage.cache_write:
        return before
    return LONG_CACHE_LIFE_S if usage.cache_write_1h else CACHE_LIFE_S


@cache
def get_cache_rules(model: str | None) -> CacheRules:
    name = (model or "").lower()
    minimums = (tokens for pattern, tokens in _MIN_TOKENS.items() if re.search(pattern, name))
    return CacheRules(
        next(minimums, CACHE_MIN_TOKENS),
        _CLAUDE_GRACE_S if "claude" in name else _OTHER_GRACE_S,
        bool(re.search(_THINKS_ON_REQUEST, name)),
        bool(re.search(_SHEDS_THINKING, name)),
    )
