import os
import shutil
import signal
from datetime import date
from itertools import count

import duckdb
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from evs.errors import EvsError
from evs.eventstore import events as ev
from evs.eventstore.log import Log
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_message
from evs.parquet import batches
from evs.parquet.folder import DatasetFolder
from evs.parquet.queries import VIEWS, connect_dataset, connect_store
from evs.parquet.reference import render_reference
from evs.parquet.writer import export_dataset
from evs.projections.dataset.schema import TABLES
from evs.projections.selection import Selection
from tests.support.priced_sessions import PRICES, PricedSession, use_toy_prices, worked
from tests.support.requirements import CHECKOUT
from tests.support.session_builder import START_US, SessionBuilder
from tests.support.stores import Child

MARCH = START_US + 70 * 86_400_000_000
KEY = "AKIA" + "Q3EGRT5YHN7JK2MW"


@pytest.fixture
def out(tmp_path, monkeypatch):
    use_toy_prices(tmp_path, monkeypatch)
    return tmp_path / "out"


def ask(out, select, table="calls", rest=""):
    return duckdb.sql(f"SELECT {select} FROM '{out}/{table}/**/*.parquet' {rest}").fetchall()


def everything(db):
    return {name: db.sql(f"FROM {name} ORDER BY ALL").fetchall() for name in TABLES}


def plainly(log, out, *selection, **options):
    return export_dataset(log, out, *selection, content="raw", **options)


def test_an_empty_dataset_can_be_queried_before_and_after_it_had_rows(log, out):
    plainly(log, out)
    assert all(ask(out, "count(*)", table) == [(0,)] for table in TABLES)
    assert all(connect_dataset(out).sql(f"FROM {view}").fetchall() == [] for view in VIEWS)
    worked(log, "a")
    plainly(log, out)
    assert ask(out, "month, sum(cost)", rest="GROUP BY 1") == [("2026-01", pytest.approx(0.023))]
    assert plainly(log, out, Selection(agent="nobody")).removed == 1
    assert all(ask(out, "count(*)", table) == [(0,)] for table in TABLES)


def test_only_what_changed_is_written_and_the_result_is_that_of_a_fresh_export(log, out):
    grown, _, _ = worked(log, "a"), worked(log, "b"), worked(log, "c")
    worked(log, "march", start=MARCH)
    plainly(log, out)
    untouched = next(out.glob("calls/month=2026-03/*")).stat().st_ino
    assert plainly(log, out).written == 0

    grown.compact("So far.")
    grown.paid(write=2_000)
    PricedSession(log, "b").paid(input=7)
    assert plainly(log, out).written == 2
    assert next(out.glob("calls/month=2026-03/*")).stat().st_ino == untouched
    assert ask(out, "session, sum(prompt_tokens)", rest="GROUP BY 1 ORDER BY 1") == [
        ("a", 22_000), ("b", 7), ("c", 20_000), ("march", 20_000),
    ]  # fmt: skip
    assert everything(connect_dataset(out)) == everything(connect_store(log, content="raw"))


def test_small_parts_and_batches_give_the_same_rows(log, out, monkeypatch):
    for name in "abcde":
        worked(log, name)
    expected = everything(connect_store(log, content="raw"))
    monkeypatch.setattr("evs.parquet.writer.PART_MAX_EVENTS", 20)
    monkeypatch.setattr(batches, "BATCH_MAX_ROWS", 3)
    plainly(log, out)
    assert len(list(out.glob("events/*/*"))) == 3
    assert everything(connect_dataset(out)) == expected


def test_a_fork_adds_only_its_own_rows(log, out):
    parent = worked(log, "parent")
    head = log.head(parent.stream)
    drafts = [Draft(ev.ModelCalled("toy")), Draft(ev.UsageReported(head + 1, input=5))]
    log.start("fork", drafts, parent=parent.stream, at=head)
    plainly(log, out)
    assert ask(out, "count(*), sum(prompt_tokens)") == [(3, 20_005)]
    assert ask(out, "count(*)", "events") == ask(out, "sum(events)", "sessions") == [(head + 2,)]
    assert ask(out, "DISTINCT session", "messages") == [("parent",)]
    assert ask(out, "continues, calls", "sessions", "WHERE forked_at > 0") == [("parent", 1)]


