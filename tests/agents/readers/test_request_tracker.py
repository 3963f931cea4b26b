"""Each run of exchanges is recorded twice: by one tracker, and by a new one for every exchange."""

import json

import pytest

from evs.agents.importer.batch import import_bytes
from evs.agents.readers.exchange import HttpExchange, parse_exchange
from evs.agents.readers.request_tracker import RequestTracker
from evs.eventstore.bodies import CallInfo
from evs.eventstore.events import SessionStarted
from evs.eventstore.records import Draft
from evs.projections.context import context_of_call
from evs.projections.gaps import find_gaps
from evs.projections.history import History
from evs.projections.render import render_call
from evs.runtime.writer import Writer
from tests.support.requirements import RECORDINGS

USAGE = {"input_tokens": 50, "output_tokens": 5}


class Traffic:
    def __init__(self, log, restarts):
        self.writer = Writer(log, log.start("s", [Draft(SessionStarted("test"))], writer="plugin"))
        self.history, self.restarts = self.writer.history, restarts
        self.edits, self.bodies = [], []
        self.tracker = RequestTracker(edits=self.edits)

    def send(self, url, body, answer, **more):
        def decide(batch):
            if self.restarts:
                self.tracker = RequestTracker(batch.history, self.edits)
            self.tracker.record(batch.add, exchange)

        self.bodies += [body] if "model" in body else []
        if exchange := parse_exchange(HttpExchange(body, url, answer=answer, **more)):
            self.writer.write(decide)

    def ask(self, text, reply, **body):
        """Call Responses. The response's id is its text."""
        self.send("/v1/responses", {"model": "m", "input": text} | body, response(reply))

    def say(self, messages, *reply, tools=("Read",), headers=None, answer=None, **body):
        """Call Messages, and return the messages with the reply."""
        content = [{"type": "text", "text": r} if type(r) is str else r for r in reply]
        said = {"role": "assistant", "content": content}
        body |= {"model": "m", "messages": messages, "tools": [{"name": name} for name in tools]}
        whole = said | {"id": f"m{len(self.bodies)}", "usage": USAGE, "stop_reason": "end_turn"}
        self.send("/v1/messages", body, whole | (answer or {}), headers=headers or {})
        return [*messages, said]

    @property
    def calls(self):
        """The calls that were sent, once each has been compared with its request."""
        calls = list(self.history.state.calls.values())
        calls = [call for call in calls if call.record.content is not None]
        assert [render_call(self.history, c, c.event.format).body for c in calls] == self.bodies
        return calls

    @property
    def saw(self):
        return [[m.text for m in self.history.messages(c.view.entries())] for c in self.calls]

    @property
    def frames(self):
        return [call.frame.id + "?" * call.event.guessed for call in self.calls]

    @property
    def exact(self):
        return [call.event.exact for call in self.calls]

    def reductions(self, kind):
        return [each for each in self.history.state.reductions if each.kind == kind]


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def traffic(log, request):
    return Traffic(log, request.param)


def response(text, **fields):
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    whole = {"id": text, "object": "response", "status": "completed", "output": [said]}
    return whole | {"usage": USAGE} | fields


def user(text):
    return [{"role": "user", "content": text}]


def use(name, tool="Read", **arguments):
    return {"type": "tool_use", "id": name, "name": tool, "input": arguments}


def result(*names):
    return user([{"type": "tool_result", "tool_use_id": n, "content": f"out {n}"} for n in names])


def test_a_response_id_may_name_any_earlier_response(traffic):
    traffic.ask("1", "a")
    traffic.ask("2", "b", previous_response_id="a")
    traffic.ask("3", "c", previous_response_id="a")
    traffic.ask("4", "d", previous_response_id="b")
    traffic.ask("5", "e", previous_response_id="c")
    assert list(map("".join, traffic.saw)) == ["1", "1a2", "1a3", "1a2b4", "1a3c5"]
    assert (traffic.exact, traffic.frames) == ([True] * 5, ["root"] * 5)


def test_what_follows_an_unrecorded_response_is_never_exact(traffic):
    traffic.ask("1", "a", previous_response_id="unseen")
    traffic.ask("2", "b", previous_response_id="a")
    assert traffic.exact == [False, False]
    assert [gap.kind for gap in find_gaps(traffic.history)] == ["history"]


def test_an_anthropic_thread_has_the_history_that_the_server_holds(traffic):
    traffic.say(user("1"), "a", thread={"type": "create"})
    traffic.say(user("2"), "b", thread={"type": "continue", "previous_message_id": "m0"})
    traffic.say(user("3"), "c", thread={"type": "continue", "previous_message_id": "unseen"})
    assert (traffic.saw[1], traffic.exact) == (["1", "a", "2"], [True, True, False])


