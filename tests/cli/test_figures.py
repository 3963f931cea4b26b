"""Sizes that the commands print agree with what the provider counted, and with each other."""

import json
import re

import pytest

from evs.eventstore.messages import Message
from evs.eventstore.records import draft_truncation
from tests.support.session_builder import SessionBuilder


def words(tokens):
    """A text of about this many estimated tokens."""
    return "abcdef " * (tokens // 2)


@pytest.fixture
def story(log):
    story = SessionBuilder(log)
    story.say("Use British spelling.")
    return story


@pytest.fixture
def ask(run):
    return lambda *args: json.loads(run(*args, "story", "--json").stdout)


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ((30_000, None, 32_000), (30_000, 31_000, 32_000)),  # the log lacks most of the prompt
        ((1_000, None, 2_000), (1_000, 1_500, 2_000)),  # the estimates are too high
        ((None, 31_000, None), (30_000, 31_000, 32_000)),
    ],
)
def test_an_unreported_call_lies_between_its_neighbours(story, ask, reported, expected):
    for prompt in reported:
        story.say(words(1_000))
        story.call(prompt=prompt)
    calls = ask("replay", "--timeline")["calls"]
    assert [call["prompt_tokens"] for call in calls] == pytest.approx(expected, abs=10)
    assert [call["reported"] for call in calls] == [bool(prompt) for prompt in reported]
    for call in calls:
        assert ask("replay", "--call", str(call["call"]))["prompt_tokens"] == call["prompt_tokens"]


def test_an_unreported_call_after_a_compaction_goes_by_the_next(story, ask):
    story.say(words(50_000))
    story.call(prompt=70_000)
    story.compact("Short.")
    story.call()
    story.call(prompt=21_000)
    assert ask("replay", "--call", "2")["prompt_tokens"] == 21_000


def test_no_part_is_larger_than_its_prompt(story, run, ask):
    story.use_tool("a", words(30_000))
    story.call(prompt=20_000, window=25_000)
    for point in (["--call", "1"], []):
        shown = run("replay", "story", *point).stdout
        assert "20.0k of 25.0k tokens (80%)" in shown
        assert re.search(r"tool results +20\.0k", shown)
        assert "they add up to 30.0k" in " ".join(shown.split())
        assert sum(ask("replay", *point)["sizes"].values()) == 20_000
    assert "tool results 20.0k" in run("status", "story").stdout
    story.compact("Short.")
    (unfinished,) = ask("audit")["reductions"]
    story.call(prompt=500)
    (finished,) = ask("audit")["reductions"]
    for compaction in (unfinished, finished):
        assert compaction["tokens_before"] == compaction["replaced"]["tokens"] == 20_000


def test_a_size_that_the_log_lacks_is_not_given(story, run, ask):
    story.say(words(9_000))
    cut = story.use_tool("a", words(2_000))
    story.put(draft_truncation(cut, Message.result("a", words(2_000)), whole=False))
    for frame, tokens in (("unlogged", 0), ("logged", 5_000)):
        story.push(frame, scope="isolated", parallel=True)
        if tokens:
            story.say(words(tokens), frame)
        story.say(words(1_000), origin="summary", ref=story.pop(frame))
    before = [reduction["tokens_before"] for reduction in ask("audit")["reductions"]]
    assert before == [None, None, pytest.approx(5_000, abs=10)]
    phrases = [
        "output cut to ~2.0k, the rest not logged",
        "its work is not in this log, ~1.0k handed back",
    ]
    assert all(phrase in run("audit", "story", "--all").stdout for phrase in phrases)
    assert "text that the log does not hold" in run("audit", "story", "--at", cut + 1).stdout
    assert phrases[0] in run("replay", "story", "--timeline").stdout


def test_why_and_search_answer_for_a_call(story, run, ask):
    story.call()
    story.compact("Spell it as the user does.")
    story.call()
    again = story.say("British spelling, and colour.")
    story.call()
    story.compact("Nothing.")

    def why(term, *point):
        return run("why", term, "story", *point).stdout.splitlines()[0]

    assert why("british", "--call", "1") == '"british" is in the context at call 1.'
    assert "not in the context at call 2: compaction 1 removed it" in why("british", "--call", "2")
    assert why("british", "--call", "-1") == '"british" is in the context at call 3.'
    assert "not in the context: compaction 2 removed it" in why("british")
    assert f"not entered yet, and next appears at event {again}" in why("colour", "--call", "2")
    for call, states in ((1, [(True, False), (False, True)]), (3, [(False, False), (True, False)])):
        hits = ask("search", "--call", str(call), "british")
        assert [(hit["in_context"], hit["later"]) for hit in hits] == states


def test_a_subagents_call_is_counted_within_its_frame(story, run, ask):
    story.push("helper", scope="isolated", parallel=True)
    story.call("helper")
    story.say("Look at the lexer.", "helper")
    story.call("helper")
    found = [ask("why", "--frame", "helper", "--call", n, "lexer")["in_context"] for n in "12"]
    assert found == [False, True]
    story.compact("Nothing.", frame="helper")
    story.call("helper")
    assert " gone " in run("search", "lexer", "story", "--frame", "helper", "--call", 3).stdout
    assert " subagent " in run("search", "lexer", "story").stdout
