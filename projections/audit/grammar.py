"""A sentence as the terms that carry its content, each with the polarity of its clause."""

import re
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

from evs.projections.audit import cues
from evs.projections.audit.terms import (
    LIGHT_WEIGHT,
    UNSPACED,
    Term,
    extract_terms,
    get_index_keys,
    get_sense,
    join_phrases,
    normalise,
    share_a_root,
    tokenise,
)

AFFIRMED, DENIED = 1, 2
EITHER = AFFIRMED | DENIED
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}\b)")
_DECIMAL_COMMA = re.compile(r",(?<=\d,)(?=\d)")
_NAME_WEIGHT = 1.6
_UNIT_SIZES = {"millisecond": 0.001, "sec": 1, "minute": 60, "hour": 3_600, "day": 86_400}
_UNIT_SIZES |= {"week": 604_800, "month": 2_628_000, "year": 31_536_000}
_UNIT_SIZES |= {"kb": 10**3, "mb": 10**6, "gb": 10**9}
_TURN = "\x05"
_CONTRAST, _EXCEPTION, _SETTING, _REASON = "\x01", "\x02", "\x03", "\x04"
_CLAUSE_END = re.compile(
    r"[,;:()、—–]| -+ |\b(?:but|because|since|so|if|when"
    r"|and(?= (?:do|always|keep|use|no|(?:\w+ )?(?:never|not))\b)"
    r"|sondern|aber|weil|pero|sino|porque|mais|но|а)\b"
    r"|(?<=\w{3} )(?<!does )(?<!did )(?<!are )(?<!was )(?<!must )(?<!should )(?<!may )(?<!can )"
    r"(?<!will )(?<!were )(?<!would )(?<!has )(?<!have )(?<!need )(?=not )"
)
_TWO_HUMPS = re.compile(r"\b[A-Z][a-z]{2,}[A-Z][a-z]+\b")
_NAME = re.compile(
    r"`([^`\n]{1,80})`|((?<![\w./-])[\w@.~-]*\w(?:[/_]|\.(?=[a-z]{2}))[\w./-]*"
    r"|\b[a-z]+[A-Z]\w+|(?<=[a-z] )[A-Z][A-Za-z]+|(?<!\S)--\w[\w-]+)",
    re.ASCII,
)


class Clause(NamedTuple):
    terms: list[Term]
    feature: int
    subject: int = 0
    """How many of its terms come before its negation, and so may not be what is denied."""
    is_exception: bool = False

    @property
    def stems(self) -> set[str]:
        return {term.stem for term in self.terms}


class Amount(NamedTuple):
    unit: str
    size: float
    """In seconds or bytes."""


class ParsedText:
    """Most sentences are only ever indexed, so all but `keys` is worked out on demand."""

    def __init__(self, text: str, denied: bool = False) -> None:
        self.text, self.folded, self._denied = text, normalise(text), denied

    @cached_property
    def _keys_by_word(self) -> set[tuple[str, ...]]:
        return set(map(get_index_keys, tokenise(join_phrases(self.folded))))

    @cached_property
    def keys(self) -> set[str]:
        """Its stems and senses, found without reading its grammar."""
        return set(self._joined).union(*self._keys_by_word)

    @cached_property
    def _joined(self) -> dict[str, str]:
        """For a name such as "GitHub", which is read as two words, its stem when typed as one."""
        return {
            whole[0]: parts[0]
            for name in _TWO_HUMPS.findall(self.text)
            if (whole := get_index_keys(name.lower()))
            and (parts := get_index_keys(normalise(name).split()[0]))
        }

    @cached_property
    def size(self) -> int:
        """About how many terms it has."""
        return len(self._keys_by_word - {()}) if self.folded.isascii() else len(self.terms)

    @cached_property
    def plain(self) -> str:
        """Its words alone, with a space on either side of each, to tell a quotation."""
        words = " ".join(tokenise(self.folded))
        if not words.isascii():
            words = " ".join(re.sub(f"[{UNSPACED}]", r"\g<0> ", words).split())
        return f" {words} "

    @cached_property
    def clauses(self) -> list[Clause]:
        return _split_clauses(self.folded, self._denied)

    @cached_property
    def terms(self) -> dict[str, Term]:
        terms: dict[str, Term] = {}
        for clause in self.clauses:
            for term in clause.terms:
                terms.setdefault(term.stem, term)
        return terms

    @cached_property
    def by_sense(self) -> dict[str, Term]:
        return {sense: term for term in self.terms.values() for sense in term.senses}

    @cached_property
    def polarity(self) -> dict[str, int]:
        polarity: dict[str, int] = {}
        for clause in self.clauses:
            for term in clause.terms:
                polarity[term.stem] = polarity.get(term.stem, 0) | clause.feature
        return polarity

    @cached_property
    def denies(self) -> bool:
        return any(clause.feature == DENIED for clause in self.clauses)

    @cached_property
    def numbers(self) -> frozenset[str]:
        return frozenset(stem for stem in self.terms if stem[0].isdigit())

    @cached_property
    def amounts(self) -> dict[str, Amount]:
        """Its numbers that a unit follows."""
        units = _load_units()
        return {
            number: Amount(unit, float(number) * units[sense])
            for number, unit in (pairwise(self.terms) if self.numbers else ())
            if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", number)
            for sense in self.terms[unit].senses
            if sense in units
        }

    @cached_property
    def names(self) -> set[str]:
        """The stems in its paths, identifiers and proper names."""
        return set().union(*self._names)

    @cached_property
    def weights(self) -> dict[str, float]:
        """Each term's weight. A long path or identifier is one thing, however many words it has."""
        weights = {stem: term.weight for stem, term in self.terms.items()}
        for name in self._names:
            for stem in name & weights.keys():
                weights[stem] = min(weights[stem], _NAME_WEIGHT / len(name))
        return weights

    @cached_property
    def _names(self) -> list[set[str]]:
        found = (normalise(quoted or bare) for quoted, bare in _NAME.findall(self.text))
        return [{term.stem for term in extract_terms(name)} - self.numbers for name in found]

    def counterpart(self, term: Term) -> Term | None:
        """Its term for another sentence's: the same, a synonym, or a longer form of the word."""
        if term.stem in self.terms:
            return self.terms[term.stem]
        if joined := self.terms.get(self._joined.get(term.stem, "")):
            return joined
        for sense in term.senses:
            if sense in self.by_sense:
                return self.by_sense[sense]
        if len(term.stem) < 3 or term.stem[:3] not in self.folded:
            return None
        alike = (own for stem, own in self.terms.items() if term.stem[:3] in stem)
        return next((own for own in alike if share_a_root(term, own)), None)


