"""Pins: text that every context of a frame, a session or a project holds word for word.

A project's pins live in the project's stream. A session repeats them in its own, so that replay
needs no other stream, and follows the project at each push and request.
"""

import os
from collections.abc import Collection, Iterable

from msgspec import Struct, structs

from evs._project import find_main_checkout, find_project_root
from evs.errors import NotFound
from evs.eventstore.bodies import Remark
from evs.eventstore.events import Pinned, PinScope, Unpinned
from evs.eventstore.log import Log
from evs.eventstore.messages import Message, Origin
from evs.eventstore.projects import project_name
from evs.eventstore.records import Draft, Record, draft_message
from evs.projections.frame_index import FrameIndex
from evs.projections.history import History
from evs.projections.state import Frame
from evs.runtime.arguments import check_text
from evs.runtime.markup import quote_tag
from evs.runtime.writer import Batch, Writer

_ROOT_ID_OFFSET = 1_000_000


class Pin(Struct, frozen=True):
    id: str
    """`s12` is event 12 of the session, and `p3` is event 3 of the project's stream."""
    text: str
    scope: PinScope
    origin: Origin
    frame: str | None = None
    """The frame that it holds for, with all below it, if its scope is `frame`."""

    @property
    def in_project(self) -> bool:
        return self.id.startswith("p")

    @property
    def seq(self) -> int:
        return int(self.id[1:])


class ProjectPins(Struct, frozen=True):
    """The pins that a project held for one session, as of event `head` of its stream."""

    head: int = 0
    pins: tuple[Pin, ...] = ()


class ProjectStream:
    """The pins of the project that holds a folder. Its stream is begun by the first write.

    A repository's worktrees share them. A worktree or a folder below the root has pins of its own
    if they were made before it was part of the project. They go on holding there under their ids,
    so there the root's are numbered from a million.
    """

    def __init__(self, log: Log, folder: str) -> None:
        self.folder = folder
        self._log = log
        # A relative folder is from another system's log, and says nothing about this one's.
        is_local = os.path.isabs(folder)
        self._root = find_main_checkout(find_project_root(folder)) if is_local else folder
        self._name = project_name(self._root)
        self._writer: Writer | None = None
        self._local: Writer | None = None
        own = project_name(folder)
        stream = log.find(own) if own != self._name else None
        if stream and any(type(record.event) is Pinned for record in log.read(stream)):
            self._local = Writer(log, stream)
        self._offset = _ROOT_ID_OFFSET if self._local else 0

    @property
    def writer(self) -> Writer:
        if self._writer is None:
            self._writer = Writer(self._log, self._log.project_stream(self._root))
        return self._writer

    def pins(self, sessions: Collection[str] = ()) -> ProjectPins:
        """Return the project's pins, and those that it keeps for these sessions."""
        local = _read_pins(self._local, sessions).pins if self._local else ()
        if self._writer is None and self._log.find(self._name) is None:
            return ProjectPins(self._offset, local)
        root = _read_pins(self.writer, sessions)
        return ProjectPins(self._offset + root.head, (*local, *map(self._renumber, root.pins)))

    def pin(self, text: str, origin: Origin = "person", session: str | None = None) -> Pin:
        """Pin a text for the project, or for one session that evs may not write to."""
        text = check_text("text", text, required=True)
        event = Pinned("session" if session else "project", origin, session)
        twins: list[Pin] = []

        def decide(batch: Batch) -> None:
            same = [record for record in batch.state.pins.values() if record.event == event]
            twins.extend(pin for pin in load_pins(batch.history, same) if pin.text == text)
            if not twins:
                batch.add(Draft(event, Remark(text)))

        records = self.writer.write(decide)
        made = twins[0] if twins else Pin(f"p{records[0].seq}", text, event.scope, origin)
        return self._renumber(made)

    def unpin(self, pin: Pin) -> None:
        if self._local and pin.seq < self._offset:
            self._local.append([Draft(Unpinned(pin.seq))])
        else:
            self.writer.append([Draft(Unpinned(pin.seq - self._offset))])

    def _renumber(self, pin: Pin) -> Pin:
        return structs.replace(pin, id=f"p{pin.seq + self._offset}")


def _read_pins(writer: Writer, sessions: Collection[str]) -> ProjectPins:
    with writer.reading() as history:
        records = [r for r in history.state.pins.values() if _is_for(r, sessions)]
        return ProjectPins(history.state.head, tuple(load_pins(history, records)))


