"""A loopback server that keeps each request's bytes, and answers with exactly the bytes given."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Received:
    method: str
    target: str
    headers: list
    body: bytes


def whole(body=b"", status="200 OK", *headers):
    """Return a response with a length, and with no other header than these."""
    lines = [f"HTTP/1.1 {status}", *headers, f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body


STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    """Return a piece of a `STREAM`. An empty one ends it."""
    return b"%x\r\n%s\r\n" % (len(data), data)


class RawUpstream:
    """`answer` is a response, or a function that yields its pieces. A piece of None hangs up."""

    def __init__(self, answer, *, host="127.0.0.1", tls=None):
        self.answer, self.requests = answer, []
        self._server = ThreadingHTTPServer((host, 0), _Handler)
        self._server.upstream = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._answer
        raise AttributeError(name)

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while self.headers.get("transfer-encoding"):
            piece = self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
            body += piece
            if not piece:
                break
        upstream, target = self.server.upstream, self.requestline.split()[1]
        upstream.requests.append(Received(self.command, target, self.headers.items(), body))
        for piece in upstream.answer() if callable(upstream.answer) else [upstream.answer]:
            if piece is None:
                self.close_connection = True
                return
            self.wfile.write(piece)
