"""The mode that answers from a recorded session, and never reaches a provider."""

import os
from collections import Counter
from datetime import UTC, datetime

from evs.agents.capture import find_environ_keys, read_request
from evs.agents.proxy.matching import Circumstances
from evs.agents.proxy.playback import Departure, Playback
from evs.agents.proxy.recorded_calls import RecordedCall, list_recorded_calls
from evs.agents.proxy.replies import JSON, STREAM, send_error, send_response
from evs.agents.proxy.server import ProxyCall, Report
from evs.agents.readers.exchange import detect_call_format, is_recorded
from evs.errors import MalformedMessage, NotFound
from evs.eventstore import codec
from evs.eventstore.tokens import estimate_tokens
from evs.projections.history import History
from evs.providers.failures import Failure
from evs.providers.formats import Format, Json
from evs.providers.requests import counts_tokens, parse_request
from evs.providers.stream_writer import write_error, write_error_event, write_response, write_stream

_UNPLAYABLE = "evs cannot play background responses or the Conversations API."


class ReplayMode:
    """Plays a session's calls to a client.

    Raises:
        NotFound: The session holds no request as it was sent.
    """

    def __init__(self, history: History) -> None:
        calls = list_recorded_calls(history)
        if not any(call.reply or "failure" in call.info.rendering for call in calls):
            raise NotFound(
                f"Session {history.session} holds no requests as they were sent, with replies, "
                "so it cannot be played. Record one with `evs run -- COMMAND`."
            )
        day = datetime.fromtimestamp(calls[0].call.record.time / 1e6, UTC).date()
        circumstances = Circumstances(history.info().folder or "", os.getcwd(), day)
        self._session, self._playback = history.session, Playback(calls, circumstances)
        self._keys = find_environ_keys()
        self._departure = ""
        self._counted = 0
        self._unknown: Counter[str] = Counter()

    async def answer(self, call: ProxyCall) -> None:
        method, path = call.capture.method, call.capture.path
        await call.read()
        fmt = detect_call_format(path) if method == "POST" else None
        if method == "POST" and counts_tokens(path):
            self._counted += 1
            tokens = estimate_tokens(codec.encode(read_request(call.capture)).decode())
            await call.respond(200, JSON, codec.encode({"input_tokens": tokens}))
        elif fmt:
            await self._play(call, fmt)
        elif is_recorded(method, path):
            self._departure = self._departure or _UNPLAYABLE
            await _refuse(call, "responses", self._departure)
        else:
            self._unknown[method] += method != "HEAD"
            await send_error(call, None, 404, "not_found_error", "evs plays only model calls.")

    def close(self) -> Report:
        playback, warnings = self._playback, []
        # Whether an agent gets to ask for a title before it ends is a matter of timing.
        missed = [c for c in playback.waiting if c.call.event.purpose in ("turn", "summary")]
        missed = [c for c in missed if (c.failure or Failure(200)).status]
        if self._departure:
            warnings.append(self._departure)
        elif missed:
            more = f", and {len(missed) - 1:,} more" if missed[1:] else ""
            warnings.append(f"The command ended before it made {missed[0].name}{more}.")
        if playback.ambiguous:
            warnings.append(
                f"{playback.ambiguous:,} of the requests fitted several calls that differ only in "
                "ids. Each got the earliest, which is right only if they came in the same order."
            )
        if self._counted:
            warnings.append(f"Requests to count tokens got an estimate: {self._counted:,}.")
        if unknown := self._unknown.total():
            warnings.append(f"Requests that are no model calls got a 404: {unknown:,}.")
        played = playback.total - len(playback.waiting)
        summary = f"Played {played:,} of the {playback.total:,} calls in session {self._session}."
        if playback.inexact:
            summary += (
                f" {playback.inexact:,} of them differed only in {playback.describe_variations()}."
            )
        return Report(summary, warnings, failed=bool(self._departure or missed))

    async def _play(self, call: ProxyCall, fmt: Format) -> None:
        if not self._departure:
            try:
                sent = parse_request(read_request(call.capture, self._keys), fmt)
                if sent.body.get("background"):
                    raise Departure(_UNPLAYABLE)
                recorded = self._playback.take(sent)
            except Departure as departure:
                self._departure = str(departure)
            except MalformedMessage as error:
                self._departure = f"A request cannot be read, and so was never recorded. {error}"
            else:
                await self._send(call, recorded, bool(sent.body.get("stream")))
                return
        await _refuse(call, fmt, self._departure)

    async def _send(self, call: ProxyCall, recorded: RecordedCall, stream: bool) -> None:
        fmt, failure = recorded.format, recorded.failure
        body = write_response(self._playback.load_response(recorded))
        if failure is None:
            if call.capture.path.rstrip("/").endswith("/compact"):
                body["object"] = "response.compaction"
            await send_response(call, fmt, body, stream)
            return
        message = failure.overflow or "This call failed in the recording too."
        error: Json = write_error(fmt, failure.code or "api_error", message)
        if stream and 0 < failure.status < 400:
            await call.start(failure.status, STREAM)
            for event in write_stream(body, fmt, whole=False):
                await call.write(event)
            if failure.code:
                await call.write(write_error_event(fmt, error["error"]))
            else:
                call.hang_up()
        else:
            # The client retries as it did then, and need not wait.
            headers = JSON | {"retry-after-ms": "1"}
            answered = failure.status >= 400 or failure.code
            await call.respond(failure.status if answered else 502, headers, codec.encode(error))


async def _refuse(call: ProxyCall, fmt: Format, reason: str) -> None:
    await send_error(call, fmt, 400, "invalid_request_error", f"evs run --replay: {reason}")
