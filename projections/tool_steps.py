"""The tool calls of a session that do something known, each with its result."""

from dataclasses import dataclass

from evs.eventstore.events import MessageAdded
from evs.projections.activity import NO_ACTIVITY, Activity, parse_activity
from evs.projections.history import History
from evs.projections.view import Entry

BODIES_AT_ONCE = 500


@dataclass(slots=True)
class ToolStep:
    seq: int
    frame: str
    did: Activity
    result: Entry | None = None


def list_tool_steps(history: History) -> list[ToolStep]:
    """Return the steps in order. Only the messages that call tools are read."""
    added = [(r, r.event) for r in history.state.records if type(r.event) is MessageAdded]
    steps: list[ToolStep] = []
    waiting: dict[tuple[str, str], ToolStep] = {}
    for start in range(0, len(added), BODIES_AT_ONCE):
        batch = added[start : start + BODIES_AT_ONCE]
        messages = iter(history.originals([record.seq for record, event in batch if event.calls]))
        for record, event in batch:
            if event.answers and (step := waiting.pop((record.frame, event.answers), None)):
                step.result = Entry(record.seq, event, event.tokens)
            for call in next(messages).tool_calls if event.calls else ():
                if (did := parse_activity(call)) is not NO_ACTIVITY:
                    steps.append(ToolStep(record.seq, record.frame, did))
                    waiting[record.frame, call.id] = steps[-1]
    return steps
