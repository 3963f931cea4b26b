"""A running viewer, and a real browser to look at it with."""

import os
import shutil
import threading
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlencode

import httpx

from evs.cli.web.server import Viewer
from evs.cli.web.session_cache import SessionCache
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Outcome, SessionInfo
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_message
from tests.support.requirements import require

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


class Site:
    def __init__(self, viewer, client):
        self.viewer, self.client = viewer, client

    def get(self, name, status=200, **query):
        response = self.client.get(f"/api/{name}", params={"token": self.viewer.token, **query})
        assert response.status_code == status, response.text
        return response.json()

    def url(self, view, **query):
        return f"{self.viewer.url()}#{view}?{urlencode(query)}"


@contextmanager
def serving(log, **options):
    viewer = Viewer(SessionCache(log, **options), port=0)
    thread = threading.Thread(target=viewer.run)
    thread.start()
    try:
        with httpx.Client(base_url=viewer.origin, trust_env=False, timeout=120) as client:
            yield Site(viewer, client)
    finally:
        viewer.stop()
        thread.join()


@contextmanager
def chromium(home):
    require(CHROMIUM and find_spec("playwright"), "needs Chromium on PATH, and Playwright")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        env = {**os.environ, "HOME": str(home)}
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET, env=env)
        yield browser
        browser.close()


def expect(subject):
    """Playwright's `expect`, imported late so that tests are collected where it is missing."""
    from playwright import sync_api

    return sync_api.expect(subject)


def long_session(log, events):
    """Four events to a call, a frame every 100 calls and a compaction every 1,000."""
    drafts = [Draft(ev.SessionStarted("test"), SessionInfo(title="A long session"))]
    number = 0
    while len(drafts) < events:
        number += 1
        frame = f"f{number // 100}" if 50 <= number % 100 < 90 else "root"
        if number % 100 == 50:
            drafts.append(Draft(ev.FramePushed("root", "inherit"), Goal(f"Part {frame}"), frame))
        drafts.append(Draft(ev.ModelCalled("m", window=200_000), None, frame))
        usage = ev.UsageReported(len(drafts), input=5_000 + number % 1000 * 150, output=20)
        call = Message("assistant", (ToolCall(f"c{number}", "Bash", {"command": "make"}),))
        result = Message.result(f"c{number}", f"output of step {number} " * 20)
        drafts += [Draft(usage, None, frame), draft_message(call, frame)]
        drafts.append(draft_message(result, frame, tool="Bash"))
        if number % 100 == 89:
            drafts.append(Draft(ev.FramePopped(), Outcome("Done."), frame))
        if number % 1000 == 999:
            summary = Message.of("user", f"Up to step {number}.")
            drafts.append(draft_message(summary, origin="summary", staged=True))
            drafts.append(Draft(ev.ContextCompacted((len(drafts),), "auto", len(drafts))))
    log.start("long", drafts)
    return number
