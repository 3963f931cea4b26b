"""Calls that the store does not take are kept, and `evs import` brings each in once."""

import os
import re
import shlex
import sqlite3
import stat
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from evs._files import data_folder
from evs.agents import recording
from evs.agents.proxy import record as proxy_record
from evs.agents.proxy.manage import ManageMode
from evs.agents.proxy.writer import Receipt
from evs.agents.recording import record, record_as
from evs.errors import StoreError
from evs.eventstore.log import Log
from evs.projections.history import History
from evs.projections.render import render_call
from evs.runtime.session import Store
from tests.agents.recording.test_client import KEY, client_for, create
from tests.support.mock_model import MockModel
from tests.support.proxy import serving


@contextmanager
def locked():
    with closing(sqlite3.connect(os.environ["EVS_STORE"])) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(recording, "WAIT_S", 0.01)
    monkeypatch.setattr(recording, "EXIT_WAIT_S", 0.01)
    with Log(lock_wait_s=0.02) as log:
        yield log


def talk(client, calls=3):
    messages = []
    for number in range(calls):
        messages.append({"role": "user", "content": f"Try {number} with {KEY}."})
        create(client, "openai", messages)
        messages.append({"role": "assistant", "content": "Done."})


def check_import(run, log, warnings, model):
    """Run the command that the warnings name, twice, and find each call in the store once."""
    [command] = set(re.findall("`evs (import .*?)`", "\n".join(warnings)))
    file = Path(shlex.split(command)[1])
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for _ in range(2):
        run(*shlex.split(command))
    histories = [History(log, stream) for stream in log.sessions()]
    sent = [render_call(h, c, "openai").body for h in histories for c in h.state.calls.values()]
    assert KEY not in repr(sent) and "[not stored]" in repr(sent)
    assert {len(body["messages"]) for body in sent} == {len(r.messages) for r in model.requests}
    assert run.json("stats")["calls"] == len(model.requests)
    return file


def test_a_store_that_is_locked_at_exit(run, impatient, caplog):
    with MockModel() as model, locked():
        talk(record(client_for("openai", model), session="s", store=Store(impatient)))
        recorder = recording._RECORDERS[impatient, "s"]
        last = recorder._unwritten[-1]
        recorder._drain()
    assert last.written.wait(30)  # the call that was being written may now be in both
    check_import(run, impatient, caplog.messages, model)


def test_a_queue_that_overflows(run, impatient, caplog, monkeypatch):
    monkeypatch.setattr(recording, "BACKLOG_MAX_BYTES", 0)
    monkeypatch.setattr(recording, "WAIT_S", 30)
    with MockModel() as model:
        client = record(client_for("openai", model), session="s", store=Store(impatient))
        with locked():
            talk(client)
        monkeypatch.setattr(recording, "BACKLOG_MAX_BYTES", 1 << 20)
        talk(client, 1)
    assert len(History(impatient, impatient.find("s")).state.calls) == 1
    check_import(run, impatient, caplog.messages, model)


def test_users_stay_apart_when_neither_the_store_nor_the_data_folder_can_be_written(
    run, log, caplog, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "bad.db").write_text("not a database" * 100)
    data_folder().mkdir(parents=True, exist_ok=True)
    (data_folder() / "spool").touch()
    with MockModel() as model:
        client = record(client_for("openai", model), store=tmp_path / "bad.db")
        for user in ("ada", "lin"):
            with record_as(user, tags={"user": user}):
                talk(client, 2)
    assert check_import(run, log, caplog.messages, model).parent == tmp_path
    [lin] = run.json("sessions", "--tag", "user=lin")
    assert lin["id"].startswith("lin-spool-") and lin["calls"] == 2


@pytest.mark.parametrize("backlog", [0, 1 << 20], ids=["overflow", "at the end"])
def test_a_run_whose_store_stays_locked(run, log, monkeypatch, backlog):
    busy = Receipt(problem="It is locked.", busy=True)
    monkeypatch.setattr(proxy_record, "BACKLOG_MAX_BYTES", backlog)
    monkeypatch.setattr(proxy_record.RecordMode, "_start", lambda _: None)
    monkeypatch.setattr(proxy_record.RecordMode, "_write", lambda *_: busy)
    mode = proxy_record.RecordMode(None, "s")
    with MockModel() as model, serving(mode, model.url) as url:
        talk(client_for("openai", model).with_options(base_url=url + "/v1"))
    [warning] = mode.close().warnings
    assert warning.startswith("3 calls were kept outside the store. It is locked.")
    check_import(run, log, [warning], model)


def test_a_managed_run_whose_store_stays_locked(run, impatient):
    mode = ManageMode(impatient, "s", budget=30_000, frames=False)
    with locked():
        with MockModel() as model, serving(mode, model.url) as url:
            talk(client_for("openai", model).with_options(base_url=url + "/v1"))
        warnings = mode.close().warnings
    check_import(run, impatient, warnings, model)


@pytest.mark.parametrize("frames", [False, True])
def test_a_managed_run_whose_store_fills_up_during_a_call(run, log, monkeypatch, frames):
    def refuse(*_, **__):
        raise StoreError("The disk is full.")

    mode = ManageMode(log, "s", budget=30_000, frames=frames)
    with monkeypatch.context() as full:
        script = lambda _: full.setattr(log, "append_at", refuse) or "Done."  # noqa: E731
        with MockModel(script) as model, serving(mode, model.url) as url:
            talk(client_for("openai", model).with_options(base_url=url + "/v1"))
        warnings = mode.close().warnings
    check_import(run, log, warnings, model)
