import random

import pytest

from evs._text import decode_text, shorten
from evs.errors import UndecodableText

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_is_decoded_exactly_however_odd_it_looks(encoding):
    choices = random.Random(1).choices
    for length in [0, 1, 2, 3, 20, 200] * 20:
        text = "a " + "".join(choices("abc {}\r\n\x1b\x07\0$+-é½×¾€’\xa0Ã日本🙂ж", k=length))
        assert decode_text(text.encode(encoding), "x") == text


@pytest.mark.parametrize("text", ["budget = 1", "Nettoie les données.\r\n", "Never push: 日本 🙂"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_line_of_utf_16_needs_no_byte_order_mark(text, encoding):
    assert decode_text(text.encode(encoding), "x") == text


@pytest.mark.parametrize("text", ["", "café", "„Fuß“", "Don’t push — “ever”. 5 €", "½ × ¾"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_utf_8_and_windows_1252_are_told_apart(text, encoding):
    assert decode_text(text.encode(encoding), "x") == text


@pytest.mark.parametrize(
    "data",
    [
        b"abc\x81",
        b"\xff\xfea\0b",
        b"a\0 \0l\0i\0n\0e\0.",
        b"\xef\xbb\xbfab\xe9",
        "déjà été".encode()[:-1],
    ],
)
def test_what_cannot_be_decoded_is_reported(data):
    with pytest.raises(UndecodableText, match=r"notes\.md is not UTF-8.*Save it as UTF-8"):
        decode_text(data, "notes.md")


def test_shorten_returns_one_line_and_marks_a_cut():
    assert shorten(" one\n two\t", 7) == "one two"
    assert shorten("one two three", 8) == "one two…"
    assert shorten("a " * 50, 5) == "a a …"


def test_shorten_leaves_no_half_of_a_key():
    assert shorten("use ghp_" + "a1B2" * 9, 30) == "use …"
    assert shorten('{"user":"ann","key":"ghp_' + "a1B2" * 9, 40) == '{"user":"ann","key":"…'
