"""A file that is rewritten as it grows is kept as edits."""

import gzip
import json
import random

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from evs.agents.importer.kept_files import keep_files
from evs.agents.readers.base import Files
from evs.errors import DamagedStore
from evs.eventstore import imports
from evs.eventstore.delta import apply_edits, find_edits
from evs.eventstore.log import Log
from evs.eventstore.redaction import Redactor
from evs.runtime.maintenance import search
from evs.runtime.maintenance.erasure import erase, redact_file
from evs.runtime.maintenance.search import select_secrets
from evs.runtime.maintenance.versions import as_utf8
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


def grow(run, path, turns, *, indent=2, hidden="", save=str.encode):
    """Import a Gemini document after each turn. Return its versions."""
    chance, messages, versions = random.Random(0), [], []
    for turn in range(turns):
        messages += [user(f"u{turn}", "Go on."), gemini(f"g{turn}", chance.randbytes(4000).hex())]
        note = hidden if turn % 4 in (1, 2) else ""
        document = header(lastUpdated=str(9**turn), note=note, messages=messages)
        versions.append(save(json.dumps(document, indent=indent, ensure_ascii=False)))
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


SAVED_AS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: zstandard.compress(text.encode()),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_older_versions_of_a_packed_file_are_kept_as_edits(location, log, run, tmp_path, how):
    path = tmp_path / "session-1.json"
    versions = grow(run, path, 10, hidden="swördfish", save=SAVED_AS[how])
    texts = list(map(as_utf8, versions))
    assert stored_bytes(location) < 1.5 * len(texts[-1])
    kept = [revision.read() for revision in imports.list_revisions(log, "5eed0001-aaaa")]
    assert kept[-1] == versions[-1] and list(map(as_utf8, kept)) == texts
    run("erase", "swördfish", "--yes")
    grow(run, path, 2, hidden="swördfish", save=SAVED_AS[how])
    path.write_bytes(SAVED_AS[how](texts[-1].decode().replace("Go on.", "Stop.", 1)))
    run("import", path)
    kept = [as_utf8(revision.read()) for revision in imports.list_revisions(log, "5eed0001-aaaa")]
    assert kept[:10] == [text.replace("swördfish".encode(), "█".encode() * 9) for text in texts]
    assert b"Stop." in kept[-1] and not any(b"rdfish" in data for data in kept)
    run("verify")


def test_a_version_whose_base_is_lost_is_reported_as_damaged(location, log, run, tmp_path):
    grow(run, tmp_path / "session-1.json", 3)
    sql(location, "UPDATE sources SET name = '', erasures = 1 WHERE revision = 1")
    with pytest.raises(DamagedStore):
        imports.load_files(log, "5eed0001-aaaa")


def keep_versions(log, versions):
    for data in versions:
        with log.locked("s"):
            keep_files(log, "s", imports.load_files(log, "s"), Files("f", {"f": data}))


@pytest.mark.parametrize("seed", range(12))
def test_erasing_by_the_edits_gives_what_erasing_each_version_would(seed):
    chance, secret = random.Random(seed), "swörd-fish"
    pieces = [secret, secret[:4], secret[4:], json.dumps(secret), "é\n"]
    text, versions = "".join(chance.choice(pieces) + f"{n:40}" for n in range(1500)), []
    for _ in range(12):
        for _ in range(chance.randrange(4)):
            at = chance.choice([len(text), max(text.find(secret), 0) + 4, chance.randrange(40_000)])
            gone = chance.choice([0, 1, 9, 9000])
            text = (
                text[:at] + chance.choice(pieces) * chance.choice([0, 1, 900]) + text[at + gone :]
            )
        versions.append(text.encode())
    with Log(":memory:") as log:
        keep_versions(log, versions)
        before = [revision.read() for revision in imports.list_revisions(log, "s")]
        erase(log, [secret], confirmed=True)
        after = [revision.read() for revision in imports.list_revisions(log, "s")]
    assert after == [redact_file(Redactor([secret]), data) for data in before]


@pytest.mark.parametrize(("indent", "encoding"), [(2, "utf-8"), (None, "utf-8"), (2, "utf-16")])
def test_a_secret_that_one_middle_version_held_is_found_and_erased(log, indent, encoding):
    def write(turn, value):
        said = [{"id": n, "text": f'turn {n}, "quoted": ' * 40} for n in range(turn)]
        said[3]["env"] = [{"name": "DB_PASSWORD", "value": value}]
        return json.dumps({"turn": turn, "said": said}, indent=indent).encode(encoding)

    keep_versions(log, [write(n, 'hun"ter-99' if n == 9 else "****") for n in range(6, 12)])
    assert select_secrets(log, ["all"]) == {'hun"ter-99'}
    erase(log, ['hun"ter-99'], confirmed=True, detected=True)
    assert not any(b"ter-99" in as_utf8(each.read()) for each in imports.list_revisions(log, "s"))


@pytest.mark.parametrize("start", ["", "[INFO] ", '["'])
def test_a_secret_in_a_middle_version_of_a_text_is_found_by_its_edit(log, monkeypatch, start):
    lines, secret = [f"step {n} went well\n" for n in range(20_000)], "Zq7Xw9Kp2LmT4vB"
    middle = (f"DB_PASSWORD={secret if n == 2 else ''}\n" for n in range(5))
    versions = ["".join([start, *lines[:9000], line, *lines[9000:]]).encode() for line in middle]
    keep_versions(log, [data + b"%d" % n for n, data in enumerate(versions)])
    whole = []
    monkeypatch.setattr(search, "as_utf8", lambda data: whole.append(1) or data)
    assert select_secrets(log, ["all"]) == {secret} and len(whole) == 4


def test_no_command_builds_each_version_of_a_rewritten_file(log, run, tmp_path, monkeypatch):
    grow(run, tmp_path / "session-1.json", 12)
    read, whole = [], imports.FileRevision.read
    monkeypatch.setattr(imports.FileRevision, "read", lambda own: read.append(1) or whole(own))
    for command in (["verify"], ["secrets"], ["erase", "Go on", "--yes"]):
        run(*command)
    assert 0 < len(read) < 4
