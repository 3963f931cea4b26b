"""Tags, from the library to the list, the filters and the dataset."""

import shutil

import duckdb
import pytest

import evs
from evs.agents.sample import write_sample

KEY = "sk-ant-api03-" + "aB3dE6gH9k" * 9 + "xyzAA"


@pytest.fixture
def store():
    with evs.open() as opened:
        yield opened


@pytest.fixture(params=["own", "imported"])
def session(request, store, tmp_path):
    store.session("untagged").append({"role": "user", "content": "The login fails."})
    if request.param == "imported":
        evs.import_logs(write_sample(tmp_path), store=store)
        return store.session(store.sessions()[-1])
    session = store.session("own")
    session.append({"role": "user", "content": "The login fails."})
    return session


def read_tags(folder, session):
    query = f"select tags from '{folder}/sessions/**/*.parquet' where session = ?"
    return duckdb.execute(query, [session.id]).fetchall()[0][0]


def test_tags_are_set_changed_and_removed(store, session):
    before = session.context().items
    session.tag({"user": "ada", "release": 7}, feature="login")
    session.tag(user="grace", feature=None)
    heads = store.log.heads()
    again = store.session(session.id, tags={"user": "grace"})
    assert again.tags() == {"release": "7", "user": "grace"}
    assert (store.log.heads(), session.context().items) == (heads, before)


def test_a_fork_starts_with_its_parents_tags(session):
    session.tag(user="ada")
    fork = session.fork()
    fork.tag(trial="b")
    assert (fork.tags(), session.tags()) == ({"trial": "b", "user": "ada"}, {"user": "ada"})


def test_tags_reach_the_list_and_the_filters(run, session):
    run("sessions")  # which caches the list
    session.tag(user="a=b", release="7")
    assert "release=7 user=a=b" in run("sessions").stdout
    for wanted in (["user"], ["user=a=b", "--tag", "release=7"]):
        (found,) = run.json("sessions", "--tag", *wanted)
        assert (found["id"], found["tags"]) == (session.id, {"release": "7", "user": "a=b"})
    assert {hit["session"] for hit in run.json("search", "e", "--tag", "user")} == {session.id}
    query = "select tags['release'] as release from sessions"
    assert run.json("sql", query, "--tag", "user") == [{"release": "7"}]
    assert "The values of release are 7." in run("sessions", "--tag", "release=8").stderr
    assert "The tags are release, user." in run("stats", "--tag", "usr").stderr
    assert "KEY=VALUE" in run("sessions", "--tag", "=7", status=2).stderr


def test_an_export_follows_the_tags_and_treats_them_as_content(store, session, tmp_path):
    folder = tmp_path / "data"
    evs.export(folder, store=store)
    session.tag(user="ada\ud800", key=KEY)
    assert evs.export(folder, store=store).written == 1
    tags = read_tags(folder, session)
    assert tags["user"] == "ada\ufffd"
    assert KEY not in tags["key"]
    shutil.rmtree(folder)
    evs.export(folder, store=store, content=False)
    assert read_tags(folder, session) is None


def test_deleting_a_session_takes_its_tags(run, store, session):
    session.tag(user="ada-lovelace")
    run("sessions")
    run("delete", session.id, "--yes")
    assert [found["id"] for found in run.json("sessions")] == ["untagged"]
    file = store.log.database.file
    assert not any(
        b"ada-lovelace" in path.read_bytes() for path in file.parent.glob(f"{file.name}*")
    )


@pytest.mark.parametrize("tags", [["a"], {"": "x"}, {"a=b": "x"}, {"a": []}, {"a": "x" * 1001}])
def test_wrong_tags_start_no_session(store, tags):
    with pytest.raises(evs.EvsError, match="tag"):
        store.session("s", tags=tags)
    assert store.sessions() == []
