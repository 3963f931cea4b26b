"""The hand-off folder: reading it with whatever the user has changed, and writing it."""

import hashlib
import json
import os
import re
import statistics
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from evs._files import write_if_unchanged
from evs._project import list_project_folders
from evs._text import decode_text, normalise_newlines
from evs.errors import HandoffError, LimitExceeded, UndecodableText
from evs.eventstore import codec
from evs.eventstore.limits import CONTENT_MAX_BYTES, MIB
from evs.runtime.handoff import markdown
from evs.runtime.handoff.extract import mask_handoff
from evs.runtime.handoff.markdown import Sections, number_repeats
from evs.runtime.handoff.model import FORMAT_VERSION, Handoff, Memory, extract_title

T = TypeVar("T")

DEFAULT_FOLDER = ".evs"
IDENTITY, MEMORY, STATE, INDEX = "AGENT.md", "MEMORY.md", "state.json", "refs/INDEX.md"
SCHEMA, WRITTEN = "state.schema.json", "written.json"

_IDENTITY_TEMPLATE = (
    "<!-- Who the agent is and how it should work here. This file is yours: "
    "evs puts it in the boot text, and never changes it. -->\n"
)
_INDEX_MARK = "<!-- Made from the files beside it. -->"
_BOM = "\ufeff"
_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp1252")
_INDEX_ENTRY = re.compile(r"^- \[.*\]\((.+)\.md\)$", re.MULTILINE)


class Fingerprints(Struct, forbid_unknown_fields=True):
    """Fingerprints of what evs last wrote, by which it tells the user's edits."""

    session: str = ""
    items: dict[str, list[str]] = {}
    by_people: list[str] = []
    references: dict[str, str] = {}
    shown: dict[str, list[str]] = {}
    """The items of a section of `MEMORY.md`, where the user's wording or order is not `items`."""
    theirs: list[str] = []
    """The names of the references that the user wrote or edited."""
    schema: str = ""


@dataclass(frozen=True)
class HandoffFiles:
    handoff: Handoff
    """With the edits to `MEMORY.md` and to `state.json` both in it."""
    written: Fingerprints
    data: dict[str, bytes]

    @property
    def fingerprint(self) -> str:
        return hash_text(codec.encode([self.handoff.memory, self.handoff.references]).decode())


def hash_text(text: str) -> str:
    return hashlib.sha256(text.strip().encode("utf-8", "backslashreplace")).hexdigest()[:10]


def _hash_all(items: list[str]) -> list[str]:
    return [hash_text(item) for item in items]


def exists(folder: Path) -> bool:
    return (folder / STATE).is_file() or (folder / MEMORY).is_file()


def find_folder(start: str | Path, session_folder: str | None = None) -> Path:
    """Return the nearest hand-off folder from `start` up to the project's root.

    If there is none, return where to create one: in `session_folder` if that is on the way up, or
    else in `start`.
    """
    places = [place / DEFAULT_FOLDER for place in list_project_folders(start)]
    own = [place for place in places if str(place.parent) == session_folder]
    return next(filter(exists, places), (own or places)[0])


def read_identity(folder: Path) -> str:
    data = _load(folder, [IDENTITY]).get(IDENTITY, b"")
    return _decode(data, folder / IDENTITY).replace(_IDENTITY_TEMPLATE.strip(), "").strip()


def read(folder: Path, *, missing_ok: bool = False) -> HandoffFiles:
    if not (missing_ok or exists(folder)):
        raise HandoffError(f"{folder} has no hand-off files. `evs handoff save` writes them.")
    notes = sorted(f"refs/{path.name}" for path in folder.glob("refs/*.md"))
    data = _load(folder, [MEMORY, STATE, SCHEMA, WRITTEN, *notes])
    texts = {name: _decode(raw, folder / name) for name, raw in data.items()}
    written = _parse(texts.get(WRITTEN, "{}"), folder / WRITTEN, Fingerprints)
    memory = _parse(texts[STATE], folder / STATE, Memory) if STATE in texts else Memory(1)
    if MEMORY in texts:
        edited = markdown.parse(texts[MEMORY], str(folder / MEMORY))
        memory = _merge(memory, edited, written if STATE in texts else Fingerprints(), folder)
    bodies = {Path(name).stem: texts[name] for name in notes if name != INDEX}
    in_order = [name for name in _INDEX_ENTRY.findall(texts.get(INDEX, "")) if name in bodies]
    references = {name: bodies[name] for name in (*in_order, *bodies)}
    return HandoffFiles(Handoff(memory, references, read_identity(folder)), written, data)


