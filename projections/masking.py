"""The one masking step for everything that is made to be shared.

The store's secrets are found once, in its whole texts. A session's bodies are then masked as they
are read, so no sentence, title or excerpt that a projection cuts from them can hold a piece of one.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Struct

from evs._secrets import describe_rules, detect_secrets, is_distinctive
from evs.errors import DamagedStore, NewerRelease, StoreError
from evs.eventstore import codec, content
from evs.eventstore.events import MessageAdded
from evs.eventstore.key_places import read_placed_keys
from evs.eventstore.log import Log, LogView, OnDamage
from evs.eventstore.records import Record, Stream
from evs.eventstore.redaction import Place, Redactor, iter_strings, unescape
from evs.projections.catalog import iter_summaries
from evs.projections.history import PAGE_BODIES, History

T = TypeVar("T")
_Row = tuple[Any, ...]
ScanProgress = Callable[[int, int], None]
"""Is told how many sessions have been searched, and of how many."""


class Masker(Redactor):
    """Replaces secrets, and pieces of them, with `[secret: kind]`."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        """`rules` has each secret with the name of its kind."""
        self._rules = {unescape(secret): rule for secret, rule in rules.items()} | dict(rules)
        keys = [secret for secret in self._rules if is_distinctive(secret)]
        super().__init__(keys, self._rules, keys, keys)

    def _takes_piece(self, text: str, start: int, end: int) -> bool:
        return True  # a mask destroys nothing

    def _replace(self, text: str, places: list[Place]) -> str:
        parts, done = [], 0
        for start, end, secret in sorted(places, key=lambda p: (p[0], -p[1], -len(p[2]))):
            if start >= done:
                parts += [text[done:start], f"[secret: {self._rules[secret]}]"]
            done = max(done, end)
        return "".join([*parts, text[done:]])


class _Findings(Struct, frozen=True):
    """What one stream's own events hold."""

    rules: dict[str, str]
    tools: list[str]


class MaskedLog(LogView):
    """A log whose bodies and tool names are masked as they are read."""

    def __init__(
        self,
        log: Log,
        streams: Sequence[Stream] | None = None,
        progress: ScanProgress | None = None,
    ) -> None:
        """Find the secrets of these streams, or of all. Those of each one are cached."""
        super().__init__(log)
        self._plain = log
        self._damage: dict[int, StoreError] = {}
        self.rules = read_placed_keys(log)
        """Each secret, with the name of its kind."""
        tools: set[str] = set()
        streams = log.all_streams() if streams is None else streams
        derived = log.derive(
            f"secrets.{describe_rules()}", _Findings, streams, self._detect, self._salvage
        )
        for done, (_, found) in enumerate(derived, 1):
            self.rules |= found.rules
            tools.update(found.tools)
            if progress:
                progress(done, len(streams))
        self.masker = Masker(self.rules)
        self._tools = {tool: new for tool in tools if (new := self.masker.text(tool)) != tool}

    def open(self, history: History) -> History:
        """Return a session masked. It is refused if damage could hide one of its own secrets."""
        for related in _list_related(history) if self._damage else ():
            if error := self._damage.get(related.id):
                raise error
        if self._tools:
            return History(self, history.stream, history.state.head)
        masked = History(self, history.stream, 0)
        masked.state = history.state
        return masked

    def fingerprint_masks(self) -> dict[str, str]:
        """Return, by session, a text that changes with the masks in it and in those it continues.

        It is made of masked text, so it gives no secret away. A session without any is left out.
        """
        if not self.rules:
            return {}
        log, secrets = self._plain, _hash([ascii(sorted(self.rules.items())).encode()])

        def compute(stream: Stream, head: int) -> tuple[str, str]:
            bodies = _iter_bodies(log, log.read(stream, 0, head))
            return secrets, _hash(new for data in bodies if (new := self._mask(data)) != data)

        name, streams = f"masks.{describe_rules()}", log.sessions()
        derived = log.derive(
            name, tuple[str, str], streams, compute, _ignore, lambda value: value[0] == secrets
        )
        own = {stream.session: masks for stream, (_, masks) in derived}
        parents = {s.id: s.continues for _, s in iter_summaries(log, None, _ignore)}
        found: dict[str, str] = {}
        for session in own:
            line: dict[str, str] = {}
            name = session
            while name in own and name not in line:
                line[name], name = own[name], parents.get(name) or ""
            if masks := _hash(each.encode() for each in line.values() if each):
                found[session] = masks
        return found

    def contents(self, ids: Sequence[int | None]) -> list[bytes]:
        return list(map(self._mask, super().contents(ids)))

    def derive(
        self,
        name: str,
        kind: type[T],
        streams: Iterable[Stream],
        compute: Callable[[Stream, int], T],
        on_damage: OnDamage | None = None,
        is_current: Callable[[T], bool] | None = None,
    ) -> Iterator[tuple[Stream, T]]:
        """The cache holds what was derived from the text as it is, so it is left out."""
        if not self.rules:
            return super().derive(name, kind, streams, compute, on_damage, is_current)
        return ((stream, compute(stream, self.head(stream))) for stream in streams)

    def _read_page(self, stream: Stream, part: int, after: int, upto: int) -> list[_Row]:
        rows = super()._read_page(stream, part, after, upto)
        return list(map(self._mask_tool, rows)) if self._tools else rows

    def _detect(self, stream: Stream, head: int) -> _Findings:
        records = self._plain.read(stream, stream.base, head)
        bodies = map(_decode, _iter_bodies(self._plain, records))
        tools = {r.event.tool for r in records if type(r.event) is MessageAdded and r.event.tool}
        return _Findings(_detect_in(bodies), sorted(tools))

    def _salvage(self, stream: Stream, error: StoreError) -> None:
        """What can still be read of a damaged stream may name a key that other sessions hold."""
        self._damage[stream.id] = error
        self.rules |= _detect_in(_iter_sound_bodies(self._plain, stream))

    def _mask(self, data: bytes) -> bytes:
        if not (self.rules and data and self.masker.may_be_in(data)):
            return data
        masked = self.masker.value(body := _decode(data))
        return data if masked == body else codec.encode(masked)

    def _mask_tool(self, row: _Row) -> _Row:
        *head, data, body = row
        fields = codec.loads(data)
        if tool := self._tools.get(fields.get("tool")):
            return (*head, codec.encode(fields | {"tool": tool}), body)
        return row


