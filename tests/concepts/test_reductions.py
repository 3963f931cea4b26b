"""Every command and table lists the same reductions, with the same sizes and names."""

import pytest

from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch, ToolSpec
from evs.eventstore.records import draft_epoch, draft_mask
from evs.projections.reductions import ReductionSize, measure_reductions
from tests.support.session_builder import SessionBuilder
from tests.support.viewer import serving


def compacted(log, last_prompt, next_prompt, **agents_figures):
    """Return a session with a system text and one compaction, and that compaction's `seq`."""
    story = SessionBuilder(log)
    story.put(draft_epoch(Epoch(("Be brief. " * 50,))))
    story.say("Build it.")
    story.use_tool("c1", "output " * 500)
    story.call(prompt=last_prompt)
    summary = story.say("So far.", origin="summary", staged=True)
    seq = story.add(ev.ContextCompacted((summary,), "auto", summary, **agents_figures))
    story.call(prompt=next_prompt)
    return story, seq


@pytest.mark.parametrize(
    ("prompts", "agents_figures", "expected"),
    [
        ((9_000, 2_000), {}, (9_000, 2_000)),
        ((9_000, 2_000), {"reported_before": 9_500}, (9_500, 2_000)),
        ((9_000, 2_000), {"reported_before": 9_500, "reported_after": 40}, (9_500, 2_000)),
        ((9_000, None), {"reported_before": 9_500, "reported_after": 40}, (9_500, 40)),
        ((9_000, None), {"reported_before": 9_500}, None),
        ((None, 2_000), {}, None),
    ],
)
def test_a_compaction_has_one_size_everywhere(log, run, prompts, agents_figures, expected):
    story, seq = compacted(log, *prompts, **agents_figures)
    reported = expected is not None
    sizes = expected or tuple(call.estimated_tokens for call in story.history.turns())
    assert measure_reductions(story.history.state) == {seq: ReductionSize(*sizes, reported)}

    (audited,) = run.json("audit", "story")["reductions"]
    (trigger,) = run.json("stats")["triggers"]
    (mark,) = run.json("replay", "story", "--call", 2, "--diff")["marks"]
    (row,) = run.json("sql", "SELECT * FROM reductions")
    (view,) = run.json("sql", "SELECT * FROM compactions")
    for found in (audited, trigger, mark, row):
        assert (found["tokens_before"], found["tokens_after"]) == sizes
    assert (view["before"], view["after"]) == sizes
    flags = audited["before_reported"], audited["after_reported"], not trigger["estimated"]
    assert {*flags, mark["reported"], view["reported"]} == {reported}


def test_a_subagents_push_is_a_reduction_nowhere(log, run):
    story = SessionBuilder(log)
    result = story.use_tool("c1", "output " * 500)
    story.call()
    story.push("helper", scope="isolated", parallel=True)
    story.say("Look around.", "helper", origin="harness")
    story.call("helper")
    expected = [story.pop("helper"), story.put(draft_mask({result: "[gone]"}, trigger="idle"))]

    assert [r["seq"] for r in run.json("audit", "story")["reductions"]] == expected
    assert [r["seq"] for r in run.json("sql", "FROM reductions ORDER BY seq")] == expected
    assert run.json("status", "story")["reductions"] == {"pop": 1, "mask": 1}
    with serving(log) as site:
        assert site.get("session", session="story")["reductions"] == 2


def test_released_spellings_of_an_edit_and_of_the_system_text(log, run):
    story = SessionBuilder(log)
    story.put(draft_epoch(Epoch(("Be brief.",), (ToolSpec("make"),))))
    story.say("Mind the teapot.")
    story.call()
    story.add(ev.ContextRewritten(0))
    story.call()

    assert run.json("why", "teapot", "story")["history"][-1]["cause"] == "rewrite"
    assert run.json("replay", "story", "--call", 2, "--diff")["marks"][0]["kind"] == "edit"
    assert run.json("sql", "SELECT left_by FROM spans") == [{"left_by": "edit"}]
    apart = run.json("replay", "story")["categories"]
    together = run.json("status", "story")["categories"]
    assert together == {"system and tools": apart["system"] + apart["tools"]}
