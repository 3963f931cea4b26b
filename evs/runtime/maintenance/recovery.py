"""Reading erased text from under the filler, when the original comes in again.

The store keeps nothing of an erased text. What is recovered is held in memory only, to be erased
from whatever is written next.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from evs._search import TextSearch
from evs._secrets import DISTINCTIVE_MIN_CHARS, is_distinctive
from evs.errors import DamagedStore
from evs.eventstore import codec, content
from evs.eventstore.erasure import ContentUse
from evs.eventstore.log import Log
from evs.eventstore.redaction import (
    CHECK_BITS,
    CUT,
    FILLED,
    FILLER,
    Redactor,
    check_key,
    fill,
    iter_strings,
    recover_erased,
    select_keys,
    unescape,
)

# How much text around the filler must agree, where nothing else says that it is the same record.
CONTEXT_MIN_CHARS = 20
CONTEXT_CHARS = 200


class RedactedStrings:
    """The redacted strings of some events, to be known again by the text around the filler."""

    def __init__(self, log: Log, erased: Iterable[ContentUse]) -> None:
        # Strings of one length and layout differ only outside the filler, so one look-up does.
        self._layouts: dict[int, dict[tuple[tuple[int, int], ...], set[str]]] = {}
        for text in chain.from_iterable(load_strings(log, list({e.content for e in erased}))):
            if 0 < text.count(FILLER) <= len(text) - CONTEXT_MIN_CHARS:
                layout = tuple(run.span() for run in FILLED.finditer(text))
                self._layouts.setdefault(len(text), {}).setdefault(layout, set()).add(text)

    def __bool__(self) -> bool:
        return bool(self._layouts)

    def recover(self, originals: Iterable[str]) -> set[str]:
        """Return the erased texts that these strings hold."""
        found: set[str] = set()
        for text in originals:
            for layout, stored in self._layouts.get(len(text), {}).items():
                if (redacted := fill(text, layout)) in stored:
                    found |= recover_erased(text, redacted) or set()
        return found


class RedactedPassages:
    """The text around the filler in some events, to be known again in a string that has changed."""

    def __init__(self, log: Log, erased: Iterable[ContentUse]) -> None:
        texts = chain.from_iterable(load_strings(log, list({e.content for e in erased})))
        passages = (
            text[max(run.start() - CONTEXT_CHARS, 0) : run.end() + CONTEXT_CHARS]
            for text in texts
            for run in FILLED.finditer(text)
        )
        self._passages = {p for p in passages if len(p) - p.count(FILLER) >= CONTEXT_MIN_CHARS}

    def __bool__(self) -> bool:
        return bool(self._passages)

    def recover(self, originals: Iterable[str]) -> set[str]:
        """Return the erased texts that these strings hold."""
        whole = "\0".join(originals)
        return {text for passage in self._passages for text in find_under_filler(passage, whole)}


class ErasedKeys:
    """Tells a key that was erased from sessions from a new one that has taken its place."""

    def __init__(self, log: Log, sessions: set[str]) -> None:
        events = [event for event in log.list_erasures() if not event.whole]
        are_known = all(e.checks is not None for e in events if e.session in sessions)
        self._checks = {check for e in events if are_known for check in e.checks or ()}
        self._lengths = {check >> CHECK_BITS for check in self._checks}

    def is_replacement(self, text: str) -> bool:
        check = check_key(text) if len(text) in self._lengths else None
        return check is not None and check not in self._checks


def load_strings(log: Log, ids: Sequence[int]) -> Iterator[list[str]]:
    """Yield the strings of each content row that can be read."""
    for content_id in ids:
        with suppress(DamagedStore):
            data = content.body_to_json(*log.contents([content_id]))
            yield [text for _, text in iter_strings(codec.loads(data))]


def build_redactor(log: Log, recovered: set[str], sources: Iterable[str]) -> Redactor:
    """Return a redactor that takes these texts out as their erasures did.

    Args:
        log: The store that they were erased from.
        recovered: What `recover_erased` returned.
        sources: The whole of what they were recovered from.
    """
    texts, credentials, pieces = classify_recovered(log, recovered, sources)
    return Redactor(texts, credentials, cut=texts | pieces, keys=select_keys(texts))


def classify_recovered(
    log: Log, recovered: set[str], sources: Iterable[str]
) -> tuple[set[str], set[str], set[str]]:
    """Return the texts that went everywhere, those that went as credentials, and cut pieces."""
    spellings = recovered | set(map(unescape, recovered))
    whole = {text for text in spellings if not text.endswith(CUT)}
    pieces = {text.removesuffix(CUT) for text in spellings - whole}
    within = TextSearch(pieces)
    pieces -= {piece for text in whole for _, piece in within.find(" ".join(text.split()))}
    # A long one that was cut from no other may be a whole text, which stood before an ellipsis.
    whole |= {piece for piece in pieces if len(piece) >= DISTINCTIVE_MIN_CHARS}
    credentials = find_credentials(log, whole, sources)
    return whole - credentials, credentials, pieces


def find_credentials(log: Log, texts: set[str], sources: Iterable[str]) -> set[str]:
    """Return those of the texts that were erased only where they stand as a credential."""
    lengths = {
        n for event in (log.list_erasures() if texts else ()) for n in event.credential_chars
    }
    ordinary = {
        text
        for text in texts
        if not (lengths.isdisjoint({len(text), len(unescape(text))}) or is_distinctive(text))
    }
    finder = Redactor((), ordinary)
    return {text for source in (sources if ordinary else ()) for _, _, text in finder.find(source)}


def find_under_filler(old: str, new: str) -> set[str]:
    """Return the texts that `new` has where `old`, an earlier version of it, has filler."""
    if (in_place := recover_erased(new[: len(old)], old)) is not None:
        return in_place
    # The file was rewritten, so each place is looked for by the text before it, or after it.
    found: set[str] = set()
    position = 0
    for run in FILLED.finditer(old):
        for before, after in ((CONTEXT_CHARS, 1), (1, CONTEXT_CHARS)):
            window = old[max(run.start() - before, 0) : run.end() + after]
            # Places mostly keep their order, so the search goes on from the last one.
            start = max(position - CONTEXT_CHARS, 0)
            if located := _locate(window, new, start) or _locate(window, new, 0):
                position, texts = located
                found |= texts
    return found


def _locate(window: str, text: str, start: int) -> tuple[int, set[str]] | None:
    """Return where the original of a redacted passage is in a text, and what the filler hides."""
    anchor = max(FILLED.split(window), key=len)
    offset = window.index(anchor)
    at = start + offset - 1
    while len(anchor) >= CONTEXT_MIN_CHARS and (at := text.find(anchor, at + 1)) >= 0:
        if texts := recover_erased(text[at - offset : at - offset + len(window)], window):
            return at - offset, texts
    return None
