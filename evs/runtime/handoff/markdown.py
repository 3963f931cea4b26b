"""`MEMORY.md`: the state as sections of list items, which people may edit."""

import itertools
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, TypeVar

from msgspec import structs

from evs.errors import HandoffError
from evs.runtime.handoff.model import KeptPin, Memory, Task

T = TypeVar("T", bound=Hashable)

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
FRAMES = ("stack", "planned")

_FIELD_OF = {heading.lower(): name for name, heading in HEADINGS.items()}
PREAMBLE = (
    "# Memory\n\n<!-- The state of the work, oldest first. Edit it freely: "
    "`evs handoff save` and `evs handoff load` take your edits in. -->\n"
)
_CRITERIA = "\nDone when: "
_HEADING = re.compile(r"#{1,6}\s+(.*?)[\s#:]*")
_BULLET = re.compile(r"(?:[-*+]|\d{1,3}[.)])(?:\s+|$)")
_FENCE = re.compile(r"`{3,}(?!.*`)|~{3,}")
_FRONT_MATTER = re.compile(r"(---|\+\+\+)\n(?:(?!## ).*\n)*?\1(?=\n)")
_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: |$)", re.MULTILINE)


@dataclass
class _Block:
    """A heading, an item or a comment, as it stands in the file."""

    section: str
    lines: list[str]
    """With the blank lines before it."""
    item: list[str] = field(default_factory=list)
    """An item's lines, without its bullet."""
    opens_section: bool = False
    """It is one of `HEADINGS`."""

    @property
    def text(self) -> str:
        return _tidy(self.item[0], self.item[1:]) if self.item else ""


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


def reorder(items: Sequence[T], like: Sequence[T]) -> list[T]:
    """Return `items` with those that are also in `like` in its order. The others stay in place."""
    common = Counter(items) & Counter(like)
    in_order = iter([item for item, count in number_repeats(like) if count <= common[item]])
    return [
        next(in_order) if count <= common[item] else item for item, count in number_repeats(items)
    ]


