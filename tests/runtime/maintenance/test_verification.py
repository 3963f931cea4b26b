import os
from pathlib import Path

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore import backup as copying
from evs.eventstore import codec, content
from evs.eventstore.events import Rewound
from evs.eventstore.log import Log
from evs.eventstore.records import Draft
from evs.migrations import triggers
from evs.runtime.maintenance.verification import verify
from tests.support.postgres import is_server, sql
from tests.support.stores import claude_log, said, stored_bytes, texts


@pytest.fixture
def filled(location, log, tmp_path):
    log.start("hurt", [said("a"), said("b"), said("c" * 2000)])
    log.start("whole", [said("d")])
    import_paths(log, [claude_log(tmp_path / "a.jsonl", "e")])
    return log


def tamper(log, statement, *parameters):
    """Change rows as a failing disk would, past the guards."""
    database = log.database
    with database.exclusive(), database.core_connection() as connection:
        for table in ("streams", "events", "contents", "sources"):
            for change in ("update", "delete"):
                on = "" if database.is_sqlite else f" ON {table}"
                database.execute(f"DROP TRIGGER {table}_no_{change}{on}")
        database.execute(statement.replace("?", "?" if database.is_sqlite else "%s"), parameters)
        triggers.install(connection)


def test_a_sound_store_passes_and_is_not_written_to(filled, run):
    before = stored_bytes(filled)
    assert "is sound: 3 sessions" in run("verify").stdout
    assert stored_bytes(filled) == before


FIRST, LARGE = content.content_id(1, 1), content.content_id(1, 3)
DAMAGE = [
    ("DELETE FROM events WHERE stream = 1 AND seq = 2", ("sequence", "hurt", 2)),
    ("DELETE FROM events WHERE stream = 1 AND seq = 3", ("sequence", "hurt", None)),
    ("UPDATE events SET time = 5 WHERE stream = 1 AND seq = 2", ("checksum", "hurt", 2)),
    ("UPDATE events SET data = '{' WHERE stream = 1 AND seq = 1", ("checksum", "hurt", 1)),
    (f"DELETE FROM contents WHERE id = {FIRST}", ("content", "hurt", 1)),
    (f"UPDATE contents SET data = 'x' WHERE id = {FIRST}", ("content", "hurt", 1)),
    (f"UPDATE contents SET checksum = 1 WHERE id = {LARGE}", ("content", "hurt", 3)),
    ("UPDATE streams SET parent = 99 WHERE id = 1", ("reference", "hurt", None)),
    ("DELETE FROM streams WHERE id = 1", ("reference", None, None)),
    ("UPDATE sources SET checksum = 1", ("source", "logged", None)),
]


@pytest.mark.parametrize(("statement", "named"), DAMAGE, ids=[case[0] for case in DAMAGE])
def test_damage_is_named_and_hides_no_other_session(filled, run, statement, named):
    tamper(filled, statement)
    problems = run.json("verify", status=1)["problems"]
    assert [(p["check"], p["session"], p["seq"]) for p in problems] == [named]
    assert "whole" in [session["id"] for session in run.json("sessions")]
    assert texts(filled, "whole") == ["d"]


def test_a_reference_to_no_event_is_named(filled, run):
    filled.append(filled.find("hurt"), [Draft(Rewound(99))])
    assert "`to` is no event" in run("verify", status=1).stdout


def test_rebuild_repairs_derived_tables_and_triggers(filled, location, run):
    sessions = run.json("sessions")
    [(data,)] = sql(location, "SELECT data FROM digests WHERE stream = 1")
    wrong = codec.loads(content.unpack(data))
    wrong["summary"]["events"] = 99
    tamper(filled, "UPDATE digests SET data = ? WHERE stream = 1", codec.encode(wrong))
    off = "ALTER TABLE events DISABLE TRIGGER" if is_server(location) else "DROP TRIGGER"
    sql(location, f"{off} events_no_update")
    result = run("verify", status=1)
    assert "events_no_update" in result.stdout and "differs from a fresh fold" in result.stdout
    assert "`evs rebuild` repairs" in result.stderr
    assert run.json("rebuild")["guards_restored"] == ["events_no_update"]
    assert verify(filled).ok and run.json("sessions") == sessions


def test_rebuild_goes_on_past_a_damaged_session(filled, run):
    tamper(filled, DAMAGE[0][0])
    assert run.json("rebuild", status=1) == {
        "sessions": 2,
        "guards_restored": [],
        "damaged": ["hurt"],
    }


def test_deleting_a_damaged_session_leaves_a_sound_store(filled, run):
    tamper(filled, DAMAGE[0][0])
    run("delete", "hurt", "--yes")
    assert verify(filled).problems == []
    assert b'"b"' not in stored_bytes(filled)


def test_no_overwritten_page_ends_in_a_traceback_or_passes_unseen(home, run, tmp_path):
    with Log(tmp_path / "sound.db") as log:
        for name in "abc":
            log.start(name, [said(f"{name} {number} " * 9) for number in range(60)])
    sound = (tmp_path / "sound.db").read_bytes()
    for start in range(0, len(sound), 4096):
        (home / "evs.db").write_bytes(sound[:start] + b"\xaa" * 4096 + sound[start + 4096 :])
        run("verify", status=1)


def test_a_mistyped_store_does_not_pass(run, tmp_path):
    assert "no store at" in run("verify", "--store", tmp_path / "typo.db", status=1).stderr
    assert not (tmp_path / "typo.db").exists()


# Copies


def test_a_copy_through_the_other_database_is_the_same_row_for_row(log, run, server, tmp_path):
    stream = log.start("s", [said("nul\0 \ud83d"), said("large " * 999), said("a secret")])
    log.append(stream, [said("keyed")], key="k")
    log.start("fork", [], parent=stream, at=2)
    import_paths(log, [claude_log(tmp_path / "a.jsonl", "e")])
    run("erase", "secret", "--yes")
    sessions, url = run.json("sessions"), server.new_database()
    run("copy", url)
    run("copy", tmp_path / "back.db", "--store", url)
    with Log(tmp_path / "back.db") as back, Log(url) as there:
        assert sorted(stored_bytes(back).split(b"\n")) == sorted(stored_bytes(log).split(b"\n"))
        assert run.json("sessions", "--store", url) == sessions
        [new] = import_paths(there, [claude_log(tmp_path / "b.jsonl", "f", session="new")])
        assert new.status == "new" and verify(there).ok


def test_a_copy_shows_one_moment_while_others_write(filled, tmp_path, monkeypatch):
    copy_table = copying._copy_table

    def while_writing(*arguments):
        with Log() as other:
            other.append(other.start(os.urandom(4).hex(), []), [said("late")], key="k")
        return copy_table(*arguments)

    monkeypatch.setattr(copying, "_copy_table", while_writing)
    copying.copy_store(filled, tmp_path / "backup.db")
    with Log(tmp_path / "backup.db") as backup:
        assert verify(backup).ok and len(backup.sessions()) == 3
    assert Path(tmp_path / "backup.db").stat().st_mode & 0o077 == 0


def test_a_copy_overwrites_nothing(filled, location, run, tmp_path):
    run("copy", tmp_path / "backup.db")
    assert "is not empty" in run("copy", tmp_path / "backup.db", status=1).stderr
    assert "the store itself" in run("copy", location, status=1).stderr
