import pytest

from evs.eventstore import events as ev
from evs.eventstore.bodies import Remark, SessionInfo
from evs.eventstore.records import draft_mask
from evs.projections.gaps import find_gaps, find_open_gaps, map_call_gaps
from tests.support.session_builder import SessionBuilder


@pytest.fixture
def story(log):
    story = SessionBuilder(log)
    story.say("Never push to main.")
    return story


def measure(story, prompt, model="toy", frame="root", **usage):
    seq = story.call(frame, model=model)
    story.add(ev.UsageReported(seq, **{"input": prompt} | usage), frame=frame)
    return seq


def list_kinds(story, frame=None, seq=None):
    history = story.history
    return [gap.kind for gap in find_open_gaps(history, frame and history.frame(frame), seq)]


def test_a_drop_is_a_gap_from_its_call_until_the_next_compaction(story):
    first = measure(story, 100_000)
    story.use_tool("c1", "ok")
    dropped, later = measure(story, 60_000), measure(story, 61_000)
    assert (list_kinds(story, seq=first), list_kinds(story)) == ([], ["drop"])
    compacted = story.compact("Summary.", 2)
    measure(story, 5_000)
    (gap,) = find_gaps(history := story.history)
    assert (gap.seq, gap.until, list_kinds(story)) == (dropped, compacted, [])
    assert "call 2 the prompt fell from 100,000 to 60,000" in gap.text
    assert list(map_call_gaps(history.state, [gap])) == [dropped, later]
    story.add(ev.Rewound(later))
    assert list_kinds(story) == ["drop"]


def test_a_compaction_that_keeps_earlier_work_does_not_end_a_drop(story):
    result = story.use_tool("c1", "ok")
    measure(story, 100_000)
    measure(story, 60_000)
    story.compact("Summary.", result - 1, result)
    assert list_kinds(story) == ["drop"]


@pytest.mark.parametrize(("words", "kinds"), [(40_000, []), (400, ["drop"])])
def test_a_mask_explains_a_drop_of_about_its_own_size(story, words, kinds):
    result = story.use_tool("c1", "word " * words)
    measure(story, 100_000)
    story.put(draft_mask({result: "[cleared]"}, trigger="pressure"))
    measure(story, 50_000)
    assert list_kinds(story) == kinds


@pytest.mark.parametrize(("asked", "kinds"), [(True, []), (False, ["drop"])])
def test_reasoning_may_leave_at_the_users_next_message(story, asked, kinds):
    measure(story, 50_000, output=30_000, reasoning=30_000)
    measure(story, 80_000)
    story.say("Go on.") if asked else story.use_tool("c1", "ok")
    measure(story, 51_000)
    assert list_kinds(story) == kinds


@pytest.mark.parametrize(
    "calls",
    [
        [{"prompt": 100_000}, {"prompt": 95_000}],
        [{"prompt": 2_500}, {"prompt": 1_000}],
        [{"prompt": 100_000}, {"prompt": 0}, {"prompt": 101_000}],
        [{"prompt": 100_000}, {"prompt": 70_000, "model": "other"}],
        [{"prompt": 50_000}, {"prompt": 150_000, "searches": 2}, {"prompt": 60_000}],
        [{"prompt": 30_000, "cache_read": 20_000}, {"prompt": 2_000, "cache_read": 35_000}],
    ],
    ids=["small share", "few tokens", "failed", "tokeniser", "server tools", "write counted twice"],
)
def test_what_varies_without_a_loss_is_no_gap(story, calls):
    for call in calls:
        measure(story, **call)
    assert list_kinds(story) == []


def test_a_gap_reaches_the_frames_that_inherit_it_and_no_other(story):
    story.push("early", scope="inherit", parallel=True)
    story.add(ev.GapFound("change"), Remark("The server cleared some results."))
    story.push("late", scope="inherit", parallel=True)
    story.push("apart", scope="isolated", parallel=True)
    measure(story, 90_000, frame="apart")
    measure(story, 9_000, frame="apart")
    found = {frame: list_kinds(story, frame) for frame in ("root", "early", "late", "apart")}
    assert found == {"root": ["change"], "early": [], "late": ["change"], "apart": ["drop"]}
    assert find_gaps(story.history)[0].text == "The server cleared some results."


def test_a_log_that_opens_with_a_summary_needs_its_parent(log):
    fork = SessionBuilder(log, "fork")
    fork.add(ev.SessionDescribed(), SessionInfo(continues="parent"))
    fork.compact("Summary.")
    (gap,) = find_open_gaps(fork.history)
    assert (gap.kind, "Import the log of session parent" in gap.text) == ("parent", True)
    SessionBuilder(log, "parent")
    assert list_kinds(fork) == []
