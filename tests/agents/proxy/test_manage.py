"""`evs run --budget` and `--frames`, with a client that keeps its whole history."""

import json
import os
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from http.client import HTTPConnection
from itertools import pairwise
from types import SimpleNamespace

import anthropic
import openai
import pytest
import zstandard

from evs.agents.proxy import manage, replies, store_worker
from evs.agents.proxy.conversation import ManagedConversation
from evs.agents.proxy.manage import ManageMode
from evs.agents.proxy.record import RecordMode
from evs.agents.proxy.replay import ReplayMode
from evs.projections.history import History
from evs.projections.render import render_call
from evs.providers.formats import FORMATS
from evs.runtime.session import Store
from tests.support import http_agent
from tests.support.http_agent import PATHS, TOOLS, Agent, post
from tests.support.mock_model import MockModel, Reply, _without_breakpoints
from tests.support.proxy import evs_run, run_environ, serving
from tests.support.stores import stored_bytes

RULE = "Never push to main."
PUSH = ("frame_push", {"title": "Look", "criteria": "Found", "scope": "isolated"})
POP = ("frame_pop", {"summary": "It is in b."})


@pytest.fixture
def store():
    with Store(os.environ["EVS_STORE"]) as opened:
        yield opened


@contextmanager
def managing(store, script, budget=None, frames=False):
    """Yield the URL and the mock, and afterwards the report. The mock must refuse nothing."""
    mode = ManageMode(store.log, "run", budget=budget, frames=frames)
    with MockModel(script) as model, serving(mode, model.url) as url:
        run = SimpleNamespace(url=url, requests=model.requests)
        yield run
    run.report = mode.close()
    assert [problems for _, problems in model.refused] == []


def load(store, session="run"):
    return History(store.log, store.log.find(session))


def list_sent(store, session="run"):
    history = load(store, session)
    return [render_call(history, c, c.event.format).body for c in history.state.calls.values()]


def read(name, *more):
    return Reply(calls=[("read", {"name": name}), *more], thinking=f"Now {name}.")


def read_files(calls):
    return lambda request: "All read." if request.number >= calls else read(f"f{request.number}")


def size(request):
    return len(json.dumps(request.body)) // 4


@pytest.mark.slow
def test_120_calls_stay_valid_and_within_30k(store):
    with MockModel(read_files(120)) as model:
        command = [sys.executable, http_agent.__file__, "anthropic", "Read all."]
        done = evs_run("-s", "long", "--budget", "30k", *command, environ=run_environ(model.url))
    assert (done.returncode, len(model.requests), model.refused) == (0, 120, [])
    assert 20_000 < max(map(size, model.requests)) <= 30_000
    assert "120 calls were managed in session long." in done.stderr
    assert "Resumed without evs" in done.stderr
    assert list_sent(store, "long") == [request.body for request in model.requests]


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_history_of_several_budgets_keeps_its_pin_system_text_and_prefix(store, fmt):
    store.session("other").pin(RULE, "project")
    with managing(store, read_files(40), budget=6000) as run:
        agent = Agent(run.url, fmt)
        assert "All read." in agent.run("Read all.")
    assert len(json.dumps(agent.sent[-1])) // 4 > 4 * 6000 >= 4 * max(map(size, run.requests))
    assert all(RULE in r.text and "You read files." in r.text for r in run.requests)
    lists = [_without_breakpoints(request.messages) for request in run.requests]
    breaks = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(lists))
    cuts = {r.record.time for r in load(store).state.reductions if r.trigger != "reasoning"}
    assert 0 < breaks <= min(len(cuts), 14)
    assert list_sent(store) == [request.body for request in run.requests]
    if fmt == "anthropic":
        assert all(
            r.messages[-1]["content"][-1]["cache_control"]["ttl"] == "1h" for r in run.requests
        )
        assert "without some earlier thinking" in run.report.summary


@pytest.mark.parametrize("fmt", FORMATS)
def test_with_nothing_to_reduce_the_request_is_the_clients(store, fmt):
    with managing(store, read_files(4), budget=30_000) as run:
        (agent := Agent(run.url, fmt)).run("Read all.")
    assert [request.body for request in run.requests] == agent.sent == list_sent(store)
    assert (run.report.summary, run.report.warnings) == ("4 calls were managed in session run.", [])


