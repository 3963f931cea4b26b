"""Every command replaces only its own earlier output, and keeps unmasked text private."""

import json
import os
import subprocess
import sys

import duckdb
import pyarrow.parquet as pq
import pytest

import evs
from evs._files import lock_folder, write_output
from evs.agents.sample import write_sample
from evs.errors import FileChanged
from tests.support.postgres import sql
from tests.support.requirements import require
from tests.support.stores import claude_log

WRITERS = {"dump": ("dump", "a", "-o"), "report": ("audit", "a", "--html")}


def say(text, session="a", store=None):
    with evs.open(store) as opened:
        opened.session(session).append({"role": "user", "content": text})


def is_private(path):
    return not path.stat().st_mode & 0o077


def read_tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)
def test_only_an_unedited_earlier_output_is_replaced(run, tmp_path, command):
    out = tmp_path / "out.html"
    say("Use tabs.")
    run(*command, out)
    first = out.read_bytes()
    say("And sign commits.")
    run(*command, out)
    own = out.read_bytes()
    assert own != first
    edited = own.replace(b"Use tabs", b"Use TABS").replace(b"<title>", b"<title>My ")
    for theirs in (edited, own + b"A remark.\n", b"<p>Mine</p>", b"[1]\n", b"\xff\x00"):
        out.write_bytes(theirs)
        assert "left alone" in run(*command, out, status=1).stderr
        assert read_tree(tmp_path) == {out: theirs}
    for replaceable in (own.replace(b"\n", b"\r\n"), b""):
        out.write_bytes(replaceable)
        run(*command, out)
        assert out.read_bytes() == own


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-journal"])
def test_the_store_is_never_an_output(run, tmp_path, suffix):
    say("Use tabs.")
    (tmp_path / "link").symlink_to(os.environ["EVS_STORE"] + suffix)
    assert "part of the store" in run("dump", "a", "-o", tmp_path / "link", status=1).stderr
    run("verify")


def test_the_store_is_no_output_under_another_name_nor_for_a_copy_or_a_query(run, log, tmp_path):
    say("Use tabs.")
    store = os.environ["EVS_STORE"]
    os.link(store + "-wal", tmp_path / "link")
    for words in (("dump", "a", "-o", tmp_path / "link"), ("copy", store + "-journal")):
        assert "part of the store" in run(*words, status=1).stderr
    for query in (
        f"SELECT 1; copy (FROM calls) to '{store}' (FORMAT csv)",
        f'COPY calls TO "{store}"',
        f"EXPORT DATABASE '{tmp_path}'",
    ):
        assert "left alone" in run("sql", query, status=1).stderr
    run("sql", f"COPY messages TO '{tmp_path}/new.csv'", "--show-secrets")
    assert is_private(tmp_path / "new.csv")
    run("verify")


def test_a_copy_is_private_and_does_not_upgrade_a_store_that_it_refuses(run, tmp_path):
    say("Use tabs.")
    (copy := tmp_path / "copy.db").touch()
    run("copy", copy)
    assert is_private(copy)
    sql(copy, "UPDATE evs_version SET version_num = '0001'")
    before = copy.read_bytes()
    assert "not empty" in run("copy", copy, status=1).stderr
    assert read_tree(tmp_path) == {copy: before}


def test_a_dump_that_was_cut_down_is_the_users(run, tmp_path):
    say("One.")
    say("Two.")
    run("dump", "a", "-o", out := tmp_path / "out.jsonl")
    out.write_bytes(b"".join(out.read_bytes().splitlines(keepends=True)[:-1]))
    run("dump", "a", "-o", out, status=1)


def test_a_dump_is_replaced_only_if_the_store_holds_all_of_it(run, tmp_path):
    out, other = tmp_path / "out.jsonl", tmp_path / "other.db"
    say("The code is marmalade.")
    say("Hello.", "b")
    say("A colleague's work.", store=other)
    run("dump", "b", "-o", out)
    run("dump", "a", "-o", out)
    run("--store", other, "dump", "a", "-o", out, status=1)
    run("erase", "marmalade", "--yes")
    run("dump", "a", "-o", out)
    assert "marmalade" not in out.read_text()
    run("delete", "a", "--yes")
    run("dump", "b", "-o", out, status=1)


