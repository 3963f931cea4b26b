import gzip
import hashlib
import json
import re
import subprocess
from pathlib import Path

import pytest
import zstandard

import evs
from evs.agents.importer.batch import import_bytes, import_paths
from evs.agents.readers.base import Source
from evs.agents.readers.claude_code.reader import ClaudeCode
from evs.errors import StoreError
from evs.eventstore import content, imports
from evs.eventstore.log import ERASURE_STREAM, Log
from evs.eventstore.redaction import FILLER
from evs.runtime.maintenance.erasure import erase
from evs.runtime.maintenance.verification import rebuild, verify
from tests.support.postgres import is_server, sql
from tests.support.requirements import session_logs
from tests.support.stores import claude_log, said, stored_bytes, texts

SECRET = 'Zq7Xw9Kp"é\\2Lm'
MARK = b"Zq7Xw9Kp"
BLACK = FILLER * len(SECRET)
TOKEN = "ghp_" + hashlib.sha256(b"made up").hexdigest()[:30] + "QwErTy"

SAVED_AS = {
    "utf-8": lambda data: data,
    "bom-crlf": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
}


def raw_files(location, request):
    """The database's own files, read by another process so that no lock of ours is dropped."""
    if is_server(location):
        [(oid,)] = sql(
            location, "CHECKPOINT", "SELECT oid FROM pg_database WHERE datname = current_database()"
        )
        files = (request.getfixturevalue("server").data / "base" / str(oid)).iterdir()
    else:
        files = Path(location).parent.glob("evs.db*")
    return subprocess.run(["cat", *files], capture_output=True).stdout


def statuses(log, *paths):
    return [result.status for result in import_paths(log, paths)]


def test_a_text_goes_from_every_table_and_from_the_files(location, log, run, tmp_path, request):
    large = f"{'filler ' * 900}{SECRET}"
    with evs.open() as store:
        for name in ("one", "two"):
            session = store.session(name)
            session.extend([{"role": "user", "content": text} for text in (SECRET, large)])
            session.pin(f"Never print {SECRET}.")
            session.push(f"Rotate {SECRET}", criteria=SECRET)
            arguments = json.dumps({"command": f"echo {SECRET}"})
            call = {
                "id": "c",
                "type": "function",
                "function": {"name": "sh", "arguments": arguments},
            }
            session.append({"role": "assistant", "tool_calls": [call]})
            session.append({"role": "tool", "tool_call_id": "c", "content": SECRET})
            session.pop(f"It was {SECRET}.")
    run("import", claude_log(tmp_path / "a.jsonl", f"use {SECRET}", hidden=json.dumps(SECRET)))
    run("import", claude_log(tmp_path / "by-Zq7Xw9Kp.jsonl", "hello", session="named"))
    run("erase", "by-Zq7Xw9Kp", "--yes")
    log.start("clean", [said("nothing here")])
    assert MARK.decode() in run("sessions").stdout
    envelopes, before = sql(location, "SELECT * FROM events"), stored_bytes(log)
    digest = hashlib.sha256(content.encode_body(said(large).body)).digest()[:16]
    assert MARK in raw_files(location, request) and digest in raw_files(location, request)

    preview = run("erase", SECRET)
    assert "would erase 1 text from 3 sessions" in preview.stdout
    assert f"the agent's own log {tmp_path / 'a.jsonl'}" in preview.stdout
    assert MARK.decode() not in preview.output and stored_bytes(log) == before

    run("erase", "--yes", input=SECRET + "\r\n")
    assert MARK not in stored_bytes(log)
    files = raw_files(location, request)
    assert MARK not in files
    assert digest not in files
    assert set(envelopes) < set(sql(location, "SELECT * FROM events"))
    erased = [record.event.session for record in log.read(log.find(ERASURE_STREAM))]
    assert erased == ["named", "logged", "one", "two"]
    assert f"It was {BLACK}." in run("replay", "two", "--full").stdout
    assert texts(log, "clean") == ["nothing here"]
    assert verify(log).problems == []


