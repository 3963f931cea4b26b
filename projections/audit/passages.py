"""The sentences of what the model had, and an index that finds those like a statement."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from itertools import pairwise
from math import log

from evs.projections.audit import cues
from evs.projections.audit.grammar import ParsedText, parse_text
from evs.projections.audit.sentences import split_sentences
from evs.projections.audit.terms import Term

_COMMONNESS_DISCOUNT = 0.5
_CANDIDATES = 5
_RUNNER_UP_SHARE = 0.6
_COMMON_TERM_PASSAGES = 300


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


def split_passages(text: str, seq: int, in_summary: bool = False) -> list[Passage]:
    headings: dict[str, tuple[ParsedText, bool]] = {}
    found: list[Passage] = []
    for sentence, heading in split_sentences(text):
        if heading not in headings:
            new = parse_text(heading)
            if found and found[-1].said.text == heading:
                found[-1].is_heading = True
            headings[heading] = (
                new,
                bool(cues.FORBIDDING_HEADING.search(new.folded) and not new.terms),
            )
        if found and sentence.startswith(("|--", "| --", "|:-", "| :-")):  # under a table's head
            found[-1].is_heading = True
        above, forbids = headings[heading]
        found.append(Passage(parse_text(sentence, forbids), seq, above.folded, in_summary, [above]))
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

    def add(self, passages: Iterable[Passage]) -> None:
        for passage in passages:
            for key in passage.said.keys:
                self._holding[key].add(passage)

    def candidates(
        self, said: ParsedText, among: set[Passage] | None = None
    ) -> tuple[list[Passage], dict[str, float]]:
        """The likeliest passages, and each term's weight: less for one that is all over them."""
        votes: dict[Passage, float] = {}
        weights: dict[str, float] = {}
        holders = {stem: self._find_holders(term, among) for stem, term in said.terms.items()}
        rarest = min((len(found) for found in holders.values() if found), default=0)
        for stem, found in holders.items():
            commonness = log(max(1, len(found) / 2))
            weights[stem] = vote = said.weights[stem] / (1 + _COMMONNESS_DISCOUNT * commonness)
            if len(found) <= max(rarest, _COMMON_TERM_PASSAGES):
                for passage in found:
                    votes[passage] = votes.get(passage, 0) + vote
        # A passage is likely by the share of the statement that it has, and of itself that this is.
        per_vote = 1 / (sum(weights.values()) or 1)
        likely = {p: vote * (per_vote + 1 / (p.said.size + 1)) for p, vote in votes.items()}
        top = nlargest(_CANDIDATES, likely.values()) or [0]
        least = max(top[-1], top[0] * _RUNNER_UP_SHARE)
        ranked = [passage for passage, value in likely.items() if value >= least]
        ranked.sort(key=lambda p: (-likely[p], -p.seq, p.said.text))
        return ranked[:_CANDIDATES], weights

    def _find_holders(self, term: Term, among: set[Passage] | None) -> set[Passage]:
        found = [self._holding[key] for key in (term.stem, *term.senses) if key in self._holding]
        if among is None:  # an index may be large, and then a common word tells nothing
            return set().union(*(each for each in found if len(each) <= _COMMON_TERM_PASSAGES))
        return found[0] & among if len(found) == 1 else set().union(*(f & among for f in found))
