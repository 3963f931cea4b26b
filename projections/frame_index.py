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
    """What a frame knows of the work around it. A rewind goes back to an earlier one."""

    first_request: int = 0
    latest_request: int = 0
    closed: Record | None = None
    """The end of the child that finished last; `earlier` has the one before."""
    earlier: "FrameProgress | None" = None


class ViewIndex(Struct, frozen=True, eq=False):
    """The pins and unanswered tool calls in a view."""

    view: View = EMPTY
    pins: frozenset[int] = frozenset()
    """The pins that it shows, and does not take back."""
    calls: tuple[tuple[str, int], ...] = ()
    """The last reply's tool calls that have no result: each id, with its message's `seq`."""


class IndexedFrame:
    """What the index holds for one frame."""

    def __init__(self) -> None:
        self.version_seqs = [0]
        self.versions = [FrameProgress()]
        self.planned: dict[str, Frame] = {}
        self.running: dict[str, Frame] = {}
        self.tool_calls: list[int] = []
        self.failed_calls: set[str] = set()

    @property
    def progress(self) -> FrameProgress:
        return self.versions[-1]

    def follow(self, seq: int, progress: FrameProgress) -> None:
        self.version_seqs.append(seq)
        self.versions.append(progress)

    def asked(self, seq: int, first: int, latest: int) -> None:
        progress = self.progress
        if latest > progress.latest_request:
            first = progress.first_request or first
            self.follow(seq, structs.replace(progress, first_request=first, latest_request=latest))


class FrameIndex:
    """An index of one `State`. It reads each event once, when it is next asked something."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._seen = 0
        self._frames: defaultdict[str, IndexedFrame] = defaultdict(IndexedFrame)
        self._views: dict[str, ViewIndex] = {}
        self._removals: dict[int, int] = {}
        self._repeated: set[int] = set()

    def get(self, frame: Frame) -> IndexedFrame:
        self._catch_up()
        return self._frames[frame.id]

    def finished(self, frame: Frame) -> Iterator[Frame]:
        """The frame's closed children, the latest first, but for those that it rewound past."""
        progress: FrameProgress | None = self.get(frame).progress
        while progress is not None and progress.closed is not None:
            child = self._state.frames[progress.closed.frame]
            if child.closed is progress.closed:
                yield child
            progress = progress.earlier

    def removal_of(self, pin: int) -> int | None:
        self._catch_up()
        return self._removals.get(pin)

    def has_repeated(self, project_seq: int) -> bool:
        """Whether the session has ever taken over this pin of its project."""
        self._catch_up()
        return project_seq in self._repeated

    def scan_view(self, frame: Frame, view: View | None = None) -> ViewIndex:
        """Index the frame's view. Only what was added since the last scan is read."""
        view = frame.view if view is None else view
        known = self._views.get(frame.id)
        if known is None and frame.parent is not None:
            known = self._views.get(frame.parent.id)
        if known is None or view.first(known.view.length) is not known.view:
            known = ViewIndex()
        known = self._views[frame.id] = self._extend(known, view)
        return known

    def _extend(self, known: ViewIndex, view: View) -> ViewIndex:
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
            self._note(record, self._frames[record.frame])
        self._seen = len(records)

    def _note(self, record: Record, indexed: IndexedFrame) -> None:
        seq = record.seq
        match record.event:
            case ev.MessageAdded() as added:
                if added.calls:
                    indexed.tool_calls.append(seq)
                elif added.error and added.answers:
                    indexed.failed_calls.add(added.answers)
                elif added.origin == "person" and added.kind == "message" and not added.staged:
                    indexed.asked(seq, seq, seq)
            case ev.Rewound(to=to):
                indexed.follow(seq, indexed.versions[bisect_right(indexed.version_seqs, to) - 1])
            case ev.Pinned(project_seq=int(project_seq)):
                self._repeated.add(project_seq)
            case ev.Unpinned(pin=pin):
                self._removals[pin] = seq
            case ev.FramePlanned() | ev.FramePushed() | ev.FrameResumed():
                self._note_opening(record, indexed)
            case ev.FramePopped() | ev.FrameInvalidated():
                self._note_closing(record, indexed)

    def _note_opening(self, record: Record, indexed: IndexedFrame) -> None:
        frame = self._state.frames[record.frame]
        if frame.parent is None:
            return
        above = self._frames[frame.parent.id]
        if isinstance(record.event, ev.FramePlanned):
            above.planned[frame.id] = frame
            return
        above.planned.pop(frame.id, None)
        above.running[frame.id] = frame
        indexed.asked(record.seq, above.progress.first_request, above.progress.latest_request)

    def _note_closing(self, record: Record, indexed: IndexedFrame) -> None:
        frame = self._state.frames[record.frame]
        if frame.parent is None:
            return
        above = self._frames[frame.parent.id]
        above.planned.pop(frame.id, None)
        above.running.pop(frame.id, None)
        # What a subagent is told under the user role is not the user's request of its parent.
        if frame.thread != frame.id and frame.scope != "isolated":
            above.asked(record.seq, indexed.progress.first_request, indexed.progress.latest_request)
        above.follow(
            record.seq, structs.replace(above.progress, closed=record, earlier=above.progress)
        )
