"""The stores of earlier releases still open, and replay as they did."""

import gzip
import json

import pytest

from evs.eventstore.events import EVENT_TYPES
from evs.eventstore.log import Log
from evs.runtime.maintenance.verification import verify
from tests.durability.freeze import FROZEN, fill, replay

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


def test_the_next_frozen_store_would_use_every_event_type(log):
    fill(log)
    used = {step["type"] for stream in replay(log).values() for step in stream["steps"]}
    assert RELEASES and used == set(EVENT_TYPES)
