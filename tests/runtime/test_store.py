"""A session that is opened anew: what it reads, and what it gives back."""

import pytest

import evs
from evs.errors import MalformedMessage, NotFound
from evs.eventstore.log import Log
from evs.eventstore.messages import Message, ToolCall
from tests.support.messages import calling, user


def reply(text, prompt_tokens):
    content, usage = [{"type": "text", "text": text}], {"input_tokens": prompt_tokens}
    return {"role": "assistant", "content": content, "model": "mock", "usage": usage}


@pytest.fixture
def head():
    with evs.open() as store:
        session = store.session("work")
        for step in range(3):
            session.extend([user(f"Step {step}."), reply("Done.", 1_000 * (step + 1))])
            with session.frame("Look"):
                session.append(reply("Nothing there.", 500))
        return session.head


def test_a_past_context_is_the_same_however_far_the_session_was_read(head):
    with evs.open() as store:
        folded = store.session("work")
        assert folded.head == head
        for at in range(1, head + 1):
            with evs.open() as anew:
                assert anew.session("work").context(at=at) == folded.context(at=at)


def test_a_past_context_reads_no_later_event_and_the_session_goes_on(head, monkeypatch):
    seqs, read = [], Log.read

    def spying(*arguments):
        records = read(*arguments)
        seqs.extend(record.seq for record in records)
        return records

    monkeypatch.setattr(Log, "read", spying)
    with evs.open() as store:
        session = store.session("work")
        assert [item.text for item in session.context(at=2).items] == ["Step 0."]
        assert seqs == [1, 2]
        assert session.append(user("More.")) == head + 1
        assert seqs == list(range(1, head + 1))


@pytest.mark.parametrize("at", [0, 999])
def test_an_event_that_is_not_there_is_told_with_the_true_range(head, at):
    with evs.open() as store, pytest.raises(NotFound, match=f"events 1 to {head},"):
        store.session("work").context(at=at)


@pytest.mark.parametrize("as_dict", [True, False])
def test_arguments_come_back_as_json_has_them(as_dict):
    given = {"limit": float("inf"), "by_line": {3: (1.5, float("nan"))}}
    own = Message("assistant", (ToolCall("c", "plot", given),))
    with evs.open() as store:
        session = store.session("work")
        session.append(calling(("plot", given)) if as_dict else own)
        assert session.open_calls()[0].input == {"limit": None, "by_line": {"3": [1.5, None]}}


def test_a_key_that_json_cannot_have_is_refused():
    with evs.open() as store, pytest.raises(MalformedMessage, match="key of type tuple"):
        store.session("work").append(calling(("plot", {(1, 2): "point"})))
