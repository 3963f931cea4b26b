"""The mode in which the client keeps its history, and the provider sees the active context."""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from msgspec import structs

from evs.agents.capture import (
    OTHER_API,
    HttpCapture,
    calls_other_api,
    decompress,
    describe_fault,
    find_environ_keys,
    find_keys,
    read_request,
)
from evs.agents.proxy.conversation import Hop, ManagedConversation
from evs.agents.proxy.main_thread import ClientRequest, MainThread
from evs.agents.proxy.managed_run import ManagedRun, parse_reply
from evs.agents.proxy.record import NOTHING_RECORDED, count_calls
from evs.agents.proxy.replies import Pings, send_failure, send_response
from evs.agents.proxy.rewriting import restore_credentials
from evs.agents.proxy.server import ProxyCall, Report
from evs.agents.proxy.signatures import omit_thinking
from evs.agents.proxy.store_worker import Rescue, StoreWorker
from evs.agents.proxy.upstream import Headers
from evs.agents.proxy.writer import AGENT
from evs.agents.readers.exchange import ModelExchange, is_recorded
from evs.agents.readers.request_ids import parse_request_ids
from evs.agents.spool import Spool
from evs.errors import EvsError
from evs.eventstore import codec
from evs.eventstore.log import Log, now
from evs.eventstore.messages import Message
from evs.providers import server_state
from evs.providers.anthropic import remove_breakpoints
from evs.providers.formats import Json, omit_keys
from evs.providers.parser import Response
from evs.providers.requests import counts_tokens, detect_path_format, parse_request
from evs.providers.stream_writer import write_response
from evs.providers.verbatim import MESSAGES_FIELD

HOPS_MAX = 40
"""How often in a row the model may call only evs's tools."""

_ASIDE = "Subagents, side calls and other conversations pass through."
_HELD = "The provider holds the history, or writes the reply in the background."
_CHOICES = "evs does not manage a request for several replies."
_UNREADABLE = "evs cannot read the request."


@dataclass
class _Managed:
    """A conversation as the event loop knows it."""

    thread: MainThread
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    running: ClientRequest | None = None
    sent: Json | None = None
    """What the provider last got for it."""


