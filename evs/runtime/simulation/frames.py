"""Frames for a log that has none: one for each of the user's turns, one for each to-do item."""

from collections.abc import Iterator

from evs._text import shorten
from evs.eventstore.bodies import Goal
from evs.eventstore.events import ROOT
from evs.projections.activity import Activity, fold_todos, parse_activity
from evs.runtime.simulation.script import (
    Action,
    CallAction,
    MessageAction,
    PopAction,
    PushAction,
    ThreadScript,
)

_TITLE_MAX_CHARS = 120


def add_frames(thread: ThreadScript) -> list[Action]:
    """A thread that has frames keeps its own, and a subagent's is one frame already."""
    if thread.id != ROOT or any(type(action) is PushAction for action in thread.actions):
        return [a for a in thread.actions if not (type(a) is MessageAction and a.framing)]
    framer = _Framer()
    return [action for step in _split_steps(thread.actions) for action in framer.step(step)]


def remove_frames(thread: ThreadScript) -> list[Action]:
    return [action for action in thread.actions if not isinstance(action, PushAction | PopAction)]


def _split_steps(actions: list[Action]) -> Iterator[list[Action]]:
    """Each call, after all that came since the call before it."""
    step: list[Action] = []
    for action in actions:
        step.append(action)
        if type(action) is CallAction and action.call.number:
            yield step
            step = []


class _Framer:
    """It sees only what has happened so far, as an agent that pushed these frames would."""

    def __init__(self) -> None:
        self._in_turn = False
        self._todos = Activity(todos=())
        self._doing: str | None = None
        self._item_open = False

    def step(self, step: list[Action]) -> list[Action]:
        said = [
            (index, action) for index, action in enumerate(step) if type(action) is MessageAction
        ]
        work = [(i, s) for i, s in said if s.entry.added.role in ("assistant", "tool")]
        # A frame ends after the last reply and its results, so that no call is parted from them.
        cut = work[-1][0] + 1 if work else 0
        asked = [s for i, s in said if i >= cut and s.entry.added.origin == "person"]
        before, self._doing = self._doing, self._item_after([s for _, s in work])
        moves: list[Action] = []
        if self._item_open and (asked or self._doing != before):
            moves.append(PopAction())
            self._item_open = False
        if asked:
            moves += [*[PopAction()] * self._in_turn, _push(asked[-1].message.text)]
            self._in_turn = True
        elif self._doing and self._doing != before:
            moves.append(_push(self._doing))
            self._item_open = True
        return [*step[:cut], *moves, *step[cut:]]

    def _item_after(self, work: list[MessageAction]) -> str | None:
        """The first item that is in progress once these calls are made."""
        done = [parse_activity(call) for said in work for call in said.message.tool_calls]
        changes = [did for did in done if did.todos is not None or did.todo_change]
        if not changes:
            return self._doing
        todos = tuple(fold_todos([self._todos, *changes]))
        self._todos = Activity(todos=todos)
        return next((todo.text for todo in todos if todo.status == "in_progress"), None)


def _push(title: str) -> PushAction:
    return PushAction(Goal(shorten(title, _TITLE_MAX_CHARS)))
