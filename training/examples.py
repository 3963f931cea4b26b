"""Labelled pairs of a summary's line and a statement, drawn afresh for each pass.

In a file of cases, `#` opens a session and a line without a mark is a statement. Below it, `=`
keeps it, `!` reverses it, `~` changes a number or a name, and `-` does none of these.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple

from evs.projections.audit.semantic.embedding import SentenceModel

KEEPS, IGNORES, CHANGES = range(3)
_LABELS = {"=": KEEPS, "-": IGNORES, "!": CHANGES, "~": CHANGES}
_HEADINGS = ("Goal", "Instructions", "Constraints & Preferences", "Next Steps", "Relevant files")
_NEAREST = 3
_JOINED_MAX_CHARS = 60


class Example(NamedTuple):
    line: str
    statement: str
    label: int


@dataclass
class Case:
    statement: str
    lines: list[tuple[int, str]] = field(default_factory=list)
    others: list["Case"] = field(default_factory=list)
    """The rest of its session, the nearest in meaning first."""
    opening: "Case | None" = None
    """Its session's first statement, which tends to be the goal of it all."""

    @property
    def rewording(self) -> str:
        return next((line for label, line in self.lines if label == KEEPS), self.statement)


def read_cases(path: Path, model: SentenceModel) -> Iterator[Case]:
    sessions: list[list[Case]] = [[]]
    for line in filter(None, path.read_text("utf-8").splitlines()):
        if line[0] == "#":
            sessions.append([])
        elif line[0] in _LABELS and line[1] == " ":
            sessions[-1][-1].lines.append((_LABELS[line[0]], line[2:]))
        else:
            sessions[-1].append(Case(line))
    texts = [text for cases in sessions for c in cases for text in (c.statement, c.rewording)]
    vectors = dict(zip(texts, model.embed(texts), strict=True))
    for cases in sessions:
        for case in cases:
            own = vectors[case.statement]
            near = [(own @ vectors[c.rewording], c) for c in cases if c is not case and c.lines]
            case.others = [other for _, other in sorted(near, key=lambda each: -each[0])]
            case.opening = None if case is cases[0] else cases[0]
            yield case


def examples(case: Case, chance: Random) -> Iterator[Example]:
    """Other statements' lines are most of the negatives, so that no style of line tells a label."""
    lines = [(label, line) for label, line in case.lines if label == KEEPS or chance.random() < 0.7]
    if case.others:
        lines.append((IGNORES, chance.choice(case.others[:_NEAREST]).rewording))
        if chance.random() < 0.6:
            lines.append((IGNORES, chance.choice(chance.choice(case.others).lines)[1]))
    if case.opening and chance.random() < 0.15:
        lines.append((IGNORES, case.opening.rewording))
    if chance.random() < 0.02:
        lines.append((IGNORES, chance.choice(_HEADINGS)))
    for label, line in lines:
        if case.others and len(line) < _JOINED_MAX_CHARS and chance.random() < 0.12:
            line = "; ".join(chance.sample([line, chance.choice(case.others).rewording], 2))
        yield Example(line, case.statement, label)
