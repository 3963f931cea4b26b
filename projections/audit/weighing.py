"""Which line of a summary keeps a statement, when the `semantic` extra is at hand.

The sentence model and the words pick a few lines, and the entailment model reads each beside the
statement. It reads a line by itself, so what the rest of the session tells is weighed in after.
"""

from collections.abc import Callable
from heapq import nlargest
from math import exp, log
from typing import NamedTuple

from evs.projections.audit.matcher import Match, MatchQuery, measure_crowding
from evs.projections.audit.passages import Passage
from evs.projections.audit.semantic import Semantics

_LINES_READ = 5
_LEAST_COSINE = 0.1
_FAIR_READING_ODDS = 3.5
_SETTLED_ODDS = 3.0
_CHANGED_ODDS = 2.0


class Line(NamedTuple):
    """A line of a summary, as the words see it."""

    match: Match
    accepted: bool
    """Words alone would take it to keep the statement."""
    claimed: bool
    """It echoes another of the person's statements."""

    @property
    def text(self) -> str:
        return self.match.passage.said.text


class Clues(NamedTuple):
    """What speaks for or against a line keeping a statement."""

    cosine: float
    lead: float
    """How much nearer in meaning the line is to this statement than to the person's others."""
    accepted: float
    claimed: float
    crowded: float
    keeps: float = _FAIR_READING_ODDS
    """The entailment model's log odds."""
    contradicted: float = 0.0
    """Its highest log odds that any of the lines changes the statement, if they are above zero."""
    prior: float = 1.0

    @property
    def odds(self) -> float:
        return sum(clue * weight for clue, weight in zip(self, _WEIGHTS, strict=True))


_WEIGHTS = Clues(
    cosine=2.3,
    lead=1.4,
    accepted=2.1,
    claimed=-1.0,
    crowded=-0.7,
    keeps=0.5,
    contradicted=-0.55,
    prior=-0.6,
)
"""Log odds: those of a logistic regression on the tuning sessions, rounded. The prior is then set
so that missed losses and false alarms are about as far from their targets."""


class Choice(NamedTuple):
    line: int
    odds: float
    changed: bool = False


def choose(
    semantics: Semantics, sought: MatchQuery, lines: list[Line], rival: Callable[[Passage], float]
) -> Choice | None:
    """The line that keeps a statement or, failing that, one that changes it.

    `rival` gives a line's cosine with the nearest of the person's other statements.
    """
    cosines = semantics.cosines(sought.said.text, (line.text for line in lines))
    near = (at for at, cosine in enumerate(cosines) if cosine >= _LEAST_COSINE)
    likely = nlargest(_LINES_READ, near, lambda at: _promise(lines[at], cosines[at]))
    if not likely:
        return None
    unread: dict[int, Clues] = {}
    for at in likely:
        line, passage = lines[at], lines[at].match.passage
        lead = _within(cosines[at] - rival(passage), -0.3, 0.15)
        crowded = measure_crowding(sought, passage)
        clues = Clues(cosines[at], lead, line.accepted, line.claimed, crowded)
        if not unread or clues.odds > 0:  # reading is slow, and would hardly save the others
            unread[at] = clues
    for some in (likely[:1], list(unread)):
        readings = semantics.readings([(lines[at].text, sought.said.text) for at in some])
        changes = [_log_odds(reading.changes) for reading in readings]
        against = _within(max(changes), 0, 5)
        odds = [
            unread[at]._replace(keeps=_within(_log_odds(r.keeps), -8, 6), contradicted=against).odds
            for at, r in zip(some, readings, strict=True)
        ]
        if max(odds) > _SETTLED_ODDS:
            break
    if max(odds) > 0:
        return Choice(some[odds.index(max(odds))], max(odds))
    if max(changes) > _CHANGED_ODDS:
        return Choice(some[changes.index(max(changes))], max(changes), changed=True)
    return None


def _promise(line: Line, cosine: float) -> float:
    speaks_for_person = line.match.passage.prescribes or line.match.passage.lists_work
    return 10 * cosine + _within(line.match.odds, -7, 8) / 2 + speaks_for_person


def _log_odds(log_probability: float) -> float:
    return log_probability - log(max(1 - exp(log_probability), 1e-6))


def _within(value: float, least: float, most: float) -> float:
    return max(least, min(value, most))
