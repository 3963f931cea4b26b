"""The files of OpenHands conversations, parsed and in order."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.fields import count, mapping, optional_text, sequence
from evs.agents.readers.files import JsonRecord, parse_document
from evs.agents.readers.transcript import Transcript
from evs.errors import UnreadableLog
from evs.eventstore.events import UsageReported

STATE_FILE = "base_state.json"
_EVENT_FILE = re.compile(r"event-(\d{1,12})-.*\.json(\.gz|\.zst)?")


@dataclass(frozen=True)
class CallMetrics:
    model: str | None
    window: int | None
    tokens: UsageReported


@dataclass
class ConversationFiles:
    """One conversation."""

    state: JsonRecord = field(default_factory=dict)
    events: list[tuple[str, JsonRecord]] = field(default_factory=list)
    """Each event with its file's name."""
    usages: dict[str, CallMetrics] = field(default_factory=dict)
    """By response id. Events carry no usage: it is all in the state file."""

    def setting(self, *path: str) -> str | None:
        value: Any = self.state
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return optional_text(value)

    @property
    def running(self) -> bool:
        """If so, the state file may be a step behind the events, or ahead of them."""
        return self.setting("execution_status") == "running"


def event_number(file_name: str) -> int | None:
    found = _EVENT_FILE.fullmatch(file_name)
    return int(found[1]) if found else None


def load(files: Files, transcript: Transcript) -> dict[str, ConversationFiles]:
    """Each conversation by its folder, which is empty for the main one."""
    found: dict[str, ConversationFiles] = defaultdict(ConversationFiles)
    paths = sorted(map(PurePosixPath, files.data), key=lambda p: (event_number(p.name) or 0, p))
    for path in paths:
        name = str(path)
        folder = path.parent.parent if path.parent.name == "events" else path.parent
        saved = found["/".join(folder.parts)]
        try:
            record = parse_document(files.text(name))
        except UnreadableLog as error:
            # The newest event may be half written, and is left for the next import.
            if path is not paths[-1] or not saved.running:
                transcript.keep_broken(name, 1, files.text(name), str(error))
            continue
        with transcript.reading(name, 1, record):
            if path.name.startswith(STATE_FILE):
                saved.state = mapping(record)
                saved.usages = _usages(saved.state)
            elif isinstance(record["id"], str) and isinstance(record["kind"], str):
                saved.events.append((name, record))
            else:
                raise TypeError("expected text as the id and the kind")
    return dict(found)


def _usages(state: JsonRecord) -> dict[str, CallMetrics]:
    stats = mapping(state.get("stats"))
    found = {}
    by_model = mapping(stats.get("usage_to_metrics") or stats.get("service_to_metrics"))
    for name, metrics in sorted(by_model.items()):
        usages, costs = sequence(metrics.get("token_usages")), sequence(metrics.get("costs"))
        for index, usage in enumerate(usages):
            # A cost names no response, and a call of unknown price has none.
            cost = fields.cost(costs[index].get("cost")) if len(costs) == len(usages) else None
            found[optional_text(usage.get("response_id")) or f"{name}:{index}"] = _usage(
                usage, cost
            )
    return found


def _usage(usage: JsonRecord, cost: float | None) -> CallMetrics:
    prompt, read, written, output, reasoning = (
        count(usage.get(f"{kind}_tokens"))
        for kind in ("prompt", "cache_read", "cache_write", "completion", "reasoning")
    )
    # The prompt includes the cache for most providers, but not for all.
    fresh = prompt if read > prompt else prompt - read
    fresh -= written if read + written <= prompt else 0
    tokens = UsageReported(0, fresh, read, written, output, reasoning, cost=cost)
    return CallMetrics(
        optional_text(usage.get("model")), count(usage.get("context_window")) or None, tokens
    )
