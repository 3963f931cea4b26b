"""The log that a replay writes to and throws away."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache

from evs.eventstore import content
from evs.eventstore.location import MEMORY
from evs.eventstore.log import Bodies, Log, now
from evs.eventstore.records import Draft, Record, Stream

_ENCODED_KEPT = 64


class ScratchLog(Log):
    """Keeps events in lists, since rows and transactions would take half of a replay's time.

    It serves one thread, and has no forks and no idempotency keys.
    """

    def __init__(self) -> None:
        super().__init__(MEMORY)
        self._records: dict[int, list[Record]] = defaultdict(list)
        bodies: dict[int, object] = {}
        self._bodies = bodies
        # A compaction reads the last summary several times.
        self._encode = lru_cache(_ENCODED_KEPT)(lambda each: content.encode_body(bodies[each]))

    def locked(self, session: str) -> AbstractContextManager[None]:
        return nullcontext()

    def append_at(
        self, stream: Stream, head: int, drafts: Sequence[Draft], key: str | None = None
    ) -> list[Record]:
        assert key is None
        return self._insert(stream, head, drafts)

    def head(self, stream: Stream) -> int:
        return len(self._records[stream.id])

    writable_head = head

    def read(self, stream: Stream, after: int = 0, upto: int | None = None) -> list[Record]:
        return self._records[stream.id][after:upto]

    def contents(self, ids: Sequence[int | None]) -> list[bytes]:
        return [self._encode(each) if each else b"{}" for each in ids]

    def _insert(
        self, stream: Stream, head: int, drafts: Sequence[Draft], bodies: Bodies | None = None
    ) -> list[Record]:
        records = self._records[stream.id]
        for seq, draft in enumerate(drafts, head + 1):
            body = None
            if draft.body is not None:
                self._bodies[body := content.content_id(stream.id, seq)] = draft.body
            time = now() if draft.time is None else draft.time
            records.append(Record(seq, time, draft.frame, draft.event, body))
        return records[head:]
