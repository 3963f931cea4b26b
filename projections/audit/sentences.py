"""Cutting text into sentences, and guessing which of them are meant to last."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from evs._text import take_prefix
from evs.projections.audit import cues
from evs.projections.audit.grammar import ParsedText

SENTENCE_MAX_CHARS = 600

_MARKER = re.compile(r"\s*(?:(?:[-*•>+]|#{1,6}|\d{1,3}[.)]|\[[ xX]\])\s+)*")
_HEADING = re.compile(r"\s*(?:#{1,6} .*|(?:\d+\. )?\*\*[^*]+\*\*:?|.{1,80}[:：]\**)\s*")
_SENTENCE_END = re.compile(
    r"(?<=[.!?…])(?<!\b[ei]\.[ge]\.)(?<!\betc\.)(?<!\bvs\.)(?<!\b[zZ]\. B\.)(?<!\b[a-z]\.)\s+"
    r"|(?<=[.!?][\"”'*)])\s+(?=[A-Z\"“])|(?<=[。！？；।؟])(?![」”）])\s*"
)
_BRACKETED = re.compile(r"(?<=\w )\([^()]*\)")
_QUOTED_PHRASE = re.compile(r'(?<=\w )"[^"]* [^"]*"')
_NAMES_ONE_RUN = re.compile(r"\b[0-9a-f]{8}-[0-9a-f]{4}-|/var/folders/|/tmp[./]\w{6}")
_DANGLING = re.compile(r"(?:,|\b(?:an?|the|to|of|and|or|with|for|that|is|are|be|not))\s*$")
_PASTED = re.compile(
    r"^(?:at \S+.*[:(]\d|File \".*line \d|Traceback |[$➜❯] |[@+-]{2}|diff --git"
    r"|\d{4}-\d\d-\d\d[T ]\d)"
    r"|[{}]\s*[,;]?$|\);$|^[\w.\"']+: ?[^ ]+,$|\) = "
    r"|^\S+ [-+:]?= |^(?:def|func|import|const) \S+[( ]\W"
    r"|^at \S+$|^\S+ @ \S+$|^\d+ \|(?: |$)|^[✓✔✗✘] .*\dm?s\]"  # stack frames, listings, test runs
    r"|^(?:Expected|Received): \S+$|^error: \S+\("
)


class Sentence(NamedTuple):
    text: str
    heading: str
    """The nearest heading above it."""


class Line(NamedTuple):
    body: str
    """Without its list markers."""
    is_heading: bool
    sentences: list[str]


SplitLine = Callable[[str], Line]


def split_line(line: str) -> Line:
    marker = _MARKER.match(line)
    body = line[marker.end() if marker else 0 :].strip()
    pieces = [piece for part in _SENTENCE_END.split(body) for piece in _split_long_sentence(part)]
    return Line(body, len(line) < 200 and _HEADING.fullmatch(line) is not None, pieces)


def split_sentences(
    text: str, *, code: bool = True, split: SplitLine = split_line
) -> Iterator[Sentence]:
    """The sentences as they were written, without list markers. `split` may remember lines."""
    heading, fenced = "", False
    for line in _unwrap_lines(text):
        if line.lstrip().startswith("```") and line.count("```") == 1:
            fenced = not fenced
            continue
        body, is_heading, sentences = split(line)
        if not body or (not code and (_PASTED.search(body) or (fenced and not _is_prose(body)))):
            continue
        is_heading = is_heading and not fenced
        for sentence in sentences:
            yield Sentence(sentence, "" if is_heading else heading)
        if is_heading:
            heading = body


def _is_prose(line: str) -> bool:
    words = line.split()
    return len(words) > 3 and sum(word.rstrip(".,").isalpha() for word in words) > 0.8 * len(words)


def _unwrap_lines(text: str) -> Iterator[str]:
    """Lines, those that were only broken to fit a margin joined again."""
    parts: list[str] = []
    for line in text.splitlines():
        last = parts[-1].rstrip() if parts else ""
        wrapped = 55 < len(last) < 121 and (last[-1].isalpha() or last[-1] == ",")
        if parts and not (wrapped and line.lstrip()[:1].islower() and _runs_on(parts)):
            yield "\n".join(parts)
            parts = []
        parts.append(line)
    if parts:
        yield "\n".join(parts)


def _runs_on(lines: list[str]) -> bool:
    """Someone who types no capitals or full stops ends a sentence with the line."""
    opening = lines[0].lstrip(" \t-*•>+.)0123456789")
    return not opening[:1].islower() or _DANGLING.search(lines[-1][-12:]) is not None


def _split_long_sentence(sentence: str) -> Iterator[str]:
    start = 0
    while len(sentence) - start > SENTENCE_MAX_CHARS:
        end = start + SENTENCE_MAX_CHARS
        cut = max(sentence.rfind(", ", start, end), sentence.rfind("; ", start, end))
        if cut < start + SENTENCE_MAX_CHARS // 2:
            cut = sentence.rfind(" ", start + SENTENCE_MAX_CHARS // 2, end)
        whole = (
            len(take_prefix(sentence[start : end + 1], SENTENCE_MAX_CHARS)) or SENTENCE_MAX_CHARS
        )
        end = cut + 1 if cut > 0 else start + whole
        yield sentence[start:end].strip()
        start = end
    if rest := sentence[start:].strip():
        yield rest


def classify(said: ParsedText) -> tuple[Literal["rule", "request"], float]:
    """Whether a sentence is meant to last, and how plainly it says so."""
    text = cues.RETRACTION.sub("", said.folded)  # "forget that rule" lays none down
    if is_question(said):
        return ("rule", 2.0) if cues.POLITE_RULE.search(text) else ("request", 1.0)
    if cues.HEDGE.search(text) and cues.WAIVER.search(text):  # "we probably don't need to"
        return "request", 1.0
    if cues.STRONG_RULE.search(text):  # in brackets, it is an aside to some other remark
        return "rule", 3.0 if cues.STRONG_RULE.search(_BRACKETED.sub("", text)) else 1.8
    if text.endswith(":"):  # it only announces what follows
        return "request", 0.5
    opens = cues.RULE_OPENING.match(text) is not None
    if _NAMES_ONE_RUN.search(text):
        return "request", 1.0
    if opens or cues.WEAK_RULE.search(cues.FALSE_RULE.sub("", _QUOTED_PHRASE.sub("", text))):
        return ("request", 1.5) if cues.HEDGE.search(text) else ("rule", 2.5 if opens else 2.0)
    return "request", 0.5 if cues.DESCRIPTION.match(text) else 1.0


def is_question(said: ParsedText) -> bool:
    return cues.QUESTION.search(said.folded) is not None


def wants_an_answer(said: ParsedText) -> bool:
    """A question that is no polite way of asking for work."""
    return is_question(said) and not cues.POLITE_REQUEST.search(said.folded)
