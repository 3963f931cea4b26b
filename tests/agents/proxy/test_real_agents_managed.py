"""Real agents under `evs run --frames`, `--budget` and `--replay`."""

import json

import pytest

from tests.support import codex_process
from tests.support.claude_code_process import ClaudeCode
from tests.support.mock_model import MockModel, Reply
from tests.support.proxy import evs_run

pytestmark = pytest.mark.slow

PUSH = ("frame_push", {"title": "Look", "criteria": "It is found", "scope": "isolated"})
POP = ("frame_pop", {"summary": "The cause is the cache."})


def test_claude_code_pushes_and_pops_an_isolated_frame_in_one_turn(run, home, tmp_path):
    def work(name):
        return Reply(thinking=name, calls=[("Bash", {"command": f"printf %s-output {name}"})])

    (tmp_path / "CLAUDE.md").write_text("Indent with tabs.")
    steps = [work("parent"), Reply(calls=[PUSH]), work("child"), Reply(calls=[POP]), "Fixed."]
    with MockModel(steps) as model:
        claude = ClaudeCode(home, tmp_path, model)
        words = [claude.program, "-p", "--permission-mode", "default", "--allowedTools", "Bash"]
        words += ["--output-format", "json"]
        options = {"environ": claude.environ, "cwd": tmp_path, "input": "Find the bug."}
        done = evs_run("-s", "real", "--frames", "--", *words, **options)
    assert (done.returncode, model.refused) == (0, []), done
    result = json.loads(done.stdout)
    assert (result["result"], result["permission_denials"]) == ("Fixed.", [])
    _, before, opened, inside, after = (request.text for request in model.requests)
    assert "parent-output" in before and "child-output" in inside
    for text in (opened, inside):
        assert "parent-output" not in text and "Find the bug." not in text
        assert "Indent with tabs." in text and "Primary working directory" in text
    assert "parent-output" in after and "The cause is the cache." in after
    assert "child-output" not in after and '"thinking": "parent"' in after
    [frame] = run.json("tree", "real")["children"]
    assert (frame["title"], frame["status"]) == ("Look", "completed")
    replayed = run("replay", "real", "--call", 4, "--format", "anthropic").stdout
    assert json.loads(replayed) == model.requests[3].body

    again = evs_run("--replay", "real", "--", *words, **options)
    assert (again.returncode, json.loads(again.stdout)["result"]) == (0, "Fixed."), again


def test_codex_stays_within_a_budget_with_its_instructions_and_plays_again(home, tmp_path):
    def work(name):
        command = f"seq -f 'line %g of the output of step {name}' 300"
        return Reply(thinking=name, calls=[("exec_command", {"cmd": command})])

    steps = [Reply(calls=[PUSH]), work("in"), Reply(calls=[POP]), *map(work, "abcde"), "Done."]
    with MockModel(steps) as model:
        options = {"environ": codex_process.configure(home, model, "none"), "cwd": tmp_path}
        words = ["--", codex_process.program(), "exec", "--skip-git-repo-check", "Work."]
        done = evs_run("-s", "real", "--frames", "--budget", "20k", *words, **options)
    assert (done.returncode, done.stdout, model.refused) == (0, "Done.\n", []), done
    for request in model.requests:
        assert len(json.dumps(request.body)) // 4 <= 20_000
        assert request.messages[:3] == model.requests[0].messages[:3]
    assert "of step a" in done.stderr and "line 9 of the output of step a" not in request.text
    again = evs_run("--replay", "real", *words, **options)
    assert (again.returncode, again.stdout) == (0, "Done.\n"), again
