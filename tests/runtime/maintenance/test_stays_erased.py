"""Erasure takes what was cut from a text, no ordinary word, and holds against later writers."""

import json

import openai
import pytest

import evs
from evs.agents.importer.batch import import_paths
from evs.eventstore.redaction import FILLER
from evs.projections.history import History
from evs.runtime.maintenance.erasure import erase
from evs.runtime.maintenance.verification import verify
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
