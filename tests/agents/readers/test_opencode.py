import shutil
import sqlite3
from contextlib import closing

import pytest

from evs.agents.importer.batch import import_default_locations, import_paths
from evs.agents.readers.opencode.messages import INTERRUPTED, PRUNED
from evs.agents.readers.opencode.user_text import COMPACTION_QUESTION, MEDIA_CAPTION
from evs.agents.readers.opencode.wording import BUILD_REMINDER, PLAN_REMINDER
from evs.eventstore import imports
from evs.eventstore.events import OutputTruncated
from tests.support.agent_logs import (
    export,
    imported,
    prompt,
    reply,
    save,
    save_database,
    seen,
    text,
    texts,
    tool,
)
from tests.support.requirements import RECORDINGS

ASKED = {"description": "Count snails", "prompt": "Count the snails."}
TASK = tool("t", "<task_result>\nNine.\n</task_result>", "task", 2, input=ASKED, sessionId="ses_b")
PARENT = export("ses_a", prompt(1, "Weed."), reply(2, TASK), reply(3, "Done."))
CHILD = export("ses_b", prompt(2.1, "Count the snails."), reply(2.2, "Nine."), parent="ses_a")


def read(log, tmp_path, *messages, status=None):
    return imported(log, save(tmp_path / "a.json", export("ses_a", *messages)), status=status)


def test_only_what_the_person_typed_is_theirs(log, tmp_path):
    parts = "Read @beds", text("Bed one", synthetic=True), text("A toast", ignored=True)
    history = read(log, tmp_path, prompt(1, *parts), reply(2, "Read."))
    assert seen(history, 1) == [("person", "Read @beds"), ("harness", "Bed one")]


@pytest.mark.parametrize(("total", "output"), [(132, 7), (135, 10), (None, 10)])
def test_the_total_tells_whether_output_holds_the_reasoning(log, tmp_path, total, output):
    answer = reply(2, "Done.")
    answer["parts"][-1]["tokens"]["total"] = total
    usage = read(log, tmp_path, prompt(1, "Weed."), answer).call(1).usage
    assert (usage.prompt, usage.output) == (125, output)


def test_a_prune_holds_only_for_later_calls_and_is_appended(log, tmp_path):
    def story(pruned):
        return prompt(1, "Weed."), reply(2, tool("c", "nettles", pruned=pruned)), reply(3, "Done.")

    read(log, tmp_path, *story(None))
    read(log, tmp_path, *story(4), status="grown")
    history = read(log, tmp_path, *story(4), prompt(5, "More."), reply(6, "No."), status="grown")
    assert (texts(history, 2)[2], texts(history, 3)[2]) == ("nettles", PRUNED)


def test_a_compaction_puts_its_kept_tail_after_the_summary(log, tmp_path):
    history = read(
        log,
        tmp_path,
        *(prompt(1, "Weed."), reply(2, "Done."), prompt(3, "Water."), reply(4, "Wet.")),
        prompt(5, {"type": "compaction", "auto": True, "tail_start_id": "msg_3"}),
        reply(6, "We weeded.", summary=True, parentID="msg_5"),
        prompt(7, text("Go on.", synthetic=True)),
        reply(8, "Finished."),
    )
    assert seen(history, 3) == [
        ("harness", COMPACTION_QUESTION),
        ("summary", "We weeded."),
        ("person", "Water."),
        ("model", "Wet."),
        ("harness", "Go on."),
    ]
    assert [r.trigger for r in history.state.reductions] == ["auto"]


def test_a_failed_summary_compacts_nothing(log, tmp_path):
    failed = reply(3, "We", summary=True, parentID="msg_2", done=False, error={"name": "APIError"})
    history = read(log, tmp_path, prompt(1, "Weed."), prompt(2, {"type": "compaction"}), failed)
    assert texts(history) == ["Weed.", COMPACTION_QUESTION]
    assert not history.state.reductions


def test_an_aborted_reply_is_sent_with_its_unfinished_tool_as_an_error(log, tmp_path):
    running = {"type": "tool", "tool": "bash", "callID": "c", "state": {"status": "running"}}
    aborted = reply(2, running, done=False, error={"name": "MessageAbortedError"})
    history = read(log, tmp_path, prompt(1, "Weed."), aborted, prompt(3, "Stop."), reply(4, "Yes."))
    assert texts(history, 1) == ["Weed.", "bash {}", INTERRUPTED, "Stop."]