@pytest.mark.parametrize("later", SAVED_AS)
@pytest.mark.parametrize("first", SAVED_AS)
def test_importing_the_log_again_does_not_bring_it_back(log, tmp_path, first, later):
    path = tmp_path / "a.jsonl"

    def save(how, *messages):
        claude_log(path, f"use {SECRET}", SECRET, *messages, hidden="only-in-the-file")
        path.write_bytes(SAVED_AS[how](path.read_bytes()))
        return path

    import_paths(log, [save(first)])
    erase(log, [SECRET, "only-in-the-file"], confirmed=True)
    assert not re.search(MARK + b"|only-in", stored_bytes(log))
    assert statuses(log, save(later, f"again {SECRET}")) == ["grown"]
    rebuild(log)
    assert statuses(log, path) == ["unchanged"]
    assert texts(log, "logged") == [f"use {BLACK}", BLACK, f"again {BLACK}"]
    assert not re.search(MARK + b"|only-in", stored_bytes(log))


@pytest.mark.usefixtures("location")
def test_a_rewritten_log_and_a_resumed_session_do_not_bring_it_back(log, tmp_path):
    path = claude_log(tmp_path / "a.jsonl", "hello", f"use {SECRET}", hidden="only-in-the-file")
    import_paths(log, [path])
    erase(log, [SECRET, "only-in-the-file"], confirmed=True)
    claude_log(path, "hello, reworded", f"use {SECRET}", hidden="only-in-the-file")
    resumed = claude_log(tmp_path / "b.jsonl", "hello", f"use {SECRET}", "more", session="resumed")
    assert statuses(log, path, resumed) == ["superseded", "new"]
    assert texts(log, "resumed") == ["hello", f"use {BLACK}", "more"]
    assert not re.search(MARK + b"|only-in", stored_bytes(log))
    assert verify(log).problems == []


def test_a_fork_that_is_read_with_its_parents_file_does_not_bring_it_back(
    log, tmp_path, monkeypatch
):
    parent = claude_log(tmp_path / "a.jsonl", f"use {SECRET}", hidden="only-in-the-file")
    import_paths(log, [parent])
    erase(log, [SECRET, "only-in-the-file"], confirmed=True)
    fork = claude_log(tmp_path / "b.jsonl", f"as before, {SECRET}", session="fork")
    monkeypatch.setattr(ClaudeCode, "sources", lambda _, path: [Source.of(path, parent)])
    assert statuses(log, fork) == ["new"]
    assert "a.jsonl" in imports.load_files(log, "fork").files
    assert not re.search(MARK + b"|only-in", stored_bytes(log))


def test_another_text_of_the_same_length_is_not_taken_for_the_erased_one(log, tmp_path):
    path = claude_log(tmp_path / "a.jsonl", "password")
    import_paths(log, [path])
    erase(log, ["password"], confirmed=True)
    import_paths(log, [claude_log(path, "password", "continue")])
    assert texts(log, "logged") == [FILLER * 8, "continue"]


def test_the_log_of_a_session_recorded_live_is_kept_without_it(log, tmp_path):
    text = f"Deploy with the key {SECRET}, please."
    log.start("logged", [said(text)], writer="plugin")
    erase(log, [SECRET], confirmed=True)
    assert statuses(log, claude_log(tmp_path / "a.jsonl", text)) == ["live"]
    assert MARK not in stored_bytes(log)


def test_a_text_that_straddles_chunks_goes_from_every_revision(log, run, tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "CHUNK_MAX_BYTES", 5)
    path = tmp_path / "a.jsonl"
    for greeting in ("hello", "reworded"):
        import_paths(log, [claude_log(path, greeting, SECRET)])
    erase(log, [SECRET], confirmed=True)
    escaped = json.dumps(SECRET)[1:-1]
    old, new = (revision.read().decode() for revision in imports.list_revisions(log, "logged"))
    assert new == path.read_text().replace(escaped, FILLER * len(escaped))
    assert old == new.replace("reworded", "hello")


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("field", ["content", "arguments"])
def test_a_text_goes_from_the_pieces_of_a_streamed_reply(log, tmp_path, field, as_text, size):
    def save(*prompts):
        lines = []
        for prompt in prompts:
            request = {"model": "gpt-4.1", "messages": [{"role": "user", "content": prompt}]}
            sse = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
            lines.append(json.dumps({"request": request, "response": sse if as_text else events}))
        (tmp_path / "a.jsonl").write_text("\n".join(lines) + "\n")
        return tmp_path / "a.jsonl"

    def chunk(piece):
        call = {"index": 0, "id": "c", "function": {"arguments": piece}}
        delta = {"content": piece} if field == "content" else {"tool_calls": [call]}
        return {"id": "r", "object": "chat.completion.chunk", "choices": [{"delta": delta}]}

    reply = f"It is {SECRET} now." if field == "content" else json.dumps({"key": f"{SECRET} now."})
    events = [chunk(reply[at : at + size]) for at in range(0, len(reply), size)]
    import_paths(log, [save("Which key?")])
    erase(log, [SECRET], confirmed=True)
    [again] = import_paths(log, [save("Which key?", "And again?")])
    with Log(":memory:") as fresh:
        kept = imports.load_files(log, again.session).files["a.jsonl"]
        assert import_bytes(fresh, kept).problems == [] and again.status == "grown"
        assert stored_bytes(fresh).count(b" now.") >= 2 and b"Zq7" not in stored_bytes(fresh)
    assert b"Zq7" not in stored_bytes(log)