def test_conversations_stay_apart_and_a_failed_call_adds_nothing(traffic):
    traffic.ask("1", "a", conversation="A")
    traffic.ask("2", "b", conversation={"id": "B"})
    traffic.send("/v1/responses", {"model": "m", "input": "3", "conversation": "A"}, "", status=500)
    traffic.ask("3", "c", conversation="A")
    traffic.ask("4", "d", conversation="B")
    assert list(map("".join, traffic.saw)) == ["1", "2", "1a3", "1a3", "2b4"]
    assert traffic.frames == ["root", "conversation-1", "root", "root", "conversation-1"]
    assert not any(traffic.exact)
    assert traffic.calls[-1].view.entries()[-1].added.origin == "person"


def test_a_conversation_is_exact_from_its_creation_until_a_deletion(traffic):
    traffic.send("/v1/conversations", {"items": user("0")}, {"id": "A", "object": "conversation"})
    traffic.ask("1", "a", conversation="A")
    traffic.send("/v1/conversations/A/items", {"items": user("+")}, {"object": "list"})
    traffic.ask("2", "b", conversation="A")
    traffic.send("/v1/conversations/A/items/x", {}, {}, method="DELETE")
    traffic.ask("3", "c", conversation="A")
    assert ("".join(traffic.saw[1]), traffic.exact) == ("01a+2", [True, True, False])


def queue(traffic, text, name):
    queued = response(name, status="queued", output=[], usage=None)
    traffic.send("/v1/responses", {"model": "m", "input": text, "background": True}, queued)
    traffic.send(f"/v1/responses/{name}", {}, queued, method="GET")


def test_background_replies_reach_their_own_calls_once(traffic):
    queue(traffic, "1", "a")
    queue(traffic, "2", "b")
    for name in "baba":
        traffic.send(f"/v1/responses/{name}", {}, response(name), method="GET")
    traffic.ask("3", "c", previous_response_id="a")
    traffic.ask("4", "d", previous_response_id="b")
    assert (list(map("".join, traffic.saw)), all(traffic.exact)) == (["1", "2", "1a3", "2b4"], True)
    assert [call.usage.output for call in traffic.calls] == [5] * 4


def test_a_background_reply_that_was_never_fetched_is_missing_from_the_next_call(traffic):
    queue(traffic, "1", "a")
    traffic.ask("2", "b", previous_response_id="a")
    assert traffic.exact == [True, False]


def test_the_compact_endpoint_is_a_call_and_a_compaction(traffic):
    sealed = {"type": "compaction", "encrypted_content": "c2VhbGVk"}
    traffic.ask("1", "a")
    compacted = {"id": "z", "object": "response.compaction", "usage": USAGE}
    compacted["output"] = [*user("1"), sealed | {"id": "cmp"}]
    traffic.send("/v1/responses/compact", {"model": "m", "previous_response_id": "a"}, compacted)
    traffic.ask([*user("1"), sealed, *user("2")], "b")
    assert traffic.frames == ["root", "summary-1", "root"]
    [compaction] = traffic.reductions("compaction")
    assert compaction.record.event.opaque
    origins = [entry.added.origin for entry in traffic.calls[-1].view.entries()]
    assert origins == ["person", "summary", "person"]


def test_the_model_reads_nothing_before_a_compaction_block(traffic):
    block = {"type": "compaction", "content": "So far."}
    passes = [{"type": "compaction", "input_tokens": 900}, USAGE | {"type": "message"}]
    talk = traffic.say(user("1"), "a")
    talk = traffic.say(
        talk + user("2"), block, "b", answer={"usage": USAGE | {"iterations": passes}}
    )
    talk = traffic.say(talk + user("3"), block | {"content": "Again."}, "c")
    talk = traffic.say(talk + user("4"), block | {"content": None}, "d")
    traffic.say(talk[-3:] + user("5"), "e")
    assert [len(texts) for texts in traffic.saw] == [1, 1, 1, 3, 5]
    assert (len(traffic.reductions("compaction")), traffic.frames) == (2, ["root"] * 5)
    calls = traffic.history.state.calls.values()
    assert [c.usage.input for c in calls if c.event.purpose == "summary"] == [900]
    last = traffic.history.body(traffic.calls[3].record, CallInfo)
    assert "So far" not in json.dumps(last.rendering)


def test_what_the_provider_clears_is_masked_while_it_says_so(traffic):
    edits = {"edits": [{"type": "clear_tool_uses_20250919", "exclude_tools": ["Keep"]}]}
    applied = [{"cleared_tool_uses": 1}, {"cleared_thinking_turns": 1}]
    cleared = {"context_management": {"applied_edits": applied}}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    talk = traffic.say(user("1"), thought, use("a", "Keep"), use("b"), use("c"))
    talk = traffic.say(talk + result(*"abc"), "x", context_management=edits, answer=cleared)
    talk = traffic.say(talk + user("2"), "y", context_management=edits, answer=cleared)
    traffic.say(talk + user("3"), "z")
    outputs = [(texts[2:5], "Hm." in texts[1]) for texts in traffic.saw[1:]]
    masked = (["out a", "[cleared by the provider]", "out c"], False)
    assert outputs == [masked, masked, (["out a", "out b", "out c"], True)]
    assert (traffic.exact, len(traffic.reductions("mask"))) == ([True, False, False, True], 1)


