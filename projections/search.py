"""Finding text in one session or many, whether or not the model can still see it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from msgspec import Struct

from evs.errors import EvsError
from evs.eventstore.bodies import Epoch
from evs.eventstore.events import ROOT, EpochStarted, MessageAdded
from evs.eventstore.log import Log
from evs.eventstore.messages import Origin, Role
from evs.eventstore.records import Record, Stream, tools_text
from evs.projections.activity import searchable_text
from evs.projections.history import History
from evs.projections.state import Call, Frame
from evs.projections.view import Entry

EXCERPT_CHARS = 160
_BATCH_MESSAGES = 500


@dataclass(frozen=True)
class SearchQuery:
    """What to find. An empty filter lets everything through."""

    text: str
    regex: bool = False
    case_sensitive: bool = False
    origins: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    frame: str | None = None
    """A frame's id, or the start of one."""
    in_context: bool | None = None
    """Only what the model still sees, or only what it does not."""
    since: int | None = None
    """Microseconds since 1970, as is `until`."""
    until: int | None = None
    pattern: re.Pattern[str] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "pattern", compile_pattern(self.text, self.regex, self.case_sensitive)
        )


class SearchHit(Struct, frozen=True):
    """A message, or a system text, that matches."""

    session: str
    seq: int
    time: int
    frame: str
    kind: str
    role: Role
    origin: Origin
    tool: str | None
    in_context: bool
    """The match is in the main thread's context now, or in that of the call that was asked for."""
    matches: int
    excerpt: str
    span: tuple[int, int]
    """Where the first match is in `excerpt`."""
    main_thread: bool = True
    later: bool = False
    """It came after the call that was asked for."""
    elsewhere: bool = False
    """It is on another thread than the one that was asked for."""


def compile_pattern(
    text: str, regex: bool = False, case_sensitive: bool = False
) -> re.Pattern[str]:
    """A literal text matches across any white space, so that a wrapped line is still found."""
    if not text.strip():
        raise EvsError("There is nothing to look for. Give a word or a phrase.")
    source = text if regex else r"\s+".join(map(re.escape, text.split()))
    try:
        return re.compile(source, re.MULTILINE | (0 if case_sensitive else re.IGNORECASE))
    except (re.error, RecursionError, OverflowError) as error:
        raise EvsError(
            f"{text[:80]!r} is not a regular expression: {error}. Mend it, or search literally."
        ) from None


def search(
    history: History, query: SearchQuery | str, at: Call | Frame | None = None
) -> Iterator[SearchHit]:
    """The hits in one session, oldest first. Messages are searched whole, as they were added.

    `in_context` is about `at`: a call, or a frame now. By default it is the main thread now.
    """
    query = SearchQuery(query) if isinstance(query, str) else query
    records = [record for record in history.state.records if _matches_filters(record, query)]
    current = at or history.state.current
    shown = {entry.seq: entry for entry in current.view.entries()}
    for record, text in iter_texts(history, records):
        if found := query.pattern.search(text):
            entry = shown.get(record.seq)
            there = _shows(history, entry, query) if entry else record is current.epoch
            if query.in_context in (None, there):
                yield _hit(history, record, found, there, current)


def search_sessions(
    log: Log, query: SearchQuery | str, streams: Iterable[Stream] | None = None
) -> Iterator[SearchHit]:
    """The hits in these sessions; by default in the whole store, the latest arrival first."""
    if streams is None:
        streams = sorted(log.sessions(), key=lambda stream: -stream.id)
    for stream in streams:
        yield from search(History(log, stream), query)


def iter_texts(history: History, records: Iterable[Record]) -> Iterator[tuple[Record, str]]:
    """Messages and system texts with their words, a batch at a time to bound the memory."""
    waiting = iter(records)
    while batch := list(islice(waiting, _BATCH_MESSAGES)):
        seqs = [record.seq for record in batch if type(record.event) is MessageAdded]
        messages = iter(history.originals(seqs))
        for record in batch:
            if type(record.event) is MessageAdded:
                yield record, searchable_text(next(messages))
            else:
                epoch = history.body(record, Epoch)
                yield record, "\n".join([*epoch.system, tools_text(epoch.tools)])


def make_excerpt(found: re.Match[str], chars: int = EXCERPT_CHARS) -> tuple[str, tuple[int, int]]:
    """A match with some of its line on either side, and where the match is in that."""
    text, start = found.string, found.start()
    end = min(found.end(), start + chars)
    margin = max(20, (chars - (end - start)) // 2)
    before, after = text[max(0, start - margin) : start], text[end : end + margin]
    left = before.rpartition("\n")[2] if "\n" in before else "…" * (start > margin) + before
    right = after.partition("\n")[0] if "\n" in after else after + "…" * (end + margin < len(text))
    left = left.lstrip()
    return left + text[start:end] + right.rstrip(), (len(left), len(left) + end - start)


def _labels(record: Record) -> tuple[str, Role, Origin, str | None]:
    event = record.event
    if type(event) is MessageAdded:
        return event.kind, event.role, event.origin, event.tool
    return "system", "system", "harness", None


def _matches_filters(record: Record, query: SearchQuery) -> bool:
    if type(record.event) not in (MessageAdded, EpochStarted):
        return False
    kind, _, origin, tool = _labels(record)
    return (
        (not query.kinds or kind in query.kinds)
        and (not query.origins or origin in query.origins)
        and (not query.tools or (tool or "").lower() in map(str.lower, query.tools))
        and record.frame.startswith(query.frame or "")
        and (query.since is None or record.time >= query.since)
        and (query.until is None or 0 < record.time <= query.until)
    )


def _shows(history: History, entry: Entry, query: SearchQuery) -> bool:
    if entry.changed_by is None:
        return True
    return query.pattern.search(searchable_text(history.messages([entry])[0])) is not None


def _hit(
    history: History, record: Record, found: re.Match[str], in_context: bool, at: Call | Frame
) -> SearchHit:
    matches = sum(1 for _ in found.re.finditer(found.string, found.start()))
    where = (history.session, record.seq, record.time, record.frame)
    thread = history.state.frames[record.frame].thread
    later = isinstance(at, Call) and record.seq > at.saw
    elsewhere = thread != (at.frame if isinstance(at, Call) else at).thread
    return SearchHit(
        *where,
        *_labels(record),
        in_context,
        matches,
        *make_excerpt(found),
        thread == ROOT,
        later,
        elsewhere,
    )
