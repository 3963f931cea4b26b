"""The real pi in a throw-away home, talking to the scripted model and to nothing else."""

import json
import os
from pathlib import Path

from tests.support.requirements import require


def command():
    """Return the words that start pi on the mock. It needs Node 22, beside `node_modules`."""
    packages = Path(os.environ.get("EVS_TEST_AGENTS", "")).resolve()
    node, script = packages.parent / "node/bin/node", packages / ".bin/pi"
    reason = "set EVS_TEST_AGENTS to a node_modules folder that holds pi, with Node 22 in ../node"
    require(node.is_file() and script.is_file(), reason)
    return [node, script, "--provider", "mock", "--model", "m"]


def configure(home, model, key, api):
    """Write pi's settings for one of its APIs. Returns its environment."""
    folder = home / ".pi/agent"
    folder.mkdir(parents=True)
    url = model.url if api == "anthropic-messages" else f"{model.url}/v1"
    models = [{"id": "m", "contextWindow": 100_000, "maxTokens": 4_000}]
    provider = {"baseUrl": url, "api": api, "apiKey": key, "models": models}
    (folder / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
    (folder / "settings.json").write_text(json.dumps({"enableInstallTelemetry": False}))
    return {
        "HOME": str(home),
        "PATH": "/usr/bin:/bin",
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
        "PI_SKIP_VERSION_CHECK": "1",
        # The mock is no proxy, so a request for any other host would end there.
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), model.url),
    }
