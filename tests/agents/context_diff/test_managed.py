"""A client that resends its whole history, and changes it as real ones do."""

import random

import pytest

from evs.agents.context_diff.client_history import ClientMessage
from evs.agents.context_diff.managed import RECEIPT, ManagedSession
from evs.eventstore.messages import Message, Text, Thinking, ToolCall
from evs.providers.parser import Response
from evs.runtime.request import EpochOptions
from evs.runtime.session import Store
from tests.support.request_checker import problems


def user(text):
    return Message.of("user", text)


def said(text):
    return Message.of("assistant", text)


def calling(call, name="read", **arguments):
    return Message("assistant", (ToolCall(call, name, arguments),))


class Client:
    """With `forgetful`, each call is as if from a new process."""

    def __init__(self, log, forgetful=False):
        self.log, self.forgetful, self.history = log, forgetful, []
        self.session = Store(log).session("s")

    @property
    def managed(self):
        if self.forgetful:
            self.session = Store(self.log).session("s")
        return ManagedSession(self.session._handle)

    def given(self):
        return [ClientMessage(m, "summary" if "Summary" in m.text else None) for m in self.history]

    def call(self, *new, reply=None, budget=None):
        """Return the texts that were sent."""
        self.history += new
        managed = self.managed
        managed.follow(self.given())
        built, sent = managed.build_request("openai", EpochOptions("", [], False), budget, {})
        assert not problems(built.body | {"model": "m"}, "openai")
        self.repairs = built.repairs
        if reply:
            managed.record_reply(sent, Response("openai", [reply]))
            self.history.append(reply)
        return [message.text for message in built.messages]

    def push(self, call):
        self.call(reply=calling(call, "frame_push", title="Dig", criteria="Found"))
        self.history.append(Message.result(call, RECEIPT))


@pytest.fixture(params=[False, True], ids=["one-process", "restarting"])
def client(log, request):
    return Client(log, request.param)


def test_repeated_words_are_each_logged_once(client):
    for _ in range(3):
        sent = client.call(user("yes"), reply=said("Sure?"))
    assert sent == ["yes", "Sure?", "yes", "Sure?", "yes"]
    assert len(list(client.session.events(types="message"))) == 6


def test_the_logged_reply_is_sent_and_not_its_echo(client):
    client.call(user("Hi."), reply=Message("assistant", (Thinking("Hm."), Text("Hello. \n"))))
    client.history[-1] = said("Hello.")
    assert client.call(user("Go."))[1] == "Hello. \n"


def test_a_hidden_hop_stays_although_the_client_never_saw_it(client):
    managed = client.managed
    managed.follow([ClientMessage(user("Hi."))])
    opening = EpochOptions("", [], True)
    for reply, echo in [(calling("c", "recall", seq=2), []), (said("B"), [said("A B")])]:
        _, sent = managed.build_request("openai", opening, None, {})
        managed.record_reply(sent, Response("openai", [reply]), echo=echo)
        managed.answer_own_calls()
    sent = client.call(user("Hi."), said("A B"), user("Go."))
    assert (len(sent), sent[-2:]) == (5, ["B", "Go."]) and "recalled" in sent[2]
    del client.history[1:]
    assert client.call() == ["Hi."]


def test_an_undo_goes_back_through_frames_and_keeps_a_later_pin(client):
    client.call(user("One."), reply=said("1"))
    client.history.append(user("Two."))
    client.push("p")
    client.call(reply=said("Inside."))
    client.session.pin("Never push.")
    del client.history[2:]
    sent = client.call(user("Three."))
    assert [text for text in sent if "Never push." not in text] == ["One.", "1", "Three."]
    assert len(sent) == 4 and client.session.info("f1").status == "invalidated"


def test_what_was_undone_can_be_redone(client):
    client.call(user("One."), reply=said("1"))
    client.call(user("Two."), reply=said("2"))
    whole, client.history = client.history, client.history[:1]
    assert client.call() == ["One."]
    client.history = whole
    assert client.call(user("Three.")) == ["One.", "1", "Two.", "2", "Three."]


def test_a_new_conversation_starts_clean_but_for_pins(client):
    client.session.pin("Never push.")
    client.call(user("My card is 4111."), reply=said("Noted. " * 900))
    client.call(user("yes"), reply=said("Done. " * 900))
    assert client.session.compact(budget=1500)
    client.history.append(user("More."))
    client.push("p")
    client.call(reply=said("Inside."))
    client.history = []
    [pin, prompt] = client.call(user("yes"))
    assert "Never push." in pin and prompt == "yes"


def talk_as_ada(client):
    """Her secret is then in a summary of evs's, and in a frame that has ended."""
    client.call(user("Hi."), reply=said("Hello."))
    client.history.append(user("My card is 4111."))
    client.push("p")
    client.call(reply=calling("q", "frame_pop", summary="It ends in 4111."))
    client.call(Message.result("q", RECEIPT), reply=said("Noted. " * 900))
    client.call(user("Thanks."), reply=said("Done. " * 900))
    client.call(user("Bye."), reply=said("Goodbye."))
    assert client.session.compact(budget=1500) and "4111" in str(client.session.context())


