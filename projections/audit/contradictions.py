"""How a passage on a statement's subject departs from it: its polarity, a number or a name."""

import re
from collections import Counter
from collections.abc import Collection

from evs.projections.audit import cues
from evs.projections.audit.grammar import AFFIRMED, DENIED, EITHER, Clause, ParsedText
from evs.projections.audit.passages import Passage
from evs.projections.audit.report import FactChange
from evs.projections.audit.sentences import is_question
from evs.projections.audit.terms import Term, get_antonym, get_sense

_CONTRADICTED_SHARE = 0.4
_RENAMED_EXTRA_TERMS = 3


def find_change(said: ParsedText, passage: Passage, exacting: bool) -> FactChange | None:
    """Loose talk, for which `exacting` is false, is given the benefit of the doubt."""
    other = passage.said
    if is_question(said) and not exacting:
        return None
    if _changes_number(said, passage, exacting):
        return "number"
    if not exacting:
        one_swapped = len(said.terms.keys() ^ other.terms.keys()) == 2
        return "name" if one_swapped and _changes_name(said, other) else None
    if not is_question(said) and _is_reversed(said, passage):
        return "reversed"
    return "name" if _changes_name(said, other) else None


def _changes_number(said: ParsedText, passage: Passage, exacting: bool) -> bool:
    if not said.numbers:
        return False
    other = passage.said
    ours, theirs = ({n: a.size for n, a in each.amounts.items()} for each in (said, other))
    missing = {n for n in said.numbers - other.numbers if ours.get(n) not in theirs.values()}
    replaced = other.numbers - said.numbers
    if any(ours[n] != theirs[n] for n in ours.keys() & theirs.keys()):
        return True  # the same number of another unit
    if not missing or not exacting:
        return _is_substituted(said, missing, other, replaced)
    if replaced:
        return True
    # A number that is merely left out counts if it was in figures, and is not on the next line.
    # The 3 of "S3" is part of a name, unlike that of "v3".
    figures = {n for n in missing if re.search(rf"(?<!\b[a-uw-z]){re.escape(n)}", said.folded)}
    elsewhere = any(not figures.isdisjoint(near.keys) for near in passage.nearby)
    return bool(figures) and not (elsewhere or is_question(said))


def _is_reversed(said: ParsedText, passage: Passage) -> bool:
    other = passage.said
    if list(said.terms) == list(other.terms) and _differ_by_a_negation(said, other):
        return True  # the same words in the same order leave no room for a restatement
    conflicts = [
        (clause, denial, assertion)
        for denial, assertion in ((said, other), (other, said))
        for clause in denial.clauses
        if clause.feature == DENIED and _is_affirmed(clause, denial, assertion)
    ]
    contrary = any(_has_opposite(term, said, other) for term in said.terms.values())
    if not conflicts:
        return contrary
    if contrary:  # "never remove it" and "only add to it"
        return False
    if said.denies and cues.OWN_JOB.search(other.folded):
        return False
    if passage.narrates or (cues.WAIVER.search(other.folded) and not said.denies):
        return True
    return not all(_restates(*conflict) for conflict in conflicts)


def _differ_by_a_negation(said: ParsedText, other: ParsedText) -> bool:
    if any(feature ^ other.polarity[stem] == EITHER for stem, feature in said.polarity.items()):
        return True
    ours, theirs = (Counter(each.plain.split()) for each in (said, other))
    extra = [*(ours - theirs).elements(), *(theirs - ours).elements()]
    return [word for word in extra if word not in ("do", "always")] in (["not"], ["never"])


def _is_affirmed(clause: Clause, denial: ParsedText, other: ParsedText) -> bool:
    """Whether the other sentence affirms a good part of what this clause denies."""
    for terms in (clause.terms[clause.subject :], clause.terms):
        terms = [term for term in terms if denial.polarity[term.stem] == DENIED]
        features = [(term.weight, _get_polarity(other, term)) for term in terms]
        affirmed = sum(weight for weight, feature in features if feature == AFFIRMED)
        denied = sum(weight for weight, feature in features if feature == DENIED)
        opening = next((at for at, term in enumerate(terms) if term.weight >= 1), len(terms))
        if any(feature == DENIED for _, feature in features[: opening + 1]):
            return False  # both deny its verb, and the rest may be either's setting
        if affirmed or denied:
            total = sum(term.weight for term in terms)
            return affirmed > denied and affirmed >= min(_CONTRADICTED_SHARE * total, 2)
    return False


