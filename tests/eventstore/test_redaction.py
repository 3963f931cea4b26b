import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.redaction import FILLER, Redactor, recover_erased

AWKWARD = st.text('"\\/\n\t\0né😀<u0 ', max_size=6)


@settings(max_examples=300)
@given(AWKWARD, AWKWARD, AWKWARD, AWKWARD, st.lists(st.booleans(), min_size=1, max_size=3))
def test_a_text_goes_from_any_depth_of_json_which_stays_json(before, head, tail, after, depths):
    secret = f"{head}KEY9{tail}"
    text = before + secret + after
    for only_ascii in depths:
        text = json.dumps(text, ensure_ascii=only_ascii)
    clean = Redactor([secret]).file(text)
    assert "KEY9" not in clean and FILLER in json.loads(clean)
    assert any("KEY9" in found for found in recover_erased(text, clean))


@pytest.mark.parametrize(
    "spelling", ["a/b&é$c", r"a\/b\u0026\u00E9$c", r"a/b&\\u00e9$c", r"a/b\&é\$c"]
)
def test_other_encoders_spellings_are_found(spelling):
    assert Redactor(["a/b&é$c"]).text(f"<{spelling}>") == f"<{FILLER * len(spelling)}>"


def test_overlapping_texts_and_both_line_endings_go_whole():
    assert Redactor(["abab", "babc"]).text("-abababc-") == f"-{FILLER * 7}-"
    assert Redactor(["one\ntwo"]).text("one\r\ntwo") == FILLER * 8


def test_keys_and_numbers_are_redacted_but_not_a_bodys_structure():
    message = Message("assistant", (ToolCall("assistant", "t", {"assistant": 12345, "n": 7}),))
    clean = Redactor(["assistant", "2345"]).value(message)
    redacted = ToolCall("assistant", "t", {FILLER * 9: "1" + FILLER * 4, "n": 7})
    assert clean == Message("assistant", (redacted,))


def test_only_a_true_original_gives_the_text_back():
    assert recover_erased("a secret b", f"a {FILLER * 6} b") == {"secret"}
    assert recover_erased("a secret c", f"a {FILLER * 6} b") is None
    assert recover_erased(f"bar {FILLER * 6}", f"bar {FILLER * 6}") == set()
