import pytest

import evs
from evs.agents.importer.batch import import_paths
from evs.errors import NotFound
from evs.eventstore.bodies import Remark
from evs.eventstore.events import Pinned
from evs.eventstore.records import Draft
from evs.runtime.maintenance.verification import verify
from tests.support.stores import claude_log, said, stored_bytes, texts

pytestmark = pytest.mark.usefixtures("location")


def listed(run):
    return sorted(session["id"] for session in run.json("sessions"))


def test_a_deleted_session_is_gone_and_no_import_brings_it_back(log, run, tmp_path):
    path = tmp_path / "a.jsonl"
    for greeting in ("private one", "private two"):
        import_paths(log, [claude_log(path, greeting)])
    pin = Draft(Pinned(session="logged"), Remark("private pin"))
    log.append(log.project_stream(tmp_path), [pin])
    log.start("other", [said("public")])
    run("export", tmp_path / "out", "--show-secrets")

    assert "would delete logged" in run("delete", "log").stdout
    assert listed(run) == ["logged", "other"]
    assert str(path) in run("delete", "log", "--yes").stdout
    run("delete", "logged", "--yes")
    [again] = import_paths(log, [claude_log(path, "private two", "private three")])
    assert (again.status, listed(run)) == ("deleted", ["other"])
    assert "was deleted" in run("replay", "logged", status=1).stderr
    assert run.json("export", tmp_path / "out", "--show-secrets")["removed"] == 1
    assert b"private" not in stored_bytes(log)
    assert verify(log).problems == []


def test_text_that_another_session_has_too_stays_until_that_goes(log, run):
    common = "a file that both read " * 999
    log.start("a", [said(common)])
    log.start("b", [said(common)])
    assert run.json("delete", "a", "--yes")["shared"] == 1
    assert texts(log, "b") == [common]
    run("delete", "b", "--yes")
    assert b"both read" not in stored_bytes(log)


@pytest.fixture
def family(log):
    parent = log.start("parent", [said("shared past"), said("own future")])
    fork = log.start("fork", [said("forked")], parent=parent, at=1)
    log.start("grandchild", [], parent=fork, at=2)


def test_forks_are_named_and_need_a_decision(log, run, family):
    assert "Forks that need it: fork, grandchild" in run("delete", "parent").stdout
    assert "fork, grandchild" in run("delete", "parent", "--yes", status=1).stderr
    assert texts(log, "parent") == ["shared past", "own future"]
    run("delete", "parent", "--with-forks", "--yes")
    assert listed(run) == [] and b"shared past" not in stored_bytes(log)


def test_kept_forks_keep_only_what_they_share_and_only_while_they_last(log, run, family):
    run("delete", "parent", "--keep-forks", "--yes")
    assert texts(log, "grandchild") == ["shared past", "forked"]
    assert b"own future" not in stored_bytes(log)
    assert verify(log).problems == []
    run("delete", "fork", "--with-forks", "--yes")
    assert b"shared past" not in stored_bytes(log)


def test_a_writer_that_still_has_the_session_open_is_refused(log, run):
    with evs.open() as store:
        session = store.session("s")
        session.append({"role": "user", "content": "a"})
        stream = log.find("s")
        run("delete", "s", "--yes")
        with pytest.raises(NotFound, match="was deleted"):
            log.append(stream, [said("b")])
        with pytest.raises(NotFound, match="was deleted"):
            session.fork()
