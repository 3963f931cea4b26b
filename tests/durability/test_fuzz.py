"""Spoilt logs and requests end in a result or a clear error, and never spoil the store.

EVS_TEST_FUZZ sets the number of rounds for each sample.
"""

import json
import os
from contextlib import suppress
from random import Random

import pytest

import evs
from evs.agents.importer.batch import import_bytes
from evs.errors import EvsError
from evs.eventstore.log import Log
from evs.eventstore.source_text import to_utf8
from evs.projections.context import context_at
from evs.projections.history import History
from evs.projections.render import render_replay
from evs.providers.requests import parse_request
from evs.runtime.maintenance.verification import verify
from tests.support.requirements import CORPUS, RECORDINGS

ROUNDS = int(os.environ.get("EVS_TEST_FUZZ", 5))
FORMATS = ("anthropic", "openai", "responses")
SAMPLE_MAX_BYTES = 400_000
RECORDS_MAX = 40

ODD = [None, True, 0, -1, 10**30, 1.5, 1e308, float("nan"), "", "\0", "\ud800", "x" * 600]
ODD += [[], [None], [[]], [{}], {}, {"type": []}, {"type": "text"}, {"role": {}}]


def places(value):
    for key in list(value if isinstance(value, dict) else range(len(value))):
        yield value, key
        if isinstance(value[key], dict | list) and key not in ("tools", "input_schema"):
            yield from places(value[key])


def spoilt(value, choose):
    """A copy with a few values replaced, moved or taken out."""
    value = json.loads(json.dumps(value))
    for _ in range(choose.choice((1, 2, 8))):
        if every := list(places(value)):
            (holder, key), (other, its_key) = choose.choice(every), choose.choice(every)
            holder[key] = json.loads(json.dumps(choose.choice([*ODD, *[other[its_key]] * 4])))
            if choose.random() < 0.2:
                del holder[key]
    return value


def spoilt_log(text, choose):
    try:
        data = json.dumps(spoilt(json.loads(text), choose)).encode()
    except ValueError:
        records = [json.loads(line) for line in text.split(b"\n")[:RECORDS_MAX] if line.strip()]
        data = "".join(json.dumps(record) + "\n" for record in spoilt(records, choose)).encode()
    at = choose.randrange(len(data) + 1)
    return choose.choice([data] * 6 + [data[:at], data[:at] + choose.randbytes(3) + data[at:]])


def samples():
    """The smallest log in each folder of real logs."""
    smallest = {}
    for path in sorted([*CORPUS.rglob("*.json*"), *RECORDINGS.rglob("*.json*")]):
        if 2000 < path.stat().st_size < SAMPLE_MAX_BYTES and path.parent != CORPUS:
            top = path.relative_to(CORPUS.parent).parts[:2]
            name = "/".join([*top, "requests"] if path.stem == "requests" else top)
            smallest[name] = min(smallest.get(name, path), path, key=lambda p: p.stat().st_size)
    return [pytest.param(path, id=name) for name, path in smallest.items()] or [None]


@pytest.mark.corpus
@pytest.mark.parametrize("path", samples())
def test_a_spoilt_log_is_refused_or_replays(path):
    text = to_utf8(path.read_bytes())
    with Log(":memory:") as log:
        for seed in range(ROUNDS):
            result = import_bytes(log, spoilt_log(text, Random(seed)), f"{seed}{path.suffix}")
            assert (result.status == "failed") == bool(result.error)
            if result.session:
                history = History(log, log.find(result.session))
                context = context_at(history)
                for fmt in FORMATS:
                    with suppress(EvsError):
                        render_replay(history, context, fmt)
        assert verify(log).problems == []


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_spoilt_request_is_refused_or_kept(fmt):
    tool = {"name": "sh", "description": "Runs.", "input_schema": {"type": "object"}}
    picture = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "AA=="},
    }
    call = {"type": "tool_use", "id": "c", "name": "sh", "input": {"command": "ls"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "a"}]}
    with evs.open(":memory:") as store:
        session = store.session("sound")
        session.append({"role": "user", "content": [{"type": "text", "text": "Look."}, picture]})
        session.append({"role": "assistant", "content": [{"type": "text", "text": "Yes."}, call]})
        session.append({"role": "user", "content": [result]})
        sound = session.request(fmt, system="Be brief.", tools=[tool], model="m")
        refused = 0
        for seed in range(ROUNDS * 20):
            body = spoilt(sound, Random(seed))
            with suppress(EvsError):
                parse_request(body)
            try:
                session = store.session(str(seed))
                session.extend(body.get("messages", body.get("input")))
                for other in FORMATS:
                    session.request(other)
            except EvsError:
                refused += 1
        assert 0 < refused < ROUNDS * 20
        assert verify(store.log).problems == []
