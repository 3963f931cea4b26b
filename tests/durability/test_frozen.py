"""The stores of earlier releases still open, and replay as they did."""

import gzip
import json
import os

import pytest

from evs.eventstore.backup import copy_store
from evs.eventstore.db.schema import REVISION
from evs.eventstore.events import EVENT_TYPES
from evs.eventstore.log import Log
from evs.runtime.maintenance.verification import verify
from tests.durability.freeze import FROZEN, fill, replay
from tests.support.postgres import sql

RELEASES = [path.name.removesuffix(".db.gz") for path in sorted(FROZEN.glob("*.db.gz"))]


@pytest.mark.parametrize("release", RELEASES)
def test_a_frozen_store_replays_identically(release, tmp_path):
    store, expected = (
        gzip.decompress((FROZEN / f"{release}.{kind}.gz").read_bytes()) for kind in ("db", "json")
    )
    (tmp_path / "old.db").write_bytes(store)
    with Log(tmp_path / "old.db") as log:
        assert replay(log) == json.loads(expected)
        assert verify(log).problems == []


@pytest.mark.parametrize("release", RELEASES)
def test_a_frozen_store_that_is_read_only_opens_without_an_upgrade(release, tmp_path, monkeypatch):
    store = gzip.decompress((FROZEN / f"{release}.db.gz").read_bytes())
    expected = json.loads(gzip.decompress((FROZEN / f"{release}.json.gz").read_bytes()))
    (tmp_path / "old.db").write_bytes(store)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to anything
    with Log(tmp_path / "old.db") as log:
        assert replay(log) == expected
    assert (tmp_path / "old.db").read_bytes() == store


@pytest.mark.parametrize("release", RELEASES)
def test_a_frozen_store_is_upgraded_on_a_server(release, tmp_path, server):
    (tmp_path / "old.db").write_bytes(gzip.decompress((FROZEN / f"{release}.db.gz").read_bytes()))
    [(revision,)] = sql(tmp_path / "old.db", "SELECT version_num FROM evs_version")
    expected = json.loads(gzip.decompress((FROZEN / f"{release}.json.gz").read_bytes()))
    url = server.new_database()
    with Log(tmp_path / "old.db") as log:
        copy_store(log, url)
    # Every revision so far has the same tables.
    sql(url, f"UPDATE evs_version SET version_num = '{revision}'")
    for options, after in [("-cdefault_transaction_read_only%3Don", revision), ("", REVISION)]:
        with Log(f"{url}&options={options}") as log:
            assert replay(log) == expected
            assert verify(log).problems == []
        assert sql(url, "SELECT version_num FROM evs_version") == [(after,)]


def test_the_next_frozen_store_would_use_every_event_type(log):
    fill(log)
    used = {step["type"] for stream in replay(log).values() for step in stream["steps"]}
    assert RELEASES and used == set(EVENT_TYPES)
