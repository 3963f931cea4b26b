"""Pointing Codex at the proxy. Each provider keeps its name, under which Codex lists threads."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evs.agents.proxy.invocation import Invocation
from evs.agents.proxy.routes import Route
from evs.agents.proxy.server import Proxy
from evs.errors import LaunchRefused
from evs.providers.formats import Json

OPENAI_URL = "https://api.openai.com/v1"
CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
SYSTEM_CONFIG = Path("/etc/codex/config.toml")

_Key = tuple[str, ...]


def point(invocation: Invocation, proxy: Proxy) -> None:
    """Override the base URL of the provider in use with `-c`."""
    overrides = invocation.find_options("-c", "--config")
    config = _load_config(invocation, [value for _, value in overrides])
    provider = str(config.get(("model_provider",), "openai"))
    key: _Key = ("model_providers", provider, "base_url")
    if provider == "openai":
        key = ("openai_base_url",)
    # Amazon's requests are signed with their host, and `-c` splits a provider's name at each dot.
    known = provider == "openai" or any(each[:2] == key[:2] for each in config)
    if "--oss" in invocation.command or not known or "." in provider or "bedrock" in provider:
        invocation.bypasses.append("This provider of Codex's cannot be redirected")
        return
    url = config.get(key)
    route = Route(str(url)) if url else Route(OPENAI_URL, chatgpt=CHATGPT_URL)
    # A `-c` after a subcommand discards those before it, so this one follows the user's last.
    setting = f"{'.'.join(key)}={json.dumps(proxy.open_route(route))}"
    invocation.insert("-c", setting, at=overrides[-1][0].stop if overrides else None)


def _load_config(invocation: Invocation, overrides: list[str]) -> dict[_Key, Any]:
    home = Path(invocation.environ.get("CODEX_HOME") or invocation.home / ".codex")
    config = _load(SYSTEM_CONFIG) | _load(home / "config.toml")
    given: dict[_Key, Any] = {}
    for override in overrides:
        name, _, text = (part.strip() for part in override.partition("="))
        value: Any = text.strip("\"'")
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"value = {text}")["value"]
        given |= _flatten(value, tuple(name.split(".")))
    chosen = invocation.find_options("-p", "--profile")
    if profile := chosen[-1][1] if chosen else (config | given).get(("profile",)):
        config |= {key[2:]: v for key, v in config.items() if key[:2] == ("profiles", profile)}
        config |= _load(home / f"{profile}.config.toml")
    return config | given


def _load(path: Path) -> dict[_Key, Any]:
    try:
        table: Json = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise LaunchRefused(f"{path} does not parse ({error}). Repair it.") from None
    return dict(_flatten(table, ()))


def _flatten(value: Any, key: _Key) -> Iterator[tuple[_Key, Any]]:
    if type(value) is dict:
        for name, inner in value.items():
            yield from _flatten(inner, (*key, name))
    else:
        yield key, value
