"""Which events belong to a conversation, in a session that may hold those of several users."""

from collections.abc import Callable

from evs.eventstore import events as ev
from evs.eventstore.records import Record
from evs.projections.state import Frame, State

Reach = Callable[[Record | None], bool]
"""Whether a model may be told of an event. None stands for the root's opening, which has none."""


def reach_all(record: Record | None) -> bool:
    return True


def find_reach(state: State, frame: Frame) -> Reach:
    """Return the reach of a frame's conversation: not what was undone, nor any other one."""
    undone, home = find_rewound(state), _find_home(frame)

    def includes(record: Record | None) -> bool:
        if record is None:
            return home is state.root
        own = _find_home(state.frames[record.frame]) is home
        return own and record.seq not in undone and not is_left_behind(state, record)

    return includes


def is_left_behind(state: State, record: Record) -> bool:
    """Return whether a new conversation has begun since an event. The builder's frames outlast."""
    frame = state.frames[record.frame]
    while record.seq > frame.restarted:
        if frame.parent is None or (frame.pushed and not frame.call):
            return False
        frame = frame.parent
    return True


def find_rewound(state: State, after: int = 0) -> set[int]:
    """Return the events that a rewind undid and no later one brought back, in new frames too."""
    rewinds: dict[str, list[tuple[int, int]]] = {}
    for record in state.rewinds:
        if type(record.event) is ev.Rewound and record.seq > after:
            rewinds.setdefault(record.frame, []).append((record.event.to, record.seq))
    undone: set[int] = set()
    for name, steps in rewinds.items():
        position = state.head
        for to, seq in reversed(steps):
            if seq <= position:
                frames = {name}
                for record in state.records[to:seq]:
                    if type(record.event) is ev.FramePushed and record.event.parent in frames:
                        frames.add(record.frame)
                    if record.frame in frames:
                        undone.add(record.seq)
                position = to
    return undone


def _find_home(frame: Frame) -> Frame:
    """The frame in which a conversation began: the root, or one with a system text of its own."""
    while frame.parent and not (frame.pushed and getattr(frame.pushed.event, "own_system", False)):
        frame = frame.parent
    return frame
