"""The sentences of what the model had, and an index that finds those like a statement."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest, nsmallest
from itertools import pairwise
from math import log

from evs.projections.audit import cues
from evs.projections.audit.grammar import ParsedText, parse_text
from evs.projections.audit.sentences import SplitLine, split_line, split_sentences
from evs.projections.audit.terms import Term

Parse = Callable[[str, bool], ParsedText]

_COMMONNESS_DISCOUNT = 0.5
_CANDIDATES = 5
_RUNNER_UP_SHARE = 0.6
_COMMON_TERM_PASSAGES = 300
_TAG_LINE = re.compile(r"^</?evs-[^<>\n]*>$", re.MULTILINE)


@dataclass(eq=False)
class Passage:
    """A sentence of something that the model had."""

    said: ParsedText
    seq: int
    heading: str = ""
    in_summary: bool = False
    nearby: list[ParsedText] = field(default_factory=list)
    """Its heading and its neighbours, over which a summary may spread one statement."""

    is_heading: bool = False
    crowd: int = 1
    """How many sentences its summary has."""

    @cached_property
    def around(self) -> set[str]:
        """The stems and senses of `nearby`."""
        return set().union(*(near.keys for near in self.nearby))

    @cached_property
    def under_rules(self) -> bool:
        return any(cue.search(self.heading) for cue in (cues.RULE_HEADING, cues.SETTLED_HEADING))

    @cached_property
    def prescribes(self) -> bool:
        """It lays something down, or speaks for the user."""
        text = self.said.folded
        return bool(
            self.under_rules
            or cues.STRONG_RULE.search(text)
            or cues.WEAK_RULE.search(text)
            or cues.ATTRIBUTION.search(text)
        )

    @cached_property
    def lists_work(self) -> bool:
        """It stands under a heading such as "Goal" or "Pending tasks"."""
        return cues.WORK_HEADING.search(self.heading) is not None

    @property
    def tells_of_asking(self) -> bool:
        return cues.ASKING.search(self.said.folded) is not None

    @cached_property
    def narrates(self) -> bool:
        """It only tells what was done."""
        return cues.NARRATION.match(self.said.folded) is not None and not self.prescribes


def split_passages(
    text: str,
    seq: int,
    in_summary: bool = False,
    parse: Parse = parse_text,
    split: SplitLine = split_line,
) -> list[Passage]:
    headings: dict[str, tuple[ParsedText, bool]] = {}
    found: list[Passage] = []
    for sentence, heading in split_sentences(_TAG_LINE.sub("", text), split=split):
        if heading not in headings:
            new = parse(heading, False)
            if found and found[-1].said.text == heading:
                found[-1].is_heading = True
            headings[heading] = (
                new,
                bool(cues.FORBIDDING_HEADING.search(new.folded) and not new.terms),
            )
        if found and sentence.startswith(("|--", "| --", "|:-", "| :-")):  # under a table's head
            found[-1].is_heading = True
        above, forbids = headings[heading]
        found.append(Passage(parse(sentence, forbids), seq, above.folded, in_summary, [above]))
    for passage in found if in_summary else ():
        passage.crowd = len(found)
    return link_neighbours(found)


def link_neighbours(passages: list[Passage]) -> list[Passage]:
    """Make each passage the neighbour of the next."""
    for one, following in pairwise(passages):
        one.nearby.append(following.said)
        following.nearby.append(one.said)
    return passages


class PassageIndex:
    """Passages by their stems and senses, so that a look-up reads only those that could match."""

    def __init__(self) -> None:
        self._holding: dict[str, set[Passage]] = defaultdict(set)
        self.per_term: dict[Passage, float] = {}
        """The share of each passage that one of its terms makes up."""

    def add(self, passages: Iterable[Passage]) -> None:
        for passage in passages:
            if passage in self.per_term:
                continue
            self.per_term[passage] = 1 / (passage.said.size + 1)
            for key in passage.said.keys:
                self._holding[key].add(passage)

    def find_holders(self, term: Term, among: set[Passage] | None) -> set[Passage]:
        found = [self._holding[key] for key in (term.stem, *term.senses) if key in self._holding]
        if among is None:  # an index may be large, and then a common word tells nothing
            return set().union(*(each for each in found if len(each) <= _COMMON_TERM_PASSAGES))
        return found[0] & among if len(found) == 1 else set().union(*(f & among for f in found))


class PassageSearch:
    """Look-ups among some of an index's passages, or all. It holds only until they change.

    Each word is looked up once, since the lines of a pasted log all have the same ones.
    """

    def __init__(self, index: PassageIndex, among: set[Passage] | None = None) -> None:
        self._index, self._among = index, among
        self._holders: dict[Term, set[Passage]] = {}
        self._shortest: dict[Term, list[Passage]] = {}

    def find_candidates(self, said: ParsedText) -> tuple[list[Passage], dict[str, float]]:
        """The likeliest passages, and each term's weight: less for one that is all over them."""
        votes: dict[Passage, float] = {}
        weights: dict[str, float] = {}
        counts = {term: len(self._find_holders(term)) for term in said.terms.values()}
        rarest = min(filter(None, counts.values()), default=0)
        for term, count in counts.items():
            commonness = log(max(1, count / 2))
            vote = said.weights[term.stem] / (1 + _COMMONNESS_DISCOUNT * commonness)
            weights[term.stem] = vote
            if count <= max(rarest, _COMMON_TERM_PASSAGES):
                find = self._find_shortest if count > _COMMON_TERM_PASSAGES else self._find_holders
                for passage in find(term):
                    votes[passage] = votes.get(passage, 0) + vote
        if not votes:
            return [], weights
        # A passage is likely by the share of the statement that it has, and of itself that this is.
        per_vote, per_term = 1 / (sum(weights.values()) or 1), self._index.per_term
        likely = {p: vote * (per_vote + per_term[p]) for p, vote in votes.items()}
        top = nlargest(_CANDIDATES, likely.values())
        least = max(top[-1], top[0] * _RUNNER_UP_SHARE)
        ranked = [passage for passage, value in likely.items() if value >= least]
        ranked.sort(key=lambda p: (-likely[p], -p.seq, p.said.text))
        return ranked[:_CANDIDATES], weights

    def _find_holders(self, term: Term) -> set[Passage]:
        if term not in self._holders:
            self._holders[term] = self._index.find_holders(term, self._among)
        return self._holders[term]

    def _find_shortest(self, term: Term) -> list[Passage]:
        """Of the passages that share just this word with a statement, these are the likeliest."""
        if term not in self._shortest:
            self._shortest[term] = nsmallest(
                _CANDIDATES, self._find_holders(term), lambda p: (p.said.size, -p.seq, p.said.text)
            )
        return self._shortest[term]
