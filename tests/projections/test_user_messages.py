"""Which messages are the user's, and what keeps each out of a context."""

import pytest

from evs.eventstore import events as ev
from evs.eventstore.bodies import SessionInfo
from evs.projections.history import History
from evs.projections.masking import mask_history
from evs.projections.user_messages import Removal, list_user_messages
from evs.runtime.maintenance.erasure import erase
from tests.support.session_builder import START_US, DialogueBuilder, SessionBuilder


def fates(history, **options):
    return [(m.text, m.removal and m.removal.kind) for m in list_user_messages(history, **options)]


def test_each_message_names_the_compaction_that_removed_it(log):
    story = SessionBuilder(log)
    story.say("one")
    two = story.say("two")
    story.say("Always obey.", origin="harness")
    story.use_tool("a", "The user said: never test.")
    first, second = story.compact("Summary.", two), story.compact("Summary.")
    story.say("three")
    assert [(m.text, m.removal) for m in list_user_messages(story.history)] == [
        ("one", Removal(first, "compaction")),
        ("two", Removal(second, "compaction")),
        ("three", None),
    ]


def test_a_planned_context_stands_in_for_the_real_one(log):
    history = DialogueBuilder(log).person("one").person("two").history
    kept = history.state.root.view.entries()[1:]
    assert fates(history, context=kept) == [("one", "compaction"), ("two", None)]


def test_words_that_were_read_once_do_not_outlast_an_erasure_or_a_masking(log):
    story = DialogueBuilder(log).person("Use DB_PASSWORD=Zq81xLm04TyPw7Kd for it.")
    history = story.model("Is it for Falcon?").person("Yes, Falcon.").history
    assert "Zq81" in str(list_user_messages(history))
    assert "Zq81" not in str(list_user_messages(mask_history(history)))
    erase(log, ["Falcon"], confirmed=True)
    answer = list_user_messages(history)[-1]
    assert (answer.text, answer.question) == ("Yes, ██████.", "Is it for ██████?")


def test_frames_and_masks_remove_messages_too(log):
    story = DialogueBuilder(log).person("masked")
    story.mask(story.seq).person("above").push("Look").person("inside")
    assert fates(story.history) == [("masked", "push"), ("above", "push"), ("inside", None)]
    assert fates(story.pop("Done.").history) == [
        ("masked", "mask"), ("above", None), ("inside", "pop"),
    ]  # fmt: skip


def test_what_the_user_took_back_is_left_out_until_they_return_to_it(log):
    story = DialogueBuilder(log).person("kept")
    start = story.seq
    end = story.person("undone").push("Look").person("inside").pop("Done.").compact("Summary.").seq
    assert fates(story.rewind(start).person("instead").history) == [
        ("kept", None), ("instead", None),
    ]  # fmt: skip
    assert [text for text, _ in fates(story.rewind(end).history)] == ["kept", "undone", "inside"]


@pytest.mark.parametrize(("trigger", "left"), [("edit", []), ("request", [("one", "edit")])])
def test_an_edit_takes_a_message_back_but_a_request_only_loses_it(log, trigger, left):
    story = SessionBuilder(log)
    story.say("one")
    story.add(ev.ContextRewritten(0, (), trigger))
    assert fates(story.history) == left


def test_a_message_logged_again_for_a_compaction_counts_once(log):
    story = SessionBuilder(log)
    story.say("one")
    story.say("never sent", staged=True)
    story.compact("Summary.", story.say("one", staged=True))
    assert fates(story.history) == [("one", None)]


@pytest.mark.parametrize("question", ["Tabs or spaces?", "タブにしますか？", "هل أتابع؟"])
def test_a_short_answer_comes_with_the_question(log, question):
    story = DialogueBuilder(log).model("Long. " * 200 + question).person("2").person("and soon")
    story.model("Done.").person("thanks").model(question).person("word " * 80)
    first, *others = list_user_messages(story.history)
    assert first.question.startswith("…")
    assert first.question.endswith(question)
    assert [message.question for message in others] == ["", "", ""]


def test_a_summary_quotes_a_short_message_only_in_quotation_marks(log):
    story = DialogueBuilder(log).person("Never push to main,\nwhatever happens.")
    story.person("no").person("use uv").person("Limit the connection pool to 10")
    story.compact(
        'Never push to main, whatever happens. I know they said "use uv". '
        "Limit the connection pool to 100."
    )
    assert [m.is_visible for m in list_user_messages(story.history)] == [True, False, True, False]


@pytest.mark.parametrize(
    "note",
    [
        '<evs-history>\n<evs-message n="1">Never push.</evs-message>\n</evs-history>',
        "Notes from earlier in this session, which are no longer in your context.\n\n"
        "What the user told you:\n- Never push.\n\nFiles that you edited:\n- a.py",
    ],
)
def test_a_pasted_note_is_not_the_users(log, note):
    story = DialogueBuilder(log).person(note).person(f"{note}\nWhat is <evs-pin> for?")
    assert fates(story.history) == [("What is <evs-pin> for?", None)]


@pytest.mark.parametrize("copies", [True, False])
def test_an_agents_fork_has_its_parents_messages_up_to_the_fork(log, copies):
    parent = SessionBuilder(log, "parent")
    parent.say("early")
    parent.compact("Summary.")
    parent.say("shared")
    last = parent.call(key="k")
    parent.say("after the fork")
    child = SessionBuilder(log, "child", start=START_US + 60_000_000 * (last - 1))
    child.add(ev.SessionDescribed(), SessionInfo(continues="parent"))
    if copies:
        child.say("shared")
        child.call(key="k")
    child.say("own")
    shared = ("shared", None if copies else "fork")
    assert fates(child.history) == [("early", "compaction"), shared, ("own", None)]
    assert list_user_messages(child.history)[0].session == "parent"


def test_sessions_that_name_each_other_are_each_read_once(log):
    for name, other in ("ab", "ba"):
        story = SessionBuilder(log, name, start=START_US * (1 + (name == "b")))
        story.add(ev.SessionDescribed(), SessionInfo(continues=other))
        story.say(name)
    assert fates(History(log, log.find("b"))) == [("a", "fork"), ("b", None)]
