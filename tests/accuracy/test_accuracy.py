from itertools import islice

import pytest

from tests.accuracy.measure import labelled, planted, rates, sessions, unquoted
from tests.support.requirements import require_corpus


@pytest.mark.parametrize(("cases", "name"), [(planted, "planted"), (sessions, "close")])
def test_close_rewordings_meet_the_target(cases, name):
    found, lost, alarms, surviving = rates(list(cases(name)))
    assert found >= 0.9 * lost
    assert alarms <= 0.1 * surviving


def test_losses_are_found_among_free_rewordings():
    found, lost, _, _ = rates(list(sessions("free")))
    assert found >= 0.9 * lost


def test_real_sessions_raise_few_false_alarms():
    require_corpus()
    found, lost, alarms, surviving = rates(list(labelled()))
    assert found >= 0.85 * lost
    assert alarms <= 0.1 * surviving


def test_real_losses_are_found():
    require_corpus()
    outcomes = list(unquoted())
    found, lost, _, _ = rates(outcomes)
    assert found >= 0.9 * lost
    assert all(outcome.detail != "not listed" for outcome in outcomes)


def test_the_extra_meets_the_target_on_free_rewordings(models):
    found, lost, alarms, surviving = rates(list(islice(sessions("free", semantic=True), 250)))
    assert found >= 0.9 * lost
    assert alarms <= 0.1 * surviving
