import pytest
from hypothesis import given
from hypothesis import strategies as st

from evs.errors import DamagedStore, NotFound
from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch, ToolSpec
from evs.eventstore.messages import Message
from evs.eventstore.records import Record, draft_epoch, draft_mask, draft_truncation
from evs.projections.context import context_of_call
from evs.projections.state import State
from tests.support.session_builder import SessionBuilder


@pytest.fixture
def story(log):
    return SessionBuilder(log)


def test_a_call_keeps_its_context_whatever_happens_later(story):
    story.say("one")
    kept = story.say("two")
    story.call()
    story.compact("summary", kept)
    story.call()
    assert story.texts(call=1) == ["one", "two"]
    assert story.texts(call=2) == story.texts() == ["summary", "two"]


def test_a_call_can_name_an_earlier_event_as_the_last_it_saw(story):
    saw = story.say("one")
    story.say("typed while the model was answering")
    story.call(saw=saw)
    assert story.texts(call=1) == ["one"]


def test_masks_and_cuts_change_the_view_and_keep_the_original(story):
    first, second = story.use_tool("a", "long output"), story.use_tool("b", "other output")
    story.put(draft_truncation(first, Message.result("a", "long…")))
    story.put(draft_mask({second: "[gone]"}, trigger="idle"))
    story.compact("summary", first, second)
    history = story.history
    shown = history.messages(history.state.root.view.entries())[1:]
    assert shown == [Message.result("a", "long…"), Message.result("b", "[gone]")]
    assert history.originals([first]) == [Message.result("a", "long output")]
    assert [r.kind for r in history.state.reductions] == ["truncation", "mask", "compaction"]


def test_a_rewind_reaches_back_over_a_compaction_and_can_be_undone(story):
    early = story.say("one")
    story.compact("summary")
    late = story.say("two")
    story.add(ev.Rewound(early))
    assert story.texts() == ["one"]
    story.add(ev.Rewound(late))
    assert story.texts() == ["summary", "two"]


def test_a_parent_keeps_what_its_inheriting_child_compacted(story):
    story.say("one")
    story.push("child", scope="inherit")
    story.say("two", "child")
    assert story.texts() == ["one", "two"]
    story.compact("summary", frame="child")
    story.pop("child")
    story.say("Done.", origin="summary")
    assert story.texts() == ["one", "Done."]
    pop = story.history.state.reductions[-1]
    assert (pop.kind, pop.before.length, pop.after.length) == ("pop", 1, 2)


def test_only_the_main_threads_turns_are_numbered_from_the_top(story):
    story.say("main")
    story.call()
    story.call(purpose="title")
    story.push("agent", scope="isolated", parallel=True)
    story.say("brief", "agent")
    story.call("agent")
    story.push("detour")
    story.say("detour", "detour")
    story.call("detour")
    assert story.texts(call=2) == ["detour"]
    assert story.texts(call=1, frame="agent") == ["brief"]
    with pytest.raises(NotFound, match="calls 1 to 2, and no call 3"):
        story.history.call(3)


def test_the_system_text_comes_first_and_a_subagent_has_its_own(story):
    story.put(draft_epoch(Epoch(("Be brief.",), (ToolSpec("ls", "List."),))))
    story.push("child")
    story.push("agent", own_system=True, parallel=True)
    assert story.texts(frame="child") == ["Be brief.", "ls: List. {}"]
    assert story.texts(frame="agent") == []


def test_the_last_usage_wins_and_the_gap_is_stated(story):
    story.say("x" * 35)
    call = story.call(prompt=50)
    story.add(ev.UsageReported(call, input=4, cache_read=110))
    story.call()
    history = story.history
    assert context_of_call(history, history.call(1)).unaccounted_tokens == 100
    assert context_of_call(history, history.call(2)).unaccounted_tokens is None


def test_a_reference_to_nothing_is_damage(story):
    story.add(ev.ContextCompacted((99,)))
    with pytest.raises(DamagedStore, match=r"Event 2 .* refers to 99"):
        story.history  # noqa: B018


STEPS = st.lists(st.tuples(st.sampled_from("aaamcrw"), st.integers(0, 999)), max_size=60)


@given(STEPS, st.integers(0, 60))
def test_every_view_equals_a_plain_list_edited_the_same_way(steps, cut):
    records, lists = [], [[]]
    for seq, (step, pick) in enumerate(steps, 1):
        now = lists[-1]
        some = [pair for index, pair in enumerate(now) if pick >> index % 9 & 1]
        seqs = tuple(seq for seq, _ in some)
        if step == "a":
            event, now = ev.MessageAdded("user", "person", 10 + pick), [*now, (seq, 10 + pick)]
        elif step == "m":
            event = ev.MessagesMasked(seqs, (1,) * len(seqs))
            now = [(s, 1 if s in seqs else tokens) for s, tokens in now]
        elif step == "c":
            event, now = ev.ContextCompacted(seqs[::-1]), some[::-1]
        elif step == "w":
            keep = pick % (len(now) + 1)
            event = ev.ContextRewritten(keep, tuple(s for s, _ in now[keep + 1 :]))
            now = now[:keep] + now[keep + 1 :]
        else:
            event, now = ev.Rewound(pick % seq), lists[pick % seq]
        records.append(Record(seq, 0, "root", event, None))
        lists.append(now)
    state = State()
    state.apply(records[:cut])
    state.apply(records[cut:])
    for seq, expected in enumerate(lists):
        view = state.root.view_at(seq)
        assert [(entry.seq, entry.tokens) for entry in view.entries()] == expected
        assert view.tokens == sum(tokens for _, tokens in expected)
        left, entered = state.root.view.since(view)
        assert view.tokens - sum(e.tokens for e in left) + sum(e.tokens for e in entered) == (
            state.root.view.tokens
        )
