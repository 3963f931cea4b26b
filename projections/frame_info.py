"""One frame in words, for callers."""

from msgspec import Struct

from evs.eventstore.bodies import Outcome
from evs.eventstore.events import Scope
from evs.projections.history import History
from evs.projections.state import Frame, Status


class FrameInfo(Struct, frozen=True):
    id: str
    title: str
    criteria: str
    status: Status
    scope: Scope
    parent: str | None
    depth: int
    """The root's is 0."""
    version: int
    summary: str | None
    results: str
    artifacts: tuple[str, ...]
    decisions: tuple[str, ...]
    files_read: tuple[str, ...]


def describe_frame(history: History, frame: Frame) -> FrameInfo:
    goal, outcome = history.goal(frame), history.outcome(frame) or Outcome()
    return FrameInfo(
        frame.id,
        goal.title,
        goal.criteria,
        frame.status,
        frame.scope,
        frame.parent.id if frame.parent else None,
        frame.depth,
        frame.last_seq,
        history.summary(frame),
        outcome.results,
        outcome.artifacts,
        outcome.decisions,
        outcome.files_read,
    )
