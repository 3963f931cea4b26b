"""Answering a client with a response that evs has written itself."""

from evs.agents.proxy.server import Call
from evs.eventstore import codec
from evs.providers.formats import Format, Json
from evs.providers.stream_writer import write_error, write_stream

JSON = {"Content-Type": "application/json"}
STREAM = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}


async def send_response(
    call: Call, fmt: Format, body: Json, stream: bool, headers: dict[str, str] | None = None
) -> None:
    """Send a response's body, whole or as a stream, which may have been started."""
    if not stream:
        await call.respond(200, (headers or {}) | JSON, codec.encode(body))
        return
    if call.response is None:
        await call.start(200, (headers or {}) | STREAM)
    for event in write_stream(body, fmt):
        await call.write(event)


async def send_error(call: Call, fmt: Format | None, status: int, code: str, message: str) -> None:
    """Send an error that a retry would not mend."""
    body = codec.encode(write_error(fmt, code, message))
    await call.respond(status, JSON | {"x-should-retry": "false"}, body)
