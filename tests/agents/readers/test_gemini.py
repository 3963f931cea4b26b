import hashlib

import pytest

from evs.agents.importer.batch import import_default_locations, import_paths
from evs.projections.gaps import find_gaps
from evs.projections.user_messages import list_user_messages
from tests.support.agent_logs import (
    gemini,
    header,
    imported,
    response,
    save,
    save_lines,
    seen,
    texts,
    user,
)

NAME = "session-2026-06-01T09-00-5eed0001.jsonl"
SNAPSHOT = "<state_snapshot>We weeded.</state_snapshot>"
STORY = [user("1", "Weed."), gemini("2", "Looking.", ("c", "nettles")), gemini("3", "Done.")]


def read(log, folder, *records, status=None):
    return imported(log, save_lines(folder / NAME, [header(), *records]), status=status)


def turn(id, role, *parts):
    """A message as the CLI writes it into a new history."""
    return user(id, [{"text": p} if isinstance(p, str) else p for p in parts]) | {"type": role}


def test_both_file_forms_give_the_same_events(log, tmp_path):
    old = imported(log, save(tmp_path / "a" / "chat.json", header(messages=STORY)))
    assert texts(old, 2) == ["Weed.", "Looking.", "shell {}", "nettles"]
    read(log, tmp_path / "b", *STORY, status="unchanged")


def test_a_reply_that_is_written_again_with_its_tools_is_one_call_and_is_appended(log, tmp_path):
    early = [STORY[0], gemini("2", "Looking.")]
    read(log, tmp_path, *early)
    history = read(log, tmp_path, *early, *STORY[1:], status="grown")
    usages = [call.usage for call in history.turns()]
    assert [(u.input, u.cache_read, u.output) for u in usages] == [(40, 60, 7)] * 2


def test_a_result_that_is_logged_twice_is_sent_once_as_the_prompt_has_it(log, tmp_path):
    history = read(log, tmp_path, *STORY[:2], user("r", [response("c", "net…")]), STORY[2])
    assert texts(history, 2) == ["Weed.", "Looking.", "shell {}", "net…"]


@pytest.mark.parametrize("logged_first", [False, True])
def test_a_new_history_with_a_snapshot_is_a_compaction_that_keeps_its_tail(
    log, tmp_path, logged_first
):
    new = [
        turn("a", "user", SNAPSHOT),
        turn("b", "gemini", "Got it."),
        turn("c", "user", "Water."),
        turn("d", "gemini", "Wet."),
    ]
    before = [*STORY, user("4", "Water."), gemini("5", "Wet."), *(new if logged_first else [])]
    history = read(log, tmp_path, *before, {"$set": {"messages": new}}, gemini("6", "Next."))
    [reduction] = history.state.reductions
    left, entered = reduction.after.since(reduction.before)
    assert (reduction.kind, len(left), len(entered)) == ("compaction", 5, 2)
    assert seen(history, 4) == [
        ("summary", SNAPSHOT),
        ("model", "Got it."),
        ("person", "Water."),
        ("model", "Wet."),
    ]


def test_a_new_history_with_a_masked_output_is_a_mask(log, tmp_path):
    masked = "<tool_output_masked>gone</tool_output_masked>"
    new = [STORY[0], gemini("2", "Looking.", ("c", masked)), STORY[2]]
    history = read(log, tmp_path, *STORY, {"$set": {"messages": new}})
    assert [r.kind for r in history.state.reductions] == ["mask"]
    assert (texts(history, 2)[3], texts(history)[3]) == ("nettles", masked)


@pytest.mark.parametrize("undo", [{"$rewindTo": "4"}, {"$set": {"messages": STORY}}])
def test_an_undone_turn_leaves_the_context_but_still_counts(log, tmp_path, undo):
    history = read(log, tmp_path, *STORY, user("4", "Burn it."), gemini("5", "Lit."), undo)
    assert texts(history)[-1] == "Done."
    assert (len(history.turns()), history.state.reductions) == (3, [])


def test_a_patch_that_compacts_in_mid_call_keeps_the_tail_and_the_pending_result(log, tmp_path):
    call = {"functionCall": {"id": "d", "name": "shell", "args": {}}}
    new = [turn("a", "user", SNAPSHOT), turn("b", "user", "Water."), turn("e", "gemini", call)]
    before = [*STORY, user("4", "Water."), gemini("5", "", ("d", "wet"))]
    patch = {"$patch": {"removeIds": list("12345")}}
    after = [turn("6", "user", response("d", "wet")), gemini("7", "Next.")]
    history = read(log, tmp_path, *before, *new, patch, *after)
    [reduction] = history.state.reductions
    left, entered = reduction.after.since(reduction.before)
    assert (reduction.kind, len(left), len(entered)) == ("compaction", 5, 1)
    assert texts(history, 4) == [SNAPSHOT, "Water.", "shell {}", "wet"]


MASKED = "<tool_output_masked>gone</tool_output_masked>"
MASK = {"id": "2", "toolCalls": [{"id": "c", "result": [response("c", MASKED)]}]}


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ({"updates": [MASK]}, ["Weed.", "Looking.", "shell {}", MASKED, "Done."]),
        ({"id": "1", "content": "Hoe."}, ["Hoe.", "Looking.", "shell {}", "nettles", "Done."]),
        ({"removeIds": ["2", "absent"]}, ["Weed.", "Done."]),
        ({"orderIds": ["2", "1"]}, ["Done.", "Looking.", "shell {}", "nettles", "Weed."]),
    ],
)
def test_a_patch_changes_later_calls_only(log, tmp_path, patch, expected):
    read(log, tmp_path, *STORY)
    history = read(log, tmp_path, *STORY, {"$patch": patch}, status="grown")
    assert texts(history) == expected
    assert texts(history, 2) == ["Weed.", "Looking.", "shell {}", "nettles"]


