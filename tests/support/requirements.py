"""What some tests need beyond Python. Without it they skip, except in CI, where they fail."""

import json
import os
from pathlib import Path

import pytest

CHECKOUT = next(p for p in Path(__file__).resolve().parents if (p / "pyproject.toml").exists())
SHARED = CHECKOUT.parent / "shared"
CORPUS = SHARED / "corpus"
RECORDINGS = SHARED / "recordings"


def require(available, reason):
    """Skip the test with a reason unless something is available. `.ci/run` allows no skip."""
    if available:
        return
    if os.environ.get("EVS_TEST_EVERYTHING"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_corpus():
    require(CORPUS.is_dir(), "needs the real logs in ../shared, which are not part of the project")


def corpus_facts(*formats):
    """The independent counts for each corpus file of these formats, by path. Empty without it."""
    path = CORPUS / "facts.json"
    files = json.loads(path.read_text())["files"] if path.exists() else {}
    return {name: f for name, f in files.items() if not formats or f["format"] in formats}


def corpus_sessions(*formats):
    """Parameters for a test over the corpus's sessions, which must call `require_corpus` first."""
    names = [name for name in corpus_facts(*formats) if not Path(name).name.startswith("agent-")]
    return [pytest.param(CORPUS / name, id=Path(name).name[-40:]) for name in names] or [None]
