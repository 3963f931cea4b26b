"""Telling which agent a command starts, and pointing it at the proxy without editing its files."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from evs.agents.proxy import claude_code, codex
from evs.agents.proxy.invocation import Invocation
from evs.agents.proxy.routes import Route, exempt_loopback
from evs.agents.proxy.server import Proxy
from evs.errors import LaunchRefused

_PLUGIN = Path(__file__).with_name("plugin.js")
_LAUNCHERS = {
    "bun", "bunx", "env", "nice", "node", "nohup", "npm", "npx", "pnpm", "pnpx", "time", "timeout",
    "yarn",
}  # fmt: skip
_LAUNCHER_WORD = re.compile(r"-.*|dlx|exec|x|[\d.]+[smhd]?")
_LAUNCHER_OPTIONS = {"-u", "--unset", "-s", "--signal", "-p", "--package"}
"""Each takes a value."""
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PI_COMMANDS = {"auth", "config", "install", "list", "mcp", "remove", "uninstall", "update"}


def point_at_proxy(invocation: Invocation, proxy: Proxy) -> None:
    """Edit an invocation so that its model calls reach the proxy, and open the ports for them.

    Raises:
        LaunchRefused: Its settings do not say where its requests should go.
    """
    words = invocation.command
    index = _find_program(words)
    # `env NAME=value` would override what evs sets.
    assigned = {i: words[i].partition("=") for i in range(index) if _ASSIGNMENT.match(words[i])}
    for name, _, value in assigned.values():
        invocation.environ[name] = invocation.upstream_environ[name] = value
    invocation.environ |= exempt_loopback(invocation.environ)
    invocation.start = index + 1
    program = _normalise_program(words[index])
    known = (point for name, point in _AGENTS.items() if re.search(name, program))
    next(known, _point_program)(invocation, proxy)
    for place, (name, _, _) in assigned.items():
        words[place] = f"{name}={invocation.environ[name]}"


def _normalise_program(word: str) -> str:
    """Return a program's path without the separators and the extension that Windows gives it."""
    return re.sub(r"(?i)\.(exe|cmd)$", "", word.replace("\\", "/"))


def _find_program(words: list[str]) -> int:
    """Return the index of the program that a command starts, after any launchers."""
    words = list(map(_normalise_program, words))
    if Path(words[0]).name not in _LAUNCHERS:
        return 0
    for index, word in enumerate(words):
        passed = Path(word).name in _LAUNCHERS or _LAUNCHER_WORD.fullmatch(word)
        if not (passed or _ASSIGNMENT.match(word) or words[index - 1] in _LAUNCHER_OPTIONS):
            return index
    return 0


def _point_program(invocation: Invocation, proxy: Proxy) -> None:
    defaults = {
        "ANTHROPIC_BASE_URL": Route(claude_code.ANTHROPIC_URL, adds_version=True),
        "OPENAI_BASE_URL": Route(codex.OPENAI_URL),
    }
    environ = invocation.environ
    # LangChain and LiteLLM read these older names, and some prefer them.
    older = {"ANTHROPIC_API_URL": "ANTHROPIC_BASE_URL", "OPENAI_API_BASE": "OPENAI_BASE_URL"}
    older["ANTHROPIC_API_BASE"] = "ANTHROPIC_BASE_URL"
    given = {name: environ[name] for name in (*defaults, *older) if environ.get(name)}
    for name, url in given.items():
        try:
            environ[name] = proxy.open_route(Route(url))
        except LaunchRefused as error:
            raise LaunchRefused(f"{name}: {error}") from None
    for name in defaults.keys() - given.keys() - {older.get(each) for each in given}:
        environ[name] = proxy.open_route(defaults[name])


def _offer_plugin_port(invocation: Invocation, proxy: Proxy) -> None:
    invocation.environ["EVS_RUN_PROXY"] = f"{proxy.open_plugin_port()} {proxy.token}"


def _point_opencode(invocation: Invocation, proxy: Proxy) -> None:
    _offer_plugin_port(invocation, proxy)
    try:
        config = json.loads(invocation.environ.get("OPENCODE_CONFIG_CONTENT") or "{}")
        config["plugin"] = [*config.get("plugin", ()), _PLUGIN.as_uri()]
    except (ValueError, TypeError, AttributeError):
        raise LaunchRefused(
            "evs adds a plugin to OPENCODE_CONFIG_CONTENT, which is no plain JSON object. "
            "Remove its comments, or move it to a file that OPENCODE_CONFIG names."
        ) from None
    invocation.environ["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    if "--pure" in invocation.command or invocation.environ.get("OPENCODE_PURE") in ("1", "true"):
        invocation.bypasses.append("In pure mode OpenCode loads no plugin")


def _point_pi(invocation: Invocation, proxy: Proxy) -> None:
    _offer_plugin_port(invocation, proxy)
    if _PI_COMMANDS.isdisjoint(invocation.command[invocation.start :][:1]):
        invocation.insert("--extension", str(_PLUGIN))


_AGENTS: dict[str, Callable[[Invocation, Proxy], None]] = {
    r"(^|/)claude$|@anthropic-ai/claude-code(@|/|$)": claude_code.point,
    r"(^|/)codex(\.js)?$|@openai/codex(@|$)": codex.point,
    r"(^|/)opencode(-ai(@[^/]*)?)?$": _point_opencode,
    r"(^|/)pi$|/pi-coding-agent(@|/|$)": _point_pi,
}
