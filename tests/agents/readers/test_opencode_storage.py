"""The folder of JSON files that OpenCode kept before it had a database."""

import json
import shutil

import pytest

from evs.agents.importer.batch import import_default_locations, import_paths
from tests.support.agent_logs import (
    export,
    imported,
    prompt,
    reply,
    save,
    save_database,
    texts,
    tool,
)
from tests.support.requirements import CORPUS

TASK = tool("t", "Nine.", "task", 2, sessionId="ses_b")
PARENT = export("ses_a", prompt(1, "Weed."), reply(2, TASK), reply(3, "Done."))
CHILD = export("ses_b", prompt(2.1, "Count."), reply(2.2, "Nine."), parent="ses_a")


def save_storage(data, *exports):
    root = data / "storage"
    for one in exports:
        session = one["info"]["id"]
        save(root / "session/global" / f"{session}.json", one["info"] | {"projectID": "global"})
        for message in one["messages"]:
            name, own = message["info"]["id"], {"sessionID": session}
            save(root / "message" / session / f"{name}.json", message["info"] | own)
            for number, part in enumerate(message["parts"]):
                part = {"id": f"prt_{number}", **part, **own}
                save(root / "part" / name / f"{part['id']}.json", part)
    return root


def test_the_folder_is_one_session_with_its_child_and_nothing_skipped(log, tmp_path):
    root = save_storage(tmp_path, PARENT, CHILD)
    assert [(r.status, r.session) for r in import_paths(log, [root])] == [("new", "ses_a")]
    assert texts(imported(log, root, status="unchanged"), 1, "ses_b") == ["Count."]


def test_a_new_message_is_appended(log, tmp_path):
    root = save_storage(tmp_path, PARENT)
    imported(log, root)
    save_storage(tmp_path, export("ses_a", prompt(10, "More.")))
    assert texts(imported(log, root, status="grown"))[-1] == "More."


@pytest.mark.parametrize(
    "piece", ["session/global/ses_b.json", "message/ses_b/msg_2.1.json", "part/msg_2.1/prt_0.json"]
)
def test_any_one_file_names_its_session_and_alone_says_what_is_missing(run, tmp_path, piece):
    path = save_storage(tmp_path / "data", PARENT, CHILD) / piece
    context = run.json("replay", path)
    assert (context["session"], context["frame"]) == ("ses_a", "ses_b")
    assert "whole `storage` folder" in run("replay", shutil.copy(path, tmp_path), status=1).stderr


def test_it_is_found_in_its_usual_place_unless_the_database_has_it(log, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    left_behind = export("ses_c", prompt(7, "Water."))
    root = save_storage(tmp_path / "opencode", PARENT, left_behind)
    save_database(tmp_path / "opencode/opencode.db", export("ses_a", prompt(1, "Dig.")))
    assert [result.session for result in import_default_locations(log)] == ["ses_a", "ses_c"]
    assert [result.status for result in import_paths(log, [root])] == ["unchanged"] * 2


def test_a_damaged_part_is_reported_and_the_rest_imports(log, tmp_path):
    root = save_storage(tmp_path, PARENT)
    (root / "part/msg_3/prt_0.json").write_text('{"id": "prt_0", "ty')
    [result] = import_paths(log, [root])
    assert (result.status, len(result.problems)) == ("new", 1)


@pytest.mark.corpus
def test_a_real_session_replays_as_its_export_does(run, tmp_path):
    [path] = CORPUS.glob("opencode/session-bridge/*.json")
    root = save_storage(tmp_path, json.loads(path.read_bytes()))
    assert run.json("replay", root) == run.json("replay", path, "--store", ":memory:")
