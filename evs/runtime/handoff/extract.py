"""From a session's log to its hand-off: what it was given, and what has happened since."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec import Struct, structs

from evs._project import make_relative
from evs.eventstore import codec
from evs.eventstore.bodies import Note
from evs.eventstore.events import ROOT, MessageAdded, NoteRecorded
from evs.eventstore.projects import project_name
from evs.eventstore.records import Draft, Record
from evs.projections.history import History
from evs.projections.masking import mask_history, mask_texts
from evs.projections.state import Frame
from evs.projections.user_messages import list_user_messages
from evs.projections.working_state import load_working_state
from evs.runtime.cuts import clip
from evs.runtime.handoff.model import Exchange, Handoff, KeptPin, Memory, Task
from evs.runtime.markup import remove_note
from evs.runtime.pins import ProjectStream, find_active_pins, load_pins
from evs.runtime.writer import append_about

REQUESTS_MAX = 200
REQUESTS_MAX_CHARS = 50_000
OLDER_REQUEST_MAX_CHARS = 4_000
TEXT_MAX_CHARS = 20_000

_NOTE = "handoff"


class Checkpoint(Struct, frozen=True):
    """What a session took from the files, and its last event at that time."""

    handoff: Handoff
    at: int
    files: str = ""
    """A fingerprint of the files as they were read."""


def record_checkpoint(history: History, given: Checkpoint, folder: str) -> None:
    """Make the files' content an event: the session's own, or else its project's."""
    note = Note(_NOTE, codec.encode(given).decode())
    append_about(history, Draft(NoteRecorded(), note), folder)


def load_checkpoint(history: History, folder: str) -> Checkpoint:
    records: Iterable[Record] = history.state.records
    whose = None
    if history.stream.writer != "runtime":
        project = history.log.find(project_name(history.locate_folder() or folder))
        records, whose = history.log.read(project) if project else (), history.session
    mine = [r for r in records if type(r.event) is NoteRecorded and r.event.session == whose]
    for record in reversed(mine):
        if (note := history.body(record, Note)).name == _NOTE:
            return codec.decode(note.text.encode(), Checkpoint)
    return Checkpoint(Handoff(Memory(1)), 0)


def extract_handoff(history: History, given: Checkpoint) -> Handoff:
    """The session's working context, with detected secrets masked."""
    history = mask_history(history)
    old, after, state = given.handoff.memory, given.at, history.state
    work = load_working_state(history, after=after)
    stack = state.current.stack()
    requests = _extract_requests(history, after)
    goal = old.goal or (requests.pop(0).answer if requests else "")
    said = [*list_exchanges(old), *requests]
    kept = _keep_latest(said)
    answers = {each.answer for each in kept if each.question}
    finished = [f for f in state.frames.values() if f.closed and f.closed.seq > after]
    outcomes = [outcome for frame in finished if (outcome := history.outcome(frame))]
    todo = old.todo if work.todos is None else tuple(work.todos)
    planned = _list_planned(history, stack)
    reply, summary = _extract_last_reply(history, after), _extract_summary(history, stack, after)
    next_step = old.next_step
    if reply or requests or finished or not after:
        here = [task.title for task in planned if task.under == len(stack) - 1]
        next_step = next(iter([*todo, *here]), "")
    decided = [text for outcome in outcomes for text in outcome.decisions]
    folder = history.info().folder
    made = [make_relative(path, folder) for outcome in outcomes for path in outcome.artifacts]
    memory = Memory(
        1,
        goal=goal,
        requests=tuple(each.answer for each in kept),
        stack=tuple(_make_task(history, frame) for frame in stack[1:]),
        planned=planned,
        pins=_list_pins(history),
        rules=old.rules,
        next_step=next_step,
        todo=todo,
        decisions=tuple(dict.fromkeys([*old.decisions, *decided])),
        files=_merge_latest(old.files, [*work.edited, *made]),
        last_reply=reply or old.last_reply,
        summary=summary or old.summary,
        notes=old.notes,
        exchanges=tuple(each for each in kept if each.answer in answers),
        requests_left_out=old.requests_left_out + len(said) - len(kept),
    )
    references = given.handoff.references | dict(_make_reference(history, f) for f in finished)
    return mask_handoff(
        structs.replace(given.handoff, memory=memory, references=references), history
    )


def list_exchanges(memory: Memory) -> list[Exchange]:
    """Return each of `requests` with the question that it answers, if there was one."""
    questions: dict[str, list[str]] = {}
    for each in memory.exchanges:
        questions.setdefault(each.answer, []).append(each.question)
    # Once the user has deleted one of several equal answers, it is not known which.
    counts = Counter(memory.requests)
    known = {text: iter(asked) for text, asked in questions.items() if len(asked) == counts[text]}
    return [
        Exchange(next(known[text]) if text in known else "", text)
        for text in memory.requests
        if text.strip()
    ]


