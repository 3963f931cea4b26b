"""Whether a request is a recorded one again, but for what changes on every run."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import Any, Literal, NamedTuple

from evs._text import shorten
from evs.agents.context_diff.diff import count_common
from evs.eventstore import codec
from evs.eventstore.redaction import FILLER
from evs.projections.masking import mask_texts
from evs.providers.anthropic import BILLING_BLOCK
from evs.providers.formats import Json

VariationKind = Literal["id", "time", "folder", "order", "erased"]
EXCERPT_CHARS = 60

# Who is asking, which the model never reads.
CALLER_FIELDS = ("metadata", "client_metadata", "prompt_cache_key", "safety_identifier", "user")
_PROMPT_ORDER = ("model", "tools", "system", "instructions", "messages", "input")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_VOLATILE = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?P<id>[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|(?<=Chunk ID: )\w+|(?<=/tool-results/)\w+|(?<=/tasks/)\w+(?=\.output)"
    r"|(?<=background with ID: )\w+|(?<=with session ID )\d+"
    r"|(?<=/)(?:tmp[a-z0-9_]{8}|tmp\.[A-Za-z0-9]{10}|pytest-\d+)"
    r"|(?:(?<=127\.0\.0\.1:)|(?<=localhost:))\d{5})"
    rf"|(?P<time>\d{{4}}-\d\d-\d\d[T ](?:{_CLOCK}|\d\d:\d\d)"
    rf"|{_WEEKDAY}(?:{_MONTH} +\d\d?|\d\d? {_MONTH})(?:,? \d{{4}})? +(?:{_CLOCK}|\d\d:\d\d)"
    rf"|{_CLOCK}"
    r"|(?:1[6-9]|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?)"
    rf"|(?P<date>\d{{4}}[-/]\d\d[-/]\d\d|{_WEEKDAY}{_MONTH} \d\d?,? \d{{4}}|{_MONTH} \d{{4}})"
    r"|(?P<duration>\d{1,12}(?:\.\d+)? ?(?:[mµn]?s|secs?|(?:milli)?seconds?)"
    r"|(?:(?<=duration_ms: )|(?<=duration_ms>)|(?<=duration_ms\": ))\d+(?:\.\d+)?)"
    r"|(?P<random>[0-9a-f]{7,}|(?<=[a-z][_-])[A-Za-z0-9]{16,})"
    r")(?![A-Za-z0-9])"
)
_NAMES_TODAY = re.compile(
    r"(today|current[ _-]?(date|month)|\bnow\b|^\W*date\b).{0,20}$", re.I | re.M
)
_LETTER, _DIGIT = re.compile("[A-Za-z]"), re.compile(r"\d")


class Variation(NamedTuple):
    kind: VariationKind
    recorded: str
    sent: str


class Mismatch(NamedTuple):
    place: str
    recorded: Any
    sent: Any
    """Each is `...` if it is missing."""
    is_output: bool


@dataclass
class Comparison:
    variations: dict[Variation, None] = field(default_factory=dict)
    """Each once, in the order found."""
    difference: Mismatch | None = None
    """The first that is no variation, in the order in which the model reads a request."""


@dataclass(frozen=True)
class Circumstances:
    """Where and when a recording was made, and where and when it is played."""

    recorded_folder: str = ""
    folder: str = ""
    recorded_day: date | None = None
    day: date = field(default_factory=lambda: datetime.now(UTC).date())

    def move(self, text: str) -> str:
        """Return a text with this run's folder in place of the recording's."""
        old, new = self.recorded_folder, self.folder
        if old == new or len(old) < 2 or not new:
            return text
        # Claude Code names its own folders after the project's path.
        for before, after in ((old, new), (_to_slug(old), _to_slug(new))):
            if before in text:
                whole = rf"(?<![\w.-]){re.escape(before)}(?![\w-]|\.\w)"
                text = re.sub(whole, after.replace("\\", r"\\"), text)
        return text


def _to_slug(path: str) -> str:
    return re.sub("[^A-Za-z0-9]", "-", path)


def compare_requests(recorded: Json, sent: Json, circumstances: Circumstances) -> Comparison:
    found = Comparison()
    for name in dict.fromkeys((*_PROMPT_ORDER, *recorded, *sent)):
        old, new = recorded.get(name, ...), sent.get(name, ...)
        if name not in CALLER_FIELDS:
            found.difference = _Walk(found, circumstances).compare(old, new, name, False)
        elif old != new:
            found.variations[Variation("id", f"`{name}`", "")] = None
        if found.difference:
            break
    return found


def excerpt_mismatch(found: Mismatch, circumstances: Circumstances) -> tuple[str, str]:
    """Return the recorded and the sent value around their difference, with secrets masked."""
    values = found.recorded, found.sent
    if not all(type(value) is str for value in values):
        old, new = mask_texts(
            ["(nothing)" if v is ... else codec.encode(v).decode() for v in values]
        )
        return shorten(old, 3 * EXCERPT_CHARS), shorten(new, 3 * EXCERPT_CHARS)
    old, new = mask_texts(values)
    places = _compare_texts(old, new, found.is_output, circumstances)[1]
    if places is None:
        return "(a secret)", "(another secret)"
    return _excerpt(circumstances.move(old), places[0]), _excerpt(new, places[1])


def replace_ids(text: str, ids: dict[str, str]) -> str:
    """Return a text with this run's ids in place of the recording's."""
    return _VOLATILE.sub(lambda match: ids.get(match[0], match[0]), text) if ids else text


@dataclass
class _Walk:
    found: Comparison
    circumstances: Circumstances

    def compare(self, old: Any, new: Any, place: str, is_output: bool) -> Mismatch | None:
        """Return the first difference. A missing value is `...`."""
        if old == new:
            return None
        if type(old) is dict and type(new) is dict:
            old, new = _omit_unkept(old), _omit_unkept(new)
            is_output = is_output or _get_answered(old) is not None
            pairs = [(old.get(k, ...), new.get(k, ...), f"{place}.{k}") for k in old | new]
        elif type(old) is list and type(new) is list:
            both = zip_longest(old, self._order_results(old, new), fillvalue=...)
            pairs = [(a, b, f"{place}[{n}]") for n, (a, b) in enumerate(both) if a != b]
        elif type(old) is str and type(new) is str:
            variations, places = _compare_texts(old, new, is_output, self.circumstances)
            self.found.variations |= dict.fromkeys(variations)
            return places and Mismatch(place, old, new, is_output)
        else:
            return Mismatch(place, old, new, is_output)
        return next(filter(None, (self.compare(*pair, is_output) for pair in pairs)), None)

    def _order_results(self, old: list[Any], new: list[Any]) -> list[Any]:
        """Tools that run side by side end in any order, and some agents send them so."""
        ranks = {call: n for n, item in enumerate(old) if (call := _get_answered(item))}
        ordered = [
            item
            for known, run in groupby(new, lambda item: _get_answered(item) in ranks)
            for item in (sorted(run, key=lambda r: ranks[_get_answered(r) or ""]) if known else run)
        ]
        if any(a is not b for a, b in zip(ordered, new, strict=True)):
            self.found.variations[Variation("order", "", "")] = None
            return [_move_breakpoint(a, b) for a, b in zip(ordered, new, strict=True)]
        return new


def _omit_unkept(item: Json) -> Json:
    """The log keeps a reply without these fields, so a client that echoes it cannot send them."""
    if item.get("role") != "assistant":
        return item
    return {k: v for k, v in item.items() if v not in (None, []) and k != "annotations"}


def _move_breakpoint(item: Any, displaced: Any) -> Any:
    """A cache breakpoint belongs to its place in the list, and not to the result there."""
    if item is displaced:
        return item
    mark = {name: value for name, value in displaced.items() if name == "cache_control"}
    return {name: value for name, value in item.items() if name != "cache_control"} | mark


def _get_answered(item: Any) -> str | None:
    """Return the id of the call that a tool result answers, in any of the formats."""
    if type(item) is not dict:
        return None
    call = item.get("tool_use_id") or item.get("tool_call_id")
    call = call or ("output" in item and item.get("call_id"))
    return call if type(call) is str else None


@lru_cache(maxsize=2048)  # each request repeats the texts of those before it
def _compare_texts(
    old: str, new: str, is_output: bool, circumstances: Circumstances
) -> tuple[tuple[Variation, ...], tuple[int, int] | None]:
    """Return the variations, and where in each text they first differ in anything else."""
    if old.startswith(BILLING_BLOCK) and new.startswith(BILLING_BLOCK):
        return (Variation("id", "Claude Code's billing block", ""),), None
    variations: list[Variation] = []
    if (moved := circumstances.move(old)) != old:
        variations.append(Variation("folder", circumstances.recorded_folder, circumstances.folder))
    old, start, sent_start = moved, 0, 0
    if FILLER in old and len(old) == len(new):  # an erasure keeps a text's length
        new = "".join(a if a == FILLER else b for a, b in zip(old, new, strict=True))
        variations.append(Variation("erased", "", ""))
    for a, b in zip(_VOLATILE.finditer(old), _VOLATILE.finditer(new), strict=False):
        if old[start : a.start()] != new[sent_start : b.start()]:
            break
        if a[0] != b[0]:
            if (kind := _classify(a, b, is_output, circumstances)) is None:
                break
            variations.append(Variation(kind, a[0], b[0]))
        start, sent_start = a.end(), b.end()
    if old[start:] == new[sent_start:]:
        return tuple(variations), None
    same = count_common(old[start:], new[sent_start:])
    return (), (start + same, sent_start + same)


def _classify(
    old: re.Match[str], new: re.Match[str], is_output: bool, circumstances: Circumstances
) -> VariationKind | None:
    """Return what two values are, unless they may be part of the task: a sum, a date to book."""
    match old.lastgroup, new.lastgroup:
        case "id", "id":
            return "id"
        case "time", "time":
            return "time"
        case "date", "date":
            named = _NAMES_TODAY.search(old.string[max(0, old.start() - 60) : old.start()])
            current = _is_near(old[0], circumstances.recorded_day) and _is_near(
                new[0], circumstances.day
            )
            return "time" if named or current else None
        case "duration", "duration":
            return "time" if is_output or ("." in old[0] and "." in new[0]) else None
        case "random", "random" if len(old[0]) == len(new[0]):
            return "id" if _is_random(old[0]) or _is_random(new[0]) else None
    return None


def _is_random(word: str) -> bool:
    return bool(_LETTER.search(word) and _DIGIT.search(word))


def _is_near(text: str, day: date | None) -> bool:
    """Whether a text is that day's date, in any time zone."""
    try:
        return day is not None and abs((date.fromisoformat(text) - day).days) <= 1
    except ValueError:
        return False


def _excerpt(text: str, at: int) -> str:
    start, end = max(0, at - EXCERPT_CHARS // 2), at + EXCERPT_CHARS
    return "…" * (start > 0) + codec.encode(text[start:end]).decode() + "…" * (end < len(text))
