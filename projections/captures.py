"""Which workspace snapshots belong to a session, and to which of its moments."""

from dataclasses import dataclass

from evs.eventstore.events import ROOT, WorkspaceCaptured
from evs.eventstore.projects import project_name
from evs.projections.history import History


@dataclass(frozen=True)
class Capture:
    snapshot: str
    at: int
    """The session's event at which the files were like this."""
    cause: str
    frame: str


def list_captures(history: History) -> list[Capture]:
    """Return the captures in order. An imported session's are in its project's stream."""
    found = [
        Capture(event.snapshot, event.at or record.seq, event.cause, record.frame)
        for record in history.state.records
        if type(event := record.event) is WorkspaceCaptured
    ]
    folder = history.locate_folder()
    if folder and (project := history.log.find(project_name(folder))):
        found += [
            Capture(
                event.snapshot, _relocate(history, event.at or 0, record.time), event.cause, ROOT
            )
            for record in history.log.read(project)
            if type(event := record.event) is WorkspaceCaptured and event.session == history.session
        ]
    return sorted(found, key=lambda capture: capture.at)


def _relocate(history: History, seq: int, time: int) -> int:
    """Return today's number of an event that was noted at `time`. A new reading renumbers them."""
    log, stream = history.log, history.stream
    if time >= stream.created:
        return seq
    readings = [s for s in log.all_streams() if s.session == stream.session and s.created <= time]
    if not readings:
        return seq
    seqs = {key: seq for seq, key in enumerate(log.source_keys(stream), stream.base + 1) if key}
    earlier = log.source_keys(readings[-1])[: seq - readings[-1].base]
    return next((seqs[key] for key in reversed(earlier) if key in seqs), 0)


def find_capture(history: History, seq: int) -> Capture | None:
    """Return the last capture at or before an event."""
    return next(
        (capture for capture in reversed(list_captures(history)) if capture.at <= seq), None
    )


def find_frame_snapshots(history: History) -> dict[str, tuple[str, str | None]]:
    """Return each frame's snapshot at its first push, and at its pop if it is closed."""
    spans: dict[str, tuple[str, str | None]] = {}
    for capture in list_captures(history):
        if capture.cause == "push":
            spans[capture.frame] = spans.get(capture.frame, (capture.snapshot,))[0], None
        elif capture.cause == "pop" and capture.frame in spans:
            spans[capture.frame] = spans[capture.frame][0], capture.snapshot
    return spans
