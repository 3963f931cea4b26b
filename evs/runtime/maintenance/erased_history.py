"""Keeping a client's history or system text from bringing erased text back into its session."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from itertools import filterfalse
from typing import Any, TypeVar, cast

import msgspec

from evs.errors import DamagedStore, NewerRelease
from evs.eventstore import codec
from evs.eventstore.erasure import ContentUse, list_erased
from evs.eventstore.events import EpochStarted, MessageAdded, SystemSourceChanged
from evs.eventstore.log import Log
from evs.eventstore.messages import Message
from evs.eventstore.records import Stream
from evs.eventstore.redaction import FILLER, Redactor, iter_strings, recover_erased
from evs.projections.history import History
from evs.runtime.maintenance.recovery import (
    ErasedKeys,
    RedactedPassages,
    RedactedStrings,
    build_redactor,
)

T = TypeVar("T")


class ErasedHistory:
    """Redacts a session's exchanges, with the texts that its client still has and the store not."""

    def __init__(self) -> None:
        self.erasures = 0
        """How many the store had had at the last exchange."""
        self._resumed: set[str] = set()
        """The other sessions with erased text, whose conversation the client carries on."""
        self._others: _OtherSessions | None = None
        self._strings: RedactedStrings | None = None
        self._system: RedactedPassages | None = None
        self._keys: ErasedKeys | None = None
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
        if self._others and (resumed := self._others.find_resumed(messages) - self._resumed):
            self._resumed |= resumed
            self._load(history)
        found = set(known)
        if self._strings is None and not found:
            return
        parsed = msgspec.to_builtins([messages, beside], enc_hook=str)  # for a subclass of str
        if self._strings is not None:
            found |= self._strings.recover(_iter_texts(parsed))
        if self._system:
            found |= self._system.recover(_iter_texts(parsed[1]))
        for place, said in _iter_places(messages):
            for stored in self._messages.get(place, ()):
                found |= recover_erased(said, stored) or set()
        if self._keys:
            found = set(filterfalse(self._keys.is_replacement, found))
        if not found <= self._recovered:
            self._recovered |= found
            self._sources.append(codec.encode(parsed).decode())
            self._redactor = build_redactor(history.log, self._recovered, self._sources)

    def clean(self, value: T) -> T:
        """Return a value without the texts that have been recovered."""
        return cast(T, _redact(self._redactor, value)) if self._redactor else value

    def catch_up(self, history: History) -> bool:
        """Follow the store's erasures, and return whether it has had any."""
        if (erasures := history.log.erasures()) != self.erasures:
            self._load(history)
            self.erasures, self._others = erasures, _OtherSessions(history.log, history.session)
        return erasures > 0

    def _load(self, history: History) -> None:
        sessions = {history.session, *self._resumed}
        forked = {record.content for record in history.state.records[: history.stream.base]}
        erased = [
            use
            for use in list_erased(history.log)
            if use.session in sessions or use.content in forked
        ]
        self._strings = RedactedStrings(history.log, erased) if erased else None
        self._keys = ErasedKeys(history.log, {use.session for use in erased}) if erased else None
        system = (
            use for use in erased if use.type in (EpochStarted.TYPE, SystemSourceChanged.TYPE)
        )
        self._system, self._messages = RedactedPassages(history.log, system), {}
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


class _OtherSessions:
    """The other recorded sessions with erased messages. A restarted client may carry one on."""

    def __init__(self, log: Log, session: str) -> None:
        self._log, self._session = log, session
        self._openings: set[int] = set()
        """A hash of each conversation that has been looked at, up to its first reply."""

    def find_resumed(self, messages: Sequence[Message]) -> set[str]:
        """Return the sessions of which these messages hold an erased one, and a later reply."""
        first = next((at for at, each in enumerate(messages) if each.role == "assistant"), None)
        if first is None or not self._erased:
            return set()
        if (opening := hash(tuple(_iter_places(messages[: first + 1])))) in self._openings:
            return set()
        self._openings.add(opening)
        texts = list(_iter_texts(msgspec.to_builtins(messages, enc_hook=str)))
        replies = _group_replies(messages)
        return {
            stream.session
            for stream, seq, strings in self._erased
            if strings.recover(texts) and self._has_reply(stream, seq, replies)
        }

    @cached_property
    def _erased(self) -> list[tuple[Stream, int, RedactedStrings]]:
        """Each one's stream, the `seq` of its first erased message, and the text of all of them."""
        by_stream: dict[int, list[ContentUse]] = {}
        for use in list_erased(self._log):
            if use.type == MessageAdded.TYPE and use.session != self._session:
                by_stream.setdefault(use.stream, []).append(use)
        return [
            (stream, uses[0].seq, RedactedStrings(self._log, uses))
            for stream_id, uses in by_stream.items()
            if (stream := self._log.stream(stream_id)).writer == "plugin"
        ]

    def _has_reply(self, stream: Stream, since: int, replies: dict[int, set[str]]) -> bool:
        with suppress(DamagedStore, NewerRelease):
            history = History(self._log, stream)
            later = history.state.records[since - 1 :]
            seqs = [record.seq for record in later if type(record.event) is MessageAdded]
            return any(
                recover_erased(said, stored) is not None
                for length, group in _group_replies(history.originals(seqs)).items()
                for stored in group
                for said in replies.get(length, ())
            )
        return False


def _group_replies(messages: Sequence[Message]) -> dict[int, set[str]]:
    """Return what the model said, by length."""
    replies: dict[int, set[str]] = {}
    for _, said in _iter_places([each for each in messages if each.role == "assistant"]):
        if said.strip(FILLER):
            replies.setdefault(len(said), set()).add(said)
    return replies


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