@pytest.mark.parametrize(
    "opening",
    [[], ["Hi.", "Hello."], ["I am Lin.", "Goodbye."], ["Bye.", "Goodbye."], ["Hi.", "Goodbye."]],
    ids=["new", "same opening", "same reply", "same ending", "both"],
)
def test_nothing_of_one_users_reaches_the_next_on_the_same_session(client, opening):
    talk_as_ada(client)
    client.history = [say(text) for say, text in zip((user, said), opening, strict=False)]
    sent = client.call(user("Help me."), reply=said("Sure. " * 900))
    assert sent == [*opening, "Help me."]
    sent += client.call(user("More."), reply=said("Well. " * 900))
    assert client.session.compact(budget=1500)
    client.history.append(user("Look it up."))
    client.push("r")
    asked = [
        ("context_search", {"query": "411"}),
        ("recall", {"frame": "root"}),
        ("recall", {"frame": "f1"}),
        *(("recall", {"seq": seq}) for seq in range(2, 20)),
    ]
    calls = (ToolCall(f"s{n}", name, arguments) for n, (name, arguments) in enumerate(asked))
    sent += client.call(reply=Message("assistant", tuple(calls)))
    sent += client.call()
    assert "Sure. Sure." in "".join(sent[-len(asked) :]) and "4111" not in "".join(sent)


def test_the_builders_frames_outlast_runs_that_bring_no_history(client):
    for title in ("First", "Second"):
        client.session.push(title)
        client.history = []
        assert client.call(user("Why?"), reply=said("Because."))[-1] == "Why?"
        client.session.pop(f"{title} is known.")
    client.history = []
    first, second, prompt = client.call(user("Why?"))
    assert "First is known." in first and "Second is known." in second and prompt == "Why?"


def test_a_history_that_is_taken_up_again_after_a_side_run_is_sent_once(client):
    client.call(user("One."), reply=said("1"))
    main, client.history = client.history, []
    client.session.push("Aside")
    client.call(user("Why?"), reply=said("Because."))
    client.session.pop("It is known.")
    client.history = main
    summary, *rest = client.call(user("Two."))
    assert "It is known." in summary and rest == ["One.", "1", "Two."]


def test_a_reminder_that_moves_to_the_end_doubles_no_reply(client):
    client.history.append(user("Go."))
    for number in range(3):
        sent = client.call(user("Be brief."), reply=calling(f"c{number}"))
        client.history[-2:] = [client.history[-1], Message.result(f"c{number}", "ok")]
    assert sent == ["Go.", "read {}", "ok", "read {}", "ok", "Be brief."]
    assert sum(bool(event.data.calls) for event in client.session.events(types="message")) == 3


def test_the_clients_own_summary_is_a_compaction(client):
    for number in range(3):
        client.call(user(f"Ask {number}."), reply=said(f"Answer {number}."))
    client.history[:4] = [user("Summary: two were answered.")]
    assert client.call(user("Go.")) == [message.text for message in client.history]
    [compaction] = client.session.events(types="context")
    assert (compaction.type, compaction.data.trigger) == ("context.compacted", "client")
    assert client.session.context().items[0].origin == "summary"


def test_a_cleared_result_and_edited_arguments_are_followed(client):
    client.call(user("Go."), reply=calling("a", path="x"))
    client.history[-1] = calling("a", path="y")
    assert '"y"' in client.call(Message.result("a", "long " * 99), reply=said("Read."))[1]
    client.history[2] = Message.result("a", "[cleared]")
    assert client.call(user("On."), reply=said("Ok."))[2] == "[cleared]"
    client.call(user("And on."))
    assert len(list(client.session.events(types="messages.masked"))) == 1


def test_what_evs_reduced_does_not_come_back(client):
    client.history.append(user("Go."))
    for number in range(30):
        client.call(reply=calling(f"c{number}"), budget=3000)
        client.history.append(Message.result(f"c{number}", f"file{number} " * 200))
    assert "file0 file0" not in " ".join(client.call(budget=3000))


def test_erased_text_does_not_come_back_from_the_client(client, run):
    client.call(user("The key is hunter2hunter2, use it."), reply=calling("a"))
    client.call(Message.result("a", "hunter2hunter2 works"), reply=said("Done."))
    assert run("erase", "hunter2hunter2", "--yes").exit_code == 0
    sent = client.call(user("Go on."))
    assert len(sent) == 5 and "hunter2" not in " ".join(sent)
    assert not any("hunter2" in repr(event.body) for event in client.session.events())


@pytest.mark.parametrize("seed", range(12))
def test_without_a_budget_the_model_gets_the_clients_history_whatever_it_did(client, seed):
    chance = random.Random(seed)
    for turn in range(12):
        history = client.history
        starts = [place for place, message in enumerate(history) if message.role == "user"]
        if starts:
            place = chance.choice(starts)
            match chance.randrange(8):
                case 0:
                    del history[place:]
                case 1:
                    del history[:place]
                case 2:
                    history[:place] = [user(f"Summary {turn}")]
                case 3:
                    history[place] = user(f"Edited {turn}")
                case 4:
                    history.insert(place, user(chance.choice(["yes", f"Note {turn}"])))
        new = user(chance.choice(["yes", "no", f"Ask {turn}"]))
        if chance.random() < 0.5:
            client.call(new, reply=calling(f"c{turn}"))
            new = Message.result(f"c{turn}", "same")
        sent = client.call(new, reply=said(chance.choice(["Ok.", f"Answer {turn}"])))
        assert sent == [message.text for message in client.history[:-1]]
        assert not client.repairs
