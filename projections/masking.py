"""The one masking step for everything that is made to be shared.

A session's secrets are found once, in its whole texts. Its bodies are then masked as they are
read, so no sentence, title or excerpt that a projection cuts from them can hold a piece of one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from evs._search import TextSearch
from evs._secrets import DISTINCTIVE_MIN_CHARS, detect_secrets, is_distinctive
from evs._text import count_common_chars
from evs.errors import DamagedStore
from evs.eventstore import codec, content
from evs.eventstore.events import Pinned
from evs.eventstore.log import Log, LogView, OnDamage, project_name
from evs.eventstore.records import Stream
from evs.eventstore.redaction import Place, Redactor, iter_strings, unescape
from evs.projections.history import PAGE_BODIES, History

T = TypeVar("T")

PIECE_CHARS = DISTINCTIVE_MIN_CHARS


class Masker(Redactor):
    """Replaces secrets, and pieces of them, with `[secret: kind]`."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        """`rules` has each secret with the name of its kind."""
        self._rules = {unescape(secret): rule for secret, rule in rules.items()} | dict(rules)
        keys = [secret for secret in self._rules if is_distinctive(secret)]
        super().__init__(keys, self._rules, keys)
        # An agent may have cut, wrapped or numbered a key before it was logged.
        self._pieces = {
            piece: (key, at)
            for key in keys
            for at in (*range(0, len(key), PIECE_CHARS // 3), len(key) - PIECE_CHARS)
            if is_distinctive(piece := key[at : at + PIECE_CHARS]) and "--" not in piece
        }
        self._piece_search = TextSearch(self._pieces)

    def may_be_in(self, data: bytes) -> bool:
        return super().may_be_in(data) or bool(self._piece_search.find(data.decode("latin-1")))

    def _find_plain(self, text: str, label: str) -> list[Place]:
        places, end = super()._find_plain(text, label), 0
        for at, piece in self._piece_search.find(text):
            if at + PIECE_CHARS > end:
                key, offset = self._pieces[piece]
                before = text[max(at - offset, 0) : at]
                start = at - count_common_chars(before[::-1], key[:offset][::-1])
                end = at + count_common_chars(text[at : at + len(key) - offset], key[offset:])
                places.append((start, end, key))
        return places

    def _replace(self, text: str, places: list[Place]) -> str:
        parts, done = [], 0
        for start, end, secret in sorted(places, key=lambda p: (p[0], -p[1], -len(p[2]))):
            if start >= done:
                parts += [text[done:start], f"[secret: {self._rules[secret]}]"]
            done = max(done, end)
        return "".join([*parts, text[done:]])


def mask_history(history: History) -> History:
    """Return the session with its secrets masked in all that is read through it or its log."""
    if isinstance(history.log, _MaskedLog):
        return history
    rules = detect_secrets(_iter_session_strings(history))
    if not rules:
        return history
    masked = History(_MaskedLog(history.log, Masker(rules)), history.stream, 0)
    masked.state = history.state
    return masked


def mask_texts(texts: Sequence[str], history: History | None = None) -> list[str]:
    """Mask whole texts from outside a log: their own secrets, and those of a masked `history`."""
    if history and isinstance(history.log, _MaskedLog):
        texts = list(map(history.log.masker.text, texts))
    rules = detect_secrets(("", text) for text in texts)
    return list(map(Masker(rules).text, texts) if rules else texts)


class _MaskedLog(LogView):
    """A log whose bodies are masked as they are read."""

    def __init__(self, log: Log, masker: Masker) -> None:
        super().__init__(log)
        self.masker = masker

    def contents(self, ids: Sequence[int | None]) -> list[bytes]:
        return list(map(self._mask, super().contents(ids)))

    def _mask(self, data: bytes) -> bytes:
        if not (data and self.masker.may_be_in(data)):
            return data
        body = content.decode_body(data, object)
        masked = self.masker.value(body)
        return data if masked == body else codec.encode(masked)

    def derive(
        self,
        name: str,
        kind: type[T],
        streams: Iterable[Stream],
        compute: Callable[[Stream, int], T],
        on_damage: OnDamage | None = None,
    ) -> Iterator[tuple[Stream, T]]:
        """The cache holds what was derived from the text as it is, so it is left out."""
        return ((stream, compute(stream, self.head(stream))) for stream in streams)


def _iter_session_strings(history: History) -> Iterator[tuple[str, str]]:
    """Yield the texts of a session, of those that it continues, and of its project's pins."""
    log, info = history.log, history.info()
    records = list(history.state.records)
    if info.folder and (project := log.find(project_name(info.folder))):
        records += [record for record in log.read(project) if type(record.event) is Pinned]
    seen = {history.session}
    while info.continues and info.continues not in seen:
        seen.add(info.continues)
        if (stream := log.find(info.continues)) and stream.writer != "deleted":
            earlier = History(log, stream)
            records += earlier.state.records
            info = earlier.info()
    ids = sorted({record.content for record in records if record.content})
    for start in range(0, len(ids), PAGE_BODIES):
        for data in filter(None, log.contents(ids[start : start + PAGE_BODIES])):
            yield from (each for each in iter_strings(_decode(history, data)) if each[0])


def _decode(history: History, data: bytes) -> Any:
    try:
        return content.decode_body(data, object)
    except ValueError as error:
        raise DamagedStore(
            f"Content of session {history.session} is damaged ({error}). Run `evs verify`."
        ) from error
