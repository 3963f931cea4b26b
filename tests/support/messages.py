"""Short ways to put words and tool calls into a session, and to read its context."""

import json
from itertools import count

from tests.support.request_checker import problems

_ids = count(1)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calling(*calls):
    """An Anthropic reply that makes these calls, each a name with its arguments."""
    blocks = [
        {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": arguments}
        for name, arguments in calls
    ]
    return {"role": "assistant", "content": blocks}


def call(session, name, functions=None, /, **arguments):
    """Let the model make one call, and give the context's last item afterwards."""
    session.append(calling((name, arguments)))
    session.dispatch(functions)
    return session.context().items[-1]


def seen(session):
    return "\n".join(item.text for item in session.context().items)


def kinds(session):
    return [item.kind for item in session.context().items]


def valid_requests(session, **options):
    """The session's request in each format, once the independent checker has passed it."""
    bodies = {}
    for fmt in ("anthropic", "openai", "responses"):
        limit = {"max_tokens": 100} if fmt == "anthropic" else {}
        bodies[fmt] = session.request(fmt, model="mock", **limit, **options)
        assert problems(bodies[fmt], fmt) == []
        json.dumps(bodies[fmt], ensure_ascii=False).encode()
    return bodies
