"""The step that all the adapters take before a model call."""

from concurrent.futures import ThreadPoolExecutor

import evs
from evs.agents.context_diff.client_history import ClientMessage
from evs.agents.frameworks.hook import FrameworkCall, ModelCallHook
from evs.eventstore.messages import Message
from evs.runtime.maintenance.erasure import erase


def test_erased_system_text_is_neither_stored_again_nor_sent_twice():
    system = ["You look after the shop. Its password is hunter2222."]
    history = [ClientMessage(Message.of("user", "Hello."))]
    with evs.open(":memory:") as store:
        hook = ModelCallHook(session := store.session("s"), None, False)
        call = FrameworkCall("openai", "m", history, system, [])
        hook.fit(None, lambda: call)
        erase(store.log, ["hunter2222"], confirmed=True)
        history.append(ClientMessage(Message.of("user", "Try hunter2222.")))
        assert hook.fit(None, lambda: call).added_system == []
        assert len(list(session.events(types="epoch"))) == 1
        assert "hunter2222" not in repr([event.body for event in session.events()])


def test_runs_that_overlap_on_one_session_are_each_sent_their_own_history(session):
    hook = ModelCallHook(session, None, False)

    def send(name):
        call = FrameworkCall("openai", "m", [ClientMessage(Message.of("user", name))], [], [])
        return [message.text for message in hook.fit(None, lambda: call).messages]

    names = [f"User {number}" for number in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(send, names)) == [[name] for name in names]