def test_an_unknown_edit_by_the_provider_is_a_gap(traffic):
    traffic.say(user("1"), "a", answer={"context_management": {"applied_edits": [{"type": "new"}]}})
    assert [gap.kind for gap in find_gaps(traffic.history)] == ["change"]


def test_subagents_that_open_alike_get_a_frame_each(traffic):
    lead = traffic.say(user("Go."), use("1", prompt="Look."), use("2", prompt="Look."), tools="T")
    one, two = (traffic.say(user("Look."), use(name)) for name in "ab")
    traffic.say(two + result("b"), "B")
    traffic.say(one + result("a"), "A")
    traffic.say(lead + result("1", "2"), "Done.", tools="T")
    assert traffic.frames == ["root", "agent-1?", "agent-2?", "agent-2?", "agent-1?", "root"]
    children = traffic.history.state.root.children
    assert [traffic.history.summary(frame) for frame in children] == ["A", "B"]


@pytest.mark.parametrize(
    ("main", "child", "parent"),
    [
        ("X-Claude-Code-Session-Id", "x-claude-code-agent-id", "x-claude-code-parent-agent-id"),
        ("thread-id", "thread-id", "x-codex-parent-thread-id"),
        ("x-opencode-session-id", "x-opencode-session-id", "x-parent-session-id"),
    ],
)
def test_headers_tell_threads_that_their_text_cannot(traffic, main, child, parent):
    root = {main: "id-root"}
    first, second = (
        root | {child: "id-1", parent: "id-root"},
        root | {child: "id-2", parent: "id-1"},
    )
    talk = traffic.say(user("Go."), "a", headers=root)
    forked = traffic.say(talk + user("Look."), "b", headers=first)
    traffic.say(talk + user("Look."), "b", headers=second)
    traffic.say(talk + user("More."), "c", headers=root)
    traffic.say(forked + user("Again."), "d", headers=first)
    traffic.say(user("Go."), "e", headers={main: "id-other"})
    assert traffic.frames == ["root", "agent-1", "agent-2", "root", "agent-1", "conversation-3"]
    state = traffic.history.state
    assert (state.frames["agent-2"].parent.id, state.frames["agent-1"].status) == (
        "agent-1",
        "active",
    )
    assert "id-" not in repr([(r, traffic.history.any_body(r)) for r in state.records])


@pytest.mark.parametrize(
    ("text", "headers", "frame"),
    [
        ("[SUGGESTION MODE: Guess.]", {}, "other-1?"),
        (
            "<system-reminder>This is a side question from the user.</system-reminder>Why?",
            {},
            "other-1?",
        ),
        (
            "Hm",
            {"x-claude-code-session-id": "s", "x-claude-code-request-class": "auxiliary"},
            "other-1",
        ),
    ],
)
def test_a_question_beside_the_conversation_leaves_it_as_it_was(traffic, text, headers, frame):
    talk = traffic.say(user("1"), "a")
    traffic.say([*talk, *user(text), {"role": "system", "content": "Note."}], "b", headers=headers)
    traffic.say(talk + user("2"), "c")
    assert (traffic.frames, traffic.saw[-1]) == (["root", frame, "root"], ["1", "a", "2"])
    records = traffic.history.state.records
    assert sum(getattr(record.event, "origin", "") == "person" for record in records) == 2


def test_a_cut_stream_has_a_note_and_only_a_lower_bound_for_its_output(traffic):
    start = {"type": "message_start", "message": {"role": "assistant", "usage": USAGE}}
    traffic.send("/v1/messages", {"model": "m", "messages": user("1")}, [start])
    [call] = traffic.calls
    assert call.usage.partial
    assert "broke off" in context_of_call(traffic.history, call).note


def test_a_log_may_hold_polls_and_token_counts(log):
    body = {"model": "m", "input": "1", "background": True}
    records = [
        {"path": "/v1/responses/input_tokens", "body": body},
        {
            "path": "/v1/responses",
            "body": body,
            "response": response("a", status="queued", output=[]),
        },
        {"url": "http://localhost/v1/responses/a?x=1", "response": {"body": response("a")}},
    ]
    imported = import_bytes(log, "".join(json.dumps(r) + "\n" for r in records).encode())
    history = History(log, log.find(imported.session))
    assert [m.text for m in history.messages(history.state.root.view.entries())] == ["1", "a"]
    assert (len(history.state.calls), find_gaps(history)) == (1, [])


@pytest.mark.corpus
def test_every_scenario_without_headers_keeps_its_main_thread(log):
    paths = [
        p for p in RECORDINGS.parent.glob("scenarios/*/requests.jsonl") if "gemini" not in str(p)
    ]
    assert paths
    for path in paths:
        history = History(log, log.find(import_bytes(log, path.read_bytes()).session))
        lanes = [json.loads(line)["lane"] for line in path.read_text().splitlines()]
        placed = [call.frame.id == "root" for call in history.state.calls.values()]
        assert placed == [lane == "main" for lane in lanes], path.parent.name
