"""The layers that shrink tool output with no model: `Truncate` cuts it, `Mask` removes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from evs.errors import BadPolicy
from evs.eventstore.events import MessagesMasked
from evs.eventstore.records import Draft, draft_mask, draft_truncation
from evs.eventstore.tokens import estimate_tokens
from evs.projections.view import Entry
from evs.providers.prompt_cache import CACHE_LIFE_S, LONG_CACHE_LIFE_S
from evs.runtime.cuts import MARKED_MIN_TOKENS, clip_message, format_recall_hint
from evs.runtime.policies.situation import UNLIMITED, Situation, check_range

_SHARE_MIN_TOKENS = 500
_PLACEHOLDER_TOKENS = 24
_WORTH_MASKING_TOKENS = 3 * _PLACEHOLDER_TOKENS
_IDLE, _PRESSURE = "idle", "pressure"


@dataclass(frozen=True)
class Truncate:
    """Cut a tool's output at that tool's limit, before the model first sees it.

    Limits are in recorded estimates, which never move, so an output is cut once or never.
    """

    max_tokens: int = 10_000
    max_share: float = 0.125
    """No output takes more of the budget than this, unless `tools` names its tool."""
    tools: Mapping[str, int] = field(default_factory=dict)
    """Limits by a tool's name, or by a pattern such as `mcp__*`."""
    spill_tokens: int = 50_000
    """An output larger than this and than its limit leaves only a preview."""
    preview_tokens: int = 500

    def __post_init__(self) -> None:
        sizes = ("max_tokens", "spill_tokens", "preview_tokens")
        check_range(self, MARKED_MIN_TOKENS, UNLIMITED, *sizes)
        check_range(self, 0, 1, "max_share")
        for tool, tokens in self.tools.items():
            if tokens < MARKED_MIN_TOKENS:
                raise BadPolicy(f"Truncate: the limit of {tool} must be at least 80, not {tokens}.")

    def decide(self, situation: Situation) -> list[Draft]:
        share = max(_SHARE_MIN_TOKENS, int(self.max_share * situation.budget.tokens))
        usual = min(self.max_tokens, share)
        drafts = []
        for entry in _find_candidates(situation, min([usual, *self.tools.values()])):
            limit = self._limit(situation.tool_of(entry), usual)
            if entry.tokens > limit:
                spilled = entry.tokens > self.spill_tokens
                tokens = min(limit, self.preview_tokens) if spilled else limit
                [whole] = situation.history.messages([entry])
                shown = clip_message(whole, entry.seq, tokens, estimate_tokens)
                frame = situation.frame.id
                drafts.append(draft_truncation(entry.seq, shown, frame, spilled=spilled))
        return drafts

    def _limit(self, tool: str, usual: int) -> int:
        if tool in self.tools:
            return self.tools[tool]
        if tool == "recall":  # it is how cut text comes back, and it has pages of its own
            return UNLIMITED
        return next((n for pattern, n in self.tools.items() if fnmatchcase(tool, pattern)), usual)


def _find_candidates(situation: Situation, over_tokens: int) -> list[Entry]:
    """The large results. What lies behind a whole budget of other text must go in any case."""
    found, left = [], situation.budget.tokens
    for entry in situation.backwards():
        if (
            entry.tokens > over_tokens
            and entry.added.kind == "tool_result"
            and not entry.changed_by
        ):
            found.append(entry)
        elif (left := left - entry.tokens) < 0:
            break
    return found[::-1]


