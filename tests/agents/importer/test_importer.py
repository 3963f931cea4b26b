"""The importer, on a made-up format: a header line, then messages, with side files for frames."""

import gzip
import json
import os
import threading

import pytest
import zstandard

from evs.agents.importer import batch
from evs.agents.importer.batch import import_paths
from evs.agents.readers import files as log_files
from evs.agents.readers import registry
from evs.agents.readers.base import Reader, Source
from evs.agents.readers.transcript import Transcript
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, SessionInfo
from evs.eventstore.log import Log
from evs.eventstore.messages import Message
from evs.projections.captures import list_captures
from evs.projections.context import context_at
from evs.projections.history import History
from evs.runtime.workspace.steps import record_capture
from tests.support.session_builder import SessionBuilder


class Toy(Reader):
    name = "toy"

    def detect(self, sample):
        return "toy" in sample.records[0]

    def sources(self, path):
        yield Source.of(path, *sorted(path.with_suffix("").glob("*.side")))

    def locate(self, home, environ, folder):
        return (home / ".toy").glob("*.jsonl")

    def read(self, files):
        out = Transcript()
        for name in sorted(files.data, key=lambda name: name != files.main):
            frame = "root" if name == files.main else "side"
            if frame == "side":
                out.add("push", ev.FramePushed("root", "isolated", parallel=True), Goal("s"), frame)
            for line, record in out.records(name, files.text(name)):
                with out.reading(name, line, record):
                    self.add(out, name, line, record, frame)
        return out

    def add(self, out, name, line, record, frame):
        if "toy" in record:
            out.session = record["toy"]
            out.add("start", ev.SessionStarted("toy"), SessionInfo(record.get("cwd")))
        elif "say" in record:
            out.at(record.get("time"))
            said = out.message(record["id"], Message.of("user", record["say"].strip()), frame)
            if record.get("alone"):
                out.add(f"{record['id']}c", ev.ContextCompacted((said,)), frame=frame)
        else:
            out.keep_unknown(name, line, record, "odd")


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setattr(registry, "_load_plugins", lambda: [Toy()])


def lines(*words, session="s1", **header):
    records = [{"toy": session, **header}] if session else []
    records += [w if isinstance(w, dict) else {"id": w[:9], "say": w} for w in words]
    return "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records).encode()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


def load(log, path, data=None):
    if data is not None:
        path.write_bytes(data)
    [result] = import_paths(log, [path])
    return result


def texts(log, frame="root", session="s1"):
    history = History(log, log.find(session))
    return [item.text for item in context_at(history, None, history.frame(frame)).items]


def write_side(path, data):
    path.with_suffix("").mkdir(exist_ok=True)
    (path.with_suffix("") / "a.side").write_bytes(data)


def test_an_unchanged_file_is_not_even_opened(log, path, monkeypatch):
    assert load(log, path, lines("a")).status == "new"
    monkeypatch.setattr(type(path), "open", lambda *_, **__: pytest.fail("opened"))
    assert (load(log, path).status, log.head(log.find("s1"))) == ("unchanged", 2)


def test_a_file_cut_at_every_byte_ends_as_the_whole_does(path):
    whole = lines("a", "é😀\u2028\x85", {"id": "c", "say": "c", "alone": True}, "d")
    with Log(":memory:") as log:
        for size in range(len(whole) + 1):
            assert not load(log, path, whole[:size]).problems
        assert (texts(log), log.find("s1").generation, log.head(log.find("s1"))) == (
            ["c", "d"],
            1,
            6,
        )


def test_files_that_grow_in_turn_append_and_references_follow(log, path):
    write_side(path, lines("x", session=None))
    load(log, path, lines("a"))
    write_side(path, lines("x", "y", session=None))
    result = load(log, path, lines("a", {"id": "b", "say": "b", "alone": True}))
    assert (result.status, result.events_added) == ("grown", 3)
    assert (texts(log), texts(log, "side")) == (["b"], ["x", "y"])


@pytest.mark.parametrize(
    "rewritten", [lines({"id": "a", "say": "A"}, "b"), lines("new", "a", "b"), lines("b", "a")]
)
def test_a_rewritten_file_supersedes_and_a_fork_keeps_the_old(log, path, rewritten):
    load(log, path, lines("a", "b"))
    log.start("fork", [], parent=log.find("s1"), at=3)
    assert load(log, path, rewritten).status == "superseded"
    assert texts(log) == [json.loads(line)["say"] for line in rewritten.splitlines()[1:]]
    assert texts(log, session="fork") == ["a", "b"]


