"""Erasure takes what was cut from a text, no ordinary word, and holds against later writers."""

import json
import random
import string
import time

import openai
import pytest

import evs
from evs.agents.importer import batch
from evs.agents.importer.batch import import_bytes, import_paths, refresh_session
from evs.agents.readers.base import Source
from evs.agents.readers.claude_code.reader import ClaudeCode
from evs.eventstore import imports
from evs.eventstore.erasure import record_erasures
from evs.eventstore.events import ContentErased
from evs.eventstore.redaction import FILLER
from evs.projections.history import History
from evs.runtime.maintenance.erasure import erase
from evs.runtime.maintenance.verification import verify
from evs.runtime.policies import Policies
from evs.runtime.system import instruction_file
from tests.support.mock_model import MockModel
from tests.support.stores import claude_log, said, stored_bytes, texts

NAME = "Theodora Quillfeather-Marsh"
SECRET = "maple-heron-9921-candle"


def statuses(log, path):
    return [result.status for result in import_paths(log, [path])]


@pytest.mark.parametrize("name", [NAME, NAME.replace(" ", "\n")])
@pytest.mark.parametrize("margin", [55, 64, 72])
def test_a_title_keeps_no_piece_of_the_text_that_it_was_cut_from(log, tmp_path, name, margin):
    def save(path, *more):
        path.write_text(json.dumps([{"role": "user", "content": text} for text in more]))
        return path

    lead = ("write to " * 9)[: margin - 1] + " "
    path = save(tmp_path / "a.json", f"{lead}{name} today")
    [imported] = import_paths(log, [path])
    log.start("other", [said("Who is Theo…")])
    assert "Theod" in History(log, log.find(imported.session)).info().title
    erase(log, [name], confirmed=True)
    assert b"Theod" not in stored_bytes(log)
    [imported] = import_paths(log, [save(path, f"{lead}{name} today", "Theodora is a name.")])
    assert b"Quillf" not in stored_bytes(log)
    assert "Theod" not in History(log, log.find(imported.session)).info().title
    assert texts(log, imported.session)[1] == "Theodora is a name."
    assert texts(log, "other") == ["Who is Theo…"]


def test_the_ends_that_a_truncation_left_go_too(log):
    log.start("s", [said(SECRET), said(f"a {SECRET[:9]}\n[… 5 characters cut …]\n{SECRET[14:]} b")])
    erase(log, [SECRET], confirmed=True)
    assert texts(log, "s")[1] == f"a {FILLER * 9}\n[… 5 characters cut …]\n{FILLER * 9} b"


def test_a_stock_password_goes_only_where_it_is_a_credential(log, run, tmp_path):
    url, rule = "URL=postgres://postgres:{}@db/shop\n", "Never restart postgres."
    path = claude_log(tmp_path / "a.jsonl", url.format("postgres"), rule)
    import_paths(log, [path])
    run("erase", "--secret", "all", "--yes")
    claude_log(path, url.format("postgres"), rule, rule, "psql --password postgres")
    assert statuses(log, path) == ["grown"]
    black = FILLER * 8
    assert texts(log, "logged") == [url.format(black), rule, rule, f"psql --password {black}"]
    assert b"postgres@" not in stored_bytes(log)
    assert run.json("secrets") == [] and verify(log).problems == []


@pytest.mark.parametrize(
    "fields",
    [
        {"value": "grafana", "name": "DB_PASSWORD"},
        {"name": "Password", "type": "textbox", "value": "grafana"},
        {"element": "Password input field", "ref": "e4", "text": "grafana"},
        {"selector": 'input[type="password"]', "value": "grafana"},
    ],
)
def test_a_password_that_a_field_beside_it_names_goes_only_there(log, run, tmp_path, fields):
    user = {"name": "User", "value": "grafana"}
    call = {"type": "tool_use", "id": "t1", "name": "fill", "input": {"all": [user, fields, user]}}
    rule = {"role": "user", "content": "Never restart grafana."}
    chat, path = [rule, {"role": "assistant", "content": [call]}], tmp_path / "a.json"
    for more in ([], [rule]):
        path.write_text(json.dumps(chat + more))
        [imported] = import_paths(log, [path])
        if not more:
            run("erase", "--secret", "all", "--yes")
        [kept] = imports.load_files(log, imported.session).files.values()
        erased = json.dumps(fields).replace("grafana", FILLER * 7)
        assert kept.decode() == path.read_text().replace(json.dumps(fields), erased)
    assert texts(log, imported.session)[::2] == [rule["content"]] * 2


