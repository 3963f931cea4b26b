"""A body reads back the same, whichever of the two encodings it took."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evs.errors import EvsError
from evs.eventstore import codec, content
from evs.eventstore.bodies import Remark
from evs.eventstore.messages import Message, Text, ToolCall

any_text = st.text(st.characters(exclude_categories=["Cs"]) | st.just("\ud83d"), max_size=8)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)


@given(any_text, json_values)
def test_any_message_reads_back_and_has_the_same_json(text, value):
    message = Message("assistant", (Text(text), ToolCall("c", "tool", value)))
    data = content.encode_body(message)
    assert content.decode_body(data, Message) == message
    assert content.body_to_json(data) == codec.encode(message)
    assert content.is_same_body(data, message) and content.is_same_body(
        codec.encode(message), message
    )
    assert not content.is_same_body(data, Message.of("assistant", text))


def test_a_page_may_mix_both_encodings():
    messages = [Message.of("user", "line\n"), Message.of("user", "half \ud83d")]
    plain, escaped = bodies = [content.encode_body(message) for message in messages]
    assert b"line\n" in plain and b"\\ud83d" in escaped
    assert content.decode_bodies(bodies, Message) == messages


@pytest.mark.parametrize("body", [Message("user", (Text(7),)), Remark(None)])
def test_a_body_that_would_not_read_back_is_refused(body):
    with pytest.raises(EvsError, match="cannot be stored"):
        content.encode_body(body)


def test_numbers_that_json_lacks_are_read_as_null():
    assert codec.loads("[NaN, -Infinity, 1e999, 0.5]") == [None, None, None, 0.5]
