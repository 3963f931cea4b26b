"""What the plugin adds to a turn of ten calls to an instant model, in the real Claude Code."""

import time
from functools import partial

from evs.agents.claude_code import install
from evs.agents.install import InstallOptions
from tests.benchmarks.timer import seconds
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
