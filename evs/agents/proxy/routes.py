"""Where a request that reaches the proxy was meant to go."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from evs.errors import LaunchRefused

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class Route:
    """A base URL, for which one port of the proxy stands. Only the origin differs between them."""

    url: str
    adds_version: bool = False
    """The client had no base URL, and may take the proxy's to end in `/v1`, as the AI SDK does."""
    chatgpt: str = ""
    """The base URL for requests that are made under a ChatGPT login."""

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            # The text may hold a password, so it is not repeated.
            raise LaunchRefused("A base URL does not parse. Write it as https://host/path.")

    def local_url(self, port: int) -> str:
        """Return the base URL that the client is given instead."""
        parts = urlsplit(self.url)
        user, at, _ = parts.netloc.rpartition("@")
        return parts._replace(scheme="http", netloc=f"{user}{at}127.0.0.1:{port}").geturl()

    def upstream_url(self, target: str, headers: Mapping[str, str]) -> str:
        """Return the URL for a request's path and query."""
        parts = urlsplit(self.url)
        if self.chatgpt and "chatgpt-account-id" in headers:
            return self.chatgpt + target.removeprefix(parts.path.rstrip("/"))
        if self.adds_version and target.startswith("/messages"):
            target = f"/v1{target}"
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{target}"


def exempt_loopback(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep a client's loopback requests from its HTTP proxy."""
    changed = {}
    for name, other in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        value = environ.get(name) or environ.get(other, "")
        missing = [host for host in LOOPBACK_NAMES if host not in value.replace(",", " ").split()]
        changed[name] = value if value == "*" else ",".join(filter(None, [value, *missing]))
    return changed


def find_http_proxy(url: str, environ: Mapping[str, str]) -> str | None:
    """Return the HTTP proxy that the user's variables name for a URL."""
    parts = urlsplit(url)
    exempt = {"no": exempt_loopback(environ)["no_proxy"]}
    if parts.hostname in LOOPBACK_NAMES or proxy_bypass_environment(parts.netloc, exempt):
        return None
    names = (f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    proxy = next(filter(None, map(environ.get, names)), None)
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"
