"""Which recorded call answers each request, and where a client departs from the recording."""

import hashlib
import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace

from evs._text import shorten
from evs.agents.context_diff.client_history import make_key
from evs.agents.context_diff.diff import count_common
from evs.agents.proxy.client_requests import list_client_messages, outline_request
from evs.agents.proxy.matching import (
    Circumstances,
    Comparison,
    Variation,
    compare_requests,
    excerpt_mismatch,
    replace_ids,
)
from evs.agents.proxy.recorded_calls import RecordedCall
from evs.agents.readers import heuristics
from evs.eventstore.messages import ToolCall
from evs.providers import server_state
from evs.providers.formats import Json
from evs.providers.parser import Response
from evs.providers.requests import ParsedRequest
from evs.providers.verbatim import MESSAGES_FIELD, extract_parameters

CANDIDATES_MAX = 64
"""An inexact request is compared with this many calls of its size, or more until one fits."""

_WORDS = {"folder": "the folder", "order": "the order of tool results", "erased": "erased text"}
_ID_SHOWN_CHARS = 9
"""What looks like an id may be a key."""


class Departure(Exception):
    """The client sent a request that the recording does not hold."""


class _Request:
    def __init__(self, sent: ParsedRequest) -> None:
        self.sent = sent
        self.size = len(server_state.split_compactions(heuristics.split_injected(sent)))

    @cached_property
    def outline(self) -> Json:
        epoch, messages = self.sent.epoch, list_client_messages(self.sent)
        params = extract_parameters(self.sent.body, self.sent.format)
        return outline_request(params, epoch, [m.message for m in messages if make_key(m.message)])

    def get_form(self, call: RecordedCall) -> Json:
        return self.sent.body if call.held is None else self.outline