@pytest.mark.parametrize("fmt", FORMATS)
def test_reasoning_that_the_client_drops_stays_out(store, fmt):
    with managing(store, [read("a"), "Done."], budget=30_000) as run:
        (agent := Agent(run.url, fmt)).say("Read.")
        agent.step()
        if fmt == "responses":
            del agent.history[1]
        else:
            agent.history[1]["content"] = (agent.history[1]["content"] or [])[1:] or None
            agent.history[1].pop("reasoning_content", None)
        agent.step()
    assert [request.body for request in run.requests] == agent.sent == list_sent(store)


@pytest.mark.parametrize("fmt", FORMATS)
def test_an_isolated_frame_comes_and_goes_within_one_turn(store, fmt):
    push, pop = Reply("I will look.", [PUSH], "Push."), Reply(calls=[POP], thinking="Pop.")
    with managing(store, [read("aaa"), push, read("bbb"), pop, "It is b."], frames=True) as run:
        (agent := Agent(run.url, fmt)).run("Find it.")
    before, _, inside, after = (request.text for request in run.requests[1:])
    assert "aaa line" in before and "aaa line" in after and "It is in b." in after
    assert "bbb line" in inside and "You read files." in inside
    assert "aaa" not in inside and "Find it." not in inside and "bbb" not in after
    assert "Now aaa." in after, "the parent's thinking is still valid"
    assert "frame_p" not in json.dumps(agent.got) and "I will look." in json.dumps(agent.got[1])
    assert run.requests[1].messages == agent.sent[1].get("messages", agent.sent[1].get("input"))
    assert list_sent(store) == [request.body for request in run.requests]


@pytest.mark.parametrize("fmt", FORMATS)
def test_in_a_mixed_batch_the_clients_tools_run_first(store, fmt):
    recall = Reply(calls=[("context_search", {"query": "bbb line 7:"})])
    script = [read("aaa", PUSH), Reply(calls=[POP, ("read", {"name": "bbb"})]), recall, "Done."]
    with managing(store, script, frames=True) as run:
        (agent := Agent(run.url, fmt)).run("Find it.")
    _, inside, after, found = (request.text for request in run.requests)
    assert "aaa" not in inside and len(agent.got) == 3
    assert "aaa line" in after and "It is in b." in after and "bbb line" not in after
    assert "bbb line 7:" in found and "frame_p" not in json.dumps(agent.got)


def test_the_sdks_read_the_hops_as_one_stream(store, monkeypatch):
    monkeypatch.setattr(replies, "PING_INTERVAL_S", 0.01)

    def script(request):
        time.sleep(0.03)
        return (
            Reply("In.", [PUSH]) if "Found" not in request.text else Reply("Out.", input_tokens=77)
        )

    asked = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
    with managing(store, script, frames=True) as run:
        client = anthropic.Anthropic(base_url=run.url, api_key="none")
        with client.messages.stream(max_tokens=9, **asked) as stream:
            final = stream.get_final_message()
    assert ([b.text for b in final.content], final.usage.input_tokens) == (["In.", "Out."], 77)
    assert len(run.requests) == 2 and "1 call was answered by evs." in run.report.summary
    with managing(Store(":memory:"), script, frames=True) as run:
        client = openai.OpenAI(base_url=run.url + "/v1", api_key="none")
        with client.responses.stream(model="m", input="Go") as stream:
            assert stream.get_final_response().output_text == "In.Out."
    with managing(Store(":memory:"), script, frames=True) as run:
        assert post(run.url + PATHS["openai"], asked | {"stream": True})[1].startswith(": ping")


@pytest.mark.parametrize("frames", [False, True])
def test_an_upstream_error_passes_and_the_retry_doubles_nothing(store, frames):
    script = [Reply(calls=[PUSH])] * frames + [Reply("Slow down", status=429), "Done."]
    with managing(store, script, 30_000, frames) as run:
        (agent := Agent(run.url, "anthropic")).say("Go.")
        with pytest.raises(RuntimeError, match="429: Slow down"):
            agent.step()
        agent.step()
    assert run.requests[-1].body == run.requests[-2].body
    assert list_sent(store) == [request.body for request in run.requests]


