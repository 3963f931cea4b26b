"""How each agent is pointed at the proxy. Nothing is started here, and nothing is connected to."""

import json
from pathlib import Path

import pytest

from evs.agents.proxy import claude_code, codex
from evs.agents.proxy.agents import point_at_proxy
from evs.agents.proxy.invocation import Invocation
from evs.agents.proxy.routes import Route
from evs.errors import LaunchRefused

PORT = "http://127.0.0.1:1"
GATEWAY = "http://127.0.0.1:2/team"


class Ports:
    """Stands in for the proxy, and keeps the routes that it is asked for."""

    token = "token"

    def __init__(self):
        self.routes = []

    def open_route(self, route):
        self.routes.append(route)
        return route.local_url(1)

    def open_plugin_port(self):
        return PORT


@pytest.fixture
def point(home, tmp_path, monkeypatch):
    monkeypatch.setattr(claude_code, "MANAGED_FOLDER", home / "managed")
    monkeypatch.setattr(codex, "SYSTEM_CONFIG", home / "system.toml")

    def point(*words, **environ):
        invocation = Invocation(list(words), {"HOME": str(home), **environ}, tmp_path, home)
        point_at_proxy(invocation, ports := Ports())
        return invocation, ports.routes

    return point


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(value if type(value) is str else json.dumps(value))


def settings(url):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


def test_a_program_keeps_the_path_of_its_base_url_and_gains_no_key(point):
    invocation, routes = point("app", OPENAI_BASE_URL=f"{GATEWAY}/v1", no_proxy="corp")
    assert [route.url for route in routes] == [f"{GATEWAY}/v1", claude_code.ANTHROPIC_URL]
    del invocation.environ["HOME"]
    assert invocation.environ == {
        "OPENAI_BASE_URL": f"{PORT}/team/v1",
        "ANTHROPIC_BASE_URL": PORT,
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "corp,127.0.0.1,localhost,::1"),
    }
    assert routes[1].adds_version


def test_a_gateway_under_an_older_name_is_not_replaced_by_the_provider(point):
    invocation, routes = point("app", OPENAI_API_BASE=GATEWAY, ANTHROPIC_API_URL=GATEWAY)
    assert routes == [Route(GATEWAY)] * 2
    assert "OPENAI_BASE_URL" not in invocation.environ


@pytest.mark.parametrize("target", ["/messages", "/v1/messages"])
def test_the_upstream_sees_one_v1_whichever_sdk_asks(target):
    assert Route(PORT, adds_version=True).upstream_url(target, {}) == f"{PORT}/v1/messages"


@pytest.mark.parametrize("url", ["user:hunter2@host/v1", "http://[", "http://host:port", "ftp://h"])
def test_a_broken_base_url_is_refused_and_not_shown(point, url):
    with pytest.raises(LaunchRefused, match="OPENAI_BASE_URL: ") as refusal:
        point("app", OPENAI_BASE_URL=url)
    assert url not in str(refusal.value)


@pytest.mark.parametrize(
    ("command", "added"),
    [
        ("/opt/bin/claude", "--settings"),
        ("npx -y @anthropic-ai/claude-code@latest", "--settings"),
        ("pnpm dlx @openai/codex", "-c"),
        ("env -u A B=1 timeout 5m nice -n 5 codex", "-c"),
        ("node /x/pi-coding-agent/dist/cli.js", "--extension"),
        ("python claude", None),
        ("node app.js claude", None),
        ("pi install", None),
    ],
)
def test_an_agent_is_known_behind_a_launcher(point, command, added):
    words = command.split()
    invocation, _ = point(*words, "Hi")
    assert invocation.command[: len(words) + 1] == [*words, added or "Hi"]


def test_variables_that_env_sets_are_the_users_own(point):
    invocation, routes = point("env", f"OPENAI_BASE_URL={GATEWAY}", "A=1", "app")
    assert routes[0] == Route(GATEWAY)
    assert invocation.command == ["env", f"OPENAI_BASE_URL={PORT}/team", "A=1", "app"]