def test_unmasked_text_is_private_even_in_a_file_that_was_not(run, tmp_path):
    say("Use tabs.")
    dump, report, dataset = tmp_path / "a.jsonl", tmp_path / "a.html", tmp_path / "data"
    dump.touch()
    run("dump", "a", "-o", dump)
    run("audit", "a", "--html", report)
    run("export", dataset)
    assert not any(map(is_private, [report, *dataset.rglob("*.parquet")]))
    run("audit", "a", "--html", report, "--show-secrets")
    run("export", dataset, "--show-secrets")
    assert all(map(is_private, [dump, report, *dataset.rglob("*.parquet")]))


def test_a_failed_or_overtaken_write_leaves_the_file(tmp_path):
    out = tmp_path / "out"
    out.write_text("old")

    def fail():
        yield b"half"
        raise OSError("The disk is full")

    def overtake():
        yield b"new"
        out.write_text("an edit")

    with pytest.raises(OSError, match="full"):
        write_output(out, fail(), lambda _: True)
    assert read_tree(tmp_path) == {out: b"old"}
    with pytest.raises(FileChanged):
        write_output(out, overtake(), lambda _: True)
    assert read_tree(tmp_path) == {out: b"an edit"}


def test_a_device_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_output(pipe, [b"one", b"two"], lambda _: False)
    assert os.read(reader, 10) == b"onetwo"
    os.close(reader)


def test_an_export_leaves_another_stores_sessions_whatever_their_names(run, tmp_path):
    team, other, copy = tmp_path / "team", tmp_path / "other.db", tmp_path / "copy.db"
    say("Mine.")
    run("copy", copy)
    run("export", team)
    run("--store", copy, "export", team)
    say("Theirs, under the same name.", store=other)
    say("Mine.", "b")
    say("The copy's, under the same name.", "b", copy)
    run("export", team)
    before = read_tree(team)
    for store in (other, copy):
        assert "another store" in run("--store", store, "export", team, status=1).stderr
    assert read_tree(team) == before
    manifest = json.loads((team / "_manifest.json").read_text())
    del manifest["store"]
    (team / "_manifest.json").write_text(json.dumps(manifest))
    run("--store", other, "export", team, status=1)
    run("delete", "b", "--yes")
    assert run.json("export", team)["removed"] == 1


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("_manifest.json", '{"version": 1, "files": ["a.csv"]}', 1),
        ("_manifest.json", '{"version": 1}', 1),
        ("_staging/upload.tmp", "half an upload", 0),
    ],
)
def test_an_export_leaves_foreign_files(run, tmp_path, name, text, status):
    say("Mine.")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    run("export", tmp_path, status=status)
    assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize(
    ("command", "table"),
    [
        (["export"], "messages"),
        (["simulate", "--all", "--policy", "frames", "--save"], "simulations"),
    ],
)
def test_an_edited_parquet_file_is_not_replaced(run, tmp_path, command, table, has_checksums):
    run("import", write_sample(tmp_path / "logs"))
    run(*command, out := tmp_path / "out")
    [file] = (out / table).rglob("*.parquet")
    if has_checksums:
        pq.write_table(pq.read_table(file, partitioning=None).slice(1), file)
    else:  # as 0.1.0 left it
        manifest = json.loads((out / "_manifest.json").read_text())
        (out / "_manifest.json").write_text(json.dumps(manifest | {"checksums": {}}))
        duckdb.from_arrow(pq.read_table(file, partitioning=None)).write_parquet(str(file))
    before = read_tree(out)
    run("erase", "banker", "--yes")
    assert str(file) in run(*command, out, status=1).stderr
    assert read_tree(out) == before
    file.unlink()
    run(*command, out)
    assert file.exists()


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_what_is_no_file_is_refused(run, tmp_path, make):
    run("import", claude_log(tmp_path / "a.jsonl", "Hello."))
    for name, *words in (
        ("_manifest.json", "export"),
        ("MEMORY.md", "handoff", "save", "logged", "--dir"),
        ("a.jsonl", "source", "logged", "--force"),
    ):
        (folder := tmp_path / words[0]).mkdir()
        make(folder / name)
        before = (folder / name).lstat().st_ino
        assert name in run(*words, folder, status=1).stderr
        assert (folder / name).lstat().st_ino == before


