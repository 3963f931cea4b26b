"""What the model's tool calls say of the work: files edited, programs in use, open to-do items."""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from evs._project import make_relative
from evs.eventstore.events import MessageAdded
from evs.projections.activity import (
    Activity,
    fold_todos,
    list_programs,
    parse_activity,
    searchable_text,
)
from evs.projections.history import PAGE_BODIES, History
from evs.projections.state import Frame

PROGRAM_MIN_RUNS = 3

_SCRATCH_FOLDERS = ("/tmp/", "/private/tmp/", "/var/folders/")


class WorkingState(Struct, frozen=True):
    edited: list[str] = []
    """Paths from the project's folder on, the one edited last at the end."""
    programs: dict[str, int] = {}
    """How many commands ran each program without an error, the most used first."""
    todos: list[str] | None = None
    """The unfinished items. None if no call touched the to-do list."""

    def omitted_from(self, text: str) -> "WorkingState":
        """Return the files, the often-run programs and the to-do items that a text lacks."""
        names = {name.rstrip(".") for name in re.findall(r"[\w.+-]+", text.lower(), re.ASCII)}
        spaced = " ".join(text.split())
        return WorkingState(
            [path for path in self.edited if path not in text],
            {
                name: runs
                for name, runs in self.programs.items()
                if runs >= PROGRAM_MIN_RUNS and name.lower() not in names
            },
            [todo for todo in self.todos or () if " ".join(todo.split()) not in spaced],
        )


def load_working_state(
    history: History, frame: Frame | None = None, upto: int | None = None, *, after: int = 0
) -> WorkingState:
    """Return the state of a frame's thread, by default the main one, from events `after` to `upto`.

    A call that failed or has no result counts for nothing. Subagents' edits count too.
    """
    thread = (frame or history.state.current).thread
    folder = history.info().folder
    edited: dict[str, None] = {}
    programs: Counter[str] = Counter()
    planning = []
    for owner, done in _iter_activities(history, after, upto):
        for path in (make_relative(path, folder) for path in done.edits):
            if not path.startswith(_SCRATCH_FOLDERS):
                edited.pop(path, None)
                edited[path] = None
        if owner.thread == thread:
            programs.update(list_programs(done.command or ""))
            if done.todos is not None or done.todo_change:
                planning.append(done)
    todos = [t.text for t in fold_todos(planning) if t.status in ("pending", "in_progress")]
    return WorkingState(list(edited), dict(programs.most_common()), todos if planning else None)


def find_missing_work(history: History) -> WorkingState:
    """Return the working state that the main thread's context no longer names."""
    if not history.state.reductions:
        return WorkingState()
    shown = [entry for entry in history.state.current.view.entries() if entry.added.role != "tool"]
    context = "\n".join(map(searchable_text, history.messages(shown)))
    return load_working_state(history).omitted_from(context)


def _iter_activities(
    history: History, after: int, upto: int | None
) -> Iterator[tuple[Frame, Activity]]:
    state = history.state
    added = [(r, r.event) for r in state.records[after:upto] if type(r.event) is MessageAdded]
    succeeded = {event.answers for _, event in added if event.answers and not event.error}
    replies = [record for record, event in added if event.calls]
    seen: set[tuple[str, str, str]] = set()
    for start in range(0, len(replies), PAGE_BODIES):
        page = replies[start : start + PAGE_BODIES]
        for record, reply in zip(page, history.originals([r.seq for r in page]), strict=True):
            for call in reply.tool_calls:
                # An agent may log a call again in order to keep it through a compaction.
                key = (record.frame, call.id, call.input_text())
                if call.id in succeeded and key not in seen:
                    seen.add(key)
                    yield state.frames[record.frame], parse_activity(call)
