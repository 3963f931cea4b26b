"""What only a server can do, or fail to do."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from evs.errors import StoreBusy, StoreError
from evs.eventstore.log import Log
from tests.support.postgres import PASSWORD, sql
from tests.support.stores import claude_log, said, texts

DROP_OTHERS = (
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


@pytest.fixture
def url(server):
    return server.new_database()


@pytest.fixture
def log(url):
    with Log(url) as opened:
        yield opened


def test_writers_to_different_sessions_do_not_wait_for_each_other(log, url):
    with Log(url, lock_wait_s=0.2) as other, log.locked("s"):
        log.start("s", [said("the same large text " * 999)])
        other.start("t", [said("the same large text " * 999)])
        with pytest.raises(StoreBusy):
            other.start("s", [])
    assert texts(log, "s") == texts(log, "t")


def test_an_exclusive_transaction_keeps_every_writer_out(log, url):
    with Log(url, lock_wait_s=0.05) as other, log.database.exclusive(), pytest.raises(StoreBusy):
        other.start("t", [])


def test_an_idle_connection_that_was_dropped_is_made_again(log, url):
    stream = log.start("s", [said("a")])
    sql(url, DROP_OTHERS)
    log.append(stream, [said("b")])
    sql(url, DROP_OTHERS)
    assert texts(log, "s") == ["a", "b"]


def test_a_connection_dropped_inside_a_transaction_writes_nothing(log, url):
    stream = log.start("s", [])
    with pytest.raises(StoreError, match="Nothing was written"), log.locked("s"):
        log.append(stream, [said("a")])
        sql(url, DROP_OTHERS)
        with suppress(StoreError):
            log.head(stream)
        log.head(stream)
    log.append(stream, [said("b")])
    assert texts(log, "s") == ["b"]


def test_a_connection_dropped_at_the_commit_says_that_the_outcome_is_open(log, url):
    stream = log.start("s", [])
    with pytest.raises(StoreError, match="whole or absent"), log.locked("s"):
        log.append(stream, [said("a")], key="k")
        sql(url, DROP_OTHERS)
    log.append(stream, [said("a")], key="k")
    assert texts(log, "s") == ["a"]


def test_retrying_with_keys_through_server_crashes_doubles_nothing(server, log):
    stream = log.start("s", [])
    sent, running = [], True

    def write():
        while running:
            with suppress(StoreError):
                log.append(stream, [said(str(len(sent)))] * 2, key=str(len(sent)))
                sent.append(str(len(sent)))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for _ in range(2):
                server.crash()
                server.start()
                goal = len(sent) + 5
                while len(sent) < goal and not writer.done():
                    with suppress(TimeoutError):
                        writer.result(0.01)
        finally:
            running = False
        writer.result()
    assert texts(log, "s") == [text for text in sent for _ in range(2)]


def test_a_database_is_shared_with_other_tables_but_not_with_other_events(server):
    shared, taken = server.new_database(), server.new_database()
    sql(shared, "CREATE TABLE users (name text)")
    Log(shared).close()
    sql(taken, "CREATE TABLE events (name text)")
    with pytest.raises(StoreError, match="another program's table 'events'"):
        Log(taken)
    assert sql(taken, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [
        ("events",)
    ]


def test_a_team_member_works_with_the_documented_rights(log, url, run, tmp_path):
    sql(
        url,
        f"CREATE ROLE member LOGIN PASSWORD '{PASSWORD}'",
        "GRANT SELECT, INSERT, DELETE ON ALL TABLES IN SCHEMA public TO member",
        "GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO member",
    )
    store = ("--store", url.replace("//evs:", "//member:"))
    for messages in (["a secret"], ["a secret", "more"]):
        run("import", claude_log(tmp_path / "a.jsonl", *messages), *store)
    for messages in (["one"], ["one", "two"]):
        path = claude_log(tmp_path / "b.jsonl", *messages, session="packed")
        path.write_bytes(gzip.compress(path.read_bytes()))
        run("import", path, *store)
    run("verify", *store)
    assert "Ask its owner" in run("erase", "secret", "--yes", *store, status=1).stderr
    assert texts(log, "logged") == ["a secret", "more"]


def test_a_read_only_server_says_so(log, url):
    stream = log.start("s", [said("a")])
    with Log(url + "&options=-cdefault_transaction_read_only%3Don") as reader:
        with pytest.raises(StoreError, match="is read-only"):
            reader.append(stream, [said("b")])
        assert texts(reader, "s") == ["a"]


def test_no_message_holds_the_password(server, url, run, tmp_path):
    socket = f"host={server.folder}&port=5432"
    for location, cause in [
        (server.url("postgres", PASSWORD + "x"), "password authentication failed"),
        (server.url("absent"), "does not exist"),
        (f"postgresql://evs@/absent?{socket}&password={PASSWORD}", "does not exist"),
        (f"postgresql://evs:{PASSWORD}@/db?host={tmp_path}", "Cannot connect"),
        (f"postgresql://evs:a@{PASSWORD}@/db?{socket}", "does not parse"),
        (f"postgresql:/evs:{PASSWORD}@/db?{socket}", "does not parse"),
        (f"host={server.folder} password={PASSWORD}", "does not parse"),
        (f"mysql://evs:{PASSWORD}@/db", "cannot keep a store in mysql"),
    ]:
        output = run("verify", "--store", location, status=1).output
        assert cause in output and PASSWORD not in output
    for command in (["verify"], ["rebuild"], ["copy", server.new_database()], ["erase", "text"]):
        assert PASSWORD not in run(*command, "--store", url).output
