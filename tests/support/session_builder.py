"""Sessions written event by event, for tests of what reads them."""

from itertools import count

from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Outcome, SessionInfo
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_mask, draft_message, draft_truncation
from evs.projections.context import context_at, context_of_call
from evs.projections.history import History

START_US = 1_767_225_600_000_000  # 2026-01-01 00:00 UTC
_numbers = count(1)


class SessionBuilder:
    """Each method appends to the log and returns the seq. An event comes once a minute."""

    def __init__(self, log, name="story", folder=None, start=START_US, writer="import"):
        self.log, self.start = log, start
        first = Draft(ev.SessionStarted("test"), SessionInfo(folder), time=start)
        self.stream = log.start(name, [first], writer=writer)

    def put(self, draft):
        draft.time = self.start + 60_000_000 * self.log.head(self.stream)
        return self.log.append(self.stream, [draft])[0].seq

    def add(self, event, body=None, frame="root"):
        return self.put(Draft(event, body, frame))

    def say(self, text, frame="root", role="user", **details):
        return self.put(draft_message(Message.of(role, text), frame, **details))

    def use_tool(self, call_id, output, frame="root"):
        call = Message("assistant", (ToolCall(call_id, "Bash", {"command": "make"}),))
        self.put(draft_message(call, frame))
        return self.put(draft_message(Message.result(call_id, output), frame, tool="Bash"))

    def call(self, frame="root", prompt=None, **fields):
        seq = self.add(ev.ModelCalled(**fields), frame=frame)
        if prompt:
            self.add(ev.UsageReported(seq, input=prompt, output=1), frame=frame)
        return seq

    def push(self, frame, parent="root", **fields):
        return self.add(ev.FramePushed(parent, **fields), Goal(f"Goal of {frame}"), frame)

    def pop(self, frame, summary="Done."):
        return self.add(ev.FramePopped(), Outcome(summary), frame)

    def compact(self, summary, *kept, frame="root"):
        seq = self.say(summary, frame, origin="summary", staged=True)
        return self.add(ev.ContextCompacted((seq, *kept), "auto", seq), frame=frame)

    @property
    def history(self):
        return History(self.log, self.stream)

    def texts(self, at=None, frame=None, call=None):
        history = self.history
        within = history.frame(frame) if frame else None
        if call:
            return [
                item.text for item in context_of_call(history, history.call(call, within)).items
            ]
        return [item.text for item in context_at(history, at, within).items]


class DialogueBuilder:
    """A story told as a chain of turns, each in the innermost open frame. `seq` is the last."""

    def __init__(self, log):
        self._story = SessionBuilder(log, f"story-{next(_numbers)}", "/project", writer="runtime")
        self.name, self.seq, self._stack = self._story.history.session, 1, [ev.ROOT]

    @property
    def history(self):
        return self._story.history

    def add(self, draft):
        draft.frame = self._stack[-1]
        self.seq = self._story.put(draft)
        return self

    def say(self, role, text, **details):
        return self.add(draft_message(Message.of(role, text), **details))

    def person(self, text):
        return self.say("user", text)

    def model(self, text):
        return self.say("assistant", text)

    def tool(self, name, arguments, output="ok", error=False):
        call = ToolCall(f"call-{self.seq}", name, arguments)
        self.add(draft_message(Message("assistant", (call,))))
        return self.add(draft_message(Message.result(call.id, output, is_error=error), tool=name))

    def compact(self, summary, keep=(), **details):
        self.say("user", summary, origin="summary", staged=True)
        return self.add(Draft(ev.ContextCompacted((self.seq, *keep), "auto", self.seq, **details)))

    def mask(self, seq):
        return self.add(draft_mask({seq: "[cleared]"}, trigger="pressure"))

    def truncate(self, shown):
        return self.add(draft_truncation(self.seq, Message.result("", shown)))

    def rewind(self, to):
        return self.add(Draft(ev.Rewound(to)))

    def push(self, title, scope="isolated", parallel=False):
        pushed = ev.FramePushed(self._stack[-1], scope, parallel=parallel)
        self._stack.append(f"frame-{self.seq}")
        return self.add(Draft(pushed, Goal(title))).say(
            "user", title, origin="harness", kind="brief"
        )

    def pop(self, summary):
        self.add(Draft(ev.FramePopped(), Outcome(summary)))
        self._stack.pop()
        return self.say("user", summary, origin="summary", ref=self.seq)
