"""Replace old tool results by a line each, when that is worth the cache that it breaks."""

from dataclasses import dataclass

from evs.eventstore.events import MessagesMasked
from evs.eventstore.records import Draft, draft_mask
from evs.projections.view import Entry
from evs.providers.prompt_cache import CACHE_LIFE_S, LONG_CACHE_LIFE_S
from evs.runtime.policies.cuts import format_recall_hint
from evs.runtime.policies.situation import UNLIMITED, Situation, check_range

_PLACEHOLDER_TOKENS = 24
_WORTH_MASKING_TOKENS = 3 * _PLACEHOLDER_TOKENS
_IDLE, _PRESSURE = "idle", "pressure"


@dataclass(frozen=True)
class Mask:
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
