"""Frames for work that runs beside a managed conversation, and never changes its context."""

from evs.eventstore.bodies import Goal
from evs.eventstore.events import ROOT, FramePushed
from evs.eventstore.records import Draft
from evs.runtime.writer import Batch


def push_beside(batch: Batch, prefix: str, title: str, parent: str = ROOT) -> str:
    """Begin an empty frame on a thread of its own, and return its name."""
    name = name_frame(batch, prefix)
    pushed = FramePushed(parent, "isolated", parallel=True, own_system=True)
    batch.add(Draft(pushed, Goal(title), name))
    return name


def name_frame(batch: Batch, prefix: str) -> str:
    """Number it as the request tracker would, which may carry the session on later."""
    pushes = sum(type(draft.event) is FramePushed for draft in batch.drafts)
    return f"{prefix}-{len(batch.state.frames) + pushes}"
