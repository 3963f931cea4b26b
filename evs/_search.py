"""Find many texts in one pass, so that the time does not grow with their number."""

import re
from collections.abc import Iterable

from ahocorasick_rs import AhoCorasick, Implementation

_SURROGATE = re.compile("[\ud800-\udfff]")


class TextSearch:
    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = [text for text in set(texts) if text]
        # A DFA would take a kilobyte for each character of the texts.
        self._automaton = AhoCorasick(
            [_SURROGATE.sub("\ufffd", text) for text in self._texts],
            store_patterns=False,
            implementation=Implementation.ContiguousNFA,
        )

    def find(self, text: str) -> list[tuple[int, str]]:
        """Return the start and the text of every occurrence, overlapping ones too."""
        if not self._texts:
            return []
        search, texts = self._automaton.find_matches_as_indexes, self._texts
        try:
            return [(start, texts[index]) for index, start, _ in search(text, overlapping=True)]
        except UnicodeEncodeError:
            found = search(_SURROGATE.sub("\ufffd", text), overlapping=True)
            return [(at, texts[i]) for i, at, _ in found if text.startswith(texts[i], at)]
