"""The processes that an agent starts refuse input that has no end."""

import subprocess
import sys
from contextlib import suppress

import pytest

from evs.eventstore.limits import MIB, PLUGIN_INPUT_MAX_BYTES


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["evs mcp", "evs.agents.opencode.sidecar", "evs.agents.claude_code.hook tool state"]
)
def test_an_endless_request_is_refused(words, tmp_path):
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", *words.split()]
    with subprocess.Popen(command, cwd=tmp_path, bufsize=0, **pipes) as process:
        with suppress(BrokenPipeError):
            for _ in range(2 * PLUGIN_INPUT_MAX_BYTES // MIB):
                process.stdin.write(b"x" * MIB)
        process.stdin.close()
        said = process.stderr.read().decode()
    assert process.returncode == 1 and "over the limit of" in said and "Traceback" not in said


@pytest.mark.slow
@pytest.mark.parametrize("words", ["evs mcp", "evs.agents.opencode.sidecar"])
def test_endless_lines_that_are_no_requests_are_refused(words, tmp_path):
    command = [sys.executable, "-m", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, input=b"y\n" * 10**6, capture_output=True)
    assert done.returncode == 1 and b"JSON" in done.stderr and b"Traceback" not in done.stderr
