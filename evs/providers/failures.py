"""What is kept of a failed call: enough to fail again in the same way, and none of its prose.

Providers and gateways quote the key that they refuse, so only fixed phrases are kept.
"""

import re
from typing import Any

from msgspec import Struct, to_builtins

from evs.eventstore import codec
from evs.providers.formats import Json

_READ_MAX_CHARS = 4000
_CODE = re.compile(r'"(code|type)"\s*:\s*"(?!error")([a-z_]{1,40})"')
# Agents look for these words, and compact their history or ask for a shorter answer.
_OVERFLOW = re.compile(
    r"prompt is too long(?:: \d{1,9} tokens > \d{1,9} maximum)?"
    r"|input length and `max_tokens` exceed context limit: \d{1,9} \+ \d{1,9} > \d{1,9}"
    r"|maximum context length is \d{1,9} tokens|exceeds the context window",
    re.IGNORECASE,
)


class Failure(Struct, frozen=True, omit_defaults=True):
    status: int
    """Below 400, the response broke off or reported the error itself."""
    code: str = ""
    overflow: str = ""
    """The words in which the provider said that the prompt was too long."""

    def to_json(self) -> Json:
        fields: Json = to_builtins(self)
        return fields


def parse_failure(status: int, answer: Any, code: str | None) -> Failure:
    """Return how a call failed.

    Args:
        status: The HTTP status.
        answer: The response's body, as text or decoded.
        code: The code of an error that a successful response reported.
    """
    if status < 400 and not code:
        return Failure(status)
    text = (answer if type(answer) is str else codec.encode(answer).decode())[-_READ_MAX_CHARS:]
    codes = dict(_CODE.findall(text))
    overflow = _OVERFLOW.search(text.replace("\\u003e", ">"))
    code = code or codes.get("code") or codes.get("type") or ""
    return Failure(status, code, overflow[0] if overflow else "")
