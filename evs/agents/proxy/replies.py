"""Answering a client with a response that evs has written itself."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from evs.agents.proxy.server import ProxyCall
from evs.eventstore import codec
from evs.providers.formats import Format, Json
from evs.providers.stream_writer import write_error, write_error_event, write_ping, write_stream

T = TypeVar("T")

PING_INTERVAL_S = 10.0
"""A buffered stream begins no sooner, so that a quick error keeps its status."""
JSON = {"Content-Type": "application/json"}
STREAM = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}


async def send_response(
    call: ProxyCall, fmt: Format, body: Json, stream: bool, headers: dict[str, str] | None = None
) -> None:
    """Send a response's body, whole or as a stream, which may have been started."""
    if not stream:
        await call.respond(200, (headers or {}) | JSON, codec.encode(body))
        return
    if call.response is None:
        await call.start(200, (headers or {}) | STREAM)
    for event in write_stream(body, fmt):
        await call.write(event)


async def send_error(
    call: ProxyCall, fmt: Format | None, status: int, code: str, message: str
) -> None:
    """Send an error that a retry would not mend."""
    body = codec.encode(write_error(fmt, code, message))
    await call.respond(status, JSON | {"x-should-retry": "false"}, body)


async def send_failure(call: ProxyCall, fmt: Format, status: int, text: str) -> None:
    """Send an error, which in a stream that has begun can only be an event."""
    code = "api_error" if status >= 500 else "invalid_request_error"
    if call.response is None:
        await send_error(call, fmt, status, code, text)
        return
    error = write_error(fmt, code, text)["error"]
    with suppress(ValueError, TypeError, LookupError):
        error = dict(codec.loads(text)["error"])
    await call.write(write_error_event(fmt, error))


class Pings:
    """Keeps a client's stream alive while its reply is held back."""

    def __init__(self, call: ProxyCall, fmt: Format | None) -> None:
        self._call, self._format = call, fmt
        self._due = asyncio.get_running_loop().time() + PING_INTERVAL_S

    async def wait(self, work: Awaitable[T]) -> T:
        task, clock = asyncio.ensure_future(work), asyncio.get_running_loop().time
        try:
            while self._format:
                if (await asyncio.wait([task], timeout=max(0, self._due - clock())))[0]:
                    break
                if self._call.response is None:
                    await self._call.start(200, STREAM)
                await self._call.write(write_ping(self._format))
                self._due = clock() + PING_INTERVAL_S
            return await task
        finally:
            task.cancel()