def test_a_streaming_reply_and_the_prompt_queued_behind_it_wait(log, tmp_path):
    first, queued = prompt(1, "Weed."), prompt(3, "Then water.")
    assert texts(read(log, tmp_path, first, reply(2, "Do", done=False), queued)) == ["Weed."]
    history = read(log, tmp_path, first, reply(2, "Done."), queued, status="grown")
    assert texts(history) == ["Weed.", "Done.", "Then water."]


@pytest.mark.parametrize("saved", [True, False])
def test_a_spilled_output_is_kept_whole_if_its_file_is_there(log, tmp_path, saved):
    if saved:
        (tmp_path / "tool-output").mkdir()
        (tmp_path / "tool-output" / "tool_1").write_text("one two three")
    cut = tool("c", "…three", outputPath="/elsewhere/tool-output/tool_1")
    history = read(log, tmp_path, prompt(1, "Count."), reply(2, cut))
    [event] = [r.event for r in history.state.records if isinstance(r.event, OutputTruncated)]
    assert texts(history)[-1] == "…three"
    assert history.originals([event.target])[0].text == ("one two three" if saved else "…three")
    assert event.whole is saved


def test_a_childs_export_yields_its_parent_with_the_child_as_a_frame(log, tmp_path):
    save(tmp_path / "one.json", PARENT)
    history = imported(log, save(tmp_path / "two.json", CHILD))
    child = history.frame("ses_b")
    assert history.session == "ses_a"
    assert (history.goal(child).title, history.summary(child)) == ("Count snails", "Nine.")
    assert seen(history, 1, "ses_b") == [("model", "Count the snails.")]


def test_a_child_shows_while_it_runs_and_its_end_is_appended(log, tmp_path):
    save(tmp_path / "b.json", CHILD)
    history = read(log, tmp_path, prompt(1, "Weed."), reply(2, TASK, done=False))
    assert history.frame("ses_b").status == "active"
    history = read(log, tmp_path, *PARENT["messages"], status="grown")
    assert history.frame("ses_b").status == "completed"


def test_a_task_that_names_an_earlier_child_resumes_it(log, tmp_path):
    again = tool("u", "Ten.", "task", 4, input=ASKED, sessionId="ses_b")
    later = [*CHILD["messages"], prompt(4.1, "Again."), reply(4.2, "Ten.")]
    save(tmp_path / "b.json", CHILD | {"messages": later})
    history = read(log, tmp_path, *PARENT["messages"], reply(4, again))
    pops = [r for r in history.state.reductions if r.kind == "pop"]
    assert [pop.before.length for pop in pops] == [2, 4]


def test_a_database_and_its_exports_are_one_session(log, tmp_path):
    imported(log, save_database(tmp_path / "data" / "opencode.db", PARENT, CHILD))
    imported(log, save(tmp_path / "lone" / "a.json", PARENT), status="unchanged")
    save(tmp_path / "both" / "b.json", CHILD)
    imported(log, save(tmp_path / "both" / "a.json", PARENT), status="unchanged")


def test_the_database_is_found_left_as_it_is_and_gives_no_credentials(log, tmp_path, monkeypatch):
    path = save_database(tmp_path / "opencode" / "opencode.db", PARENT, CHILD)
    before = path.read_bytes()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert [(r.session, r.status) for r in import_default_locations(log)] == [("ses_a", "new")]
    kept = imports.load_files(log, "ses_a").files
    assert sorted(kept) == ["ses_a.json", "ses_b.json"]
    assert b"made-up-token" not in b"".join(kept.values())
    assert path.read_bytes() == before


def test_rows_that_change_under_a_running_writer(log, tmp_path):
    path = save_database(
        tmp_path / "opencode.db", export("ses_a", prompt(1, "Weed."), reply(2, "A"))
    )
    imported(log, path)
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("UPDATE part SET data = replace(data, 'Weed.', 'Weed it all.')")
        assert texts(imported(log, path, status="unchanged"))[0] == "Weed."
        writer.commit()
        assert texts(imported(log, path, status="superseded"))[0] == "Weed it all."


def test_a_damaged_row_is_reported_and_an_unknown_part_counted(log, tmp_path):
    story = export("ses_a", prompt(1, "Weed.", "Spoilt"), reply(2, {"type": "hologram"}, "Done."))
    path = save_database(tmp_path / "opencode.db", story)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE part SET data = '{' WHERE data LIKE '%Spoilt%'")
    [result] = import_paths(log, [path])
    assert result.unknown == {"part hologram": 1}
    assert [problem.split(":")[0] for problem in result.problems] == ["ses_a.json, message 1"]


def test_another_programs_database_is_no_log(log, tmp_path):
    with closing(sqlite3.connect(tmp_path / "notes.db")) as db:
        db.execute("CREATE TABLE note(time_created)")
    assert [result.status for result in import_paths(log, [tmp_path])] == ["skipped"]


