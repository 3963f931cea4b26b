"""Find where pieces of work end in a context: a frame, a turn of the user's, or a to-do item."""

from collections.abc import Iterator, Sequence

from evs.projections.activity import is_todo_tool, parse_activity
from evs.projections.history import History
from evs.projections.view import Entry

_FINISHED = ("completed", "cancelled")


def find_boundaries(history: History, entries: Sequence[Entry]) -> list[int]:
    """Return the places that follow a finished piece, in order.

    They come from the log's structure alone: a frame's report, a message of the user's after a
    reply, or a call that ticks off a to-do item. None parts a call from its result.
    """
    ticks = set(_find_ticks(history, entries))
    found: list[int] = []
    waiting: set[str | None] = set()
    worked_upto, finished = 0, False
    for index, entry in enumerate(entries):
        added = entry.added
        if added.role == "assistant" and finished and not waiting:
            found.append(worked_upto)
            finished = False
        is_report = added.kind == "summary" and bool(added.ref or worked_upto)
        if added.role in ("assistant", "tool") or is_report:
            worked_upto = index + 1
        elif added.origin == "person":
            waiting.clear()  # calls that were interrupted will get no result
            finished = bool(worked_upto)
        waiting.update(added.calls)
        waiting.discard(added.answers)
        finished = finished or is_report or entry.seq in ticks
    return [*found, worked_upto] if finished and not waiting else found


def is_at_boundary(entries: Sequence[Entry], boundaries: Sequence[int]) -> bool:
    """Whether a piece has just ended, and the model has not begun the next."""
    return bool(boundaries) and all(e.added.role != "assistant" for e in entries[boundaries[-1] :])


def _find_ticks(history: History, entries: Sequence[Entry]) -> Iterator[int]:
    """The replies that mark a to-do item as finished. An envelope names only its first tool."""
    seqs = [
        entry.seq
        for entry in entries
        if (calls := entry.added.calls) and (len(calls) > 1 or is_todo_tool(entry.added.tool or ""))
    ]
    before: set[str] = set()
    for seq, reply in zip(seqs, history.originals(seqs), strict=True):
        for done in (parse_activity(c) for c in reply.tool_calls if is_todo_tool(c.name)):
            if done.todos is not None:
                now = {todo.text for todo in done.todos if todo.status in _FINISHED}
                if now - before:
                    yield seq
                before = now
            elif done.todo_change and done.todo_change.status in _FINISHED:
                yield seq
