"""Detecting keys and tokens in text, offline, with Kingfisher's rules and a few of our own."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

SECRET_MIN_CHARS = 6
BATCH_MAX_TEXTS = 2000

# Loading the rules takes half a second, so text without one long, odd word is not scanned.
_COULD_HOLD_SECRET = re.compile(r"[^\s]{12}")
# In JSON a line break is two characters, and its `n` would seem to be part of the next word.
_NOT_TEXT = re.compile(rb"\\[nrt]|\x00")
_BETWEEN_TEXTS = "\n" + "|\n" * 8


class Secret(Struct, frozen=True):
    rule: str
    text: str
    start: int
    end: int

    @property
    def mask(self) -> str:
        return f"[secret: {self.rule}]"


def find_secrets(text: str) -> list[Secret]:
    """Return the detected secrets, in order and without overlaps."""
    return _locate(text, _scan(text))


def mask_secrets(text: str) -> str:
    """Replace each detected secret with `[secret: kind]`."""
    return _mask(text, _scan(text))


def mask_all(texts: Sequence[str | None]) -> list[str | None]:
    """`mask_secrets` for a whole column, much faster than one text at a time."""
    masked = list(texts)
    for start in range(0, len(masked), BATCH_MAX_TEXTS):
        batch = masked[start : start + BATCH_MAX_TEXTS]
        if rules := _scan(_BETWEEN_TEXTS.join(filter(None, batch))):
            masked[start : start + len(batch)] = [text and _mask(text, rules) for text in batch]
    return masked


@cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules([Path(__file__).with_name("secret_rules.yml")]), base64=False)


def _scan(text: str) -> dict[str, str]:
    """The rule that found each secret. A provider's own rule goes before a general one."""
    if not _COULD_HOLD_SECRET.search(text):
        return {}
    data = text.encode("utf-8", "replace")
    findings = _scanner().scan(data)
    if (spaced := _NOT_TEXT.sub(b" ", data)) != data:
        findings += _scanner().scan(spaced)
    findings.sort(key=lambda found: not found.rule_id.startswith("evs."))
    return {
        found.secret: re.split("[./]", found.rule_id)[-1]
        for found in findings
        if (found.visible or "secret" in found.rule_id) and len(found.secret) >= SECRET_MIN_CHARS
    }


def _locate(text: str, rules: dict[str, str]) -> list[Secret]:
    spans = []
    for secret, rule in rules.items():
        start = text.find(secret)
        while start >= 0:
            spans.append((start, start + len(secret), rule))
            start = text.find(secret, start + len(secret))
    places: list[Secret] = []
    for start, end, rule in sorted(spans, key=lambda span: (span[0], -span[1])):
        if places and start < places[-1].end:
            last = places.pop()
            start, end, rule = last.start, max(end, last.end), last.rule
        places.append(Secret(rule, text[start:end], start, end))
    return places


def _mask(text: str, rules: dict[str, str]) -> str:
    pieces, done = [], 0
    for secret in _locate(text, rules):
        pieces += [text[done : secret.start], secret.mask]
        done = secret.end
    return "".join([*pieces, text[done:]])
