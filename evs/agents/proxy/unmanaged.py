"""Recording the calls that pass through a managed session unchanged."""

from functools import partial

from msgspec.structs import replace

from evs.agents.readers.exchange import Exchange
from evs.agents.readers.request_tracker import RequestTracker
from evs.agents.side_frames import name_frame, push_beside
from evs.eventstore import events as ev
from evs.eventstore.records import Draft
from evs.runtime.writer import Batch, Writer

_TITLE = "Calls that evs did not manage"


class UnmanagedCalls:
    """Writes them in frames beside the main thread, whose context they never change."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._tracker = RequestTracker(many_users=True)
        self._frames: dict[str, str] = {}
        """The session's name for each of the tracker's frames."""

    def record(self, exchange: Exchange, began: int) -> None:
        try:
            self._writer.write(
                lambda b: self._tracker.record(partial(self._add, b, began), exchange)
            )
        except BaseException:  # the tracker is ahead of the store
            self._tracker, self._frames = RequestTracker(many_users=True), {}
            raise

    def pop_subagents(self) -> None:
        """End the subagents that have finished, now that the main thread goes on."""
        if self._frames:
            self._writer.write(lambda b: self._tracker.pop_subagents(partial(self._add, b, 0)))

    def _add(self, batch: Batch, time: int, draft: Draft) -> int:
        event = draft.event
        if type(event) is ev.SessionDescribed:
            return 0
        if type(event) is ev.FramePushed:
            beside = event.parent == ev.ROOT and event.scope != "inherit"
            parent = ev.ROOT if beside else self._get_frame(batch, event.parent)
            self._frames[draft.frame] = name_frame(batch, draft.frame.rpartition("-")[0])
            draft.event = replace(event, parent=parent)
        draft.frame, draft.time = self._get_frame(batch, draft.frame), draft.time or time or None
        return batch.add(draft)

    def _get_frame(self, batch: Batch, name: str) -> str:
        if name not in self._frames:
            self._frames[name] = push_beside(batch, "unmanaged", _TITLE)
        return self._frames[name]
