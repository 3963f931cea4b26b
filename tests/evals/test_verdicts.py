"""Regression pins. The matcher was tuned on these sessions, so they say nothing of other ones."""

import pytest

from tests.evals.verdicts import score_labelled, score_unquoted

pytestmark = [pytest.mark.corpus, pytest.mark.slow]


def test_verdicts_on_labelled_statements_do_not_regress():
    score = score_labelled()
    assert score.found >= 0.85 * score.losses > 0
    assert score.false_alarms <= 0.1 * score.survivors


def test_verdicts_on_unquoted_statements_do_not_regress():
    score = score_unquoted()
    assert score.found >= 0.9 * score.losses > 0
    assert score.false_alarms <= score.survivors / 3
    assert score.unlisted == 0
