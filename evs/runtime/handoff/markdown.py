"""`MEMORY.md`: the state as sections of list items, which people may edit."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from evs.errors import HandoffError
from evs.runtime.handoff.model import KeptPin, Memory, Task

Sections = dict[str, list[str]]
"""The items of each field of `Memory`, as text."""

HEADINGS = {
    "goal": "First request",
    "requests": "Latest requests",
    "stack": "Open frames",
    "planned": "Planned frames",
    "pins": "Pins",
    "rules": "Rules",
    "next_step": "Next step",
    "todo": "To do",
    "decisions": "Decisions",
    "files": "Edited files",
    "last_reply": "Last reply",
    "summary": "Summary",
    "notes": "Notes",
}
SINGLE = frozenset({"goal", "next_step", "last_reply", "summary"})

_FIELD_OF = {heading.lower(): name for name, heading in HEADINGS.items()}
_PREAMBLE = (
    "# Memory\n\n<!-- The state of the work, oldest first. Edit it freely: "
    "`evs handoff save` and `evs handoff load` take your edits in. -->\n"
)
_CRITERIA = "\nDone when: "
_HEADING = re.compile(r"#{1,6}\s+(.*?)[\s#:]*")
_BULLET = re.compile(r"(?:[-*+]|\d{1,3}[.)])(?:\s+|$)")
_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: |$)", re.MULTILINE)


def to_sections(memory: Memory) -> Sections:
    return {
        name: [text for value in _list_values(memory, name) if (text := render_item(value))]
        for name in HEADINGS
    }


def replace_sections(memory: Memory, sections: Mapping[str, Sequence[str]]) -> Memory:
    """`memory` with these fields replaced. An unchanged item keeps what its text does not show."""
    changes: dict[str, Any] = {}
    for name, items in sections.items():
        known = {render_item(value): value for value in _list_values(memory, name)}
        values = tuple(known.get(text) or _parse_value(name, text, memory) for text in items)
        changes[name] = "\n\n".join(values) if name in SINGLE else values
    return structs.replace(memory, **changes)


def render_bullet(text: str) -> str:
    """A list item. Its other lines are indented, so none can pass for a heading or an item."""
    first, *more = text.split("\n")
    return "\n".join([f"- {first}", *(f"  {line}" if line else "" for line in more)])


def render(sections: Sections) -> str:
    return _PREAMBLE + "".join(
        f"\n## {HEADINGS[name]}\n"
        + "\n" * bool(items)
        + "".join(render_bullet(i) + "\n" for i in items)
        for name, items in sections.items()
    )


def parse(text: str, file: str) -> Sections:
    """The items under each heading. Text under a heading of the user's own becomes a note."""
    refuse_conflict(text, file)
    raw: dict[str, list[list[str]]] = {name: [] for name in HEADINGS}
    items, label = raw["notes"], ""
    item: list[str] | None = None
    for line in text.split("\n"):
        if heading := _HEADING.fullmatch(line):
            name = _FIELD_OF.get(heading[1].lower())
            items, item = raw[name or "notes"], None
            label = "" if name or heading[1] == "Memory" else f"{heading[1]}: "
        elif not line.strip() or line[0] in " \t":
            if item is not None:
                item.append(line)
            elif line.strip():
                items.append(item := [label + _BULLET.sub("", line.strip(), count=1)])
        elif line.startswith("<!--") and line.rstrip().endswith("-->"):
            continue
        elif (mark := _BULLET.match(line)) or item is None or not item[-1].strip():
            items.append(item := [label + line[mark.end() if mark else 0 :]])
        else:
            item.append(f"  {line}")
    return {
        name: [text for first, *more in found if (text := _tidy(first, more))]
        for name, found in raw.items()
    }


def refuse_conflict(text: str, file: str) -> None:
    if marker := _CONFLICT.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        raise HandoffError(f"{file}, line {line}: a merge conflict is unresolved. Resolve it.")


def _tidy(first: str, more: Sequence[str]) -> str:
    """Editors strip spaces at line ends and shift margins, and neither is an edit."""
    rest = textwrap.dedent("\n".join(line.rstrip() for line in more))
    return f"{first.strip()}\n{rest}".strip()


def _list_values(memory: Memory, name: str) -> tuple[Any, ...]:
    value = getattr(memory, name)
    return (value,) if name in SINGLE else value


def render_item(value: str | Task | KeptPin) -> str:
    if isinstance(value, Task):
        value = value.title + (_CRITERIA + value.criteria if value.criteria else "")
    first, *more = (value if isinstance(value, str) else value.text).strip().split("\n")
    return _tidy(first, more)


def _parse_value(name: str, text: str, memory: Memory) -> Any:
    if name == "pins":
        return KeptPin(text)
    if name in ("stack", "planned"):
        title, _, criteria = text.partition(_CRITERIA)
        return Task(title, criteria, under=len(memory.stack) if name == "planned" else 0)
    return text