def write(
    folder: Path, handoff: Handoff, written: Fingerprints, before: HandoffFiles
) -> list[Path]:
    """Write the files that differ, unless one has changed since `before` was read.

    What the user wrote stays as it is, down to its layout.
    """
    old = {name: _decode(data, folder / name) for name, data in before.data.items()}
    _refuse_foreign(folder, old, before.written)
    sections = markdown.to_sections(handoff.memory)
    written.items = {name: _hash_all(items) for name, items in sections.items()}
    memory = old.get(MEMORY, "")
    typed = _find_typed(memory, before.written)
    memory = markdown.update(memory, sections, typed) if memory else markdown.render(sections)
    masked = {hash_text(form) for (_, item), form in typed.items() if form != item}
    written.by_people = sorted({*written.by_people, *masked})
    shown = {name: _hash_all(items) for name, items in markdown.parse(memory, MEMORY).items()}
    written.shown = {name: items for name, items in shown.items() if items != written.items[name]}
    references = dict(handoff.references)
    for name, text in before.handoff.references.items():
        is_edited = hash_text(text) != before.written.references.get(name)
        if name in references and (is_edited or name in before.written.theirs):
            references[name] = text
            written.theirs.append(name)
    written.references = {name: hash_text(text) for name, text in references.items()}
    written.schema = hash_text(described := _dump_json(schema()))
    texts = {
        **{f"refs/{name}.md": text for name, text in references.items()},
        INDEX: _update_index(old.get(INDEX), handoff.references, written, before.written),
        MEMORY: memory,
        STATE: _dump_json(handoff.memory),
        SCHEMA: described,
        # Last, so that a save which is cut short looks like an edit, and loses nothing.
        WRITTEN: _dump_json(written),
    }
    if not (folder / IDENTITY).exists():
        texts = {IDENTITY: _IDENTITY_TEMPLATE, **texts}
    paths, changed = {name: resolve_inside(folder, name) for name in texts}, []
    for name, text in texts.items():
        path, was = paths[name], before.data.get(name)
        text = text.encode("utf-8", "backslashreplace").decode()
        if was is None or not _says_the_same(name, old[name], text):
            write_if_unchanged(path, was, _encode_like(text, was) if was else text.encode())
            changed.append(path)
    return changed


def _says_the_same(name: str, old: str, new: str) -> bool:
    """Return whether only a formatter or a missing last line end sets a file apart."""
    if name.endswith(".json"):
        return bool(old.strip() and codec.loads(old) == codec.loads(new))
    return new in (old, old + "\n")


def _encode_like(text: str, old: bytes) -> bytes:
    """Encode a file's new text with its old encoding, byte order mark and line ends."""
    decoded = decode_text(old, "", warn=False).removeprefix(_BOM)
    pieces = re.split(r"(\r\n?|\n)", decoded)
    ends = dict(zip(number_repeats(pieces[:-1:2]), pieces[1::2], strict=True))
    usual = statistics.mode(ends.values()) if ends else "\n"
    *whole, last = text.split("\n")
    text = "".join(key[0] + ends.get(key, usual) for key in number_repeats(whole)) + last
    for encoding, mark in product(_ENCODINGS, ("", _BOM)):
        with suppress(UnicodeEncodeError):
            if (mark + decoded).encode(encoding) == old:
                return (mark + text).encode(encoding)
    return text.encode()  # the old encoding lacks a new character


def _refuse_foreign(folder: Path, old: dict[str, str], written: Fingerprints) -> None:
    """Refuse a file that has the name of one of evs's, and was never one."""
    known_schemas = (written.schema, hash_text(_dump_json(schema())))
    is_own = {
        MEMORY: STATE in old or WRITTEN in old or markdown.PREAMBLE in old.get(MEMORY, ""),
        INDEX: _INDEX_MARK in old.get(INDEX, ""),
        SCHEMA: hash_text(old.get(SCHEMA, "")) in known_schemas
        or (WRITTEN in old and not written.schema),
    }
    for name, own in is_own.items():
        if old.get(name, "").strip() and not own:
            raise HandoffError(
                f"{folder / name} is not as evs wrote it, so nothing was saved. "
                "Move it away, or choose another folder with --dir."
            )