def test_a_model_that_never_leaves_evs_tools_is_stopped(store, monkeypatch):
    monkeypatch.setattr(manage, "HOPS_MAX", 3)
    with (
        managing(store, lambda _: Reply(calls=[POP]), frames=True) as run,
        pytest.raises(RuntimeError, match="only frame tools"),
    ):
        Agent(run.url, "anthropic").run("Go.")
    assert len(run.requests) == 3 and "was stopped" in run.report.warnings[0]


def test_a_budget_out_of_reach_still_sends_the_request(store):
    with managing(store, read_files(2), budget=300) as run:
        (agent := Agent(run.url, "anthropic", system="Read. " * 400)).run("Read all.")
    assert len(run.requests) == len(agent.sent) == 2
    assert run.report.warnings[0].startswith("2 calls were sent over the budget. A budget of 300")


@pytest.mark.parametrize("fault", ["crash", "timeout"])
def test_a_fault_of_evs_forwards_the_clients_request_and_the_next_is_managed(
    store, monkeypatch, fault
):
    build, resumed = ManagedConversation.build_hop, threading.Event()

    def build_or_fail(self, sent):
        if len(sent.messages) == 3:
            resumed.wait(5) if fault == "timeout" else 1 / 0
        return build(self, sent)

    def script(request):
        if request.number == 2:
            monkeypatch.undo()
            resumed.set()
            time.sleep(0.2 * (fault == "timeout"))
        elif request.number == 1:
            monkeypatch.setattr(ManagedConversation, "build_hop", build_or_fail)
            monkeypatch.setattr(store_worker, "STORE_WAIT_S", 0.2 if fault == "timeout" else 30)
        return read_files(4)(request)

    store.session("other").pin(RULE, "project")
    with managing(store, script, budget=30_000) as run:
        Agent(run.url, "anthropic").run("Read all.")
    assert [RULE in request.text for request in run.requests] == [True, False, True, True]
    assert (
        run.requests[-1].text.count("f1 line 0:") == run.requests[-1].text.count("f2 line 0:") == 1
    )
    assert run.report.warnings[0].startswith("1 call was not managed.")


def claude(session, agent=None):
    return {"x-claude-code-session-id": session} | (
        {"x-claude-code-agent-id": agent} if agent else {}
    )


def endless(request):
    return read(f"f{request.number}")


def test_subagents_and_other_conversations_pass_through(store):
    with managing(store, endless, budget=4000) as run:
        main = Agent(run.url, "anthropic", headers=claude("one"))
        others = [
            Agent(run.url, "anthropic", headers=claude("one", "helper")),
            Agent(run.url, "anthropic", headers=claude("one"), system="You explore."),
            Agent(run.url, "openai"),
        ]
        for agent in (main, *others):
            agent.say("Read all.")
        for _ in range(8):
            for agent in (main, *others):
                agent.step()
    assert max(map(size, run.requests[::4])) <= 4000
    for n, other in enumerate(others, 1):
        assert [request.body for request in run.requests[n::4]] == other.sent
    assert "24 calls were only recorded." in run.report.summary
    assert run.report.warnings[0].endswith("were over the budget by estimate, and not managed.")
    assert list_sent(store) == [request.body for request in run.requests]
    assert len(load(store).state.turns["root"]) == 8


def test_conversations_with_ids_are_each_managed_as_if_alone(store):
    with managing(store, endless, budget=4000) as run:
        agents = [Agent(run.url, "anthropic", headers=claude(name)) for name in ("one", "two")]
        for agent in agents:
            agent.say("Read all.")
        for agent in agents * 8:
            agent.step()
    assert max(map(size, run.requests)) <= 4000
    for request in run.requests:
        assert not any(f"f{n} line" in request.text for n in range(1 + request.number % 2, 17, 2))


def test_without_ids_a_conversation_that_opens_alike_is_never_rewritten(store):
    with managing(store, endless, budget=4000) as run:
        main = Agent(run.url, "openai")
        twin = Agent(run.url, "openai", tool=lambda name: "twin " * 900)
        for agent in (main, twin):
            agent.say("Read all.")
        for agent in (main, twin) * 8:
            agent.step()
    theirs = [request.body for request in run.requests if "twin" in request.text]
    assert theirs == twin.sent[1:]
    assert all(size(r) <= 4000 for r in run.requests if "twin" not in r.text)


