"""A compaction's plan for people and scripts: the fate of each message."""

from typing import Literal

from msgspec import Struct

from evs._text import shorten
from evs.projections.context import load_items
from evs.projections.history import History
from evs.runtime.policies.compaction.plan import CompactionPlan
from evs.runtime.policies.compaction.state import build_summary_state

Fate = Literal["pinned", "head", "summarised", "tail", "dropped"]
_TEXT_MAX_CHARS = 200


class PlanRow(Struct, frozen=True):
    seq: int
    fate: Fate
    kind: str
    origin: str
    tokens: int
    cut_to: int | None
    text: str
    """Its beginning."""


class PlanPreview(Struct, frozen=True):
    session: str
    frame: str
    changes: bool
    tokens_before: int
    tokens_after: int
    """At most. All sizes are estimates."""
    summary_tokens: int
    restore_tokens: int
    rules: list[str]
    """The user's rules in what is summarised, which the summary quotes as far as it has room."""
    messages: list[PlanRow]


def preview_plan(history: History, frame: str, plan: CompactionPlan) -> PlanPreview:
    parts: dict[Fate, list[int]] = {
        "pinned": [entry.seq for entry in plan.pins],
        "head": [entry.seq for entry in plan.head],
        "summarised": [entry.seq for entry in plan.leaving],
        "tail": [entry.seq for entry in plan.tail],
    }
    fates = {seq: fate for fate, seqs in parts.items() for seq in seqs}
    rows = [
        PlanRow(
            item.seq, fates.get(item.seq, "dropped"), item.kind, item.origin, item.tokens,
            plan.cuts.get(item.seq), shorten(item.text, _TEXT_MAX_CHARS),
        )
        for item in load_items(history, plan.view.entries())
    ]  # fmt: skip
    changes = not plan.changes_nothing
    return PlanPreview(
        history.session,
        frame,
        changes,
        plan.tokens_before,
        plan.tokens_after if changes else plan.tokens_before,
        plan.summary_tokens,
        plan.restore_tokens,
        list(build_summary_state(history, plan.summarised).rules),
        rows,
    )
