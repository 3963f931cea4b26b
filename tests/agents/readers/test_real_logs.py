"""The Claude Code, pi and Codex readers, against real logs and the requests really sent."""

import json
import os
import shutil
import subprocess
from random import Random

import pytest

from evs.agents.importer.batch import import_paths
from evs.projections.catalog import list_sessions, summarise_session
from evs.projections.context import context_of_call
from evs.providers import anthropic, responses
from tests.support import claude_code_process
from tests.support.imports import import_in_pieces, imported, outcome
from tests.support.requirements import (
    CORPUS,
    RECORDINGS,
    SHARED,
    corpus_facts,
    corpus_files,
    count_progress,
    facts_of,
)

AGENTS = ("claude-code", "pi", "codex")
FACTS = corpus_facts(*AGENTS)


def totals(summary):
    usage = summary.input_tokens, summary.cache_read_tokens, summary.cache_write_tokens
    return [summary.calls, summary.compactions, *usage, summary.output_tokens]


def expected(facts):
    return [facts["model_calls"], facts["compactions"], *facts["usage"].values()]


@pytest.mark.parametrize("path", corpus_files(*AGENTS))
def test_each_file_alone_has_the_counted_totals(path, log, tmp_path):
    summary = summarise_session(imported(log, shutil.copy(path, tmp_path)))
    counted = zip(expected(facts_of(path)), count_progress(path), strict=True)
    assert totals(summary) == [*map(sum, counted)]
    assert summary.peak_prompt_tokens == facts_of(path)["peak_prompt_tokens"]


@pytest.mark.corpus
@pytest.mark.parametrize("folder", ["-experiments-worktrees", "-src-deep-manifest", "spotter"])
def test_a_session_includes_its_side_files(folder, log):
    names = [name for name in FACTS if f"/{folder}/" in name]
    summary = summarise_session(imported(log, CORPUS / names[0]))
    assert totals(summary) == [*map(sum, zip(*(expected(FACTS[n]) for n in names), strict=True))]
    assert summary.frames - 1 == max(FACTS[name]["subagents"] for name in names)


@pytest.mark.corpus
@pytest.mark.parametrize("order", [1, -1])
def test_a_codex_fork_counts_only_its_own_calls_beside_its_parent(log, order):
    parent, fork = (next(n for n in FACTS if part in n) for part in ("019d7d08", "019d7e36"))
    sessions = {n: imported(log, CORPUS / n).session for n in (parent, fork)[::order]}
    found = {summary.id: totals(summary) for summary in list_sessions(log)}
    assert found[sessions[parent]] == expected(FACTS[parent])
    assert found[sessions[fork]][2:] == list(FACTS[fork]["extra"]["own_usage"].values())


@pytest.mark.corpus
@pytest.mark.parametrize("agent", ["claude-code", "gemini"])
def test_the_scenarios_hold_no_unknown_record(agent, log):
    results = import_paths(log, sorted(SHARED.glob(f"scenarios/{agent}-*/log")))
    assert results and not any(result.unknown or result.problems for result in results)


def main_log(folder):
    return min(folder.glob("*.jsonl"))


def calls_and_requests(log, folder):
    """Each call of the main thread and of the subagent: its messages, and its request."""
    history = imported(log, main_log(folder / "log"))
    sent = [json.loads(line) for line in (folder / "requests.jsonl").read_text().splitlines()]
    for lane, calls in zip(("main", "sub"), history.state.turns.values(), strict=False):
        bodies = [request["body"] for request in sent if request["lane"] == lane]
        for call, body in zip(calls, bodies, strict=True):
            context = context_of_call(history, call)
            yield context, [item.message for item in context.items if item.message], body


def anthropic_blocks(messages):
    return [
        (message["role"], {name: value for name, value in block.items() if name != "cache_control"})
        for message in messages
        for block in anthropic.as_blocks(message["content"])
    ]


@pytest.mark.corpus
def test_claude_code_replays_what_was_sent(log):
    pairs = list(calls_and_requests(log, RECORDINGS / "claude-code"))
    assert len(pairs) == 13
    for _, messages, body in pairs:
        replayed = anthropic.write_messages(messages)
        assert anthropic_blocks(replayed) == anthropic_blocks(body["messages"])


@pytest.mark.corpus
def test_a_fresh_claude_code_recording_proves_itself_by_its_hashes(log, tmp_path):
    packages = str(claude_code_process.program().parents[2])
    run = tmp_path / "run"
    command = ["bash", SHARED / "rig/record.sh", "claude-code"]
    environ = os.environ | {"PKGS": packages, "RUN": str(run)}
    subprocess.run(command, env=environ, check=True, capture_output=True, timeout=300)
    pairs = list(calls_and_requests(log, run))
    assert [(context.check, context.exact) for context, _, _ in pairs] == [("matched", True)] * 13
    for context, messages, body in pairs:
        replayed = anthropic.write_messages(messages)
        assert anthropic_blocks(replayed) == anthropic_blocks(body["messages"])
        assert list(context.epoch.system) == [block["text"] for block in body["system"][1:]]
        assert [tool.raw for tool in context.epoch.tools] == body["tools"]


@pytest.mark.corpus
def test_codex_replays_what_was_sent(log):
    pairs = list(calls_and_requests(log, RECORDINGS / "codex"))
    assert len(pairs) == 14

    def without_ids(items):
        return [{name: value for name, value in item.items() if name != "id"} for item in items]

    for _, messages, body in pairs:
        # The request opens with the instructions, which the log holds in a longer form.
        assert without_ids(responses.write_messages(messages)) == without_ids(body["input"][1:])


@pytest.mark.corpus
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("with_side_files", [False, True])
def test_a_log_that_grows_from_any_byte_ends_as_the_whole_does(
    agent, with_side_files, log, tmp_path
):
    source = RECORDINGS / agent / "log"
    for file in source.rglob("*") if with_side_files else [main_log(source)]:
        if file.is_file():
            copy = tmp_path / "log" / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes())
    path = main_log(tmp_path / "log")
    whole = outcome(imported(log, path))
    cuts = Random(agent).sample(range(3000, path.stat().st_size), 25)
    statuses, pieces = import_in_pieces(path, cuts, tmp_path / "pieces.db")
    assert pieces == whole
    # A subagent's file that is ahead of its parent's is linked only once the parent catches up.
    assert with_side_files or "superseded" not in statuses
