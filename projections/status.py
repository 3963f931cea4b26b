"""A session's status: its stack, its live summary, and how full its context is."""

from collections import Counter

from msgspec import Struct

from evs.eventstore.bodies import Remark
from evs.eventstore.events import ContextCompacted, Pinned, SummaryWritten, Unpinned
from evs.eventstore.records import Record
from evs.projections.calibration import Calibration
from evs.projections.context import count_categories, find_measured_call
from evs.projections.history import History
from evs.projections.reductions import OUTPUT_NAMES, list_reductions
from evs.projections.state import Call, Frame, epoch_tokens
from evs.projections.view import View
from evs.providers.models import ModelCatalog


class StackLevel(Struct, frozen=True):
    id: str
    title: str
    criteria: str
    status: str


class LiveSummary(Struct, frozen=True):
    seq: int
    kind: str
    """`rolling`, or `compaction`."""
    time: int
    text: str


class LastCompaction(Struct, frozen=True):
    seq: int
    trigger: str
    summariser: str | None
    fallback: str | None
    detail: str


class SessionStatus(Struct, frozen=True):
    session: str
    agent: str
    model: str | None
    stack: list[StackLevel]
    estimated_tokens: int
    """Of all that the log has text for."""
    reported_tokens: int | None
    """The prompt of the frame's last measured call, unless the context has been reduced since."""
    tokens: int
    """The best figure: `reported_tokens` and an estimate of what came after, or all estimate."""
    limit: int | None
    """The budget, or else the model's window."""
    pressure: float | None
    categories: dict[str, int]
    pins: list[str]
    reductions: dict[str, int]
    last_compaction: LastCompaction | None
    summary: LiveSummary | None


def build_status(
    history: History, frame: Frame, models: ModelCatalog, budget: int | None = None
) -> SessionStatus:
    """Return a frame's status. Pressure is against `budget`, or else the model's window."""
    state = history.state
    turns = state.turns.get(frame.thread, [])
    estimated = frame.view.tokens + epoch_tokens(frame.epoch)
    measured = find_measured_call(history, frame, state.head)
    tokens = Calibration.anchor(measured).predict(estimated) if measured else estimated
    model = next((call.event.model for call in reversed(turns) if call.event.model), None)
    peak = max((c.reported_tokens or 0 for c in turns if c.event.model == model), default=0)
    limit = budget or (turns[-1].event.window if turns else None) or models.window(model, peak)
    categories: Counter[str] = Counter()
    for category, size in count_categories(frame).items():
        categories[OUTPUT_NAMES["status"].get(category, category)] += size
    goals = [(level, history.goal(level)) for level in frame.stack()]
    return SessionStatus(
        history.session,
        history.agent,
        model,
        [StackLevel(level.id, goal.title, goal.criteria, level.status) for level, goal in goals],
        estimated,
        measured.reported_tokens if measured else None,
        tokens,
        limit,
        round(tokens / limit, 4) if limit else None,
        {name: size for name, size in categories.most_common() if size},
        _load_pins(history, frame.view, state.pins),
        dict(Counter(r.kind for r in list_reductions(state) if r.frame is frame)),
        _find_last_compaction(history, frame),
        _load_summary(history, frame.summary),
    )


def load_summary_at(history: History, call: Call) -> LiveSummary | None:
    """Return the rolling summary, or the latest compaction's, as it stood when a call was made."""
    record = call.frame.summary_at(call.record.seq)
    return _load_summary(history, record) if record else None


def load_pins_at(history: History, call: Call) -> list[str]:
    """Return the pins that were in force at a call, and in its context."""
    placed = [e.added.ref for e in call.view.entries() if e.added.kind == "pin" and e.added.ref]
    if not placed:
        return []
    earlier = history.state.records[min(placed) - 1 : call.record.seq]
    pins = {record.seq: record for record in earlier if type(record.event) is Pinned}
    for record in earlier if pins else ():
        if type(record.event) is Unpinned:
            pins.pop(record.event.pin, None)
    return _load_pins(history, call.view, pins)


def _load_pins(history: History, view: View, in_force: dict[int, Record]) -> list[str]:
    placed = {entry.added.ref for entry in view.entries() if entry.added.kind == "pin"}
    records = [record for seq, record in in_force.items() if seq in placed]
    return [pin.text for pin in history.bodies(records, Remark)]


def _find_last_compaction(history: History, frame: Frame) -> LastCompaction | None:
    for reduction in reversed(history.state.reductions):
        record = reduction.record
        if reduction.frame is frame and isinstance(event := record.event, ContextCompacted):
            detail = history.body(record, Remark).text if record.content else ""
            return LastCompaction(
                record.seq, event.trigger, event.summariser, event.fallback, detail
            )
    return None


def _load_summary(history: History, record: Record | None) -> LiveSummary | None:
    if record is None:
        return None
    kind = "rolling" if isinstance(record.event, SummaryWritten) else "compaction"
    return LiveSummary(record.seq, kind, record.time, history.any_body(record).text)
