"""Whole commands, against importing the libraries that they cannot do without."""

import json
import os
import sys
from functools import partial

from tests.benchmarks import workloads
from tests.benchmarks.timer import EVS


def test_help(bench, program):
    actions = {
        "evs": partial(program, EVS, "--help"),
        "importing click": partial(program, sys.executable, "-c", "import click"),
    }
    bench.compare("`evs --help`", bench.race(actions, 31), {"importing click": 1.5})


def test_replay(bench, program):
    largest = max(workloads.claude_logs(), key=os.path.getsize)
    [imported] = json.loads(program(EVS, "import", largest, "--json"))
    actions = {
        "evs": partial(program, EVS, "replay", imported["session"], "--call", 41),
        "importing SQLAlchemy": partial(program, sys.executable, "-c", "import sqlalchemy"),
    }
    times = bench.race(actions, 15)
    bench.compare("`evs replay` of a real session", times, {"importing SQLAlchemy": 1.5})
