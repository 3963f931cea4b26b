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
from evs.eventstore.tokens import estimate_tokens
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
    results: dict = field(default_factory=dict)
    """By tool call: the tokens of its result."""
    reads: list = field(default_factory=list)
    """The log, its compactions so far, the file, the first and last line, and the tool call."""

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
                        if block["name"] == "Read":
                            self.add_read(path, block)
                    elif block["type"] == "tool_result" and not block.get("is_error"):
                        self.results[block["tool_use_id"]] = estimate_tokens(str(block["content"]))

    def add_read(self, log, block):
        given = block["input"]
        first = int(given.get("offset") or 1)
        last = first + int(given.get("limit") or 10**9) - 1
        self.reads.append((log, self.compactions, given["file_path"], first, last, block["id"]))

    @property
    def reread(self):
        """The reads of lines that were read before a compaction, and not wholly since."""
        total, seen = 0, defaultdict(list)
        for log, stretch, file, first, last, call in self.reads:
            if call in self.results:
                earlier = seen[log, file]
                was_lost = any(s < stretch and a < last and first < b for s, a, b in earlier)
                is_held = any(s == stretch and a <= first and last <= b for s, a, b in earlier)
                total += self.results[call] * (was_lost and not is_held)
                earlier.append((stretch, first, last))
        return total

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
    results = Counter(name for c in raw for call, name in c.tools.items() if call in c.results)
    (read,) = (group for group in tools.groups if group.name == "Read")
    assert read.results >= results["Read"]  # failed reads and those of subagents come on top
    assert read.reread_tokens == approx(sum(counted.reread for counted in raw), rel=0.1)
    assert sum(group.cost or 0 for group in tools.groups) < sum(counted.cost for counted in raw)

    parts = projects.whole.breakdown
    rewritten = sum(each.rewritten_tokens for each in parts.compactions.values())
    # What follows a long pause is not the compaction's.
    assert 0.85 <= rewritten / sum(counted.rewritten for counted in raw) <= 1
    assert sum(group.reread_tokens for group in tools.groups) == parts.total.reread_tokens > 0
