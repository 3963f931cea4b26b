"""Requests are valid whatever has happened, and each call replays to the body that was sent."""

import re
import runpy
import sys
from itertools import count

import pytest

import evs
from evs.agents.lookup import find_session
from evs.errors import NoValidRequest
from evs.runtime.policies import Policies, Truncate
from tests.support.messages import assistant, call, calling, kinds, user, valid_requests
from tests.support.mock_model import MockModel, Reply
from tests.support.requirements import CHECKOUT, session_logs

THINKING = {"type": "thinking", "thinking": "Hmm. " * 400, "signature": "signed"}


@pytest.fixture
def session():
    session = evs.open(":memory:").session()
    session.append(user("Fix the login bug."))
    return session


def response(*blocks):
    usage = {"input_tokens": 11, "cache_read_input_tokens": 20, "output_tokens": 3}
    return {"id": "m", "model": "mock", "role": "assistant", "content": [*blocks], "usage": usage}


def test_a_response_records_its_call_as_it_was_built_whatever_came_between(session):
    body = session.request("anthropic", model="mock", system="Be brief.", temperature=0)
    session.request("openai")
    session.pin("Made while the model was thinking.")
    session.append(response({"type": "text", "text": "Done."}))
    assert session.replay(1) == body
    assert (session.context(call=1).exact, session.context(call=1).reported_tokens) == (True, 31)
    assert session.tree().calls == 1


def test_a_response_to_an_unseen_request_is_not_called_exact(session):
    session.append(response({"type": "text", "text": "Done."}))
    assert not session.context(call=1).exact


def test_an_empty_session_has_no_request():
    session = evs.open(":memory:").session()
    with pytest.raises(NoValidRequest):
        session.request("openai", system="Be brief.")
    assert session.head == 1


def long_batches(session, budget):
    for _ in range(25):
        session.append(calling(*[("read", {"note": "why " * 100})] * 3))
        session.dispatch({"read": lambda note: "output " * 60})
        yield valid_requests(session, budget=budget)


@pytest.mark.parametrize("budget", [3_000, 3_700, 4_400])
def test_no_cut_falls_between_the_results_of_one_batch(session, budget):
    for _ in long_batches(session, budget):
        assert kinds(session).count("tool_result") == 3 * kinds(session).count("tool_call")
    assert "summary" in kinds(session)


def test_a_second_compaction_leaves_no_result_without_its_call(session):
    changes = []
    session.listen(changes.append)
    for _ in long_batches(session, 3_000):
        assert session.repairs == ()
    assert len(changes) >= 2


def test_a_process_killed_between_a_call_and_its_result(session):
    session.extend([calling(("read", {})), user("Are you there?")])
    assert valid_requests(session) == valid_requests(session)
    assert len(session.repairs) == 1 and "tool_result" not in kinds(session)


def test_a_result_that_was_stored_without_its_call(session):
    session.append({"role": "tool", "tool_call_id": "lost", "content": "42 rows"})
    valid_requests(session)
    assert len(session.repairs) == 1


def test_thinking_is_not_sent_again_after_something_before_it_changed(session):
    session.request("anthropic", system="One.")
    session.extend([response(THINKING, {"type": "text", "text": "Done."}), user("Go on.")])
    bodies = valid_requests(session)
    assert [fmt for fmt, body in bodies.items() if "Hmm." in str(body)] == ["anthropic"]
    assert "signed" not in str(valid_requests(session, system="Two."))


def test_truncation_never_shortens_signed_thinking():
    session = evs.open(":memory:").session(policies=Policies(layers=[Truncate(100)]))
    session.extend([user("Go."), response(THINKING, *calling(("read", {}))["content"])])
    session.dispatch({"read": lambda: "output " * 1_000})
    assert valid_requests(session)["anthropic"]["messages"][1]["content"][0] == THINKING
    assert session.context().items[-1].changed_by


def test_a_reasoning_item_goes_when_the_item_after_it_does(session):
    point = session.append({"type": "reasoning", "id": "rs_1", "summary": []})
    session.append({"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{}"})
    assert "rs_1" in str(valid_requests(session)["responses"])
    session.rewind(point)
    assert "rs_1" not in str(valid_requests(session))


def test_a_message_of_only_whitespace(session):
    session.extend([assistant(" \n"), user("\t")])
    assert len(valid_requests(session)["anthropic"]["messages"]) == 1


def test_half_an_emoji_in_the_log_or_at_a_cut(session):
    session.append(user("Half: \ud83d"))
    call(session, "read", {"read": lambda: "😀" * 90_000})
    assert "😀" in str(valid_requests(session, budget=20_000))
    assert session.context().items[1].text == "Half: \ud83d"


@pytest.mark.parametrize("path", session_logs())
def test_a_fork_of_a_real_session_can_go_on(path):
    store = evs.open(":memory:")
    session = store.session(find_session(store.log, str(path)).session)
    fork = session.fork(at=max(1, session.head * 2 // 3))
    for child in fork.store.session(fork.id, frame=fork.current.id).tree().children:
        if child.status == "active":
            fork.invalidate(child.id, "Its process is gone.")
    fork.append(user("Go on."))
    valid_requests(fork)
    with fork.frame("A new subtask"):
        valid_requests(fork)


def three_deep():
    """A model that pushes three frames, reads a file, and hands what it read back up."""
    turns = count()

    def script(request):
        turn = next(turns)
        if turn < 3:
            push = ("frame_push", {"title": f"Level {turn + 1}", "criteria": "Found"})
            return Reply(calls=[("read_file", {"path": "missing"}), push], thinking="Deeper.")
        if turn == 3:
            return Reply("Reading.", [("read_file", {"path": "notes.txt"})], thinking="Here.")
        found = f"The port is {re.findall(r'port is ([0-9]+)', request.text)[-1]}."
        return found if turn in (5, 7) else Reply(calls=[("frame_pop", {"summary": found})])

    return script


@pytest.mark.parametrize(
    "apis", [("anthropic", "openai"), ("openai", "responses"), ("responses", "anthropic")]
)
def test_the_manuals_agent_with_the_real_sdks(apis, tmp_path, monkeypatch, capsys):
    page = (CHECKOUT / "docs/guides/library.md").read_text().partition("## A complete agent")[2]
    (tmp_path / "agent.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "notes.txt").write_text("RAW NOTES: the port is 8443")
    monkeypatch.chdir(tmp_path)
    sent = []
    for api in apis:
        with MockModel(three_deep()) as model:
            for name, url in (("ANTHROPIC", model.url), ("OPENAI", model.url + "/v1")):
                monkeypatch.setenv(f"{name}_BASE_URL", url)
                monkeypatch.setenv(f"{name}_API_KEY", "none")
            monkeypatch.setattr(sys, "argv", ["agent.py", api, "mock", "Which port?"])
            runpy.run_path("agent.py")
        assert (capsys.readouterr().out, model.refused) == ("The port is 8443.\n", [])
        assert ["RAW NOTES" in r.text for r in model.requests] == [n == 4 for n in range(8)]
        assert all("Quote the file" in request.text for request in model.requests)
        sent += model.requests
    session = evs.open("agent.db").session("questions")
    assert session.tree().children[1].children[0].children[0].title == "Level 3"
    for number, request in enumerate(sent, 1):
        built = {k: v for k, v in request.body.items() if k not in ("stream", "max_tokens")}
        assert session.replay(number) == built
        assert session.context(call=number).reported_tokens
