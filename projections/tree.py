"""The frame tree, and one frame by itself, each with its goal, outcome and sizes."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from evs.eventstore.bodies import Outcome
from evs.eventstore.events import MessageAdded, Scope
from evs.projections.calibration import predict_prompts
from evs.projections.history import History
from evs.projections.state import Frame, Status


@dataclass(slots=True)
class Node:
    """A frame in the tree that `Session.tree` returns."""

    id: str
    title: str
    status: Status
    summary: str | None
    criteria: str
    scope: Scope
    parallel: bool
    current: bool
    depth: int
    results: str
    artifacts: tuple[str, ...]
    decisions: tuple[str, ...]
    files_read: tuple[str, ...]
    first_seq: int
    last_seq: int
    messages: int
    calls: int
    peak_prompt_tokens: int
    """As the provider reported it, or else estimated."""
    changed_files: list[str] | None = None
    """From the snapshots at its push and its pop, where there are any."""
    snapshots_missing: bool = False
    """It had both, but one was dropped or is on another machine: its changes are unknown."""
    children: list["Node"] = field(default_factory=list, repr=False, compare=False)


def build_tree(history: History, top: Frame | None = None) -> list[Node]:
    """Return every frame from `top` down, parents first. The first node is the tree."""
    state = history.state
    messages = Counter(r.frame for r in state.records if type(r.event) is MessageAdded)
    prompts: dict[str, list[int]] = {}
    predicted = predict_prompts(state.calls.values())
    for seq, call in state.calls.items():
        prompts.setdefault(call.frame.id, []).append(predicted.get(seq, call.prompt_tokens))
    nodes: dict[str, Node] = {}
    for frame in (top or state.root).walk():
        goal, outcome = history.goal(frame), history.outcome(frame) or Outcome()
        nodes[frame.id] = node = Node(
            id=frame.id,
            title=goal.title,
            status=frame.status,
            summary=history.summary(frame),
            criteria=goal.criteria,
            scope=frame.scope,
            parallel=frame.parent is not None and frame.thread == frame.id and not frame.is_mark,
            current=frame is state.current,
            depth=frame.depth,
            results=outcome.results,
            artifacts=outcome.artifacts,
            decisions=outcome.decisions,
            files_read=outcome.files_read,
            first_seq=frame.opened.seq if frame.opened else 1,
            last_seq=frame.last_seq,
            messages=messages[frame.id],
            calls=len(prompts.get(frame.id, ())),
            peak_prompt_tokens=max(prompts.get(frame.id, ()), default=0),
        )
        if frame.parent and frame.parent.id in nodes:
            nodes[frame.parent.id].children.append(node)
    return list(nodes.values())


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
