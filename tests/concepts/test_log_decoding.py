"""A log's bytes become text as any other file's do, and every guess or loss is reported."""

import gzip
import json
import random

import pytest
import zstandard

from evs.agents.readers import Files
from evs.eventstore.source_text import to_utf8

WORDS = "Nettoie les données, „groß“."
CHAT = json.dumps(
    [{"role": "user", "content": WORDS}, {"role": "assistant", "content": "Oui."}],
    ensure_ascii=False,
)


def read(data):
    files = Files("log", {"log": data})
    return files.text().decode(errors="ignore"), list(files.describe_damage())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"])
def test_unicode_is_read_without_a_warning_even_if_its_last_character_is_half_written(encoding):
    assert read(f"{CHAT}\n😀".encode(encoding)[:-2]) == (f"{CHAT}\n", [])


@pytest.mark.parametrize("command", ["import", "replay"])
def test_windows_1252_is_read_and_reported(run, tmp_path, command):
    path = tmp_path / "chat.json"
    path.write_bytes(CHAT.encode("cp1252"))
    assert "read as Windows-1252" in " ".join(run(command, path).stderr.split())
    assert json.loads(run("replay", path, "--json").stdout)["items"][0]["text"] == WORDS


def test_a_damaged_line_is_reported_and_spoils_no_other():
    text, (warning,) = read("é\n".encode() + b"a\x81b\n" * 3 + "日本\n".encode())
    assert text == "é\n" + "a\ufffdb\n" * 3 + "日本\n"
    assert warning.startswith("log, line 2 and 2 more: not valid UTF-8, so some bytes")


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_an_archive_that_was_cut_short_is_reported(compress):
    noise = random.Random(0).randbytes
    lines = "".join(json.dumps({"text": noise(100_000).hex()}) + "\n" for _ in range(2))
    packed = compress(lines.encode())
    assert read(packed)[1] == []
    text, (warning,) = read(packed[:-10_000])
    assert text.startswith(lines[:1000]) and "the archive ends in mid-record" in warning


def test_damaged_utf_16_is_reported():
    text, (warning,) = read("ab\nc\ud800d\n".encode("utf-16", "surrogatepass"))
    assert text == "ab\nc\ufffdd\n" and warning.startswith("log, line 2:")


def test_nothing_is_replaced_where_no_one_would_be_told():
    assert to_utf8(b"a\x81b\n") == b"a\x81b\n"


def test_erasure_finds_what_was_imported_from_windows_1252(run, tmp_path):
    path = tmp_path / "chat.json"
    path.write_bytes(CHAT.encode("cp1252"))
    session = json.loads(run("replay", path, "--json").stdout)["session"]
    run("erase", "les données", "--yes")
    run("source", session, tmp_path / "back")
    kept = (tmp_path / "back/chat.json").read_bytes()
    assert b"Nettoie" in kept and b"les donn" not in kept
