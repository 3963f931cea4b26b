"""What the hooks of a compaction need of a session, in a time that its length does not affect.

The hooks that import the transcript leave a recap in the store's cache. These add what the
store lacks, for which they read the transcript only from the last stored compaction on.
"""

import mmap
import os
import re
from collections import Counter

from msgspec import Struct, structs

from evs._text import shorten
from evs.agents.importer.batch import import_bytes
from evs.eventstore import imports
from evs.eventstore.location import MEMORY
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.history import History
from evs.projections.state import Frame
from evs.projections.user_messages import UserMessage, list_user_messages
from evs.projections.working_state import WorkingState, load_working_state
from evs.runtime.tools.recall import find_holder

GOAL_MAX_CHARS = 300
MESSAGES_MAX = 400
"""More than a hook's answer has room for."""

_BOUNDARY = b'"compact_boundary"'
_PUSH, _POP = '<evs-pushed frame=\\"', b"<evs-popped "
_DIALOGUE = re.compile(rb'"type": ?"(?:user|assistant|attachment|queue-operation)"')


class Recap(Struct, frozen=True):
    folder: str | None = None
    messages: list[UserMessage] = []
    unlisted: int = 0
    """How many messages came before these."""
    work: WorkingState = WorkingState()
    frames: dict[str, str] = {}
    """The goals of the open frames by id, the innermost last."""


def list_marked_frames(history: History) -> list[Frame]:
    """The frames that the model pushed in the main conversation, parents first."""
    root = history.state.root
    return [frame for frame in root.walk() if frame is not root and find_holder(frame) is root]


def describe_open_frames(history: History) -> dict[str, str]:
    goals = {f.id: history.goal(f) for f in list_marked_frames(history) if f.status == "active"}
    return {
        name: shorten(g.title + (g.criteria and f". Done when: {g.criteria}"), GOAL_MAX_CHARS)
        for name, g in goals.items()
    }


def load_recap(log: Log, stream: Stream) -> Recap:
    """Return the recap of a session as far as it is stored."""
    [(_, recap)] = log.derive(
        "claude-code-recap.1", Recap, [stream], lambda s, head: _build_recap(History(log, s, head))
    )
    return recap


def load_current_recap(log: Log, stream: Stream, transcript: str) -> Recap | None:
    """Return the recap with what the transcript has gained, or None if it must be imported."""
    if any(erased.session == stream.session for erased in log.list_erasures()):
        return None  # only an import keeps erased text out, and the kept file has another length
    stored = imports.measure_main_file(log, stream.session)
    if not 0 < stored <= os.path.getsize(transcript):
        return None
    with (
        open(transcript, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        recap, news = load_recap(log, stream), data.rfind(b"\n", 0, stored) + 1
        if not _DIALOGUE.search(data, news):
            return recap
        # The frames that may have been popped since are read again from their pushes.
        pops = data[news:].count(_POP)
        reread = list(recap.frames)[-pops:] if pops else []
        pushes = (data.find(f"{_PUSH}{frame}".encode(), 0) for frame in reread[:1])
        boundary = max(0, data.rfind(_BOUNDARY, 0, max(0, min([stored, *pushes]))))
        tail = data[data.rfind(b"\n", 0, boundary) + 1 :]
    with Log(MEMORY) as scratch:
        imported = import_bytes(scratch, tail, os.path.basename(transcript))
        if (found := scratch.find(imported.session or "")) is None:
            return None
        history = History(scratch, found)
        latest, since = _build_recap(history), history.record(1).time
    frames = {name: goal for name, goal in recap.frames.items() if name not in reread}
    # A message that the tail should hold and does not has been rewound.
    times = {each.time for each in latest.messages}
    since = latest.messages[0].time if latest.unlisted else since
    messages = [each for each in recap.messages if each.time <= since or each.time in times]
    recap = structs.replace(recap, frames=frames, messages=messages)
    return _merge(recap, latest)


def _build_recap(history: History) -> Recap:
    messages = list_user_messages(history)
    return Recap(
        history.info().folder,
        messages[-MESSAGES_MAX:],
        max(0, len(messages) - MESSAGES_MAX),
        load_working_state(history),
        describe_open_frames(history),
    )


def _merge(stored: Recap, tail: Recap) -> Recap:
    """The two overlap."""
    last = stored.messages[-1].time if stored.messages else -1
    texts = {each.text for each in stored.messages}
    new = [
        structs.replace(each, seq=0)
        for each in tail.messages
        if each.time > last or (each.time == last and each.text not in texts)
    ]
    old, latest = stored.work, tail.work
    work = WorkingState(
        [path for path in old.edited if path not in latest.edited] + latest.edited,
        dict((Counter(old.programs) | Counter(latest.programs)).most_common()),
        old.todos if latest.todos is None else latest.todos,
    )
    return structs.replace(
        stored, messages=stored.messages + new, work=work, frames=stored.frames | tail.frames
    )
