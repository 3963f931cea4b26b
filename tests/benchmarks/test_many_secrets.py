"""Ten times the keys may take twelve times the time and memory, to erase them and ever after."""

import hashlib
import shutil

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from evs.runtime.maintenance.erasure import erase
from evs.runtime.maintenance.search import select_secrets
from tests.benchmarks.timer import EVS
from tests.support.stores import claude_log

KEYS = 300  # `claude_log` has timestamps for 3,600 messages


def write_log(folder, keys, *more):
    """Each message has a key of its own, and all have one length."""
    tokens = (hashlib.sha256(b"%d" % number).hexdigest()[:40] for number in range(keys))
    messages = (f"{'Some words to fill the line. ' * 20}\nAPI_KEY={token}" for token in tokens)
    return claude_log(folder / "log.jsonl", *messages, *more)


def erase_all(log, _):
    assert erase(log, select_secrets(log, ["all"]), confirmed=True, detected=True).sessions


def import_grown(log, path):
    assert [result.status for result in import_paths(log, [path])] == ["grown"]


@pytest.mark.parametrize(
    ("step", "work"),
    [(erase_all, "`evs erase --secret all`"), (import_grown, "A later import of two lines")],
)
def test_ten_times_the_keys(bench, program, tmp_path, step, work):
    folders = {"evs": tmp_path / "large", "a tenth of it": tmp_path / "small"}
    for folder, keys in zip(folders.values(), (10 * KEYS, KEYS), strict=True):
        folder.mkdir()
        with Log(folder / "ready.db") as log:
            import_paths(log, [write_log(folder, keys)])
            if step is import_grown:
                erase_all(log, None)
        write_log(folder, keys, "one more", "and another")

    def reset():
        for folder in folders.values():
            shutil.copy(folder / "ready.db", folder / "evs.db")

    def run(folder):
        with Log(folder / "evs.db") as log:
            step(log, folder / "log.jsonl")

    def measure_peak(folder):
        erasing = ("erase", "--secret", "all", "--yes")
        command = erasing if step is erase_all else ("import", folder / "log.jsonl")
        return program.peak_bytes(EVS, *command, "--store", folder / "evs.db")

    actions = {name: lambda folder=folder: run(folder) for name, folder in folders.items()}
    goal = {"a tenth of it": 12}
    times = bench.race(actions, 3, before=reset, warm_up=False)
    bench.compare(f"{work}, {10 * KEYS:,} keys", times, goal)
    reset()
    bench.compare("Its memory", {n: measure_peak(f) for n, f in folders.items()}, goal, "B")
