"""One OpenCode session as a thread of frames. A child session is a thread in its root's stream."""

from dataclasses import dataclass

from evs.agents.readers.files import JsonRecord
from evs.eventstore.events import MessageAdded, ModelCalled
from evs.projections.state import Frame
from evs.runtime.handle import Handle


@dataclass
class PendingRequest:
    """A request that evs built. It is recorded as a call together with its reply."""

    saw: int
    listed: set[str]
    """The ids of the messages that there were, none of which is its reply."""
    window: int | None = None


class OpenCodeChat:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.writer = handle.shared.writer
        self.history = self.writer.history
        self.history.refresh()
        self.sent: PendingRequest | None = None
        self.addition = ""
        """What the summariser's prompt was last given."""
        self.compared: dict[tuple[str, str], JsonRecord] = {}
        """By frame and id, each OpenCode message as it was when the log last agreed with it."""
        self._recorded: dict[str, int] = {}
        self._indexed = 0

    @property
    def base(self) -> Frame:
        """The frame that stands for the session itself."""
        return self.history.state.frames[self.handle.anchor]

    @property
    def frame(self) -> Frame:
        """The innermost open frame."""
        return self.history.state.tops[self.handle.anchor]

    @property
    def recorded(self) -> dict[str, int]:
        """The first event of each of the session's OpenCode messages, by id and in order."""
        state = self.history.state
        for record in state.records[self._indexed :]:
            match record.event:
                case MessageAdded(external=str(name)) | ModelCalled(response=str(name)):
                    if state.frames[record.frame].thread == self.handle.anchor:
                        self._recorded.setdefault(name, record.seq)
        self._indexed = state.head
        return self._recorded


def id_of(message: JsonRecord) -> str:
    return str(message["info"]["id"])