def _find_typed(text: str, before: Fingerprints) -> dict[tuple[str, str], str]:
    """Return the user's items by section and text, each masked as in the state."""
    typed: list[tuple[str, str]] = []
    for name, items in markdown.parse(text, MEMORY).items():
        own = set(before.items.get(name, ())) - set(before.by_people)
        typed += [(name, item) for item in items if hash_text(item) not in own]
    notes = tuple(item for _, item in typed)
    masked = mask_handoff(Handoff(Memory(1, notes=notes))).memory.notes if notes else ()
    return dict(zip(typed, masked, strict=True))


def _update_index(
    text: str | None, references: dict[str, str], now: Fingerprints, before: Fingerprints
) -> str:
    """List the references. A line of the user's stays, and so does a title that they changed."""
    entries = {name: f"- [{extract_title(body)}]({name}.md)" for name, body in references.items()}
    lines = []
    for line in (text or f"# References\n\n{_INDEX_MARK}\n\n").removesuffix("\n").split("\n"):
        name = found[1] if (found := _INDEX_ENTRY.match(line)) else ""
        if entry := entries.pop(name, None):
            lines.append(line if now.references[name] == before.references.get(name) else entry)
        elif name in references or name not in before.references:
            lines.append(line)
    return "\n".join([*lines, *entries.values()]) + "\n"


def resolve_inside(folder: Path, name: str) -> Path:
    """The files come from a repository, where a link could lead to anything of the user's."""
    path = folder / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise HandoffError(f"{path} is a link that leads out of {folder}. Make it a plain file.")
    if path.exists() and not path.is_file():
        raise HandoffError(f"{path} is not a file. Move it away, or choose another folder.")
    return path


def schema() -> dict[str, object]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(Memory),
    }


def _dump_json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=2) + "\n"


def _load(folder: Path, names: list[str]) -> dict[str, bytes]:
    paths = {name: resolve_inside(folder, name) for name in names if (folder / name).is_file()}
    if sum(path.stat().st_size for path in paths.values()) > CONTENT_MAX_BYTES // 2:
        raise LimitExceeded(
            f"The files in {folder} are over the limit of {CONTENT_MAX_BYTES // MIB // 2} MiB. "
            "Move the large ones elsewhere."
        )
    return {name: path.read_bytes() for name, path in paths.items()}


def _decode(data: bytes, path: Path) -> str:
    try:
        text = normalise_newlines(decode_text(data, path))
    except UndecodableText as error:
        raise HandoffError(str(error)) from None
    if path.suffix == ".json":
        markdown.refuse_conflict(text, str(path))
    return text


def _parse(text: str, path: Path, kind: type[T]) -> T:
    try:
        value = codec.loads(text)
        version = value.get("version") if isinstance(value, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise HandoffError(f"{path} was written by a newer evs. Upgrade evs.")
        return msgspec.convert(value, kind)
    except json.JSONDecodeError as error:
        line, problem = error.lineno, f"not valid JSON ({error.msg})"
    except msgspec.ValidationError as error:
        line, problem = _find_line(text, str(error)), str(error)
    raise HandoffError(f"{path}, line {line}: {problem}. Fix it, or take it back from git.")


def _find_line(text: str, complaint: str) -> int:
    """The line of the value that msgspec names by a path such as `$.stack[1].title`."""
    steps = re.findall(r"\.(\w+)|\[(\d+)\]", complaint.partition("`$")[2])
    steps += [(name, "") for name in re.findall(r"unknown field `(.*?)`", complaint)]
    skip, position = json.JSONDecoder().raw_decode, len(text) - len(text.lstrip())
    for key, index in steps:
        position, passed = position + 1, 0
        while found := re.compile(r"[^\s,:]").search(text, position):
            position = found.start()
            if not key and passed == int(index):
                break
            value, end = skip(text, position)
            is_wanted, passed, position = key and passed % 2 == 0 and value == key, passed + 1, end
            if is_wanted:
                position = next(i for i in range(end, len(text)) if text[i] not in ": \t\n")
                break
    return text.count("\n", 0, position) + 1


def _merge(memory: Memory, edited: Sections, written: Fingerprints, folder: Path) -> Memory:
    """The state, with each section that the user changed in `MEMORY.md` taken from there."""
    in_state, taken = markdown.to_sections(memory), {}
    for name, items in edited.items():
        base = written.items.get(name)
        if items == in_state[name] or _hash_all(items) == written.shown.get(name, base):
            continue
        if base is not None and _hash_all(in_state[name]) != base:
            raise HandoffError(
                f"{folder / MEMORY} and {STATE} were both edited in "
                f"'{markdown.HEADINGS[name]}', and differ. Undo one of the two edits."
            )
        taken[name] = items
    return markdown.replace_sections(memory, taken)