def test_a_better_reader_supersedes(log, path, monkeypatch):
    load(log, path, lines("a", {"odd": 1}))
    monkeypatch.setattr(Toy, "version", 2)
    monkeypatch.setattr(Transcript, "keep_unknown", lambda *_: None)
    assert load(log, path).status == "superseded"


def test_a_better_reader_corrects_a_vanished_log_from_its_kept_copy(log, path, monkeypatch):
    load(log, path, lines("a", {"odd": 1}))
    path.unlink()
    assert batch.import_default_locations(log) == []
    monkeypatch.setattr(Transcript, "keep_unknown", lambda *_: None)
    assert batch.import_default_locations(log) == []
    monkeypatch.setattr(Toy, "version", 2)
    assert [result.status for result in batch.import_default_locations(log)] == ["superseded"]
    assert (texts(log), History(log, log.find("s1")).state.gap_marks) == (["a"], [])


def test_a_snapshot_stays_at_its_message_when_a_new_reading_renumbers_it(log, path):
    load(log, path, lines("a", "b", cwd="/project"))
    record_capture(History(log, log.find("s1")), "abc")
    assert load(log, path, lines("new", "a", "b", "c", cwd="/project")).status == "superseded"
    history = History(log, log.find("s1"))
    (capture,) = list_captures(history)
    assert history.originals([capture.at])[0].text == "b"


def test_what_shrinks_or_vanishes_supersedes_nothing(log, path, run, tmp_path):
    write_side(path, lines("x", session=None))
    load(log, path, lines("a", "b"))
    assert load(log, path, lines("a")).status == "unchanged"
    (path.with_suffix("") / "a.side").unlink()
    assert load(log, path, lines("a", "b", "c")).status == "grown"
    assert texts(log, "side") == ["x"]
    path.unlink()
    run("source", "s1", tmp_path / "back")
    assert (tmp_path / "back/log.jsonl").read_bytes() == lines("a", "b", "c")
    assert (tmp_path / "back/log/a.side").read_bytes() == lines("x", session=None)
    (tmp_path / "back/log.jsonl").write_text("mine")
    assert "--force" in run("source", "s1", tmp_path / "back", status=1).stderr


