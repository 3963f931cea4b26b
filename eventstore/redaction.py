"""Redacting texts, however they are escaped.

Each character is replaced by one filler character. So a redacted text lines up with its original,
and whoever is handed the original again can tell what was erased, though the store cannot.
"""

import html
import re
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from msgspec import Struct, structs

from evs._search import TextSearch
from evs._secrets import (
    DISTINCTIVE_MIN_CHARS,
    LEAD_MAX_CHARS,
    NAMING_FIELDS,
    VALUE_FIELDS,
    find_private_keys,
    is_key,
    is_key_piece,
    looks_random,
    stands_as_credential,
)
from evs.eventstore.streamed import StreamedText, may_hold_stream

FILLER = "█"
TEXT_MIN_CHARS = 4
ESCAPE_MAX_LEVELS = 4
CUT = "\0…"
CUT_MAX_CHARS = 4000
# Three dots are common in code and prose, so more must agree beside them than beside "…".
DOTTED_MIN_CHARS = 8
PIECE_MIN_CHARS = DISTINCTIVE_MIN_CHARS
SAMPLE_CHARS = 8
SAMPLE_MAX_KEYS = 8
# A longer run is a file in base64, of which only whole lines are looked for.
RUN_MAX_CHARS = 4000
LINE_MIN_CHARS = 60
CHECK_BITS = 16
# No escape changes these characters.
_PLAIN_KEY = re.compile(r"[A-Za-z0-9_.-]{20,}")

CharRange = tuple[int, int]
Place = tuple[int, int, str]
"""A start, an end, and the text that stands there, whole or in part."""

FILLED = re.compile(f"{FILLER}+")
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"\\(?:u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})|u({_HEX}{{4}})"
    r"|([bfnrt]|[!-/:-@\[-`{-~]))"
)
_CUT_MARK = re.compile(r"(?:…|\.\.\.)\]?\s*")
_ANY_CUT_MARK = re.compile(r"…|\.\.\.|\\u2026")
_CUT_MARK_BYTES = ("…".encode(), b"...", b"\\u2026")
# A word that is joined on, as in `-backup`, makes no other key of it.
_GOES_ON = re.compile(r"(?!(?:[_-]+[a-z]{0,12}){1,4}(?![\w-]))[A-Za-z0-9_-]")
_BEGINS_BEFORE = re.compile(r"(?<=[A-Za-z0-9])")
# The last character of a URL's escape or a terminal's is no part of the next word.
_ENDS_ESCAPE = re.compile(r"(?:%[0-9A-F]{2}|(?:\x1b|\\(?:e|033|x1b))\[[\d;]*[mK])\Z")
_ESCAPE_MAX_CHARS = 32
_SHORT_FLAG = re.compile("-[A-Za-z]")
_CONTROLS = dict(zip("bfnrt", "\b\f\n\r\t", strict=True))
# These fields are words from fixed lists, or repeat an id that the event itself holds.
_STRUCTURE = frozenset({"role", "provider", "format", "id", "call_id"})


