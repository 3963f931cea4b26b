"""Starting a session from hand-off files."""

from pathlib import Path

from evs.errors import HandoffError, LimitExceeded
from evs.eventstore.limits import FRAME_MAX_DEPTH
from evs.projections.history import History
from evs.runtime.handoff import folder as files
from evs.runtime.handoff.boot import build_boot_text
from evs.runtime.handoff.extract import Checkpoint, mask_handoff, record_checkpoint
from evs.runtime.handoff.model import Memory
from evs.runtime.session import Session
from evs.runtime.store import Store


def load_handoff(
    store: Store, folder: Path, name: str | None = None, project: Path | None = None
) -> Session:
    """A new session with the files' stack, plans and pins, and the boot text in its context.

    `folder` holds the files, or is a project folder that has them in `.evs`.
    """
    if files.exists(folder / files.DEFAULT_FOLDER):
        folder /= files.DEFAULT_FOLDER
    disk = files.read(folder)
    memory = disk.handoff.memory
    if len(memory.stack) > FRAME_MAX_DEPTH:
        raise LimitExceeded(f"{folder} holds more than {FRAME_MAX_DEPTH:,} open frames.")
    if name is not None and store.log.find(name):
        raise HandoffError(f"There is a session {name} already. Choose another id.")
    session = store.session(name, folder=project)
    for request in filter(str.strip, (memory.goal, *memory.requests)):
        session.append({"role": "user", "content": request})
    for depth in range(len(memory.stack) + 1):
        _add_pins_and_plans(session, memory, depth)
        if depth < len(memory.stack):
            task = memory.stack[depth]
            session.push(task.title, task.criteria, scope=task.scope, brief=task.brief)
    session.append(
        {"role": "user", "content": build_boot_text(mask_handoff(disk.handoff))}, origin="harness"
    )
    stream = store.log.find(session.id)
    assert stream is not None
    given = Checkpoint(disk.handoff, session.head, disk.fingerprint)
    record_checkpoint(History(store.log, stream), given, ".")
    return session


def _add_pins_and_plans(session: Session, memory: Memory, depth: int) -> None:
    """Add the pins and plans of the current frame. Those of frames that are gone go to the last."""
    deepest = len(memory.stack)
    for pin in memory.pins:
        if min(pin.depth, deepest) == depth:
            session.pin(pin.text, pin.scope, origin=pin.origin)
    for task in memory.planned:
        if min(task.under, deepest) == depth:
            goal = {"title": task.title, "criteria": task.criteria, "brief": task.brief}
            session.plan(goal, scope=task.scope)