def test_the_pieces_of_a_detected_key_go_with_it_and_another_key_stays_whole(log, run, tmp_path):
    rng, letters = random.Random(1), string.ascii_letters + string.digits
    shared, own, other = ("".join(rng.choices(letters, k=30)) for _ in range(3))
    cut = f"in two lines:\n{own[:14]}\n{own[14:]}"
    messages = [f"API_KEY={shared}{own}", cut, json.dumps(cut), f"API_KEY={shared}{other}"]
    path = claude_log(tmp_path / "a.jsonl", *messages)
    import_paths(log, [path])
    run("erase", "--secret", run.json("secrets")[0]["id"], "--yes")
    claude_log(path, *messages, "More.")
    assert statuses(log, path) == ["grown"]
    assert texts(log, "logged")[1::2] == [
        f"in two lines:\n{FILLER * 14}\n{FILLER * 16}",
        messages[3],
    ]
    assert not any(own[at : at + 8].encode() in stored_bytes(log) for at in range(23))


@pytest.mark.parametrize("shape", ["{}{}", "-----BEGIN {2}-----\n{0}\n{1}\n-----END {2}-----"])
@pytest.mark.parametrize("is_typed", [True, False])
def test_a_keys_pieces_go_however_it_is_named_and_when_they_come_later(
    log, run, tmp_path, shape, is_typed
):
    rng, letters = random.Random(2), string.ascii_letters + string.digits
    first, second = ("".join(rng.choices(letters, k=64)) for _ in range(2))
    key = shape.format(first, second, "PRIVATE KEY")
    messages = [f"API_KEY: {key}" if key.isalnum() else key, f"key%3D{first[:30]}"]
    import_paths(log, [path := claude_log(tmp_path / "a.jsonl", *messages)])
    run("erase", "--yes", *(["--", key] if is_typed else ["--secret", "all"]))
    assert statuses(log, claude_log(path, *messages, f"鍵{second[20:]}です")) == ["grown"]
    assert texts(log, "logged")[1:] == [f"key%3D{FILLER * 30}", f"鍵{FILLER * 44}です"]


@pytest.mark.parametrize(
    "setting", ["\x1b[1;31m{}\x1b[0m", "\x1b[01;31m\x1b[K{}", "{}-x", "cat {}_old_copy.txt"]
)
def test_a_keys_piece_goes_beside_a_colour_or_a_word(log, tmp_path, setting):
    key = "".join(random.Random(3).choices(string.ascii_letters + string.digits, k=40))
    import_paths(log, [claude_log(tmp_path / "a.jsonl", key, setting.format(key[5:30]))])
    erase(log, [key], confirmed=True)
    assert texts(log, "logged")[1] == setting.format(FILLER * 25)
    assert key[5:30].encode() not in stored_bytes(log)


def test_a_passage_does_not_take_the_ids_in_it_from_elsewhere(log):
    commit = "3f786850e387550fdab836ed7e6dc881de23001b"
    log.start("s", [said(f"{NAME} wrote {commit}"), said(commit)])
    erase(log, [f"{NAME} wrote {commit}"], confirmed=True)
    assert texts(log, "s")[1] == commit