def test_the_same_request_again_gets_a_reply_of_its_own(store):
    with managing(store, ["Heads.", "Tails."], budget=4000) as run:
        answers = [Agent(run.url, "openai").run("Toss a coin.") for _ in range(2)]
    assert "Heads." in answers[0] and "Tails." in answers[1]
    assert run.requests[0].body == run.requests[1].body


@pytest.mark.parametrize("summarises", [False, True], ids=["same reply", "own summary"])
def test_without_ids_one_users_context_never_goes_to_another(store, summarises):
    canned = "I am sorry, but I cannot help with that. Please call our support."
    summary = "Lin has a PIN, and got no help with it."
    search = Reply(calls=[("context_search", {"query": "is 9"}), ("recall", {"frame": "root"})])

    def script(request):
        last = request.messages[-1]["content"]
        if last == "Look it up.":
            return Reply(calls=[("frame_push", {"title": "Look", "criteria": "Found"})])
        if "<evs-brief" in last:
            return search
        return summary if last.startswith("Write a summary") else canned

    with managing(store, script, budget=4000, frames=True) as run:
        ada, lin = (Agent(run.url, "openai") for _ in range(2))
        for agent in (ada, lin):
            agent.run("Hi.")
        for text in ("My card is 4111.", *["Please. " * 400] * 4):
            ada.run(text)
        start = len(run.requests)
        lin.run("My PIN is 9753.")
        if summarises:
            lin.run("Write a summary of this conversation. " * 4)
            lin.history = []
        lin.run(f"Earlier: {summary}" if summarises else "Why not?")
        Agent(run.url, "openai").run("My code is 9862.")
        assert [r.body for r in run.requests[start:-1]] == lin.sent[1:]
        ada.run("Look it up.")
    assert "4111" in run.requests[-1].text
    assert not any(secret in run.requests[-1].text for secret in ("9753", "9862"))


@pytest.mark.parametrize("trims", [False, True], ids=["keeps its history", "trims it"])
@pytest.mark.parametrize("frames", [False, True])
@pytest.mark.parametrize("fmt", ["anthropic", "responses"])
def test_the_providers_own_compaction_is_followed_and_pins_come_after_it(store, fmt, frames, trims):
    store.session("other").pin(RULE, "project")
    compacted = Reply(calls=[("read", {"name": "bbb"})], compaction="One file was read.")

    def work(url):
        (agent := Agent(url, fmt)).say("Read all.")
        agent.step()
        before = len(agent.history)
        agent.step()
        del agent.history[: before * trims]
        while agent.step():
            pass
        return agent.history

    with managing(store, [read("aaa"), compacted, read("ccc"), "Done."], 30_000, frames) as run:
        history = work(run.url)
    for request in run.requests[2:]:
        assert request.text.count("One file was read.") == request.text.count("bbb line 0") == 1
        assert "aaa line" not in request.text and RULE in request.text.split("was read.")[1]
    cuts = [r.trigger for r in load(store).state.reductions if r.kind == "compaction"]
    assert cuts == ["provider"] and list_sent(store) == [r.body for r in run.requests]
    with MockModel() as model, serving(mode := ReplayMode(load(store)), model.url) as url:
        assert len(work(url)) == len(history)
    assert mode.close().warnings == []


def test_a_history_that_the_provider_compacted_earlier_counts_from_its_summary(store):
    store.session("other").pin(RULE, "project")
    with MockModel([read("aaa"), Reply("Read.", compaction="One file was read.")]) as model:
        (agent := Agent(model.url, "anthropic")).run("Read all.")
    with managing(store, ["Yes."], budget=30_000) as run:
        agent.url = run.url
        agent.run("Sure?")
    before, after = run.requests[0].text.split("One file was read.")
    assert "aaa line" not in before and RULE in after


def test_a_prompt_that_the_provider_counts_over_the_budget_is_reported(store):
    with managing(store, [Reply("Done.", input_tokens=4001)], budget=4000) as run:
        Agent(run.url, "anthropic").run("Go.")
    assert run.report.warnings == ["1 call was over the budget by the provider's count."]


