"""One session's questions to the models of the `semantic` extra.

The models are slow, so each answer is kept in the store, under a hash of its question.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from heapq import nlargest

from evs.projections.audit.contradictions import find_change
from evs.projections.audit.facts import SourceFact
from evs.projections.audit.grammar import ParsedText
from evs.projections.audit.matcher import Match, MatchQuery
from evs.projections.audit.passages import Passage
from evs.projections.audit.report import FactChange
from evs.projections.audit.semantic import Semantics
from evs.projections.audit.weighing import Choice, Line, choose

ANSWERS = "meanings-1"
"""Their name in the store. Count it up when the adapter or the weighing changes."""

Answers = dict[str, Choice | None]

_RIVALS_MAX = 200
_SAME_MEANING_COSINE = 0.68


class Meanings:
    def __init__(
        self,
        semantics: Semantics,
        answers: Answers,
        on_wait: Callable[[], None] | None,
        statements: list[SourceFact],
    ) -> None:
        self._semantics, self._answers, self._on_wait = semantics, answers, on_wait
        self._statements = sorted(statements, key=lambda source: source.seq)
        self._nearest: dict[Passage, list[tuple[float, str]]] = {}

    def best(self, sought: MatchQuery, lines: list[Line]) -> Match | None:
        """The line that keeps a statement or, failing that, one that changes it."""
        said = sought.said
        seen = [(e.text, e.match.passage.seq, round(e.match.odds, 2), *e[1:]) for e in lines]
        ask = partial(choose, self._semantics, sought, lines, partial(self._rival, said.text))
        if (choice := self._answer((said.text, sought.rule, seen), ask)) is None:
            return None
        match = lines[choice.line].match
        change = _change(said, match.passage) if choice.changed else None
        return match._replace(odds=choice.odds, change=change)

    def is_among(self, text: str, others: list[str]) -> bool:
        """Whether one of the others means about the same, in whatever language."""

        def ask() -> Choice | None:
            cosines = enumerate(self._semantics.cosines(text, others))
            return next(
                (Choice(*each) for each in cosines if each[1] >= _SAME_MEANING_COSINE), None
            )

        return self._answer((text, others), ask) is not None

    def _answer(self, question: object, ask: Callable[[], Choice | None]) -> Choice | None:
        key = blake2b(ascii(question).encode(), digest_size=12).hexdigest()
        if key not in self._answers:
            if self._on_wait:
                self._on_wait()
                self._on_wait = None
            self._answers[key] = ask()
        return self._answers[key]

    def _rival(self, text: str, passage: Passage) -> float:
        """A line's cosine with the nearest statement before it that is not `text`."""
        if passage not in self._nearest:
            end = bisect_left(self._statements, passage.seq, key=lambda source: source.seq)
            earlier = [source.text for source in self._statements[max(0, end - _RIVALS_MAX) : end]]
            earlier = list(dict.fromkeys(earlier))
            cosines = self._semantics.cosines(passage.said.text, earlier)
            self._nearest[passage] = nlargest(2, zip(cosines, earlier, strict=True))
        return next((cosine for cosine, other in self._nearest[passage] if other != text), 0)


def _change(said: ParsedText, passage: Passage) -> FactChange:
    """The model tells that there is a change, and the words which."""
    renumbered = said.numbers - passage.said.numbers and passage.said.numbers - said.numbers
    return "number" if renumbered else find_change(said, passage, exacting=True) or "reversed"
