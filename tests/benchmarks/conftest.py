"""The fixture that every benchmark reports to, and the table at the end of the run."""

import os
import platform
import sqlite3

import pytest

from tests.benchmarks.timer import Bench, Program, table

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="2 GB of logs, and 10 million events.")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def bench(benchmark, request):
    return Bench(benchmark, request.config.stash.setdefault(ROWS, []))


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("caches"))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, None):
        terminalreporter.section("evs against its peers and the raw limits")
        terminalreporter.line(table(rows))
        verdicts = [row.verdict for row in rows]
        terminalreporter.line(
            f"\n{verdicts.count('met')} met, {verdicts.count('missed')} missed. "
            f"{os.cpu_count()} cores, load {os.getloadavg()[2]:.1f}, "
            f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}."
        )
