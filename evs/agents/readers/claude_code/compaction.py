"""A compaction, from its boundary record to its summary and the messages that it preserved."""

from dataclasses import dataclass, field
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.claude_code.tree import RecordTree, TreePosition
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.events import ContextCompacted
from evs.eventstore.records import Draft


@dataclass(slots=True)
class Boundary:
    """A compaction whose summary has not come yet."""

    writer: FrameWriter
    tree: RecordTree
    record: JsonRecord
    items: list[int] = field(default_factory=list)
    summary: int | None = None

    def write(self) -> None:
        """Replace the context with the new messages and those that were preserved."""
        facts = self.record.get("compactMetadata") or {}
        kept = facts.get("preservedMessages") or facts.get("preservedSegment") or {}
        preserved = self._preserved(kept)
        goes_first = kept.get("anchorUuid") == self.record.get("uuid")
        items = preserved + self.items if goes_first else self.items + preserved
        trigger = facts.get("trigger")
        compacted = ContextCompacted(
            tuple(items),
            trigger if trigger in ("auto", "manual") else "unknown",
            self.summary,
            reported_before=fields.count(facts.get("preTokens")) or None,
            reported_after=fields.count(facts.get("postTokens")) or None,
        )
        self.tree.here.mark = self.writer.change(Draft(compacted))
        self.tree.here.behind.clear()
        if kept:
            self._relink(kept, len(items) - len(preserved), goes_first=goes_first)

    def _relink(self, kept: dict[str, Any], length: int, *, goes_first: bool) -> None:
        """Preserved records keep their ids, so a child of one follows the compaction."""
        uuids = kept.get("allUuids") or kept.get("uuids") or [kept.get("tailUuid")]
        if goes_first or uuids[-1] not in self.tree.positions:
            return  # a fork logs them after the summary, where they belong
        sent = set(kept.get("uuids", ()))
        for uuid in uuids[:-1]:
            length += len(self.tree.seqs_of.get(uuid, ())) if uuid in sent else 0
            self.tree.relinked[uuid] = TreePosition(self.tree.here.mark, keep=length)
        self.tree.relinked[uuids[-1]] = self.tree.here

    def _preserved(self, kept: dict[str, Any]) -> list[int]:
        if "uuids" in kept:
            return [seq for uuid in kept["uuids"] for seq in self.tree.get_seqs(uuid)]
        head, tail = (
            self.tree.positions.get(kept.get(end, "")) for end in ("headUuid", "tailUuid")
        )
        if head is None or tail is None:
            return []
        first = (self.tree.seqs_of.get(kept["headUuid"]) or [head.mark + 1])[0]
        return [e.seq for e in self.writer.view().entries() if first <= e.seq <= tail.mark]
