"""Saving a session's hand-off with the user's edits taken in, and starting a session from one."""

import re
import textwrap
from pathlib import Path

from msgspec import Struct

from evs._files import read_content, write_if_unchanged
from evs.errors import HandoffError, LimitExceeded
from evs.eventstore.events import MessageAdded
from evs.eventstore.limits import FRAME_MAX_DEPTH
from evs.projections.activity import searchable_text
from evs.projections.history import History
from evs.projections.masking import MaskedLog, mask_history, mask_texts
from evs.runtime.handoff import folder as files
from evs.runtime.handoff.boot import build_boot_text
from evs.runtime.handoff.extract import (
    Checkpoint,
    extract_handoff,
    load_checkpoint,
    mask_handoff,
    record_checkpoint,
)
from evs.runtime.handoff.folder import Fingerprints, HandoffFiles, hash_text, resolve_inside
from evs.runtime.handoff.markdown import (
    FRAMES,
    HEADINGS,
    SINGLE,
    Sections,
    number_repeats,
    render_item,
    reorder,
    replace_sections,
    to_sections,
)
from evs.runtime.handoff.model import Handoff, Memory
from evs.runtime.session import Session, Store

PAGE_MESSAGES = 1000
_ENTRY = re.compile(rb"^## (\d+) \w+, \w+ in ", re.MULTILINE)
_WINDOWS_DEVICE = re.compile(r"(?i)con|prn|aux|nul|(?:com|lpt)[0-9¹²³]")


class SavedHandoff(Struct, frozen=True):
    session: str
    folder: str
    written: list[str]
    """The files that changed."""
    edits: list[str]
    """The sections and references in which the user's edits were taken in."""


def save_handoff(
    history: History, folder: Path, *, logs: bool = False, force: bool = False
) -> SavedHandoff:
    """Write the files. With `force`, edits to frames are recorded as an event, then overwritten."""
    history, project = mask_history(history), str(folder.parent)
    disk, given = files.read(folder, missing_ok=True), load_checkpoint(history, project)
    handoff, theirs = extract_handoff(history, given), to_sections(disk.handoff.memory)
    base, edits = disk.written, []
    by_people = {*base.by_people, *(m for name in theirs for m in _find_added(name, theirs, base))}
    if given.files != disk.fingerprint:
        ours = to_sections(handoff.memory)
        # The same session in another store has not seen the edits that were taken in here.
        is_own = base.session == history.session and bool(given.files)
        merged = _merge_edits(ours, theirs, base, is_own=is_own)
        edits = [name for name in merged if merged[name] != ours[name]]
        if not force and (frames := [HEADINGS[name] for name in edits if name in FRAMES]):
            raise HandoffError(
                f"'{frames[0]}' was edited in {folder}, and a session's frames never change. "
                "Start a session from the files with `evs handoff load`, or pass --force."
            )
        references = _merge_references(handoff, disk)
        edits += [f"refs/{n}.md" for n, t in references.items() if handoff.references.get(n) != t]
        if edits or references != handoff.references:
            memory = replace_sections(handoff.memory, {n: merged[n] for n in edits if n in merged})
            if "pins" in edits:
                _change_pins(history, ours["pins"], merged["pins"])
            history.refresh()
            taken = Handoff(memory, references, disk.handoff.identity)
            record_checkpoint(
                history, Checkpoint(taken, history.state.head, disk.fingerprint), project
            )
            history.refresh()
            handoff = extract_handoff(history, load_checkpoint(history, project))
    kept = {hash_text(item) for items in to_sections(handoff.memory).values() for item in items}
    written = Fingerprints(history.session, by_people=sorted(by_people & kept))
    changed = files.write(folder, handoff, written, disk)
    if logs:
        changed += append_log(history, folder)
    changed += [path for path in _mask_logs(history, folder) if path not in changed]
    return SavedHandoff(history.session, str(folder), [str(path) for path in changed], edits)


def _find_added(name: str, theirs: Sections, base: Fingerprints) -> set[str]:
    return {hash_text(item) for item in theirs[name]} - set(base.items.get(name, ()))


def _merge_edits(ours: Sections, theirs: Sections, base: Fingerprints, *, is_own: bool) -> Sections:
    merged = {}
    for name, items in ours.items():
        if name in SINGLE:
            added = _find_added(name, theirs, base)
            removed = set(base.items.get(name, ())) - {hash_text(item) for item in theirs[name]}
            merged[name] = theirs[name] if added or removed & set(map(hash_text, items)) else items
            continue
        # What the user added stays, unless the session that took it in has dropped it.
        may_drop = name in FRAMES or (is_own and name in ("requests", "pins", "todo"))
        staying = set() if may_drop else set(base.by_people)
        merged[name] = _merge_items(items, theirs[name], base.items.get(name, []), staying)
    return merged


