"""Checked values from a log's records.

Events and messages do not check their fields when they are made, so a reader takes each value
through one of these. A wrong type raises TypeError, which `Transcript.reading` reports.
"""

import hashlib
import json
import re
from base64 import urlsafe_b64encode
from typing import Any

from evs._text import shorten
from evs.agents.readers.base import Sample
from evs.agents.readers.files import JsonRecord
from evs.eventstore.messages import Document, Image
from evs.providers.formats import split_data_url
from evs.providers.parser import is_unique_response

TITLE_MAX_CHARS = 80

_COUNT_MAX = 10**12
_NAME = re.compile(r"[\w.:@/+=#-]{1,128}", re.ASCII)


def _expected(what: str, value: object) -> TypeError:
    return TypeError(f"expected {what}, found {type(value).__name__}")


def string(value: object) -> str:
    """Text; a missing value is empty."""
    if value is None or isinstance(value, str):
        return value or ""
    raise _expected("text", value)


def optional_text(value: object) -> str | None:
    """Text that can be done without: anything else, and empty text, is None."""
    return value if isinstance(value, str) and value else None


def mapping(value: object) -> JsonRecord:
    if value is None or isinstance(value, dict):
        return value or {}
    raise _expected("an object", value)


def sequence(value: object) -> list[Any]:
    if value is None or isinstance(value, list):
        return value or []
    raise _expected("a list", value)


def count(value: object) -> int:
    """A number of tokens; a missing or negative one is 0."""
    if value is None:
        return 0
    if isinstance(value, (int, float)) and value < _COUNT_MAX:
        return int(value) if value > 0 else 0
    raise _expected("a count", value)


def cost(value: object) -> float | None:
    """A price. Agents log 0 when they do not know it."""
    return float(value) if isinstance(value, int | float) and 0 < value < _COUNT_MAX else None


def hash_values(*values: object) -> str:
    """A short name for JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def call_key(*facts: object) -> str:
    """A short name for a call, from facts that every copy of it shares and no other call does."""
    return urlsafe_b64encode(
        hashlib.blake2b(ascii(facts).encode(), digest_size=9).digest()
    ).decode()


def response_key(response: str, usage: object, context: object) -> str:
    """A call's key. Text goes in only if the id may recur, since no erasure reaches a key."""
    return call_key(response, usage, None if is_unique_response(response) else context)


def name(value: object, *otherwise: object) -> str:
    """An id as the name of a session or a frame. `otherwise` tells masked or odd ids apart."""
    if isinstance(value, str) and _NAME.fullmatch(value):
        masked = "REDACTED" in value or value == "root"
        return f"{value}-{hash_values(*otherwise)[:8]}" if masked else value
    return hash_values(value, *otherwise)


def title_from(prompt: str) -> str:
    return shorten(prompt[: 4 * TITLE_MAX_CHARS], TITLE_MAX_CHARS)


def attachment(url: str, media_type: str = "", filename: str = "") -> Image | Document:
    """A picture or a file that is given by its address, which may be a data URL."""
    inline = split_data_url(url)
    kind = media_type or (inline[0].partition(";")[0] if inline else None)
    data, address = (inline[1], None) if inline else (None, url)
    if not kind or kind.startswith("image/"):
        return Image(kind, data, address)
    return Document(kind, data, address, name=filename or None)


def opens_with(sample: Sample, keys: set[str], signature: re.Pattern[bytes]) -> bool:
    """Whether the first object has these keys or, if the sample cuts it short, a signature."""
    if sample.records:
        return keys <= sample.records[0].keys()
    return sample.text.lstrip().startswith(b"{") and signature.search(sample.text) is not None