class Playback:
    """Each recorded call answers once. Of those that fit a request equally well, the first."""

    def __init__(self, calls: list[RecordedCall], circumstances: Circumstances) -> None:
        self.total, self.requests = len(calls), 0
        self.waiting = dict.fromkeys(calls)
        self.inexact = self.ambiguous = 0
        self._has_outlines = any(call.held is not None for call in calls)
        self._by_size: defaultdict[int, dict[RecordedCall, None]] = defaultdict(dict)
        for call in calls:
            self._by_size[call.size][call] = None
        self._by_fingerprint: dict[int, defaultdict[bytes, deque[RecordedCall]]] = {}
        """For each size that has been asked for."""
        self._circumstances = circumstances
        self._variations: dict[Variation, None] = {}
        self._ids: dict[str, str] = {}
        """This run's id for each of the recording's."""

    def take(self, sent: ParsedRequest) -> RecordedCall:
        """Return the call that answers a request.

        Raises:
            Departure: There is none. The message shows the first difference from the nearest.
        """
        self.requests += 1
        request = _Request(sent)
        same_size = self._by_size[request.size]
        alike = (call for call in same_size if call.format == sent.format)
        call = self._find_equal(request)
        if call is None:
            # The size is only a hint: an older release may have split the messages differently.
            others = (c for c in islice(self.waiting, CANDIDATES_MAX) if c.format == sent.format)
            call = self._find_variant(request, alike) or self._find_variant(request, others, 1)
        if call is None:
            raise Departure(self._describe_departure(request, same_size))
        del self.waiting[call], self._by_size[call.size][call]
        call.unload()
        return call

    def load_response(self, call: RecordedCall) -> Response:
        """Return a call's reply, with this run's folder and ids in the arguments of its tools."""
        response = call.load_response()
        messages = [
            replace(
                message,
                blocks=tuple(
                    replace(b, input=self._translate(b.input)) if type(b) is ToolCall else b
                    for b in message.blocks
                ),
            )
            for message in response.messages
        ]
        return replace(response, messages=messages)

    def describe_variations(self) -> str:
        counts = Counter(variation.kind for variation in self._variations)
        parts = []
        for kind, count in counts.items():
            found = (variation for variation in self._variations if variation.kind == kind)
            shown = max(found, key=lambda variation: bool(variation.sent))
            values = [value for value in (shown.recorded, shown.sent) if value]
            if kind == "id" and shown.sent:
                values = [shorten(value, _ID_SHOWN_CHARS) for value in values]
            example = " → ".join(values)
            name = _WORDS.get(kind) or f"{count:,} {kind}{'s' * (count > 1)}"
            parts.append(name + (f" ({'such as ' * (count > 1)}{example})" if example else ""))
        return "; ".join(parts)

    def _translate(self, value: Any) -> Any:
        if type(value) is str:
            return replace_ids(self._circumstances.move(value), self._ids)
        if type(value) is list:
            return [self._translate(item) for item in value]
        return {k: self._translate(v) for k, v in value.items()} if type(value) is dict else value

    def _compare(self, call: RecordedCall, request: _Request) -> Comparison:
        return compare_requests(call.request, request.get_form(call), self._circumstances)

    def _find_equal(self, request: _Request) -> RecordedCall | None:
        if (index := self._by_fingerprint.get(request.size)) is None:
            index = self._by_fingerprint[request.size] = defaultdict(deque)
            for call in self._by_size[request.size]:
                index[_fingerprint(call.format, call.request)].append(call)
                call.unload()
        forms = [request.sent.body, *([request.outline] if self._has_outlines else [])]
        queues = [index.get(_fingerprint(request.sent.format, form)) for form in forms]
        for queue in queues:
            while queue and queue[0] not in self.waiting:
                queue.popleft()
        firsts = (queue[0] for queue in queues if queue)
        return min(firsts, key=lambda call: call.call.record.seq, default=None)

    def _find_variant(
        self, request: _Request, calls: Iterable[RecordedCall], enough: int = CANDIDATES_MAX
    ) -> RecordedCall | None:
        """Return the call that needs the fewest ids to stand for something new."""
        fitting: list[tuple[int, RecordedCall, Comparison]] = []
        for number, call in enumerate(calls, 1):
            if (found := self._compare(call, request)).difference is None:
                ids = (v for v in found.variations if v.kind == "id" and v.sent)
                strange = sum(
                    1 + (v.recorded in self._ids)
                    for v in ids
                    if self._ids.get(v.recorded) != v.sent
                )
                fitting.append((strange, call, found))
            if fitting and (number >= enough or not fitting[-1][0]):
                break
        if not fitting:
            return None
        least, call, found = min(fitting, key=lambda each: each[0])
        rivals = (other for strange, other, _ in fitting if strange == least > 0)
        self.ambiguous += any(other.request != call.request for other in rivals)
        self.inexact += bool(found.variations)
        self._variations |= found.variations
        self._ids |= {v.recorded: v.sent for v in found.variations if v.kind == "id" and v.sent}
        return call

    def _describe_departure(self, request: _Request, alike: Iterable[RecordedCall]) -> str:
        opening = f"Request {self.requests:,} departs from the recording"
        near = [*islice(alike, CANDIDATES_MAX), *islice(self.waiting, CANDIDATES_MAX)]
        near = [call for call in near if call.format == request.sent.format]
        if not self.waiting:
            return f"{opening}, which ends after {self.total:,} call{'s' * (self.total != 1)}."
        if not near:
            wanted = next(iter(self.waiting))
            formats = f"{request.sent.format}, and that of {wanted.name} is {wanted.format}"
            return f"{opening}: its format is {formats}."
        call = max(near, key=lambda call: _rate_nearness(call, request))
        found = self._compare(call, request).difference
        assert found is not None
        recorded, sent = excerpt_mismatch(found, self._circumstances)
        return (
            f"{opening}. It first differs from {call.name} at {found.place}:\n"
            f"  recorded: {recorded}\n  sent:     {sent}"
        )


def _fingerprint(fmt: str, request: Json) -> bytes:
    return hashlib.blake2b(json.dumps([fmt, request], sort_keys=True).encode()).digest()


def _rate_nearness(call: RecordedCall, request: _Request) -> tuple[bool, bool, int, int]:
    """Prefer a call of the same agent, then of the same size and opening, then the earliest."""
    old, new = call.request, request.get_form(call)
    field = "messages" if call.held is not None else MESSAGES_FIELD[call.format]
    same_agent = len(old.get("tools") or ()) == len(new.get("tools") or ())
    shared = count_common(old.get(field) or (), new.get(field) or ())
    same_kind = bool(old.get("tools")) == bool(new.get("tools"))
    return same_kind, call.size == request.size and same_agent, shared, -call.call.record.seq