def test_a_kill_at_any_step_leaves_no_row_twice_and_the_next_export_mends_it(log, out, tmp_path):
    grown = worked(log, "grown")
    PricedSession(log, "copy", start=MARCH).paid(input=500, key="shared", copied=True)
    tables = ["sessions", "calls"]
    plainly(log, out, tables=tables)
    grown.paid(input=1)
    PricedSession(log, "original").paid(
        input=500, key="shared"
    )  # takes the call over, in another file

    def die_at(step, target):
        steps, publish = count(), DatasetFolder.publish

        def publish_or_die(folder, name, **options):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            publish(folder, name, **options)

        DatasetFolder.publish = publish_or_die
        with Log() as own:
            return plainly(own, target, tables=tables)

    for step in count():
        target = shutil.copytree(out, tmp_path / str(step))
        finished = Child(die_at, step, target).wait()
        assert ask(target, "count(*) - count(DISTINCT (session, seq))") == [(0,)]
        assert ask(target, "count(*) <= 1", rest="WHERE input_tokens = 500") == [(True,)]
        plainly(log, target, tables=tables)
        assert ask(target, "sum(prompt_tokens)") == [(20_501,)]
        assert ask(target, "sum(input_tokens)", "sessions") == [(501,)]
        assert not (target / "_staging").exists()
        if finished:
            break
    assert step == 6


def test_a_missing_file_or_a_new_price_is_written_again(log, out, tmp_path, monkeypatch):
    worked(log, "a")
    plainly(log, out)
    shutil.rmtree(out / "spans")
    assert plainly(log, out).written == 1
    use_toy_prices(tmp_path, monkeypatch, PRICES.replace("output = 10", "output = 0"))
    plainly(log, out)
    assert ask(out, "sum(cost)") == [(pytest.approx(0.021),)]


def all_values(out):
    return repr([pq.ParquetFile(file).read().to_pylist() for file in out.rglob("*.parquet")])


def test_no_content_leaves_no_text_even_over_an_export_that_had_it(log, out):
    story = worked(log, "a", folder="/srv/PRIVATE")
    story.say("Never touch PRIVATE things.")
    call = ToolCall("r", "Read", {"file_path": "PRIVATE.txt"})
    story.put(draft_message(Message("assistant", (call,))))
    story.put(draft_message(Message.result("r", "PRIVATE \0 \ud83d"), tool="Read"))
    story.push("f")
    story.pop("f", "PRIVATE outcome")
    story.compact("PRIVATE summary")
    plainly(log, out)
    assert ask(out, "path, text", "messages", "WHERE path IS NOT NULL") == [
        ("/srv/PRIVATE/PRIVATE.txt", "PRIVATE \0 \ufffd")
    ]
    assert connect_dataset(out).sql("SELECT text FROM lost_rules").fetchall() == [
        ("Never touch PRIVATE things.",)
    ]
    export_dataset(log, out, content="none")
    assert "PRIVATE" not in all_values(out) + (out / "_manifest.json").read_text()
    assert "Goal of" not in all_values(out)


def test_secrets_are_masked_unless_asked_for(log, out):
    PricedSession(log).say(f"Use aws_access_key_id = {KEY} here.")
    export_dataset(log, out)
    assert KEY not in all_values(out)
    assert "[secret: " in all_values(out)
    plainly(log, out)
    assert KEY in all_values(out)


