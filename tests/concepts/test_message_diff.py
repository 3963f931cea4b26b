"""The one diff of two message lists, and the source keys of the one frame writer."""

import pytest

from evs.agents.context_diff.diff import draft_rewrite, pair_equal
from evs.agents.readers import Message, Transcript
from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.bodies import Goal
from evs.eventstore.events import ContextRewritten


def test_equal_messages_are_paired_once_each():
    assert pair_equal("aba", "baaa") == [1, 0, 2, None]
    assert pair_equal("aba", "ba", forward=True) == [1, 2]


def test_a_rewrite_keeps_the_common_prefix():
    assert draft_rewrite([1, 2], (1, 2), "edit") is None
    assert draft_rewrite([1, 2], [1], "edit").event == ContextRewritten(1, ())
    assert draft_rewrite([1, 2], [1, 5, 2], "edit", start=3).event == ContextRewritten(4, (5, 2))


@pytest.mark.parametrize(
    ("key", "stored"),
    [(None, ["1", "a1:push", "Ao1Sue:1", "a1:pop"]), ("m", ["m", "a1/push", "a1/m", "a1/pop"])],
)
def test_both_key_schemes_are_as_stores_hold_them_and_a_subagents_prompt_is_a_brief(key, stored):
    transcript = Transcript()

    def ask(writer):
        writer.next_record(None)
        seq = writer.add_message(Message.of("user", "Look."), key=key)
        return transcript.drafts[seq - 1].event

    root = FrameWriter(transcript, by_id=key is not None)
    assert ask(root).origin == "person"
    child = root.push("a1", Goal("Look"))
    brief = ask(child)
    child.pop("Done.")
    assert (brief.origin, brief.kind) == ("model", "brief")
    assert [draft.key for draft in transcript.drafts] == stored
