"""A file that is rewritten as it grows is kept as edits."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evs.errors import DamagedStore
from evs.eventstore import imports
from evs.eventstore.delta import apply_edits, find_edits
from tests.support.agent_logs import gemini, header, user
from tests.support.postgres import sql

CHANGES = st.lists(
    st.tuples(st.integers(0, 60_000), st.integers(0, 900), st.integers(0, 900)), max_size=20
)


@given(CHANGES, st.sampled_from([b"", b"ab" * 30_000, random.Random(0).randbytes(60_000)]))
def test_edits_give_the_new_version(changes, old):
    new, edited = bytearray(old), bytearray(old)
    for start, removed, added in changes:
        new[start : start + removed] = random.Random(start).randbytes(added)
    apply_edits(edited, find_edits(old, bytes(new)))
    assert edited == new


@pytest.mark.parametrize(("removed", "added"), [(9, 9), (0, 50_000), (50_000, 0), (700_000, 3)])
def test_edits_are_as_small_as_the_change(removed, added):
    chance = random.Random(0)
    old = chance.randbytes(1_000_000)
    new = old[:100] + chance.randbytes(added) + old[100 + removed : -2] + b"the end"
    assert sum(len(edit.data) for edit in find_edits(old, new)) <= added + 7


def grow(run, path, turns, *, indent=2, hidden=""):
    """Import a Gemini document after each turn. Return its versions."""
    chance, messages, versions = random.Random(0), [], []
    for turn in range(turns):
        messages += [user(f"u{turn}", "Go on."), gemini(f"g{turn}", chance.randbytes(4000).hex())]
        note = hidden if turn % 4 in (1, 2) else ""
        document = header(lastUpdated=str(9**turn), note=note, messages=messages)
        versions.append(json.dumps(document, indent=indent).encode())
        path.write_bytes(versions[-1])
        run("import", path)
    return versions


def stored_bytes(location):
    return sql(location, "SELECT sum(length(data)) FROM sources")[0][0]


@pytest.mark.parametrize("indent", [2, None])
def test_every_version_is_kept_in_about_the_room_of_the_last(location, log, run, tmp_path, indent):
    versions = grow(run, tmp_path / "session-1.json", 12, indent=indent)
    assert stored_bytes(location) < len(versions[-1])
    revisions = imports.list_revisions(log, "5eed0001-aaaa")
    assert [revision.read() for revision in reversed(revisions)] == versions[::-1]
    run("verify")


def test_erasure_reaches_every_version_and_spoils_none(location, log, run, tmp_path):
    versions = grow(run, tmp_path / "session-1.json", 9, hidden="swordfish")
    run("erase", "swordfish", "--yes")
    assert [revision.read() for revision in imports.list_revisions(log, "5eed0001-aaaa")] == [
        version.replace(b"swordfish", "█".encode() * 9) for version in versions
    ]
    assert stored_bytes(location) < len(versions[-1])
    run("verify")


def test_a_version_whose_base_is_lost_is_reported_as_damaged(location, log, run, tmp_path):
    grow(run, tmp_path / "session-1.json", 3)
    sql(location, "UPDATE sources SET name = '', erasures = 1 WHERE revision = 1")
    with pytest.raises(DamagedStore):
        imports.load_files(log, "5eed0001-aaaa")
