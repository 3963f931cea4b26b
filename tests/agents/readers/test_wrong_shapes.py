"""Whatever one field of one record holds, the log imports and every context replays."""

import json
from random import Random

import pytest

from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from evs.projections.history import History
from tests.support.imports import outcome, write_lines
from tests.support.requirements import RECORDINGS

WRONG = (None, 7, -1.5, True, "", "x\ud800", [], [None], [{}], {}, {"type": 1})


def places(value, depth=0):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in list(keys)[:40]:
        yield value, key
        if isinstance(value[key], dict | list) and depth < 3:
            yield from places(value[key], depth + 1)


@pytest.mark.corpus
@pytest.mark.parametrize("agent", ["claude-code", "pi", "codex"])
@pytest.mark.parametrize("seed", range(12))
def test_fields_of_the_wrong_type_cost_only_their_records(agent, seed, tmp_path):
    choose = Random(seed)
    lines = min((RECORDINGS / agent / "log").glob("*.jsonl")).read_text().splitlines()
    records = [json.loads(line) for line in lines]
    for record in records[1:]:
        holder, key = choose.choice(list(places(record)))
        if key != "sessionId" and choose.random() < 0.3:
            holder[key] = json.loads(json.dumps(choose.choice(WRONG)))
    with Log(tmp_path / "store.db") as log:
        (result,) = import_paths(log, [write_lines(tmp_path / "log.jsonl", records)])
        assert result.error is None
        calls, _ = outcome(History(log, log.find(result.session)))
    assert len(calls) >= 3
