"""What a reader makes: one session's events, numbered from 1."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from evs.agents.readers import files
from evs.errors import MalformedMessage
from evs.eventstore import codec
from evs.eventstore.bodies import Body, Goal, SessionInfo, SourceRecord
from evs.eventstore.events import ROOT, Event, FramePushed, RecordKept, SessionStarted
from evs.eventstore.log import TIME_END_US
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, WriterKind, draft_message
from evs.projections.state import State

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# What reading a record of an unexpected shape raises.
SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError)


DAY_US = 86_400_000_000
ZONE_STEP_US = DAY_US // 96
"""Time zones differ by whole quarters of an hour."""


def parse_time(value: object) -> int | None:
    """A log's time as evs keeps it: from ISO 8601 (UTC if it has no zone) or epoch s, ms or µs."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        value = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
        return value if 0 < value < TIME_END_US else None
    if isinstance(value, int | float) and 0 < value < TIME_END_US:
        return int(value * (1_000_000 if value < 1e11 else 1_000 if value < 1e14 else 1))
    return None


def has_no_zone(time: object) -> bool:
    """Return whether a time is written as a local one."""
    return isinstance(time, str) and time[-1:] != "Z" and not {"+", "-"} & set(time[10:])


class Transcript:
    """A reader adds events in order. Each method returns the new event's `seq`, for references.

    Every event has a `key` that names its source record and stays the same when the log grows.
    The importer matches keys against what it stored before, and adds only the new events.

    Args:
        session: The session's id. A reader may also set the attribute later.
        unit: What a record's number counts, for reports: "step", say, in one JSON document.
    """

    def __init__(self, session: str = "", *, unit: str = "line") -> None:
        self.session, self._unit = session, unit
        self.is_id_local = False
        """Sessions in other folders may have the same id, as when the user chose it."""
        self.writer: WriterKind = "import"
        """Only evs's own dumps say otherwise, so that a session can go on in another store."""
        self.drafts: list[Draft] = []
        self.time = 0
        """The time of the events that are added next."""
        self.assumed_zone: str | None = None
        """What local times were taken to be in, if the log does not say."""
        self.problems: list[str] = []
        """Broken records, each named by file and line."""
        self.notices: list[str] = []
        """What is not broken, but yields no event yet or was read by a guess."""
        self.unknown: Counter[str] = Counter()
        """How many records of each unknown type were kept."""
        self._uses: dict[str, int] = {}
        self._state = State()

    def at(self, value: object) -> None:
        """Set the time from a record. A record without one keeps the time of the one before."""
        time = parse_time(value)
        self.time = time or self.time
        if time and has_no_zone(value):
            self.assumed_zone = "UTC"

    def start(
        self, agent: str, version: str | None = None, info: SessionInfo | None = None
    ) -> None:
        """Add the first event. Call it again to replace that, once the log's header is read."""
        self._uses.setdefault("start", 1)
        self.drafts[:1] = [Draft(SessionStarted(agent, version), info, ROOT, self.time, "start")]

    def put(self, key: str, draft: Draft) -> int:
        if not key.isascii() or len(key) > 100 or not key.isprintable():
            key = hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:24]
        uses = self._uses[key] = self._uses.get(key, 0) + 1
        draft.key = key if uses == 1 else f"{key}~{uses}"
        if draft.time is None:
            draft.time = self.time
        self.drafts.append(draft)
        return len(self.drafts)

    def add(self, key: str, event: Event, body: Body | None = None, frame: str = ROOT) -> int:
        return self.put(key, Draft(event, body, frame))

    def message(self, key: str, message: Message, frame: str = ROOT, **details: Any) -> int:
        """Add a message. `details` are the keywords of `draft_message`."""
        return self.put(key, draft_message(message, frame, **details))

    def subagent(self, key: str, frame: str, parent: str, goal: Goal, call: str | None) -> int:
        """Push a subagent's frame. It runs beside its parent, and shares none of its context."""
        pushed = FramePushed(parent, "isolated", call, parallel=True, own_system=True)
        return self.add(key, pushed, goal, frame)

    def fold(self) -> State:
        """Return the state after the events so far. Only the new ones are folded each time."""
        state = self._state
        new = enumerate(self.drafts[state.head :], state.head + 1)
        state.apply(Record(seq, 0, draft.frame, draft.event, None) for seq, draft in new)
        return state

    def keep_unknown(self, file: str, line: int, record: object, label: str) -> None:
        """Keep a record of a type that the reader does not know."""
        self.unknown[label] += 1
        text = codec.encode(record)
        self._keep(RecordKept("unknown", line), SourceRecord(file, text.decode(), label), text)

    def keep_broken(self, file: str, line: int, text: bytes, problem: str) -> None:
        self.problems.append(f"{file}, {self._unit} {line}: {problem}")
        body = SourceRecord(file, text.decode("utf-8", "replace"), problem)
        self._keep(RecordKept("broken", line), body, text)

    def _keep(self, event: RecordKept, body: SourceRecord, text: bytes) -> None:
        self.add(f"kept:{event.line}:{len(text)}", event, body)

    def records(self, file: str, text: bytes) -> Iterator[tuple[int, files.JsonRecord]]:
        """A JSON Lines file's objects and line numbers. Broken lines are kept and reported."""
        return files.records(text, lambda *broken: self.keep_broken(file, *broken))

    def read_records(
        self,
        file: str,
        records: Iterable[tuple[int, files.JsonRecord]],
        read: Callable[[files.JsonRecord], str | None],
    ) -> None:
        """Call `read` on each record. It returns the type of one that it does not know."""
        for line, record in records:
            with self.reading(file, line, record):
                try:
                    if unknown := read(record):
                        self.keep_unknown(file, line, record, unknown)
                except MalformedMessage as error:
                    self.keep_broken(file, line, codec.encode(record), str(error))

    def reading(self, file: str, line: int, record: object) -> "_RecordGuard":
        """Wrap the handling of one record: if its shape is wrong, it is kept and reported."""
        return _RecordGuard(self, file, line, record)


class _RecordGuard:
    __slots__ = ("file", "line", "record", "transcript")

    def __init__(self, transcript: Transcript, file: str, line: int, record: object) -> None:
        self.transcript, self.file, self.line, self.record = transcript, file, line, record

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, SHAPE_ERRORS):
            return False
        problem = f"a field is missing or has the wrong type ({type(error).__name__}: {error})"
        self.transcript.keep_broken(self.file, self.line, codec.encode(self.record), problem[:200])
        return True
