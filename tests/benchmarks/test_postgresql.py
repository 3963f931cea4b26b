"""Appends to PostgreSQL from many processes, against the bare driver on the same server."""

import multiprocessing
from contextlib import closing, contextmanager
from functools import partial

import pytest

import evs
from tests.benchmarks import workloads
from tests.support.postgres import sql

APPENDS = 640
ROUNDS = 5


@pytest.fixture
def durable(server):
    """A new database. The tests' server does not sync unless it is told to."""
    url = server.new_database()
    sql(url, "ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()", "SELECT pg_sleep(0.5)")
    assert sql(url, "SHOW fsync") == sql(url, "SHOW synchronous_commit") == [("on",)]
    yield url
    sql(url, "ALTER SYSTEM RESET fsync", "SELECT pg_reload_conf()")


@contextmanager
def with_evs(url, chat):
    with evs.open(url) as store:
        yield store.session(chat).append


@contextmanager
def with_the_driver(url, chat):
    """The least that gives gapless numbers: lock the conversation, insert, commit."""
    import psycopg

    def append(message):
        connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", (chat,))
        connection.execute(
            "INSERT INTO raw SELECT %(chat)s, coalesce(max(seq), 0) + 1, %(role)s, %(content)s "
            "FROM raw WHERE chat = %(chat)s",
            {"chat": chat, "role": message["role"], "content": message["content"].encode()},
        )
        connection.commit()

    with psycopg.connect(url) as connection:
        yield append


def write(opened, messages, gate):
    with opened() as append:
        each_round = len(messages) // (ROUNDS + 1)
        for start in range(0, len(messages), each_round):
            gate.wait()
            for message in messages[start : start + each_round]:
                append(message)
            gate.wait()


class Writers:
    """Processes that share `APPENDS` appends between them at each call."""

    def __init__(self, way, url, chats):
        context = multiprocessing.get_context("fork")
        messages = workloads.synthetic()[: APPENDS * (ROUNDS + 1)]
        self._gate = context.Barrier(len(chats) + 1, timeout=120)
        self._processes = [
            context.Process(
                target=write, args=(partial(way, url, chat), messages[n :: len(chats)], self._gate)
            )
            for n, chat in enumerate(chats)
        ]
        for process in self._processes:
            process.start()

    def __call__(self):
        self._gate.wait()
        self._gate.wait()

    def close(self):
        for process in self._processes:
            process.join()


@pytest.mark.parametrize(("writers", "sessions"), [(1, 1), (8, 8), (32, 32), (8, 1), (32, 1)])
def test_writers(bench, durable, writers, sessions):
    evs.open(durable).close()
    columns = "chat text, seq bigint, role text, content bytea, PRIMARY KEY (chat, seq)"
    sql(durable, f"CREATE TABLE raw ({columns})")
    chats = [f"chat{number % sessions}" for number in range(writers)]
    with (
        closing(Writers(with_evs, durable, chats)) as ours,
        closing(Writers(with_the_driver, durable, chats)) as theirs,
    ):
        times = bench.race({"evs": ours, "raw psycopg": theirs}, ROUNDS)
    added = sql(durable, "SELECT count(*) FROM events WHERE type = 'message.added'")
    assert added == sql(durable, "SELECT count(*) FROM raw") == [(APPENDS * (ROUNDS + 1),)]
    work = f"PostgreSQL append, writers/sessions {writers}/{sessions}"
    bench.compare(work, {name: taken / APPENDS for name, taken in times.items()}, {})
