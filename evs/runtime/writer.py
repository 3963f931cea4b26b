"""The one way in which the runtime writes: lock, catch up, decide, append, fold."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from msgspec import structs

from evs.errors import ReadOnlySession
from evs.eventstore.log import Log
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, Stream
from evs.projections.history import History

if TYPE_CHECKING:
    from evs.runtime.maintenance.erased_history import ErasedHistory

T = TypeVar("T")


class Batch:
    """The events of one atomic step. `history` is up to date, and does not include them yet."""

    __slots__ = ("drafts", "history", "state")

    def __init__(self, history: History) -> None:
        self.history = history
        self.state = history.state
        self.drafts: list[Draft] = []

    @property
    def next_seq(self) -> int:
        return self.state.head + len(self.drafts) + 1

    def add(self, draft: Draft) -> int:
        """Add an event, and return the `seq` that it will have."""
        self.drafts.append(draft)
        return self.state.head + len(self.drafts)

    def extend(self, drafts: Iterable[Draft]) -> None:
        self.drafts.extend(drafts)


class Writer:
    """One stream and its folded history, shared by any number of threads.

    Events are folded only once they are committed, so a failed write leaves the state as it was.
    For the same reason, a writer must not be used inside a transaction of the caller's own.
    """

    def __init__(self, log: Log, stream: Stream, *, lazy: bool = False) -> None:
        """With `lazy`, fold nothing until the first read or write."""
        self.log = log
        self.stream = stream
        self.history = History(log, stream, 0 if lazy else None)
        self.sent: tuple[Sequence[Message], object] | None = None
        """The messages and system text that a model last got. Its reply may quote an erased one."""
        self._sent_erasures = 0
        self._erased: ErasedHistory | None = None
        self._mutex = threading.RLock()
        self._deciding = False

    def check_owner(self, owner: str) -> None:
        """Raise `ReadOnlySession` unless this is the kind of writer that the stream belongs to."""
        if (actual := self.stream.writer) != owner:
            whose = "was imported" if actual == "import" else f"is the {actual}'s"
            raise ReadOnlySession(
                f"Session {self.stream.session} {whose}, so it cannot be written to. "
                "Fork it, with `evs fork` or `session.fork()`, and go on in the fork."
            )

    @property
    def erased(self) -> "ErasedHistory":
        """The erased texts that this process has come by, which are kept out of all it writes."""
        from evs.runtime.maintenance.erased_history import ErasedHistory  # slow to load

        with self._mutex:
            self._erased = self._erased or ErasedHistory()
            return self._erased

    def redact(self, value: T) -> T:
        """Return what a program gives again, such as its system text, without the erased text."""
        if not self.log.erasures():
            return value
        with self.reading() as history:
            self.erased.learn(history, (), value)
            return self.erased.clean(value)

    @contextmanager
    def reading(self, upto: int | None = None) -> Iterator[History]:
        """Yield the history, caught up, or at least up to a `seq`.

        It does not change until the block ends, so keep the block short.
        """
        with self._mutex:
            if not self._deciding:
                self.history.refresh(upto)
            yield self.history

    def write(self, decide: Callable[[Batch], object], *, key: str | None = None) -> list[Record]:
        """Append what `decide` adds to the batch, while nobody else can write to the session.

        If `key` was used before, `decide` is not called, and the records are those of the first
        time. If anything raises, nothing is written.
        """
        log, stream, history = self.log, self.stream, self.history
        with self._mutex:
            assert not self._deciding, "a decision adds to its batch, and does not write"
            if not history.state.head:
                history.refresh()  # the long fold keeps no other writer waiting
            with log.locked(stream.session):
                head = log.writable_head(stream)
                if head != history.state.head:
                    history.refresh()
                if key is not None and (earlier := log.batch(stream, key)) is not None:
                    return earlier
                batch = Batch(history)
                self._deciding = True
                try:
                    decide(batch)
                finally:
                    self._deciding = False
                self._redact_drafts(batch.drafts)
                if not batch.drafts and key is None:
                    return []
                history.state.check(batch.drafts)
                records = log.append_at(stream, head, batch.drafts, key)
            history.state.apply(records)
        return records

    def _redact_drafts(self, drafts: list[Draft]) -> None:
        if self.sent and (erasures := self.log.erasures()) != self._sent_erasures:
            self._sent_erasures = erasures
            self.erased.learn(self.history, *self.sent)
        if self._erased:
            for draft in drafts:
                draft.body = self._erased.clean(draft.body)

    def append(self, drafts: Iterable[Draft], *, key: str | None = None) -> list[Record]:
        """Write events that are already decided."""
        return self.write(lambda batch: batch.extend(drafts), key=key)


def append_about(history: History, draft: Draft, folder: str) -> None:
    """Append a note or a capture to the session, or to its project if evs does not write it.

    `folder` is the project of a session that names none.
    """
    log, stream = history.log, history.stream
    if stream.writer != "runtime":
        stream = log.project_stream(history.locate_folder() or folder)
        draft = Draft(structs.replace(draft.event, session=history.session), draft.body)
    Writer(log, stream).append([draft])
