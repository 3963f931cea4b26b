"""The real Codex in a throw-away home, talking to the scripted model and to nothing else."""

import os
from pathlib import Path

from tests.support.requirements import require

CONFIG = """\
model = "mock-model"
{choice}
model_context_window = 100000
model_auto_compact_token_limit = 90000
check_for_update_on_startup = false
web_search = "disabled"
approval_policy = "never"
sandbox_mode = "danger-full-access"
analytics.enabled = false
feedback.enabled = false
[features]
apps = false
plugins = false
remote_plugin = false
api_key_model_discovery = false
daemon_auto_start = false
daemon_updates = false
unbounded_connection_retries = false
[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "CODEX_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


def program():
    packages = Path(os.environ.get("EVS_TEST_AGENTS", ""))
    found = sorted(packages.glob("@openai/codex-*/vendor/*/bin/codex"))
    require(found, "set EVS_TEST_AGENTS to a node_modules folder that holds Codex")
    return found[0].resolve()


def configure(home, model, key, *, built_in=False):
    """Write Codex's settings, for a provider of the user's or its own. Returns its environment."""
    choice = f'openai_base_url = "{model.url}/v1"' if built_in else 'model_provider = "mock"'
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(CONFIG.format(choice=choice, url=model.url))
    return {
        "HOME": str(home),
        "PATH": "/usr/bin:/bin",
        "SHELL": "/bin/sh",
        "CODEX_API_KEY": key,
        # The mock is no proxy, so a request for any other host would end there.
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), model.url),
    }
