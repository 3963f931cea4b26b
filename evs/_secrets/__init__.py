"""Detect keys and passwords, offline: by their shape with Kingfisher, and by where they stand."""

import html
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from evs._secrets.places import (
    LEAD_MAX_CHARS,
    NAMING_FIELDS,
    VALUE_FIELDS,
    find_by_place,
    find_in_path,
    is_secret_field,
    stands_as_credential,
)
from evs._secrets.private_keys import find_private_keys
from evs._secrets.values import (
    DISTINCTIVE_MIN_CHARS,
    PASSWORD_MIN_CHARS,
    is_distinctive,
    is_key,
    is_key_piece,
    is_placeholder,
    looks_random,
)

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

__all__ = [
    "DISTINCTIVE_MIN_CHARS",
    "LEAD_MAX_CHARS",
    "NAMING_FIELDS",
    "VALUE_FIELDS",
    "describe_rules",
    "detect_secrets",
    "find_private_keys",
    "is_distinctive",
    "is_key",
    "is_key_piece",
    "is_opaque",
    "looks_random",
    "stands_as_credential",
]

RULES_VERSION = 8
"""Raised with each change to what is detected or masked."""

BATCH_MAX_CHARS = 200_000

# Loading the rules takes half a second, so text without one long, odd word is not scanned.
_COULD_HOLD_SECRET = re.compile(r"[^\s]{12}")
# In JSON a line break is two characters, and its `n` would seem to be part of the next word.
_NOT_TEXT = re.compile(rb"\\[nrt]|\x00")
_BETWEEN_TEXTS = "\n" + "|\n" * 8
_MASK = re.compile(r"\[secret: [\w-]+]")
_URL = re.compile(r"[\w+]+://[^/]*")
_OPAQUE_LABEL = re.compile("(?i)signature|encrypted|^data$|url$")
_OPAQUE_VALUE = re.compile(r"(data:[^,]{0,99},)?[\w+/=-]{200}")


def detect_secrets(strings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return each secret with the name of the rule that found it.

    Args:
        strings: Whole texts, each after its label: the name of its field, or an empty one.
    """
    found: dict[str, str] = {}
    batch: list[str] = []
    size = 0
    for label, text in strings:
        if len(text) < PASSWORD_MIN_CHARS or is_opaque(label, text):
            continue
        if is_secret_field(label, text):
            found.setdefault(text, "assigned-secret")
        # Some of Kingfisher's rules need a provider's name nearby.
        batch.append(text if label in ("", "text") else f"{label.rstrip()} {text}")
        if (size := size + len(text)) >= BATCH_MAX_CHARS:
            _scan(_BETWEEN_TEXTS.join(batch), found)
            batch, size = [], 0
    _scan(_BETWEEN_TEXTS.join(batch), found)
    # What a URL or an XML file spells its own way is used plainly elsewhere.
    for secret, rule in list(found.items()):
        for plain in filter(is_distinctive, (unquote(secret), html.unescape(secret))):
            found.setdefault(plain, rule)
    # Of a secret that was erased in part, the rest is still one.
    return {
        part: rule
        for secret, rule in found.items()
        for part in secret.split("█")
        if part == secret or is_distinctive(part)
    }


def describe_rules() -> str:
    """Return the version of all the rules, for the name of a cache entry."""
    from importlib.metadata import version

    return f"{RULES_VERSION}.{version('kingfisher-secret-scanner')}"


def is_opaque(label: str, text: str) -> bool:
    """Return whether a field is a picture or ciphertext, in which anything occurs by chance."""
    return bool(_OPAQUE_VALUE.match(text) and _OPAQUE_LABEL.search(label))


@cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules([Path(__file__).with_name("rules.yml")]), base64=False)


def _scan(text: str, found: dict[str, str]) -> None:
    """Add the secrets in a text. A provider's own rule names one before a general rule does."""
    text = _MASK.sub("████", text)  # like erased text, a mask is neither a name nor a value
    found |= dict.fromkeys(find_private_keys(text), "private-key")
    for secret, rule in find_by_place(text):
        found.setdefault(secret, rule)
    if not _COULD_HOLD_SECRET.search(text):
        return
    data = text.encode("utf-8", "replace")
    findings = _scanner().scan(data)
    if (spaced := _NOT_TEXT.sub(b" ", data)) != data:
        findings += _scanner().scan(spaced)
    for each in sorted(findings, key=lambda each: not each.rule_id.startswith("evs.")):
        if each.visible or "secret" in each.rule_id:
            found |= dict.fromkeys(_narrow(each.secret), re.split("[./]", each.rule_id)[-1])


def _narrow(finding: str) -> list[str]:
    """Return what is secret in a finding. A URL's host and folders are used elsewhere too."""
    if url := _URL.match(finding):
        keys = [key for key, _ in find_by_place(finding)] or [*find_in_path(finding[url.end() :])]
        if keys:
            return keys
    return [] if is_placeholder(finding) else [finding]
