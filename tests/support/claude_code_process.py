"""Running the real Claude Code in a throw-away home, against a scripted model."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.requirements import require

RUN_WAIT_S = 240
SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
)


def program():
    packages = Path(os.environ.get("EVS_TEST_AGENTS", ""))
    found = sorted(packages.glob("@anthropic-ai/claude-code-*/claude"))
    require(found, "set EVS_TEST_AGENTS to a node_modules folder that holds Claude Code")
    return found[0].resolve()


class ClaudeCode:
    def __init__(self, home, folder, model, **environ):
        self.program, self.folder = program(), folder
        self.environ = {
            "HOME": str(home),
            "CLAUDE_CODE_TMPDIR": str(home),
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": "none",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            # Anything that is meant for another host ends at the mock, which refuses it.
            "HTTPS_PROXY": model.url,
            "NO_PROXY": "127.0.0.1",
            **dict.fromkeys(SWITCHES, "1"),
            **environ,
        }

    @contextmanager
    def running(self, *options):
        """One process, which takes prompts until the block ends."""
        command = [self.program, "-p", "--verbose", "--permission-mode", "default", *options]
        command += ["--input-format", "stream-json", "--output-format", "stream-json"]
        command += ["--allowedTools", "Bash", "Read", "Agent"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.folder, env=self.environ, **pipes) as process:
            timer = threading.Timer(RUN_WAIT_S, process.kill)
            timer.start()
            try:
                chat = Chat(process)
                yield chat
                process.stdin.close()
                chat.events += map(json.loads, process.stdout)
                assert process.wait() == 0
            finally:
                timer.cancel()
                process.kill()


class Chat:
    def __init__(self, process):
        self.process, self.events = process, []

    def say(self, prompt):
        message = {"type": "user", "message": {"role": "user", "content": prompt}}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return self.result()

    def result(self):
        """Wait for the end of the next turn or command."""
        for line in self.process.stdout:
            self.events.append(event := json.loads(line))
            if event["type"] == "result":
                return event
        raise AssertionError(f"Claude Code ended early: {self.events[-3:]}")
