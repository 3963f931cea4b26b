"""The list of sessions with their totals. A call that several sessions repeat counts once."""

import hashlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from evs._text import take_prefix
from evs.eventstore.events import MessageAdded, RecordKept
from evs.eventstore.log import Log, OnDamage
from evs.eventstore.records import Stream
from evs.projections.history import History
from evs.projections.reductions import list_reductions
from evs.projections.state import Call
from evs.projections.tags import Tags, find_own_tags, load_project_tags, merge_tags
from evs.projections.usage import TOKEN_FIELDS, Usage
from evs.providers.parser import is_unique_response

TITLE_MAX_CHARS = 200
FRAME_ID_MIN_CHARS = 7
"""A shorter id, such as `f1`, means nothing outside its session."""
TRAFFIC_AGENTS = ("requests", "python", "run")
"""The agents of sessions that are made from requests, and so may repeat an agent's own log."""
SAME_CALL_MAX_US = 600_000_000
"""A proxy notes when a request left, and an agent when the reply ended."""
_KEY_BYTES = 8


class SessionSummary(Struct, frozen=True):
    """Token totals are the provider's figures, with subagent and summariser calls included.

    They are None if there are calls, and the log has the usage of none.
    """

    id: str
    agent: str
    folder: str | None
    title: str
    """The agent's title for it, or else the beginning of the user's first message."""
    started: int
    ended: int
    events: int
    """Its own: those that a fork shares with its parent belong to the parent."""
    calls: int
    compactions: int
    frames: int
    """The root included."""
    input_tokens: int | None
    """The part of the prompts that was neither read from the cache nor written to it."""
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    peak_prompt_tokens: int | None
    model: str | None = None
    continues: str | None = None
    unread_records: int = 0
    """Source records that were broken or of an unknown type."""
    repeated_calls: int = 0
    """Calls that are left out of these totals because another session owns them."""
    tags: Tags = {}
    remote: str | None = None
    """The folder's git remote, if the log names it."""


class _CatalogEntry(Struct, frozen=True):
    summary: SessionSummary
    call_keys: bytes
    call_counts: bytes
    frames: tuple[str, ...]


class _KeyedCall(Struct, frozen=True, array_like=True):
    keys: tuple[int, ...]
    """Hashes of the reader's key and of the response's id. Any one in common marks a repeat."""
    counts: int | None
    """A hash of its token counts."""
    named: bool
    """It has a provider's response id."""
    seq: int
    time: int
    copied: bool
    tokens: tuple[int, int, int, int]


def iter_summaries(
    log: Log, streams: Iterable[Stream] | None = None, on_damage: OnDamage | None = None
) -> Iterator[tuple[Stream, SessionSummary]]:
    """Each session by itself, with the calls that it repeats still counted."""
    tags = load_project_tags(log)
    for stream, entry in _load_entries(log, streams, on_damage):
        yield stream, _add_tags(entry.summary, tags)


def list_sessions(log: Log, on_damage: OnDamage | None = None) -> list[SessionSummary]:
    """Every session, the latest first."""
    found = list(_load_entries(log, None, on_damage))
    repeats = _find_repeats(log, found)
    listed = [_subtract_calls(entry.summary, repeats.get(stream.id, [])) for stream, entry in found]
    tags = load_project_tags(log)
    return sorted((_add_tags(s, tags) for s in listed), key=lambda s: (-s.ended, s.id))


def _add_tags(summary: SessionSummary, by_session: dict[str, Tags]) -> SessionSummary:
    more = by_session.get(summary.id)
    return structs.replace(summary, tags=merge_tags(summary.tags, more)) if more else summary


def find_repeated_calls(log: Log) -> dict[int, set[int]]:
    """For each stream id, the seqs of its calls that another session owns."""
    repeats = _find_repeats(log, list(_load_entries(log, None, lambda *_: None)))
    return {stream: {call.seq for call in calls} for stream, calls in repeats.items()}


