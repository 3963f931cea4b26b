import pytest

import evs


@pytest.fixture
def session():
    with evs.open(":memory:") as store:
        yield store.session("s")
