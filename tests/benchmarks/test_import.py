"""Real logs: the first import, the disk that it takes, and `evs stats` a second time."""

import json
import os
import shutil
import sys
from functools import partial
from itertools import count, cycle

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from tests.benchmarks import workloads
from tests.benchmarks.timer import EVS
from tests.support.requirements import CORPUS, SHARED, require, require_corpus

LOGS = {
    "Claude Code": "corpus/claude-code/entire-cli/6113e919*.jsonl",
    "Claude Code with requests": "recordings/claude-code/log/*.jsonl",
    "pi": "corpus/pi/pi-mono/before-compaction.jsonl",
    "Codex": "corpus/codex/entire-git-sync/*019d7d08*.jsonl",
}
PARSE = """import json, sys
for path in sys.argv[1:]:
    for line in open(path, "rb"):
        json.loads(line)"""


def write_sessions(home, size_bytes):
    """Fill Claude Code's folder with the real sessions, each retold many times."""
    logs = cycle([(path.name.encode(), path.read_bytes()) for path in workloads.claude_logs()])
    paths, written = [], 0
    while written < size_bytes:
        name, log = (workloads.retold(text, len(paths)) for text in next(logs))
        paths.append(home / ".claude" / "projects" / f"-app{len(paths) % 20}" / name.decode())
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        written += paths[-1].write_bytes(log)
    return paths


def size_of(paths):
    return sum(path.stat().st_size for path in paths)


def parse(paths):
    for path in paths:
        with path.open("rb") as file:
            for line in file:
                json.loads(line)


def test_first_import_of_the_corpus(bench, tmp_path):
    require_corpus()
    logs = [
        p for agent in ("claude-code", "codex", "pi") for p in CORPUS.rglob(f"{agent}/**/*.jsonl")
    ]
    stores = (tmp_path / f"{number}.db" for number in count())

    def first_import():
        with Log(next(stores)) as log:
            results = import_paths(log, logs, parallel=True)
        assert {result.status for result in results} == {"new"}

    times = bench.race({"evs": first_import, "json.loads": partial(parse, logs)}, 7)
    bench.compare(f"First import of {size_of(logs) / 1e6:.0f} MB", times, {"json.loads": 5})
    stored = size_of(tmp_path.glob("0.db*"))
    bench.report("Disk, with the sources kept", stored, "the logs", size_of(logs), 0.5, "B")


def test_first_import_by_the_command(bench, program, home, tmp_path):
    logs = write_sessions(home, 200e6)
    stores = (tmp_path / f"{number}.db" for number in count())
    actions = {
        "evs": lambda: program(EVS, "import", "--store", next(stores)),
        "json.loads": partial(program, sys.executable, "-c", PARSE, *logs),
    }
    bench.compare("`evs import` of 200 MB", bench.race(actions, 3), {"json.loads": 5})


@pytest.mark.parametrize("agent", LOGS)
def test_a_log_ten_times_as_long(bench, agent, tmp_path):
    require_corpus()
    log = next(SHARED.glob(LOGS[agent])).read_bytes()
    events = {}

    def first_import(times):
        with Log(":memory:") as store:
            [result] = import_paths(store, [tmp_path / f"{times}.jsonl"])
        events[times] = result.events_added

    for times in (1, 10):
        (tmp_path / f"{times}.jsonl").write_bytes(workloads.longer(log, times))
    actions = {"evs": partial(first_import, 10), "a tenth of it": partial(first_import, 1)}
    times = bench.race(actions, 3)
    assert events[10] > 9 * events[1]
    bench.compare(f"Import {len(log) / 1e5:.0f} MB of {agent}", times, {"a tenth of it": 12})


def test_stats_after_one_log_has_grown(bench, program, home, full):
    require(shutil.which("ccusage"), "needs ccusage, which `make bench` installs with npm")
    logs = write_sessions(home, 2e9 if full else 200e6)
    growing = max(logs, key=os.path.getsize)
    lines = growing.read_bytes().splitlines(keepends=True)
    growing.write_bytes(b"".join(lines[:-200]))
    additions = (b"".join(lines[-200:][start : start + 20]) for start in range(0, 200, 20))
    output_tokens = {"evs": [], "ccusage": []}

    def grow():
        with growing.open("ab") as file:
            file.write(next(additions))

    def stats():
        output_tokens["evs"].append(json.loads(program(EVS, "stats", "--json"))["output_tokens"])

    def ccusage():
        said = json.loads(program("ccusage", "claude", "daily", "--offline", "--json"))
        output_tokens["ccusage"].append(said["totals"]["outputTokens"])

    times = bench.race({"evs": stats, "ccusage": ccusage}, 7, before=grow)
    assert output_tokens["evs"][-1] > output_tokens["evs"][0]
    assert output_tokens["evs"] == pytest.approx(output_tokens["ccusage"], rel=0.02)
    work = f"`evs stats` again, {'2 GB' if full else '200 MB'} of logs"
    bench.compare(work, times, {"ccusage": 0.5} if full else {})
    shutil.rmtree(home)
