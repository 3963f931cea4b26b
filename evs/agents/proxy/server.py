"""The loopback server. It hands each request to a mode, which relays it or answers it."""

import asyncio
import logging
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from evs.agents.capture import HttpCapture, check_body_size, decompress
from evs.agents.proxy.routes import LOOPBACK_NAMES, Route
from evs.agents.proxy.upstream import HEADER_MAX_BYTES, Headers, Upstream, select_headers
from evs.agents.readers.exchange import is_recorded
from evs.errors import LimitExceeded
from evs.eventstore import codec
from evs.eventstore.log import now

UPSTREAM_HEADER = "x-evs-upstream"
"""On the port for plugins: the run's token, a space, and the origin that a request is for."""

_JSON = [("Content-Type", "application/json")]
_CONNECTION_ERRORS = (aiohttp.ClientError, OSError)


@dataclass
class Report:
    """What the user is told when the command has ended."""

    summary: str = ""
    warnings: list[str] = field(default_factory=list)
    failed: bool = False
    """The run fails even if the command did not."""


class Mode(Protocol):
    async def answer(self, call: "ProxyCall") -> None:
        """Answer one request. It is cancelled if the client hangs up."""

    def close(self) -> Report:
        """Finish, once the command and the server have ended."""


class _Response(web.StreamResponse):
    given: frozenset[str] = frozenset()
    """The names of the headers that it was made with, in lower case."""


class ProxyCall:
    """One request from the command, and the ways to answer it."""

    def __init__(self, request: web.Request, route: Route, proxy: "Proxy") -> None:
        headers = {name.lower(): value for name, value in request.headers.items()}
        headers.pop(UPSTREAM_HEADER, None)
        self.capture = HttpCapture(request.method, request.path, headers)
        self.response: _Response | None = None
        self._request, self._proxy, self._read = request, proxy, False
        self._url = route.upstream_url(request.raw_path, headers)

    async def read(self) -> bytes:
        """Return the request's body as it was sent.

        Raises:
            LimitExceeded: It is too long. The client gets a 413.
        """
        if not self._read:
            self.capture.request, self._read = await _read_body(self._request), True
        return self.capture.request

    async def relay(self, body: bytes | None = None) -> None:
        """Send the request on, and pass the response back as it comes.

        Args:
            body: Uncompressed bytes to send in place of the request's own.
        """
        capture = self.capture
        keep = is_recorded(capture.method, capture.path)
        try:
            async with await self._send(body) as answer:
                capture.status = answer.status
                capture.encoding = answer.headers.get("content-encoding", "")
                await self.start(answer.status, select_headers(answer.raw_headers), answer.reason)
                async for chunk in answer.content.iter_any():
                    if keep:
                        capture.keep(chunk)
                    await self.write(chunk)
        except asyncio.CancelledError:
            capture.failure = "the client hung up"
            raise
        except _CONNECTION_ERRORS as error:
            capture.failure = type(error).__name__
            if self.response is None:
                await self.respond(*self._describe_outage(error))
            else:
                self.hang_up()
        finally:
            capture.ended = now()

    async def fetch(self, body: bytes) -> tuple[int, Headers, bytes]:
        """Send this body on, and return the response's status, headers and decompressed body."""
        try:
            async with await self._send(body) as answer:
                data = decompress(
                    await _read_body(answer), answer.headers.get("content-encoding", "")
                )
        except _CONNECTION_ERRORS as error:
            return self._describe_outage(error)
        except LimitExceeded as error:
            return self._proxy.describe_excess(error, 502)
        headers = select_headers(answer.raw_headers, "content-encoding", "content-length")
        return answer.status, headers, data

    async def start(
        self,
        status: int,
        headers: Mapping[str, str] | Iterable[tuple[str, str]],
        reason: str | None = None,
    ) -> None:
        """Begin the response. It ends when the mode's `answer` returns."""
        self.response = _Response(status=status, reason=reason)
        self.response.headers.extend(headers)
        self.response.given = frozenset(name.lower() for name in self.response.headers)
        await self.response.prepare(self._request)

    async def write(self, chunk: bytes) -> None:
        assert self.response is not None
        await self.response.write(chunk)

    async def respond(
        self, status: int, headers: Mapping[str, str] | Iterable[tuple[str, str]], body: bytes
    ) -> None:
        """Send a whole response."""
        pairs = headers.items() if isinstance(headers, Mapping) else headers
        await self.start(status, [*pairs, ("Content-Length", str(len(body)))])
        await self.write(body)

    def hang_up(self) -> None:
        """Close the connection, so that the client sees that the response broke off."""
        if self._request.transport:
            self._request.transport.close()

    async def _send(self, body: bytes | None) -> aiohttp.ClientResponse:
        request, dropped = self._request, ["host", "expect", UPSTREAM_HEADER]
        if body is not None:
            dropped += ["content-length", "content-encoding"]
        elif self._read:
            body = self.capture.request
        data = body or (None if request.content.at_eof() else request.content.iter_any())
        headers = select_headers(request.raw_headers, *dropped)
        return await self._proxy.upstream.send(request.method, self._url, headers, data)

    def _describe_outage(self, error: Exception) -> tuple[int, Headers, bytes]:
        # An error's own text can hold a URL with its query, or a proxy's password.
        cause = getattr(getattr(error, "certificate_error", None), "verify_message", None)
        host = urlsplit(self._url).netloc
        problem = f"evs could not reach {host} ({cause or type(error).__name__})"
        self._proxy.problems[problem] += 1
        return 502, _JSON, _format_error(f"{problem}.")