def test_a_word_that_was_named_stays_erased_everywhere(log, tmp_path):
    path = claude_log(tmp_path / "a.jsonl", "PASSWORD=hunter2")
    import_paths(log, [path])
    erase(log, ["hunter2"], confirmed=True)
    import_paths(log, [claude_log(path, "PASSWORD=hunter2", "I tried hunter2")])
    assert b"hunter2" not in stored_bytes(log)


@pytest.mark.usefixtures("location")
@pytest.mark.parametrize("message", ["about quillfeather", "about nobody"])
def test_a_word_goes_from_the_path_of_a_log(log, tmp_path, message):
    (folder := tmp_path / "quillfeather").mkdir()
    import_paths(log, [path := claude_log(folder / "a.jsonl", message)])
    erase(log, ["quillfeather"], confirmed=True)
    assert b"quillfeather" not in stored_bytes(log)
    assert statuses(log, claude_log(path, message, "more")) == ["grown"]
    assert b"quillfeather" not in stored_bytes(log)


def test_a_log_with_a_redacted_path_is_still_followed(log, run, tmp_path, monkeypatch):
    import_paths(log, [path := claude_log(tmp_path / "quillfeather.jsonl", "hello")])
    erase(log, ["quillfeather"], confirmed=True)
    time.sleep(0.02)  # a file's time is coarser than the store's
    claude_log(path, "hello", "more")
    assert "changed since it was imported" in run("replay", "logged").stderr
    assert [result.status for result in refresh_session(log, "logged")] == ["grown"]
    assert b"quillfeather" not in stored_bytes(log)
    monkeypatch.setattr(batch, "import_session", None)
    assert statuses(log, path) == ["unchanged"]
    assert "since it was imported" not in run("replay", "logged").stderr


def test_logs_whose_redacted_paths_are_alike_stay_apart(log, tmp_path):
    names = {"client-101": "one", "client-102": "two"}
    for more in ([], ["more"]):
        for name, session in names.items():
            statuses(log, claude_log(tmp_path / f"{name}.jsonl", "hi", *more, session=session))
        if not more:
            erase(log, names, confirmed=True)
    assert b"client-10" not in stored_bytes(log)
    assert sorted(session for _, session in imports.list_origins(log)) == ["one", "two"]


@pytest.mark.usefixtures("location")
def test_a_text_goes_from_the_names_of_kept_files(log, tmp_path, monkeypatch):
    def write(*names):
        for name in names:
            (tmp_path / f"{name}.txt").write_text(f"Output {name[-1]}")

    monkeypatch.setattr(ClaudeCode, "sources", lambda _, p: [Source.of(p, *p.parent.glob("*.txt"))])
    write("client-101", "client-102")
    import_paths(log, [path := claude_log(tmp_path / "a.jsonl", "hello")])
    assert erase(log, ["client-101", "client-102"], confirmed=True).sessions
    assert b"client-10" not in stored_bytes(log)
    write("anything-3")
    assert statuses(log, claude_log(path, "hello", "anything-3 client-102")) == ["grown"]
    assert b"client-10" not in stored_bytes(log) and verify(log).problems == []
    kept = imports.load_files(log, "logged").files
    assert {name: data for name, data in kept.items() if name != "a.jsonl"} == {
        f"{FILLER * 10}.txt": b"Output 1",
        f"{FILLER * 10}~2.txt": b"Output 2",
        "anything-3.txt": b"Output 3",
    }


def test_a_piped_log_leaves_no_hash_that_would_confirm_a_guess(log, tmp_path):
    data, seen = claude_log(tmp_path / "a.jsonl", "The code is 4821.").read_bytes(), set()
    for _ in range(2):
        import_bytes(log, data)
        seen.add(imports.get_fingerprint(log, "stdin.jsonl").value)
    released = imports.Fingerprint("0" * 32, "claude-code", "logged")
    imports.put_fingerprint(log, "stdin.jsonl", released)
    erase(log, ["4821"], confirmed=True)
    assert len(seen) == 2 and imports.get_fingerprint(log, "stdin.jsonl").value == ""


