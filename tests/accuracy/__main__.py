"""`python -m tests.accuracy` prints the audit's accuracy, by words and with the `semantic` extra.

`--words` or `--semantic` measures that one alone. `--errors` lists the mistakes on the tuning sets.
"""

import sys
from collections import Counter
from functools import partial

from evs.projections.audit.semantic import is_installed
from tests.accuracy.measure import labelled, planted, rates, sessions, unquoted
from tests.support.requirements import CORPUS

SETS = {
    "freely reworded, held out": partial(sessions, "held_out"),
    "freely reworded, held out, second": partial(sessions, "held_out_second"),
    "translated, held out": partial(sessions, "translated"),
    "planted rules, tuning": partial(planted, "planted"),
    "closely reworded, tuning": partial(sessions, "close"),
    "freely reworded, tuning": partial(sessions, "free"),
}
if CORPUS.is_dir():
    SETS |= {"real sessions, tuning": labelled, "real, not quoted, tuning": unquoted}


def show(name, outcomes):
    found, lost, alarms, surviving = rates(outcomes)
    print(
        f"{name:<34} losses found {found}/{lost} ({found / lost:.0%}), "
        f"false alarms {alarms}/{surviving} ({alarms / surviving:.0%})"
    )
    cases = Counter(outcome.case for outcome in outcomes)
    right = Counter(outcome.case for outcome in outcomes if not outcome.wrong)
    print("    right:", ", ".join(f"{c} {right[c]}/{n}" for c, n in cases.items()), flush=True)
    if "--errors" in sys.argv and "tuning" in name:
        for outcome in outcomes:
            if outcome.wrong:
                print(f"    {outcome.case}: {outcome.text} -> {outcome.detail[:220]}")


chosen = [matcher for matcher in ("words", "semantic") if f"--{matcher}" in sys.argv]
for matcher in chosen or ["words", *["semantic"] * is_installed()]:
    print(f"# {matcher}")
    held_out = []
    for name, cases in SETS.items():
        show(name, outcomes := list(cases(semantic=matcher == "semantic")))
        held_out += outcomes if "held out" in name else []
    show("all held out", held_out)
