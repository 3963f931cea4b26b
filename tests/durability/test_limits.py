"""Input past a limit is refused by name, by a process that has little memory to spare."""

import gzip
import io
import random
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import zstandard

import evs
from evs.agents.importer.batch import import_paths
from evs.agents.importer.discovery import read_pipe
from evs.agents.readers import registry
from evs.errors import EvsError, LimitExceeded
from evs.eventstore.limits import (
    CONTENT_MAX_BYTES,
    FILE_MAX_BYTES,
    LINE_MAX_BYTES,
    MIB,
    NESTING_MAX_LEVELS,
)
from evs.eventstore.log import Log
from tests.support.stores import Child, claude_log, texts

SPARE_BYTES = 400 * MIB


def capped(function):
    def run():
        list(registry.readers())
        if (sizes := Path("/proc/self/statm")).exists():
            cap = int(sizes.read_text().split()[0]) * resource.getpagesize() + SPARE_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        return function()

    return Child(run).result()


def nested(levels):
    value = {}
    for _ in range(levels):
        value = {"a": value}
    return value


def tool_use(arguments):
    block = {"type": "tool_use", "id": "c", "name": "t", "input": arguments}
    return {"role": "assistant", "content": [block]}


def containing_itself():
    value = {}
    value["a"] = value["b"] = value
    return tool_use(value)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"role": "user", "content": "x" * (CONTENT_MAX_BYTES + 1)}, "64 MiB"),
        (lambda: tool_use(nested(NESTING_MAX_LEVELS + 1)), "200 levels"),
        (lambda: tool_use(nested(100_000)), "200 levels"),
        (containing_itself, "200 levels"),
    ],
    ids=["size", "nesting", "far too deep", "cycle"],
)
def test_a_message_past_a_limit_is_refused(make, cause):
    def append():
        with evs.open() as store:
            session = store.session("s")
            head = session.head
            with pytest.raises(LimitExceeded, match=cause):
                session.append(make())
            assert session.head == head

    capped(append)


def test_a_message_just_within_the_limits_is_kept():
    text = "x" * (CONTENT_MAX_BYTES - 1000)
    with evs.open() as store:
        deep = tool_use(nested(NESTING_MAX_LEVELS - 10))
        store.session("s").extend([{"role": "user", "content": text}, deep])
    with Log() as log:
        assert texts(log, "s")[0] == text


def long_line(path):
    with path.open("ab") as file:
        file.write(b'{"type":"user","x":"' + b"x" * LINE_MAX_BYTES + b'"}\n')


def deep_line(path):
    with path.open("ab") as file:
        file.write(b'{"type":"user","x":' + b"[" * 10**6 + b"]" * 10**6 + b"}\n")


def huge_file(path):
    with path.open("ab") as file:
        file.truncate(FILE_MAX_BYTES + 1)


def archive_of_one_line(path):
    path.write_bytes(gzip.compress(path.read_bytes()) + gzip.compress(b"x" * MIB) * 4000)


def archive_of_many_lines(path):
    lines = gzip.compress((b" " * 1023 + b"\n") * 1024)
    path.write_bytes(gzip.compress(path.read_bytes()) + lines * 4000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "spoil", [long_line, deep_line, huge_file, archive_of_one_line, archive_of_many_lines]
)
def test_a_log_past_a_limit_is_refused_and_the_next_is_imported(spoil, tmp_path):
    paths = [claude_log(tmp_path / f"{name}.jsonl", "hello", session=name) for name in "ab"]
    spoil(paths[0])

    def import_both():
        with Log() as log:
            return sorted(import_paths(log, paths), key=lambda result: result.path)

    refused, imported = capped(import_both)
    assert (refused.status, imported.status) == ("failed", "new")
    assert any(word in refused.error for word in ("limit", "levels", "memory")), refused.error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "source", "cause"),
    [
        ("erase", "text", "64 MiB"),
        ("sql -", "text", "64 MiB"),
        ("lint", "text", "not JSON"),
        ("import -", "one line", "64 MiB"),
        ("import /dev/stdin", "noise", "binary file"),
        ("import /dev/stdin", "records", "2048 MiB"),
        ("replay -", "text", "format"),
    ],
)
def test_endless_input_is_refused(command, source, cause, tmp_path):
    Log().close()
    noise = random.Random(0).randbytes(MIB)
    block = {
        "text": b"no log\n" * 10_000,
        "one line": b"x" * MIB,
        "noise": noise,
        "records": claude_log(tmp_path / "a.jsonl", noise.hex()).read_bytes(),
    }[source]
    process = subprocess.Popen(
        [sys.executable, "-m", "evs", *command.split()],
        bufsize=0,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (800 * MIB, 800 * MIB)),
    )
    with process:
        with suppress(BrokenPipeError):
            while True:
                process.stdin.write(block)
        said = process.stderr.read().decode()
    assert process.returncode == 1 and cause in said and "Traceback" not in said, said


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
@pytest.mark.parametrize(("is_log", "cause"), [(True, "unpacks to over"), (False, "format")])
def test_an_endless_archive_is_refused_by_what_it_unpacks_to(
    tmp_path, monkeypatch, compress, is_log, cause
):
    monkeypatch.setattr("evs.eventstore.source_text.FILE_MAX_BYTES", 400 * MIB)
    filler = random.Random(0).randbytes(2000).hex() + "a" * 500_000
    text = claude_log(tmp_path / "a.jsonl", filler).read_bytes() if is_log else filler.encode()
    block = compress(text + b"\n")
    pipe = io.BytesIO(block * (20 * MIB // len(block)))
    with pytest.raises(EvsError, match=cause):
        read_pipe(pipe)
    assert pipe.tell() <= 4 * MIB


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_piped_archive_that_is_measured_on_its_way_arrives_whole(tmp_path, compress):
    text = random.Random(0).randbytes(3 * MIB).hex()
    data = compress(claude_log(tmp_path / "a.jsonl", text).read_bytes())
    assert read_pipe(io.BytesIO(data)) == data


@pytest.mark.slow
def test_a_request_that_outgrows_memory_ends_in_a_message(tmp_path):
    path = tmp_path / "request.json.gz"
    path.write_bytes(gzip.compress(b"[" + b"{}," * (20 * MIB) + b"{}]", compresslevel=1))
    done = subprocess.run(
        [sys.executable, "-m", "evs", "lint", path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (500 * MIB, 500 * MIB)),
    )
    assert done.returncode == 1 and done.stderr.startswith("Error: This does not fit in memory")


def test_frames_past_the_depth_limit_are_refused_live_and_on_import(run, tmp_path, monkeypatch):
    with evs.open() as store:
        session = store.session("deep")
        for _ in range(4):
            session.push("Deeper", scope="isolated")
        (tmp_path / "dump.jsonl").write_text(run("dump", "deep").stdout)
        monkeypatch.setattr("evs.runtime.frames.steps.FRAME_MAX_DEPTH", 4)
        with pytest.raises(LimitExceeded, match="at most 4 deep"):
            session.push("Too deep")
    monkeypatch.setattr("evs.agents.importer.session.FRAME_MAX_DEPTH", 3)
    with Log(":memory:") as log:
        assert "deeper than the limit of 3" in import_paths(log, [tmp_path / "dump.jsonl"])[0].error
