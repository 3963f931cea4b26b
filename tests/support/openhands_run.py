"""Run the real OpenHands SDK against a scripted model, in the SDK's own Python.

Writes the conversation, and `truth.json` with the requests sent and the SDK's last view, into the
folder that is given.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from openhands.sdk import LLM, Agent, Conversation, LLMSummarizingCondenser
from openhands.sdk.context.view import View
from openhands.sdk.event import LLMConvertibleEvent

requests = []


def call(number, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{len(requests)}_{number}", "type": "function", "function": function}


def answer(body):
    number = len(requests)
    if not body.get("tools"):
        return {"content": f"Summary {number}: some beds are weeded."}
    if body["messages"][-1]["role"] == "tool":
        return {"content": f"Bed {number} is done."}
    calls = [call(0, "think", thought=f"Nettles in bed {number}."), call(1, "no_such_tool")]
    return {"content": "Looking.", "tool_calls": calls}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        requests.append(body)
        usage = {"prompt_tokens": 1000 + len(requests), "completion_tokens": 10}
        usage["prompt_tokens_details"] = {"cached_tokens": 600}
        choice = {"index": 0, "message": {"role": "assistant", **answer(body)}}
        reply = {"id": f"r{len(requests)}", "model": "m", "choices": [choice], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def main(folder):
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def model(purpose):
        address = f"http://127.0.0.1:{server.server_port}/v1"
        return LLM(model="openai/m", base_url=address, api_key="none", usage_id=purpose)

    condenser = LLMSummarizingCondenser(llm=model("condenser"), max_size=14, keep_first=2)
    conversation = Conversation(
        Agent(llm=model("agent"), tools=[], condenser=condenser),
        workspace=str(folder),
        persistence_dir=str(folder / "conversations"),
        visualizer=None,
        stuck_detection=False,
    )
    for bed in range(6):
        conversation.send_message(f"Weed bed {bed}.")
        conversation.run()
    conversation.condense()
    events = View.from_events(list(conversation.state.events)).events
    view = [
        {"role": message.role, "content": [part.model_dump() for part in message.content]}
        for message in LLMConvertibleEvent.events_to_messages(events)
    ]
    conversation.close()
    (folder / "truth.json").write_text(json.dumps({"requests": requests, "view": view}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
