"""What the note gives back and what the audit guesses, on real sessions with model-made labels.

`python -m tests.evals.giving_back` prints the figures, and `--list` each entry behind them.
It ends with the benchmark of the hook that gives the note to Claude Code.
"""

import json
import os
import statistics
import subprocess
import sys
from collections import Counter
from tempfile import TemporaryDirectory
from typing import NamedTuple

from evs.agents.lookup import find_session
from evs.eventstore.log import open_log
from evs.projections.audit import audit
from evs.projections.history import History
from evs.runtime.reminder import remind
from tests.support.requirements import CHECKOUT, SHARED

COMPACTED = SHARED / "compacted"
BUDGET_TOKENS = 2_500
FIRST_RELEASE = "4aff640"
HOOK_BENCHMARK = (
    "tests/benchmarks/test_claude_code_plugin.py"
    "::test_the_hook_after_the_hundredth_compaction_and_after_the_first"
)

_RELEASE_PROGRAM = """
import json, sys, evs
audits = (evs.audit_session(path) for path in sys.argv[1:])
print(json.dumps([[f.text for f in each.missing if f.kind == "rule"] for each in audits]))
"""


class Result(NamedTuple):
    rules: list[str]
    """The entries of kind `rule` among the audit's `missing`."""
    note: str
    note_tokens: int


def list_logs():
    return sorted((COMPACTED / "logs").iterdir())


def list_held_out():
    """Every third log by name. The guesses were developed on the others."""
    return {path.name for path in list_logs()[2::3]}


def run_sessions():
    results = {}
    for path in list_logs():
        with open_log(":memory:") as log:
            history = History(log, find_session(log, str(path)))
            rules = [fact.text for fact in audit(history).missing if fact.kind == "rule"]
            note = remind(history, BUDGET_TOKENS)
            results[path.name] = Result(rules, note.text, note.tokens)
    return results


def run_first_release():
    """The first release's entries of kind `rule`, from its source in this repository's history."""
    logs = list_logs()
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        printed = subprocess.check_output(
            [sys.executable, "-c", _RELEASE_PROGRAM, *logs],
            cwd=folder,
            env=os.environ | {"HOME": folder, "XDG_CACHE_HOME": folder, "PYTHONPATH": folder},
        )
    return {path.name: rules for path, rules in zip(logs, json.loads(printed), strict=True)}


def list_lost_rules():
    """The standing rules that are labelled lost, as (file, quotation), each once."""
    labelled = [
        (row["file"], _fold(row["quote"]))
        for row in _read_rows("labels.jsonl")
        if (row["type"], row["verdict"]) == ("standing_rule", "lost")
    ]
    shown = [
        (row["file"], _fold(row["text"]))
        for row in _read_rows("first-screen.jsonl")
        if (row["section"], row["label"]) == ("rule", "true_loss")
    ]
    return labelled + [entry for entry in shown if not _is_among(*entry, labelled)]


def judge_entries(rules_by_file):
    """Each entry as (file, text, whether it is true). One that no label calls lost is false."""
    lost = list_lost_rules()
    return [
        (file, text, _is_among(file, _fold(text), lost))
        for file, rules in rules_by_file.items()
        for text in rules
    ]


def judge_notes(results):
    """Each lost rule as (file, quotation, whether the note holds it)."""
    return [(file, rule, rule in _fold(results[file].note)) for file, rule in list_lost_rules()]


def _is_among(file, text, lost):
    return any(file == other and (text in rule or rule in text) for other, rule in lost)


def _read_rows(name):
    return map(json.loads, (COMPACTED / name).read_text("utf-8").splitlines())


def _fold(text):
    return " ".join(text.split())


def _print_figures(listing):
    results, held_out = run_sessions(), list_held_out()
    notes = judge_notes(results)
    sizes = [result.note_tokens for result in results.values()]
    written = [size for size in sizes if size]
    print(f"Lost standing rules in the note: {sum(held for *_, held in notes)} of {len(notes)}")
    print(
        f"Tokens in a note: median {statistics.median(sizes):.0f} over {len(sizes)} sessions, "
        f"{statistics.median(written):.0f} over the {len(written)} with one; at most {max(sizes)}"
    )
    for file, rule, held in notes if listing else ():
        print(f"  {'held' if held else 'MISSED':<7}{file}  {rule}")
    now = {file: result.rules for file, result in results.items()}
    for name, rules in ((FIRST_RELEASE, run_first_release()), ("now", now)):
        entries = judge_entries(rules)
        counts = Counter((file in held_out, true) for file, _, true in entries)
        print(
            f"Missing rules, {name}: developed on, {counts[False, True]} true and "
            f"{counts[False, False]} false; held out, {counts[True, True]} true and "
            f"{counts[True, False]} false"
        )
        for file, text, true in entries if listing else ():
            print(f"  {str(true).lower():<7}{file}  {_fold(text)}")


if __name__ == "__main__":
    if not COMPACTED.is_dir():
        sys.exit("This needs the real logs in ../shared, which are not part of the project.")
    _print_figures("--list" in sys.argv)
    sys.stdout.flush()
    timing = [sys.executable, "-m", "pytest", "-q", "--benchmark-quiet", HOOK_BENCHMARK]
    sys.exit(subprocess.run(timing, cwd=CHECKOUT, check=False).returncode)
