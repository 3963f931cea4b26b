from evs.projections.why import trace_term
from tests.support.session_builder import DialogueBuilder


def changes(story, term="never push"):
    return [(turn.change, turn.cause) for turn in trace_term(story.history, term).history]


def test_survives_one_summary_and_not_the_next(log):
    story = (
        DialogueBuilder(log).person("Never push.").compact("Never\npush.").compact("Work goes on.")
    )
    trace = trace_term(story.history, "never push")
    assert [(t.seq, t.change, t.cause) for t in trace.history] == [
        (2, "entered", "person"),
        (6, "left", "compaction"),
    ]
    assert [turn.label for turn in trace.survived] == ["compaction 1"]
    assert not trace.in_context


def test_a_push_hides_it_until_the_pop(log):
    story = DialogueBuilder(log).person("Never push.").push("Look").model("Looked.").pop("Done.")
    assert changes(story) == [("entered", "person"), ("left", "push"), ("entered", "pop")]


def test_a_pop_whose_summary_has_it_does_not_remove_it(log):
    story = DialogueBuilder(log).push("Look").model("never push").pop("Found: never push.")
    assert changes(story) == [("entered", "model")]


def test_a_subagent_takes_nothing_and_gives_only_its_report(log):
    story = (
        DialogueBuilder(log)
        .person("Never push.")
        .push("Look", parallel=True)
        .model("aside")
        .pop("Done.")
    )
    assert changes(story) == [("entered", "person")]
    assert "never reached" in trace_term(story.history, "aside").reason


def test_masks_truncations_and_rewinds(log):
    story = (
        DialogueBuilder(log)
        .tool("Read", {"path": "a"}, "head tail")
        .truncate("head")
        .mask(3)
        .rewind(3)
    )
    assert changes(story, "tail") == [
        ("entered", "tool"),
        ("left", "truncation"),
        ("entered", "rewind"),
    ]
    assert changes(story, "head")[1] == ("left", "mask")


def test_a_term_never_seen(log):
    trace = trace_term(DialogueBuilder(log).person("Hello.").history, "absent")
    assert (trace.in_context, trace.history) == (False, [])
