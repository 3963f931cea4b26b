"""What the steps need to look up, kept up to date so that none of them scans the history."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, structs

from evs.eventstore import events as ev
from evs.eventstore.records import Record
from evs.projections.state import Frame, State
from evs.projections.view import EMPTY, View


class FrameProgress(Struct, frozen=True, eq=False):
    """What a frame knows of the work around it. A rewind goes back to an earlier trail."""

    first_request: int = 0
    latest_request: int = 0
    closed: Record | None = None
    """The end of the child that finished last; `earlier` has the one before."""
    earlier: "FrameProgress | None" = None


class ViewIndex(Struct, frozen=True, eq=False):
    """What stands in a view."""

    view: View = EMPTY
    pins: frozenset[int] = frozenset()
    """The pins that it shows, and does not take back."""
    calls: tuple[tuple[str, int], ...] = ()
    """The last reply's tool calls that have no result: each id, with its message's `seq`."""


class IndexedFrame:
    """The ledger's page for one frame."""

    def __init__(self) -> None:
        self.trail_seqs = [0]
        self.trails = [FrameProgress()]
        self.planned: dict[str, Frame] = {}
        self.running: dict[str, Frame] = {}
        self.tool_calls: list[int] = []
        self.failed_calls: set[str] = set()

    @property
    def trail(self) -> FrameProgress:
        return self.trails[-1]

    def follow(self, seq: int, trail: FrameProgress) -> None:
        self.trail_seqs.append(seq)
        self.trails.append(trail)

    def asked(self, seq: int, first: int, latest: int) -> None:
        trail = self.trail
        if latest > trail.latest_request:
            first = trail.first_request or first
            self.follow(seq, structs.replace(trail, first_request=first, latest_request=latest))


class FrameIndex:
    """An index of one `State`. It reads each event once, when it is next asked something."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._seen = 0
        self._notes: defaultdict[str, IndexedFrame] = defaultdict(IndexedFrame)
        self._glances: dict[str, ViewIndex] = {}
        self._removals: dict[int, int] = {}
        self._repeated: set[int] = set()

    def notes(self, frame: Frame) -> IndexedFrame:
        self._catch_up()
        return self._notes[frame.id]

    def finished(self, frame: Frame) -> Iterator[Frame]:
        """The frame's closed children, the latest first, but for those that it rewound past."""
        trail: FrameProgress | None = self.notes(frame).trail
        while trail is not None and trail.closed is not None:
            child = self._state.frames[trail.closed.frame]
            if child.closed is trail.closed:
                yield child
            trail = trail.earlier

    def removal_of(self, pin: int) -> int | None:
        self._catch_up()
        return self._removals.get(pin)

    def has_repeated(self, project_seq: int) -> bool:
        """Whether the session has ever taken over this pin of its project."""
        self._catch_up()
        return project_seq in self._repeated

    def glance(self, frame: Frame, view: View | None = None) -> ViewIndex:
        """What stands in the frame's view. Only what was added since the last glance is read."""
        view = frame.view if view is None else view
        known = self._glances.get(frame.id)
        if known is None and frame.parent is not None:
            known = self._glances.get(frame.parent.id)
        if known is None or view.first(known.view.length) is not known.view:
            known = ViewIndex()
        known = self._glances[frame.id] = self._extended(known, view)
        return known

    def _extended(self, known: ViewIndex, view: View) -> ViewIndex:
        pins, calls = known.pins, list(known.calls)
        replying = known.view.length > 0 and known.view.last.added.role == "assistant"
        for entry in view.entries(known.view.length):
            added = entry.added
            if added.role == "assistant":
                # One reply can be several messages, but a new call always begins a new reply.
                before = self._state.record(entry.seq - 1).event
                if not replying or isinstance(before, ev.ModelCalled | ev.UsageReported):
                    calls = []
                calls += [(call, entry.seq) for call in added.calls]
            elif added.answers is not None:
                if answered := next((call for call in calls if call[0] == added.answers), None):
                    calls.remove(answered)
            elif added.kind == "pin" and added.ref:
                cause = self._state.record(added.ref).event
                pins = pins - {cause.pin} if isinstance(cause, ev.Unpinned) else pins | {added.ref}
            replying = added.role == "assistant"
        return ViewIndex(view, pins, tuple(calls))

    def _catch_up(self) -> None:
        records = self._state.records
        for record in records[self._seen :]:
            self._note(record, self._notes[record.frame])
        self._seen = len(records)

    def _note(self, record: Record, notes: IndexedFrame) -> None:
        seq = record.seq
        match record.event:
            case ev.MessageAdded() as added:
                if added.calls:
                    notes.tool_calls.append(seq)
                elif added.error and added.answers:
                    notes.failed_calls.add(added.answers)
                elif added.origin == "person" and added.kind == "message" and not added.staged:
                    notes.asked(seq, seq, seq)
            case ev.Rewound(to=to):
                notes.follow(seq, notes.trails[bisect_right(notes.trail_seqs, to) - 1])
            case ev.Pinned(project_seq=int(project_seq)):
                self._repeated.add(project_seq)
            case ev.Unpinned(pin=pin):
                self._removals[pin] = seq
            case ev.FramePlanned() | ev.FramePushed() | ev.FrameResumed():
                self._note_opening(record, notes)
            case ev.FramePopped() | ev.FrameInvalidated():
                self._note_closing(record, notes)

    def _note_opening(self, record: Record, notes: IndexedFrame) -> None:
        frame = self._state.frames[record.frame]
        if frame.parent is None:
            return
        above = self._notes[frame.parent.id]
        if isinstance(record.event, ev.FramePlanned):
            above.planned[frame.id] = frame
            return
        above.planned.pop(frame.id, None)
        above.running[frame.id] = frame
        notes.asked(record.seq, above.trail.first_request, above.trail.latest_request)

    def _note_closing(self, record: Record, notes: IndexedFrame) -> None:
        frame = self._state.frames[record.frame]
        if frame.parent is None:
            return
        above = self._notes[frame.parent.id]
        above.planned.pop(frame.id, None)
        above.running.pop(frame.id, None)
        # What a subagent is told under the user role is not the person's request of its parent.
        if frame.thread != frame.id and frame.scope != "isolated":
            above.asked(record.seq, notes.trail.first_request, notes.trail.latest_request)
        above.follow(record.seq, structs.replace(above.trail, closed=record, earlier=above.trail))
