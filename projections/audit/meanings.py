"""Which line of a summary keeps a statement, when the `semantic` extra is at hand.

The sentence model and the words pick a few lines, and the entailment model reads each beside the
statement. It reads a line by itself, so what the rest of the session tells is weighed in after.
"""

from bisect import bisect_left
from heapq import nlargest
from math import exp, log
from typing import NamedTuple

from evs.projections.audit.changes import change_in
from evs.projections.audit.matching import Match, Sought, crowding
from evs.projections.audit.passages import Passage
from evs.projections.audit.report import Change
from evs.projections.audit.semantic import Semantics
from evs.projections.audit.sources import Source
from evs.projections.audit.words import Wording

_LINES_READ = 5
_RIVALS_MAX = 200
_CHANGED_ODDS = 2.0


class Line(NamedTuple):
    """A line of a summary, as the words see it."""

    match: Match
    accepted: bool
    """Words alone would take it to keep the statement."""
    claimed: bool
    """It echoes another of the person's statements."""


class Clues(NamedTuple):
    """What speaks for or against a line keeping a statement."""

    keeps: float
    """The entailment model's log odds."""
    contradicted: float
    """Its highest log odds that any of the lines changes the statement, if they are above zero."""
    lead: float
    """How much nearer in meaning the line is to this statement than to the person's others. The
    rules of one session all look alike to a sentence model, so nearness alone proves little."""
    accepted: float
    claimed: float
    speaks_for_person: float
    crowded: float
    prior: float = 1.0


_WEIGHTS = Clues(
    keeps=0.6,
    contradicted=-0.5,
    lead=3.5,
    accepted=1.9,
    claimed=-0.6,
    speaks_for_person=0.7,
    crowded=-1.5,
    prior=0.0,
)
"""Log odds: those of a logistic regression on the tuning sessions, rounded."""


class Meanings:
    def __init__(self, semantics: Semantics, statements: list[Source]) -> None:
        self._semantics = semantics
        self._statements = sorted(statements, key=lambda source: source.seq)
        self._nearest: dict[Passage, list[tuple[float, str]]] = {}

    def best(self, sought: Sought, lines: list[Line]) -> Match | None:
        """The line that keeps a statement or, failing that, the one that changes it."""
        said, read = sought.said, self.read(sought, lines)
        weighed = [match._replace(odds=_odds(clues), change=None) for match, clues, _ in read]
        best = max(weighed, key=lambda match: match.odds, default=None)
        if best is None or best.odds > 0:
            return best
        match, _, changes = max(read, key=lambda each: each[2])
        if changes < _CHANGED_ODDS:
            return None
        return match._replace(odds=changes, change=_change(said, match.passage))

    def read(self, sought: Sought, lines: list[Line]) -> list[tuple[Match, Clues, float]]:
        """The likeliest lines, each with its clues and the log odds that it is a change."""
        text = sought.said.text
        cosines = self._semantics.cosines(text, (line.match.passage.said.text for line in lines))
        chosen = nlargest(_LINES_READ, zip(lines, cosines, strict=True), key=_promise)
        readings = self._semantics.readings([(c.match.passage.said.text, text) for c, _ in chosen])
        changes = [_log_odds(each.changes) for each in readings]
        read = []
        for (line, cosine), reading, change in zip(chosen, readings, changes, strict=True):
            passage = line.match.passage
            rival = next((near for near, other in self._sources(passage) if other != text), 0)
            clues = Clues(
                keeps=_within(_log_odds(reading.keeps), -8, 6),
                contradicted=_within(max(changes), 0, 5),
                lead=_within(cosine - rival, -0.3, 0.15),
                accepted=line.accepted,
                claimed=line.claimed,
                speaks_for_person=passage.prescribes or passage.lists_work,
                crowded=crowding(sought, passage),
            )
            read.append((line.match, clues, change))
        return read

    def _sources(self, passage: Passage) -> list[tuple[float, str]]:
        """The two statements before a line that are nearest to it, with their cosines."""
        if passage not in self._nearest:
            end = bisect_left(self._statements, passage.seq, key=lambda source: source.seq)
            earlier = [source.text for source in self._statements[max(0, end - _RIVALS_MAX) : end]]
            cosines = self._semantics.cosines(passage.said.text, earlier)
            self._nearest[passage] = nlargest(2, set(zip(cosines, earlier, strict=True)))
        return self._nearest[passage]


def _promise(each: tuple[Line, float]) -> float:
    line, cosine = each
    passage = line.match.passage
    speaks_for_person = passage.prescribes or passage.lists_work
    return 10 * cosine + _within(line.match.odds, -7, 8) / 2 + speaks_for_person


def _odds(clues: Clues) -> float:
    return sum(clue * weight for clue, weight in zip(clues, _WEIGHTS, strict=True))


def _change(said: Wording, passage: Passage) -> Change:
    """The model tells that there is a change, and the words which."""
    renumbered = said.numbers - passage.said.numbers and passage.said.numbers - said.numbers
    return "number" if renumbered else change_in(said, passage, exacting=True) or "reversed"


def _log_odds(log_probability: float) -> float:
    return log_probability - log(max(1 - exp(log_probability), 1e-6))


def _within(value: float, least: float, most: float) -> float:
    return max(least, min(value, most))