def test_a_side_call_loses_thinking_that_was_signed_for_evs(store):
    with managing(store, [read("a"), "Done.", "A summary."], frames=True) as run:
        (agent := Agent(run.url, "anthropic", headers=claude("one"))).run("Read.")
        agent.headers["x-claude-code-request-class"] = "compaction"
        agent.run("Summarise.")
    assert "a line 0" in run.requests[2].text and "Now a." not in run.requests[2].text


def test_the_clients_own_compaction_and_undo_are_followed(store):
    summary = "The user wants all files read, and f1 is done."
    with managing(
        store, [read("f1"), "Done.", summary, read("f2"), "Ok.", "No."], frames=True
    ) as run:
        (agent := Agent(run.url, "openai")).run("Read all.")
        agent.run("Write a summary of this conversation. " * 4)
        agent.history = []
        agent.run(f"Earlier: {summary}")
        del agent.history[1:]
        agent.step()
    assert "frame_push" in run.requests[3].text and "f1 line" not in run.requests[3].text
    assert run.requests[5].body == run.requests[3].body
    assert [c.event.purpose for c in load(store).state.calls.values()].count("summary") == 1
    assert [r.kind for r in load(store).state.reductions if r.frame.id == "root"][
        -1
    ] == "compaction"


def test_counting_tokens_counts_what_would_be_sent_and_writes_nothing(store):
    with managing(store, read_files(12), budget=4000) as run:
        (agent := Agent(run.url, "anthropic")).run("Read all.")
        agent.say("More?")
        url, body = run.url + PATHS["anthropic"], agent.build()
        counted = json.loads(post(url + "/count_tokens", body)[1])["input_tokens"]
    assert size(run.requests[-1]) * 0.9 < counted < 4000 < len(json.dumps(body)) // 8
    assert "More?" not in "".join(item.text for item in store.session("run").context().items)


def test_a_history_that_the_provider_holds_is_recorded_and_not_managed(store):
    bodies = [{"model": "m", "input": "One"}]
    bodies += [{"model": "m", "input": "More", "previous_response_id": f"resp_{n}"} for n in (1, 2)]
    with managing(store, lambda _: "Done.", budget=4000) as run:
        for body in bodies:
            post(run.url + PATHS["responses"], body)
    assert [request.body for request in run.requests] == bodies == list_sent(store)
    assert [call.event.exact for call in load(store).state.turns["root"]] == [True] * 3
    assert run.report.warnings[0].startswith("2 calls were not managed. The provider holds")


def test_credentials_in_a_body_reach_the_provider_and_not_the_store(store):
    servers = [{"name": "s", "authorization_token": "planted-token"}]
    with managing(store, [Reply(calls=[PUSH]), "Done."], frames=True) as run:
        Agent(run.url, "anthropic", mcp_servers=servers).run("Go.")
    assert [request.body["mcp_servers"] for request in run.requests] == [servers] * 2
    assert "planted-token" not in json.dumps(list_sent(store))


def test_so_do_those_of_a_tool_that_the_history_adds(store):
    server = {"type": "mcp", "server_label": "s", "authorization": "planted-token"}
    with managing(
        store, [Reply(calls=[("recall", {"frame": "root"})]), "Done."], frames=True
    ) as run:
        agent = Agent(run.url, "responses")
        agent.history.append({"type": "additional_tools", "role": "developer", "tools": [server]})
        agent.run("Go.")
    assert all(server in request.messages[1]["tools"] for request in run.requests)
    assert "planted-token" not in json.dumps(list_sent(store))


def test_a_tool_of_the_clients_keeps_its_name(store):
    own = TOOLS["anthropic"] | {"name": "recall"}
    with managing(store, [Reply(calls=[("recall", {"name": "a"})]), "Done."], frames=True) as run:
        Agent(run.url, "anthropic", tools=[own]).run("Go.")
    assert "a line 0" in run.requests[1].text


