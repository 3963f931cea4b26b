"""The frame tree in the `state.json` of irl-dan/stack, a plugin for OpenCode.

The file is a snapshot of goals and results. The messages are in OpenCode's own sessions, whose ids
the frames bear.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from evs.agents.readers import fields
from evs.agents.readers.base import Files, Reader, Sample
from evs.agents.readers.fields import optional_text, sequence, string
from evs.agents.readers.files import JsonRecord, parse_document
from evs.agents.readers.transcript import Transcript, parse_time
from evs.errors import LimitExceeded, UnreadableLog
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Outcome, Remark, SessionInfo
from evs.eventstore.limits import FRAME_MAX_DEPTH
from evs.eventstore.messages import Message

_SIGNATURE = re.compile(rb'"(rootFrameIDs|successCriteriaCompacted)"\s*:')
_ENDINGS: dict[str, ev.Ending] = {ending: ending for ending in get_args(ev.Ending)}
_STATUSES = ("planned", "in_progress", "invalidated", *_ENDINGS)


@dataclass(frozen=True)
class _Frame:
    id: str
    parent: str | None
    status: str
    goal: Goal
    outcome: Outcome
    reason: str
    created: int
    updated: int


class Stack(Reader):
    name = "stack"

    def detect(self, sample: Sample) -> bool:
        return fields.opens_with(sample, {"frames", "rootFrameIDs"}, _SIGNATURE)

    def locate(self, home: Path, environ: Mapping[str, str], folder: Path | None) -> Iterable[Path]:
        return (folder or Path.cwd()).glob(".opencode/stack/state.json")

    def read(self, files: Files) -> Transcript:
        state = parse_document(files.text())
        transcript = Transcript(unit="frame")
        transcript.start("stack", info=SessionInfo())
        frames = {}
        for number, (key, record) in enumerate(sorted(fields.mapping(state["frames"]).items()), 1):
            with transcript.reading(files.main, number, record):
                frame = _frame(key, record)
                frames[frame.id] = frame
        if not frames:
            raise UnreadableLog("it holds no frames. Import it again when the plugin has made one.")
        ordered = sorted(frames.values(), key=lambda frame: (frame.created, frame.id))
        transcript.session = f"stack-{ordered[0].id}"
        transcript.drafts[0].time = ordered[0].created

        active = set()
        above = frames.get(fields.name(state.get("activeFrameID")))
        while above and above.id not in active:
            active.add(above.id)
            above = frames.get(above.parent or "")
        # The active frames come last, so that they are the ones left on top of the stack.
        for frame, parent, opens in _walk(sorted(ordered, key=lambda frame: frame.id in active)):
            if opens:
                _open(transcript, frame, parent, frame.id in active)
            else:
                _close(transcript, frame, parent)
        return transcript


def _frame(key: str, record: JsonRecord) -> _Frame:
    if record["status"] not in _STATUSES:
        raise ValueError(f"the status is none of {', '.join(_STATUSES)}")
    parent = optional_text(record.get("parentSessionID"))
    results = string(record.get("results"))
    summary = record.get("resultsCompacted") or record.get("compactionSummary") or results
    title = string(record.get("title") or record.get("goal")) or key
    return _Frame(
        fields.name(key),
        fields.name(parent) if parent else None,
        record["status"],
        Goal(title, string(record.get("successCriteria"))),
        Outcome(
            string(summary),
            results,
            tuple(map(string, sequence(record.get("artifacts")))),
            tuple(map(string, sequence(record.get("decisions")))),
        ),
        string(record.get("invalidationReason")),
        parse_time(record.get("createdAt")) or 0,
        parse_time(record.get("invalidatedAt") or record.get("updatedAt")) or 0,
    )


def _walk(frames: list[_Frame]) -> Iterator[tuple[_Frame, str, bool]]:
    """Each frame with its parent, as it opens and as it closes. Orphans hang from the root."""
    children = defaultdict(list)
    for frame in frames:
        children[frame.parent].append(frame)
    known = {frame.id for frame in frames}
    seen = set()
    for top in sorted(frames, key=lambda frame: frame.parent in known):
        waiting = [(top, ev.ROOT, 1, True)]
        while waiting:
            frame, parent, depth, opens = waiting.pop()
            if opens and frame.id in seen:
                continue
            if depth > FRAME_MAX_DEPTH:
                raise LimitExceeded(f"its frames nest deeper than the limit of {FRAME_MAX_DEPTH}.")
            yield frame, parent, opens
            if opens:
                seen.add(frame.id)
                waiting.append((frame, parent, depth, False))
                waiting += [(c, frame.id, depth + 1, True) for c in reversed(children[frame.id])]


def _open(transcript: Transcript, frame: _Frame, parent: str, active: bool) -> None:
    transcript.time = frame.created
    # The plugin names a frame `plan-…` until it has run.
    if frame.status == "planned" or (frame.status == "invalidated" and frame.id[:5] == "plan-"):
        transcript.add(f"{frame.id}:plan", ev.FramePlanned(parent), frame.goal, frame.id)
        return
    pushed = ev.FramePushed(parent, parallel=frame.status == "in_progress" and not active)
    seq = transcript.add(f"{frame.id}:push", pushed, frame.goal, frame.id)
    brief = Message.of("user", f"{frame.goal.title}\n{frame.goal.criteria}".strip())
    transcript.message(f"{frame.id}:brief", brief, frame.id, origin="model", kind="brief", ref=seq)


def _close(transcript: Transcript, frame: _Frame, parent: str) -> None:
    transcript.time = frame.updated
    key = f"{frame.id}:end"
    if frame.status == "invalidated":
        transcript.add(key, ev.FrameInvalidated(), Remark(frame.reason), frame.id)
    elif frame.status in _ENDINGS:
        seq = transcript.add(key, ev.FramePopped(_ENDINGS[frame.status]), frame.outcome, frame.id)
        text = f"{frame.goal.title} ({frame.status})\n{frame.outcome.summary}".strip()
        summary = Message.of("user", text)
        transcript.message(f"{frame.id}:summary", summary, parent, origin="summary", ref=seq)