class ManageMode:
    """Runs the policies and the frame tools on a main thread. All else passes through.

    Args:
        log: The store, which stays the caller's to close.
        session: The session's id.
        budget: The tokens that a request may take.
        frames: Give the model the frame tools.
    """

    def __init__(self, log: Log, session: str, *, budget: int | None, frames: bool) -> None:
        self.session, self._budget, self._frames = session, budget, frames
        self._run = ManagedRun(log, session, budget, frames)
        self._worker, self._spool = StoreWorker(), Spool(os.getcwd(), AGENT)
        self._keys = find_environ_keys()
        self._managed: dict[str, _Managed] = {}
        self._responses: set[str | None] = set()
        self._handed_over = False
        """The provider holds the main thread's history, so from here on evs only records."""
        self._passed: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    async def answer(self, call: ProxyCall) -> None:
        capture = call.capture
        counting = capture.method == "POST" and counts_tokens(capture.path)
        if not (counting or is_recorded(capture.method, capture.path)):
            if calls_other_api(capture.method, capture.path):
                self._lost[OTHER_API] += 1
            await call.relay()
            return
        await call.read()
        self._keys = self._keys | find_keys(capture)
        request = self._read(capture, counting)
        if counting:
            await call.relay(self._rewrite_count(request, capture) if request else None)
        elif request is None:
            self._handed_over |= not self._managed and "/conversations" in capture.path
            await self._pass(call, None, _UNREADABLE if detect_path_format(capture.path) else "")
        elif reason := self._find_obstacle(request):
            await self._pass(call, request, reason)
        elif not await self._manage(call, request):
            await self._pass(call, request, _ASIDE)

    def close(self) -> Report:
        self._worker.finish(self._run.close)
        self._spool.close()
        conversations = self._run.conversations.values()
        counts = sum((each.counts for each in conversations), self._counts)
        warnings = [f"{count_calls(n)} {what}" for what, n in self._spool.outcomes.items()]
        warnings += [f"{count_calls(n)} not recorded. {why}" for why, n in self._lost.items()]
        warnings += [
            f"{count_calls(n)} not managed. {why}"
            for why, n in self._passed.items()
            if why != _ASIDE
        ]
        if shortfall := next(filter(None, (each.shortfall for each in conversations)), None):
            warnings.append(f"{count_calls(counts['over'])} sent over the budget. {shortfall}")
        if misjudged := counts["misjudged"]:
            warnings.append(f"{count_calls(misjudged)} over the budget by the provider's count.")
        if large := counts["large"]:
            warnings.append(f"{count_calls(large)} over the budget by estimate, and not managed.")
        if counts["stopped"]:
            warnings.append(f"The model called only evs's tools {HOPS_MAX} times, and was stopped.")
        if not (counts["calls"] or self._passed or warnings):
            return Report("", [NOTHING_RECORDED])
        said = [f"{count_calls(counts['calls'])} managed in session {self.session}."]
        if aside := self._passed[_ASIDE]:
            said.append(f"{count_calls(aside)} only recorded. {_ASIDE}")
        if counts["hidden"]:
            said.append(
                f"{count_calls(counts['hidden'])} answered by evs. The agent's own count of the "
                "cost lacks that, and `evs stats` has it."
            )
        if counts["thinking"]:
            said.append(
                f"{count_calls(counts['thinking'])} sent without some earlier thinking, "
                "which is valid only after the context that it was written in."
            )
        if any(each.changed for each in conversations):
            said.append(
                "The agent still has its whole history. Resumed without evs, "
                "it will send all of that at once."
            )
        return Report("\n".join(said), warnings)

    # What is managed

    def _read(self, capture: HttpCapture, counting: bool) -> ClientRequest | None:
        path = capture.path.rpartition("/")[0] if counting else capture.path
        with suppress(EvsError):
            if capture.method == "POST" and (fmt := detect_path_format(path)):
                body = read_request(capture, self._keys)
                ids = parse_request_ids(capture.headers, body)
                return ClientRequest(parse_request(body, fmt), ids)
        return None

    def _find_obstacle(self, request: ClientRequest) -> str:
        body = request.sent.body
        previous = server_state.get_previous_response(body)
        if previous or server_state.get_conversation(body) or body.get("background"):
            self._handed_over |= not self._managed or (previous or "") in self._responses
            return _HELD
        if self._handed_over:
            return _HELD
        return _CHOICES if body.get("n") not in (None, 1) else ""

    async def _manage(self, call: ProxyCall, request: ClientRequest) -> bool:
        """Answer a request if it is a main thread's, and return whether it is."""
        ids = request.ids
        managed = self._managed.get(ids.thread)
        if ids.parent or not request.keys:
            return False
        if managed is None:
            # Beside an agent that names its threads, a program that it starts is none of them.
            stray = bool(self._managed) and not (ids.thread and request.tools)
            if stray or request.is_side_call(continues=False, first=True):
                return False
            managed = self._managed[ids.thread] = _Managed(MainThread(request))
        running = managed.running
        # Only the turn after the one under way may wait for it.
        if running and not (request.replies and (ids.thread or request.extends(running))):
            managed.thread.note_other(request, running)
            return False
        if running and request.is_side_call(continues=True, first=False):
            return False
        async with managed.lock:
            if not managed.thread.owns(request):
                managed.thread.note_other(request, managed.thread.last)
                return False
            managed.running = request
            try:
                await self._take_turn(call, request, managed)
            finally:
                managed.running = None
        return True

    # A managed turn

    async def _take_turn(self, call: ProxyCall, request: ClientRequest, managed: _Managed) -> None:
        def begin() -> tuple[ManagedConversation, Hop]:
            conversation = self._run.open_conversation(request.ids.thread)
            conversation.follow(request.sent, managed.thread.summary)
            return conversation, conversation.build_hop(request.sent)

        try:
            conversation, hop = await self._worker.run(begin)
            if self._frames:
                await self._run_hops(call, request, managed, conversation, hop)
                return
        except ConnectionError:
            raise
        except Exception as error:
            if call.response is not None:
                self._passed[describe_fault(error)] += 1
                await send_failure(call, request.sent.format, 500, f"evs: {describe_fault(error)}")
                return
            managed.thread.advance(request, [])
            await self._pass(call, request, describe_fault(error))
            return
        try:
            await call.relay(_encode(hop, call.capture) if hop.changed else None)
        finally:
            exchange = parse_reply(call.capture, self._keys)
            rescue = self._make_rescue(call.capture, hop)
            self._worker.submit(partial(conversation.record, hop, exchange), rescue)
            self._advance(managed, request, hop, exchange, None)

    async def _run_hops(
        self,
        call: ProxyCall,
        request: ClientRequest,
        managed: _Managed,
        conversation: ManagedConversation,
        hop: Hop,
    ) -> None:
        """Call the model until it says something that is for the client."""
        fmt, stream = request.sent.format, bool(request.sent.body.get("stream"))
        pings = Pings(call, fmt if stream else None)
        for _ in range(HOPS_MAX):
            capture = replace(call.capture, chunks=[], failure="the client hung up")
            try:
                status, headers, data = await pings.wait(call.fetch(_encode(hop, capture)))
            except (asyncio.CancelledError, ConnectionError):
                record = partial(conversation.record, hop, parse_reply(capture, self._keys))
                self._worker.submit(record, self._make_rescue(capture, hop))
                raise
            capture = replace(capture, status=status, chunks=[data], failure="", ended=now())
            exchange = parse_reply(capture, self._keys)
            record = partial(conversation.record, hop, exchange)
            echo = await self._worker.run(record, self._make_rescue(capture, hop))
            if echo is None:
                hop = await self._worker.run(partial(conversation.build_hop, request.sent))
                continue
            self._advance(managed, request, hop, exchange, echo)
            response = exchange.wire.response
            if status >= 400 and call.response is not None:
                await send_failure(call, fmt, status, data.decode(errors="replace"))
            elif response and not exchange.note and echo != response.messages:
                reply = _write_echo(exchange.wire.body, structs.replace(response, messages=echo))
                await send_response(call, fmt, reply, stream, _omit_type(headers))
            elif call.response is None:
                await call.respond(status, headers, data)
            else:
                await call.write(data)
            return
        self._counts["stopped"] += 1
        message = f"evs: the model called only frame tools, {HOPS_MAX} times in a row."
        await send_failure(call, fmt, 400, message)

    def _advance(
        self,
        managed: _Managed,
        request: ClientRequest,
        hop: Hop,
        exchange: ModelExchange,
        echo: list[Message] | None,
    ) -> None:
        response = exchange.wire.response
        if exchange.note or response is None:
            return
        managed.thread.advance(request, response.messages if echo is None else echo)
        managed.sent = hop.body
        self._responses.add(response.id)

    def _make_rescue(self, capture: HttpCapture, hop: Hop | None = None) -> Rescue:
        def rescue(error: Exception) -> None:
            sent = _replace_body(capture, codec.encode(hop.body)) if hop else capture
            self._spool.add(self.session, sent, self._keys, describe_fault(error))

        return rescue

    # What passes through

    async def _pass(self, call: ProxyCall, request: ClientRequest | None, reason: str) -> None:
        capture, body = call.capture, None
        if reason:
            self._passed[reason] += 1
        if request and self._budget and request.estimated_tokens > self._budget:
            self._counts["large"] += 1
        if request and request.sent.format == "anthropic":
            # A side call repeats the client's history, with thinking signed for evs's.
            own = request.sent.body
            if broken := self._run.signatures.find_broken(own, own):
                body = codec.encode(omit_thinking(_decode(capture), broken))
                self._counts["thinking"] += 1
        try:
            await call.relay(body)
        finally:
            if body:
                capture = _replace_body(capture, body)
            managed = self._managed.get(request.ids.thread) if request else None
            summarises = bool(request and managed and request.asks_for_summary)
            record = partial(self._run.record, beside=not self._handed_over, summarises=summarises)
            self._worker.submit(partial(record, capture, self._keys), self._make_rescue(capture))
            if request and managed and summarises:
                response = parse_reply(capture, self._keys).wire.response
                said = response.messages if response else ()
                managed.thread.note_summary(request, "\n".join(message.text for message in said))

    def _rewrite_count(self, request: ClientRequest, capture: HttpCapture) -> bytes | None:
        """Return a request to count tokens with the history that the provider would be sent."""
        managed, name = self._managed.get(request.ids.thread), MESSAGES_FIELD[request.sent.format]
        if not (managed and managed.sent and request.extends(managed.thread.last)):
            return None
        last, body = managed.thread.last.sent.body, request.sent.body
        if managed.sent is last or not all(type(each.get(name)) is list for each in (last, body)):
            return None
        changes = {name: [*managed.sent[name], *body[name][len(last[name]) :]]}
        if body.get("tools") == last.get("tools") and "tools" in managed.sent:
            changes["tools"] = managed.sent["tools"]
        counted = restore_credentials(body | changes, _decode(capture))
        if request.sent.format == "anthropic":
            remove_breakpoints(counted := codec.loads(codec.encode(counted)))
        return codec.encode(counted)


def _write_echo(reply: Json, echo: Response) -> Json:
    """Return the provider's reply with the messages that the client is to get."""
    written = write_response(echo)
    said = {name: written[name] for name in ("content", "choices", "output") if name in written}
    return written | reply | said


def _replace_body(capture: HttpCapture, body: bytes) -> HttpCapture:
    return replace(capture, request=body, headers=omit_keys(capture.headers, "content-encoding"))


def _decode(capture: HttpCapture) -> Json:
    """Return a request's body with its credentials."""
    body: Json = codec.loads(
        decompress(capture.request, capture.headers.get("content-encoding", ""))
    )
    return body


def _encode(hop: Hop, capture: HttpCapture) -> bytes:
    return codec.encode(restore_credentials(hop.body, _decode(capture)))


def _omit_type(headers: Headers) -> dict[str, str]:
    return {k: v for k, v in headers if k.lower() not in ("content-type", "cache-control")}
