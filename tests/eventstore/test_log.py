"""The log's contract, on both databases."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import func, select

from evs.errors import (
    DamagedStore,
    EvsError,
    LimitExceeded,
    NewerRelease,
    NotFound,
    StaleVersion,
    StoreBusy,
    StoreError,
)
from evs.eventstore import codec, imports, upcasters
from evs.eventstore.bodies import Goal
from evs.eventstore.db import schema
from evs.eventstore.db.database import Statement
from evs.eventstore.events import ROOT, FramePushed, Rewound
from evs.eventstore.limits import CONTENT_MAX_BYTES
from evs.eventstore.log import PAGE_ROWS, Log
from evs.eventstore.messages import Message, Text
from evs.eventstore.records import Draft, draft_message
from evs.projections.history import History
from evs.runtime.session import Store
from tests.support.postgres import is_server, sql
from tests.support.stores import said, texts

pytestmark = pytest.mark.usefixtures("location")


def test_events_are_numbered_without_gaps_and_outlive_the_process(log):
    stream = log.start("s", [said("a")])
    assert [record.seq for record in log.append(stream, [said("b"), said("c")])] == [2, 3]
    with Log() as again:
        assert texts(again, "s") == ["a", "b", "c"]
        assert [record.seq for record in again.read(stream, after=1, upto=2)] == [2]


@pytest.mark.parametrize("text", ["a\0b", "\ud83d", "\udc00\0é😀", "", "\u2028\r\n"], ids=ascii)
@pytest.mark.parametrize("times", [1, 2000])
def test_any_text_comes_back_unchanged(log, text, times):
    log.start("s", [said(text * times)])
    assert texts(log, "s") == [text * times]


@pytest.mark.parametrize(
    "bad",
    [
        Draft(Rewound("first")),
        Draft(said("").event, Message("user", (Text(7),))),
        Draft(said("").event, Message("user", extra={"when": object()})),
        Draft(Rewound(0), frame="a\0b"),
        Draft(Rewound(0), frame="\ud83d"),
        Draft(Rewound(0), key="a\0b"),
        Draft(Rewound(0), time=1 << 70),
    ],
)
def test_a_batch_with_an_event_that_could_not_be_read_back_is_refused_whole(log, bad):
    stream = log.start("s", [said("a")])
    with pytest.raises(EvsError):
        log.append(stream, [said("b"), bad])
    log.append(stream, [said("c")])
    assert texts(log, "s") == ["a", "c"]


def test_a_message_over_the_limit_is_refused_with_its_batch(log):
    huge = Draft(said("").event, Message.of("user", "x" * CONTENT_MAX_BYTES))
    with pytest.raises(LimitExceeded, match="64 MiB"):
        log.start("s", [said("a"), huge])
    assert log.find("s") is None


def test_an_inner_transaction_that_fails_is_undone_by_itself(log):
    stream = log.start("s", [])
    with log.locked("s"):
        log.append(stream, [said("a")])
        with suppress(KeyError), log.locked("s"):
            log.append(stream, [said("undone")])
            raise KeyError
        with pytest.raises(StoreError), log.locked("s"):
            log.database.execute("DELETE FROM events")
        log.append(stream, [said("b")])
    assert texts(log, "s") == ["a", "b"]


def test_a_transaction_in_which_a_statement_failed_does_not_pass_for_committed(log):
    stream = log.start("s", [])
    with pytest.raises(StoreError, match="wrote nothing"), log.locked("s"):
        log.append(stream, [said("a")])
        with suppress(StoreError):
            log.database.execute("DELETE FROM events")
    assert texts(log, "s") == []


def append_expecting(log, session, text, version, frame=ROOT):
    handle = Store(log).session(session, frame=frame)
    return handle.append({"role": "user", "content": text}, expected_version=version)


def test_a_stale_writer_is_refused_but_only_for_its_own_frame(log):
    stream = log.start("s", [Draft(FramePushed(ROOT, parallel=True), Goal("child"), "f1")])
    log.append(stream, [said("sibling")])
    append_expecting(log, "s", "mine", 1, "f1")
    with pytest.raises(StaleVersion, match="f1 of session s is at version 3, not 1"):
        append_expecting(log, "s", "late", 1, "f1")
    with pytest.raises(StaleVersion):
        append_expecting(log, "s", "from the future", 9)
    assert texts(log, "s") == ["sibling", "mine"]


def test_clocks_do_not_decide_who_may_write(log):
    late = said("first")
    late.time = 4_000_000_000_000_000
    log.start("s", [late])
    append_expecting(log, "s", "second", 1)
    assert texts(log, "s") == ["first", "second"]


def test_of_many_writers_who_saw_one_version_exactly_one_wins(log):
    stream = log.start("s", [said("a")])

    def attempt(number):
        with suppress(StaleVersion):
            return append_expecting(log, "s", str(number), 1)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(attempt, range(8))))) == 1
    assert log.head(stream) == 2


def test_a_repeated_key_writes_nothing_and_gives_the_first_records(log):
    stream, other = log.start("s", []), log.start("t", [])
    first = log.append(stream, [said("a"), said("b")], key="k")
    log.append(stream, [said("c")])
    assert log.append(stream, [said("a"), said("b")], key="k") == first
    log.append(other, [said("d")], key="k")
    assert (texts(log, "s"), texts(log, "t")) == (["a", "b", "c"], ["d"])


def test_a_fork_copies_nothing_and_goes_its_own_way(log, location):
    parent = log.start("p", [said("a"), said("b"), said("c")])
    child = log.start("c", [said("d")], parent=parent, at=2)
    log.start("g", [said("e")], parent=child, at=1)
    log.append(parent, [said("f")])
    assert [texts(log, name) for name in "pcg"] == [list("abcf"), list("abd"), list("ae")]
    assert sql(location, "SELECT count(*) FROM events") == [(6,)]
    with pytest.raises(StaleVersion):
        append_expecting(log, "c", "x", 1)
    with pytest.raises(NotFound):
        log.start("late", [], parent=parent, at=9)


def test_a_fork_keeps_its_past_when_the_parent_is_superseded(log):
    log.start("c", [], parent=log.start("p", [said("old")]), at=1)
    log.start("p", [said("new")])
    assert (texts(log, "p"), texts(log, "c")) == (["new"], ["old"])
    assert sorted(stream.session for stream in log.sessions()) == ["c", "p"]


def test_large_content_is_stored_once_and_compressed(log):
    large = "a line of a file\n" * 5000
    log.start("s", [said(large), said(large)])
    log.start("t", [said(large)])
    size = Statement(select(func.count(), func.sum(func.length(schema.contents.c.data))))
    [(rows, stored_bytes)] = log.database.rows(size)
    assert rows == 1 and stored_bytes < len(large) / 50
    assert texts(log, "s") + texts(log, "t") == [large] * 3


def test_an_old_event_is_lifted_one_version_at_a_time(log, monkeypatch):
    stream = log.start("s", [Draft(Rewound(3))])
    monkeypatch.setattr(Rewound, "VERSION", 3)
    monkeypatch.setattr("evs.eventstore.log._DECODE", {})
    with pytest.raises(DamagedStore):
        log.read(stream)
    monkeypatch.setitem(upcasters.UPCASTERS, (Rewound.TYPE, 1), lambda old: {"seq": old["to"] + 1})
    monkeypatch.setitem(upcasters.UPCASTERS, (Rewound.TYPE, 2), lambda old: {"to": old["seq"] * 2})
    assert log.read(stream)[0].event == Rewound(8)
    assert log.database.execute("SELECT version, data FROM events") == [
        (1, codec.encode({"to": 3}))
    ]


@pytest.mark.parametrize(("name", "value"), [("VERSION", 2), ("TYPE", "session.teleported")])
def test_an_event_from_a_newer_release_is_refused(log, monkeypatch, name, value):
    with monkeypatch.context() as newer:
        newer.setattr(Rewound, name, value)
        stream = log.start("s", [Draft(Rewound(0))])
    with pytest.raises(NewerRelease, match="Upgrade evs"):
        History(log, stream)


@pytest.mark.parametrize("table", ["streams", "events", "batches", "contents", "sources"])
def test_the_database_refuses_every_change(log, location, table):
    log.append(log.start("s", []), [said("a")], key="k")
    imports.save_chunks(
        log, imports.prepare_chunks("s", imports.StoredFiles(), "f", {"f": b"bytes"})
    )
    column = schema.metadata.tables[table].columns.keys()[-1]
    before = sql(location, f"SELECT * FROM {table}")
    replace = f"INSERT OR REPLACE INTO {table} SELECT * FROM {table}"
    for statement in (
        f"UPDATE {table} SET {column} = {column}",
        f"DELETE FROM {table}",
        f"TRUNCATE {table}" if is_server(location) else replace,
    ):
        with pytest.raises(Exception, match=f"{table} cannot be changed"):
            sql(location, statement)
    assert sql(location, f"SELECT * FROM {table}") == before != []


def test_a_snapshot_stands_still_while_others_write(log):
    stream = log.start("s", [said("a")])
    with log.snapshot(), Log() as other:
        assert log.head(stream) == 1
        other.append(stream, [said("b")])
        with log.snapshot():
            assert texts(log, "s") == ["a"]
        with pytest.raises(StoreError, match="inside a snapshot"):
            log.append(stream, [said("c")])
        assert list(log.derive("n", int, [stream], lambda _, head: head)) == [(stream, 1)]
    assert texts(log, "s") == ["a", "b"]


def test_the_wait_for_a_lock_can_be_bounded(log):
    stream = log.start("s", [])
    with Log(lock_wait_s=0.05) as hasty:
        with log.locked("s"), pytest.raises(StoreBusy, match="another writer"):
            hasty.append(stream, [said("refused")])
        hasty.append(stream, [said("a")])
    assert texts(log, "s") == ["a"]


def test_a_forked_child_leaves_the_connections_of_all_threads_working(log):
    stream = log.start("s", [said("a")])
    with ThreadPoolExecutor(1) as thread:
        thread.submit(log.append, stream, [said("b")]).result()
        child = os.fork()
        if not child:
            try:
                log.append(stream, [said("c")])
                log.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        thread.submit(log.append, stream, [said("d")]).result()
    assert texts(log, "s") == list("abcd")


def test_a_closed_store_says_so_in_every_thread(log):
    log.close()
    with pytest.raises(StoreError, match="is closed"):
        log.start("s", [])
    with ThreadPoolExecutor(1) as thread, pytest.raises(StoreError, match="is closed"):
        thread.submit(log.sessions).result()


@pytest.mark.parametrize("at", [PAGE_ROWS - 1, PAGE_ROWS, PAGE_ROWS + 1])
def test_a_fork_is_read_whole_wherever_its_pages_end(log, at):
    drafts = [draft_message(Message.of("user", "Go on."))] * (2 * PAGE_ROWS)
    fork = log.start("fork", drafts, parent=log.start("parent", drafts), at=at)
    for after, upto in ((0, at + len(drafts)), (1, at), (at, at + PAGE_ROWS), (at - 1, at + 1)):
        assert [record.seq for record in log.read(fork, after, upto)] == [
            *range(after + 1, upto + 1)
        ]