def number_repeats(items: Iterable[T]) -> list[tuple[T, int]]:
    """Return each item with how often it has come so far, which tells equal ones apart."""
    counters: defaultdict[T, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    return [(item, next(counters[item])) for item in items]


def render_bullet(text: str) -> str:
    """A list item. Its other lines are indented, so none can pass for a heading or an item."""
    first, *more = text.split("\n")
    return "\n".join([f"- {first}", *(f"  {line}" if line else "" for line in more)])


def render(sections: Sections) -> str:
    return PREAMBLE + "".join(
        f"\n## {HEADINGS[name]}\n"
        + "\n" * bool(items)
        + "".join(render_bullet(i) + "\n" for i in items)
        for name, items in sections.items()
    )


def parse(text: str, file: str) -> Sections:
    """The items under each heading. Text under a heading of the user's own becomes a note."""
    refuse_conflict(text, file)
    sections: Sections = {name: [] for name in HEADINGS}
    for block in _split(text):
        if item := block.text:
            sections[block.section].append(item)
    return sections


def update(text: str, sections: Sections, typed: Mapping[tuple[str, str], str]) -> str:
    """Change a file's items to these, and leave every other line as it is.

    `typed` has the user's own items by section and text, each with its form in `sections`. One that
    the agent's newer work replaces is commented out.
    """
    blocks = _split(text)
    places: dict[str, list[int]] = {name: [] for name in HEADINGS}
    for index, block in enumerate(blocks):
        if block.text:
            places[block.section].append(index)
    dropped: set[int] = set()
    added: dict[int, list[str]] = {}
    for name, wanted in sections.items():
        texts = [blocks[index].text for index in places[name]]
        held = [typed.get((name, item), item) for item in texts]
        if name in SINGLE and [render_item("\n\n".join(held))] == wanted:
            continue
        heading = next(
            (i for i, b in enumerate(blocks) if b.section == name and b.opens_section), None
        )
        if heading is None and Counter(wanted) - Counter(held):
            heading = len(blocks)
            blocks.append(_Block(name, ["", f"## {HEADINGS[name]}"], opens_section=True))
        if name == "notes":  # they are all over the file, in an order that is the user's
            gone = Counter(held) - Counter(wanted)
            for index, item in zip(places[name], held, strict=True):
                if gone[item] > 0:
                    gone[item] -= 1
                    dropped.add(index)
            if heading is not None:
                added[heading] = list((Counter(wanted) - Counter(held)).elements())
            continue
        if name == "pins":  # a session has its own order for them
            wanted = reorder(wanted, held)
        changes = SequenceMatcher(None, held, wanted, autojunk=len(held) > 1000).get_opcodes()
        changes = [change for change in changes if change[0] != "equal"]
        staying = set(wanted)
        arriving = {item for *_, first, last in changes for item in wanted[first:last]}
        for _, start, end, first, last in changes:
            for at in range(start, end):
                index = places[name][at]
                if name in FRAMES or (name, texts[at]) not in typed or held[at] in arriving:
                    dropped.add(index)
                elif held[at] not in staying:
                    blocks[index] = _comment_out(blocks[index])
            if first < last:
                assert heading is not None
                added[places[name][end - 1] if end else heading] = wanted[first:last]
    return _join(blocks, dropped, added)


def _join(blocks: list[_Block], dropped: set[int], added: dict[int, list[str]]) -> str:
    """Return the text of the blocks that stay, with the new items that follow each."""
    lines: list[str] = []
    after_heading = False
    for index, block in enumerate(blocks):
        if index not in dropped:
            own = block.lines
            if block.item and (index - 1 in dropped or added.get(index - 1)):
                # It has a new neighbour. Anything but a bullet would join the item before it.
                own = list(itertools.dropwhile(lambda line: not line.strip(), own))
                own = own if _BULLET.match(own[0]) and not after_heading else ["", *own]
            lines += own
            after_heading = block.opens_section
        if items := added.get(index):
            lines += [""] * after_heading + [render_bullet(item) for item in items]
            after_heading = False
    return "\n".join(lines) + "\n"


def _comment_out(block: _Block) -> _Block:
    lines = [line.replace("-->", "-- >") for line in block.lines]
    return _Block(block.section, ["", "<!-- Replaced by later work:", *lines, "-->"])


def _split(text: str) -> list[_Block]:
    lines = text.removesuffix("\n").split("\n")
    blocks: list[_Block] = []
    section, label, position = "notes", "", 0
    if front := _FRONT_MATTER.match(text):
        blocks.append(_Block(section, front[0].split("\n")))
        position = len(blocks[0].lines)
    blank: list[str] = []
    unclosed: set[str] = set()
    while position < len(lines):
        line, end = lines[position], _find_end(lines, position, unclosed)
        taken, position = lines[position:end], end
        item = blocks[-1].item if blocks else []
        if not line.strip():
            blank.append(line)
            continue
        if heading := _HEADING.fullmatch(line):
            name = _FIELD_OF.get(heading[1].lower())
            section = name or "notes"
            label = "" if name or heading[1] == "Memory" else f"{heading[1]}: "
            blocks.append(_Block(section, [], opens_section=name is not None))
        elif line.startswith("<!--") and taken[-1].rstrip().endswith("-->"):
            blocks.append(_Block(section, []))
        elif item and line[0] in " \t":
            item += [*blank, line]
        elif item and not blank and not _BULLET.match(line):
            item += [f"  {each}" for each in taken]
        elif _FENCE.match(line):
            blocks.append(_Block(section, [], [label, *taken] if label else list(taken)))
        else:
            first = line.strip()
            mark = _BULLET.match(first)
            blocks.append(_Block(section, [], [label + first[mark.end() if mark else 0 :]]))
            blocks[-1].item += taken[1:]
        blocks[-1].lines += [*blank, *taken]
        blank = []
    return [*blocks, _Block(section, blank)] if blank else blocks


def _find_end(lines: Sequence[str], start: int, unclosed: set[str]) -> int:
    """Return the end of the code block or the comment that a line opens, or else of that line."""
    fence = _FENCE.match(lines[start])
    closer = fence[0] if fence else "-->" if lines[start].startswith("<!--") else None
    if closer is None:
        return start + 1
    for index in () if closer in unclosed else range(start + bool(fence), len(lines)):
        line = lines[index].rstrip()
        if line.startswith(closer) and not line.strip(closer) if fence else closer in line:
            return index + 1
    unclosed.add(closer)
    # One that is never closed must not swallow the sections below it.
    for index in range(start + 1, len(lines)):
        if lines[index].startswith("## ") and lines[index][3:].strip().lower() in _FIELD_OF:
            return index
    return len(lines)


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
    if name in FRAMES:
        title, _, criteria = text.partition(_CRITERIA)
        return Task(title, criteria, under=len(memory.stack) if name == "planned" else 0)
    return text
