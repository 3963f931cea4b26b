"""The plugin inside the real OpenCode, judged by the requests that the model received."""

import os
import signal
import sys
import threading

import pytest

from evs.agents.importer.batch import import_default_locations
from evs.agents.opencode import install
from evs.projections.context import context_of_call
from evs.projections.history import History
from evs.providers.parser import parse_messages
from tests.support.mock_model import Reply
from tests.support.opencode_process import FULL, OpenCode, calls, echo, pop, push

pytestmark = pytest.mark.slow

RULE = "Never push to main."


def as_session(title, **more):
    return "frame_run", push(title, **more)[1]


def holds(request, present="", absent=""):
    conversation = str(request.messages)
    assert [word for word in present.split() if word not in conversation] == []
    assert [word for word in absent.split() if word in conversation] == []


def said(messages):
    """Each block with its role. Formats differ in where they draw the lines between messages."""
    return [
        (message.role, getattr(block, "text", None) or getattr(block, "id", None) or message.text)
        for message in messages
        for block in message.blocks
        if message.role != "system" and getattr(block, "text", None) != ""
    ]


def assert_replays(log, opencode):
    history = History(log, log.find(opencode.session))
    recorded = [call for call in history.state.calls.values() if call.event.purpose == "turn"]
    recorded.sort(key=lambda call: call.event.saw)
    assert len(recorded) == len(opencode.turns)
    for call, request in zip(recorded, opencode.turns, strict=True):
        context = context_of_call(history, call)
        sent = [parsed for message in request.messages for parsed in parse_messages(message)]
        assert said(item.message for item in context.items if item.message) == said(sent)
        system = request.body.get("system") or [{"text": request.messages[0]["content"]}]
        assert list(context.epoch.system) == [block["text"] for block in system]
    return history


def test_frames_three_deep_a_batch_and_a_restart(tmp_path, log, run):
    with OpenCode(tmp_path, "anthropic") as opencode:
        opencode.install()
        first = opencode.run(
            "Fix the login.",
            calls(echo("root"), thinking="Begin."),
            calls(push("one"), echo("beside"), push("next", scope="inherit")),
            calls(echo("in1"), thinking="Look."),
            calls(push("two", scope="inherit")),
            calls(echo("in2")),
            calls(push("three", scope="isolated")),
            calls(echo("in3")),
            "I will go on later.",
        )
        holds(first[2], "<evs-outline> login. one", "root-output beside-output")
        holds(first[4], "in1-output two", "root-output")
        holds(first[7], "three in3-output", "login. in1-output in2-output <evs-outline>")
        [schema] = [t["input_schema"] for t in first[0].body["tools"] if t["name"] == "frame_pop"]
        assert schema["required"] == ["summary"]

        run("pin", RULE, "--session", opencode.session)
        second = opencode.run(
            "Go on.",
            calls(pop("found-3")),
            calls(pop("found-2")),
            calls(pop("found-1"), echo("last")),
            calls(pop("found-next")),
            calls(("context_search", {"query": "in3-out"})),
            "Done.",
            again=True,
        )
    holds(second[0], "in3-output main.", "in2-output")
    holds(second[1], "in2-output found-3 main.", "in3-output")
    holds(second[2], "in1-output found-2", "in2-output found-3")
    holds(second[3], "root-output beside-output found-1 next", "in1-output last-output")
    holds(second[4], "beside-output found-1 found-next main.", "in1- in2- in3- found-2 last-")
    holds(second[5], "in3-output")
    assert opencode.warnings == []
    history = assert_replays(log, opencode)
    assert [(f.depth, f.status) for f in history.state.root.walk()][1:] == [
        (depth, "completed") for depth in (1, 2, 3, 1)
    ]
    assert run.json("replay", opencode.session)["items"][-1]["text"] == "Done."
    assert history.info().title == "A title"
    run("verify")


