"""Replies for the model that the real Claude Code talks to."""

import json

from tests.support.mock_model import Reply

TOO_LONG = Reply("prompt is too long: 1200000 tokens > 1000000 maximum", status=400)


def tool(name, **given):
    return f"mcp__plugin_evs_evs__{name}", given


def push(title):
    return tool("frame_push", title=title, criteria=f"{title} is understood")


def pop(summary):
    return tool("frame_pop", summary=summary)


def work(name):
    """A command whose output, `<name>-output`, is nowhere in its call."""
    return "Bash", {"command": f"printf '%s-output' {name}"}


def calls(*made):
    return Reply(calls=list(made))


class Script:
    """Plays its steps to the main conversation, and its summary to the summariser."""

    def __init__(self, *steps, summary="<summary>Work was done.</summary>"):
        self.summary = summary
        self.steps, self.turns, self.summaries = list(steps), [], []

    def __call__(self, request):
        if "Respond with TEXT ONLY" in json.dumps(request.messages[-2:]):
            self.summaries.append(request)
            return self.summary
        if not request.body.get("tools"):
            return "A title"
        self.turns.append(request)
        step = self.steps.pop(0)
        return step() if callable(step) else step
