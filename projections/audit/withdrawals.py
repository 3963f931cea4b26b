"""Which rules a later message withdrew, or may have changed. This is a guess from their words."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from evs.projections.audit import cues
from evs.projections.audit.facts import SourceFact
from evs.projections.audit.grammar import ParsedText, parse_text
from evs.projections.audit.matcher import measure_overlap
from evs.projections.audit.sentences import is_question

_RULES_PER_TERM = 50
"""Keeps the work linear where one word is in every rule."""
_RELATED, _SAME_SUBJECT = 0.25, 0.5


def mark_withdrawals(messages: Iterable[Sequence[SourceFact]]) -> None:
    """Make each plainly withdrawn rule a request, and set `revisited_at` where there is doubt.

    Args:
        messages: The sentences of each of the user's messages, oldest first.
    """
    by_term: dict[str, deque[SourceFact]] = defaultdict(lambda: deque(maxlen=_RULES_PER_TERM))
    standing: list[SourceFact] = []
    latest: list[SourceFact] = []
    for sentences in messages:
        for later in sentences if by_term else ():
            if later.pasted:
                continue
            if cues.RETRACTION_OF_ALL.search(later.said.folded):
                _mark_revisited(standing, later)
                standing = []
            elif cues.RETRACTION_OF_LAST.search(later.said.folded):
                _mark_revisited(latest, later)
            keys = _list_keys(later.said)
            if rules := dict.fromkeys(rule for key in keys for rule in by_term.get(key, ())):
                _compare(rules, later)
        latest = [each for each in sentences if each.kind == "rule"]
        standing += latest
        for rule in latest:
            for key in _list_keys(rule.said):
                by_term[key].append(rule)


def _compare(rules: Iterable[SourceFact], later: SourceFact) -> None:
    said = later.said
    retracts = cues.RETRACTION.search(said.folded) is not None
    permits = not said.denies and cues.LIFTING.search(said.folded) is not None
    if retracts or permits or cues.REPLACEMENT.search(said.folded):
        rest = parse_text(cues.LIFTING.sub(" ", cues.RETRACTION.sub(" ", said.folded)))
        is_plain = not (is_question(said) or cues.ONE_OFF.search(said.folded))
        for rule in rules:
            if _restates(said, rule.said) and not (retracts or permits):
                continue
            if not retracts and measure_overlap(rule.said, said) < _RELATED:
                continue
            _mark_revisited([rule], later)
            if is_plain and (retracts or permits) and _lifts(rest, rule.said, retracts):
                rule.kind, rule.weight = "request", 0.5
        return
    demands = later.kind == "rule" and not said.denies
    for rule in rules:
        # A permission in a language that the cues lack still has the rule's words, and no "not".
        opposed = rule.said.denies != said.denies
        if rule.revisited_at or not (opposed or demands):
            continue
        shared = len(rule.said.terms.keys() & said.terms.keys()) / len(rule.said.terms)
        is_about_it = shared > _SAME_SUBJECT if opposed else shared >= _SAME_SUBJECT
        if is_about_it and not _restates(said, rule.said):
            _mark_revisited([rule], later)


def _lifts(rest: ParsedText, rule: ParsedText, retracts: bool) -> bool:
    """Whether what is retracted or permitted is the rule's subject, and not just a part of it."""
    if not rest.clauses or not (retracts or rule.denies):
        return False
    named = [[t for t in clause.terms if t.weight >= 1] for clause in rest.clauses]
    if retracts:
        return any(terms and all(map(rule.counterpart, terms)) for terms in named)
    subject = [term for term in rule.clauses[0].terms if term.weight >= 1]
    covered = sum(rest.counterpart(term) is not None for term in subject)
    no_more = all(rule.counterpart(term) for terms in named for term in terms)
    return no_more and covered > _SAME_SUBJECT * len(subject)


def _restates(later: ParsedText, rule: ParsedText) -> bool:
    return later.denies == rule.denies and measure_overlap(rule, later) == 1


def _mark_revisited(rules: Iterable[SourceFact], later: SourceFact) -> None:
    for rule in rules:
        rule.revisited_at = rule.revisited_at or later.seq


def _list_keys(said: ParsedText) -> list[str]:
    """The stems of a sentence's telling words, and their senses, which other languages share."""
    terms = (term for stem, term in said.terms.items() if stem not in cues.LIGHT)
    return [key for term in terms for key in (term.stem, *term.senses)]