def mask_history(
    history: History, *, alone: bool = False, progress: ScanProgress | None = None
) -> History:
    """Return the session with the store's secrets masked in all that is read through it or its log.

    With `alone`, only the session's own are, so that a hook need not wait for the whole store.
    """
    if isinstance(history.log, MaskedLog):
        return history
    return MaskedLog(history.log, _list_related(history) if alone else None, progress).open(history)


def mask_texts(texts: Sequence[str], history: History | None = None) -> list[str]:
    """Mask whole texts from outside a log: their own secrets, and those of a masked `history`."""
    if history and isinstance(history.log, MaskedLog):
        texts = list(map(history.log.masker.text, texts))
    rules = detect_secrets(("", text) for text in texts)
    return list(map(Masker(rules).text, texts) if rules else texts)


def _list_related(history: History) -> list[Stream]:
    """Return the streams of a session, of those that it forks or continues, and of the projects."""
    log, info = history.log, history.info()
    found = {s.id: s for s in log.all_streams() if s.writer == "project"}
    found[history.stream.id] = history.stream
    while info.continues and (earlier := log.find(info.continues)) and earlier.id not in found:
        found[earlier.id] = earlier
        info = History(log, earlier).info()
    for stream in list(found.values()):
        while stream.parent is not None and stream.parent not in found:
            stream = log.stream(stream.parent)
            found[stream.id] = stream
    return list(found.values())


def _iter_bodies(log: Log, records: Iterable[Record]) -> Iterator[bytes]:
    ids = sorted({record.content for record in records if record.content})
    for start in range(0, len(ids), PAGE_BODIES):
        yield from filter(None, log.contents(ids[start : start + PAGE_BODIES]))


def _iter_sound_bodies(log: Log, stream: Stream) -> Iterator[Any]:
    for seq in range(stream.base, log.head(stream)):
        with suppress(DamagedStore, NewerRelease):
            yield from map(_decode, _iter_bodies(log, log.read(stream, seq, seq + 1)))


def _detect_in(bodies: Iterable[Any]) -> dict[str, str]:
    return detect_secrets(each for body in bodies for each in iter_strings(body) if each[0])


def _hash(parts: Iterable[bytes]) -> str:
    """Return a fingerprint of the parts, which is empty if there are none."""
    hashes = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(hashes).hexdigest() if hashes else ""


def _ignore(stream: Stream, error: StoreError) -> None:
    """Damage is reported when the session itself is read."""


def _decode(data: bytes) -> Any:
    try:
        return content.decode_body(data, object)
    except ValueError as error:
        raise DamagedStore(f"Some content is damaged ({error}). Run `evs verify`.") from error
