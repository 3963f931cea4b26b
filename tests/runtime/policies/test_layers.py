"""Truncation, masking, the sliding window, and how sizes are counted."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evs.errors import BadPolicy, BudgetTooSmall
from evs.eventstore.events import MessagesMasked, OutputTruncated
from evs.eventstore.log import now
from evs.eventstore.messages import Image, Message, ToolCall, ToolResult
from evs.eventstore.tokens import estimate_tokens
from evs.runtime.cuts import clip
from evs.runtime.policies import Mask, Policies, Truncate, Window, draft_mask
from tests.support.agent_loop import (  # fmt: skip
    ask,
    compacting,
    events,
    extends,
    filler,
    reply,
    say,
    sent,
    start,
    step,
    texts,
    work,
)


def later(seconds):
    return lambda: now() + seconds * 1_000_000


def test_a_cut_output_keeps_both_ends_and_says_how_to_get_the_rest():
    session = start(Truncate(max_tokens=500))
    whole = f"FIRST\n{filler(2_000)}\nLAST"
    seq = step(session, whole)
    ask(session, None)
    [shown] = texts(session, "tool_result")
    head, missing, tail = re.split(r"\n\[… ([\d,]+) characters.*…\]\n", shown)
    assert whole.startswith(head) and whole.endswith(tail) and estimate_tokens(shown) <= 500
    assert min(len(head), len(tail)) > 600
    assert len(head) + int(missing.replace(",", "")) + len(tail) == len(whole)
    assert f"recall(seq={seq})" in shown
    assert whole in session.recall(seq=seq)


def test_each_tool_has_its_own_limit_and_an_output_is_cut_once():
    session = start(Truncate(max_tokens=300, tools={"read": 5_000, "mcp__*": 100}))
    for tool in ("bash", "read", "mcp__web__get", "recall"):
        step(session, 1_000, tool=tool)
    ask(session, None)
    ask(session, None)
    bash, read, mcp, recall = map(estimate_tokens, texts(session, "tool_result"))
    assert (250 < bash <= 300, read, mcp <= 100, recall) == (True, 1_000, True, 1_000)
    assert len(events(session, OutputTruncated)) == 2


def test_a_huge_output_is_spilled():
    session = start()
    step(session, 60_000)
    ask(session, 100_000)
    [cut] = events(session, OutputTruncated)
    assert cut.spilled and cut.tokens <= 500


def test_pictures_past_the_limit_are_named_in_their_place():
    session = start()
    result = ToolResult("c", (Image("image/png", "AAAA"),) * 9)
    session.extend([Message("assistant", (ToolCall("c", "shot", {}),)), Message("tool", (result,))])
    assert "attachments cut; recall(seq=" in sent(session)


def test_without_a_budget_the_defaults_change_nothing():
    session = start()
    step(session, 60_000)
    ask(session, None)
    assert session.context().tokens > 60_000


@given(st.lists(st.sampled_from(["a", "\n", "語", "😀", "\ud83d\ude00"]), min_size=1, max_size=20),
       st.integers(30, 300))  # fmt: skip
def test_a_clipped_text_fits_and_splits_no_character(pieces, tokens):
    clipped = clip("".join(pieces) * 400, tokens, estimate_tokens, 7)
    assert estimate_tokens(clipped) <= tokens
    clipped.encode("utf-16", "surrogatepass").decode("utf-16")


@pytest.mark.parametrize(("gap_s", "masked"), [(200, 0), (400, 7)])
def test_old_results_are_masked_once_the_cache_is_cold(gap_s, masked):
    session = start(clock=later(gap_s))
    work(session, 12)
    ask(session, 100_000)
    assert sum("recall(seq=" in text for text in texts(session, "tool_result")) == masked
    assert [mask.trigger for mask in events(session, MessagesMasked)] == ["idle"] * bool(masked)


def test_a_result_that_the_model_has_not_seen_is_never_masked():
    session = start(Mask(keep_results=0), clock=later(400))
    work(session, 3)
    step(session, 900, 900)
    ask(session, None)
    assert [estimate_tokens(text) > 100 for text in texts(session, "tool_result")] == [
        0,
        0,
        0,
        1,
        1,
    ]


def test_named_tools_are_spared_wherever_they_stand_in_a_batch():
    session = start(Mask(keep_results=0, keep_tools=("plan",)), clock=later(400))
    calls = (ToolCall("a", "bash", {}), ToolCall("b", "plan", {}), ToolCall("c", "bash", {}))
    session.extend(
        [Message("assistant", calls), *(Message.result(c.id, filler(900)) for c in calls)]
    )
    step(session, "ok")
    ask(session, None)
    assert [estimate_tokens(text) > 100 for text in texts(session, "tool_result")] == [0, 1, 0, 0]


def test_under_pressure_a_batch_is_masked_instead_of_compacting():
    session = start()
    work(session, 28)
    ask(session, 24_000)
    assert [mask.trigger for mask in events(session, MessagesMasked)] == ["pressure"]
    assert events(session) == []


@pytest.mark.parametrize(("talk_first", "masks"), [(True, 1), (False, 0)])
def test_a_batch_must_pay_for_the_cache_behind_it(talk_first, masks):
    session = start(Mask(batch_share=0, keep_results=0))
    parts = [lambda: say(session, filler(7_000)), lambda: step(session, 2_300)]
    for part in parts if talk_first else parts[::-1]:
        part()
    reply(session)
    say(session, "Go on.")
    ask(session, 10_000)
    assert len(events(session, MessagesMasked)) == masks


@pytest.mark.slow
@pytest.mark.parametrize("tokens", [400, 1_500, 2_900, 20_000])
def test_most_requests_of_a_long_tool_loop_extend_the_one_before(tokens):
    session, requests = start(), []
    for _ in range(150):
        step(session, tokens, text="Looking further.")
        requests.append(session.request("openai", budget=24_000, system=filler(1_000)))
        assert session.context().tokens <= 24_000
    kept = sum(extends(body, before) for before, body in pairwise(requests)) / (len(requests) - 1)
    print(f"outputs of {tokens} tokens: {kept:.0%} of requests extend the one before")
    assert 0.8 <= kept < 1


def test_the_window_slides_without_a_summary_and_keeps_the_task_and_pins():
    session = start(Window())
    session.pin("Never push to main.")
    for _ in range(20):
        step(session, 800)
        body = sent(session)
    assert "Never push to main." in body and "Fix the login bug." in body
    assert session.context().tokens > 6_000 and texts(session, "summary") == []
    assert {event.trigger for event in events(session)} == {"window"}


def test_layers_that_cannot_make_room_raise_rather_than_overflow():
    session = start(Truncate())
    work(session, 12)
    with pytest.raises(BudgetTooSmall, match="end the layers with Compact"):
        ask(session)


def test_a_layer_of_ones_own():
    class HideErrors:
        def decide(self, situation):
            found = [e for e in situation.entries if e.added.error and not e.changed_by]
            hidden = {entry.seq: "[failed]" for entry in found}
            return [draft_mask(hidden, situation.frame.id, trigger="errors")] if hidden else []

    session = start(HideErrors())
    step(session, "Traceback", error=True)
    assert "Traceback" not in sent(session)


def answer(session, prompt_tokens):
    usage = {"input_tokens": prompt_tokens, "output_tokens": 2}
    content = [{"type": "text", "text": "Yes."}]
    session.append({"role": "assistant", "model": "m", "content": content, "usage": usage})
    say(session, "Go on.")


@pytest.mark.parametrize(("reported", "compactions"), [(5_000, 0), (7_900, 1), (10, 0)])
def test_estimates_correct_themselves_from_reported_usage(reported, compactions):
    session = compacting()
    work(session, 6)
    ask(session)
    answer(session, reported)
    ask(session)
    assert len(events(session)) == compactions


def test_an_absurdly_low_report_does_not_let_the_context_overflow():
    session = compacting()
    work(session, 6)
    ask(session)
    answer(session, 10)
    work(session, 6)
    ask(session)


def test_a_real_tokenizer_decides_and_counts_each_message_once():
    counted = []

    def tokenizer(text):
        counted.append(text)
        return len(text)

    session = start(tokenizer=tokenizer)
    step(session, "UNIQUE")
    for _ in range(12):
        step(session, 700)
        ask(session)
        assert sum(len(item.text) for item in session.context().items) <= 8_000
    assert counted.count("UNIQUE") == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: Mask(at=90),
        lambda: Truncate(max_tokens=-1),
        lambda: Truncate(tools={"bash": 1}),
        lambda: Policies(layers=[Mask]),
        lambda: Policies(budget=0),
        lambda: Policies(summariser="gpt"),
    ],
)
def test_wrong_settings_are_refused_at_once(make):
    with pytest.raises(BadPolicy):
        make()


def test_under_a_large_budget_masking_begins_at_its_own_threshold():
    session = start()
    work(session, 9, 3_000)
    ask(session, 200_000)
    assert events(session, MessagesMasked) == []
    work(session, 2, 3_000)
    ask(session, 200_000)
    assert [estimate_tokens(text) > 100 for text in texts(session, "tool_result")] == [0] * 9 + [
        1
    ] * 2
