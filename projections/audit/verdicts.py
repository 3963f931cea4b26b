"""The verdict on one fact, against what the model still had."""

import re
from typing import NamedTuple

from evs._text import take_prefix
from evs.projections.audit.context_index import ContextIndex
from evs.projections.audit.facts import SourceFact
from evs.projections.audit.report import FactChange, Verdict

_EVIDENCE_MAX_CHARS = 400
_IN_PROSE = ("rule", "request", "decision", "todo")


class Judgement(NamedTuple):
    verdict: Verdict
    evidence: str | None = None
    evidence_seq: int | None = None
    change: FactChange | None = None

    @property
    def survived(self) -> bool:
        return self.verdict in ("kept", "reworded")


LOST = Judgement("lost")


def judge(source: SourceFact, context: ContextIndex, *, strict: bool = False) -> Judgement:
    """With `strict`, only a near quotation counts: for a fact that was gone, and may be back."""
    if source.kind in _IN_PROSE:
        return _judge_prose(source, context, strict)
    if found := context.quotation(source.text):
        return Judgement("kept", take_prefix(found[1], _EVIDENCE_MAX_CHARS), found[0])
    if source.kind == "error":
        return _judge_prose(source, context, strict=True)
    name = re.split(r"[/\\]", source.text)[-1]
    if source.kind == "file" and name and (found := context.quotation(name)):
        return Judgement("reworded", take_prefix(found[1], _EVIDENCE_MAX_CHARS), found[0])
    return LOST


def judge_again(source: SourceFact, before: Judgement | None, context: ContextIndex) -> Judgement:
    """A summary is written from the one before it, so a fact also lives on in its last wording."""
    judgement = judge(source, context, strict=before is not None and before.verdict == "lost")
    if before is None or before.verdict != "reworded" or judgement.survived or judgement.change:
        return judgement
    wording = judge(
        SourceFact(source.kind, before.evidence or "", source.seq), context, strict=True
    )
    return wording._replace(verdict="reworded") if wording.survived else judgement


def _judge_prose(source: SourceFact, context: ContextIndex, strict: bool) -> Judgement:
    if not source.said.terms:
        return LOST
    match = context.match(source.said, source.kind, strict=strict)
    if match is None:
        return LOST
    passage = match.passage
    evidence = take_prefix(passage.said.text, _EVIDENCE_MAX_CHARS)
    if match.odds <= 0:
        return Judgement("lost", evidence, passage.seq)
    if not match.change:
        return Judgement("kept" if match.quoted else "reworded", evidence, passage.seq)
    if not passage.in_summary:
        return LOST
    replaced = match.change != "number" or passage.said.numbers - source.said.numbers
    altered = replaced and source.kind in ("rule", "request") and not passage.narrates
    return Judgement("lost", evidence, passage.seq, match.change if altered else None)
