"""`evs run`'s proxy for tests: in a thread, or as the command. Its upstream is always a mock."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from evs.agents.proxy.routes import Route
from evs.agents.proxy.server import Proxy
from tests.support.requirements import CHECKOUT


@contextmanager
def serving(mode, upstream, environ=None):
    """Yield the base URL that stands for `upstream`, a URL or a route. The mode stays open."""
    proxy = Proxy(mode, environ or {})
    url = proxy.open_route(Route(upstream) if isinstance(upstream, str) else upstream)
    with running(proxy):
        yield url


@contextmanager
def running(proxy):
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    async def serve():
        async with proxy.serving():
            await stop.wait()

    thread = threading.Thread(target=loop.run_until_complete, args=(serve(),), daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()


def run_environ(upstream):
    """Return an environment in which both base URLs name a mock."""
    kept = {name: os.environ[name] for name in ("EVS_STORE", "HOME", "PATH")}
    urls = {"ANTHROPIC_BASE_URL": upstream, "OPENAI_BASE_URL": f"{upstream}/v1"}
    return kept | urls | {"PYTHONPATH": str(CHECKOUT)}


def evs_run(*words, environ, **options):
    """Run `evs run` with these arguments, in exactly this environment."""
    command = [sys.executable, "-m", "evs", "run", *map(str, words)]
    environ = {"EVS_STORE": os.environ["EVS_STORE"], "PYTHONPATH": str(CHECKOUT)} | environ
    options = {"input": "", "timeout": 240} | options
    return subprocess.run(command, env=environ, capture_output=True, text=True, **options)