class Proxy:
    """Ports on the loopback address, each of which stands for one base URL."""

    def __init__(self, mode: Mode, environ: Mapping[str, str]) -> None:
        self.mode, self.upstream = mode, Upstream(environ)
        self.token = secrets.token_urlsafe()
        self.problems: Counter[str] = Counter()
        """What went wrong in the proxy itself, and for how many requests."""
        self._sockets: dict[Route | None, socket.socket] = {}

    def open_route(self, route: Route) -> str:
        """Return the base URL that leads to a route, once the proxy is serving."""
        return route.local_url(self._bind(route))

    def open_plugin_port(self) -> str:
        """Return the origin for requests that name their own, in `UPSTREAM_HEADER`."""
        return f"http://127.0.0.1:{self._bind(None)}"

    def describe_excess(self, error: LimitExceeded, status: int) -> tuple[int, Headers, bytes]:
        """Count a body that is too long, and return the response that refuses it."""
        self.problems[str(error).rstrip(".")] += 1
        return status, [*_JSON, ("x-should-retry", "false")], _format_error(str(error))

    def _bind(self, route: Route | None) -> int:
        if route not in self._sockets:
            self._sockets[route] = socket.create_server(("127.0.0.1", 0))
        port: int = self._sockets[route].getsockname()[1]
        return port

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        # The library would print a malformed request, with its keys, into the agent's terminal.
        silent = logging.Logger("evs.proxy", logging.CRITICAL + 1)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.upstream.close)
            for route, listener in self._sockets.items():
                app = web.Application()
                app.router.add_route("*", r"/{path:[\s\S]*}", partial(self._handle, route))
                app.on_response_prepare.append(_remove_added_headers)
                runner = web.AppRunner(
                    app,
                    handler_cancellation=True,
                    shutdown_timeout=0.2,
                    auto_decompress=False,
                    access_log=None,
                    logger=silent,
                    max_line_size=HEADER_MAX_BYTES,
                    max_field_size=HEADER_MAX_BYTES,
                    read_bufsize=1 << 20,
                )
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.SockSite(runner, listener).start()
            yield

    async def _handle(self, route: Route | None, request: web.Request) -> web.StreamResponse:
        if request.headers.get("upgrade", "").lower() == "websocket":
            return _refuse(426, "evs does not relay WebSockets. Use HTTP.")
        token, _, origin = request.headers.get(UPSTREAM_HEADER, "").partition(" ")
        if route is None and token.isascii() and secrets.compare_digest(token, self.token):
            route = Route(origin)
        # A web page can reach a loopback port under a name of its own.
        if route is None or request.url.host not in LOOPBACK_NAMES or request.raw_path[0] != "/":
            return _refuse(403, "This port serves only the command that `evs run` started.")
        call = ProxyCall(request, route, self)
        try:
            await self.mode.answer(call)
        except ConnectionError:
            call.hang_up()
        except LimitExceeded as error:
            await call.respond(*self.describe_excess(error, 413))
        except Exception as error:
            self.problems[f"evs failed to answer ({type(error).__name__})"] += 1
            if call.response is not None:
                call.hang_up()
        return _refuse(502, "evs failed to answer.") if call.response is None else call.response


async def _read_body(source: web.Request | aiohttp.ClientResponse) -> bytes:
    check_body_size(source.content_length or 0)
    body = bytearray()
    async for chunk in source.content.iter_any():
        body += chunk
        check_body_size(len(body))
    return bytes(body)


async def _remove_added_headers(_: web.Request, response: web.StreamResponse) -> None:
    if isinstance(response, _Response):
        for name in {"content-type", "date", "server"} - response.given:
            response.headers.popall(name, None)


def _format_error(message: str) -> bytes:
    """Return an error body that the clients of all three APIs can show."""
    return codec.encode({"type": "error", "error": {"type": "api_error", "message": message}})


def _refuse(status: int, message: str) -> web.Response:
    return web.Response(status=status, headers=_JSON, body=_format_error(message))
