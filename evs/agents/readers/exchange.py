"""An HTTP exchange with a provider, whoever saw it, as what it means for a conversation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evs.agents.readers.fields import optional_text
from evs.agents.readers.request_ids import RequestIds, parse_request_ids
from evs.eventstore.messages import Message
from evs.providers.failures import Failure, parse_failure
from evs.providers.formats import Format, Json
from evs.providers.requests import ParsedRequest, detect_path_format, parse_request
from evs.providers.streams import WireResponse, parse_wire_response

_COMPACT = re.compile(r"/responses/compact$")
_FETCH = re.compile(r"/responses/(?!compact$|input_tokens$)[^/]+(/cancel)?$")
_CONVERSATION = re.compile(r"/conversations(?:/([^/]+)/items(/[^/]+)?)?$")


@dataclass(frozen=True)
class HttpExchange:
    """What a log, a recorded client or a proxy knows of one request."""

    body: Json
    url: str = ""
    method: str = "POST"
    headers: Mapping[str, Any] = field(default_factory=dict)
    status: int = 0
    answer: Any = None
    """As `parse_wire_response` takes it. None if responses are not logged."""
    failure: str = ""
    """The name of the error that ended the connection."""
    answered: int | None = None
    """When the response ended, in microseconds."""


@dataclass(frozen=True)
class ModelExchange:
    sent: ParsedRequest
    ids: RequestIds
    wire: WireResponse
    note: str = ""
    """Why there is no response, or what it lacks."""
    answered: int | None = None
    replaces_history: bool = False
    """The response is the compacted history, and no reply."""
    failure: Failure | None = None

    @property
    def running(self) -> bool:
        """It goes on in the background, and its reply is fetched later."""
        unfinished = self.wire.response is not None and not self.wire.whole and not self.wire.error
        return unfinished and bool(self.sent.body.get("background"))


@dataclass(frozen=True)
class FetchedResponse:
    wire: WireResponse
    answered: int | None = None


@dataclass(frozen=True)
class ConversationEdit:
    """A change to a conversation that the provider holds, made without a model call."""

    conversation: str
    added: list[Message] | None
    """None if something was deleted."""
    created: bool = False


Exchange = ModelExchange | FetchedResponse | ConversationEdit


def is_recorded(method: str, url: str) -> bool:
    """Return whether a request calls a model, fetches its reply, or edits a conversation."""
    path = _strip(url)
    if edit := _CONVERSATION.search(path):
        return method == ("DELETE" if edit[2] else "POST")
    if fetch := _FETCH.search(path):
        return method == ("POST" if fetch[1] else "GET")
    return method == "POST" and bool(detect_call_format(path))


def detect_call_format(url: str) -> Format | None:
    """Return the format of the model call that a POST to this URL makes, if it makes one."""
    return "responses" if _COMPACT.search(_strip(url)) else detect_path_format(url)


def is_follow_up(url: str) -> bool:
    """Return whether a URL is about a response or a conversation, and calls no model."""
    return bool(_FETCH.search(_strip(url)) or _CONVERSATION.search(_strip(url)))


def parse_exchange(http: HttpExchange) -> Exchange | None:
    """Return what an exchange adds to a session: None for nothing, such as a poll in vain.

    Raises:
        MalformedMessage: The request's messages cannot be read.
    """
    path = _strip(http.url)
    if is_follow_up(path):
        return _parse_follow_up(http, path)
    compacts = bool(_COMPACT.search(path))
    sent = parse_request(http.body, detect_call_format(path))
    ids = parse_request_ids(http.headers, http.body)
    if http.status >= 400:
        # An error's text is not kept: providers quote the key that they refuse.
        wire, note = WireResponse(whole=False), f"The request failed with HTTP {http.status}."
    else:
        wire = parse_wire_response(http.answer, sent.format)
        note = _describe_problem(http, wire)
    failure = parse_failure(http.status, http.answer, wire.error) if note else None
    return ModelExchange(sent, ids, wire, note, http.answered, compacts, failure)


def _parse_follow_up(http: HttpExchange, path: str) -> Exchange | None:
    if http.status >= 400 or not is_recorded(http.method, path):
        return None
    wire = parse_wire_response(http.answer, "responses")
    edit = _CONVERSATION.search(path)
    if edit is None:
        return FetchedResponse(wire, http.answered) if wire.response and wire.whole else None
    if edit[2]:
        return ConversationEdit(edit[1], None)
    name = edit[1] or optional_text(wire.body.get("id"))
    added = parse_request({"input": http.body.get("items") or []}, "responses").messages
    return ConversationEdit(name, added, created=not edit[1]) if name else None


def _describe_problem(http: HttpExchange, wire: WireResponse) -> str:
    if wire.error:
        return f"The response ended with an error ({wire.error})."
    if wire.response is None:
        logged = http.answer is not None or http.failure
        return f"No response was read ({http.failure or 'it is in no known form'})." * bool(logged)
    if wire.whole or http.body.get("background"):
        return ""
    return "The response broke off, or was not read to its end."


def _strip(url: str) -> str:
    return url.partition("?")[0].rstrip("/")