def test_a_prompt_that_a_patch_removes_is_lost_and_not_taken_back(log, tmp_path):
    history = read(log, tmp_path, *STORY, {"$patch": {"removeIds": ["1"]}})
    assert [(m.text, m.is_visible) for m in list_user_messages(history)] == [("Weed.", False)]


def test_a_picture_is_sent_once_where_the_prompt_has_it(log, tmp_path):
    picture = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
    reply = gemini("2", "", ("c", "shot"), ("d", "text"))
    reply["toolCalls"][0]["result"].append(picture)
    results = turn("3", "user", response("c", "shot"), response("d", "text"), picture)
    history = read(log, tmp_path, STORY[0], reply, results, {"$patch": {"removeIds": ["1"]}})
    assert seen(history)[1:] == [("tool", "shot"), ("tool", "text"), ("tool", "[image: image/png]")]


def test_added_text_commands_and_notices_are_not_the_persons_words_in_the_context(log, tmp_path):
    history = read(
        log,
        tmp_path,
        {"$set": {"messages": [turn("0", "user", "<session_context>June</session_context>")]}},
        user("1", "/model flash"),
        user("2", "An update is ready.") | {"type": "info"},
        turn("3", "user", "Read @beds", "\n--- Content from referenced files ---", "Bed one"),
    )
    assert [origin for origin, _ in seen(history)] == ["harness", "person", "harness"]


def test_a_subagents_file_yields_its_parent_and_its_return_is_appended(log, tmp_path):
    records = [header("kid", kind="subagent"), user("k1", "Count snails."), gemini("k2", "Nine.")]
    child = save_lines(tmp_path / "5eed0001-aaaa" / "kid.jsonl", records)
    assert read(log, tmp_path, STORY[0]).frame("kid").status == "active"
    save_lines(tmp_path / NAME, [header(), STORY[0], gemini("2", "", ("c", "9"), agentId="kid")])
    history = imported(log, child, status="grown")
    assert history.summary(history.frame("kid")) == "9"
    assert seen(history, 1, "kid") == [("model", "Count snails.")]


def test_files_with_one_session_id_are_one_session(log, tmp_path):
    save(tmp_path / NAME.removesuffix("l"), header(messages=STORY[:1]))
    save_lines(tmp_path / NAME, [header(), *STORY])
    save_lines(tmp_path / NAME.replace("09-00", "10-00"), [header(), user("9", "Afresh.")])
    history = imported(log, tmp_path)
    assert (len(history.turns()), texts(history)) == (2, ["Afresh."])


def test_a_counter_in_a_files_name_orders_the_files_of_one_minute(log, tmp_path):
    for counter in ("", "2-", "10-"):
        name = NAME.replace("5eed", f"{counter}5eed")
        save_lines(tmp_path / name, [header(), user(counter, f"{counter}Go."), STORY[2]])
    history = imported(log, tmp_path)
    assert [texts(history, call) for call in (1, 2, 3)] == [["Go."], ["2-Go."], ["10-Go."]]


def test_the_project_is_found_from_its_hash(log, tmp_path):
    about = header(projectHash=hashlib.sha256(b"/srv/garden").hexdigest())
    path = save_lines(tmp_path / NAME, [about, user("1", "Read /srv/garden/beds/one.txt")])
    assert imported(log, path).info().folder == "/srv/garden"


@pytest.mark.parametrize("root", [".gemini", ".cache/.gemini"])
def test_chats_are_found_under_the_clis_home(log, tmp_path, monkeypatch, root):
    project = tmp_path / root / "tmp" / "garden"
    path = save_lines(project / "chats" / NAME, [header(), *STORY])
    (project / ".project_root").write_text("/garden")
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    assert [result.status for result in import_default_locations(log)] == ["new"]
    assert imported(log, path, status="unchanged").info().folder == "/garden"


def test_unknown_records_are_counted(log, tmp_path):
    records = [{"$pin": 1}, {"$patch": {"hide": []}}, user("1", "") | {"type": "song"}]
    path = save_lines(tmp_path / NAME, [header(), *records])
    assert import_paths(log, [path])[0].unknown == {"$pin": 1, "$patch": 1, "type song": 1}


def test_a_document_that_is_cut_short_is_refused_with_the_cause(log, tmp_path):
    path = save(tmp_path / "chat.json", header(messages=STORY))
    path.write_text(path.read_text()[:-20])
    assert "not valid JSON" in import_paths(log, [path])[0].error


def test_a_compaction_that_a_json_document_does_not_record_is_a_gap(log, tmp_path):
    full, compacted = gemini("2", "Weeded."), gemini("4", "Wet.")
    full["tokens"] = {"input": 500_000, "output": 5}
    compacted["tokens"] = {"input": 150_000, "output": 5}
    chat = header(messages=[user("1", "Weed."), full, user("3", "Water."), compacted])
    history = imported(log, save(tmp_path / "chat.json", chat))
    assert [gap.kind for gap in find_gaps(history)] == ["drop"]