def test_no_key_of_a_call_with_a_providers_id_depends_on_its_text(log):
    keys = set()
    for code in ("4821", "7735"):
        reply = {"id": "msg_01A2b3C4d5E6f7G8h9J0kLmN", "role": "assistant", "content": code}
        chat = [{"role": "user", "content": code}, reply | {"usage": {"input_tokens": 9}}]
        session = import_bytes(log, json.dumps(chat).encode()).session
        keys |= {call.event.key for call in History(log, log.find(session)).turns()}
    assert len(keys) == 1 and None not in keys


def test_a_redacted_copy_of_a_vanished_log_does_not_become_a_second_session(log, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([{"role": "user", "content": SECRET}]))
    import_paths(log, [path])
    erase(log, [SECRET], confirmed=True)
    path.unlink()
    [before] = log.sessions()
    assert batch.import_default_locations(log) == [] and log.sessions() == [before]
    imports.expire_fingerprints(log)
    batch.import_default_locations(log)
    assert [stream.session for stream in log.sessions()] == [before.session]


def test_a_stored_answer_goes_even_if_no_content_has_the_text(log):
    stream = log.start("s", [said("hello")])
    log.memoise("judge", str, stream, lambda: SECRET, log.erasures())
    assert SECRET.encode() in stored_bytes(log)
    erase(log, [SECRET], confirmed=True)
    assert SECRET.encode() not in stored_bytes(log)


def test_an_answer_about_text_that_was_erased_meanwhile_is_not_stored(log):
    stream, before = log.start("s", [said(SECRET)]), log.erasures()
    erase(log, [SECRET], confirmed=True)
    log.memoise("judge", str, stream, lambda: SECRET, before)
    assert SECRET.encode() not in stored_bytes(log)


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [True, False])
@pytest.mark.parametrize("prompt", [SECRET, f"Log in to the shop with {SECRET}, and wait."])
def test_a_recorded_client_does_not_bring_it_back(log, prompt, restarts):
    with MockModel(lambda _: f"I used {SECRET}.") as model:

        def connect(store):
            client = openai.OpenAI(base_url=model.url + "/v1", api_key="made-up", max_retries=0)
            return evs.record(client, session="job", store=store)

        history, client = [], connect(None)
        for text in (prompt, f"Is {SECRET} right?", "x" * len(SECRET)):
            history.append({"role": "user", "content": text})
            reply = client.chat.completions.create(model="gpt-4.1", messages=history)
            history.append({"role": "assistant", "content": reply.choices[0].message.content})
            if len(history) == 2:
                erase(log, [SECRET], confirmed=True)
            client = connect(evs.open()) if restarts else client
    assert texts(log, "job") == [m["content"].replace(SECRET, FILLER * 23) for m in history]
    assert SECRET.encode() not in stored_bytes(log)


@pytest.mark.slow
@pytest.mark.parametrize("reply", ["Connected.", "Another conversation's reply."])
def test_a_client_that_restarts_in_a_new_session_does_not_bring_it_back(log, reply):
    history = [{"role": "user", "content": f"Log in to the shop with {SECRET}, and wait."}]
    with MockModel(lambda _: "Connected.") as model:
        for session in ("first", "second", "second", "third"):
            client = openai.OpenAI(base_url=model.url + "/v1", api_key="made-up", max_retries=0)
            with evs.open() as store:
                client = evs.record(client, session=session, store=store)
                client.chat.completions.create(model="gpt-4.1", messages=history)
            if session == "first":
                erase(log, [SECRET], confirmed=True)
            history += [{"role": "assistant", "content": reply}, {"role": "user", "content": "On."}]
    assert (SECRET.encode() in stored_bytes(log)) == (reply != "Connected.")
    assert len(texts(log, "third")) == 8


