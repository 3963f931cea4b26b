import json
import shutil

import pytest

from tests.evals import wire
from tests.support.imports import write_lines
from tests.support.requirements import RECORDINGS

pytestmark = [pytest.mark.corpus, pytest.mark.slow]


def test_each_agent_replays_nine_calls_in_ten_and_calls_none_of_the_rest_exact():
    totals = wire.total_by_agent(map(wire.compare, wire.find_recordings()))
    assert totals.keys() >= {"claude-code", "codex", "gemini", "opencode", "pi"}
    assert [agent for agent, counts in totals.items() if not wire.passes(counts)] == []
    for agent in ("codex", "opencode", "pi"):
        assert totals[agent]["as_request"] == totals[agent]["matched"]


def swap_last_two(messages):
    messages[-2:] = messages[:-3:-1]


def change_a_word(messages):
    messages[-1]["content"][0]["text"] += "!"


@pytest.mark.parametrize("edit", [swap_last_two, change_a_word, list.pop])
def test_a_request_that_differs_from_its_replay_is_a_miss(tmp_path, edit):
    shutil.copytree(RECORDINGS / "codex" / "log", tmp_path / "log")
    requests = list(map(json.loads, (RECORDINGS / "codex/requests.jsonl").read_text().splitlines()))
    edit(requests[0]["body"]["input"])
    write_lines(tmp_path / "requests.jsonl", requests)
    counts = wire.compare(tmp_path).counts
    assert (counts["matched"], counts["calls"]) == (13, 14)


def test_an_exact_replay_that_was_never_sent_fails_whatever_the_share(tmp_path):
    def request(words):
        body = {"model": "m", "messages": [{"role": "user", "content": words}]}
        return {"n": 1, "lane": "main", "path": "/v1/chat/completions", "body": body, "reply": {}}

    write_lines(tmp_path / "log" / "raw.jsonl", [request("Weed.")])
    write_lines(tmp_path / "requests.jsonl", [request("Water.")])
    counts = wire.compare(tmp_path).counts
    assert counts["wrongly_exact"] == 1
    assert not wire.passes({**counts, "matched": counts["calls"]})
