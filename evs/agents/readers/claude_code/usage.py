"""Calls and their usage. A response is logged over several lines, and each repeats its figures."""

from dataclasses import dataclass
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.fields import call_key
from evs.agents.readers.files import JsonRecord
from evs.eventstore.events import UsageReported

# Providers' ids are long and random. Short ones come from mocks, proxies and redaction.
_UNIQUE_ID_MIN_CHARS = 20


def is_unique(response: str) -> bool:
    return len(response) >= _UNIQUE_ID_MIN_CHARS and "REDACTED" not in response


def key_of(record: JsonRecord, response: str) -> str:
    """Forks repeat a response's id and its first line's uuid, or say which uuid it had."""
    if is_unique(response):
        return call_key(response)
    return call_key(response, (record.get("forkedFrom") or {}).get("messageUuid", record["uuid"]))


def parse_counts(usage: dict[str, Any]) -> tuple[int, ...]:
    """In the order of `UsageReported`'s fields."""
    return (
        fields.count(usage.get("input_tokens")),
        fields.count(usage.get("cache_read_input_tokens")),
        fields.count(usage.get("cache_creation_input_tokens")),
        fields.count(usage.get("output_tokens")),
        fields.count((usage.get("output_tokens_details") or {}).get("thinking_tokens")),
        fields.count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")),
    )


@dataclass(slots=True)
class UsageTally:
    """The largest figures that a call's lines have given so far."""

    call: int
    figures: tuple[int, ...] = ()
    finished: bool = False
    _last: object = None

    def update(self, message: dict[str, Any]) -> UsageReported | None:
        """A new report, if this line says more than those before it."""
        usage, finished = message.get("usage"), self.finished or bool(message.get("stop_reason"))
        if not usage or (usage == self._last and finished == self.finished):
            return None
        self._last = usage
        figures = parse_counts(usage)
        if self.figures:
            figures = tuple(map(max, figures, self.figures))
        if (figures, finished) == (self.figures, self.finished):
            return None
        self.figures, self.finished = figures, finished
        uncached, read, written, output, reasoning, hour = figures
        return UsageReported(
            self.call, uncached, read, written, output, reasoning, hour, None, not finished
        )

    def may_continue(self, message: dict[str, Any]) -> bool:
        """Whether a line with this call's id has its prompt's size too."""
        usage = message.get("usage")
        return not usage or not self.figures or parse_counts(usage)[:3] == self.figures[:3]
