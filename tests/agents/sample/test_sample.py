import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import evs
from evs.agents.sample import write_sample
from tests.support.imports import import_in_pieces, imported, outcome, texts


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_command_writes_the_same_files_and_prints_the_path(tmp_path):
    command = [sys.executable, "-m", "evs.agents.sample", tmp_path / "one"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert Path(printed.strip()).name == write_sample(tmp_path / "two").name
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


def test_it_tells_its_story(log, tmp_path):
    history = imported(log, write_sample(tmp_path))
    assert history.info().title.startswith("Made-up sample")
    reductions = history.state.reductions
    kinds = Counter(reduction.kind for reduction in reductions)
    assert kinds == {"compaction": 2, "mask": 1, "truncation": 1, "push": 1, "pop": 1}

    summaries = [r.record.event.summary for r in reductions if r.kind == "compaction"]
    first, _ = history.originals(summaries)
    now = "\n".join(texts(history))
    assert "Never push to main" in first.text
    assert "Never push to main" not in now
    assert "Don't edit the files in migrations/" in now

    missed = [(a, b) for a, b in pairwise(history.turns()) if b.usage.cache_read == 0]
    assert [(b.record.time - a.record.time) // 60_000_000 for a, b in missed] == [55]


def test_it_imports_in_pieces_as_it_does_whole(log, tmp_path):
    path = write_sample(tmp_path)
    whole = outcome(imported(log, path))
    cuts = range(1000, path.stat().st_size, 190_001)
    assert import_in_pieces(path, cuts, tmp_path / "pieces.db")[1] == whole


def test_the_calls_on_whole_stores_all_take_an_open_one(tmp_path):
    with evs.open(":memory:") as store:
        [result] = evs.import_logs(write_sample(tmp_path), store=store)
        assert evs.audit_session(result.session, store=store).reductions


def test_a_file_that_is_not_the_sample_is_left_alone(tmp_path):
    path = write_sample(tmp_path)
    assert write_sample(tmp_path) == path
    path.write_text("mine")
    command = [sys.executable, "-m", "evs.agents.sample", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (
        done.returncode == 1 and done.stderr.startswith("Error: ") and "left alone" in done.stderr
    )
    assert path.read_text() == "mine"