def test_a_second_run_carries_the_session_on(store):
    with managing(store, read_files(12), budget=4000) as run:
        (agent := Agent(run.url, "anthropic")).run("Read all.")
    with managing(store, ["Yes."], budget=4000) as again:
        agent.url = again.url
        agent.run("Sure?")
    assert size(again.requests[0]) < 4000
    earlier = _without_breakpoints(run.requests[-1].messages)
    assert _without_breakpoints(again.requests[0].messages)[: len(earlier)] == earlier


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_managed_run_plays_again(store, fmt):
    script = [
        read("a"),
        Reply("In.", [PUSH]),
        read("b"),
        read("c", POP),
        *map(read, "defg"),
        "End.",
    ]
    with managing(store, script, budget=5000, frames=True) as run:
        (first := Agent(run.url, fmt)).run("Go.")
    for tool, failed in ((http_agent.read, False), (lambda name: "Changed.", True)):
        mode = ReplayMode(load(store))
        with MockModel() as model, serving(mode, model.url) as url:
            again = Agent(url, fmt, tool=tool)
            with pytest.raises(RuntimeError) if failed else nullcontext():
                assert again.run("Go.").count("End.") == 1
        assert (mode.close().failed, len(again.got)) == (failed, 1 if failed else len(first.got))


def test_a_compaction_keeps_what_the_agent_opened_with_in_a_valid_place(store):
    def talk(request):
        return Reply(f"Step {request.number}. " * 200, thinking="Hm.")

    with managing(store, talk, budget=4000) as run:
        agent = Agent(run.url, "anthropic", headers=claude("one"))
        agent.say("Begin.")
        rules = f"<system-reminder>{'Indent with tabs. ' * 150}Always.</system-reminder>"
        agent.history[0]["content"].insert(0, {"type": "text", "text": rules})
        for number in range(12):
            text = [{"type": "text", "text": f"Reminder {number}." if number else "In /app."}]
            effort = {} if number else {"output_config": {"effort": "low"}}
            agent.history.append({"role": "system", "content": text} | effort)
            agent.step()
            agent.say("Go on.")
    assert "compaction" in [reduction.kind for reduction in load(store).state.reductions]
    last = run.requests[-1]
    assert rules in last.text and "In /app." in last.text and "Reminder 1." not in last.text
    assert last.messages[-1]["role"] == "system" and size(last) <= 4000
    assert list_sent(store) == [request.body for request in run.requests]


def test_a_pin_and_an_erasure_from_another_process_hold(store, run):
    with managing(store, lambda _: Reply("Noted.", thinking="Hm."), frames=True) as managed:
        (agent := Agent(managed.url, "anthropic")).run("The password is hunter2222.")
        run("pin", RULE, "--session", "run")
        run("erase", "hunter2222", "--yes")
        agent.run("Go on.")
    assert RULE in managed.requests[1].text and "hunter2222" not in managed.requests[1].text
    assert "hunter2222" not in json.dumps(list_sent(store))


def test_a_restarted_run_does_not_store_erased_text_again(store, run):
    with managing(store, ["Noted: hunter2222."], frames=True) as managed:
        (agent := Agent(managed.url, "anthropic")).run("The password is hunter2222.")
    run("erase", "hunter2222", "--yes")
    with managing(store, ["It is hunter2222."], frames=True) as managed:
        agent.url = managed.url
        agent.run("Is hunter2222 right?")
    assert b" right?" in stored_bytes(store.log) and b"hunter2222" not in stored_bytes(store.log)


def test_erased_text_is_not_stored_again_from_the_system_text_or_a_side_call(store, run):
    system = "You look after the shop. Its password is hunter2222."
    with managing(store, lambda _: Reply("Noted: hunter2222."), frames=True) as managed:
        client = anthropic.Anthropic(base_url=managed.url, api_key="none")
        said = [{"role": "user", "content": "Hello."}]
        ask = partial(client.messages.create, model="m", max_tokens=99, system=system)
        said += [{"role": "assistant", "content": ask(messages=said).content[0].text}]
        run("erase", "hunter2222", "--yes")
        ask(messages=[*said, {"role": "user", "content": "Try hunter2222 again."}])
        ask(messages=[{"role": "user", "content": "Is hunter2222 strong?"}], system="Be brief.")
    dump = run("dump", "run").stdout
    assert "again." in dump and "strong?" in dump and "hunter2222" not in dump