SAVED = {
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "utf-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda data: data.decode().encode("utf-16-be"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "no last newline": lambda data: data.rstrip(),
    "pretty": lambda d: "\n".join(
        json.dumps(json.loads(x), indent=2) for x in d.splitlines()
    ).encode(),
    "one list": lambda data: b"[" + b",".join(data.splitlines()) + b"]",
    "a pretty list": lambda d: json.dumps([*map(json.loads, d.splitlines())], indent=2).encode(),
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_the_same_and_comes_back_as_it_was(log, path, run, save):
    saved = save(lines("a", "é😀\u2028b"))
    assert not load(log, path, saved).problems
    assert texts(log) == ["a", "é😀\u2028b"]
    run("source", "s1", path.parent / "back")
    assert (path.parent / "back" / path.name).read_bytes() == saved


def test_broken_and_unknown_records_are_kept_and_reported(log, path, run):
    path.write_bytes(lines("a") + b"{broken\n" + lines({"odd": 1}, {"say": 5}, "b", session=None))
    warnings = run("import", path).stderr
    assert "log.jsonl, line 3: not JSON" in warnings and "line 5: a field is missing" in warnings
    assert "1 record of unknown type: odd (1)" in warnings
    assert texts(log) == ["a", "b"]
    assert "{broken" in run("show", "s1", 3).stdout


@pytest.mark.parametrize(
    ("form", "read"), [("pretty", ["a", "c"]), ("a pretty list", ["a", "c"]), ("one list", ["a"])]
)
def test_a_broken_record_is_reported_in_every_layout(log, path, form, read):
    result = load(log, path, SAVED[form](lines("a", "b", "c")).replace(b'"b"', b"b"))
    assert len(result.problems) == 1
    assert texts(log) == read


def test_a_named_pipe_is_read_whole_each_time_and_one_in_a_folder_is_skipped(log, path):
    os.mkfifo(path)
    assert [result.status for result in import_paths(log, [path.parent])] == ["skipped"]
    for said in (["a" * 300_000, "b"], ["a" * 300_000, "b", "c"]):
        threading.Thread(target=path.write_bytes, args=[lines(*said)], daemon=True).start()
        import_paths(log, [path])
        assert texts(log) == said


def test_each_bad_file_gets_one_line_and_the_others_import(log, path, run, tmp_path):
    bad = {"empty": b"", "binary": bytes(range(256)), "notes": b"Dear diary", "other": b'{"a": 1}'}
    for name, data in bad.items():
        (tmp_path / name).write_bytes(data)
    path.write_bytes(lines("a"))
    names = [*bad, "missing"]
    errors = run("import", *(tmp_path / n for n in names), path, status=1).stderr.splitlines()
    assert [line.split(": ")[1] for line in errors] == [str(tmp_path / name) for name in names]
    assert texts(log) == ["a"]


def test_limits_on_lines_and_nesting(log, path, monkeypatch):
    for depth in (300, 100_000):
        deep = b'{"odd":' + b"[" * depth + b"]" * depth + b"}\n"
        assert "nested more than 200" in load(log, path, lines("a") + deep).error
    monkeypatch.setattr(log_files, "LINE_MAX_BYTES", 1000)
    assert "line 2 is longer than the limit" in load(log, path, lines("a" * 1000)).error
    assert log.find("s1") is None


def test_folders_globs_and_standard_input(log, run, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.jsonl").write_bytes(lines(name, session=name))
    (tmp_path / "README.md").write_text("Logs.")
    write_side(tmp_path / "a.jsonl", lines("x", session=None))
    assert [r["session"] for r in run.json("import", tmp_path / "a*.jsonl")] == ["a"]
    result = run("import", tmp_path)
    assert result.stderr == f"Skipped {tmp_path / 'README.md'}: not named like a log.\n"
    assert result.stdout.splitlines()[1].split() == ["toy", "1", "0", "1", "2"]
    assert run.json("replay", "-", input=lines("c", session="c"))["session"] == "c"


def test_workers_import_what_one_process_would(log, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "PARALLEL_FROM_BYTES", 0)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    for number in range(9):
        (tmp_path / f"{number}.jsonl").write_bytes(lines(f"m{number}", session=f"s{number}"))
    assert {result.status for result in import_paths(log, [tmp_path], parallel=True)} == {"new"}
    assert [texts(log, session=f"s{n}") for n in range(9)] == [[f"m{n}"] for n in range(9)]


def test_a_bare_command_finds_this_projects_latest_session(run, home, tmp_path, monkeypatch):
    (home / ".toy").mkdir()
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    for name, cwd, day in (("old", tmp_path, 1), ("new", tmp_path, 2), ("other", home, 3)):
        said = {"id": "a", "say": "a", "time": f"2026-01-0{day}T00:00:00Z"}
        (home / ".toy" / f"{name}.jsonl").write_bytes(lines(said, session=name, cwd=str(cwd)))
    monkeypatch.chdir(tmp_path / "src")
    assert run.json("replay")["session"] == "new"
    monkeypatch.chdir(home / ".toy")
    assert "No agent has a session for" in run("replay", status=1).stderr


def test_watch_follows_a_growing_log(log, path, run, monkeypatch):
    path.write_bytes(lines("a"))
    steps = [lines("a", "b")]

    def sleep(_):
        if not steps:
            raise KeyboardInterrupt
        path.write_bytes(steps.pop())

    monkeypatch.setattr("evs.cli.commands.importing.time.sleep", sleep)
    assert "s1  +1 event" in run("import", "--watch", path).stdout
    assert texts(log) == ["a", "b"]


def test_a_session_that_a_plugin_records_is_left_alone(log, path, run, tmp_path):
    log.start("s1", [], writer="plugin")
    assert (load(log, path, lines("a")).status, log.head(log.find("s1"))) == ("live", 0)
    assert run.json("source", "s1", tmp_path / "back") == [str(tmp_path / "back/log.jsonl")]


def test_a_dump_reads_back_whole(log, run, tmp_path):
    story = SessionBuilder(log)
    story.say("half a pair \ud83d and a NUL \0")
    story.call(prompt=9)
    story.compact("summary", story.use_tool("a", "x" * 5000))
    dumped = run("dump", "story").stdout_bytes
    other = tmp_path / "other.db"
    run("import", "-", "--store", other, input=dumped)
    assert run.json("log", "story", "--store", other) == run.json("log", "story")
    assert run.json("show", "story", 6, "--store", other) == run.json("show", "story", 6)
    assert run.json("import", "-", input=dumped)[0]["status"] == "unchanged"
    gap = b"".join(line for n, line in enumerate(dumped.splitlines(True)) if n != 2)
    assert "event 2 should come here" in run("import", "-", input=gap, status=1).stderr