def test_a_rule_and_a_frame_survive_two_compactions(tmp_path, log, run, monkeypatch):
    (tmp_path / "own_hooks.py").write_text(
        "from evs.runtime.policies import HookResult\n"
        "def ticket(conversation):\n"
        "    print('not an answer')\n"
        "    return HookResult('Name-the-ticket.', 'ticket-41')\n"
    )
    (tmp_path / "policies.toml").write_text('[hooks]\npre_compaction = ["own_hooks:ticket"]\n')
    with OpenCode(tmp_path, "anthropic", compaction={"preserve_recent_tokens": 150}) as opencode:
        opencode.environ["EVS_POLICIES"] = str(tmp_path / "policies.toml")
        opencode.install()
        monkeypatch.chdir(opencode.project)
        run("pin", RULE, "--scope", "project")
        turns = opencode.run(
            "Fix the login.",
            calls(echo("root"), thinking="Signed."),
            calls(push("inner"), thinking="Signed."),
            calls(echo("early")),
            calls(echo("tail"), input_tokens=FULL),
            calls(echo("middle")),
            calls(echo("late"), input_tokens=FULL),
            calls(pop("found-it")),
            "Done.",
        )
    for request in opencode.summaries:
        holds(request, "<evs-stack> inner main. ticket-41 Name-the-ticket.", "root-output")
    holds(opencode.summaries[0], "early-output")
    holds(opencode.summaries[1], "summary-1 middle-output", "early-output")
    holds(turns[4], "<evs-brief summary-1 tail-output ticket-41", "early-output root-output")
    holds(turns[6], "<evs-brief summary-2 late-output ticket-41", "summary-1 middle-output")
    # OpenCode's own list has lost the push and all before it.
    holds(turns[7], "login. Signed. root-output found-it", "summary-1 summary-2 late-output")
    assert [request.text.count(RULE) for request in turns] == [1] * 8
    assert_replays(log, opencode)
    kinds = [reduction["kind"] for reduction in run.json("audit", opencode.session)["reductions"]]
    assert kinds == ["push", "compaction", "compaction", "pop"]


def test_child_sessions_nest_and_an_import_doubles_nothing(tmp_path, log, run):
    task = {"description": "Survey", "prompt": "Survey-the-code", "subagent_type": "general"}
    with OpenCode(tmp_path) as opencode:
        opencode.install()
        turns = opencode.run(
            "Fix the login.",
            calls(echo("root"), ("context_pin", {"text": RULE})),
            calls(as_session("one", scope="inherit")),
            calls(echo("in1"), as_session("two")),
            calls(as_session("three", scope="isolated")),
            calls(echo("in3")),
            "found-3",
            "found-2",
            "found-1",
            calls(("task", task)),
            "surveyed",
            "Done.",
        )
    assert len({request.headers["x-opencode-session-id"] for request in turns}) == 5
    holds(turns[2], "root-output one main.")
    holds(turns[3], "<evs-outline> login. two main.", "root-output")
    holds(turns[5], "three in3-output main.", "login.")
    holds(turns[7], "in1-output found-2", "found-3 in3-output")
    holds(turns[9], "Survey-the-code main.", "login.")
    holds(turns[10], "root-output found-1 surveyed", "in1-output found-2")
    history = assert_replays(log, opencode)
    frames = list(history.state.root.walk())[1:]
    assert [(f.depth, history.summary(f)) for f in frames] == [
        (1, "found-1"), (2, "found-2"), (3, "found-3"), (1, "surveyed"),
    ]  # fmt: skip
    before = run.json("sessions")
    assert [result.status for result in import_default_locations(log)] == ["live"]
    assert run.json("sessions") == before
    assert [(session["id"], session["calls"]) for session in before] == [(opencode.session, 11)]


