"""The viewer's HTTP server. It answers GET alone, on loopback, to whoever has the token."""

import asyncio
import inspect
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evs.cli.web import STATIC
from evs.cli.web.api import ENDPOINTS
from evs.cli.web.session_cache import SessionCache
from evs.errors import EvsError, NotFound, StoreError
from evs.eventstore import codec
from evs.providers.formats import Json

LOOPBACK = "127.0.0.1"
USUAL_PORT = 7387

_HOSTS = (LOOPBACK, "localhost", "[::1]")
# Spelled out, because Windows takes these from a registry that is often wrong about scripts.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Viewer:
    """A server that has its port, so that `url` can be opened before `run` is called."""

    def __init__(self, served: SessionCache, port: int | None = None) -> None:
        self.token = secrets.token_urlsafe(24)
        self._socket = _listen(port)
        self.origin = f"http://{LOOPBACK}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            _AuthMiddleware(_build_app(served), self.token),
            log_level="warning",
            lifespan="off",
            ws="none",
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)

    def url(self, session: str | None = None) -> str:
        view = f"#context?{urlencode({'session': session})}" if session else ""
        return f"{self.origin}/?token={self.token}{view}"

    def run(self) -> None:
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise EvsError(f"Cannot listen on port {port}: {cause}. Choose another.") from None


class _AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)
        except asyncio.CancelledError:  # by Ctrl+C during a long answer, which is no fault
            await PlainTextResponse("evs has stopped.\n", 503)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        # Any port will do, since a forwarded one differs from ours. It is the name that a
        # rebinding page cannot fake.
        host = request.headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if (name if port.isdecimal() else host) not in _HOSTS:
            return PlainTextResponse(f"evs answers only at {LOOPBACK} and localhost.\n", 403)
        if request.scope["path"].startswith("/static/"):  # the same for everyone, with no data
            return None
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = request.query_params.get("token", bearer)
        if not secrets.compare_digest(given.encode("utf-8", "replace"), self._token):
            advice = "Open the whole address that `evs serve` printed: each run has a new token.\n"
            return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
        return None


def _build_app(served: SessionCache) -> Starlette:
    assets = [path for path in STATIC.rglob("*") if path.suffix in _MEDIA_TYPES]
    return Starlette(
        routes=[
            _route_file("/", STATIC / "index.html"),
            *(
                _route_file(f"/static/{path.relative_to(STATIC).as_posix()}", path)
                for path in assets
            ),
            *(_route_endpoint(served, function) for function in ENDPOINTS),
        ]
    )


def _route_file(address: str, path: Path) -> Route:
    media_type = _MEDIA_TYPES.get(path.suffix, "text/html")
    return Route(address, lambda _: FileResponse(path, media_type=media_type))


def _route_endpoint(served: SessionCache, function: Callable[..., Json]) -> Route:
    """A route whose query is checked against the function's signature."""
    _, *parameters = inspect.signature(function).parameters.values()
    fields: list[Any] = [
        (p.name, p.annotation) if p.default is p.empty else (p.name, p.annotation, p.default)
        for p in parameters
    ]
    query_type = msgspec.defstruct("Query", fields, forbid_unknown_fields=True)

    def answer(request: Request) -> Response:
        given = {name: value for name, value in request.query_params.items() if name != "token"}
        try:
            query = msgspec.convert(given, query_type, strict=False)
        except msgspec.ValidationError as error:
            return _respond_json({"error": f"The address is not one that evs knows: {error}."}, 400)
        try:
            return _respond_json(function(served, **msgspec.structs.asdict(query)))
        except EvsError as error:
            status = 404 if isinstance(error, NotFound) else 400
            return _respond_json(
                {"error": str(error)}, 503 if isinstance(error, StoreError) else status
            )

    return Route(f"/api/{function.__name__}", answer)


def _respond_json(value: Json, status: int = 200) -> Response:
    return Response(codec.encode(value), status, media_type="application/json")
