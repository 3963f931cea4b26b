"""Real sessions, fed message by message to the policies."""

import json
from itertools import cycle

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore.events import ROOT, MessageAdded
from evs.eventstore.log import Log
from evs.projections.history import History
from evs.runtime.policies import Collapse, Mask, Policies
from evs.runtime.session import Store
from tests.support.request_checker import problems
from tests.support.requirements import session_logs

PINS = ("Never push to main.", "Ask before deleting a file.")
BUDGETS = (8_000, 24_000, 100_000)


def main_threads(path):
    with Log(":memory:") as log:
        import_paths(log, [path])
        for stream in log.sessions():
            history = History(log, stream)
            records = [
                record
                for record in history.state.records
                if type(record.event) is MessageAdded and record.frame == ROOT
                and not record.event.staged and record.event.role != "system"
            ]  # fmt: skip
            messages = history.originals([record.seq for record in records])
            yield [(r.event.origin, message) for r, message in zip(records, messages, strict=True)]


def feed(thread, budget, policies=None):
    """Make a request wherever the agent did, and check it. Gives how many there were."""
    session = Store(Log(":memory:")).session("fed", policies=policies)
    session.pin(PINS[0])
    pins, formats = PINS[:1], cycle(["anthropic", "openai", "responses"])
    requests, role = 0, None
    for index, (origin, message) in enumerate(thread):
        if message.role == "assistant" and role not in ("assistant", None):
            if pins != PINS and index > len(thread) // 2:
                pins = PINS
                session.pin(PINS[1])
            fmt = next(formats)
            body = session.request(fmt, budget=budget, system="You write code.")
            text = json.dumps(body)
            assert problems(body, fmt) == []
            assert session.context().tokens <= budget
            assert all(pin in text for pin in pins)
            requests += 1
        session.append(message, origin=origin if message.role == "user" else None)
        role = message.role
    return requests


@pytest.mark.parametrize("path", session_logs())
def test_every_request_is_valid_fits_and_holds_every_pin(path):
    threads = list(main_threads(path))
    assert threads
    for thread in threads:
        size = sum(len(message.text) for _, message in thread) / 3
        # A budget that the whole session fits in would only repeat the one before.
        for budget in BUDGETS[: 1 + sum(size > smaller for smaller in BUDGETS[:-1])]:
            assert feed(thread, budget) > 0


@pytest.mark.parametrize("path", session_logs())
def test_the_same_holds_when_finished_work_collapses(path):
    policies = Policies(layers=[Collapse(), Mask()], summariser=lambda request: "All went well.")
    for thread in main_threads(path):
        assert feed(thread[:300], 16_000, policies) > 0
