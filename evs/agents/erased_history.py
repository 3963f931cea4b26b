"""Keeping a client's history from bringing erased text back into a recorded session."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import msgspec

from evs.eventstore import codec
from evs.eventstore.erasure import list_erased
from evs.eventstore.events import MessageAdded
from evs.eventstore.messages import Message
from evs.eventstore.redaction import FILLER, Redactor, iter_strings, recover_erased
from evs.projections.history import History
from evs.runtime.maintenance.recovery import RedactedStrings, build_redactor
from evs.runtime.writer import Writer

T = TypeVar("T")


class ErasedHistory:
    """Redacts a session's exchanges, with the texts that its client still has and the store not."""

    def __init__(self) -> None:
        self.erasures = 0
        """How many the store had had at the last exchange."""
        self._strings: RedactedStrings | None = None
        self._messages: dict[Hashable, set[str]] = {}
        self._recovered: set[str] = set()
        self._sources: list[str] = []
        self._redactor: Redactor | None = None

    def learn(
        self,
        history: History,
        messages: Sequence[Message],
        beside: object = None,
        known: Iterable[str] = (),
    ) -> None:
        """Recover erased texts from a client's history, and from what it sends beside that.

        `known` are texts that were recovered from the same in another way.
        """
        self.catch_up(history)
        found = set(known)
        if self._strings is None and not found:
            return
        parsed = msgspec.to_builtins([messages, beside])
        if self._strings is not None:
            found |= self._strings.recover(_iter_texts(parsed))
        for place, said in _iter_places(messages):
            for stored in self._messages.get(place, ()):
                found |= recover_erased(said, stored) or set()
        if not found <= self._recovered:
            self._recovered |= found
            self._sources.append(codec.encode(parsed).decode())
            self._redactor = build_redactor(history.log, self._recovered, self._sources)

    def clean(self, value: T) -> T:
        """Return a value without the texts that have been recovered."""
        return cast(T, _redact(self._redactor, value)) if self._redactor else value

    def catch_up(self, history: History) -> bool:
        """Follow the store's erasures, and return whether any has changed this session."""
        if (erasures := history.log.erasures()) != self.erasures:
            self._load(history)
            self.erasures = erasures
        return self._strings is not None

    def _load(self, history: History) -> None:
        erased = [use for use in list_erased(history.log) if use.session == history.session]
        self._strings = RedactedStrings(history.log, erased) if erased else None
        self._messages = {}
        changed = {use.content for use in erased}
        by_frame: dict[str, list[int]] = {}
        pairs = []
        for record in history.state.records if erased else ():
            if type(record.event) is MessageAdded:
                seqs = by_frame.setdefault(record.frame, [])
                seqs.append(record.seq)
                if record.content in changed:
                    pairs.append(seqs[-2:])
        for pair in pairs:
            *_, (place, said) = _iter_places(history.originals(pair))
            if FILLER in said:
                self._messages.setdefault(place, set()).add(said)


_by_writer: WeakKeyDictionary[Writer, ErasedHistory] = WeakKeyDictionary()


def get_erased_history(writer: Writer) -> ErasedHistory:
    """Return a writer's own. What it learns is kept out of all that the writer writes."""
    erased = _by_writer.setdefault(writer, ErasedHistory())
    writer.redact = erased.clean
    return erased


def _iter_places(messages: Sequence[Message]) -> Iterator[tuple[Hashable, str]]:
    """Yield what each message says, after a key for its place in a conversation.

    A message may be all filler, or nearly. Then only the message before it tells it from another.
    """
    before: Hashable = None
    for message in messages:
        calls = [[call.id, call.arguments()] for call in message.tool_calls]
        said = "\0".join(_iter_texts(calls)) if calls else message.text
        result = message.tool_result
        own = (message.role, len(said), result and result.call_id)
        yield (own, None if calls or result else before), said
        before = own


def _iter_texts(value: Any) -> Iterator[str]:
    return (text for _, text in iter_strings(value))


def _redact(redactor: Redactor, value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name not in ("id", "ids", "format")]
        return replace(value, **{name: _redact(redactor, getattr(value, name)) for name in names})
    return redactor.value(value)