def test_the_sample_replaces_nothing(tmp_path):
    write_sample(tmp_path)
    write_sample(tmp_path).write_text("mine")
    with pytest.raises(FileChanged):
        write_sample(tmp_path)


def test_a_lock_holds_across_data_folders_and_needs_none(tmp_path, home):
    program = "import sys, evs._files as f\nwith f.lock_folder(sys.argv[1]): pass"
    environ = os.environ | {"XDG_DATA_HOME": os.devnull}
    with lock_folder(tmp_path):
        waiting = subprocess.Popen([sys.executable, "-c", program, tmp_path], env=environ)
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(0.5)
    assert waiting.wait() == 0
    assert not read_tree(home) | read_tree(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["audit", "--require", "no such words"], 1),
        (["audit", "--require", "no such words", "--html", "-"], 1),
        (["import", "--json", "missing.jsonl"], 1),
        (["dump"], 0),
        (["audit", "--html", "/dev/stdout"], 0),
    ],
)
def test_a_closed_pipe_does_not_change_the_status(tmp_path, words, status):
    reader, writer = os.pipe()
    os.close(reader)
    (tmp_path / "missing.jsonl").write_text("no log")
    command = [sys.executable, "-m", "evs", *words, write_sample(tmp_path)]
    done = subprocess.run(command, stdout=writer, stderr=writer, cwd=tmp_path, check=False)
    os.close(writer)
    assert done.returncode == status


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        ("opencode", ".config/opencode/plugins/evs.js"),
        ("claude-code", ".claude/skills/evs/hooks/hooks.json"),
        ("claude-code", ".claude/skills/evs/installed.sh"),
    ],
)
def test_an_edited_plugin_is_neither_replaced_nor_removed(run, home, agent, name):
    run("install", agent)
    run("install", agent, "--boot")
    (home / name).write_text((home / name).read_text() + "\nmy edit\n")
    before = read_tree(home)
    for verb in ("install", "uninstall"):
        assert "has been edited" in run(verb, agent, status=1).stderr
    assert read_tree(home) == before
    (home / name).unlink()
    run("install", agent)
    run("uninstall", agent)
    assert not [path for path in read_tree(home) if "evs.db" not in path.name]


def test_restored_sources_are_private_and_replace_nothing_unasked(run, tmp_path):
    sample = write_sample(tmp_path / "logs")
    run("import", sample)
    (mine := tmp_path / sample.name).write_text("mine")
    run("source", sample.stem, tmp_path, status=1)
    assert mine.read_text() == "mine"
    run("source", sample.stem, tmp_path, "--force")
    assert mine.read_bytes() == sample.read_bytes()
    assert is_private(mine)


@pytest.mark.slow
def test_a_gate_fails_with_no_standard_output_at_all(tmp_path):
    words = [sys.executable, "-m", "evs", "audit", write_sample(tmp_path), "--require", "absent!"]
    done = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *words], capture_output=True, check=False)
    assert (done.returncode, done.stderr[:7]) == (1, b"Failed:")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--help >/dev/full", 1),
        ("sql 'SELECT 1' --csv >/dev/full", 1),
        ("sessions 2>/dev/full", 0),
        ("lint <&-", 1),
    ],
)
def test_a_full_or_closed_stream_ends_in_no_traceback(line, status):
    require(os.path.exists("/dev/full"), "needs /dev/full")
    words = ["sh", "-c", f'"$0" -m evs {line}', sys.executable]
    done = subprocess.run(words, capture_output=True, check=False)
    assert (done.returncode, done.stderr[:6]) == (status, b"Error:" * status)
    assert len(done.stderr.splitlines()) == status


