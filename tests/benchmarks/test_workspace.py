"""A repeat capture of a large repository, against `git status`."""

import time
from functools import partial
from itertools import count

import evs
from evs.runtime.workspace.scan import SETTLE_S
from tests.benchmarks.timer import EVS

FILES = 20_000


def test_a_repeat_capture(bench, program, tmp_path):
    files = [tmp_path / f"part{n // 1000}" / f"unit{n // 25}" / f"{n}.py" for n in range(FILES)]
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"NAME = {path.stem}\n" * 40)
    time.sleep(SETTLE_S)  # or else git would read every file at every look
    git = partial(
        program, "git", "-c", "user.name=a", "-c", "user.email=a@example.com", cwd=tmp_path
    )
    git("init")
    git("add", ".")
    git("-c", "gc.auto=0", "commit", "-m", "Start")
    edits, taken = count(), [evs.Workspace(tmp_path).capture()]

    def edit():
        for path in files[:: FILES // 10]:
            path.write_text(f"EDIT = {next(edits)}\n")

    def command():
        program(EVS, "snapshot", "capture", cwd=tmp_path)
        edit()  # so that the library, which comes next, has ten changed files too

    actions = {
        "evs": lambda: taken.append(evs.Workspace(tmp_path).capture()),
        "git status": partial(git, "status"),
        "command": command,
    }
    times = bench.race(actions, 15, before=edit)
    assert len(evs.Workspace(tmp_path).diff(taken[-2].id, taken[-1].id).changes) == 10
    work = "Capture 20,000 files, ten changed"
    bench.report(work, times["evs"], "git status", times["git status"], 3)
    bench.report(
        "`evs snapshot capture` of them", times["command"], "git status", times["git status"]
    )