def test_claude_code_keeps_tool_search_with_anthropic_and_the_user_is_told_the_rest(point):
    invocation, _ = point("claude")
    added = json.loads(invocation.command[2])["env"]
    assert added.keys() == {"ANTHROPIC_BASE_URL", "ENABLE_TOOL_SEARCH", "NO_PROXY", "no_proxy"}
    [notice] = invocation.notices
    assert all(words in notice for words in ("server-managed settings", "Remote Control", "[1m]"))
    assert "TOOL_SEARCH" not in point("claude", ENABLE_TOOL_SEARCH="false")[0].command[2]
    behind, _ = point("claude", ANTHROPIC_BASE_URL=GATEWAY)
    assert ("TOOL_SEARCH" in behind.command[2], behind.notices) == (False, [])


def test_claude_codes_settings_take_their_usual_precedence(point, home, tmp_path):
    def upstream(*words):
        return point("claude", "-p", *words, ANTHROPIC_BASE_URL=f"{GATEWAY}/shell")[1][0].url

    assert upstream() == f"{GATEWAY}/shell"
    for path in (
        home / ".claude/settings.json",
        tmp_path / ".claude/settings.json",
        tmp_path / ".claude/settings.local.json",
    ):
        write(path, settings(f"{GATEWAY}{path}"))
        assert upstream() == f"{GATEWAY}{path}"
    assert upstream("--setting-sources", "user") == f"{GATEWAY}{home}/.claude/settings.json"
    assert upstream(f"--settings={json.dumps(settings(GATEWAY))}") == GATEWAY


def test_the_users_own_settings_are_kept_and_stay_off_the_command_line(point, tmp_path):
    write(tmp_path / "mine.json", {"model": "m", "env": {"ANTHROPIC_API_KEY": "secret"}})
    invocation, _ = point("claude", "-c", "--settings", "mine.json", "Hi")
    _, _, path, *rest = invocation.command
    merged = json.loads(Path(path).read_text())
    assert (rest, merged["model"]) == (["-c", "Hi"], "m")
    assert (
        merged["env"].items() > {"ANTHROPIC_API_KEY": "secret", "ANTHROPIC_BASE_URL": PORT}.items()
    )


def test_a_folder_that_is_not_trusted_does_not_choose_where_the_key_goes(point, home, tmp_path):
    write(tmp_path / ".claude/settings.json", settings(GATEWAY))
    with pytest.raises(LaunchRefused, match="does not trust this folder"):
        point("claude")
    write(home / ".claude.json", {"projects": {str(tmp_path): {"hasTrustDialogAccepted": True}}})
    assert point("claude")[1] == [Route(GATEWAY)]


def test_a_known_bypass_is_noted(point, home):
    write(home / "managed/managed-settings.json", settings(GATEWAY))
    for invocation, _ in (
        point("claude"),
        point("codex", "--oss"),
        point("codex", "-c", "model_provider=amazon-bedrock"),
        point("opencode", "--pure"),
    ):
        assert len(invocation.bypasses) == 1
    assert "CLAUDE_CODE_USE_BEDROCK" in point("claude", CLAUDE_CODE_USE_BEDROCK="1")[0].bypasses[-1]


def test_codexs_override_follows_the_users_last(point):
    invocation, routes = point("codex", "exec", "-c", "model=m", "--", "-c is a flag")
    assert invocation.command[4:] == ["-c", f'openai_base_url="{PORT}/v1"', "--", "-c is a flag"]
    assert routes == [Route(codex.OPENAI_URL, chatgpt=codex.CHATGPT_URL)]


def test_codexs_provider_comes_from_its_file_its_profile_or_its_flags(point, home):
    providers = "".join(f'[model_providers.{n}]\nbase_url = "{GATEWAY}/{n}"\n' for n in "abc")
    write(home / ".codex/config.toml", f'model_provider = "a"\n{providers}')
    write(home / ".codex/work.config.toml", 'model_provider = "b"')
    for words, name in (((), "a"), (("-p", "work"), "b"), (("--config=model_provider=c",), "c")):
        invocation, routes = point("codex", *words)
        assert routes == [Route(f"{GATEWAY}/{name}")]
        assert f'model_providers.{name}.base_url="{PORT}/team/{name}"' in invocation.command
    write(home / ".codex/config.toml", "model =")
    with pytest.raises(LaunchRefused, match=r"config\.toml does not parse"):
        point("codex")


def test_opencodes_inline_settings_keep_their_plugins(point):
    invocation, _ = point("opencode", OPENCODE_CONFIG_CONTENT='{"model": "m", "plugin": ["mine"]}')
    config = json.loads(invocation.environ["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["plugin"][0], len(config["plugin"])) == ("m", "mine", 2)