@dataclass(frozen=True)
class Mask:
    """Replace old tool results by a line each, when that is worth the cache that it breaks."""

    at: float = 0.9
    at_tokens: int = 30_000
    """There is pressure above this share of the conversation's room, or above these tokens."""
    idle_s: float = CACHE_LIFE_S
    """How long the provider keeps a cache. After a write to the one-hour cache, an hour."""
    keep_results: int = 5
    keep_share: float = 0.15
    keep_tokens: int = 8_000
    """The latest results stay, within all three limits. One that the model has not seen stays."""
    keep_tools: tuple[str, ...] = ()
    min_tokens: int = 1_000
    """The least that any batch frees."""
    batch_share: float = 0.5
    batch_tokens: int = 15_000
    """A batch under pressure frees at least this share of the room, or these tokens."""
    payback_calls: float = 20
    """Under pressure, a batch must have paid for itself after this many calls."""
    write_price: float = 1.25
    read_price: float = 0.1

    def __post_init__(self) -> None:
        check_range(self, 0, 1, "at", "keep_share", "batch_share")
        counts = ("at_tokens", "idle_s", "keep_results", "keep_tokens", "min_tokens")
        check_range(self, 0, UNLIMITED, *counts)
        check_range(
            self, 0, UNLIMITED, "batch_tokens", "payback_calls", "write_price", "read_price"
        )

    def decide(self, situation: Situation) -> list[Draft]:
        idle = self._cache_is_cold(situation)
        pressure = situation.above(self.at) or situation.conversation_tokens > self.at_tokens
        if not idle and not pressure:
            return []
        entries = _list_since_last_mask(situation)
        sizes = situation.meter.sizes(entries)
        old = self._find_old_results(situation, entries, sizes)
        freed = sum(sizes[index] - _PLACEHOLDER_TOKENS for index in old)
        if not old or freed < self.min_tokens:
            return []
        if not idle and not self._pays(situation, freed, sum(sizes[old[0] :]) - freed):
            return []
        placeholders = {entries[index].seq: _render_placeholder(entries[index]) for index in old}
        return [draft_mask(placeholders, situation.frame.id, trigger=_IDLE if idle else _PRESSURE)]

    def _pays(self, situation: Situation, freed: int, rewritten: int) -> bool:
        extra_cost = (self.write_price - self.read_price) * rewritten
        saving = self.payback_calls * self.read_price * freed
        batch = min(self.batch_share * situation.room, self.batch_tokens)
        return freed >= batch and saving >= extra_cost

    def _cache_is_cold(self, situation: Situation) -> bool:
        state = situation.history.state
        replies = (e for e in situation.backwards() if e.added.role == "assistant")
        reply = next(replies, None)
        last = state.record(reply.seq).time if reply else 0
        turns = state.turns.get(situation.frame.thread)
        usage = turns[-1].usage if turns else None
        idle_s = (
            max(self.idle_s, LONG_CACHE_LIFE_S) if usage and usage.cache_write_1h else self.idle_s
        )
        return last > 0 and situation.now - last > idle_s * 1e6

    def _find_old_results(
        self, situation: Situation, entries: list[Entry], sizes: list[int]
    ) -> list[int]:
        """The places of the results to mask, in order."""
        old, seen = [], False
        results, tokens = 0, 0
        keep_tokens = min(self.keep_tokens, self.keep_share * situation.room)
        for index in reversed(range(len(entries))):
            entry, size = entries[index], sizes[index]
            seen = seen or entry.added.role == "assistant"
            if entry.added.kind != "tool_result" or _get_mask(entry):
                continue
            results, tokens = results + 1, tokens + size
            recent = results <= self.keep_results and tokens <= keep_tokens
            if recent or not seen or size < _WORTH_MASKING_TOKENS:
                continue
            if not self.keep_tools or situation.tool_of(entry) not in self.keep_tools:
                old.append(index)
        return old[::-1]


def _list_since_last_mask(situation: Situation) -> list[Entry]:
    """What no earlier batch has judged, and no further back than a whole budget of other text."""
    entries, left = [], situation.budget.tokens
    for entry in situation.backwards():
        left -= 0 if entry.added.kind == "tool_result" else entry.tokens
        if left < 0 or ((mask := _get_mask(entry)) and mask.trigger in (_IDLE, _PRESSURE)):
            break
        entries.append(entry)
    return entries[::-1]


def _get_mask(entry: Entry) -> MessagesMasked | None:
    change = entry.changed_by
    return change.event if change and type(change.event) is MessagesMasked else None


def _render_placeholder(entry: Entry) -> str:
    hint = format_recall_hint(entry.seq)
    return f"[old output of {entry.added.tokens:,} tokens removed; {hint} has it]"
