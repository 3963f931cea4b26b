"""The proxy's HTTP client, which adds nothing, follows nothing and sends nothing twice."""

import ssl
from collections.abc import AsyncIterable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property

import aiohttp
from yarl import URL

from evs.agents.proxy.routes import find_http_proxy

HEADER_MAX_BYTES = 1 << 20
CONNECT_WAIT_S = 30

_AUTHORITY_VARIABLES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE")

Headers = list[tuple[str, str]]


class Upstream:
    """Reaches providers as the command would have, through its HTTP proxy and with its CAs."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._client: aiohttp.ClientSession | None = None

    async def send(
        self, method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes] | None
    ) -> aiohttp.ClientResponse:
        """Return the response as soon as its headers are in, however long that takes."""
        self._client = self._client or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_WAIT_S),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_line_size=HEADER_MAX_BYTES,
            max_field_size=HEADER_MAX_BYTES,
        )
        # The library has no option for this, and would send a dropped GET or PUT again.
        self._client._retry_connection = False
        return await self._client.request(
            method,
            URL(url, encoded=True),
            headers=headers,
            data=body,
            allow_redirects=False,
            # `trust_env` would also add the passwords in ~/.netrc.
            proxy=find_http_proxy(url, self.environ),
            ssl=self._tls if url.startswith("https:") else True,
        )

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        # Node and OpenSSL's defaults accept company CAs that Python's strict mode refuses.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        for path in filter(None, map(self.environ.get, _AUTHORITY_VARIABLES)):
            with suppress(OSError):  # as Node does
                context.load_verify_locations(path)
        if certificate := self.environ.get("CLAUDE_CODE_CLIENT_CERT"):
            key = self.environ.get("CLAUDE_CODE_CLIENT_KEY")
            password = self.environ.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "")
            context.load_cert_chain(certificate, key, password)
        return context


def select_headers(raw: Iterable[tuple[bytes, bytes]], *dropped: str) -> Headers:
    """Return the headers that are not about one connection, and are not among the `dropped`."""
    pairs = [(name.decode("latin-1"), value.decode("utf-8", "replace")) for name, value in raw]
    local = {"connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"}
    for name, value in pairs:
        if name.lower() == "connection":
            local.update(value.lower().replace(",", " ").split())
    local.update(dropped)
    return [(name, value) for name, value in pairs if name.lower() not in local]
