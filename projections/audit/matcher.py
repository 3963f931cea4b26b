"""Whether a passage says what a statement said.

No one sign settles it, so each is weighed and the sum decides. A summary keeps a rule's main clause
and drops the chatter, and a line that keeps a rule says little else. Text that only shares the
subject is long, tells of work done, or is the echo of some other statement.
"""

from collections.abc import Collection, Iterable
from math import log
from typing import NamedTuple

from evs.projections.audit.contradictions import find_change
from evs.projections.audit.grammar import ParsedText
from evs.projections.audit.passages import Passage
from evs.projections.audit.report import FactChange
from evs.projections.audit.sentences import wants_an_answer

NEARLY_QUOTES = 0.75
"""The share of a statement that text outside a summary must hold."""

_NEAR_MISS_ODDS = -2.5
_SHARED_ENOUGH, _RARE_ENOUGH = 4, 3
_RARE_WEIGHT = 0.8
_SYNONYM_CREDIT = 0.85
_NEARBY_CREDIT = 0.45
_LONE_WORD_SHARE, _LONE_SYNONYM_SHARE = 0.25, 0.4
_HEADING_SHARE = 0.5
_QUOTED_ODDS = 100.0
_EXACTING_ODDS = 2.0
_CLOSE_SECOND_ODDS = 1.5
_QUOTED_LEAD = 0.1
_WHOLLY_BORROWED = 2.0
_SHORT_SUMMARY, _LONG_SUMMARY = 30, 240


class MatchFeatures(NamedTuple):
    """What speaks for or against a passage being a statement's, each from 0 to 1."""

    held: float
    """The share of the statement that the passage holds, in the same words or in others."""
    held_nearby: float
    """The share that only its heading and its neighbours hold."""
    held_clause: float
    """The share that it holds of the statement's best-kept clause."""
    shared: float
    """How many weighty words both have, synonyms aside. A short sentence is filled by chance."""
    shared_rare: float
    """The same, for words that are rare in the context and in talk about software."""
    filled: float
    """The share of the passage that is the statement's."""
    filled_clauses: float
    """The same, for just those of its clauses that have any of the statement."""
    swapped: float
    """Each has words that the other lacks, and the thesaurus knows them to be no synonyms."""
    under_rules: float
    """It stands under a heading such as "Constraints"."""
    lists_work: float
    """The statement is a request, and the passage stands under a heading such as "Goal"."""
    narrates: float
    lays_nothing_down: float
    """The statement is a rule, and the passage does not read like one."""
    question: float
    """The statement wants an answer, and the passage does not say that it was asked. A summary
    mentions a question's subject whether it keeps the question or not."""
    crowded: float
    """The statement is a request, and the summary so long that some line is like it by chance."""
    borrowed: float = 0.0
    """Another of the user's statements accounts for the passage better. It counts double if the
    passage is that statement word for word."""
    unclaimed: float = 0.0
    """The passage lays something down, and echoes no other statement."""
    prior: float = 1.0


_WEIGHTS = MatchFeatures(
    held=3.2,
    held_nearby=1.1,
    held_clause=3.1,
    shared=2.0,
    shared_rare=1.3,
    filled=5.4,
    filled_clauses=1.7,
    swapped=-0.8,
    under_rules=2.1,
    lists_work=1.5,
    narrates=-2.0,
    lays_nothing_down=-0.9,
    question=-2.6,
    crowded=-1.5,
    borrowed=-3.6,
    unclaimed=1.6,
    prior=-6.5,
)
"""Log odds: those of a logistic regression on the tuning cases, evened out and rounded."""


class MatchQuery(NamedTuple):
    """A statement, with the weight that each of its terms has in the context that is searched."""

    said: ParsedText
    weights: dict[str, float]
    rule: bool = False


class Match(NamedTuple):
    passage: Passage
    share: float
    """How much of the statement the passage holds."""
    odds: float
    """Above zero, the passage is more likely than not about the statement."""
    quoted: bool = False
    change: FactChange | None = None


def match_quotation(said: ParsedText, passage: Passage) -> Match | None:
    if said.plain not in passage.said.plain:
        return None
    return Match(passage, 1.0, _QUOTED_ODDS, True, find_change(said, passage, exacting=True))


def compare(query: MatchQuery, passage: Passage, rivals: Iterable[ParsedText] = ()) -> Match:
    """`rivals` are other statements, which the passage may stem from instead."""
    if quoted := match_quotation(query.said, passage):
        return quoted
    pairs = _align_terms(query.said, passage.said)
    features = _extract_features(query, passage, pairs)
    share, odds = features.held + _NEARBY_CREDIT * features.held_nearby, _compute_log_odds(features)
    least = _LONE_WORD_SHARE if features.shared else _LONE_SYNONYM_SHARE
    lone = len(set(pairs.values())) < 2 and features.held < least
    if lone or (passage.is_heading and features.held < _HEADING_SHARE):
        return Match(passage, share, min(odds, _WEIGHTS.prior))
    if odds + _WEIGHTS.unclaimed > _NEAR_MISS_ODDS:  # rivals are slow to find
        others = [rival for rival in rivals if rival is not query.said]
        borrowed = _score_rivals(query.said, passage.said, others)
        odds = _compute_log_odds(
            features._replace(borrowed=borrowed, unclaimed=passage.prescribes and not others)
        )
    if odds <= 0 and share < NEARLY_QUOTES:
        return Match(passage, share, odds)
    plain = share >= NEARLY_QUOTES or (odds > _EXACTING_ODDS and passage.prescribes)
    return Match(passage, share, odds, False, find_change(query.said, passage, query.rule or plain))


