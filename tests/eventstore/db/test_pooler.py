"""PostgreSQL behind pgbouncer in transaction mode."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from evs.errors import StoreBusy, StoreError
from evs.eventstore.db import database
from evs.eventstore.erasure import vacuum
from evs.eventstore.integrity import check_store
from evs.eventstore.log import Log
from tests.support.postgres import sql
from tests.support.stores import claude_log, said, texts


@pytest.fixture
def url(server, pooler, monkeypatch):
    pooled = pooler.url(server.new_database())
    monkeypatch.setenv("EVS_STORE", pooled)
    return pooled


def test_more_writers_than_server_connections_lose_nothing(url):
    with Log(url) as log:
        stream = log.start("s", [])

    def write(writer):
        with Log(url) as own:
            for number in range(10):
                own.append(stream, [said(f"{writer}.{number}")] * 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    with Log(url) as log:
        assert sorted(texts(log, "s")) == sorted(
            f"{writer}.{number}" for writer in range(4) for number in [*range(10)] * 2
        )


def test_commands_work_and_leave_nothing_on_the_connections(url, run, tmp_path):
    for messages in (["a hidden word"], ["a hidden word", "more"]):
        run("import", claude_log(tmp_path / "a.jsonl", *messages))
    run("erase", "hidden", "--yes")
    for command in (["rebuild"], ["verify"], ["stats"], ["copy", tmp_path / "copy.db"]):
        run(*command)
    shown = run("replay", "logged").output
    assert "more" in shown and "hidden" not in shown
    left = (
        "SELECT current_setting('lock_timeout'), (SELECT count(*) FROM pg_prepared_statements), "
        "(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"
    )
    assert [sql(url, left) for _ in range(2)] == [[("0", 0, 0)]] * 2


def test_the_wait_for_a_lock_still_ends(url):
    with Log(url) as log, Log(url, lock_wait_s=0.05) as other:
        with log.locked("s"), pytest.raises(StoreBusy):
            other.start("s", [])
        with log.locked("s"):
            log.database.execute("LOCK contents IN ACCESS SHARE MODE")
            with pytest.raises(StoreError, match="the wait for it ran out"):
                vacuum(other)


def test_a_read_outside_a_transaction_does_not_wait_for_ever(url):
    with Log(url) as log, Log(url, lock_wait_s=0.05) as other:
        log.start("it's 100%s \\", [])
        with log.locked("s"):
            log.database.execute("LOCK streams")
            with pytest.raises(StoreBusy):
                other.find("s")
        assert other.find("it's 100%s \\")
    assert [sql(url, "SHOW lock_timeout") for _ in range(2)] == [[("0",)]] * 2


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("SELECT pg_terminate_backend(pg_backend_pid())", "broke"),
        ("SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(5)", "gave up"),
    ],
)
def test_verify_takes_no_failure_of_the_server_for_damage(url, statement, said):
    with Log(url) as log:
        log.start("s", [])
        with pytest.raises(StoreError, match=said):
            check_store(log, lambda _: None, lambda _: log.database.execute(statement))


def test_a_wait_for_the_server_is_not_repeated(url, server, pooler, monkeypatch):
    connect = Mock(wraps=database.connect_postgresql)
    monkeypatch.setattr(database, "connect_postgresql", connect)
    with Log(url) as log:
        sql(pooler.url(server.url("pgbouncer")), "SET query_wait_timeout = '0.1'", "PAUSE")
        with pytest.raises(StoreError, match=r"query_wait_timeout\. Check .* the server runs"):
            log.find("s")
    assert connect.call_count == 1
