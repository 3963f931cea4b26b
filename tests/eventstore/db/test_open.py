"""Opening what is no usable store gives a clear error, and leaves things as they were."""

import os
import resource
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from evs.errors import NewerRelease, StoreError
from evs.eventstore.log import Log
from tests.support.postgres import sql, unprivileged
from tests.support.stores import Child, said, texts


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_default_store_appears_for_its_owner_alone(home, monkeypatch):
    monkeypatch.delenv("EVS_STORE")
    before = os.umask(0)
    try:
        with Log() as log:
            log.start("s", [said("a")])
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in home.rglob("*")}
    finally:
        os.umask(before)
    assert [modes.pop(name) for name in ("evs.db", "evs.db-wal", "evs.db-shm")] == [0o600] * 3
    assert set(modes.values()) == {0o700}


def test_commits_are_synced(log):
    assert log.database.execute("PRAGMA journal_mode") == [("wal",)]
    assert log.database.execute("PRAGMA synchronous") == [(2,)]


@pytest.mark.parametrize("name", ["a b?c#d%20.db", "é/深/x", "file:x.db", "\udcff.db"], ids=ascii)
def test_any_file_name_will_do(tmp_path, name):
    with Log(tmp_path / name) as log:
        log.start("s", [said("a")])
    assert (tmp_path / name).stat().st_size > 0


def test_memory_stores_are_apart():
    with Log(":memory:") as one, Log(":memory:") as other:
        one.start("s", [said("a")])
        assert (texts(one, "s"), other.sessions()) == (["a"], [])


@pytest.mark.parametrize(
    "data", [b"x", b"notes\n", b'{"type":"user"}\n' * 900, bytes(8192)], ids=len
)
def test_a_file_that_is_no_store_is_left_alone(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(StoreError, match="is not an evs store"):
        Log(tmp_path / "file")
    assert contents(tmp_path) == {"file": data}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_another_programs_database_is_left_alone(tmp_path, journal):
    sql(tmp_path / "app.db", f"PRAGMA journal_mode={journal}", "CREATE TABLE users (name)")
    before = contents(tmp_path)
    with pytest.raises(StoreError, match="another program's table 'users'"):
        Log(tmp_path / "app.db")
    assert contents(tmp_path) == before


def test_a_folder_and_a_path_through_a_file_are_named(tmp_path):
    with pytest.raises(StoreError, match="is a folder"):
        Log(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="Cannot create the store"):
        Log(tmp_path / "file" / "evs.db")


def test_a_store_from_a_newer_release_is_refused(location):
    Log().close()
    sql(location, "UPDATE evs_version SET version_num = '9999'")
    with pytest.raises(NewerRelease, match="Upgrade evs"):
        Log()
    assert sql(location, "SELECT * FROM evs_version") == [("9999",)]


@pytest.fixture
def public_folder():
    folder = Path(tempfile.mkdtemp(prefix="evs-test-"))
    yield folder
    folder.chmod(0o700)
    shutil.rmtree(folder)


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o444, 0o777), (0o666, 0o555)], ids=oct)
def test_a_read_only_store_can_be_read_and_says_why_not_written(
    public_folder, file_mode, folder_mode
):
    file = public_folder / "evs.db"
    with Log(file) as log:
        log.start("s", [said("a")])
    file.chmod(file_mode)
    public_folder.chmod(folder_mode)
    before = contents(public_folder)

    def use():
        if user := unprivileged():  # root may write to anything
            os.setgid(user["group"])
            os.setuid(user["user"])
        with Log(file) as log:
            with pytest.raises(StoreError, match="is read-only"):
                log.append(log.find("s"), [said("b")])
            return texts(log, "s")

    assert Child(use).result() == ["a"]
    assert contents(public_folder) == before


def test_a_full_disk_loses_nothing_and_the_store_works_again_with_room(log):
    stream = log.start("s", [said("a")])
    log.database.execute("PRAGMA max_page_count = 1")  # SQLite then fails as on a full disk
    large = [said(os.urandom(50_000).hex()) for _ in range(5)]
    with pytest.raises(StoreError, match="the disk is full"):
        log.append(stream, large)
    # SQLite may drop the whole transaction. What follows must then not be written by itself.
    with suppress(StoreError), log.locked("s"):
        log.append(stream, [said("b")])
        with suppress(StoreError):
            log.append(stream, large)
        log.append(stream, [said("c")])
    assert texts(log, "s") in (["a"], ["a", "b", "c"])
    log.database.execute("PRAGMA max_page_count = 1000000")
    assert len(log.append(stream, large)) == 5


def test_a_write_that_the_system_cuts_short_loses_nothing(log):
    stream = log.start("s", [said("a")])

    def overfill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        with pytest.raises(StoreError, match="disk may be full"):
            log.append(stream, [said("b"), said(os.urandom(500_000).hex())])
        log.append(stream, [said("c")])

    Child(overfill).result()
    assert texts(log, "s") == ["a", "c"]


def test_a_child_keeps_writing_safely_after_its_parent_has_closed(log):
    stream = log.start("s", [said("a")])
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()

    def write():
        log.append(stream, [said("b")])
        os.write(to_parent, b".")
        os.read(from_parent, 1)
        log.append(stream, [said("c")])

    child = Child(write)
    os.read(from_child, 1)
    log.head(stream)
    log.close()
    os.write(to_child, b".")
    child.result()
    with Log() as again:
        assert texts(again, "s") == ["a", "b", "c"]


def test_a_child_forked_inside_a_transaction_is_kept_out(log):
    stream = log.start("s", [])

    def read():
        with pytest.raises(StoreError, match="forked while"):
            log.head(stream)

    with log.locked("s"):
        log.append(stream, [said("a")])
        Child(read).result()
    assert texts(log, "s") == ["a"]