def find_frames(log: Log, prefix: str) -> list[tuple[Stream, str]]:
    """The frames of all sessions that have this id, or else an id that starts so."""
    if len(prefix) < FRAME_ID_MIN_CHARS:
        return []
    every = _load_entries(log, None, lambda *_: None)
    found = [(s, frame) for s, entry in every for frame in entry.frames if frame.startswith(prefix)]
    return [pair for pair in found if pair[1] == prefix] or found


def _load_entries(
    log: Log, streams: Iterable[Stream] | None, on_damage: OnDamage | None
) -> Iterator[tuple[Stream, _CatalogEntry]]:
    def compute(stream: Stream, head: int) -> _CatalogEntry:
        history = History(log, stream, head)
        calls = _list_keyed_calls(history)
        keys = array("q", [key for call in calls for key in call.keys])
        counts = array("q", [call.counts for call in calls if call.counts is not None])
        frames = tuple(
            frame.id
            for frame in history.state.frames.values()
            if len(frame.id) >= FRAME_ID_MIN_CHARS
            and frame.opened
            and frame.opened.seq > stream.base
        )
        return _CatalogEntry(summarise_session(history), keys.tobytes(), counts.tobytes(), frames)

    chosen = log.sessions() if streams is None else streams
    return log.derive("catalog.6", _CatalogEntry, chosen, compute, on_damage)


def summarise_session(history: History) -> SessionSummary:
    """One session's totals. What a fork shares with its parent belongs to the parent.

    It reads only the session's stream, so the tags lack those that a project's stream holds.
    """
    state, info, base = history.state, history.info(), history.stream.base
    own = state.records[base:]
    usage = Usage()
    for call in _list_own_calls(history):
        usage.add_call(call.usage)
    reductions = [r for r in list_reductions(state) if r.record.seq > base]
    times = [record.time for record in own if record.time] or [history.stream.created]
    return SessionSummary(
        id=history.session,
        agent=history.agent,
        folder=info.folder,
        title=" ".join(
            take_prefix(info.title or _find_first_request(history), TITLE_MAX_CHARS).split()
        ),
        started=min(times),
        ended=max(times),
        events=len(own),
        calls=usage.calls,
        compactions=sum(reduction.kind == "compaction" for reduction in reductions),
        frames=len(state.frames),
        model=next((c.event.model for c in reversed(history.turns()) if c.event.model), None),
        continues=info.continues,
        remote=info.remote,
        unread_records=sum(type(record.event) is RecordKept for record in own),
        tags=find_own_tags(history),
        **usage.known_tokens(),  # type: ignore[arg-type]
    )


def _find_first_request(history: History) -> str:
    """The user's first message, or in a subagent's own session the task that it was given."""
    turns, task = history.turns(), None
    for record in history.state.records:
        if isinstance(event := record.event, MessageAdded) and event.role == "user":
            if event.kind == "pin":
                continue
            if event.origin == "person":
                task = record.seq
                break
            if turns and record.seq < turns[0].record.seq:
                task = record.seq
    if task is None:
        return ""
    (message,) = history.originals([task])
    return (message.user_text[0].text if message.user_text else message.text).strip()


def _list_own_calls(history: History) -> list[Call]:
    return [call for seq, call in history.state.calls.items() if seq > history.stream.base]


def _list_keyed_calls(history: History) -> list[_KeyedCall]:
    keyed = []
    for call in _list_own_calls(history):
        record, event, usage = call.record, call.event, call.usage
        key = event.key
        if key is None and history.stream.writer != "import":
            # A dump of a fork holds its parent's calls, made at the same microsecond.
            key = f"{record.seq}@{record.time}"
        keys = [] if key is None else [_hash_key(key)]
        named = is_unique_response(event.response or "")
        tokens, counts = (0, 0, 0, 0), None
        if usage:
            tokens = (usage.input, usage.cache_read, usage.cache_write, usage.output)
            if named:
                keys.append(_hash_key(f"{event.response} {usage.prompt}"))
            if usage.prompt and usage.output:
                counts = _hash_key(f"{usage.prompt} {usage.cache_read} {usage.output}")
        if keys or counts is not None:
            keyed.append(
                _KeyedCall(
                    tuple(keys), counts, named, record.seq, record.time, event.copied, tokens
                )
            )
    return keyed


