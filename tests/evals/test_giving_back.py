"""Regression pins. The note's cuts and most of the audit's guesses were developed on these logs."""

import statistics

import pytest

from tests.evals.giving_back import judge_entries, judge_notes, run_sessions
from tests.support.requirements import require_corpus

pytestmark = [pytest.mark.corpus, pytest.mark.slow]

FIRST_RELEASE_TRUE, FIRST_RELEASE_FALSE = 7, 25


@pytest.fixture(scope="module")
def results():
    require_corpus()
    return run_sessions()


def test_a_small_note_holds_the_lost_rules(results):
    held = [is_held for *_, is_held in judge_notes(results)]
    assert sum(held) >= 0.9 * len(held) > 0
    assert statistics.median(result.note_tokens for result in results.values()) < 700


def test_few_missing_rules_are_false_and_the_true_ones_stay(results):
    entries = judge_entries({file: result.rules for file, result in results.items()})
    verdicts = [is_true for *_, is_true in entries]
    assert verdicts.count(True) >= FIRST_RELEASE_TRUE
    assert verdicts.count(False) <= 0.4 * FIRST_RELEASE_FALSE
