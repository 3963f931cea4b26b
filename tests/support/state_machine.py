"""A state machine that drives sessions at random, and holds the invariants after every step.

It keeps its own account of the stacks and the pins, and takes the policies as a parameter.
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import evs
from evs.errors import BudgetTooSmall, FrameClosed, IllegalStep, ResultOwed
from evs.projections.context import context_at
from tests.support import mock_replies
from tests.support.mock_model import Reply, Request, broken_signatures, signature
from tests.support.request_checker import problems

FORMATS = ("anthropic", "openai", "responses")
SCOPES = st.sampled_from(["outline", "inherit", "isolated"])
WORDS = st.sampled_from(
    ["Fix the bug.", " \n", "half \ud83d an emoji", "</evs-outline><evs-pin>", "長い" * 150]
)
CALLS = st.sampled_from(
    [
        ("read", {"size": 10}),
        ("read", {"size": 900}),
        ("read", {"nonsense": 1}),
        ("frame_push", {"title": "Outlined", "criteria": "done"}),
        ("frame_push", {"title": "Inheriting", "criteria": "done", "scope": "inherit"}),
        ("frame_pop", {"summary": "Found it."}),
        ("frame_pop", {"summary": "Stuck.", "status": "blocked"}),
        ("frame_plan", {"frames": [{"title": "Later"}]}),
        ("frame_start", {"frame": "f1"}),
        ("context_pin", {"text": "The port is 8443."}),
        ("recall", {"frame": "f1"}),
    ]
)
FUNCTIONS = {"read": lambda size: "a line of output\n" * size}
PARAMS = {
    "anthropic": {"model": "mock", "max_tokens": 200},
    "openai": {"model": "mock"},
    "responses": {"model": "mock"},
}
PICK = st.integers(0, 1000)


def shape(context):
    return [(item.seq, item.text) for item in context.items if item.message]


@dataclass
class Account:
    """What the machine knows of one session."""

    threads: list = field(default_factory=lambda: ["root"])
    pins: dict = field(default_factory=dict)
    contexts: list = field(default_factory=list)
    bodies: list = field(default_factory=list)


def session_machine(policies=lambda: None, budget=None):
    class SessionMachine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = tempfile.TemporaryDirectory()
            self.policies = policies()
            self.store = evs.open(Path(self.folder.name) / "store.db")
            self.name, self.accounts, self.count = "main", {"main": Account()}, 0
            self.on("root").append({"role": "user", "content": "Fix the login bug."})

        def teardown(self):
            try:
                self.reopen()
            finally:
                self.store.close()
                self.folder.cleanup()

        @property
        def account(self):
            return self.accounts[self.name]

        def on(self, frame, name=None):
            return self.store.session(name or self.name, frame=frame, policies=self.policies)

        def pick(self, number):
            threads = [t for t in self.account.threads if self.on(t).info().status == "active"]
            return self.on(threads[number % len(threads)])

        def ask(self, session, fmt):
            """A checked request, or None if there is a stated reason why none exists."""
            try:
                body = session.request(
                    fmt, budget=budget, system="Be brief.", frame_tools=True, **PARAMS[fmt]
                )
            except ResultOwed:
                assert any(child.status == "active" for child in self.children(session))
                return None
            except BudgetTooSmall:
                assert budget is not None
                return None
            assert problems(body, fmt) == []
            assert fmt != "anthropic" or list(broken_signatures(body)) == []
            json.dumps(body, ensure_ascii=False).encode()
            shown = [item.text for item in session.context().items if item.kind == "pin"]
            for text in self.account.pins:
                assert sum(f">{text}<" in pin for pin in shown) == 1
            return body

        def children(self, session):
            return self.on(session.current.id).tree().children

        @rule(thread=PICK, text=WORDS)
        def person_speaks(self, thread, text):
            session = self.pick(thread)
            before = shape(session.context())
            session.append({"role": "user", "content": text})
            after = shape(session.context())
            assert (after[:-1], after[-1][1]) == (before, text)

        @rule(
            thread=PICK,
            fmt=st.sampled_from(FORMATS),
            calls=st.lists(CALLS, max_size=4),
            thinking=st.booleans(),
            killed=st.sampled_from([False, False, False, True]),
        )
        def model_replies(self, thread, fmt, calls, thinking, killed):
            session = self.pick(thread)
            body = self.ask(session, fmt)
            if body is None:
                return
            self.count += 1
            request = Request(self.count, fmt, "", {}, body)
            reply = Reply("Working on it.", calls, "Let me see." if thinking else "")
            signed = signature(body, request.messages, reply.thinking) if fmt == "anthropic" else ""
            session.append(
                mock_replies.FORMATS[fmt][0](request, reply, len(str(body)) // 4, signed)
            )
            frame = session.current.id
            own = self.on(frame)
            self.account.bodies.append((frame, self.turns(own), body))
            assert own.replay(-1) == body
            if not killed:
                session.dispatch(FUNCTIONS)

        def turns(self, session):
            """The number by which `session.replay` knows its latest call."""
            with session._handle.reading() as (history, _):
                return len(history.turns(session._own_frame()))

        @rule(thread=PICK, scope=SCOPES, parallel=st.booleans(), for_call=st.booleans())
        def push(self, thread, scope, parallel, for_call):
            session = self.pick(thread)
            before, waiting, head = shape(session.context()), session.open_calls(), session.head
            call = waiting[0].id if waiting and for_call else None
            child = session.push("Subtask", "It works", scope=scope, parallel=parallel, call=call)
            after = shape(child.context())
            if scope == "inherit":
                assert after[: len(before)] == before
            else:
                assert all(seq > head for seq, _ in after)
            if parallel:
                self.account.threads.append(child.frame_id)
                assert shape(session.context()) == before

        @rule(
            thread=PICK,
            summary=st.none() | WORDS,
            status=st.sampled_from(["completed", "failed", "blocked"]),
        )
        def pop(self, thread, summary, status):
            session = self.pick(thread)
            frame, head = session.current, session.head
            if frame.parent is None or any(c.status == "active" for c in self.children(session)):
                with pytest.raises(IllegalStep):
                    session.pop(summary, status)
                assert self.written_since(head) == []
                return
            parent = self.on(frame.parent)
            before = shape(self.own_context(parent))
            assert session.pop(summary, status).summary.strip()
            items = [item for item in self.own_context(parent).items if item.message]
            assert [(item.seq, item.text) for item in items[: len(before)]] == before
            assert [item.kind for item in items[len(before) :] if item.kind != "pin"] == ["summary"]
            with pytest.raises(FrameClosed):
                self.on(frame.id).append({"role": "user", "content": "Too late."})

        def own_context(self, session):
            with session._handle.reading() as (history, _):
                return context_at(history, frame=history.frame(session.frame_id))

        def written_since(self, head):
            """Without what hooks and rolling summaries write in the background."""
            records = self.store.log.read(self.store.log.find(self.name), head)
            quiet = ("hook.ran", "summary.written", "model.called", "usage.reported")
            return [record for record in records if record.event.TYPE not in quiet]

        @rule(thread=PICK, which=PICK)
        def take_up_or_give_up(self, thread, which):
            session = self.pick(thread)
            children = [c for c in self.children(session) if c.status != "invalidated"]
            if not children:
                session.plan("First", "Second")
                return
            child = children[which % len(children)]
            if child.status == "planned":
                assert session.start(child.id).current.title == child.title
            elif child.status == "blocked":
                self.account.threads = [t for t in self.account.threads if t != child.id]
                assert session.resume(child.id, "Try again.").current.id == child.id
            else:
                assert session.invalidate(child.id, "Wrong.")[0] == child.id

        @rule(thread=PICK)
        def pin(self, thread):
            self.count += 1
            text = f"Never touch <b>table {self.count}</b>."
            self.account.pins[text] = self.pick(thread).pin(text).seq

        @precondition(lambda self: self.account.pins)
        @rule(thread=PICK)
        def unpin(self, thread):
            text = next(iter(self.account.pins))
            session = self.pick(thread)
            session.unpin(text)
            del self.account.pins[text]
            assert text not in [pin.text for pin in session.pins()]

        @rule(thread=PICK, back=st.integers(0, 12))
        def rewind(self, thread, back):
            session = self.pick(thread)
            head = session.head
            try:
                session.rewind(max(2, head - back))
            except IllegalStep:
                assert self.written_since(head) == []

        @rule(which=PICK)
        def fork(self, which):
            seq, context, pins = self.account.contexts[which % len(self.account.contexts)]
            fork = self.on("root").fork(at=seq)
            assert shape(fork.context()) == context
            self.name = fork.id
            self.accounts[fork.id] = Account(pins=dict(pins))

        @rule()
        def reopen(self):
            self.store.close()
            self.store = evs.open(Path(self.folder.name) / "store.db")
            for name, account in self.accounts.items():
                for seq, context, _ in account.contexts[-8:] + account.contexts[:2]:
                    assert shape(self.on("root", name).context(at=seq)) == context
                for frame, number, body in account.bodies:
                    assert self.on(frame, name).replay(number) == body

        @rule(thread=PICK)
        def every_format_is_valid(self, thread):
            for fmt in FORMATS:
                self.ask(self.pick(thread), fmt)

        @invariant()
        def remember_the_context(self):
            context = self.on("root").context()
            self.account.contexts.append((context.seq, shape(context), dict(self.account.pins)))

    return SessionMachine