def _hash_key(key: str) -> int:
    digest = hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=_KEY_BYTES)
    return int.from_bytes(digest.digest(), signed=True)


class _Claim(NamedTuple):
    """A session's record of a call. Of several records of one call, the least owns it."""

    rank: tuple[object, ...]
    stream: int
    call: _KeyedCall


def _find_repeats(
    log: Log, found: list[tuple[Stream, _CatalogEntry]]
) -> dict[int, list[_KeyedCall]]:
    """The calls that each stream does not own. Who owns one never depends on the import order."""
    seen: set[int] = set()
    shared: set[int] = set()
    for _, entry in found:
        keys = array("q", entry.call_keys)
        shared |= seen.intersection(keys)
        seen.update(keys)
    traffic = [entry for _, entry in found if entry.summary.agent in TRAFFIC_AGENTS]
    recorded = {key for entry in traffic for key in array("q", entry.call_counts)}
    sharing = {
        stream: entry.summary
        for stream, entry in found
        if not shared.isdisjoint(array("q", entry.call_keys))
        or (recorded and not recorded.isdisjoint(array("q", entry.call_counts)))
    }

    by_key: dict[int, list[_Claim]] = {}
    by_counts: dict[int, tuple[list[_Claim], list[_Claim]]] = {}
    for stream, calls in log.derive(
        "call-keys.2",
        list[_KeyedCall],
        sharing,
        lambda stream, head: _list_keyed_calls(History(log, stream, head)),
    ):
        summary = sharing[stream]
        age = (summary.started, summary.continues is not None, summary.ended, summary.id)
        is_traffic = summary.agent in TRAFFIC_AGENTS
        for call in calls:
            # A copy may have had its usage zeroed, so the fullest record comes first.
            claim = _Claim((call.copied, -sum(call.tokens), is_traffic, *age), stream.id, call)
            for key in shared.intersection(call.keys):
                by_key.setdefault(key, []).append(claim)
            if call.counts is not None and call.counts in recorded:
                by_counts.setdefault(call.counts, ([], []))[is_traffic].append(claim)

    repeats: dict[int, dict[int, _KeyedCall]] = {}

    def settle(rivals: Sequence[_Claim]) -> None:
        owner = min(rivals, key=lambda claim: claim.rank).stream
        for _, stream_id, call in rivals:
            if stream_id != owner:
                repeats.setdefault(stream_id, {})[call.seq] = call

    for rivals in by_key.values():
        settle(rivals)
    for sides in by_counts.values():
        logged, sent = (
            [claim for claim in side if claim.call.seq not in repeats.get(claim.stream, ())]
            for side in sides
        )
        for pair in _pair_by_time(logged, sent):
            settle(pair)
    return {stream: list(calls.values()) for stream, calls in repeats.items()}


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
        if abs(one.time - other.time) <= SAME_CALL_MAX_US and not (one.named and other.named):
            yield ours.popleft(), theirs.popleft()
        else:
            (ours if one.time <= other.time else theirs).popleft()


def _subtract_calls(summary: SessionSummary, calls: list[_KeyedCall]) -> SessionSummary:
    if not calls:
        return summary
    repeated = map(sum, zip(*(call.tokens for call in calls), strict=True))
    totals = {
        name: total - tokens
        for name, tokens in zip(TOKEN_FIELDS, repeated, strict=False)
        if (total := getattr(summary, name)) is not None
    }
    left = summary.calls - len(calls)
    return structs.replace(summary, calls=left, repeated_calls=len(calls), **totals)