def test_a_recorded_session_goes_on_managed_without_doubling(store):
    mode = RecordMode(os.environ["EVS_STORE"], "run")
    with MockModel(read_files(3)) as model, serving(mode, model.url) as url:
        (agent := Agent(url, "openai")).run("Read all.")
    mode.close()
    with managing(store, ["Yes."], budget=30_000) as run:
        agent.url = run.url
        agent.run("Sure?")
    assert run.requests[0].body == agent.sent[-1] == list_sent(store)[-1]


@pytest.mark.parametrize("frames", [False, True])
def test_a_client_that_hangs_up_can_ask_again(store, frames):
    gone = threading.Event()

    def script(request):
        gone.wait(5)
        return "Done."

    with managing(store, script, 30_000, frames) as run:
        (agent := Agent(run.url, "anthropic")).say("Go.")
        with closing(HTTPConnection(run.url.removeprefix("http://"))) as connection:
            connection.request("POST", PATHS["anthropic"], json.dumps(agent.build()))
            while not run.requests:
                time.sleep(0.01)
        while not load(store).state.calls:
            time.sleep(0.01)
        gone.set()
        agent.step()
    assert [call.event.stop for call in load(store).state.turns["root"]] == [None, "end_turn"]
    assert list_sent(store) == [request.body for request in run.requests]


def test_instructions_that_the_agent_repeats_after_compacting_reach_a_frame(store):
    rules = {"type": "text", "text": "<system-reminder>Indent with tabs.</system-reminder>"}
    with managing(store, ["One.", "Two.", Reply(calls=[PUSH]), "In."], frames=True) as run:
        (agent := Agent(run.url, "anthropic", headers=claude("one"))).say("First.")
        agent.history[0]["content"].insert(0, rules)
        agent.step()
        agent.run("Second.")
        agent.say("This session is being continued from a previous conversation. It went well.")
        agent.history = [agent.history[-1], agent.history[-2]]
        agent.say("Third.")
        agent.history[-1]["content"].insert(0, rules)
        agent.step()
    assert run.requests[2].messages == agent.sent[2]["messages"]
    assert "Indent with tabs." in run.requests[3].text and "Third." not in run.requests[3].text


def test_a_locked_store_holds_up_one_request_and_loses_none(store, monkeypatch):
    monkeypatch.setattr(store_worker, "STORE_WAIT_S", 0.2)
    with (
        managing(store, read_files(4), budget=30_000) as run,
        closing(sqlite3.connect(os.environ["EVS_STORE"])) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        (agent := Agent(run.url, "anthropic")).say("Read all.")
        agent.step()
        monkeypatch.undo()
        while agent.step():
            pass
    assert [request.body for request in run.requests] == agent.sent == list_sent(store)
    assert run.report.warnings == ["4 calls were not managed. The store did not answer in time."]


@pytest.mark.parametrize("budget", [1500, 2500, 5000, 9000])
def test_a_compressed_history_is_cut_with_pairs_and_unknown_blocks_whole(store, budget):
    def search(n):
        used = {"type": "server_tool_use", "id": f"srv_{n}", "name": "web_search", "input": {}}
        found = {"type": "web_search_tool_result", "tool_use_id": f"srv_{n}", "content": []}
        return [used, found, {"type": "invented", "value": [n, None]}]

    agent = Agent("", "anthropic")
    agent.say("Read all.")
    for n in range(12):
        calls = [
            {"type": "tool_use", "id": f"{name}{n}", "name": "read", "input": {"name": name}}
            for name in "ab"
        ]
        agent._take_anthropic({"content": [*search(n), *calls]})
    with (
        managing(store, ["Done."], budget) as run,
        closing(HTTPConnection(run.url.removeprefix("http://"))) as connection,
    ):
        data = zstandard.compress(json.dumps(agent.build()).encode())
        connection.request("POST", PATHS["anthropic"], data, {"Content-Encoding": "zstd"})
        assert b"Done." in connection.getresponse().read()
    replies = [m["content"] for m in run.requests[0].messages if m["role"] == "assistant"]
    assert size(run.requests[0]) <= budget and replies
    assert all(blocks[:3] == search(int(blocks[-1]["id"][1:])) for blocks in replies)
