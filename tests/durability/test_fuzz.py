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
from tests.support.requirements import (
    CORPUS,
    CORPUS_SIZES,
    RECORDINGS,
    SHARED,
    fixture_agents,
    fixture_log,
)

ROUNDS = int(os.environ.get("EVS_TEST_FUZZ", 5))
FORMATS = ("anthropic", "openai", "responses")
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


def smallest_log(place):
    """The smallest log of some substance in a folder, or the one file that is named."""
    if place.is_file():
        return place
    sizes = {p: p.stat().st_size for p in sorted(place.rglob("*.json*")) if p.stem != "requests"}
    return min((path for path in sizes if sizes[path] > 2000), key=sizes.get)


RECORDED = ("claude-code", "codex", "opencode", "pi")
REAL = [
    # The corpus has only very long logs of pi.
    *(CORPUS / name for name in CORPUS_SIZES if name != "pi"),
    *(RECORDINGS / name for name in (*RECORDED, "hook-payloads")),
    *(RECORDINGS / name / "requests.jsonl" for name in RECORDED),
]
SAMPLES = [
    *(
        pytest.param(path, id=path.parent.name)
        for path in map(fixture_log, fixture_agents())
        if path.is_file()
    ),
    *(pytest.param(p, id=str(p.relative_to(SHARED)), marks=pytest.mark.corpus) for p in REAL),
]


@pytest.mark.parametrize("place", SAMPLES)
def test_a_spoilt_log_is_refused_or_replays(place):
    path = smallest_log(place)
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
