"""Drive a session as an agent would, checking each request on the way."""

import itertools
import json

from evs.eventstore.events import ContextCompacted
from evs.eventstore.log import Log
from evs.eventstore.messages import Message, Text, ToolCall
from evs.projections.history import History
from evs.runtime.policies import Compact, Policies
from evs.runtime.session import Store
from tests.support.request_checker import problems

_ids = itertools.count(1)


def start(*layers, task="Fix the login bug.", **settings):
    """A session in memory whose first message is the task."""
    policies = Policies(layers=layers, **settings) if layers else Policies(**settings)
    session = Store(Log(":memory:")).session("test", policies=policies)
    say(session, task)
    return session


def compacting(**settings):
    return start(Compact(), **settings)


def say(session, text, **options):
    return session.append({"role": "user", "content": text}, **options)


def reply(session, text="Done."):
    return session.append({"role": "assistant", "content": text})


def filler(tokens, word="line"):
    return "".join(f"{word} {n:06} of some output\n" for n in range(tokens))[: int(tokens * 3.5)]


def step(session, *outputs, tool="bash", text="", error=False, **arguments):
    """One reply with a call for each output, and the results. A number is a size in tokens."""
    calls = [ToolCall(f"call_{next(_ids)}", tool, arguments or {"command": "ls"}) for _ in outputs]
    results = [
        Message.result(call.id, filler(out) if isinstance(out, int) else out, is_error=error)
        for call, out in zip(calls, outputs, strict=True)
    ]
    said = (Text(text),) if text else ()
    return session.extend([Message("assistant", (*said, *calls)), *results])


def work(session, steps=10, tokens=800):
    for _ in range(steps):
        step(session, tokens)


def ask(session, budget=8_000, fmt="anthropic", **options):
    """A request, which must be valid without repairs and within the budget."""
    body = session.request(fmt, budget=budget, **options)
    assert problems(body, fmt) == []
    assert session.repairs == ()
    assert budget is None or session.context().tokens <= budget
    return body


def sent(session, *arguments, **options):
    return json.dumps(ask(session, *arguments, **options), ensure_ascii=False)


def history_of(session):
    return History(session.store.log, session.store.log.find(session.id))


def events(session, kind=ContextCompacted):
    return [r.event for r in history_of(session).state.records if type(r.event) is kind]


def bodies(session, kind):
    history = history_of(session)
    return [history.any_body(r) for r in history.state.records if type(r.event) is kind]


def texts(session, kind):
    return [item.text for item in session.context().items if item.kind == kind]


def summary(session):
    [text] = texts(session, "summary")
    return text


def extends(body, before):
    """Whether a Chat request is the one before it with messages added."""
    same_start = body["messages"][: len(before["messages"])] == before["messages"]
    return same_start and body.get("tools") == before.get("tools")
