"""A rollout's header, and how rollouts go on from one another.

A thread can be split over several files, its segments. A later segment, and a fork in newer
versions, does not repeat what came before: its `history_base` names a file and a place in it.
"""

import re
from dataclasses import dataclass

from evs.agents.readers import files
from evs.agents.readers.fields import count, optional_text
from evs.agents.readers.files import JsonRecord

_SEGMENT_NAME = re.compile(r"rollout-.*[0-9a-f]_([0-9a-f-]{36})")


@dataclass(frozen=True, slots=True)
class HistoryBase:
    segment: str
    end: int
    """The ordinal of its first record that is not inherited."""


@dataclass(frozen=True, slots=True)
class RolloutHeader:
    thread: str
    folder: str | None
    parent: str | None
    forked_from: str | None
    is_subagent: bool
    base: HistoryBase | None

    @classmethod
    def of(cls, record: JsonRecord) -> "RolloutHeader":
        meta = record.get("payload", record)
        source = meta.get("source")
        kind = source.get("subagent") if isinstance(source, dict) else None
        spawn = (kind.get("thread_spawn") or {}) if isinstance(kind, dict) else {}
        parent = optional_text(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))
        folder = optional_text(meta.get("cwd"))
        forked_from = optional_text(meta.get("forked_from_id"))
        base = None
        if place := meta.get("history_base"):
            base = HistoryBase(str(place["thread_id"]), count(place["end_ordinal_exclusive"]))
        return cls(str(meta["id"]), folder, parent, forked_from, bool(kind or parent), base)

    @property
    def frame_of(self) -> str | None:
        return None if self.forked_from else self.parent

    def get_segment(self, file: str) -> str:
        """Return the id that a `history_base` has for this file. The first has the thread's."""
        found = _SEGMENT_NAME.fullmatch(files.stem(file))
        return found[1] if found else self.thread
