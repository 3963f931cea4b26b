"""Random histories hold the invariants, with and without a budget."""

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from tests.support.state_machine import session_machine


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, 7_000])
def test_random_steps_keep_every_request_valid_and_every_past_context_the_same(budget):
    machine = session_machine(budget=budget)
    run_state_machine_as_test(machine, settings=settings(max_examples=25, stateful_step_count=60))
