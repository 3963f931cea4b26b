"""What some tests need beyond Python. Without it they skip, except in CI, where they fail."""

import json
import os
from pathlib import Path

import pytest

CHECKOUT = next(p for p in Path(__file__).resolve().parents if (p / "pyproject.toml").exists())
SHARED = CHECKOUT.parent / "shared"
CORPUS = SHARED / "corpus"
RECORDINGS = SHARED / "recordings"
FIXTURES = CHECKOUT / "tests" / "fixtures"

CORPUS_SIZES = {
    "claude-code": (12, 5),
    "codex": (5, 0),
    "pi": (2, 0),
    "opencode": (3, 0),
    "gemini": (3, 0),
    "openhands": (1, 0),
    "atif": (3, 0),
    "swe-agent": (1, 0),
}
"""How many sessions and subagent files the corpus has, so that its absence loses no test case."""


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


def count_progress(path, side_files=()):
    """The totals of subagents' replies in progress records, which the corpus's facts leave out.

    Replies that one of the side files holds too are left to that file.
    """
    usages, elsewhere = {}, b"".join(file.read_bytes() for file in side_files)
    for line in path.read_bytes().splitlines():
        match json.loads(line) if b'"agent_progress"' in line else None:
            case {"data": {"message": {"message": {"id": response, "usage": usage}}}}:
                if response.encode() not in elsewhere:
                    usages[response] = usage
    names = "input", "cache_read_input", "cache_creation_input", "output"
    return [len(usages), 0, *(sum(u[f"{name}_tokens"] for u in usages.values()) for name in names)]


def corpus_files(*formats, subagents=True):
    """One parameter for each log in the corpus: its path. Without the corpus, each one skips."""
    parameters = []
    for name in formats or CORPUS_SIZES:
        sessions, others = CORPUS_SIZES[name]
        paths = sorted((CORPUS / path for path in corpus_facts(name)), key=is_subagent_file)
        for number in range(sessions + others if subagents else sessions):
            path = paths[number] if paths else None
            parameters.append(pytest.param(path, id=f"{name}-{number}", marks=pytest.mark.corpus))
    return parameters


def is_subagent_file(path):
    return Path(path).name.startswith("agent-")


def facts_of(path):
    """The independent counts for one log in the corpus."""
    return corpus_facts()[path.relative_to(CORPUS).as_posix()]


def fixture_log(agent):
    """The path of an agent's made-up log in tests/fixtures."""
    [path] = (FIXTURES / agent).iterdir()
    return path


def fixture_agents():
    return sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir())


def session_logs(*formats):
    """One parameter for each session, made up or real: the path of its log."""
    agents = formats or fixture_agents()
    made_up = [pytest.param(fixture_log(agent), id=f"{agent}-fixture") for agent in agents]
    return made_up + corpus_files(*formats, subagents=False)
