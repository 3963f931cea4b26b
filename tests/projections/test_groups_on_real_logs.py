"""A team's questions, against figures that are counted here from the raw Claude Code logs."""

import csv
import gzip
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pytest
from pytest import approx

from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from evs.projections.groups import compute_groups
from evs.providers.models import load_model_catalog
from tests.support.priced_sessions import PRICES, use_toy_prices
from tests.support.requirements import SHARED, require

pytestmark = pytest.mark.corpus

FOLDER = SHARED / "compacted"
PROMPT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass
class Counted:
    usages: dict = field(default_factory=dict)
    """By message id: input, cache read, cache write and output."""
    compactions: int = 0
    rewritten: int = 0
    tools: dict = field(default_factory=dict)
    answered: set = field(default_factory=set)

    def add_reply(self, message):
        counts = [message["usage"].get(name) or 0 for name in (*PROMPT, "output_tokens")]
        self.usages[message["id"]] = [*map(max, self.usages.get(message["id"], counts), counts)]

    def add_log(self, path):
        is_compacted = False
        for record in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            is_own = record["type"] != "progress"
            entry = record if is_own else record["data"].get("message")
            message = entry.get("message") if isinstance(entry, dict) else None
            if record.get("subtype") == "compact_boundary":
                self.compactions, is_compacted = self.compactions + 1, True
            elif message and entry["type"] == "assistant" and message["model"] != "<synthetic>":
                self.add_reply(message)
                if is_own and is_compacted:
                    fresh, _, written, _ = self.usages[message["id"]]
                    self.rewritten, is_compacted = self.rewritten + fresh + written, False
            if is_own and message and isinstance(message["content"], list):
                for block in message["content"]:
                    if block["type"] == "tool_use":
                        self.tools[block["id"]] = block["name"]
                    self.answered.add(block.get("tool_use_id"))

    @property
    def cost(self):
        sums = map(sum, zip(*self.usages.values(), strict=True))
        return sum(n * price for n, price in zip(sums, (1, 0.1, 2, 10), strict=True)) / 1e6


def test_projects_tools_and_compactions(tmp_path, monkeypatch):
    require(FOLDER.is_dir(), "needs the real logs in ../shared, which are not part of the project")
    prices = PRICES.replace("toy*", "*").replace("cache_write_1h = 3", "")
    use_toy_prices(tmp_path, monkeypatch, prices)
    with (FOLDER / "SOURCES.tsv").open() as file:
        rows = [r for r in csv.DictReader(file, delimiter="\t") if r["agent"] == "claude-code"]
    repositories = defaultdict(Counted)
    for row in rows:
        repositories[row["repository"]].add_log(FOLDER / "logs" / row["file"])
    raw = sorted(repositories.values(), key=lambda counted: -counted.cost)

    with Log(tmp_path / "evs.db") as log:
        import_paths(log, [FOLDER / "logs" / row["file"] for row in rows])
        projects, tools = (
            compute_groups(log, load_model_catalog(), by) for by in ("project", "tool")
        )

    assert [(g.calls, g.cost, g.peak_prompt_tokens, g.compactions) for g in projects.groups] == [
        (len(c.usages), approx(c.cost), max(sum(u[:3]) for u in c.usages.values()), c.compactions)
        for c in raw
    ]
    results = Counter(name for c in raw for call, name in c.tools.items() if call in c.answered)
    for group in tools.groups[:3]:  # a result that no call carried is not counted
        assert 0.97 * results[group.name] <= group.results
    assert sum(group.cost or 0 for group in tools.groups) < sum(counted.cost for counted in raw)

    parts = projects.whole.breakdown
    rewritten = sum(each.rewritten_tokens for each in parts.compactions.values())
    # What follows a long pause is not the compaction's.
    assert 0.85 <= rewritten / sum(counted.rewritten for counted in raw) <= 1
    assert sum(group.reread_tokens for group in tools.groups) == parts.total.reread_tokens > 0
