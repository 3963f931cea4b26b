"""Which session owns a call or a reduction that several of them hold.

Forks, resumed sessions and recordings repeat each other. The owner follows from the keys made here
and never from the order of import, so a store and any set of datasets agree on it.
"""

import hashlib
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from evs.eventstore.log import TIME_END_US
from evs.projections.history import History
from evs.projections.reductions import find_next_call, list_reductions
from evs.projections.state import Call
from evs.providers.parser import is_unique_response

TRAFFIC_AGENTS = ("requests", "python", "run")
"""The agents of sessions that are made from requests, and so may repeat an agent's own log."""
SAME_CALL_MAX_US = 600_000_000
"""A proxy notes when a request left, and an agent when the reply ended."""
_KEY_BYTES = 8


class KeyedCall(Struct, frozen=True, array_like=True, gc=False):
    """A call. Either key in common with another session's call marks a repeat."""

    seq: int
    time: int
    key: int | None
    """A hash of the reader's key."""
    response_key: int | None
    """A hash of the provider's response id."""
    copied: bool
    tokens: tuple[int, int, int, int]
    """Uncached input, cache read, cache write and output."""

    @property
    def keys(self) -> list[int]:
        return [key for key in (self.key, self.response_key) if key is not None]

    @property
    def counts(self) -> int | None:
        """A hash of its token counts, if it has any."""
        prompt, (_, read, _, output) = sum(self.tokens[:3]), self.tokens
        return _hash_key(f"{prompt} {read} {output}") if prompt and output else None


class KeyedReduction(Struct, frozen=True, array_like=True, gc=False):
    seq: int
    kind: str
    next_call: int | None
    key: int | None
    """A hash of the turn before it and of what it left."""


class KeyedEvents(Struct, frozen=True):
    """A session's own calls and reductions."""

    calls: list[KeyedCall]
    reductions: list[KeyedReduction]


class Rival(NamedTuple):
    """A session that may hold what another does."""

    id: str
    agent: str
    started: int
    ended: int
    continues: str | None
    events: KeyedEvents

    @property
    def seniority(self) -> tuple[object, ...]:
        """The least has the best claim."""
        started, continued = self.started or TIME_END_US, self.continues is not None
        return self.agent in TRAFFIC_AGENTS, started, continued, self.ended, self.id


class _Claim(NamedTuple):
    """A session's record of a call. Of several records of one call, the least owns it."""

    rank: tuple[object, ...]
    session: str
    call: KeyedCall


def key_call(history: History, call: Call) -> KeyedCall:
    record, event, usage = call.record, call.event, call.usage
    key = event.key
    if key is None and history.stream.writer != "import":
        # A dump of a fork holds its parent's calls, made at the same microsecond.
        key = f"{record.seq}@{record.time}"
    tokens, response_key = (0, 0, 0, 0), None
    if usage:
        tokens = (usage.input, usage.cache_read, usage.cache_write, usage.output)
        if is_unique_response(event.response or ""):
            response_key = _hash_key(f"{event.response} {usage.prompt}")
    hashed = None if key is None else _hash_key(key)
    return KeyedCall(record.seq, record.time, hashed, response_key, event.copied, tokens)


def key_calls(history: History) -> list[KeyedCall]:
    calls = history.state.calls.items()
    return [key_call(history, call) for seq, call in calls if seq > history.stream.base]


def key_reductions(history: History) -> list[KeyedReduction]:
    state, keyed = history.state, []
    seen: Counter[str] = Counter()
    for reduction in list_reductions(state):
        seq, turns = reduction.record.seq, state.turns.get(reduction.frame.thread, [])
        earlier = bisect_left(turns, seq, key=lambda call: call.record.seq)
        key = None
        if earlier and (keys := key_call(history, turns[earlier - 1]).keys):
            name = f"{keys[0]} {reduction.kind} {reduction.after.tokens}"
            seen[name] += 1
            key = _hash_key(f"{name} {seen[name]}")
        if seq > history.stream.base:
            after = find_next_call(state, reduction)
            keyed.append(
                KeyedReduction(seq, reduction.kind, after.record.seq if after else None, key)
            )
    return keyed


def settle_repeats(rivals: Sequence[Rival]) -> dict[str, set[int]]:
    """Return, by session, the seqs of the calls and reductions that another session owns."""
    repeats = _settle_calls(rivals)
    owners: dict[int, str] = {}
    for rival in sorted(rivals, key=lambda rival: rival.seniority):
        repeated = repeats[rival.id]
        for each in rival.events.reductions:
            # It goes with the call after it. A log that ends on it has no such call, hence the key.
            if each.next_call in repeated or (
                each.key is not None and owners.setdefault(each.key, rival.id) != rival.id
            ):
                repeated.add(each.seq)
    return {session: seqs for session, seqs in repeats.items() if seqs}


def _settle_calls(rivals: Sequence[Rival]) -> Mapping[str, set[int]]:
    has_traffic = any(rival.agent in TRAFFIC_AGENTS for rival in rivals)
    by_key: dict[int, list[_Claim]] = defaultdict(list)
    by_counts: dict[int, tuple[list[_Claim], list[_Claim]]] = {}
    for rival in rivals:
        seniority = rival.seniority
        for call in rival.events.calls:
            # A copy may have had its usage zeroed, so the fullest record comes first.
            claim = _Claim((call.copied, -sum(call.tokens), seniority), rival.id, call)
            for key in call.keys:
                by_key[key].append(claim)
            if has_traffic and (counts := call.counts) is not None:
                by_counts.setdefault(counts, ([], []))[rival.agent in TRAFFIC_AGENTS].append(claim)

    repeats: dict[str, set[int]] = defaultdict(set)

    def settle(claims: Sequence[_Claim]) -> None:
        owner = min(claims, key=lambda claim: claim.rank).session
        for _, session, call in claims:
            if session != owner:
                repeats[session].add(call.seq)

    for claims in by_key.values():
        settle(claims)
    for sides in by_counts.values():
        logged, sent = ([c for c in side if c.call.seq not in repeats[c.session]] for side in sides)
        for pair in _pair_by_time(logged, sent):
            settle(pair)
    return repeats


def _pair_by_time(logged: list[_Claim], sent: list[_Claim]) -> Iterator[tuple[_Claim, _Claim]]:
    """Pair agents' calls with recorded ones of the same token counts, where no id tells them apart.

    Some agents log no response ids. Each call is paired at most once, with one made near its time.
    """
    ours, theirs = (
        deque(sorted(side, key=lambda claim: (claim.call.time, claim.rank)))
        for side in (logged, sent)
    )
    while ours and theirs:
        one, other = ours[0].call, theirs[0].call
        both_named = one.response_key is not None and other.response_key is not None
        if abs(one.time - other.time) <= SAME_CALL_MAX_US and not both_named:
            yield ours.popleft(), theirs.popleft()
        else:
            (ours if one.time <= other.time else theirs).popleft()


def _hash_key(key: str) -> int:
    digest = hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=_KEY_BYTES)
    return int.from_bytes(digest.digest(), signed=True)