def test_a_projects_pins_are_not_counted_as_a_session(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("pin", "--scope", "project", f"Never print {SECRET}.")
    shown = run("erase", SECRET).stdout
    assert "1 text from 1 project." in shown and "project:" not in shown


def test_a_digest_made_before_an_erasure_is_not_saved_after_it(log):
    def title(stream, _):
        [text] = texts(log, "s")
        erase(log, [SECRET], confirmed=True)
        return text

    list(log.derive("title", str, [log.start("s", [said(SECRET)])], title))
    assert MARK not in stored_bytes(log)


def test_a_reader_in_the_way_is_reported_and_a_second_run_finishes(location, log, request):
    log.start("s", [said(SECRET)])
    with Log(lock_wait_s=0.05) as hasty:
        with log.snapshot(), pytest.raises(StoreError, match="Run the command again"):
            texts(log, "s")
            erase(hasty, [SECRET], confirmed=True)
        erase(hasty, [SECRET], confirmed=True)
    assert MARK not in raw_files(location, request)


def test_what_cannot_be_changed_is_listed(log, run):
    log.start("job-Zq7Xw9Kp", [said("a")])
    [copy, *_] = run.json("erase", "Zq7Xw9Kp", "--yes")["unreachable"]
    assert copy == f"an id or a name in session job-{FILLER * 8}, which cannot be changed"


def test_a_pattern_erases_each_match(log, run, tmp_path):
    path = claude_log(tmp_path / "a.jsonl", "key_one\nkey_two", "monkey", hidden="key_three")
    import_paths(log, [path])
    assert "Erased 3 texts" in run("erase", "--pattern", r"\bkey_\S+", "--yes").stdout
    assert texts(log, "logged") == [f"{FILLER * 7}\n{FILLER * 7}", "monkey"]
    assert b"key_" not in stored_bytes(log)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["abc"], "4 characters"),
        ([""], "4 characters"),
        (["--pattern", "."], "4 characters"),
        (["--pattern", "("], "not a regular expression"),
        (["--secret", "000000"], "holds no secret"),
    ],
)
def test_a_slip_erases_nothing(log, run, arguments, cause):
    log.start("s", [said("abc (def)")])
    assert cause in run("erase", *arguments, "--yes", status=1).stderr
    assert texts(log, "s") == ["abc (def)"]


@pytest.mark.usefixtures("location")
def test_secrets_are_listed_without_being_shown_and_erased_by_id(log, run, tmp_path):
    import_paths(log, [claude_log(tmp_path / "a.jsonl", f"export\n{TOKEN}")])
    [found] = run.json("secrets")
    assert found["rule"] == "github-pat"
    assert [place.get("file") for place in found["places"]] == [None, "a.jsonl"]
    assert TOKEN not in json.dumps(found) + run("secrets").output
    assert TOKEN in run("secrets", "--show-secrets").stdout
    run("erase", "--secret", found["id"], "--yes")
    assert run.json("secrets") == []


@pytest.mark.parametrize("path", session_logs()[::3])
def test_a_word_stays_erased_from_a_real_log(log, path):
    [imported, *_] = import_paths(log, [path])
    words = re.findall(r"(?<= )[a-z]{7,}(?= )", " ".join(texts(log, imported.session)))
    # The names of fields cannot be erased, nor a session's id.
    stored = stored_bytes(log)
    word = next(w for w in words if f'"{w}'.encode() not in stored and w not in path.name)
    erase(log, [word], confirmed=True)
    rebuild(log)
    assert set(statuses(log, path)) == {"unchanged"}
    assert word.encode() not in stored_bytes(log)
    assert verify(log).problems == []
