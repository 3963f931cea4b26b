"""What the plugin adds to a turn in the real Claude Code, and its hook after a compaction."""

import json
import subprocess
import time
from functools import partial

import pytest

from evs.agents.claude_code import install
from evs.agents.install import InstallOptions
from tests.benchmarks.timer import seconds
from tests.support.claude_code_logs import Records, use
from tests.support.claude_code_process import ClaudeCode
from tests.support.claude_code_script import Script, calls, work
from tests.support.mock_model import MockModel

CALLS, ROUNDS = 10, 9
PAUSE_S = 2.5
"""The person reads the answer meanwhile, and the import runs in the background."""


def turns(count):
    steps = [[calls(work(f"t{turn}c{n}")) for n in range(CALLS - 1)] for turn in range(count)]
    return Script("Ready.", *(step for turn in steps for step in (*turn, "Done.")))


def test_a_ten_call_turn_with_and_without_the_plugin(bench, home, tmp_path_factory):
    install.install(InstallOptions())
    bare_home, folder = tmp_path_factory.mktemp("bare"), tmp_path_factory.mktemp("project")
    with (
        MockModel(turns(ROUNDS)) as bare_model,
        MockModel(turns(ROUNDS)) as model,
        ClaudeCode(bare_home, folder, bare_model).running() as bare,
    ):
        bare_start = seconds(partial(bare.say, "Hello."))
        with ClaudeCode(home, folder, model).running() as chat:
            start = seconds(partial(chat.say, "Hello."))
            actions = {"evs": partial(chat.say, "Go on."), "no plugin": partial(bare.say, "Go on.")}
            times = bench.race(actions, ROUNDS, before=lambda: time.sleep(PAUSE_S), warm_up=False)
    assert len(model.script.turns) == len(bare_model.script.turns) == 1 + CALLS * ROUNDS
    assert "frame_push" in model.requests[-1].text
    bench.compare("Claude Code, a turn of ten calls", times, {})
    bench.report("Claude Code, up to its first answer", start, "no plugin", bare_start)


class LongSession:
    """A transcript with 100 tool calls before each compaction, and the plugin's hooks on it."""

    def __init__(self, home, folder, compactions):
        self.script, self.folder = home / ".claude/skills/evs/run.sh", folder
        self.records = Records(f"{compactions:08}-1111-4111-8111-111111111111")
        for number in range(compactions):
            if number:
                self.records.boundary()
                self.records.user("Work goes on. " * 300, isCompactSummary=True)
            self.work(f"Leave table {number} alone.", 100)
        self.write()
        self.hook("compact")

    def work(self, prompt, steps):
        self.prompt = prompt
        self.records.user(prompt)
        for _ in range(steps):
            call = f"call-{len(self.records.lines)}"
            self.records.reply(use(call, command=f"make {call}"))
            self.records.result(call, f"{call} is up to date.\n" * 40)

    def write(self):
        for number, line in enumerate(self.records.lines):
            moment = time.gmtime(1_767_225_600 + number)
            line["timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", moment)
        self.path = self.records.write(self.folder)

    def hook(self, step, **fields):
        payload = {"session_id": self.records.session, "transcript_path": str(self.path)}
        given = json.dumps(payload | {"cwd": "/project"} | fields).encode()
        command = ["sh", self.script, step]
        return subprocess.run(command, input=given, capture_output=True, check=True).stdout.decode()

    def after_compaction(self):
        note = self.hook("start", source="compact")
        assert "Leave table 0 alone." in note and self.prompt in note


@pytest.mark.parametrize("behind", [False, True])
def test_the_hook_after_the_hundredth_compaction_and_after_the_first(bench, home, tmp_path, behind):
    install.install(InstallOptions(fold=False))
    long, short = (LongSession(home, tmp_path, count) for count in (100, 1))
    for session in (long, short) if behind else ():
        session.work("One more thing.", 10)
        session.write()
    times = bench.race({"evs": long.after_compaction, "the first": short.after_compaction}, 5)
    work = "Claude Code, the hook after compaction 100" + ", the store behind" * behind
    bench.compare(work, times, {"the first": 2})
