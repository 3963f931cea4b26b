"""Which sentences of a user's message look typed, and which look pasted. This is a guess.

A log does not mark a paste, so layout has to tell: fences, quotation marks, indentation, what a
colon introduces, and the lines that only programs print.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby

from evs.projections.audit import cues
from evs.projections.audit.sentences import Sentence, split_sentences
from evs.projections.audit.terms import normalise

LONG_MESSAGE_CHARS = 1_500
_REPORT_MIN_CHARS = 200
_REPORT_MIN_PLACES = 3
_DOCUMENT_MIN_HEADINGS = 2
_LEAD_IN_CHARS = 200
_QUOTE_MIN_CHARS = 8

_LIST_ITEM = re.compile(r"\s*(?:[-*•+]|\d{1,3}[.)]|[a-zA-Z][.)])\s")
_MARKDOWN_HEADING = re.compile(r"^#{1,6} \S", re.MULTILINE)
_PLACE_IN_CODE = re.compile(r"\.[a-z]{1,5}:\d|\b[Ll]ines? \d")
_CODE_NAME = re.compile(r"\b[A-Za-z][a-z]+[A-Z][a-z]\w*|\b[a-z]+_[a-z]\w*|\w\(\)")
_PRINTED = re.compile(
    r"^\s*(?:(?:npm |\[)?(?:ERR(?:OR|!)|WARN(?:ING)?|FATAL|INFO|DEBUG|FAIL(?:ED)?)[\]: ]"
    r"|(?:error|warning|fatal|hint|panic|remote|usage)(?:\[\w+\])?: |[\w.]*(?:Error|Exception): "
    r"|Traceback |[$➜>] |={3} |\d{4}-\d\d-\d\d[T ]\d)"
    r"|[❯⎿⏺│┃╭╮╰╯┌└├]"
)
_QUOTATION = re.compile(
    r'(?<!\w)"(?! )[^"]{0,2000}"|“[^“”]{0,2000}”|«[^«»]{0,2000}»|「[^「」]{0,2000}」'
)


class Provenance(IntEnum):
    TYPED = 0
    DOCUMENT = 1
    """Part of a plan, a review or the like, in which "only" and "never" mostly describe code."""
    PASTED = 2
    """Output or a quotation, which lays down nothing however it is worded."""


def trace_sentences(message: str) -> Iterator[tuple[Sentence, Provenance]]:
    """Yield each sentence of a message, with where it seems to come from."""
    lines = message.splitlines()
    text = "\n".join(lines)
    marks = bytearray()
    for line, provenance in zip(lines, _trace_lines(lines, text), strict=True):
        marks += bytes([provenance]) * (len(line) + 1)
    whole = len(text.strip())
    quotations = (q for q in _QUOTATION.finditer(text) if _QUOTE_MIN_CHARS < len(q[0]) < whole)
    quoted = bytearray(len(marks))
    for quotation in quotations:
        start, end = quotation.span()
        if not _announces_rules(text[max(0, start - _LEAD_IN_CHARS) : start].strip()):
            quoted[start:end] = b"\1" * (end - start)
    at = 0
    for sentence in split_sentences(text, code=False):
        at = max(at, text.find(sentence.text, at))
        end = at + len(sentence.text)
        is_quoted = 0 not in quoted[at:end] or (at and 0 not in quoted[at - 1 : at + 1])
        yield sentence, Provenance.PASTED if is_quoted else Provenance(marks[at])
        at = end


def _trace_lines(lines: list[str], text: str) -> list[Provenance]:
    is_document = len(text) >= LONG_MESSAGE_CHARS and (
        len(_MARKDOWN_HEADING.findall(text)) >= _DOCUMENT_MIN_HEADINGS
        or len(_PLACE_IN_CODE.findall(text)) >= _REPORT_MIN_PLACES
    )
    least = Provenance.DOCUMENT if is_document else Provenance.TYPED
    paragraphs = [list(group) for _, group in groupby(lines, key=lambda line: not line.strip())]
    traced: list[Provenance] = []
    fence: Provenance | None = None
    introduced, after_output, previous = Provenance.TYPED, False, ""
    for paragraph in paragraphs:
        if not paragraph[0].strip():
            traced += [least] * len(paragraph)
            continue
        # Output may have blank lines in it, but users often close with words of their own.
        doubtful = _is_report(paragraph) or (after_output and paragraph is not paragraphs[-1])
        running = max(least, introduced, Provenance(doubtful))
        for line in paragraph:
            own, introduced = running, Provenance.TYPED
            if line.lstrip().startswith("```") and line.count("```") == 1:
                kind = Provenance.TYPED if _announces_rules(previous) else Provenance.PASTED
                fence, running = kind if fence is None else None, least
            elif fence is not None:
                own = fence
            elif _PRINTED.search(line):
                own, running = Provenance.PASTED, max(running, Provenance.DOCUMENT)
            elif line.rstrip().endswith((":", "：")):
                introduced = _trace_lead_in(line)
                running = max(running, introduced)
                after_output |= introduced is Provenance.PASTED
            elif _LIST_ITEM.match(line):
                if running is Provenance.DOCUMENT and not doubtful:
                    own = least  # users introduce lists of their own with a colon too
            elif line.startswith(("  ", "\t")):
                own = max(own, Provenance.DOCUMENT)
            traced.append(own)
            previous = line
    return traced


def _trace_lead_in(line: str) -> Provenance:
    """Return where the text after a line that ends in a colon comes from."""
    folded = normalise(line[-_LEAD_IN_CHARS:])
    if _announces_rules(line):
        return Provenance.TYPED
    last = re.split(r"[.!?] |[。！？]", folded)[-1]
    if cues.OUTPUT_LEAD_IN.search(last) and not cues.STRONG_RULE.search(last):
        return Provenance.PASTED
    return Provenance.DOCUMENT if cues.POINTING.search(last) else Provenance.TYPED


def _announces_rules(before: str) -> bool:
    folded = normalise(before[-_LEAD_IN_CHARS:].rpartition("\n")[2])
    return bool(cues.RULE_HEADING.search(folded) or cues.REMINDING.search(folded))


def _is_report(paragraph: list[str]) -> bool:
    """Whether it is a long passage about code in which nobody speaks, as a review comment is."""
    text = " ".join(paragraph)
    if len(text) < _REPORT_MIN_CHARS or any(map(_LIST_ITEM.match, paragraph)):
        return False
    names = len(_CODE_NAME.findall(text)) + 2 * len(_PLACE_IN_CODE.findall(text))
    return names >= _REPORT_MIN_PLACES and not cues.SPEAKER.search(text.lower())