def load_pins(history: History, records: list[Record]) -> list[Pin]:
    """`Pinned` events with their text."""
    letter = "p" if history.stream.writer == "project" else "s"
    return [
        _pin(record.event, record.frame, f"{letter}{record.seq}", body.text)
        for record, body in zip(records, history.bodies(records, Remark), strict=True)
        if isinstance(record.event, Pinned)
    ]


def find_pin(pins: Iterable[Pin], name: "Pin | str") -> Pin:
    """The pin with this id, or else with exactly this text."""
    name = name.id if isinstance(name, Pin) else str(name)
    found = sorted((pin for pin in pins if name in (pin.id, pin.text)), key=lambda p: p.id != name)
    if not found:
        raise NotFound(
            f"No pin in force has the id or the text {name[:60]!r}. `evs pin` lists them."
        )
    return found[0]


def find_active_pins(history: History, frame: Frame) -> list[Record]:
    """The session's pins that hold in a frame."""
    records = list(history.state.pins.values())
    local = {r.seq for r in records if isinstance(r.event, Pinned) and r.event.scope == "frame"}
    stack = {above.id for above in frame.stack()} if local else set()
    return [record for record in records if record.seq not in local or record.frame in stack]


class PinChanges:
    """Changes to the pins within one batch, and the messages that bring a context up to date."""

    def __init__(self, batch: Batch, index: FrameIndex) -> None:
        self._batch, self._index = batch, index
        self._added: dict[int, Pin] = {}
        self._removed: dict[int, int] = {}

    def add(self, frame: Frame, event: Pinned, text: str) -> Pin:
        """Pin a text, unless the same pin is there already."""
        history = self._batch.history
        same = [record for record in find_active_pins(history, frame) if record.event == event]
        if twin := next((pin for pin in load_pins(history, same) if pin.text == text), None):
            return twin
        seq = self._batch.add(Draft(event, Remark(text), frame.id))
        self._added[seq] = _pin(event, frame.id, f"s{seq}", text)
        return self._added[seq]

    def remove(self, frame: Frame, seq: int) -> None:
        if seq in self._batch.state.pins:
            self._removed[seq] = self._batch.add(Draft(Unpinned(seq), None, frame.id))

    def follow(self, frame: Frame, project: ProjectPins) -> None:
        """Repeat the project's new pins, and remove those that it has removed."""
        in_force = {pin.seq for pin in project.pins}
        for seq, record in self._batch.state.pins.items():
            source = record.event.project_seq if isinstance(record.event, Pinned) else None
            # A later one is not gone: another writer has read the project more recently.
            if source and source <= project.head and source not in in_force:
                self.remove(frame, seq)
        for pin in project.pins:
            if not self._index.has_repeated(pin.seq):
                self.add(frame, Pinned(pin.scope, pin.origin, project_seq=pin.seq), pin.text)

    def show(self, frame: Frame, shown: frozenset[int] | None = None, to: str = "") -> None:
        """Append the pins that hold in `frame` and are not `shown`, and take back the removed.

        They go to the frame itself, or `to` the child that is being pushed.
        """
        history = self._batch.history
        if shown is None:
            shown = self._index.scan_view(frame).pins
        for seq in sorted(shown):
            if removal := self._removed.get(seq) or self._index.removal_of(seq):
                [pin] = load_pins(history, [history.record(seq)])
                notice = quote_tag("unpinned", f"Pin {pin.id} no longer holds.")
                self._add_message(notice, to or frame.id, "harness", removal)
        holding = find_active_pins(history, frame)
        missing = [r for r in holding if r.seq not in shown and r.seq not in self._removed]
        pins = dict(zip((r.seq for r in missing), load_pins(history, missing), strict=True))
        for seq, pin in (pins | self._added).items():
            self._add_message(
                quote_tag("pin", pin.text, id=pin.id, by=pin.origin),
                to or frame.id,
                pin.origin,
                seq,
            )

    def _add_message(self, text: str, frame: str, origin: Origin, cause: int) -> None:
        message = Message.of("user", text)
        self._batch.add(draft_message(message, frame, origin=origin, kind="pin", ref=cause))


def _pin(event: Pinned, frame: str, own_id: str, text: str) -> Pin:
    name = f"p{event.project_seq}" if event.project_seq else own_id
    return Pin(name, text, event.scope, event.origin, frame if event.scope == "frame" else None)


def _is_for(record: Record, sessions: Collection[str]) -> bool:
    event = record.event
    return isinstance(event, Pinned) and (event.session is None or event.session in sessions)
