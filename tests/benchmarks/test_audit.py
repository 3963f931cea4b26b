"""An audit's time against an import of the same file, and its growth with the log."""

import os
import time
from functools import partial

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from evs.projections.audit import audit
from evs.projections.history import History
from tests.benchmarks import workloads
from tests.support.session_builder import DialogueBuilder


def test_audit_against_import(bench, log, tmp_path):
    largest = max(workloads.claude_logs(), key=os.path.getsize)
    import_paths(log, [largest])
    [stream] = log.sessions()
    empty = [Log(tmp_path / f"{number}.db") for number in range(6)]

    def first_import():
        with empty.pop() as other:
            import_paths(other, [largest])

    def audited():
        return audit(History(log, stream))

    times = bench.race({"evs": audited, "importing it": first_import}, 5)
    bench.compare("Audit the largest real log", times, {})


def long_story(log, kind, steps):
    story = DialogueBuilder(log)
    for step in range(steps):
        story.person(f"Never change module_{step}.py. Now port handler {step}.")
        if kind == "pop":
            story.push(f"Port handler {step}")
        story.tool("Edit", {"path": f"src/handler_{step}.py"})
        story.tool("Bash", {"command": f"pytest -k h{step}"}, f"KeyError: 'k{step}'\n" + "x " * 200)
        if kind == "pop":
            story.pop(f"Ported handler {step}.")
        else:
            story.mask(story.seq)
    return story.history


@pytest.mark.parametrize("kind", ["pop", "mask"])
def test_growth(bench, kind):
    with Log(":memory:") as log:
        large, small = (partial(audit, long_story(log, kind, steps)) for steps in (1_000, 100))
        times = bench.race({"evs": large, "a tenth of them": small}, 3)
    bench.compare(f"Audit 1,000 {kind}s", times, {"a tenth of them": 12})


def two_pasted_logs(log, lines):
    """The first is compacted away, and each of its lines is like every line of the second."""
    story = DialogueBuilder(log)
    for first in (0, lines):
        jobs = range(first, first + lines)
        story.person("\n".join(f"INFO worker finished job {job} on queue mail" for job in jobs))
    return story.compact("The worker finished its jobs.", keep=[story.seq]).history


def test_growth_with_a_paste(bench):
    with Log(":memory:") as log:
        large, small = (partial(audit, two_pasted_logs(log, lines)) for lines in (3_000, 300))
        times = bench.race({"evs": large, "a tenth of them": small}, 3, clock=time.process_time)
    bench.compare("Audit 3,000 pasted lines (CPU time)", times, {"a tenth of them": 12})