def mask_handoff(handoff: Handoff, history: History | None = None) -> Handoff:
    """Every text with detected secrets masked, and its line ends and margins made plain."""
    texts: dict[str, None] = {}

    def mapped(value: object, change: "dict[str, str] | None") -> object:
        if isinstance(value, str):
            texts[value] = None
            return change[value] if change else value
        if isinstance(value, Struct):
            return type(value)(*(mapped(field, change) for field in structs.astuple(value)))
        if isinstance(value, dict):
            return {name: mapped(text, change) for name, text in value.items()}
        return tuple(mapped(item, change) for item in value) if isinstance(value, tuple) else value

    mapped(handoff, None)
    hidden = [_LINE_END.sub("\n", text) for text in mask_texts(list(texts), history)]
    result = mapped(handoff, dict(zip(texts, hidden, strict=True)))
    assert isinstance(result, Handoff)
    return result


_LINE_END = re.compile(r"\r\n?")


def _keep_latest(said: Sequence[Exchange]) -> Sequence[Exchange]:
    """The latest messages, with no gap among them."""
    sizes = accumulate(len(each.answer) for each in reversed(said[-REQUESTS_MAX:]))
    return said[len(said) - sum(size <= REQUESTS_MAX_CHARS for size in sizes) :]


def _merge_latest(old: tuple[str, ...], new: list[str]) -> tuple[str, ...]:
    """Return what was given, then each new text where it came last."""
    given = set(old)
    return (*old, *reversed([text for text in dict.fromkeys(reversed(new)) if text not in given]))


def _list_main_messages(history: History, after: int) -> list[tuple[int, MessageAdded]]:
    state = history.state
    return [
        (record.seq, record.event)
        for record in state.records[after:]
        if type(record.event) is MessageAdded and not record.event.staged
        if state.frames[record.frame].thread == ROOT
    ]


def _extract_requests(history: History, after: int) -> list[Exchange]:
    said = [
        Exchange(each.question, each.text)
        for each in list_user_messages(history)
        if not after or (each.session == history.session and each.seq > after)
    ]
    if not said and not after:
        # A subagent's log has nobody's words but its brief.
        messages = _list_main_messages(history, after)
        briefs = [seq for seq, added in messages if added.kind == "brief" and added.ref is None]
        said = [Exchange("", m.text.strip()) for m in history.originals(briefs) if m.text.strip()]
    for index, each in enumerate(said):
        limit = TEXT_MAX_CHARS if index in (0, len(said) - 1) else OLDER_REQUEST_MAX_CHARS
        if len(each.answer) > limit:
            said[index] = Exchange(each.question, clip(each.answer, limit, len))
    return said


def _extract_last_reply(history: History, after: int) -> str:
    for seq, added in reversed(_list_main_messages(history, after)):
        if added.origin == "model" and added.kind == "message":
            return clip(history.originals([seq])[0].text.strip(), TEXT_MAX_CHARS, len)
    return ""


def _extract_summary(history: History, stack: list[Frame], after: int) -> str:
    for frame in reversed(stack):
        if frame.summary and frame.summary.seq > after:
            return clip(remove_note(history.summary(frame) or "").strip(), TEXT_MAX_CHARS, len)
    return ""


def _make_task(history: History, frame: Frame, under: int = 0) -> Task:
    goal = history.goal(frame)
    return Task(goal.title.strip() or frame.id, goal.criteria, goal.brief, frame.scope, under)


def _list_planned(history: History, stack: list[Frame]) -> tuple[Task, ...]:
    return tuple(
        _make_task(history, child, frame.depth)
        for frame in stack
        for child in frame.children
        if child.status == "planned"
    )


def _list_pins(history: History) -> tuple[KeptPin, ...]:
    state, folder = history.state, history.locate_folder()
    pins = [
        p for p in load_pins(history, find_active_pins(history, state.current)) if not p.in_project
    ]
    if folder:
        pins[:0] = ProjectStream(history.log, folder).pins({history.session}).pins
    kept = [
        KeptPin(pin.text, pin.scope, pin.origin, state.frames[pin.frame].depth if pin.frame else 0)
        for pin in pins
    ]
    widest_first = ("project", "session", "frame")
    return tuple(sorted(dict.fromkeys(kept), key=lambda p: (widest_first.index(p.scope), p.depth)))


def _make_reference(history: History, frame: Frame) -> tuple[str, str]:
    goal, outcome = history.goal(frame), history.outcome(frame)
    assert outcome is not None
    title = " ".join(goal.title.split())
    parts = {
        "Done when": goal.criteria,
        "Summary": outcome.summary,
        "Results": outcome.results,
        "Decisions": "\n".join(f"- {text}" for text in outcome.decisions),
        "Artifacts": "\n".join(f"- {text}" for text in outcome.artifacts),
    }
    text = f"# {title} ({frame.status})\n" + "".join(
        f"\n## {name}\n\n{part.strip()}\n" for name, part in parts.items() if part.strip()
    )
    # Only plain words go into the name, which is not masked.
    words = re.findall(r"\b[a-z]{1,15}\b", title.lower())[:4]
    unique = zlib.crc32(f"{history.session}/{frame.id}".encode("utf-8", "replace"))
    return "-".join([*words, f"{unique:08x}"]), text
