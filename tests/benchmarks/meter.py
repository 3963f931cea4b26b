"""The CPU time and memory of a command's own work, without those of starting Python."""

import gc
import json
import os
import pkgutil
import resource
import socket
import sys
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from multiprocessing import get_context
from urllib.parse import parse_qsl

import evs
from evs.agents.capture import CaptureWriter
from evs.agents.proxy import writer
from evs.agents.proxy.record import RecordMode
from evs.cli.main import cli
from evs.eventstore.log import Log
from tests.support.viewer import serving

_LIBRARIES = ["duckdb", "pyarrow.parquet", "pyarrow.compute", "rich.table", "genai_prices"]
_UNUSED = ("__main__", "migrations.env", "frameworks")


def measure(folder, words):
    """Run a command in a process that has everything imported. Return its seconds and bytes.

    `mcp … -- TOOL NAME=VALUE…` is a server that answers this call on its standard input and output.
    `serve ROUTE…` is a running viewer that answers these requests of its API.
    """
    end = words.index("--") if words[0] == "mcp" else len(words)
    words, call = words[:end], words[end + 1 :]
    client, server = socket.socketpair()
    context = get_context("forkserver")
    modules = (module.name for module in pkgutil.walk_packages(evs.__path__, "evs."))
    used = [name for name in modules if not any(part in name for part in _UNUSED)]
    context.set_forkserver_preload([__name__, *_LIBRARIES, *used])
    answer, sender = context.Pipe(duplex=False)
    arguments = folder, words, dict(os.environ), sender, call and server
    process = context.Process(target=_run, args=arguments)
    process.start()
    sender.close()
    server.close()
    with client:
        if call:
            _call_tool(client, *call)
    process.join()
    assert process.exitcode == 0, f"evs {' '.join(words)} failed"
    return answer.recv()


def _call_tool(client, name, *pairs):
    def send(method, params, **number):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **number}
        client.sendall(json.dumps(message).encode() + b"\n")

    split = (pair.split("=") for pair in pairs)
    arguments = {key: value == "true" or value for key, value in split}
    about = {"name": "meter", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}
    with client.makefile("rb") as answers:
        send("initialize", hello, id=1)
        answers.readline()
        send("notifications/initialized", {})
        send("tools/call", {"name": name, "arguments": arguments}, id=2)
        result = json.loads(answers.readline())["result"]
    assert not result.get("isError"), result


def _run(folder, words, environment, sender, wire):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if wire:
        os.dup2(wire.fileno(), 1)
        sys.stdin = wire.makefile()
    with _start_viewer() if words[0] == "serve" else nullcontext(_call_cli) as work:
        _write_in_this_process()
        gc.freeze()
        before = _usage()
        work(words)
        sender.send([after - start for start, after in zip(before, _usage(), strict=True)])


def _call_cli(words):
    try:
        cli(words)
    except SystemExit as ending:
        if ending.code:
            raise


@contextmanager
def _start_viewer():
    def browse(words):
        for route in words[1:]:
            name, _, query = route.partition("?")
            site.get(name, **dict(parse_qsl(query)))

    with Log() as log, serving(log, follow=False) as site:
        site.get("pulse")
        yield browse


def _write_in_this_process():
    """Have `evs run` record without a process of its own, whose memory would not be counted."""
    make_writer = cache(partial(CaptureWriter, many_users=True))

    def write(mode, capture):
        *where, keys = mode._setup
        return writer._write(make_writer(*where, writer.AGENT), capture, keys)

    RecordMode._start, RecordMode._write = lambda mode: None, write


def _usage():
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    return seconds, own.ru_maxrss << 10 * (sys.platform != "darwin")
