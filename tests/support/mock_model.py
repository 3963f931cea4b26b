"""A scripted model on the loopback address, which speaks all three APIs, streaming or not.

    with MockModel(lambda request: Reply("Done.")) as model:
        Anthropic(base_url=model.url, api_key="none")
        OpenAI(base_url=model.url + "/v1", api_key="none")

It refuses what `request_checker` refuses. It also signs its thinking over the request that it
answers, and refuses a signature that comes back behind anything else.
"""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import mock_replies
from tests.support.request_checker import blocks_of, problems

FORMAT_OF_PATH = {
    "/messages": "anthropic",
    "/chat/completions": "openai",
    "/responses": "responses",
}


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """Each is a tool's name and its arguments."""
    thinking: str = ""
    input_tokens: int | None = None
    """The prompt size to report. By default, a quarter of the request's bytes."""
    status: int = 200
    """Any other status is sent as an error, with `text` as its message."""
    cut_off: bool = False
    """The reply stopped at the output limit."""
    compaction: str = ""
    """The provider compacted the context to this summary before its model answered."""


@dataclass
class Request:
    number: int
    format: str
    path: str
    headers: dict
    body: dict

    @property
    def messages(self):
        return self.body.get("messages", self.body.get("input"))

    @property
    def text(self):
        """The whole body as JSON, to search in."""
        return json.dumps(self.body, ensure_ascii=False)


class MockModel:
    """`script` is a function from a `Request` to a `Reply` or a string, or a list of those."""

    def __init__(self, script=lambda request: "Done.", *, check_signatures=True):
        self.script = script if callable(script) else lambda request: script[request.number - 1]
        self.check_signatures = check_signatures
        self.requests = []
        self.refused = []
        """Each refused request, with its problems."""
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, fmt, path, headers, body):
        try:
            found = problems(body, fmt)
        except (LookupError, TypeError, AttributeError) as error:
            found = [f"malformed: {error!r}"]
        if not found and fmt == "anthropic" and self.check_signatures:
            found = list(broken_signatures(body))
        with self._lock:
            request = Request(len(self.requests) + 1, fmt, path, headers, body)
            if found:
                self.refused.append((request, found))
                return request, Reply("; ".join(found), status=400)
            self.requests.append(request)
        reply = self.script(request)
        return request, Reply(reply) if isinstance(reply, str) else reply


def signature(body, messages, thinking):
    """Covers the system text, the tools, the earlier messages and the thinking itself."""
    said = [[message["role"], block] for message in messages for block in blocks_of(message)]
    covered = [blocks_of({"content": body.get("system")}), body.get("tools"), said, thinking]
    text = json.dumps(_without_breakpoints(covered), sort_keys=True)
    return "mock" + hashlib.sha256(text.encode()).hexdigest()[:28]


def _without_breakpoints(value):
    if isinstance(value, dict):
        return {k: _without_breakpoints(v) for k, v in value.items() if k != "cache_control"}
    return [_without_breakpoints(item) for item in value] if isinstance(value, list) else value


def broken_signatures(body):
    for index, message in enumerate(body["messages"]):
        for block in blocks_of(message):
            ours = block["type"] == "thinking" and block["signature"].startswith("mock")
            earlier = body["messages"][:index]
            if ours and block["signature"] != signature(body, earlier, block["thinking"]):
                yield f"messages[{index}]: the thinking, or something before it, has changed"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self._json(200, {"object": "list", "data": []})

    def do_HEAD(self):
        self._send(200, "text/plain", b"")

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        fmt = next((f for end, f in FORMAT_OF_PATH.items() if path.endswith(end)), None)
        if path.endswith("/count_tokens"):
            return self._json(200, {"input_tokens": len(raw) // 4})
        if fmt is None:
            return self._error(404, f"no such path: {path}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request, reply = self.server.model.answer(fmt, self.path, headers, json.loads(raw))
        if reply.status != 200:
            return self._error(reply.status, reply.text)
        signed = (
            signature(request.body, request.messages, reply.thinking) if fmt == "anthropic" else ""
        )
        build, stream = mock_replies.FORMATS[fmt]
        response = build(request, reply, reply.input_tokens or len(raw) // 4, signed)
        if not request.body.get("stream"):
            return self._json(200, response)
        lines = [
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in stream(response)
        ]
        end = "data: [DONE]\n\n" if fmt == "openai" else ""
        return self._send(200, "text/event-stream", ("".join(lines) + end).encode())

    def _error(self, status, message):
        error = {"type": "invalid_request_error", "message": message}
        self._json(status, {"type": "error", "error": error})

    def _json(self, status, value):
        self._send(status, "application/json", json.dumps(value).encode())

    def _send(self, status, kind, data):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
