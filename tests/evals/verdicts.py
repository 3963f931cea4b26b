"""How often the audit's verdicts agree with model-labelled statements of real sessions.

`python -m tests.evals.verdicts` prints the figures. The matcher was tuned on these sessions.
"""

import csv
import json
from collections import defaultdict
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import evs
from tests.support.requirements import CORPUS

SURVIVING = ("verbatim", "reworded", "kept")


class Score(NamedTuple):
    found: int
    losses: int
    false_alarms: int
    survivors: int
    unlisted: int
    """Statements that the audit does not list at all. Each also counts as a wrong verdict."""


def score_labelled():
    """Score the statements of `labels.jsonl`, which lies beside the corpus."""
    lines = (CORPUS / "labels.jsonl").read_text("utf-8").splitlines()
    return _score(map(json.loads, lines), _find_by_quote)


def score_unquoted():
    """Score more statements of the same sessions, none of which its summary quotes.

    Their text is not the project's to hold, so each is named by the start of its SHA-256.
    """
    lines = Path(__file__).with_name("unquoted.tsv").read_text("utf-8").splitlines()
    return _score(csv.DictReader(lines, delimiter="\t"), _find_by_hash)


def _find_by_quote(label, facts):
    quote = " ".join(label["quote"].split())
    texts = [(fact, " ".join(fact.text.split())) for fact in facts]
    return [f for f, text in texts if quote in text] or [f for f, text in texts if text in quote]


def _find_by_hash(label, facts):
    return [f for f in facts if sha256(f.text.encode()).hexdigest().startswith(label["digest"])]


def _score(labels, find):
    by_file = defaultdict(list)
    for label in labels:
        by_file[label["file"]].append(label)
    losses, survivors, unlisted = [], [], 0
    for file, its_labels in by_file.items():
        reductions = evs.audit_session(CORPUS / file).reductions
        compactions = [r for r in reductions if r.kind == "compaction" and r.main_thread]
        for label in its_labels:
            facts = compactions[int(label["compaction"]) - 1].facts
            found = find(label, [fact for fact in facts if fact.kind in ("rule", "request")])
            survived = label["verdict"] in SURVIVING
            said_lost = found[-1].verdict == "lost" if found else survived
            (survivors if survived else losses).append(said_lost)
            unlisted += not found
    return Score(sum(losses), len(losses), sum(survivors), len(survivors), unlisted)


if __name__ == "__main__":
    for name, score in (("labelled", score_labelled()), ("not quoted", score_unquoted())):
        print(
            f"{name:<12}losses found {score.found}/{score.losses}, "
            f"false alarms {score.false_alarms}/{score.survivors}"
        )