@pytest.mark.slow
def test_it_stays_out_though_another_conversation_comes_first_after_the_restart(log):
    hello = [{"role": "user", "content": "Hello."}]
    login = [{"role": "user", "content": f"Log in to the shop with {SECRET}, and wait."}]
    more = [{"role": "assistant", "content": "Connected."}, {"role": "user", "content": "On."}]
    runs = {"first": [hello, login], "second": [hello + more, login + more]}
    with MockModel(lambda _: "Connected.") as model:
        for session, histories in runs.items():
            client = openai.OpenAI(base_url=model.url + "/v1", api_key="made-up", max_retries=0)
            with evs.open() as store:
                client = evs.record(client, session=session, store=store)
                for history in histories:
                    client.chat.completions.create(model="gpt-4.1", messages=history)
            if session == "first":
                erase(log, [SECRET], confirmed=True)
    assert len(History(log, log.find("second")).state.calls) == 2
    assert SECRET.encode() not in stored_bytes(log)


@pytest.mark.parametrize("erases_first", [True, False])
def test_a_forks_system_text_does_not_bring_it_back(log, erases_first):
    system = f"You look after the shop. Log in with {SECRET}."
    with evs.open() as store:
        session = store.session("s")
        session.append({"role": "user", "content": "Go on."})
        session.request("openai", system=system)
        if erases_first:
            erase(log, [SECRET], confirmed=True)
        fork = session.fork()
        if not erases_first:
            erase(log, [SECRET], confirmed=True)
        assert SECRET not in str(fork.request("openai", system=system))
    assert SECRET.encode() not in stored_bytes(log)


@pytest.mark.parametrize("edit", ["", "It is Tuesday now.\n"])
@pytest.mark.parametrize("place", ["system", "file"])
def test_a_restarted_programs_system_text_does_not_bring_it_back(log, tmp_path, place, edit):
    file, text = tmp_path / "AGENTS.md", f"You look after the shop. Log in with {SECRET}."
    for turn, system in enumerate([text, edit + text, edit + text]):
        file.write_text(system if place == "file" else "Be brief.")
        with evs.open() as store:
            session = store.session("s", policies=Policies(sources=[instruction_file(file)]))
            session.append({"role": "user", "content": "Go on."})
            body = session.request("openai", system=system if place == "system" else "Work.")
            assert (SECRET in str(body)) == (turn == 0)
            changes = len(list(session.events(types=["epoch", "system.changed"])))
        if turn == 0:
            erase(log, [SECRET], confirmed=True)
            first = changes
    assert SECRET.encode() not in stored_bytes(log)
    assert changes == first or edit


@pytest.mark.parametrize("has_checks", [True, False])
def test_a_new_key_in_the_erased_ones_place_reaches_the_model(log, has_checks):
    old, new = "sk-live-Zq81xLm04TyPw7KdR2vb", "sk-live-Hc55nWe93JuXs1GfT8qa"

    def send(key):
        with evs.open() as store:
            session = store.session("s")
            session.append({"role": "user", "content": "Go on."})
            return str(session.request("openai", system=f"Mind the shop. Log in with {key}."))

    send(old)
    erase(log, [old], confirmed=True)
    if not has_checks:  # as after an erasure by the first release, which may have taken any key
        with log.database.exclusive():
            record_erasures(log, [ContentErased(1, 0, "s")])
    assert old not in send(old)
    assert (new in send(new)) == has_checks
    assert old not in send(old)
    assert old.encode() not in stored_bytes(log)


@pytest.mark.parametrize("asks_again", [False, True])
def test_a_program_that_has_the_session_open_does_not_bring_it_back(log, asks_again):
    with evs.open() as store:
        session = store.session("s")
        session.append({"role": "user", "content": f"Log in with {SECRET}."})
        session.request("openai")
        erase(log, [SECRET], confirmed=True)
        if asks_again:
            assert SECRET not in str(session.request("openai"))
        session.append({"role": "assistant", "content": f"I used {SECRET}."})
    assert SECRET.encode() not in stored_bytes(log)