class Redactor:
    """Finds and replaces texts, in a time that does not depend on how many there are."""

    def __init__(
        self,
        texts: Iterable[str],
        credentials: Iterable[str] = (),
        cut: Iterable[str] = (),
        keys: Iterable[str] = (),
    ) -> None:
        """Prepare the search.

        Args:
            texts: To be replaced wherever they stand.
            credentials: To be replaced only where they stand as a credential.
            cut: Texts whose beginning or end is to be replaced where a mark shows a cut.
            keys: Texts whose random pieces are to be replaced too.
        """
        self._everywhere = {spelling: text for text in texts for spelling in spell_text(text)}
        self._known = {text: text for text in credentials} | self._everywhere
        self._search = TextSearch(self._known)
        # No encoder escapes letters and digits, so a run of them shows in every spelling.
        anchors = {max(re.findall("[A-Za-z0-9]*", text), key=len) for text in self._known}
        self._pieces = _PieceSearch(keys)
        self._anchors = None if "" in anchors else TextSearch(anchors)
        whole = {spelling: text for text in cut for spelling in spell_text(text)}
        self._cuts = _CutSearch(whole) if whole else None

    def may_be_in(self, data: bytes) -> bool:
        """Return False if UTF-8 bytes certainly hold none of the texts."""
        if self._cuts and any(mark in data for mark in _CUT_MARK_BYTES):
            return True
        if self._anchors is None or may_hold_stream(data):
            return True
        text = data.decode("latin-1")
        return bool(self._anchors.find(text) or self._pieces.samples.find(text))

    def text(self, text: str, label: str = "") -> str:
        return self._replace(text, self.find(text, label))

    def file(self, text: str) -> str:
        """Redact without cutting an escape in two, so that JSON stays JSON."""
        found, stream = self.find(text), StreamedText(text)
        for start, end, known in self.find(stream.text):
            found += [(*span, known) for span in stream.locate(start, end)]
        places = [
            (start - _is_escaped(text, start), min(end + _is_escaped(text, end), len(text)), known)
            for start, end, known in found
        ]
        return self._replace(text, places)

    def value(self, value: Any, label: str = "") -> Any:
        """Return a body, or a part of one, with every string in it redacted."""
        if isinstance(value, str):
            return self.text(value, label)
        if isinstance(value, Struct):
            names = set(value.__struct_fields__) - _STRUCTURE
            return structs.replace(value, **{n: self.value(getattr(value, n)) for n in names})
        if isinstance(value, dict):
            return {
                self.value(key): self.value(item, _label_field(value, key))
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(self.value(item, own) for own, item in _label_items(value, label))
        if type(value) in (int, float) and (new := self.text(str(value), label)) != str(value):
            return new
        return value

    def find(self, text: str, label: str = "", levels: int = ESCAPE_MAX_LEVELS) -> list[Place]:
        """Return where the texts are, in no order. `label` names the field that holds `text`."""
        places = self._find_plain(text, label)
        if not levels or "\\" not in text:
            return places
        for start, line in self._iter_suspect_lines(text):
            plain = unescape(line)
            if plain != line and (inner := self.find(plain, "", levels - 1)):
                places += [(start + a, start + b, t) for a, b, t in _before_unescaping(line, inner)]
        return places

    def _find_plain(self, text: str, label: str) -> list[Place]:
        places = [
            (at, at + len(found), self._known[found])
            for at, found in self._search.find(text)
            if found in self._everywhere or stands_as_credential(text, at, at + len(found), label)
        ]
        for start, end, key in self._pieces.find(text, {at: end for at, end, _ in places}):
            if self._takes_piece(text, start, end):
                places.append((start, end, key))
        return [*places, *self._cuts.find(text)] if self._cuts else places

    def _takes_piece(self, text: str, start: int, end: int) -> bool:
        """One that goes on differently is part of another key, which must stay recognisable."""
        begins = not _BEGINS_BEFORE.match(text, start) or _ENDS_ESCAPE.search(
            text, max(start - _ESCAPE_MAX_CHARS, 0), start
        )
        return bool(begins) and not _GOES_ON.match(text, end) and is_key(text[start:end])

    def _replace(self, text: str, places: list[Place]) -> str:
        return fill(text, [(start, end) for start, end, _ in places]) if places else text

    def _iter_suspect_lines(self, text: str) -> Iterator[tuple[int, str]]:
        if self._anchors is None:
            yield 0, text
            return
        hits = [at for at, _ in (*self._anchors.find(text), *self._pieces.samples.find(text))]
        hits += [mark.start() for mark in _ANY_CUT_MARK.finditer(text)] if self._cuts else []
        end = -1
        for at in sorted(hits):
            if at > end:
                start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
                end = len(text) if end < 0 else end
                start = max(start - LEAD_MAX_CHARS, 0)  # a value's name may be on the line before
                yield start, text[start:end]


class _CutSearch:
    """Finds the beginning of a text just before an ellipsis, and its end just after one."""

    def __init__(self, spellings: dict[str, str]) -> None:
        self._spellings = spellings
        self._reach = min(max(map(len, spellings)), CUT_MAX_CHARS)
        # The end of a text is the beginning of the text reversed.
        self._sorted = {way: sorted(text[::way] for text in spellings) for way in (1, -1)}
        self._heads = {
            way: TextSearch(text[:TEXT_MIN_CHARS] for text in texts)
            for way, texts in self._sorted.items()
        }

    def find(self, text: str) -> Iterator[Place]:
        marks = [*_CUT_MARK.finditer(text)] if "…" in text or "..." in text else []
        for index, mark in enumerate(marks):
            least = TEXT_MIN_CHARS if "…" in mark[0] else DOTTED_MIN_CHARS
            first = max(mark.start() - self._reach, marks[index - 1].end() if index else 0)
            last = marks[index + 1].start() if index + 1 < len(marks) else len(text)
            before = text[first : mark.start()].removesuffix("[").rstrip()
            if (found := self._match(before, 1)) and found[0] >= least:
                yield first + len(before) - found[0], first + len(before), found[1]
            after = text[mark.end() : min(mark.end() + self._reach, last)]
            if (found := self._match(after[::-1], -1)) and found[0] >= least:
                yield mark.end(), mark.end() + found[0], found[1]

    def _match(self, window: str, way: int) -> tuple[int, str] | None:
        """Return the length of the window's longest end that begins a text, and that text."""
        texts = self._sorted[way]
        for at, _ in self._heads[way].find(window):
            index = bisect_left(texts, piece := window[at:])
            if index < len(texts) and texts[index].startswith(piece):
                return len(piece), self._spellings[texts[index][::way]]
        return None


class _PieceSearch:
    """Finds the pieces of keys that an agent cut, wrapped or numbered before they were logged.

    Samples are taken from each key at such a step that every piece holds one of them.
    """

    def __init__(self, keys: Iterable[str]) -> None:
        self._sources: dict[str, list[tuple[str, str, int]]] = {}
        for key in sorted(keys):
            # The margin that a private key's lines were shown with is no part of it.
            runs = re.compile(r"[\w+/=%]{40,}" if re.search(r"-----|\n|\\n", key) else r"\S+")
            for run in sorted({run for each in spell_text(key) for run in runs.findall(each)}):
                least = PIECE_MIN_CHARS if len(run) <= RUN_MAX_CHARS else LINE_MIN_CHARS
                for at in range(0, len(run) - SAMPLE_CHARS + 1, least - SAMPLE_CHARS + 1):
                    if len(set(sample := run[at : at + SAMPLE_CHARS])) > 2:
                        sources = self._sources.setdefault(sample, [])
                        if len(sources) < SAMPLE_MAX_KEYS:
                            sources.append((key, run, at))
        self.samples = TextSearch(self._sources)

    def find(self, text: str, taken: dict[int, int]) -> Iterator[Place]:
        """`taken` has the end of each whole text by its start. No piece is looked for in those."""
        done = 0
        for at, sample in self.samples.find(text):
            done = max(done, taken.get(at, 0))
            for key, run, offset in self._sources[sample] if at + SAMPLE_CHARS > done else ():
                # Only a piece is followed to its ends, since only then is the text in it skipped.
                start, end = _find_common_run(text, at, run, offset, PIECE_MIN_CHARS)
                first, last = max(start, at + SAMPLE_CHARS - PIECE_MIN_CHARS), end - PIECE_MIN_CHARS
                if any(is_key_piece(text[i : i + PIECE_MIN_CHARS]) for i in range(first, last + 1)):
                    start, end = _find_common_run(text, at, run, offset, len(run))
                    done = max(done, end)
                    yield start, end, key


def _find_common_run(one: str, at: int, other: str, offset: int, reach: int) -> CharRange:
    """Return the range of `one` in which two texts agree, up to `reach` from these places."""
    back, on = min(at, offset, reach), min(len(one) - at, len(other) - offset, reach)
    back = next((n for n in range(back) if one[at - n - 1] != other[offset - n - 1]), back)
    on = next((n for n in range(on) if one[at + n] != other[offset + n]), on)
    return at - back, at + on


def select_keys(texts: Iterable[str]) -> list[str]:
    """Return the texts that are keys by their looks, so that their pieces are secret too."""
    return [text for text in texts if is_key(text) or any(find_private_keys(text))]


def spell_text(text: str) -> set[str]:
    """Return a text with either kind of line end, as a title has it, and as URLs and XML do."""
    unix, line = text.replace("\r\n", "\n"), " ".join(text.split())
    encoded = {quote(text, safe, errors="replace") for safe in ("", "/", "!*'()")}
    encoded |= {html.escape(text, quote=False), html.escape(text)}
    return {text, unix, unix.replace("\n", "\r\n"), line if " " in line else text, *encoded}


def unescape(text: str) -> str:
    """Return the text with one level of backslash escapes undone."""
    return _ESCAPE.sub(_character, text)


def recover_erased(original: str, redacted: str) -> set[str] | None:
    """Return the texts under the filler, or None if `redacted` is not a redaction of `original`.

    One that stands at a cut may be only a piece of what was erased, and has `CUT` after it.
    """
    if len(original) != len(redacted):
        return None
    spans = [found.span() for found in FILLED.finditer(redacted)]
    # Another store may have erased something else from the original.
    if fill(original, spans) != fill(redacted, (run.span() for run in FILLED.finditer(original))):
        return None
    return {
        piece + CUT * _is_at_cut(original, start, end)
        for start, end in spans
        for piece in FILLED.split(original[start:end])
        if len(piece) >= TEXT_MIN_CHARS
    }


def check_key(text: str) -> int | None:
    """Return a random key's length and 16 bits of its checksum, or None for any other text.

    That tells a key from the one that replaced it, and is far too little to confirm a guess.
    """
    if not (_PLAIN_KEY.fullmatch(text) and looks_random(text)):
        return None
    return len(text) << CHECK_BITS | zlib.crc32(text.encode()) % (1 << CHECK_BITS)


def _is_at_cut(text: str, start: int, end: int) -> bool:
    before, after = unescape(text[max(start - 12, 0) : start]), unescape(text[end : end + 12])
    return bool(re.search(r"(…|\.\.\.)]?\s*\Z", before) or re.match(r"\s*\[?(…|\.\.\.)", after))


def iter_strings(value: Any, label: str = "") -> Iterator[tuple[str, str]]:
    """Yield each key, string and number of a JSON value as text, after the name that it has."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield "", name
            yield from iter_strings(item, _label_field(value, name))
    elif isinstance(value, list | tuple):
        for own, item in _label_items(value, label):
            yield from iter_strings(item, own)
    elif type(value) in (str, int, float):
        yield label, str(value)


def _label_field(fields: dict[Any, Any], key: object) -> str:
    """In `{"name": "API_KEY", "value": …}`, and in a tag, the value goes by the name beside it."""
    name = next(filter(None, map(fields.get, NAMING_FIELDS)), None) if key in VALUE_FIELDS else key
    return name if isinstance(name, str) and name else str(key)


def _label_items(items: Iterable[Any], label: str) -> Iterator[tuple[str, Any]]:
    """In a command's arguments, a value goes by the flag before it.

    A short flag means nothing alone, so there the label is the line so far, with its last space.
    """
    own, line = label, ""
    for item in items:
        word = item if isinstance(item, str) else ""
        yield line if line and own == label and _SHORT_FLAG.match(word) else own, item
        if word and len(line) + len(word) < LEAD_MAX_CHARS:
            line += f"{word} "
        own = word if word.startswith("--") else line if _SHORT_FLAG.fullmatch(word) else label


def _character(escape: re.Match[str]) -> str:
    high, low, code, single = escape.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    return chr(int(code, 16)) if code else _CONTROLS.get(single, single)


def _before_unescaping(text: str, spans: list[Place]) -> list[Place]:
    places, shifts = [], [0]
    for escape in _ESCAPE.finditer(text):
        places.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - 1)
    return [
        (start + shifts[bisect_left(places, start)], end + shifts[bisect_left(places, end)], known)
        for start, end, known in spans
    ]


def _is_escaped(text: str, index: int) -> bool:
    start = index
    while start and text[start - 1] == "\\":
        start -= 1
    return (index - start) % 2 == 1


def fill(text: str, spans: Iterable[CharRange]) -> str:
    """Return the text with filler in these ranges, which may overlap."""
    pieces, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            pieces += [text[done:start], FILLER * (end - max(start, done))]
            done = end
    return "".join([*pieces, text[done:]])
