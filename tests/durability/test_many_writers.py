"""32 processes at once, on a store that does not exist yet, with readers beside them."""

import os
import time
from collections import Counter

import pytest

import evs
from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from evs.migrations import upgrade  # noqa: F401  (imported once, not in each process)
from evs.projections.catalog import list_sessions
from evs.projections.history import History
from evs.runtime.maintenance.verification import verify
from tests.support.stores import Child, claude_log, texts

pytestmark = pytest.mark.slow

WRITERS, READERS, ROUNDS = 32, 3, 4


def test_nothing_is_lost_or_doubled_and_nobody_is_locked_out(location, tmp_path):
    lines = [f"line {number}" for number in range(30)]
    logs = [claude_log(tmp_path / f"{n}.jsonl", *lines, session=f"log{n}") for n in range(ROUNDS)]
    gate, opener = os.pipe()

    def write(number):
        os.read(gate, 1)
        slowest_s = 0
        with evs.open() as store, Log() as log:
            shared, own = store.session("shared"), store.session(f"own{number}")
            for turn in range(ROUNDS):
                message = {"role": "user", "content": f"note {number} {turn}"}
                started = time.monotonic()
                own.append(message)
                slowest_s = max(slowest_s, time.monotonic() - started)
                frame = shared.push(f"Task {number} {turn}", parallel=True, scope="isolated")
                frame.extend([message, message])
                frame.pop("Done.")
                shared.append({"role": "user", "content": f"note from all {turn}"}, key=str(turn))
                assert import_paths(log, [logs[(number + turn) % ROUNDS]])[0].error is None
        return slowest_s

    def read():
        os.read(gate, 1)
        with Log() as log:
            while not (tmp_path / "over").exists():
                list_sessions(log)
                if log.find("shared"):
                    notes = Counter(texts(log, "shared"))
                    assert {notes[f"note {n} 0"] for n in range(WRITERS)} <= {0, 2}
                time.sleep(0.05)

    writers = [Child(write, number) for number in range(WRITERS)]
    readers = [Child(read) for _ in range(READERS)]
    os.write(opener, bytes(WRITERS + READERS))
    try:
        print(f"The slowest append took {max(child.result() for child in writers):.2f} s")
    finally:
        (tmp_path / "over").touch()
    for child in readers:
        child.result()

    with Log() as log:
        assert verify(log).problems == []
        expected = Counter({f"note from all {turn}": 1 for turn in range(ROUNDS)})
        for number in range(WRITERS):
            notes = [f"note {number} {turn}" for turn in range(ROUNDS)]
            assert texts(log, f"own{number}") == notes
            expected.update(notes * 2)
        assert Counter(t for t in texts(log, "shared") if t.startswith("note")) == expected
        frames = History(log, log.find("shared")).state.root.children
        assert [frame.status for frame in frames] == ["completed"] * WRITERS * ROUNDS
        for number in range(ROUNDS):
            assert (texts(log, f"log{number}"), log.find(f"log{number}").generation) == (lines, 1)
