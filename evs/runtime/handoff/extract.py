"""From a session's log to its hand-off: what it was given, and what has happened since."""

import re
import zlib
from collections.abc import Iterable

from msgspec import Struct, structs

from evs._secrets import mask_all
from evs._text import take_prefix
from evs.eventstore import codec
from evs.eventstore.bodies import Note
from evs.eventstore.events import ROOT, MessageAdded, NoteRecorded
from evs.eventstore.log import project_name
from evs.eventstore.records import Draft, Record
from evs.projections.audit.facts import SessionFacts
from evs.projections.audit.sentences import extract_user_text
from evs.projections.history import History
from evs.projections.state import Frame
from evs.runtime.handoff.model import Handoff, KeptPin, Memory, Task
from evs.runtime.pins import ProjectStream, find_active_pins, load_pins
from evs.runtime.writer import append_about

REQUESTS_KEPT = 3
# A shorter request, such as "yes, do it", leans on an earlier one.
TASK_MIN_CHARS = 50
LIST_MAX_ITEMS = 60
TEXT_MAX_CHARS = 20_000
# A long message is mostly pasted, and the audit weighs its sentences below this.
RULE_MIN_WEIGHT = 1.5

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
        project = history.log.find(project_name(history.info().folder or folder))
        records, whose = history.log.read(project) if project else (), history.session
    mine = [r for r in records if type(r.event) is NoteRecorded and r.event.session == whose]
    for record in reversed(mine):
        if (note := history.body(record, Note)).name == _NOTE:
            return codec.decode(note.text.encode(), Checkpoint)
    return Checkpoint(Handoff(Memory(1)), 0)


def extract_handoff(history: History, given: Checkpoint) -> Handoff:
    """The session's working context, with detected secrets masked."""
    old, after, state = given.handoff.memory, given.at, history.state
    sources = SessionFacts(history)
    stack = state.current.stack()
    requests = _extract_requests(history, after)
    goal = old.goal or (requests.pop(0) if requests else "")
    finished = [f for f in state.frames.values() if f.closed and f.closed.seq > after]
    outcomes = [outcome for frame in finished if (outcome := history.outcome(frame))]

    def facts(kind: str, least_weight: float = 0) -> list[str]:
        return [
            source.text
            for seq, found in sorted(sources.by_seq.items())
            if seq > after and not _is_pin(history.record(seq))
            for source in found
            if source.kind == kind and source.weight >= least_weight
        ]

    todo = old.todo
    if any(s.seq > after and (s.did.todos is not None or s.did.todo_change) for s in sources.steps):
        todo = tuple(source.text for source in sources.todos(ROOT, state.head + 1))
    planned = _list_planned(history, stack)
    reply, summary = _extract_last_reply(history, after), _extract_summary(history, stack, after)
    next_step = old.next_step
    if reply or requests or finished or not after:
        here = [task.title for task in planned if task.under == len(stack) - 1]
        next_step = next(iter([*todo, *here]), "")
    decided = [text for outcome in outcomes for text in outcome.decisions]
    made = [sources.path(path) for outcome in outcomes for path in outcome.artifacts]
    memory = Memory(
        1,
        goal=goal,
        requests=_keep_recent([*old.requests, *requests]),
        stack=tuple(_make_task(history, frame) for frame in stack[1:]),
        planned=planned,
        pins=_list_pins(history),
        rules=tuple(dict.fromkeys([*old.rules, *facts("rule", RULE_MIN_WEIGHT)])),
        next_step=next_step,
        todo=todo,
        decisions=(*_merge_latest(old.decisions, facts("decision")), *dict.fromkeys(decided)),
        files=_merge_latest(old.files, [*facts("file"), *made]),
        last_reply=reply or old.last_reply,
        summary=summary or old.summary,
        notes=old.notes,
    )
    references = given.handoff.references | dict(_make_reference(history, f) for f in finished)
    return mask_handoff(structs.replace(given.handoff, memory=memory, references=references))


def _is_pin(record: Record) -> bool:
    """Pins have a section of their own, and one that was removed must not linger as a rule."""
    return type(record.event) is MessageAdded and record.event.kind == "pin"


def mask_handoff(handoff: Handoff) -> Handoff:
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
    hidden = [_LINE_END.sub("\n", text or "") for text in mask_all(list(texts))]
    result = mapped(handoff, dict(zip(texts, hidden, strict=True)))
    assert isinstance(result, Handoff)
    return result


_LINE_END = re.compile(r"\r\n?")


def _keep_recent(requests: list[str]) -> tuple[str, ...]:
    """The latest requests and, if all of them are short, the last that can state a task."""
    earlier, latest = requests[:-REQUESTS_KEPT], requests[-REQUESTS_KEPT:]
    if all(len(text) < TASK_MIN_CHARS for text in latest):
        latest[:0] = [text for text in earlier if len(text) >= TASK_MIN_CHARS][-1:]
    return tuple(latest)


def _merge_latest(old: tuple[str, ...], new: list[str]) -> tuple[str, ...]:
    """What was given stays; of the rest, the latest few."""
    fresh = [text for text in dict.fromkeys(reversed(new)) if text not in old]
    return (*old, *reversed(fresh[:LIST_MAX_ITEMS]))


def _list_main_messages(history: History, after: int) -> list[tuple[int, MessageAdded]]:
    state = history.state
    return [
        (record.seq, record.event)
        for record in state.records[after:]
        if type(record.event) is MessageAdded and not record.event.staged
        if state.frames[record.frame].thread == ROOT
    ]


def _extract_requests(history: History, after: int) -> list[str]:
    messages = [pair for pair in _list_main_messages(history, after) if pair[1].kind != "pin"]
    own = [(seq, added) for seq, added in messages if added.origin == "person"]
    texts = history.originals([seq for seq, _ in own])
    said = [extract_user_text(added, text) for (_, added), text in zip(own, texts, strict=True)]
    if not any(text.strip() for text in said) and not after:
        # A subagent's log has nobody's words but its brief.
        briefs = [seq for seq, added in messages if added.kind == "brief" and added.ref is None]
        said = [message.text for message in history.originals(briefs)]
    return [take_prefix(text.strip(), TEXT_MAX_CHARS) for text in said if text.strip()]


def _extract_last_reply(history: History, after: int) -> str:
    for seq, added in reversed(_list_main_messages(history, after)):
        if added.origin == "model" and added.kind == "message":
            return take_prefix(history.originals([seq])[0].text.strip(), TEXT_MAX_CHARS)
    return ""


def _extract_summary(history: History, stack: list[Frame], after: int) -> str:
    for frame in reversed(stack):
        if frame.summary and frame.summary.seq > after:
            return take_prefix((history.summary(frame) or "").strip(), TEXT_MAX_CHARS)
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
    state, folder = history.state, history.info().folder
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
