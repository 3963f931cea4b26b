"""`evs run` as a user starts it, around small programs."""

import sys

import pytest

from tests.support.mock_model import MockModel
from tests.support.proxy import evs_run, run_environ

pytestmark = pytest.mark.slow

ASK = """
import json, os, sys, urllib.request
body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
print(json.load(urllib.request.urlopen(url, json.dumps(body).encode()))["content"][0]["text"])
sys.exit(3)
"""


def test_the_command_keeps_its_output_and_status():
    with MockModel() as model:
        done = evs_run("-s", "one", sys.executable, "-c", ASK, environ=run_environ(model.url))
    assert (done.returncode, done.stdout) == (3, "Done.\n")
    assert done.stderr == "1 call was recorded in session one.\n"
