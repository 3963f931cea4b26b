"""What the model still had: a context, indexed so that a fact is found without reading all of it.

Each message is read and indexed once, and only when a question needs it. A frame's index follows
its context by the difference between two views, so hundreds of reductions cost no more than the
text that they touch.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice

from evs._text import take_prefix
from evs.eventstore.bodies import Epoch
from evs.eventstore.records import Record
from evs.projections.activity import searchable_text
from evs.projections.audit.facts import SourceFact
from evs.projections.audit.grammar import ParsedText, parse_text
from evs.projections.audit.matcher import (
    NEARLY_QUOTES,
    Match,
    MatchQuery,
    compare,
    match_quotation,
    may_nearly_quote,
    measure_overlap,
    pick_best,
)
from evs.projections.audit.passages import (
    Parse,
    Passage,
    PassageIndex,
    PassageSearch,
    split_passages,
)
from evs.projections.audit.report import STATEMENTS, FactKind
from evs.projections.audit.sentences import SplitLine, split_line
from evs.projections.history import History
from evs.projections.view import EMPTY, Entry, View

_PROSE_MAX_CHARS = 200_000
_SENTENCES_REMEMBERED = 2_000
_LINES_PER_LOOK = 12
_LINE_REACH_CHARS = 300
_ECHOED_SHARE = 0.5
_NOT_ASCII = b"?"
_TO_WORDS = bytes(byte if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256))


@dataclass(eq=False)
class IndexedText:
    """A message as the model saw it, a system text, or a popped frame's report."""

    seq: int
    text: str
    prose: bool
    """A summary or a turn of the talk. Other text counts only where it nearly quotes."""
    summary: bool = False

    @cached_property
    def lowered(self) -> str:
        return self.text.lower()

    def around(self, at: int, length: int, lines: int = 0) -> str:
        """The line that holds a match, with as many more on either side."""
        text = self.text if len(self.text) == len(self.lowered) else self.lowered
        end, reach = at + length, _LINE_REACH_CHARS
        before = take_prefix(text[max(0, at - reach - 1) : at][::-1], reach)[::-1].split("\n")
        after = take_prefix(text[end : end + reach + 1], reach).split("\n")
        before, after = before[-1 - lines :], after[: 1 + lines]
        return ("\n".join(before) + text[at : at + length] + "\n".join(after)).strip()


@dataclass
class SessionIndex:
    """The items of one session, shared by its frames."""

    history: History
    statements: list[SourceFact]
    parse: Parse = field(default_factory=lambda: lru_cache(_SENTENCES_REMEMBERED)(parse_text))
    """Outlines, summaries and the lines around a word repeat their sentences."""
    _split: SplitLine = field(default_factory=lambda: lru_cache(_SENTENCES_REMEMBERED)(split_line))
    _by_word: dict[bytes, set[IndexedText]] = field(default_factory=lambda: defaultdict(set))
    _unindexed: list[IndexedText] = field(default_factory=list)
    _items: dict[tuple[int, int], IndexedText] = field(default_factory=dict)
    _passages: dict[IndexedText, list[Passage]] = field(default_factory=dict)
    _echoes: dict[Passage, list[ParsedText]] = field(default_factory=dict)

    def items(self, entries: list[Entry]) -> list[IndexedText]:
        new = [entry for entry in entries if _make_key(entry) not in self._items]
        for entry, message in zip(new, self.history.messages(new), strict=True):
            added, text = entry.added, searchable_text(message)
            summary = added.origin == "summary" or entry.category == "summary"
            summary = summary or added.kind in ("brief", "pin")
            talk = added.origin == "person" or added.kind == "message"
            prose = summary or (talk and len(text) < _PROSE_MAX_CHARS)
            self._items[_make_key(entry)] = self.add(IndexedText(entry.seq, text, prose, summary))
        return [self._items[_make_key(entry)] for entry in entries]

    def system(self, epoch: Record) -> IndexedText:
        key = (epoch.seq, 0)
        if key not in self._items:
            text = "\n".join(self.history.body(epoch, Epoch).system)
            self._items[key] = self.add(IndexedText(epoch.seq, text, prose=False))
        return self._items[key]

    def add(self, item: IndexedText) -> IndexedText:
        self._unindexed.append(item)
        return item

    @property
    def by_word(self) -> dict[bytes, set[IndexedText]]:
        while self._unindexed:
            item = self._unindexed.pop()
            marks = () if item.text.isascii() else [_NOT_ASCII]
            for word in {*_split_ascii_words(item.lowered), *marks}:
                self._by_word[word].add(item)
        return self._by_word

    def passages(self, item: IndexedText) -> list[Passage]:
        if item.prose and item not in self._passages:
            self._passages[item] = split_passages(
                item.text, item.seq, item.summary, self.parse, self._split
            )
        return self._passages.get(item, [])

    def echoed_by(self, passage: Passage) -> Iterator[ParsedText]:
        """The user's statements of which a summary's passage holds a good part."""
        if passage.in_summary and passage not in self._echoes:
            spoken = self._spoken.find_candidates(passage.said)[0]
            earlier = (each.said for each in spoken if each.seq < passage.seq)
            self._echoes[passage] = [
                s for s in earlier if measure_overlap(s, passage.said) >= _ECHOED_SHARE
            ]
        yield from self._echoes.get(passage, ())

    @cached_property
    def _spoken(self) -> PassageSearch:
        index = PassageIndex()
        index.add(Passage(source.said, source.seq) for source in self.statements)
        return PassageSearch(index)