def _merge_items(
    ours: list[str], theirs: list[str], before: list[str], staying: set[str]
) -> list[str]:
    """Make the user's removals, moves and additions in the session's items.

    `before` has the fingerprints of the items that the user edited into `theirs`.
    """
    texts = {hash_text(item): item for item in (*theirs, *ours)}
    own, edited = (number_repeats(map(hash_text, items)) for items in (ours, theirs))
    base = number_repeats(before)
    known, removed = set(base), set(base) - set(edited)
    kept = [key for key in own if key not in removed]
    if reorder(base, edited) != base:
        kept = reorder(kept, edited)
    # A new item follows the one that it follows in the file.
    following: dict[tuple[str, int] | None, list[tuple[str, int]]] = {None: []}
    following |= {key: [key] for key in kept}
    last = None
    for key in edited:
        if key in following:
            last = key
        elif key not in known or key[0] in staying:
            following[last].append(key)
    return [texts[fingerprint] for keys in following.values() for fingerprint, _ in keys]


def _merge_references(handoff: Handoff, disk: HandoffFiles) -> dict[str, str]:
    """Those on disk stay, whoever wrote them. One that the user deleted does not come back."""
    base, theirs = disk.written.references, disk.handoff.references
    ours = {n: text for n, text in handoff.references.items() if n in theirs or n not in base}
    edited = {name: text for name, text in theirs.items() if hash_text(text) != base.get(name)}
    return theirs | ours | edited


def _change_pins(history: History, before: list[str], after: list[str]) -> None:
    session = Store(history.log).session(history.session)
    for pin in session.pins():
        shown = render_item(*mask_texts([pin.text], history))
        if shown in before and shown not in after:
            session.unpin(pin)
    for text in after:
        if text not in before:
            session.pin(text)


def append_log(history: History, folder: Path) -> list[Path]:
    """Add the session's new messages to its file in `logs/`. Return the file if it grew."""
    path = resolve_inside(folder, _name_log(history, folder))
    data = read_content(path) or b""
    done = max(map(int, _ENTRY.findall(data)), default=0)
    if data.strip() and not done:
        raise HandoffError(f"{path} was not written by evs, and was left alone. Move it away.")
    new = [(r, r.event) for r in history.state.records[done:] if type(r.event) is MessageAdded]
    if not new:
        return []
    history = mask_history(history)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write("\n" if data and not data.endswith(b"\n") else "")
        for start in range(0, len(new), PAGE_MESSAGES):
            page = new[start : start + PAGE_MESSAGES]
            texts = map(searchable_text, history.originals([r.seq for r, _ in page]))
            for (record, added), text in zip(page, texts, strict=True):
                # Indented, it is a code block, and cannot pass for the next entry.
                body = textwrap.indent(text, "    ")
                file.write(f"## {record.seq} {added.origin}, {added.kind} in {record.frame}\n\n")
                file.write(f"{body}\n\n")
    return [path]


def _name_log(history: History, folder: Path) -> str:
    """Return a name that no other session's log has, on whatever system it is checked out."""
    stream = history.stream
    stem = re.sub(r"[^\w-]", "-", stream.session)[:60]
    others = {path.stem.casefold() for path in folder.glob("logs/*.md") if path.stem != stem}
    is_taken = stem.casefold() in others or _WINDOWS_DEVICE.fullmatch(stem)
    if stem != stream.session or stream.generation > 1 or is_taken:
        stem += "-" + hash_text(f"{stream.session}/{stream.generation}")
    return f"logs/{stem}.md"


def _mask_logs(history: History, folder: Path) -> list[Path]:
    """Mask what has turned out to be a secret since it was saved. Return the changed files."""
    assert isinstance(history.log, MaskedLog)
    changed = []
    for found in sorted(folder.glob("logs/*.md")):
        if found.is_file() and not (found.is_symlink() or found.parent.is_symlink()):
            data = found.read_bytes()
            text = history.log.masker.text(data.decode("utf-8", "surrogateescape"))
            if (masked := text.encode("utf-8", "surrogateescape")) != data and _ENTRY.search(data):
                write_if_unchanged(found, data, masked)
                changed.append(found)
    return changed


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
    # The first request must not come back without those after it, which may have changed it.
    first = "" if memory.requests_left_out else memory.goal
    for request in filter(str.strip, (first, *memory.requests)):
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
