"""Kill a process at a random moment of its work, look at the store, then do the work again.

EVS_TEST_KILLS sets the number of kills for each database, and EVS_TEST_SEED the moments.
"""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import evs
from evs.agents.importer.batch import import_paths
from evs.eventstore import imports
from evs.eventstore.backup import copy_store
from evs.eventstore.log import Log
from evs.parquet.writer import export_dataset
from evs.runtime.maintenance.erasure import erase
from evs.runtime.maintenance.verification import verify
from tests.support.postgres import is_server, sql
from tests.support.stores import Child, become_the_next_release, claude_log, said, texts

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("EVS_TEST_KILLS", 12))
SEED = int(os.environ.get("EVS_TEST_SEED", 1))
NAMES = [f"s{number}" for number in range(4)]
SECRET = "Zq7Xw9Kp"


def conversation(name, turns):
    return [
        {"role": role, "content": f"{name} {turn} {SECRET} " + "Some words. " * (turn % 3 * 60)}
        for turn in range(turns)
        for role in ("user", "assistant")
    ]


class Work:
    """`run` calls `done` after each step that it was told had succeeded."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch

    def prepare(self, where):
        with evs.open(where) as store:
            for name in NAMES:
                store.session(name).extend(conversation(name, 20))

    def reset(self):
        pass

    def state(self, where):
        """What a user could see. After a kill it must be as it was between two steps."""
        with Log(where) as log:
            assert verify(log).problems == []
            return {
                s.session: (
                    log.head(s),
                    texts(log, s.session),
                    imports.load_files(log, s.session).files,
                )
                for s in log.sessions()
            }

    def check_finished(self, where):
        pass


class Append(Work):
    def run(self, where, done):
        with evs.open(where) as store:
            session = store.session(NAMES[0])
            for step in range(6):
                session.push(f"Step {step}", key=f"push {step}")
                done()
                session.extend(conversation("new", 6), key=f"extend {step}")
                done()
                session.pop(f"Step {step} is done.", key=f"pop {step}")
                done()


class Compaction(Work):
    def run(self, where, done):
        with evs.open(where) as store:
            for name in NAMES:
                if (session := store.session(name)).context().tokens > 4000:
                    assert session.compact(budget=4000)
                done()


class Import(Work):
    """New logs, a grown one and a rewritten one."""

    def prepare(self, where):
        lines = [message["content"] for message in conversation("log", 60)]
        self.paths = [claude_log(self.folder / f"{n}.jsonl", *lines[:9], session=n) for n in NAMES]
        with Log(where) as log:
            import_paths(log, self.paths[:2])
        for path, name in zip(self.paths, NAMES, strict=True):
            claude_log(path, *lines[name == NAMES[0] :], session=name)

    def run(self, where, done):
        with Log(where) as log:
            for path in self.paths:
                assert import_paths(log, [path])[0].error is None
                done()


class Erasure(Import):
    def run(self, where, done):
        with Log(where) as log:
            erase(log, [SECRET], confirmed=True)
            done()

    def check_finished(self, where):
        if not is_server(where):
            files = Path(where).parent.iterdir()
            assert not any(SECRET.encode() in file.read_bytes() for file in files)


class Export(Work):
    """Bringing a dataset up to date with a store that has grown."""

    def prepare(self, where):
        super().prepare(where)
        with Log(where) as log:
            export_dataset(log, self.folder / "earlier", content="raw")
            log.append(log.find(NAMES[0]), [said("more"), said("and more")])
        self.finished = None

    def reset(self):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        shutil.copytree(self.folder / "earlier", self.folder / "out")

    def run(self, where, done):
        with Log(where) as log:
            export_dataset(log, self.folder / "out", content="raw")
            done()

    def state(self, where):
        return super().state(where), self._rows()["events"]

    def check_finished(self, where):
        self.finished = self.finished or self._rows()
        assert self._rows() == self.finished

    def _rows(self):
        """The rows of each table. Every file must be readable, whenever the export was killed."""
        rows = Counter()
        for file in (self.folder / "out").rglob("*.parquet"):
            table = file.relative_to(self.folder / "out").parts[0]
            rows[table] += pq.ParquetFile(file).read(use_threads=False).num_rows
        return rows


class Migration(Work):
    def run(self, where, done):
        with self.monkeypatch.context() as release:
            become_the_next_release(release)
            Log(where).close()
        done()

    def state(self, where):
        [(revision,)] = sql(where, "SELECT * FROM evs_version")
        [row] = sql(where, "SELECT * FROM events LIMIT 1")
        with self.monkeypatch.context() as release:
            if revision == "9000":
                become_the_next_release(release)
            return revision, len(row), super().state(where)


WORKS = [Append, Compaction, Import, Erasure, Export, Migration]


def attempt(work, where, kill_after_s):
    """Run the work in a child. Gives the steps acknowledged, and the time taken unless killed."""
    steps, step = os.pipe()

    def run():
        os.write(step, b"!")
        started = time.monotonic()
        work.run(where, lambda: os.write(step, b"."))
        return time.monotonic() - started

    child = Child(run)
    os.close(step)
    with open(steps, "rb", buffering=0) as pipe:
        pipe.read(1)
        if kill_after_s is not None:
            time.sleep(kill_after_s)
            os.kill(child.pid, signal.SIGKILL)
        acknowledged = len(pipe.read())
    with suppress(EOFError):
        return acknowledged, child.result()
    return acknowledged, None


def settle(where):
    """Let the server finish what a killed client had already sent."""
    others = (
        "SELECT 1 FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'evs'"
    )
    while is_server(where) and sql(where, others):
        time.sleep(0.005)


@pytest.mark.parametrize("kind", WORKS)
def test_a_kill_loses_nothing_and_the_next_run_finishes(
    kind, location, request, tmp_path, monkeypatch
):
    work, template = kind(tmp_path, monkeypatch), tmp_path / "template.db"
    work.prepare(template)

    def fresh():
        work.reset()
        if is_server(location):
            where = request.getfixturevalue("server").new_database()
            with Log(template) as log:
                copy_store(log, where)
            return where
        shutil.rmtree(tmp_path / "trial", ignore_errors=True)
        (tmp_path / "trial").mkdir()
        return shutil.copy(template, tmp_path / "trial" / "evs.db")

    where = fresh()
    states = [work.state(where)]
    work.run(where, lambda: states.append(work.state(where)))
    work.check_finished(where)
    assert states[0] != states[-1]
    _, duration_s = attempt(work, fresh(), None)

    moments, kills, partway = random.Random(SEED), 0, 0
    while kills < -(-KILLS // len(WORKS)):
        where = fresh()
        acknowledged, finished_in_s = attempt(work, where, moments.uniform(0, duration_s))
        # The window widens until a run outlives it, so that the work's end is always within it.
        duration_s = finished_in_s or duration_s * 1.05
        kills += finished_in_s is None
        settle(where)
        state = work.state(where)
        assert state in states[acknowledged : acknowledged + 2], f"seed {SEED}, kill {kills}"
        partway += finished_in_s is None and state != states[0]
        work.run(where, lambda: None)
        assert work.state(where) == states[-1], f"seed {SEED}, kill {kills}"
        work.check_finished(where)
    print(f"{kind.__name__}: {kills} kills, {partway} of them after a change showed")