def _get_polarity(other: ParsedText, term: Term) -> int:
    found = other.counterpart(term)
    return other.polarity[found.stem] if found else 0


def _restates(clause: Clause, denial: ParsedText, assertion: ParsedText) -> bool:
    """Whether a demand can be the same rule as a prohibition that shares its words."""

    def only_asserted(cue: re.Pattern[str]) -> bool:
        ours, theirs = ({w[:4] for w in cue.findall(s.folded)} for s in (assertion, denial))
        return bool(ours - theirs)

    if denial.numbers and only_asserted(cues.BOUND):
        return True
    restricted = cues.ONLY.search(assertion.folded) is not None
    if cues.PERMISSION.search(assertion.folded) and not restricted:
        return False
    if _forbids_something_else(assertion, denial):
        return True  # "don't call it" and "it is off limits"
    if clause.is_exception:  # "without asking" against "ask first"
        return cues.PRIVATIVE.search(assertion.folded) is not None
    conditional = cues.EXCEPTION.search(denial.folded) or cues.CONDITION.search(denial.folded)
    if only_asserted(cues.CONDITION) and (conditional or restricted):
        return True
    if cues.PRIVATIVE.search(assertion.folded) and not cues.PRIVATIVE.search(denial.folded):
        return True  # "don't leave it in" and "remove it"
    # "Don't mock the database" and "use a real database": what is forbidden is not demanded.
    forbidden = [term for term in clause.terms[clause.subject :] if term.weight >= 1]
    unmatched = [term for term in forbidden if not assertion.counterpart(term)]
    if unmatched and restricted:
        return True
    if only_asserted(cues.KEEPING) and not all(map(assertion.counterpart, clause.terms)):
        return True
    instead = any(t.weight >= 1 and not denial.counterpart(t) for t in assertion.terms.values())
    demands = cues.STRONG_RULE.search(assertion.folded) or cues.WEAK_RULE.search(assertion.folded)
    return bool(instead and demands and unmatched and unmatched[0] is forbidden[0])


def _forbids_something_else(assertion: ParsedText, denial: ParsedText) -> bool:
    """It has a prohibition of its own, and the other sentence does not go against that."""
    return any(
        clause.feature == DENIED
        and not clause.is_exception
        and all(_get_polarity(denial, term) != AFFIRMED for term in clause.terms[clause.subject :])
        for clause in assertion.clauses
    )


def _has_opposite(term: Term, said: ParsedText, other: ParsedText) -> bool:
    senses = (sense for sense in map(get_antonym, term.senses) if sense not in said.by_sense)
    contraries = [other.by_sense[sense].stem for sense in senses if sense in other.by_sense]
    if not contraries or other.counterpart(term):
        return False
    # "Test before you merge" is "merge after you test".
    about_order = get_sense("before") in (*term.senses, *map(get_antonym, term.senses))
    return not about_order or _is_substituted(said, [term.stem], other, contraries)


def _changes_name(said: ParsedText, other: ParsedText) -> bool:
    """A name of the statement's is gone, and the passage has another in its place."""
    if len(other.terms) > len(said.terms) + _RENAMED_EXTRA_TERMS:
        return False  # a longer sentence has names of its own
    return _is_substituted(
        said, _find_unmatched_names(said, other), other, _find_unmatched_names(other, said)
    )


def _find_unmatched_names(said: ParsedText, other: ParsedText) -> list[str]:
    return [s for s in said.names if s in said.terms and not other.counterpart(said.terms[s])]


def _is_substituted(
    said: ParsedText, gone: Collection[str], other: ParsedText, come: Collection[str]
) -> bool:
    return any(_find_neighbours(said, a) & _find_neighbours(other, b) for a in gone for b in come)


def _find_neighbours(said: ParsedText, stem: str) -> set[tuple[int, str]]:
    order = list(said.terms)
    at = order.index(stem)
    return {(step, order[at + step]) for step in (-1, 1) if 0 <= at + step < len(order)}