class ContextIndex:
    def __init__(self, session_index: SessionIndex, heir_of: "ContextIndex | None" = None) -> None:
        """One that inherits shares its index. Any other stays out of its parent's look-ups."""
        self._session_index = session_index
        self._index: PassageIndex = heir_of._index if heir_of else PassageIndex()
        self._view = EMPTY
        self._extras: list[IndexedText] = []
        self._items: set[IndexedText] = set()
        self._outputs: set[IndexedText] = set()
        """The items that are not prose."""
        self._unread: set[IndexedText] = set()
        self._passages: set[Passage] = set()
        self._search: PassageSearch | None = None

    def move_to(self, view: View, epoch: Record | None, report: IndexedText | None = None) -> None:
        session_index = self._session_index
        extras = [item for item in (epoch and session_index.system(epoch), report) if item]
        if view is self._view and extras == self._extras:
            return
        left, entered = view.since(self._view)
        for item in [*session_index.items(left), *self._extras]:
            self._items.discard(item)
            self._outputs.discard(item)
            if item in self._unread:
                self._unread.discard(item)
            else:
                self._passages.difference_update(session_index.passages(item))
        self._view, self._extras, self._search = view, extras, None
        for item in [*session_index.items(entered), *self._extras]:
            self._items.add(item)
            (self._unread if item.prose else self._outputs).add(item)

    def quotation(self, text: str) -> tuple[int, str] | None:
        """The latest place that has this very text as whole words: its `seq` and its line."""
        needle = text.lower()
        words = _split_ascii_words(needle)
        holders = self._find_holders(words) if words or not needle.isascii() else self._items
        for item in sorted(holders, key=lambda item: -item.seq):
            for at in _find_occurrences(item.lowered, needle):
                return item.seq, item.around(at, len(needle))
        return None

    def match(self, said: ParsedText, kind: FactKind, *, strict: bool = False) -> Match | None:
        """The passage that comes nearest to a statement. A near miss has odds of zero or less."""
        rule = kind == "rule"
        if self._search is None:
            for item in self._unread:
                self._passages.update(passages := self._session_index.passages(item))
                self._index.add(passages)
            self._unread.clear()
            self._search = PassageSearch(self._index, self._passages)
        candidates, weights = self._search.find_candidates(said)
        query = MatchQuery(said, weights, rule)
        if strict:
            candidates = [each for each in candidates if may_nearly_quote(query, each)]
        matches = self._compare_all(query, candidates)
        best = pick_best([m for m in matches if _is_accepted(m, strict)])
        if self._outputs and (best is None or best.change):
            similar = self._find_similar_lines(said)
            lines = (compare(query, line) for line in similar if may_nearly_quote(query, line))
            best = pick_best([m for m in lines if _is_accepted(m, True) and not m.change]) or best
        if strict or kind not in STATEMENTS:
            return best
        near = (m for m in matches if m.odds <= 0 and self._is_free(m.passage, query))
        return best or pick_best(list(near))

    def _compare_all(self, query: MatchQuery, candidates: list[Passage]) -> list[Match]:
        for passage in candidates:
            if (quoted := match_quotation(query.said, passage)) and not quoted.change:
                return [quoted]  # which nothing can better
        return [compare(query, each, self._session_index.echoed_by(each)) for each in candidates]

    def _is_free(self, line: Passage, query: MatchQuery) -> bool:
        """It is a summary's, speaks for the user, and echoes none of their other statements."""
        return (
            line.in_summary
            and (line.prescribes or (line.lists_work and not query.rule))
            and all(owner is query.said for owner in self._session_index.echoed_by(line))
        )

    def _find_holders(self, words: list[bytes]) -> set[IndexedText]:
        by_word = self._session_index.by_word
        rarest, *rest = sorted((by_word.get(w, set()) for w in words or [_NOT_ASCII]), key=len)
        return (rarest & self._items).intersection(*rest)

    def _find_similar_lines(self, said: ParsedText) -> Iterator[Passage]:
        """The sentences of files, output and system text that have a statement's rarest words."""
        by_word = self._session_index.by_word
        known = {word for word in _split_ascii_words(said.text.lower()) if word in by_word}
        rare = sorted((w for w in known if len(w) > 3), key=lambda w: (len(by_word[w]), w))[:2]
        anchor = rare[0].decode() if rare else max(said.text.lower().split(), key=len)[:8]
        holders = self._find_holders(rare) & self._outputs
        places = (
            (item, at)
            for item in sorted(holders, key=lambda item: -item.seq)
            for at in _find_occurrences(item.lowered, anchor)
        )
        for item, at in islice(places, _LINES_PER_LOOK):
            near = item.around(at, len(anchor), lines=1)
            if sum(word.decode() in near.lower() for word in known) * 2 >= len(known):
                yield from split_passages(near, item.seq, parse=self._session_index.parse)


def _is_accepted(match: Match, strict: bool) -> bool:
    """Talk that merely goes on about a subject shares many words with what was said before."""
    freely = match.passage.in_summary and not strict
    return match.odds > 0 and (freely or match.share >= NEARLY_QUOTES)


def _make_key(entry: Entry) -> tuple[int, int]:
    return entry.seq, entry.changed_by.seq if entry.changed_by else 0


def _split_ascii_words(lowered: str) -> list[bytes]:
    return lowered.encode("ascii", "replace").translate(_TO_WORDS).split()


def _find_occurrences(text: str, needle: str) -> Iterator[int]:
    at = text.find(needle)
    while at >= 0:
        end = at + len(needle)
        edges = (text[at - 1 : at] + needle[0], needle[-1] + text[end : end + 1])
        if not any(len(pair) == 2 and pair.isascii() and pair.isalnum() for pair in edges):
            yield at
        at = text.find(needle, end)
