"""The guide's examples run as they stand, against the mock model."""

import os
import re
import subprocess
import sys

import pytest

from evs.runtime.session import Store
from tests.support.frameworks import reading, require_framework
from tests.support.mock_model import MockModel
from tests.support.requirements import CHECKOUT

GUIDE = (CHECKOUT / "docs/guides/frameworks.md").read_text()
EXAMPLES = re.findall(r"^```python\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code"),
    list(zip(["agents", "langchain", "pydantic"], EXAMPLES, strict=True)),
    ids=["agents", "langchain", "pydantic"],
)
def test_an_example_runs(name, code, log, tmp_path):
    require_framework(name)
    assert len(code.splitlines()) < 25
    with MockModel([reading("a.py"), "It expires early."]) as model:
        variables = {"OPENAI_BASE_URL": model.url + "/v1", "OPENAI_API_KEY": "none"}
        variables |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
        done = subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | variables | {"HOME": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stdout) == (0, "It expires early.\n"), done.stderr
    assert not model.refused and all("Never push" in request.text for request in model.requests)
    assert "contents of a.py" in str(Store(log).session("fix-auth").replay(2))
