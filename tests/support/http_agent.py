"""A small agent on plain HTTP, for all three APIs. It keeps its whole history, as agents do.

As a program it takes a format and a task, and finds its base URL in the environment.
"""

import json
import os
import sys
import urllib.error
import urllib.request
import uuid
from datetime import datetime

PATHS = {
    "anthropic": "/v1/messages",
    "openai": "/v1/chat/completions",
    "responses": "/v1/responses",
}
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOLS = {
    "anthropic": {"name": "read", "input_schema": SCHEMA},
    "openai": {"type": "function", "function": {"name": "read", "parameters": SCHEMA}},
    "responses": {"type": "function", "name": "read", "parameters": SCHEMA},
}
MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


def post(url, body, headers=None):
    """Return the status and the text of the response."""
    request = urllib.request.Request(url, json.dumps(body).encode(), headers or {})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def read(name):
    return "".join(f"{name} line {n}: the quick brown fox jumps over it\n" for n in range(60))


class Agent:
    def __init__(self, url, fmt, *, system="You read files.", tool=read, headers=None, **params):
        self.url, self.format, self.system, self.tool = url, fmt, system, tool
        self.headers, self.params = headers, {"model": "mock"} | params
        self.history, self.sent, self.got = [], [], []

    def build(self):
        messages, body = json.loads(json.dumps(self.history)), {"tools": [TOOLS[self.format]]}
        if self.format == "anthropic":
            messages[-1]["content"][-1] |= MARK
            system = [{"type": "text", "text": self.system} | MARK]
            body |= {"max_tokens": 1000, "system": system, "messages": messages}
        elif self.format == "openai":
            body["messages"] = [{"role": "system", "content": self.system}, *messages]
        else:
            body |= {"input": [{"role": "developer", "content": self.system}, *messages]}
        return body | self.params

    def say(self, text):
        content = [{"type": "text", "text": text}] if self.format == "anthropic" else text
        self.history.append({"role": "user", "content": content})

    def step(self):
        """Call the model and run its tools. Return whether it called any."""
        self.sent.append(self.build())
        status, text = post(self.url + PATHS[self.format], self.sent[-1], self.headers)
        if status != 200:
            raise RuntimeError(f"{status}: {json.loads(text)['error']['message']}")
        self.got.append(reply := json.loads(text))
        before = getattr(self, f"_take_{self.format}")(reply)
        return len(self.history) > before

    def run(self, task):
        """Return the model's last reply, as JSON."""
        self.say(task)
        while self.step():
            pass
        return json.dumps(self.history[-1])

    def _take_anthropic(self, reply):
        self.history.append({"role": "assistant", "content": reply["content"]})
        before = len(self.history)
        results = [
            {"type": "tool_result", "tool_use_id": b["id"], "content": self.tool(**b["input"])}
            for b in reply["content"]
            if b["type"] == "tool_use"
        ]
        self.history += [{"role": "user", "content": results}] if results else []
        return before

    def _take_openai(self, reply):
        self.history.append(message := reply["choices"][0]["message"])
        before = len(self.history)
        for call in message.get("tool_calls") or ():
            output = self.tool(**json.loads(call["function"]["arguments"]))
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        return before

    def _take_responses(self, reply):
        self.history += reply["output"]
        before = len(self.history)
        for call in (item for item in reply["output"] if item["type"] == "function_call"):
            output = self.tool(**json.loads(call["arguments"]))
            self.history.append(
                {"type": "function_call_output", "call_id": call["call_id"], "output": output}
            )
        return before


if __name__ == "__main__":
    fmt, task = sys.argv[1:]
    url = os.environ["ANTHROPIC_BASE_URL" if fmt == "anthropic" else "OPENAI_BASE_URL"]
    system = f"You read files. Run {uuid.uuid4()} began at {datetime.now().isoformat()}."
    print(Agent(url.removesuffix("/v1"), fmt, system=system).run(task))
