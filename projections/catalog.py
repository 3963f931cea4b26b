"""The list of sessions with their totals. A call that several sessions repeat counts once."""

from array import array
from collections.abc import Iterable, Iterator, Set

from msgspec import Struct, structs

from evs._text import take_prefix
from evs.eventstore.events import MessageAdded, RecordKept, UsageReported
from evs.eventstore.log import Log, OnDamage
from evs.eventstore.records import Stream
from evs.projections.history import History
from evs.projections.reductions import list_reductions
from evs.projections.repeats import (
    TRAFFIC_AGENTS,
    KeyedEvents,
    Rival,
    key_calls,
    key_reductions,
    settle_repeats,
)
from evs.projections.state import Call
from evs.projections.tags import Tags, find_own_tags, load_project_tags, merge_tags
from evs.projections.usage import Usage

TITLE_MAX_CHARS = 200
FRAME_ID_MIN_CHARS = 7
"""A shorter id, such as `f1`, means nothing outside its session."""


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
    """Both are 0 if the log has no times."""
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
    repeats, tags = _find_repeats(log, found), load_project_tags(log)
    listed = [
        (stream, _subtract(entry.summary, *repeats[stream]) if stream in repeats else entry.summary)
        for stream, entry in found
    ]
    listed.sort(key=lambda pair: (-get_last_active(pair), pair[1].id))
    return [_add_tags(summary, tags) for _, summary in listed]


def get_last_active(session: tuple[Stream, SessionSummary]) -> int:
    """Return the time to order a session by. For a log without times, it is that of its import."""
    stream, summary = session
    return summary.ended or stream.created


def _add_tags(summary: SessionSummary, by_session: dict[str, Tags]) -> SessionSummary:
    more = by_session.get(summary.id)
    return structs.replace(summary, tags=merge_tags(summary.tags, more)) if more else summary


def find_repeats(log: Log) -> dict[int, set[int]]:
    """For each stream id, the seqs of its calls and reductions that another session owns."""
    repeats = _find_repeats(log, list(_load_entries(log, None, lambda *_: None)))
    return {stream.id: seqs for stream, (_, seqs) in repeats.items()}


def find_repeated_calls(log: Log) -> dict[int, set[int]]:
    """For each stream id, the seqs of its calls that another session owns."""
    repeats = _find_repeats(log, list(_load_entries(log, None, lambda *_: None)))
    return {
        stream.id: seqs & {call.seq for call in events.calls}
        for stream, (events, seqs) in repeats.items()
    }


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
        calls = key_calls(history)
        keys = array("q", [key for call in calls for key in call.keys])
        counts = array("q", [each for call in calls if (each := call.counts) is not None])
        frames = tuple(
            frame.id
            for frame in history.state.frames.values()
            if len(frame.id) >= FRAME_ID_MIN_CHARS
            and frame.opened
            and frame.opened.seq > stream.base
        )
        return _CatalogEntry(summarise_session(history), keys.tobytes(), counts.tobytes(), frames)

    chosen = log.sessions() if streams is None else streams
    return log.derive("catalog.7", _CatalogEntry, chosen, compute, on_damage)


def summarise_session(history: History, repeated: Set[int] = frozenset()) -> SessionSummary:
    """One session's totals. What is `repeated`, or shared with a fork's parent, is left out.

    It reads only the session's stream, so the tags lack those that a project's stream holds.
    """
    state, info, base = history.state, history.info(), history.stream.base
    own = state.records[base:]
    usage = Usage()
    for call in _list_own_calls(history):
        usage.add_call(call.usage)
    reductions = [r for r in list_reductions(state) if r.record.seq > base]
    times = [record.time for record in own if record.time] or [0]
    summary = SessionSummary(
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
    return _subtract(summary, _key_events(history), repeated) if repeated else summary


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


def _key_events(history: History) -> KeyedEvents:
    return KeyedEvents(key_calls(history), key_reductions(history))


def _find_repeats(
    log: Log, found: list[tuple[Stream, _CatalogEntry]]
) -> dict[Stream, tuple[KeyedEvents, set[int]]]:
    """The streams that hold what another owns, each with its events and the seqs of those."""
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

    def compute(stream: Stream, head: int) -> KeyedEvents:
        return _key_events(History(log, stream, head))

    keyed = dict(log.derive("call-keys.3", KeyedEvents, sharing, compute))
    repeats = settle_repeats(
        [
            Rival(s.id, s.agent, s.started, s.ended, s.continues, keyed[k])
            for k, s in sharing.items()
        ]
    )
    return {s: (keyed[s], repeats[s.session]) for s in sharing if s.session in repeats}


def _subtract(summary: SessionSummary, events: KeyedEvents, repeated: Set[int]) -> SessionSummary:
    usage = Usage()
    for call in events.calls:
        if call.seq not in repeated:
            usage.add_call(UsageReported(call.seq, *call.tokens))
    return structs.replace(
        summary,
        calls=usage.calls,
        repeated_calls=len(events.calls) - usage.calls,
        compactions=sum(
            each.kind == "compaction" and each.seq not in repeated for each in events.reductions
        ),
        **usage.known_tokens(),
    )