def test_what_is_erased_or_deleted_leaves_the_dataset(log, out, run):
    worked(log, "a").say("The word is xyzzy-plugh.")
    worked(log, "b", start=MARCH)
    plainly(log, out)
    run("erase", "xyzzy-plugh", "--yes")
    plainly(log, out)
    assert "xyzzy" not in all_values(out)
    run("delete", "b", "--yes")
    assert plainly(log, out).removed == 1
    assert "Request in b" not in all_values(out)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(project="/one"), ["a"]),
        (Selection(since=date(2026, 2, 1)), ["b"]),
        (Selection(until=date(2026, 2, 1), agent="test"), ["a"]),
    ],
)
def test_filters_choose_sessions(log, out, selection, expected):
    worked(log, "a", folder="/one/below")
    worked(log, "b", folder="/one-more", start=MARCH)
    plainly(log, out, selection)
    assert [name for (name,) in ask(out, "session", "sessions")] == expected


def test_any_filesystem_will_do(log, out):
    story, elsewhere = worked(log, "a"), fs._MockFileSystem()
    worked(log, "b")
    plainly(log, "bucket/evs", filesystem=elsewhere)
    story.paid(input=1)
    assert plainly(log, "bucket/evs", filesystem=elsewhere).written == 1
    odd = out / "a [b]'s"
    plainly(log, odd.as_uri())
    assert everything(connect_dataset("bucket/evs", filesystem=elsewhere)) == everything(
        connect_dataset(odd)
    )


def test_what_is_not_this_stores_dataset_is_left_alone(log, out):
    worked(log, "a")
    plainly(log, out)
    with Log(":memory:") as other, pytest.raises(EvsError, match="another store"):
        plainly(other, out)
    (out / "calls/mine.parquet").write_text("mine")
    with pytest.raises(EvsError, match=r"calls/mine\.parquet"):
        plainly(log, out)
    assert (out / "calls/mine.parquet").exists()
    (out / "_manifest.json").write_text('{"version": 99}')
    with pytest.raises(EvsError, match="newer evs"):
        plainly(log, out)


def test_the_column_reference_is_current():
    assert (CHECKOUT / "docs/reference/dataset.md").read_text() == render_reference() + "\n"


def test_a_damaged_session_keeps_its_rows_and_holds_up_no_other(log, out):
    bad = SessionBuilder(log, "bad")
    export_dataset(log, out)
    bad.add(ev.UsageReported(call=99))
    SessionBuilder(log, "good")
    assert list(export_dataset(log, out).damaged) == ["bad"]
    held = connect_dataset(out).sql("SELECT session, events FROM sessions ORDER BY 1").fetchall()
    assert held == [("bad", 1), ("good", 1)]
    with pytest.raises(EvsError, match="bad is damaged"):  # its rows would keep their text
        export_dataset(log, out, content="none")


def test_an_older_dataset_can_be_queried_but_not_combined(log, run, tmp_path):
    worked(log, "one")
    run("export", tmp_path)
    for path in tmp_path.glob("calls/*/*.parquet"):
        older = pq.ParquetFile(path).read().drop_columns(["cost_at_least", "key"])
        pq.write_table(older, path)
    assert run.json("sql", "SELECT calls FROM daily", "-d", tmp_path) == [{"calls": 2}]
    refused = run("sql", "FROM calls", "-d", tmp_path, "-d", tmp_path, status=1)
    assert "exported by an older evs" in refused.stderr


def test_a_huge_manifest_is_refused_unread(run, tmp_path):
    with (tmp_path / "_manifest.json").open("wb") as file:
        file.truncate(257 << 20)
    for command in (("export", tmp_path), ("sql", "FROM calls", "--dataset", tmp_path)):
        assert "over the limit of 256 MiB" in run(*command, status=1).stderr


def test_a_path_that_pyarrow_cannot_spell_is_refused(run, tmp_path):
    folder = tmp_path / "caf\udce9"
    for command in (("export", folder), ("sql", "FROM calls", "--dataset", folder)):
        assert "not UTF-8" in run(*command, status=1).stderr


def test_a_manifest_that_nests_too_deeply_is_called_damaged(run, tmp_path):
    (tmp_path / "_manifest.json").write_text('{"a":' * 100_000)
    assert "is damaged" in run("export", tmp_path, status=1).stderr
