"""One OpenCode session as a thread of frames, and its child sessions as parallel frames.

A child comes from `frame_run` or from OpenCode's `task` tool. Its frame has the id of its session,
is pushed while the reply that calls for it is still running, and is popped when that is recorded.
"""

from dataclasses import dataclass

from evs.agents.opencode.tools import RUN
from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode.messages import OpenCodeMessage, task_answer, tool_metadata
from evs.eventstore.bodies import Goal, Outcome
from evs.eventstore.events import (
    Ending,
    FramePopped,
    FramePushed,
    FrameResumed,
    MessageAdded,
    ModelCalled,
)
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, draft_message
from evs.projections.state import Frame
from evs.runtime.frames import outline
from evs.runtime.frames.steps import add_touched_files
from evs.runtime.handle import Handle
from evs.runtime.writer import Batch

_LEFT_OPEN = "It was still open when the work around it ended."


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
        self.redact = self.writer.erased.clean
        self.sent: PendingRequest | None = None
        self.addition = ""
        """What the summariser's prompt was last given."""
        self.chose_for_summary = False
        """The summary that comes next is of the open frame, not of OpenCode's own history."""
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


def list_children(message: JsonRecord) -> list[tuple[str, JsonRecord]]:
    """Return the child sessions that a reply ran, each with its tool call."""
    calls = (part for part in message["parts"] if part.get("tool") in ("task", RUN))
    return [(name, c) for c in calls if (name := optional_text(tool_metadata(c).get("sessionId")))]


def adopt(parent: OpenCodeChat, session: JsonRecord) -> None:
    """Give a frame to a child session that something else has started."""
    pushed = FramePushed(parent.frame.id, "isolated", parallel=True, own_system=True)
    parent.writer.append([Draft(pushed, Goal(session.get("title") or "Subagent"), session["id"])])


def reopen(chat: OpenCodeChat) -> None:
    """A child session can be prompted again after it has answered."""
    if chat.base.status != "active":
        chat.writer.append([Draft(FrameResumed(parallel=True), None, chat.base.id)])


def pop_for_result(
    chat: OpenCodeChat, batch: Batch, item: OpenCodeMessage, part: JsonRecord
) -> bool:
    """Pop the frame that a tool call ran, if any. True if its report has answered the call."""
    metadata, result = tool_metadata(part), item.message.tool_result
    index, history = chat.handle.shared.index, chat.history
    child = history.state.frames.get(str(metadata.get("sessionId")))
    if item.tool == RUN:
        running = index.get(chat.frame).running.values()
        child = next((frame for frame in running if frame.call == part["callID"]), None)
    if child is None or child.status != "active" or metadata.get("background") or not result:
        return False
    pop_descendants(batch, child)
    status: Ending = "failed" if result.is_error else "completed"
    outcome = add_touched_files(history, index, child, Outcome(task_answer(item.message.text)))
    seq = batch.add(Draft(FramePopped(status), outcome, child.id))
    if item.tool != RUN or not item.sent:
        return False
    text = outline.render_report(child.id, history.goal(child).title, status, outcome)
    report = Message.result(result.call_id, text)
    batch.add(
        draft_message(report, chat.frame.id, origin="summary", kind="summary", tool=RUN, ref=seq)
    )
    return True


def pop_descendants(batch: Batch, frame: Frame) -> None:
    """Pop what is still open below a frame that is about to end, the deepest first."""
    done = {draft.frame for draft in batch.drafts if isinstance(draft.event, FramePopped)}
    for below in reversed(list(frame.walk())[1:]):
        if below.status == "active" and below.id not in done:
            batch.add(Draft(FramePopped("failed"), Outcome(_LEFT_OPEN), below.id))
