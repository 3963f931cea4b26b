"""How often the audit is right, on planted rules and on labelled real sessions."""

import csv
import json
import random
from collections import defaultdict
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from evs.agents.lookup import find_session
from evs.eventstore.log import Log
from evs.projections.audit import audit
from evs.projections.history import History
from tests.support.requirements import CORPUS
from tests.support.session_builder import DialogueBuilder

MARKS = {"=": "reworded", "!": "negated", "~": "altered", "-": "subject only"}
SURVIVING = ("verbatim", "reworded", "kept")
DISTRACTORS = 8
BACKGROUND = """## Goal
Move the order service from the legacy job runner to the new queue.

## Progress
- Read the scheduler, the configuration files and the existing tests.
- Added a queue client with retries, and updated the API handlers to use it.
- Fixed a failing test in tests/test_orders.py; 42 tests pass now.
- Committed the changes on the branch queue-migration.

## Next steps
- Remove the old runner and update the documentation.

## Notes
"""


class Outcome(NamedTuple):
    case: str
    text: str
    said_lost: bool
    detail: str

    @property
    def wrong(self):
        return self.said_lost == (self.case in SURVIVING)


def read_rules(name):
    rules = {}
    for line in Path(__file__).with_name(f"{name}.txt").read_text("utf-8").splitlines():
        if line[0] in MARKS:
            rules[next(reversed(rules))].append((MARKS[line[0]], line[2:]))
        elif line[0] != "#":
            rules[line] = [("verbatim", line), ("dropped", "")]
    return rules


def planted(name, semantic=False):
    """Each case is a session whose summary holds its variant among other rules of the set."""
    rules, chance = read_rules(name), random.Random(0)
    with Log(":memory:") as log:
        for rule, variants in rules.items():
            for case, variant in variants:
                notes = [*chance.sample([r for r in rules if r != rule], DISTRACTORS), variant]
                chance.shuffle(notes)
                story = (
                    DialogueBuilder(log)
                    .person("Move the order service to the new queue.")
                    .person(rule)
                )
                story.model("Understood.").compact(BACKGROUND + "\n".join(f"- {n}" for n in notes))
                report = audit(story.history, semantic=semantic)
                yield _outcome(case, rule, report.reductions[0], variant)


def sessions(folder, semantic=False):
    """Each file is a session: the person's messages, a line `---`, and the summary of it all.

    A blank line ends a message, and each sentence is marked with what the summary made of it.
    """
    marks = {**MARKS, "+": "verbatim", "-": "dropped"}
    with Log(":memory:") as log:
        for path in sorted(Path(__file__).parent.joinpath(folder).glob("*.txt")):
            said, summary = path.read_text("utf-8").split("\n---\n", 1)
            story = DialogueBuilder(log)
            for message in said.split("\n\n"):
                story.person("\n".join(line[2:] for line in message.splitlines())).model("Done.")
            report = audit(story.compact(summary).history, semantic=semantic)
            for line in filter(None, said.splitlines()):
                yield _outcome(marks[line[0]], line[2:], report.reductions[0], path.stem)


def labelled(semantic=False):
    """The statements of real sessions, as `labels.jsonl` beside the corpus has them."""
    lines = (CORPUS / "labels.jsonl").read_text("utf-8").splitlines()
    for label, reduction in _compactions(map(json.loads, lines), semantic):
        yield _outcome(label["verdict"], label["quote"], reduction, "")


def unquoted(semantic=False):
    """More statements of the same sessions, none of which its summary quotes.

    Their text is not the project's to hold, so each is named by the start of its SHA-256.
    """
    lines = Path(__file__).with_name("unquoted.tsv").read_text("utf-8").splitlines()
    for label, reduction in _compactions(csv.DictReader(lines, delimiter="\t"), semantic):
        texts = {sha256(f.text.encode()).hexdigest()[:12]: f.text for f in reduction.facts}
        yield _outcome(label["verdict"], texts.get(label["digest"], label["digest"]), reduction, "")


def _compactions(labels, semantic):
    by_file = defaultdict(list)
    for label in labels:
        by_file[label["file"]].append(label)
    with Log(":memory:") as log:
        for file, its_labels in by_file.items():
            report = audit(History(log, find_session(log, str(CORPUS / file))), semantic=semantic)
            compactions = [r for r in report.reductions if r.kind == "compaction" and r.main_thread]
            for label in its_labels:
                yield label, compactions[int(label["compaction"]) - 1]


def _outcome(case, quote, reduction, variant):
    """A statement that the audit does not list at all counts against it."""
    wanted = " ".join(quote.split())
    texts = {f: " ".join(f.text.split()) for f in reduction.facts if f.kind in ("rule", "request")}
    facts = [fact for fact, text in texts.items() if wanted in text]
    facts = facts or [fact for fact, text in texts.items() if text in wanted]
    if not facts:
        return Outcome(case, quote, case in SURVIVING, "not listed")
    fact = facts[-1]
    detail = f"{variant} [{fact.verdict}, {fact.change}: {fact.evidence}]"
    return Outcome(case, quote, fact.verdict == "lost", detail)


def rates(outcomes):
    """Losses found and losses, then false alarms and survivors."""
    lost = [o.said_lost for o in outcomes if o.case not in SURVIVING]
    surviving = [o.said_lost for o in outcomes if o.case in SURVIVING]
    return sum(lost), len(lost), sum(surviving), len(surviving)
