"""What a summary attributes to the user, checked against all that the user had said."""

import re
from collections.abc import Iterator

from msgspec import structs

from evs.eventstore.events import MessageAdded
from evs.projections.audit import cues
from evs.projections.audit.facts import SessionFacts
from evs.projections.audit.grammar import ParsedText, parse_text
from evs.projections.audit.matcher import NEARLY_QUOTES, Match, MatchQuery, compare, measure_overlap
from evs.projections.audit.passages import (
    Passage,
    PassageIndex,
    PassageSearch,
    link_neighbours,
    split_passages,
)
from evs.projections.audit.report import Fact
from evs.projections.audit.sentences import is_question, split_sentences
from evs.projections.audit.terms import normalise
from evs.projections.history import History

# A summary may fairly add detail to what was said, so a small share is support enough.
_SUPPORTED = 0.3
_ASSENT_MAX_TOKENS = 25
# What comes under the user's role and is not typed prose: a slash command, a button, the request
# for the summary itself.
_ASIDE = re.compile(
    r"^(?:if |please continue|[(\[]|\"?/\w|none\b|no (?:\w+ ){0,2}user)|\bsummar|\binterrupt"
    r"|\bcontinu\w+ (?:prompt|with the last task|the conversation)|\bapproved the plan\b"
)
_USER_WORD = re.compile("user|usuario|utilisateur|nutzer|human|they")
_GLOSS = re.compile(r'(?<=["”]) +[(–—-].*')
_QUOTATION = re.compile(r'["“]([^"”]{12,})')


class ClaimChecker:
    def __init__(self, history: History, sources: SessionFacts) -> None:
        self._history, self._sources = history, sources
        self._index = PassageIndex()
        self._passages: set[Passage] = set()
        self._search = PassageSearch(self._index, self._passages)
        self._read = 0
        self._last_reply: int | None = None
        self._has_spoken = False
        self._adopted: list[int] = []
        """Messages that speak for the user too, unread until their own words do not suffice."""

    def unsupported(self, summary: str, seq: int, at: int) -> list[Fact]:
        """The claims of the summary in message `seq` that nothing before event `at` bears out."""
        claims = dict(_extract_claims(summary))
        if claims:
            self._read_up_to(at)
        time = self._history.record(at).time
        found = []
        for text, said in claims.items() if self._passages or self._adopted else ():
            best = self._find_nearest(said)
            if self._adopted and not (best and best.share >= _SUPPORTED and not best.change):
                self._read_adopted()
                best = self._find_nearest(said)
            change = best.change if best and best.share >= NEARLY_QUOTES else None
            if best and change == "number" and not best.passage.said.numbers - said.numbers:
                change = None
            if best and is_question(best.passage.said):  # "doesn't it have one?" denies nothing
                change = None
            claim = Fact("claim", text, "unsupported", seq, time)
            if best and change:
                where = {"evidence": best.passage.said.text, "evidence_seq": best.passage.seq}
                found.append(structs.replace(claim, change=change, **where))
            elif not (best and best.share >= _SUPPORTED):
                found.append(claim)
        return found

    def _find_nearest(self, said: ParsedText) -> Match | None:
        candidates, weights = self._search.find_candidates(said)
        best = None
        for passage in candidates:
            match = compare(MatchQuery(said, weights), passage)
            if match.share >= NEARLY_QUOTES and not match.change:
                return match
            if len(passage.said.terms) > 1 and measure_overlap(passage.said, said) > 0.6:
                # It may instead hold the whole of a short remark.
                match = match._replace(share=max(match.share, _SUPPORTED))
            if best is None or match.share > best.share:
                best = match
            if best.share >= _SUPPORTED and not best.change:
                break
        return best

    def _read_up_to(self, at: int) -> None:
        for record in self._history.state.records[self._read : at]:
            if type(added := record.event) is not MessageAdded:
                continue
            if added.origin == "model" and added.kind == "message":
                self._last_reply = record.seq
            elif record.seq in self._sources.statements:
                self._has_spoken = True
                said = self._sources.statements[record.seq]
                self._add(link_neighbours([Passage(source.said, record.seq) for source in said]))
                for question in self._sources.questions[record.seq]:
                    self._add(split_passages(question, record.seq))
                if record.seq in self._sources.with_code:
                    self._adopted.append(record.seq)
                if added.tokens <= _ASSENT_MAX_TOKENS and self._last_reply:
                    self._adopted.append(self._last_reply)  # "yes" adopts what the model proposed
                self._last_reply = None
            elif added.kind == "pin" or (added.origin == "summary" and not self._has_spoken):
                self._adopted.append(record.seq)  # a log may open with an earlier one's summary
        self._read = max(self._read, at)

    def _read_adopted(self) -> None:
        for seq, message in zip(self._adopted, self._history.originals(self._adopted), strict=True):
            self._add(split_passages(message.text, seq))
        self._adopted = []

    def _add(self, passages: list[Passage]) -> None:
        self._index.add(passages)
        self._passages.update(passages)
        self._search = PassageSearch(self._index, self._passages)


def _extract_claims(summary: str) -> Iterator[tuple[str, ParsedText]]:
    """Each sentence that speaks for the user, and what it says once the attribution is gone."""
    for text, heading in split_sentences(summary):
        headed = cues.USER_HEADING.search(heading.lower())
        if not headed and text.isascii() and not _USER_WORD.search(text.lower()):
            continue
        folded = normalise(text)
        attribution = cues.ATTRIBUTION.search(folded)
        if not (attribution or headed):
            continue
        if text.rstrip("*").endswith(":") or _ASIDE.search(folded):
            continue
        if attribution and (quoted := _QUOTATION.search(folded, attribution.end())):
            said = parse_text(quoted[1])
        elif attribution:
            before, after = folded[: attribution.start()], folded[attribution.end() :]
            denied = " not " if " not " in attribution[0] or "forb" in attribution[0] else " "
            said = parse_text(
                before + denied + (after.partition(" ")[2] if after.isascii() else after)
            )
        else:
            said = parse_text(_GLOSS.sub("", text))
        if len(said.terms) > 1:
            yield text, said