def parse_text(text: str, denied: bool = False) -> ParsedText:
    """`denied` is for an item of a list of things not to do."""
    return ParsedText(text, denied)


@cache
def _load_units() -> dict[str, float]:
    return {get_sense(word): size for word, size in _UNIT_SIZES.items()}


def _split_clauses(folded: str, denied: bool) -> list[Clause]:
    clauses: list[Clause] = []
    for part in _CLAUSE_END.split(_mark_clauses(folded)):
        rest, negations = cues.NEGATION.subn(_TURN, part)
        rest, reversals = cues.REVERSAL.subn(_mark_reversal, rest)
        turns = bool(negations) + bool(reversals) + part.startswith(_CONTRAST)
        is_exception = part.startswith(_EXCEPTION)
        if is_exception:  # "never push without asking" is for asking
            turns += not clauses or clauses[-1].feature != DENIED
        before, _, after = rest.partition(_TURN)
        subject, predicate = list(extract_terms(before)), list(extract_terms(after))
        if terms := subject + predicate:
            if part.startswith(_REASON) and clauses and len(clauses[0].terms) > 1:
                terms = [term._replace(weight=term.weight * LIGHT_WEIGHT) for term in terms]
            feature = DENIED if turns % 2 or (denied and not turns) else AFFIRMED
            feature = EITHER if part.startswith(_SETTING) else feature
            clauses.append(
                Clause(terms, feature, len(subject) if predicate and negations else 0, is_exception)
            )
            denied = False
        elif turns % 2:
            denied = True  # "do not, ever, push"
    if denied and len(clauses) == 1:  # "pushing: forbidden"
        return [clauses[0]._replace(feature=DENIED)]
    return clauses


def _mark_clauses(folded: str) -> str:
    """The text with a comma and a mark wherever a word of logic begins a clause."""
    text = cues.FALSE_NEGATION.sub(" ", cues.PREAMBLE.sub("", folded))
    text = _DECIMAL_COMMA.sub(".", _THOUSANDS.sub("", text))
    text = cues.IDIOM.sub(lambda found: cues.IDIOMS[found.lastgroup or ""], join_phrases(text))
    text = cues.ORIGIN.sub(f",{_SETTING}\\1,", text)
    text = cues.EXCEPTION.sub(f",{_EXCEPTION}", cues.CONTRAST.sub(f",{_CONTRAST}", text))
    text = cues.REASON.sub(f",{_REASON}", cues.SETTING.sub(f",{_SETTING}", text))
    return (
        re.sub(" (?:over|to(?= \\w+ing| \\w+ \\w+s\\b)) ", f",{_CONTRAST}", text)
        if "prefer" in text
        else text
    )


def _mark_reversal(reversal: re.Match[str]) -> str:
    return _TURN + (
        reversal[0] if reversal[0].startswith(("skip", "omit", "exclud", "outof")) else ""
    )