def may_nearly_quote(query: MatchQuery, passage: Passage) -> bool:
    """Whether `compare` could find a share of `NEARLY_QUOTES`. This is much quicker to tell."""
    if query.said.plain in passage.said.plain:
        return True
    held = sum(query.weights[stem] for stem in _align_terms(query.said, passage.said))
    total = sum(query.weights.values())
    return held + _NEARBY_CREDIT * (total - held) >= NEARLY_QUOTES * total


def pick_best(matches: Collection[Match]) -> Match | None:
    """The best match. One that agrees wins over one that is only a little better and does not."""
    return max(matches, key=lambda m: m.odds + _CLOSE_SECOND_ODDS * (not m.change), default=None)


def measure_overlap(said: ParsedText, other: ParsedText) -> float:
    """How much of a statement another sentence holds."""
    return _sum_weights(said, _align_terms(said, other)) / (_sum_weights(said, said.terms) or 1)


def _measure_crowding(query: MatchQuery, passage: Passage) -> float:
    if query.rule or passage.under_rules:
        return 0
    return max(0, min(1, log(passage.crowd / _SHORT_SUMMARY, _LONG_SUMMARY / _SHORT_SUMMARY)))


def _compute_log_odds(features: MatchFeatures) -> float:
    return sum(feature * weight for feature, weight in zip(features, _WEIGHTS, strict=True))


def _extract_features(query: MatchQuery, passage: Passage, pairs: dict[str, str]) -> MatchFeatures:
    said, other, weights = query.said, passage.said, query.weights
    theirs = set(pairs.values())
    credits = {s: weights[s] * (1 if s == pairs[s] else _SYNONYM_CREDIT) for s in pairs}
    total = sum(weights.values()) or 1.0
    gone = [term for stem, term in said.terms.items() if stem not in pairs]
    come = [term for stem, term in other.terms.items() if stem not in theirs]
    nearby = [term for term in gone if not passage.around.isdisjoint((term.stem, *term.senses))]
    touched = [clause.stems for clause in other.clauses if not theirs.isdisjoint(clause.stems)]
    clause_shares = (
        sum(credits.get(stem, 0) for stem in stems) / max(2, sum(weights[stem] for stem in stems))
        for stems in (clause.stems for clause in said.clauses)
    )
    swapped = min(sum(t.weight >= 1 and t.is_known for t in terms) for terms in (gone, come))
    same = [said.terms[stem] for stem in pairs if pairs[stem] == stem]
    rare = [term for term in same if weights[term.stem] >= _RARE_WEIGHT and not term.is_known]
    return MatchFeatures(
        held=sum(credits.values()) / total,
        held_nearby=sum(weights[term.stem] for term in nearby) / total,
        held_clause=max(clause_shares, default=0),
        shared=min(1, sum(term.weight >= 1 for term in same) / _SHARED_ENOUGH),
        shared_rare=min(1, len(rare) / _RARE_ENOUGH),
        # One is added, so that a passage of a single word is not filled by it.
        filled=_sum_weights(other, theirs) / (_sum_weights(other, other.terms) + 1),
        filled_clauses=_sum_weights(other, theirs)
        / (_sum_weights(other, set().union(*touched)) + 1),
        swapped=min(swapped, 2) / 2,
        under_rules=passage.under_rules,
        lists_work=passage.lists_work and not query.rule,
        narrates=passage.narrates,
        lays_nothing_down=query.rule and not passage.prescribes,
        question=not query.rule and wants_an_answer(said) and not passage.tells_of_asking,
        crowded=_measure_crowding(query, passage),
    )


def _score_rivals(said: ParsedText, other: ParsedText, rivals: Iterable[ParsedText]) -> float:
    """With "never edit `a`" and "never edit `b`" both said, a line on `a` does not keep both."""
    ours, most = set(_align_terms(said, other).values()), 0.0
    for rival in rivals:
        its = set(_align_terms(rival, other).values())
        if its - ours and _sum_weights(other, ours - its) < 1:
            lead = measure_overlap(rival, other) - measure_overlap(said, other)
            if lead > _QUOTED_LEAD and rival.plain == other.plain:
                return _WHOLLY_BORROWED
            if lead > 0:
                most = max(
                    most,
                    min(1, 2 * lead + _sum_weights(other, its - ours) / _sum_weights(other, its)),
                )
    return most


def _align_terms(said: ParsedText, other: ParsedText) -> dict[str, str]:
    """Each stem of the statement's that the other sentence has, and the stem that it has it as."""
    found = ((stem, other.counterpart(term)) for stem, term in said.terms.items())
    pairs = {stem: term.stem for stem, term in found if term}
    for number, ours in said.amounts.items():
        for its_number, theirs in other.amounts.items():
            if ours.size == theirs.size:
                pairs |= {number: its_number, ours.unit: theirs.unit}
    return pairs


def _sum_weights(said: ParsedText, stems: Iterable[str]) -> float:
    return sum(said.weights[stem] for stem in stems)