def test_plan_mode_sessions_side_by_side_and_an_overflow_with_two_installs(tmp_path, log):
    both = threading.Barrier(2)

    def side(request):
        both.wait(60)
        return "found-left" if "left is done" in request.text else "found-right"

    with OpenCode(tmp_path) as opencode:
        opencode.install(fold=False)
        opencode.install(project=opencode.project)
        turns = opencode.run(
            "Plan the login.",
            calls(push("inner")),
            calls(as_session("left", scope="isolated"), as_session("right", scope="isolated")),
            side,
            side,
            Reply("prompt is too long", status=400),
            calls(pop("planned")),
            "Done.",
            words=["--agent", "plan"],
            status=1,  # OpenCode reports the provider's refusal, although it recovers from it
        )
    for request in turns:
        holds(request, "<system-reminder>")
    holds(opencode.summaries[0], "found-left found-right")
    holds(turns[5], "<evs-brief summary-1")
    holds(turns[6], "login. planned", "summary-1 found-")
    assert opencode.warnings == []
    history = History(log, log.find(opencode.session))
    assert len(history.turns()) == 5
    assert [r.trigger for r in history.state.reductions if r.kind == "compaction"] == ["overflow"]


@pytest.fixture
def kill(tmp_path):
    """A step of the model's, during which evs dies."""
    pid = tmp_path / "pid"
    # Python runs this as it starts, so the test knows which process is its own evs.
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, pathlib\npathlib.Path({str(pid)!r}).write_text(str(os.getpid()))\n"
    )

    def kill(request):
        os.kill(int(pid.read_text()), signal.SIGKILL)
        return calls(echo("inside"))

    return kill


def test_opencode_goes_on_when_evs_is_killed_and_evs_catches_up(tmp_path, log, kill):
    with OpenCode(tmp_path) as opencode:
        opencode.install()
        first = opencode.run(
            "Fix the login.",
            calls(echo("root")),
            calls(push("inner")),
            kill,
            calls(pop("found-it")),
            "Done.",
        )
        holds(first[2], "<evs-brief", "root-output")
        holds(first[4], "root-output inside-output found-it", "<evs-")
        [warning] = opencode.warnings
        assert "SIGKILL" in warning
        [second] = opencode.run("And now?", "Nothing.", again=True)
    holds(second, "root-output found-it Done. now?", "inside-output")
    assert opencode.warnings == []
    assert len(History(log, log.find(opencode.session)).turns()) == 6


def test_a_compaction_while_evs_is_down_loses_nothing_from_before_a_frame(tmp_path, kill):
    with OpenCode(tmp_path, "anthropic", compaction={"preserve_recent_tokens": 150}) as opencode:
        opencode.install()
        opencode.run(
            "Fix the login.",
            calls(echo("root")),
            calls(push("inner")),
            calls(echo("early")),
            calls(echo("tail"), input_tokens=FULL),
            kill,
            calls(pop("found-it")),
            calls(echo("after")),
            calls(echo("late"), input_tokens=FULL),
            "Done.",
        )
        assert "lacks what came before the frame" in opencode.warnings[1]
        holds(opencode.summaries[1], absent="root-output")
        [back] = opencode.run("And now?", "Nothing.", again=True)
    holds(back, "root-output found-it summary-2", "early-output")


def test_without_a_working_evs_the_request_is_opencodes_own(tmp_path, log):
    with OpenCode(tmp_path) as opencode:
        [plain] = opencode.run("Hello.", "Hi.")
        opencode.install()

        def check(cause):
            [request] = opencode.run("Hello.", "Hi.")
            assert request.body == plain.body
            [warning] = opencode.warnings
            assert cause in warning

        with log.locked("any"):
            check("held by another writer")
        (tmp_path / "sitecustomize.py").write_text("import time\ntime.sleep(120)\n")
        opencode.environ["EVS_WAIT_S"] = "1"
        check("no answer in 1 s")
        plugin = install.plugin_path(None)
        plugin.write_text(plugin.read_text().replace(sys.executable, str(tmp_path / "gone")))
        check("is missing")
