"""The reader in the manual works when another package registers it."""

import json
import os
import subprocess
import sys

from tests.support.requirements import CHECKOUT
from tests.test_docs import examples


def test_the_manuals_reader_is_found_through_its_entry_point(tmp_path):
    (tmp_path / "my_package.py").write_text(examples(CHECKOUT / "docs/guides/importing.md")[0])
    metadata = tmp_path / "my_package-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[evs.readers]\nchatlog = my_package:ChatLog\n")
    printed = subprocess.run(
        [sys.executable, "-m", "evs", "replay", "-", "--json"],
        input=json.dumps({"chat_id": "c1", "n": 1, "role": "user", "text": "Hello."}).encode(),
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        check=True,
    )
    context = json.loads(printed.stdout)
    assert (context["session"], context["items"][0]["text"]) == ("c1", "Hello.")