def test_a_fork_repeats_its_calls_keys(log, tmp_path):
    first = read(log, tmp_path, prompt(1, "Weed."), reply(2, "Done."))
    copy = export("ses_f", prompt(1, "Weed."), reply(2, "Done.", id="msg_new"), reply(3, "Done."))
    fork = imported(log, save(tmp_path / "f.json", copy))
    assert first.call(1).event.key == fork.call(1).event.key != fork.call(2).event.key


@pytest.mark.corpus
def test_the_recording_is_the_same_from_the_database_and_the_exports(log, tmp_path):
    recording = RECORDINGS / "opencode"
    shutil.copytree(recording / "log" / "tool-output", tmp_path / "tool-output")
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as db:
        db.executescript((recording / "log" / "opencode.sql").read_text())
    imported(log, tmp_path / "opencode.db")
    imported(log, recording / "log", status="unchanged")


def test_a_reply_that_never_ended_is_not_left_out_in_silence(run, tmp_path):
    stuck = export("ses_a", prompt(1, "Weed."), reply(2, "Do", done=False))
    assert "the last reply has not ended" in run("import", save(tmp_path / "a.json", stuck)).stderr
    ended = export("ses_a", prompt(1, "Weed."), reply(2, "Done."))
    assert not run("import", save(tmp_path / "a.json", ended)).stderr


def test_a_later_lone_export_keeps_the_children_that_came_with_the_database(log, tmp_path):
    imported(log, save_database(tmp_path / "data" / "opencode.db", PARENT, CHILD))
    later = export("ses_a", *PARENT["messages"], prompt(4, "Water."), reply(5, "Wet."))
    history = imported(log, save(tmp_path / "lone" / "a.json", later), status="grown")
    assert texts(history)[-1] == "Wet."
    assert seen(history, 1, "ses_b") == [("model", "Count the snails.")]
    assert "ses_b.json" in imports.load_files(log, "ses_a").files


@pytest.mark.parametrize(
    ("version", "provider", "output"),
    [("1.3.15", "openai", 7), ("1.3.16", "openai", 10), ("1.1.20", "google", 10)],
)
def test_without_a_total_the_version_tells(log, tmp_path, version, provider, output):
    old = export("ses_a", prompt(1, "Weed."), reply(2, "Done.", providerID=provider))
    old["info"]["version"] = version
    assert imported(log, save(tmp_path / "a.json", old)).call(1).usage.output == output


def test_a_reply_that_began_and_was_cut_off_is_a_call_without_usage(log, tmp_path):
    cut = reply(2, {"type": "step-start"}, "Ha", done=False, error={"name": "MessageAbortedError"})
    history = read(log, tmp_path, prompt(1, "Weed."), cut, prompt(3, "On."), reply(4, "Yes."))
    assert [call.reported_tokens for call in history.turns()] == [None, 125]


@pytest.mark.parametrize(
    ("provider", "sent"),
    [
        ("anthropic", [("tool", "Read.\n[image: image/png]")]),
        ("local", [("tool", "Read."), ("harness", f"{MEDIA_CAPTION}\n[image: image/png]")]),
    ],
)
def test_a_picture_follows_the_results_where_they_take_none(log, tmp_path, provider, sent):
    look = tool("c", "Read.")
    look["state"]["attachments"] = [{"mime": "image/png", "url": "data:image/png;base64,AAAA"}]
    assert seen(read(log, tmp_path, reply(1, look, providerID=provider)))[1:] == sent


def test_another_model_gets_reasoning_as_text(log, tmp_path):
    first = reply(1, {"type": "reasoning", "text": "Hm."}, "Yes.", providerID="local")
    other = reply(2, "No.", providerID="local", modelID="large")
    history = read(log, tmp_path, first, other, reply(3, "Yes.", providerID="local"))
    assert (texts(history, 2), texts(history, 3)[0]) == (["Hm.Yes."], "Hm.\nYes.")


def test_only_the_latest_prompt_has_the_reminder_of_plan_mode(log, tmp_path):
    story = []
    for number, agent in ((1, "plan"), (3, "build"), (5, "build")):
        story += prompt(number, agent), reply(number + 1, "Ok.", agent=agent)
        story[-2]["info"]["agent"] = agent
    read(log, tmp_path, *story[:4])
    history = read(log, tmp_path, *story, status="grown")
    assert seen(history, 1) == [("person", "plan"), ("harness", PLAN_REMINDER.text)]
    assert texts(history, 3) == ["plan", "Ok.", "build", "Ok.", "build", BUILD_REMINDER.text]
