"""Timing evs and its rivals in turns, so that a change in the machine's pace hits them all."""

import gc
import os
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

EVS = Path(sys.executable).with_name("evs")
GIB = 1 << 30
FLAT = 1.2
"""The ratio up to which two times count as the same."""

# A child's peak counts what its parent held at the fork, so a small process starts it.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    rival: str
    theirs: float
    goal: float | None
    """The highest ratio that meets it."""
    unit: str

    @property
    def verdict(self):
        if self.goal is None:
            return ""
        return "met" if self.ours <= self.goal * self.theirs else "missed"

    def cells(self):
        ours, theirs = _shown(self.ours, self.unit), _shown(self.theirs, self.unit)
        ratio = self.ours / self.theirs
        goal = "" if self.goal is None else f"≤ {self.goal:g}"
        shown = f"{ratio:.{3 if ratio < 0.1 else 2}f}"
        return self.work, ours, self.rival, theirs, shown, goal, self.verdict


def _shown(value, unit):
    scales = {
        "s": (("s", 1), ("ms", 1e-3), ("µs", 1e-6)),
        "B": (("GiB", GIB), ("MiB", 1 << 20), ("KiB", 1 << 10)),
    }.get(unit, ((unit, 1),))
    name, size = next((scale for scale in scales if value >= scale[1]), scales[-1])
    return f"{value / size:.{3 if value < 999 * size else 4}g} {name}"


def table(rows):
    """The rows as a Markdown table that is also aligned for the terminal."""
    lines = [("Work", "evs", "Against", "Its figure", "Ratio", "Goal", "Result")]
    for before, row in zip([None, *rows], rows, strict=False):
        repeated = before is not None and (before.work, before.ours) == (row.work, row.ours)
        lines.append(("", "", *row.cells()[2:]) if repeated else row.cells())
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def seconds(action, clock=time.perf_counter):
    """The time of an action, which starts with no garbage of others to collect."""
    gc.collect()
    begun = clock()
    result = action()
    taken = clock() - begun
    del result
    return taken


class Bench:
    def __init__(self, benchmark, rows):
        self._benchmark, self.rows = benchmark, rows

    def race(self, actions, rounds, *, before=None, warm_up=True, clock=time.perf_counter):
        """The median time of each named action. pytest-benchmark's own figures are the first's.

        `before` runs untimed ahead of each round.
        """
        (first, ours), *rivals = actions.items()
        times = {name: [] for name in actions}

        def the_rest_of_a_round():
            if before:
                before()
            for name, action in rivals:
                times[name].append(seconds(action, clock))
            gc.collect()

        def timed():
            begun = clock()
            result = ours()
            times[first].append(clock() - begun)
            return result

        # Otherwise every collection would walk all that the test and the peers' imports hold.
        gc.collect()
        gc.freeze()
        try:
            self._benchmark.pedantic(
                timed, setup=the_rest_of_a_round, rounds=rounds, warmup_rounds=int(warm_up)
            )
        finally:
            gc.unfreeze()
        return {name: median(taken[-rounds:]) for name, taken in times.items()}

    def report(self, work, ours, rival, theirs, goal=None, unit="s"):
        row = Row(work, ours, rival, theirs, goal, unit)
        self.rows.append(row)
        self._benchmark.extra_info.setdefault("rows", []).append(asdict(row))

    def compare(self, work, figures, goals, unit="s"):
        """Report the first figure against each of the others. `goals` are by name."""
        (_, ours), *rivals = figures.items()
        for rival, theirs in rivals:
            self.report(work, ours, rival, theirs, goals.get(rival), unit)


class Program:
    """Runs commands as they run once installed: with compiled bytecode and warm caches."""

    def __init__(self, caches):
        self._settings = {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(caches / "bytecode"),
            "XDG_CACHE_HOME": str(caches),
        }

    def __call__(self, *words, cwd=None):
        command, env = [str(word) for word in words], os.environ | self._settings
        done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def peak_bytes(self, *words):
        """Run a command, and give the most memory that any of its processes held."""
        return int(self(sys.executable, "-c", _PEAK, *words)) << 10 * (sys.platform != "darwin")
