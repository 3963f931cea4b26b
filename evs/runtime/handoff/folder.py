"""The hand-off folder: reading it with whatever the user has changed, and writing it."""

import hashlib
import json
import re
from dataclasses import dataclass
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
from evs.runtime.handoff.markdown import Sections
from evs.runtime.handoff.model import FORMAT_VERSION, Handoff, Memory, extract_title

T = TypeVar("T")

DEFAULT_FOLDER = ".evs"
IDENTITY, MEMORY, STATE, INDEX = "AGENT.md", "MEMORY.md", "state.json", "refs/INDEX.md"
SCHEMA, WRITTEN = "state.schema.json", "written.json"

_IDENTITY_TEMPLATE = (
    "<!-- Who the agent is and how it should work here. This file is yours: "
    "evs puts it in the boot text, and never changes it. -->\n"
)
_INDEX_ENTRY = re.compile(r"^- \[.*\]\((.+)\.md\)$", re.MULTILINE)


class Fingerprints(Struct):
    """Fingerprints of what evs last wrote, by which it tells the user's edits."""

    session: str = ""
    items: dict[str, list[str]] = {}
    by_people: list[str] = []
    references: dict[str, str] = {}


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
    """Write the files that differ, unless one has changed since `before` was read."""
    sections = markdown.to_sections(handoff.memory)
    written.items = {name: [hash_text(item) for item in items] for name, items in sections.items()}
    written.references = {name: hash_text(text) for name, text in handoff.references.items()}
    index = "".join(
        f"- [{extract_title(text)}]({name}.md)\n" for name, text in handoff.references.items()
    )
    texts = {
        **{f"refs/{name}.md": text for name, text in handoff.references.items()},
        INDEX: f"# References\n\n<!-- Made from the files beside it. -->\n\n{index}",
        MEMORY: markdown.render(sections),
        STATE: _dump_json(handoff.memory),
        SCHEMA: _dump_json(schema()),
        # Last, so that a save which is cut short looks like an edit, and loses nothing.
        WRITTEN: _dump_json(written),
    }
    if not (folder / IDENTITY).exists():
        texts = {IDENTITY: _IDENTITY_TEMPLATE, **texts}
    changed = []
    for name, text in texts.items():
        path, old = resolve_inside(folder, name), before.data.get(name)
        data = text.encode("utf-8", "backslashreplace")
        if old is None or _decode(old, path) != data.decode():
            write_if_unchanged(path, old, data)
            changed.append(path)
    return changed


def resolve_inside(folder: Path, name: str) -> Path:
    """The files come from a repository, where a link could lead to anything of the user's."""
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise HandoffError(f"{path} is a link that leads out of {folder}. Make it a plain file.")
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
        if items == in_state[name] or [hash_text(item) for item in items] == base:
            continue
        if base is not None and [hash_text(item) for item in in_state[name]] != base:
            raise HandoffError(
                f"{folder / MEMORY} and {STATE} were both edited in "
                f"'{markdown.HEADINGS[name]}', and differ. Undo one of the two edits."
            )
        taken[name] = items
    return markdown.replace_sections(memory, taken)
