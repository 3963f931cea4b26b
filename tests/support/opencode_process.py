"""The real OpenCode in a throw-away home, talking to the scripted model and to nothing else."""

import json
import os
import subprocess
from pathlib import Path

from evs.agents.install import InstallOptions
from evs.agents.opencode import install
from tests.support.mock_model import MockModel, Reply
from tests.support.requirements import CHECKOUT, require

FULL = 99_000
"""A prompt of this many tokens makes OpenCode compact."""

_SWITCHED_OFF = (
    "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE",
    "EXTERNAL_SKILLS",
)  # fmt: skip


def program():
    path = Path(os.environ.get("EVS_TEST_AGENTS", ""), "opencode-linux-x64/bin/opencode")
    require(path.is_file(), "set EVS_TEST_AGENTS to a node_modules folder that holds opencode-ai")
    return path.resolve()


def calls(*made, **options):
    return Reply(calls=list(made), **options)


def echo(word):
    """A call whose output is `<word>-output`, which its input does not hold."""
    return "bash", {"command": f"printf %s-output {word}", "description": "Print"}


def push(title, **more):
    return "frame_push", {"title": title, "criteria": f"{title} is done", **more}


def pop(summary, **more):
    return "frame_pop", {"summary": summary, **more}


def _seem_installed(folder):
    """OpenCode fetches its package for plugins into each of its folders that lacks it."""
    (folder / "node_modules").mkdir(parents=True)
    wanted = {"dependencies": {"@opencode-ai/plugin": "*"}}
    (folder / "package.json").write_text(json.dumps(wanted))
    lock = {"lockfileVersion": 3, "packages": {"": wanted}}
    (folder / "package-lock.json").write_text(json.dumps(lock))


class OpenCode:
    """Turns get the `replies` in order. One that is a function is called with the request."""

    def __init__(self, folder, sdk="openai-compatible", **settings):
        self.program = program()
        self.home, self.project = Path.home(), folder / "project"
        self.project.mkdir()
        self.replies, self.turns, self.summaries = [], [], []
        self.model = MockModel(self._answer)
        self.environ = {
            **{f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF},
            "HOME": str(self.home),
            "TMPDIR": str(folder),
            "PATH": "/usr/bin:/bin",
            "SHELL": "/bin/sh",
            "EVS_STORE": os.environ["EVS_STORE"],
            "EVS_WAIT_S": "60",
            "PYTHONPATH": f"{CHECKOUT}:{folder}",
            "npm_config_offline": "true",
            # The mock is no proxy, so a request for any other host would end there.
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), self.model.url),
            "NO_PROXY": "127.0.0.1",
        }
        self._configure(sdk, settings)

    def __enter__(self):
        self.model.__enter__()
        return self

    def __exit__(self, *error):
        self.model.__exit__()

    def _configure(self, sdk, settings):
        folder = self.home / ".config/opencode"
        _seem_installed(folder)
        _seem_installed(self.project / ".opencode")
        model = {"tool_call": True, "limit": {"context": 100_000, "output": 4_000}}
        options = {"baseURL": f"{self.model.url}/v1", "apiKey": "none"}
        config = {
            **dict.fromkeys(("autoupdate", "lsp", "formatter", "snapshot"), False),
            **dict.fromkeys(("model", "small_model"), "mock/m"),
            "share": "disabled",
            "enabled_providers": ["mock"],
            "permission": {"bash": "allow", "webfetch": "deny", "external_directory": "deny"},
            "provider": {
                "mock": {"npm": f"@ai-sdk/{sdk}", "options": options, "models": {"m": model}}
            },
        }
        (folder / "opencode.json").write_text(json.dumps(config | settings))

    def _answer(self, request):
        if request.body.get("tools"):
            self.turns.append(request)
            reply = self.replies.pop(0) if self.replies else Reply("Unscripted.", status=400)
            return reply(request) if callable(reply) else reply
        if "title generator" in request.text:
            return "A title"
        self.summaries.append(request)
        return f"summary-{len(self.summaries)}"

    def install(self, **options):
        install.install(InstallOptions(**options))

    def run(self, prompt, *replies, again=False, words=(), status=0):
        """One `opencode run`. Gives the requests of its turn."""
        self.replies, before = list(replies), len(self.turns)
        command = [self.program, "run", "--format", "json", *["--continue"] * again, *words]
        done = subprocess.run(
            command,
            input=prompt,
            env=self.environ,
            cwd=self.project,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert (done.returncode, self.model.refused, self.replies) == (status, [], []), done
        self.session = json.loads(done.stdout.partition("\n")[0])["sessionID"]
        self.warnings = [line for line in done.stderr.splitlines() if "evs" in line]
        return self.turns[before:]