@pytest.mark.parametrize(
    "query",
    [
        "COPY calls TO $${0}/mine.csv$$",
        "COPY calls TO e'{0}/mine.csv'",
        "COPY calls TO /* here */ '{0}/mine.csv'",
        "COPY calls TO '{0}/mine' -- and\n'.csv'",
        "COPY calls TO ('{0}/mine' || '.csv')",
        "COPY calls TO 'file://{0}/mine.csv'",
        "EXPLAIN ANALYZE COPY (SELECT '\u00e9\u00e9') TO '{0}/mine.csv'",
        "PREPARE p AS COPY calls TO '{0}/mine.csv'; EXECUTE p",
        "COPY (SELECT 1 a, 2 b) TO '{0}' (PARTITION_BY a, OVERWRITE)",
        "/* first */ COPY calls /* ( */ TO '{0}/mine.csv'",
        "EXPORT DATABASE '{0}'",
        "EXPORT DATABASE memory TO '{0}'",
        "SET enable_profiling = 'json'; SET profiling_output = '{0}/mine.csv'; SELECT 1",
        "PRAGMA enable_profiling; PRAGMA profile_output = '{0}/mine.csv'; SELECT 1",
        "SET GLOBAL \"log_query_path\" TO '{0}/mine.csv'; SELECT 1",
        "CALL enable_logging(storage_path := '{0}/mine.csv'); CALL truncate_duckdb_logs()",
    ],
)
def test_a_query_replaces_no_file_however_it_names_it(run, tmp_path, query):
    (mine := tmp_path / "mine.csv").write_text("mine")
    run("sql", query.format(tmp_path), status=1)
    assert mine.read_text() == "mine"


def test_a_query_may_mention_a_file_and_add_to_a_folder(run, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("mine")
    inner = f"SELECT $$copy to '{mine}'$$ AS copy, 'a' SIMILAR TO ('a') AS b"
    run("sql", f"COPY ({inner}) TO '{tmp_path}' (PARTITION_BY b, APPEND) -- more")
    assert mine.read_text() == "mine" and (tmp_path / "b=true").is_dir()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1 AS export, database, 2 FROM (SELECT 1 AS database)",
        "CREATE TABLE copy (a INT); ALTER TABLE copy RENAME TO mine",
        "SET enable_profiling = 'json'; SET profiling_output = 'new.json'; SELECT 1",
        "ATTACH 'new.duckdb' AS mine; COPY FROM DATABASE memory TO mine",
        "COPY (SELECT 'overwrite' a, 1 b) TO 'export' (PARTITION_BY b, APPEND)",
    ],
)
def test_a_query_that_replaces_nothing_is_not_refused(run, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "export").mkdir()
    for name in ("mine", "export/mine"):
        (tmp_path / name).write_text("mine")
    run("sql", query)


@pytest.mark.slow
def test_a_copy_to_standard_output_is_all_that_is_printed():
    require(os.path.exists("/dev/stdout"), "needs /dev/stdout")
    words = [sys.executable, "-m", "evs", "sql", "COPY (SELECT 7 AS a) TO '/dev/stdout'"]
    assert subprocess.run(words, capture_output=True, check=True).stdout == b"a\n7\n"
    words[-1] = "COPY (FROM range(1000000)) TO '/dev/stdout'"
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"range\n"
    assert process.returncode == 0


def test_a_simulation_leaves_another_stores_dataset(run, tmp_path):
    team, other = tmp_path / "team", tmp_path / "other.db"
    save = ("simulate", write_sample(tmp_path), "--policy", "none", "--save", team)
    for words in (save, ("export", team), save):
        run(*words)
        before = read_tree(team)
        assert "another store" in run("--store", other, *save, status=1).stderr
        assert read_tree(team) == before
