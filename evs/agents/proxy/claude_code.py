"""Pointing Claude Code at the proxy. A base URL in its settings beats one in its environment."""

import json
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evs.agents.proxy.invocation import Invocation
from evs.agents.proxy.routes import Route, exempt_loopback
from evs.agents.proxy.server import Proxy
from evs.errors import LaunchRefused
from evs.providers.formats import Json

ANTHROPIC_URL = "https://api.anthropic.com"
MANAGED_FOLDER = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)

_BASE_URL = "ANTHROPIC_BASE_URL"
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY")


def point(invocation: Invocation, proxy: Proxy) -> None:
    """Give Claude Code the proxy's URL through `--settings`, joined with the user's own."""
    options = invocation.find_options("--settings")
    given = _load_option(options[-1][1], invocation.folder) if options else {}
    managed: dict[str, str] = {}
    for path in [MANAGED_FOLDER / "managed-settings.json", *_list_managed_parts()]:
        managed |= _get_variables(_load(path))
    variables = invocation.upstream_environ
    variables |= _load_variables(invocation, given) | _get_variables(given) | managed

    url = variables.get(_BASE_URL) or ANTHROPIC_URL
    added = {_BASE_URL: proxy.open_route(Route(url)), **exempt_loopback(variables)}
    if urlsplit(url).hostname == urlsplit(ANTHROPIC_URL).hostname:
        if "ENABLE_TOOL_SEARCH" not in variables:
            added["ENABLE_TOOL_SEARCH"] = "true"
        invocation.notices.append(
            "Behind a proxy, Claude Code skips server-managed settings and disables Remote "
            "Control. A 1M context window may fall to 200K unless the model's name ends in [1m]."
        )
    if _BASE_URL in managed:
        invocation.bypasses.append("Managed settings fix Claude Code's base URL")
    for cloud in _CLOUDS:
        if variables.get(name := f"CLAUDE_CODE_USE_{cloud}", "").lower() not in ("", "0", "false"):
            invocation.bypasses.append(f"{name} is set")

    invocation.environ |= added
    settings = json.dumps(given | {"env": _get_variables(given) | added})
    if given or "@" in url or "?" in url:
        # These may hold a key, and every user of the machine can read a command line.
        (path := invocation.scratch / "settings.json").write_text(settings, "utf-8")
        settings = str(path)
    for place, _ in reversed(options):
        del invocation.command[place]
    invocation.insert("--settings", settings)


def _list_managed_parts() -> list[Path]:
    return sorted(MANAGED_FOLDER.glob("managed-settings.d/*.json"))


def _load_variables(invocation: Invocation, given: Json) -> dict[str, str]:
    """Return the variables that the user's and the project's settings files set."""
    custom, folder = invocation.environ.get("CLAUDE_CONFIG_DIR"), invocation.folder
    state = _load(Path(custom or invocation.home) / ".claude.json")
    files = {
        "user": Path(custom or invocation.home / ".claude") / "settings.json",
        "project": folder / ".claude/settings.json",
        "local": folder / ".claude/settings.local.json",
    }
    chosen = invocation.find_options("--setting-sources")
    sources = chosen[-1][1].replace(",", " ").split() if chosen else files
    variables = _get_variables(state)
    for source, path in files.items():
        found = _get_variables(_load(path)) if source in sources else {}
        if path == files["user"] or _is_trusted(invocation, state):
            variables |= found
        elif _BASE_URL in found and _BASE_URL not in _get_variables(given):
            # A cloned repository must not choose where the user's key goes.
            raise LaunchRefused(
                f"{path} sets {_BASE_URL}, and Claude Code does not trust this folder yet. "
                "Start `claude` here once without evs, and answer its question."
            )
    return variables


def _is_trusted(invocation: Invocation, state: Json) -> bool:
    """Whether Claude Code applies this folder's settings without asking."""
    if not {"-p", "--print"}.isdisjoint(invocation.command[invocation.start :]):
        return True
    projects, folder = _get_object(state, "projects"), invocation.folder
    entries = (_get_object(projects, str(each)) for each in (folder, *folder.parents))
    return any(entry.get("hasTrustDialogAccepted") for entry in entries)


def _load_option(value: str, folder: Path) -> Json:
    try:
        inline = value.lstrip().startswith("{")
        return dict(json.loads(value if inline else (folder / value).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise LaunchRefused("Claude Code's --settings is no JSON object, or file of one.") from None


def _load(path: Path) -> Json:
    """Return a settings file's content. Like Claude Code, it passes over a broken one."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _get_object(holder: Json, name: str) -> Json:
    value: Any = holder.get(name)
    return value if type(value) is dict else {}


def _get_variables(settings: Json) -> dict[str, str]:
    pairs = _get_object(settings, "env").items()
    return {name: value if type(value) is str else json.dumps(value) for name, value in pairs}
