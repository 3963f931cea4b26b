"""What the process behind the plugin makes of each thing that can happen in a session."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evs.agents.importer.batch import import_bytes
from evs.agents.opencode.chat import id_of
from evs.agents.readers.opencode.messages import PRUNED
from evs.eventstore.log import Log
from evs.projections.context import context_of_call
from evs.runtime.maintenance.verification import verify
from tests.support.fake_opencode import FakeOpenCode, work
from tests.support.opencode_process import pop, push


@pytest.fixture
def agent(log, tmp_path):
    agent = FakeOpenCode(log, str(tmp_path))
    agent.user("Fix the login.")
    return agent


def replayed(agent):
    history = agent.history
    contexts = [context_of_call(history, call) for call in history.turns()]
    return [[item.text for item in context.items if item.message] for context in contexts]


def statuses(agent):
    return [frame.status for frame in agent.history.state.root.walk()][1:]


def test_a_session_without_frames_is_sent_as_it_is(agent):
    agent.reply("Looking.", work("a \ud800 b"), work("c"))
    assert agent.ask("request", messages=agent.listed) == {"messages": [0, 1]}


def test_a_wrong_step_is_answered_with_what_to_do(agent):
    agent.reply(pop("early"), ("frame_push", {"name": "x"}))
    assert "nothing to pop" in agent.sees()
    assert "unknown field `name`. frame_push takes: title" in agent.sees()
    assert agent.ask("read", tool="recall", args={"frame": "f9"})["text"].startswith("Error: ")


def test_a_planned_frame_is_blocked_and_resumed(agent):
    agent.reply(("frame_plan", {"frames": [{"title": "one"}]}))
    agent.reply(("frame_start", {"frame": "f1"}))
    agent.reply(work("inside"), pop("stuck", status="blocked"))
    assert "inside" not in agent.sees()
    agent.reply(("frame_start", {"frame": "f1", "note": "key found"}))
    assert "inside" in agent.sees()
    assert "key found" in agent.sees()


def test_what_the_user_typed_in_a_frame_outlasts_its_pop(agent):
    agent.reply(push("outer"), push("next"))
    agent.reply(push("inner"))
    agent.reply("Which file?")
    agent.user("Never touch the billing tables.")
    agent.reply(work("inside"), pop("found"))
    assert agent.sees().count("<evs-user>Never touch the billing tables.") == 1
    agent.reply(pop("fixed"))
    agent.reply(pop("also done"))
    agent.restart()
    for _ in range(2):
        assert agent.sees().count("<evs-user>") == agent.sees().count("Never touch") == 1
        agent.reply(work("more"))
    assert "inside" not in agent.sees()


def test_an_interrupted_push_opens_no_frame(agent):
    agent.reply((*push("one"), {"status": "running"}))
    assert "interrupted" in agent.sees()
    assert statuses(agent) == []


def test_undo_goes_back_into_a_popped_frame_and_out_of_a_pushed_one(agent):
    agent.reply(push("one"))
    agent.reply(work("kept"), "Which way?")
    before = agent.request()
    prompt = agent.user("Left.")
    agent.reply(pop("went left"))
    agent.reply(push("two"))
    agent.reply("There.")
    agent.idle()
    agent.undo(prompt)
    agent.idle(whole=True)
    agent.user("Right.")
    assert agent.request() == [*before, "Right."]
    assert statuses(agent) == ["active", "invalidated"]
    agent.reply(pop("went right"))
    assert "went right" in agent.sees()
    assert "went left" not in agent.sees()


def test_a_prune_is_a_mask_and_spares_a_frames_summary(agent):
    reply = agent.reply(work("long output"), push("one"))
    agent.reply(pop("found it"))
    agent.request()
    for part in reply["parts"]:
        part["state"]["time"]["compacted"] = 5
    assert PRUNED in agent.request()
    assert "found it" in agent.sees()
    assert [r.kind for r in agent.history.state.reductions] == ["push", "pop", "mask"]


def test_plan_modes_reminder_is_recorded_and_reaches_a_frame(agent):
    notice = {"type": "text", "text": "<system-reminder>Read only.", "synthetic": True}
    agent.reply(work("a"))
    agent.listed[0]["parts"].append(notice)
    agent.reply(push("one"))
    agent.reply(work("b"))
    agent.reply(pop("done"))
    agent.listed[0]["parts"].remove(notice)
    agent.reply("Done.")
    agent.idle()
    assert [texts.count(notice["text"]) for texts in agent.sent] == [0, 1, 1, 1, 0]
    assert replayed(agent) == agent.sent


def test_what_a_compaction_hid_comes_back_with_its_signature_and_pictures(agent):
    signed = {"anthropic": {"signature": "sig"}}
    picture = {"type": "file", "mime": "image/png", "url": "data:image/png;base64,AAAA"}
    agent.reply(
        {"type": "reasoning", "text": "Hm.", "metadata": signed},
        work("shot", attachments=[picture]),
        push("one"),
    )
    agent.reply(work("inside"))
    agent.compact("so far")
    agent.reply(pop("found it"))
    agent.restart()
    agent.request()
    thinking, shot, _ = agent.outgoing[1]["parts"]
    assert (thinking["metadata"], shot["state"]["attachments"]) == (signed, [picture])

    shown, added = agent.compact("all of it")
    assert "Fix the login." in shown
    assert "another frame's work" in added
    asked, summary, note, prompt = agent.request()
    assert (asked, summary, prompt) == ("What did we do so far?", "all of it", "Continue.")
    assert "<evs-user>Fix the login.</evs-user>" in note


def test_a_summary_written_without_evs_replaces_only_what_its_writer_read(agent):
    agent.reply(work("before the frame"), push("one"))
    agent.reply(work("inside"))
    agent.compact("so far")
    agent.reply(pop("found it"))
    for turn in ("first", "second"):
        agent.reply(work(f"{turn} output"))
        agent.restart()
        marker = agent.add("user", [{"type": "compaction"}])
        said = [{"type": "text", "text": f"{turn} summary"}]
        agent.listed = [marker, agent.add("assistant", said, summary=True, parentID=id_of(marker))]
        agent.user("Continue.")
        agent.idle(whole=True)
        seen = agent.sees()
        assert all(text in seen for text in ("before the frame", "found it", f"{turn} summary"))
        assert not any(text in seen for text in ("inside", "first output", "second output"))
    assert "first summary" not in seen
    shown, _ = agent.compact("all of it")
    assert "before the frame" in shown and "before the frame" not in agent.sees()


def test_a_compaction_leaves_a_frame_alone_that_lies_in_its_tail(agent):
    agent.reply(push("one"))
    agent.reply(work("inside"))
    before = agent.request()
    agent.compact("so far", keep=1)
    assert agent.request() == [*before, "Continue."]


def test_a_spilled_output_is_kept_whole(agent, tmp_path):
    file = tmp_path / "tool-output" / "tool_1"
    file.parent.mkdir()
    file.write_text("head and tail")
    agent.reply(work("tail", metadata={"outputPath": str(file)}))
    assert agent.request()[-1] == "tail"
    assert "head and tail" in agent.ask("read", tool="recall", args={"frame": "root"})["text"]


def test_a_failed_child_session_is_popped_with_the_frames_left_open_in_it(agent, log, tmp_path):
    agent.request()
    agent.ask("push", child="ses_2", call="run", args={"title": "one", "scope": "wrong"})
    child = FakeOpenCode(log, str(tmp_path), "ses_2", agent)
    child.user("one")
    child.reply(pop("early"))
    assert "give its summary as your reply" in child.sees()
    child.reply(push("two"))
    child.idle()
    state = {"id": "run", "status": "error", "error": "Aborted"}
    agent.reply(("frame_run", {"title": "one"}, state))
    assert 'status="failed"' in agent.sees()
    assert statuses(agent) == ["failed", "failed"]


def test_a_pop_beside_a_child_session_waits_for_its_answer(agent):
    agent.reply(push("one"))
    agent.request()
    agent.ask("push", child="ses_2", call="run", args={"title": "two"})
    agent.reply(pop("done"), ("frame_run", {"title": "two"}, {"id": "run", "output": "found"}))
    agent.idle()
    pops = [r.trigger for r in agent.history.state.reductions if r.kind == "pop"]
    assert pops == statuses(agent) == ["completed", "completed"]


def test_a_subagent_can_be_given_a_second_task(agent, log, tmp_path):
    child = FakeOpenCode(log, str(tmp_path), "ses_2", agent)
    for answer in ("first", "second"):
        child.user("Look.")
        child.reply(answer)
        child.idle()
        output = f"<task_result>{answer}</task_result>"
        agent.reply(("task", {}, {"output": output, "metadata": {"sessionId": "ses_2"}}))
        agent.idle()
    history = agent.history
    assert history.summary(history.frame("ses_2")) == "second"
    assert child.sent[-1] == ["Look.", "first", "Look."]


def test_an_imported_session_is_taken_over_whole(agent, log):
    agent.add("assistant", [{"type": "text", "text": "Earlier."}])
    export = {"info": agent.sessions[0] | {"time": {"created": 1}}, "messages": agent.stored}
    assert import_bytes(log, json.dumps(export).encode()).status == "new"
    agent.idle(whole=True)
    agent.user("More.")
    assert agent.request() == ["Fix the login.", "Earlier.", "More."]
    assert [stream.writer for stream in log.sessions()] == ["plugin"]
    assert "did not build" in context_of_call(agent.history, agent.history.call(1)).note


def test_what_was_erased_or_deleted_is_not_recorded_again(agent, run):
    agent.user("Use hunter2-secret.")
    agent.reply(work("hunter2-secret"))
    agent.idle()
    run("erase", "hunter2-secret", "--yes")
    agent.reply("Done.")
    agent.idle()
    assert "hunter2" not in run("dump", "ses_1").stdout
    run("delete", "ses_1", "--yes")
    assert agent.ask("request", messages=agent.listed) == {}


@pytest.mark.parametrize("restarts", [False, True])
def test_erased_text_is_kept_out_of_whatever_repeats_it(agent, log, run, tmp_path, restarts):
    agent.user("hunter2-secret")
    agent.reply("Noted.")
    agent.compact("A password was given.")
    for _ in range(9):
        agent.reply("Working.")
    run("erase", "hunter2-secret", "--yes")
    if restarts:
        agent.restart()
    agent.add("assistant", [{"type": "text", "text": "It was hunter2-secret."}])
    agent.idle()
    agent.reply(("bash", {"command": "login hunter2-secret"}, {"output": "ok"}))
    agent.request()
    for _ in range(2):
        agent.ask("sent", system=["The password is hunter2-secret."])
    dump = run("dump", "ses_1").stdout
    assert dump.count("The password is") == 1 and "login" in dump and "hunter2" not in dump
    fork = FakeOpenCode(log, str(tmp_path), "ses_fork")
    fork.stored = agent.stored
    fork.idle(whole=True)
    assert "hunter2" not in run("dump", "ses_fork").stdout


def test_an_imported_session_is_taken_over_without_what_was_erased(agent, log, run):
    agent.add("assistant", [{"type": "text", "text": "hunter2-secret"}])
    export = {"info": agent.sessions[0] | {"time": {"created": 1}}, "messages": agent.stored}
    import_bytes(log, json.dumps(export).encode())
    run("erase", "hunter2-secret", "--yes")
    agent.idle(whole=True)
    assert agent.history.stream.writer == "plugin" and "hunter2" not in run("dump", "ses_1").stdout


@pytest.mark.parametrize("tool", ["task", "frame_run"])
def test_child_sessions_that_ended_while_evs_was_down_are_recorded(agent, log, tmp_path, tool):
    def ran(parent, name):
        state = {"status": "completed", "input": {"title": name}, "output": f"{name} is done"}
        state["metadata"] = {"sessionId": name}
        parent.add("assistant", [{"type": "tool", "tool": tool, "callID": name, "state": state}])

    child = FakeOpenCode(log, str(tmp_path), "ses_2", agent)
    below = FakeOpenCode(log, str(tmp_path), "ses_3", child)
    child.user("Look.")
    below.user("Look closer.")
    below.add("assistant", [{"type": "text", "text": "Found."}])
    ran(child, "ses_3")
    ran(agent, "ses_2")
    ran(agent, "ses_deleted")
    agent.idle(whole=True)
    history = agent.history
    assert statuses(agent) == ["completed", "completed"]
    assert history.frame("ses_3").parent.id == "ses_2"
    assert len(history.turns(history.frame("ses_3"))) == 1 and not verify(log).problems


def test_boot_opens_a_new_session_with_the_last_ones_state(agent, log, tmp_path):
    agent.reply("Half done.")
    agent.idle()
    later = FakeOpenCode(log, str(tmp_path), "ses_2", boot=True)
    later.user("Go on.")
    boot, prompt = later.request()
    assert ("Fix the login." in boot, prompt) == (True, "Go on.")


STEPS = st.sampled_from(
    [
        "work",
        "outline",
        "inherit",
        "isolated",
        "pop",
        "pop",
        "batch",
        "prompt",
        "undo",
        "restart",
        0,
        2,
    ]
)


@given(st.lists(STEPS, max_size=25))
def test_any_session_replays_as_sent_with_its_pin_and_no_popped_work(steps):
    with Log(":memory:") as log:
        agent = FakeOpenCode(log, "/project")
        agent.user("Begin.")
        agent.reply(("context_pin", {"text": "rule"}))
        stack, gone, undo = [[]], [], None
        for number, step in enumerate(steps):
            output = f"<{number}>"
            if step in ("work", "batch"):
                pushing = [push("a")] if step == "batch" else []
                agent.reply(*pushing, work(output))
                stack[-1].append(output)
                stack += [[] for _ in pushing]
            elif step == "pop":
                agent.reply(pop("summary"))
                gone += stack.pop() if len(stack) > 1 else []
            elif step == "prompt":
                undo = agent.user("More."), [list(frame) for frame in stack], list(gone)
            elif step == "undo":
                if undo:
                    (prompt, stack, gone), undo = undo, None
                    agent.undo(prompt)
                    agent.user("Otherwise.")
            elif step == "restart":
                agent.restart()
            elif isinstance(step, int):
                agent.compact("so far", keep=step)
                stack[-1], undo = [], None
            else:
                agent.reply(push("a", scope=step))
                stack.append([])
            sees = agent.sees()
            assert sees.count(">rule</evs-pin>") == 1
            assert all(output in sees for output in stack[-1])
            assert not any(output in sees for output in gone)
            assert agent.history.state.current.depth == len(stack) - 1
        agent.idle()
        assert replayed(agent) == agent.sent
        assert not verify(log).problems
